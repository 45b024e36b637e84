package locks

import (
	"context"
	"slices"
	"sync"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

// knownReplicas reads what is remembered of the nodes, once and only if it is
// needed. If that fails, none counts as gone.
func (m *Manager) knownReplicas(ctx context.Context) func() store.Replicas {
	return sync.OnceValue(func() store.Replicas {
		r, _ := m.store.Replicas(ctx)
		return r
	})
}

// withoutGone leaves out of a survey the replicas that were declared gone.
func withoutGone(s clickhouse.Survey, replicas func() store.Replicas) clickhouse.Survey {
	if !s.OfCluster() {
		return s
	}
	return s.Without(replicas().Gone)
}

// DeclareGone stops waiting for a replica that cannot be reached or cannot replicate, until it works again.
func (m *Manager) DeclareGone(ctx context.Context, by store.Actor, replica, reason string) error {
	record := &store.AuditRecord{Actor: by, Action: ActionDeclareGone, Target: replica, Reason: reason}
	err := checkReason(record)
	if err == nil {
		err = m.checkUnreachable(ctx, replica)
	}
	if err != nil {
		return m.refused(ctx, record, err)
	}
	record.Outcome = "gone"
	return m.store.DeclareGone(ctx, replica, record)
}

func (m *Manager) checkUnreachable(ctx context.Context, replica string) error {
	holders, err := m.store.Holders(ctx)
	if err != nil {
		return err
	}
	for _, l := range holders {
		if slices.ContainsFunc(l.Waits, func(w store.Wait) bool { return w.Kind == store.WaitReplica && w.Replica == replica }) {
			return nil
		}
	}
	if health, err := m.warehouse.Health(ctx); err == nil && health.Absent[replica] != "" {
		return nil
	}
	return lockengine.Errorf(lockengine.NotFound, "no replica called %.200q is unreachable; 'tablelock locks' names those that a release waits for", replica)
}

// returns is what a server remembers between two runs of noticeReturns.
type returns struct {
	// replaced were gone, and unknown to a ClickHouse that was otherwise well.
	replaced []string
	activity store.Activity
	// catchingUp follows the replicas since the return at the time in of.
	catchingUp *clickhouse.Delivery
	of         store.Replicas
}

// noticeReturns ends "gone" for the replicas that work again, so that their next
// outage counts, and then notes when they have caught up.
func (m *Manager) noticeReturns(ctx context.Context) error {
	r := &m.returns
	replicas, err := m.store.Replicas(ctx)
	if err != nil || len(replicas.Gone) == 0 && replicas.ReturnedAt.IsZero() {
		return err
	}
	// A node that was replaced stays gone for ever, and must not keep an idle ClickHouse awake.
	if !m.inUse(ctx, &r.activity) && replicas.ReturnedAt.IsZero() && slices.Equal(replicas.Gone, r.replaced) {
		return nil
	}
	health, err := m.warehouse.Health(ctx)
	if err != nil {
		return err
	}
	if back := filter(replicas.Gone, func(name string) bool { return slices.Contains(health.Well, name) }); len(back) > 0 {
		return m.store.Returned(ctx, back)
	}
	if r.replaced = nil; len(health.Absent) == 0 {
		r.replaced = replicas.Gone
	}
	if replicas.ReturnedAt.IsZero() {
		return nil
	}
	if !replicas.ReturnedAt.Equal(r.of.ReturnedAt) {
		r.catchingUp, r.of = m.warehouse.Follow("", health.Tables, false), replicas
	}
	survey, err := m.warehouse.Replication(ctx, health.Tables)
	survey = survey.Without(replicas.Gone)
	if err != nil || len(survey.Silent) > 0 || len(r.catchingUp.Advance(m.ctx, survey)) > 0 {
		return err
	}
	return m.store.CaughtUp(ctx, replicas.ReturnedAt)
}
