package change

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/locks"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/internal/turn"
	"github.com/tablelock/tablelock/lockengine"
)

// A running change is handed over between two statements, or after its last. Its
// lease stays held, and the server that claims the row renews that and goes on.
// Nothing is sent twice, because the row says which statement was sent last.

// handOver records how far a change has come, for whichever server continues it.
func (a *applier) handOver(ctx context.Context, id string, done progress) error {
	awaited := make([]clickhouse.Mutation, len(done.mutations))
	for i, m := range done.mutations {
		m.Command, m.Failure = "", "" // They can hold a password.
		awaited[i] = m
	}
	return a.throughOutage(ctx, func(ctx context.Context) error {
		return a.store.Exec(ctx, `UPDATE tablelock.changes SET applied = $2, rows_written = $3, handed_over = $4
			WHERE id = $1 AND status = 'running'`, id, done.statements, done.rows, awaited)
	})
}

// resume continues a change that was handed over, unless another server has begun to.
func (s *Service) resume(ctx context.Context, r *record, stopping <-chan struct{}) error {
	// Whatever can fail for an outage fails before the claim.
	if _, err := s.locks.Warehouse().Login(ctx); err != nil {
		return err
	}
	lease, ended := s.locks.Renew(ctx, r.attempt)
	if lockengine.CodeOf(ended) == lockengine.Unavailable {
		return ended
	}
	type claim struct {
		Work    work
		Applied int
		Rows    int64
		Awaited []clickhouse.Mutation
	}
	claims, err := store.Collect(ctx, s.store.Pool(), pgx.RowToStructByPos[claim], `
		WITH claimed AS (SELECT id, handed_over FROM tablelock.changes WHERE id = $1 AND status = 'running' AND handed_over IS NOT NULL FOR UPDATE)
		UPDATE tablelock.changes SET handed_over = NULL FROM claimed WHERE changes.id = claimed.id RETURNING work, applied, rows_written, claimed.handed_over`, r.ID)
	if err != nil || len(claims) == 0 || ended != nil {
		return err // The workflow's next step finds a lease that has ended.
	}
	w, done := claims[0].Work, progress{statements: claims[0].Applied, rows: claims[0].Rows, mutations: claims[0].Awaited, stopping: stopping}
	rest := func(context.Context, *locks.Holding, *progress) error { return nil }
	if len(w.SQL) > 0 {
		done.sent = w.SQL[done.statements]
		rest = func(ctx context.Context, h *locks.Holding, done *progress) error { return s.send(ctx, h, r, w, done) }
	}
	ask := locks.Ask{ID: lease.ID, Request: lease.Request, Parent: lease.Parent(), Attempt: lease.IsAttempt, Who: lease.Who}
	err = s.locks.Hold(ctx, ask, nil, func(ctx context.Context, h *locks.Holding) error { return s.run(ctx, h, r, done, rest) })
	if err == nil || errors.Is(err, locks.ErrHandedOver) {
		return nil
	}
	return s.persist(ctx, r.ID, func(r *record) { r.brokenOff(turn.Cause(err, lockengine.Unavailable)) })
}
