package schemachange

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// A running change is handed over between two statements, or after its last. Its
// lease stays held, and the server that claims the row renews that and goes on.
// Nothing is sent twice, because the row says which statement was sent last.

// handOver records how far a change has come, for whichever server continues it.
func (a *applier) handOver(ctx context.Context, id string, done progress) error {
	awaited := make([]inspect.Mutation, len(done.mutations))
	for i, m := range done.mutations {
		m.Command, m.Failure = "", "" // They can hold a password.
		awaited[i] = m
	}
	mutations, err := json.Marshal(awaited)
	return cmp.Or(err, a.throughOutage(ctx, func(ctx context.Context) error {
		return a.locks.DB.Query.HandOverChange(ctx, query.HandOverChangeParams{ID: id, Applied: done.statements, RowsWritten: done.rows, HandedOver: mutations})
	}))
}

// resume continues a change that was handed over, unless another server has begun to.
func (s *Service) resume(ctx context.Context, r *record, stopping <-chan struct{}) error {
	// Whatever can fail for an outage fails before the claim.
	if _, err := s.locks.Warehouse.Login(ctx); err != nil {
		return err
	}
	lease, ended := s.locks.Renew(ctx, r.attemptLease)
	if lockengine.CodeOf(ended) == lockengine.Unavailable {
		return ended
	}
	claims, err := s.locks.DB.Query.ClaimChange(ctx, r.ID)
	if err != nil || len(claims) == 0 || ended != nil {
		return err // The workflow's next step finds a lease that has ended.
	}
	w, done := claims[0].Work, progress{statements: claims[0].Applied, rows: claims[0].RowsWritten, stopping: stopping}
	if err := json.Unmarshal(claims[0].Mutations, &done.mutations); err != nil {
		return err
	}
	rest := func(context.Context, *holder.Holding, *progress) error { return nil }
	if len(w.SQL) > 0 {
		done.sent = w.SQL[done.statements]
		rest = func(ctx context.Context, h *holder.Holding, done *progress) error { return s.send(ctx, h, r, w, done) }
	}
	req := holder.Request{ID: lease.ID, Request: lease.Request, Parent: lease.Parent(), Attempt: lease.IsAttempt, Who: lease.Who}
	err = s.locks.Hold(ctx, req, nil, func(ctx context.Context, h *holder.Holding) error { return s.run(ctx, h, r, done, rest) })
	if err == nil || errors.Is(err, holder.ErrHandedOver) {
		return nil
	}
	return s.persist(ctx, r.ID, func(r *record) { r.brokenOff(queued.Cause(err, lockengine.Unavailable)) })
}
