package store

import (
	"context"
	"reflect"

	"github.com/jackc/pgx/v5"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

// whileGranted changes a lease only if it still has the grant that seen had.
// It returns the lease as it is afterwards, changed or not.
func (s *Store) whileGranted(ctx context.Context, seen *Lease, change func(*txn, *Lease)) (l *Lease, err error) {
	err = s.inTxn(ctx, func(t *txn) error {
		if l, err = t.lockOne(ctx, seen.ID); err == nil && l.State == Granted && l.ticket == seen.ticket {
			change(t, l)
		}
		return err
	})
	if err != nil {
		return nil, err // The change to l may not have been stored.
	}
	return l, nil
}

// Admission is what a lease starts its work with.
type Admission struct {
	Prior   *Work
	Attempt int
	// Sessions are open, and were never used.
	Sessions []clickhouse.Session
}

// Admit makes a granted lease held, unless it is stale: a dead waiter is never told that it holds.
func (s *Store) Admit(ctx context.Context, seen *Lease, a Admission) (*Lease, error) {
	var admitted []*Lease
	admit := func(b *pgx.Batch) {
		queueLeases(b, &admitted, `UPDATE tablelock.leases SET state = 'held', prior = $3, attempt = $4, sessions = coalesce($5::jsonb, '[]'),
				granted_at = CASE WHEN blocked IS NULL THEN granted_at ELSE clock_timestamp() END, blocked = NULL,
				deleted = ancestors <> '{}' AND EXISTS (SELECT FROM tablelock.leases above WHERE above.id = ANY(leases.ancestors) AND above.deleted)
			WHERE id = $1 AND state = 'granted' AND ticket = $2 AND (blocked IS NOT NULL) = $6
				AND (life = 'run' OR heartbeat_at > clock_timestamp() - stale_after)
			RETURNING `+leaseColumns, seen.ID, seen.ticket, a.Prior, a.Attempt, a.Sessions, seen.Blocked != nil)
	}
	var err error
	if seen.Blocked == nil {
		// This lies between two holders, so the usual case is one round trip.
		var b pgx.Batch
		admit(&b)
		err = explain(s.pool.SendBatch(ctx, &b).Close())
	} else {
		err = s.inTxn(ctx, func(t *txn) error {
			admit(&t.queued)
			err := t.flush(ctx)
			for _, l := range admitted {
				t.tellLines(l, l.Lines)
			}
			return err
		})
	}
	if err == nil && len(admitted) == 0 {
		return s.Get(ctx, seen.ID)
	}
	return one(seen.ID, admitted, err)
}

// Block records why a granted lease cannot start yet.
func (s *Store) Block(ctx context.Context, seen *Lease, reason lockengine.Reason) (*Lease, error) {
	reason.Message = text(reason.Message)
	if reflect.DeepEqual(seen.Blocked, &reason) {
		return seen, nil
	}
	return s.whileGranted(ctx, seen, func(t *txn, l *Lease) {
		l.Blocked = &reason
		t.tellLines(l, l.Lines)
		t.save(l)
	})
}

// Requeue gives back a granted lease's tables, and asks for a larger set from
// the start. Taking only the new ones could break the order that prevents deadlocks.
func (s *Store) Requeue(ctx context.Context, seen *Lease, resources []lockengine.Resource) (*Lease, error) {
	return s.whileGranted(ctx, seen, func(t *txn, l *Lease) {
		t.leave(l, 0)
		l.Resources, l.Lines, l.Tokens = resources, lineKeys(resources), map[lockengine.LineKey]uint64{}
		l.State, l.GrantedAt, l.Blocked, l.reached, l.ticket = Waiting, nil, nil, 1, l.ticket+1
		t.join(l)
		t.save(l)
		t.queued.Queue(`UPDATE tablelock.leases SET resources = $2, lines = $3, tokens = '{}' WHERE id = $1`, l.ID, l.Resources, l.Lines)
	})
}

// Renew records a heartbeat for each lease that waits or holds, and returns those.
func (s *Store) Renew(ctx context.Context, ids []string) ([]string, error) {
	rows, err := s.pool.Query(ctx, `UPDATE tablelock.leases SET heartbeat_at = clock_timestamp() WHERE id IN (
		SELECT id FROM tablelock.leases WHERE id = ANY($1) AND state IN ('waiting', 'granted', 'held') ORDER BY id FOR UPDATE) RETURNING id`, ids)
	if err != nil {
		return nil, explain(err)
	}
	renewed, err := pgx.CollectRows(rows, pgx.RowTo[string])
	return renewed, explain(err)
}

// AddSession records a session, only while the lease is held. So once a lease is
// Releasing, its list of sessions is complete.
func (s *Store) AddSession(ctx context.Context, id string, session clickhouse.Session) error {
	tag, err := s.pool.Exec(ctx, `UPDATE tablelock.leases SET sessions = CASE WHEN sessions @> $2 THEN sessions ELSE sessions || $2 END
		WHERE id = $1 AND state = 'held'`, text(id), []clickhouse.Session{session})
	if err != nil || tag.RowsAffected() == 1 {
		return explain(err)
	}
	l, err := s.Get(ctx, id)
	if err != nil {
		return err
	}
	if l.Outcome == "" {
		return lockengine.Errorf(lockengine.Invalid, "the lease %s is not held yet", id)
	}
	return l.Err()
}

// AddEffects records what a holder is about to do, for it and for the leases that it is nested in.
func (s *Store) AddEffects(ctx context.Context, l *Lease, e clickhouse.Effects) error {
	_, err := s.pool.Exec(ctx, `UPDATE tablelock.leases SET deleted = deleted OR $2, optimized = optimized OR $3 WHERE id IN (
		SELECT id FROM tablelock.leases WHERE id = ANY($1) ORDER BY id FOR UPDATE)`, append([]string{l.ID}, l.Ancestors...), e.Deleted, e.Optimized)
	return explain(err)
}

// UnfinishedRelatives returns the leases beside an attempt, or beside one of its ancestors, that were
// Releasing before it asked, or whose activity its workflow has seen the end of.
func (s *Store) UnfinishedRelatives(ctx context.Context, l *Lease) ([]*Lease, error) {
	var run Run
	if l.Run != nil {
		run = *l.Run
	}
	return s.find(ctx, `state <> 'ended' AND ancestors <> '{}' AND ancestors[cardinality(ancestors)] = ANY($1) AND id <> ALL($1)
		AND (releasing_at <= $2 OR state IN ('held', 'releasing') AND is_attempt AND run->>'run_id' = $3 AND (run->'order'->>'number')::int < $4)
		ORDER BY number`, l.Ancestors, l.AskedAt, run.RunID, run.Order.Finished)
}
