package recovery

import (
	"context"
	"slices"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/release"
	"github.com/tablelock/tablelock/internal/postgres"
)

// returns is what a server remembers between two runs of noticeReturns.
type returns struct {
	// replaced were gone, and unknown to a ClickHouse that was otherwise well.
	replaced []string
	usage    backend.Usage
	// catchingUp follows the replicas since the return at the time in of.
	catchingUp *release.Tracker
	of         postgres.Replicas
}

// noticeReturns ends "gone" for the replicas that work again, so that their next
// outage counts, and then notes when they have caught up.
func (s *Supervisor) noticeReturns(ctx context.Context) error {
	r := &s.returns
	replicas, err := s.DB.Replicas(ctx)
	if err != nil || len(replicas.Gone) == 0 && replicas.ReturnedAt.IsZero() {
		return err
	}
	// A node that was replaced stays gone for ever, and must not keep an idle ClickHouse awake.
	if !r.usage.SinceLastCall(ctx, s.DB) && replicas.ReturnedAt.IsZero() && slices.Equal(replicas.Gone, r.replaced) {
		return nil
	}
	health, err := s.Warehouse.Health(ctx)
	if err != nil {
		return err
	}
	if back := inspect.Filter(replicas.Gone, func(name string) bool { return slices.Contains(health.Well, name) }); len(back) > 0 {
		return s.DB.Query.MarkReturned(ctx, back)
	}
	if r.replaced = nil; len(health.Absent) == 0 {
		r.replaced = replicas.Gone
	}
	if replicas.ReturnedAt.IsZero() {
		return nil
	}
	if !replicas.ReturnedAt.Equal(r.of.ReturnedAt) {
		r.catchingUp, r.of = release.Track(s.Warehouse, "", health.Tables, false), replicas
	}
	found, err := s.Warehouse.Replication(ctx, health.Tables)
	found = found.Without(replicas.Gone)
	if err != nil || len(found.Silent) > 0 || len(r.catchingUp.Advance(s.Tasks, found)) > 0 {
		return err
	}
	return s.DB.Query.MarkCaughtUp(ctx, replicas.ReturnedAt)
}
