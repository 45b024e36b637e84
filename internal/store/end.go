package store

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/lockengine"
)

// Ending says why and how a lease stops.
type Ending struct {
	Outcome Outcome
	Error   *lockengine.Error
	// ByHolder means that the holder itself says it has stopped. That
	// acknowledgement counts even if someone else ended the lease first.
	ByHolder bool
	// By is the person who ended it, and Reason what they wrote.
	By, Reason string
	// If is checked while the lease is locked. Nil always passes.
	If func(*Lease) bool
	// Audit is written in the same transaction, if the lease stops. Its ID is filled in.
	Audit *AuditRecord
}

// Stopped is the result of Stop.
type Stopped struct {
	*Lease
	// Changed is false if the lease had already stopped, or If did not pass.
	Changed bool
	// Releasing are the lease and its descendants that now wait for ClickHouse.
	Releasing []string
}

// Stop takes a waiter out of its lines, or makes a holder Releasing.
func (s *Store) Stop(ctx context.Context, id string, e Ending) (stopped Stopped, err error) {
	if e.Error != nil {
		clean := *e.Error
		clean.Message = text(clean.Message)
		e.Error = &clean
	}
	err = s.inTxn(ctx, func(t *txn) error {
		stopped, err = t.stop(ctx, id, e)
		return err
	})
	if err != nil {
		return Stopped{}, err
	}
	return stopped, nil
}

const liveDescendantSQL = `state IN ('waiting', 'granted', 'held') AND ancestors <> '{}' AND $1 = ANY(ancestors)`

func (t *txn) stop(ctx context.Context, id string, e Ending) (Stopped, error) {
	// Nobody can nest a request in a locked lease, so the second answer stays true.
	var locked []*Lease
	var hasDescendants bool
	t.queueLock(&locked, text(id))
	t.queued.Queue(`SELECT EXISTS (SELECT FROM tablelock.leases WHERE `+liveDescendantSQL+`)`, text(id)).
		QueryRow(func(row pgx.Row) error { return row.Scan(&hasDescendants) })
	err := t.flush(ctx)
	l, err := one(id, locked, err)
	if err != nil {
		return Stopped{}, err
	}
	stopped := Stopped{Lease: l}
	if l.Outcome != "" && e.ByHolder && !l.Acknowledged {
		l.Acknowledged = true
		t.save(l)
	}
	if l.Outcome == "" && (e.If == nil || e.If(l)) {
		stopped.Changed = true
		t.halt(l, e)
		if hasDescendants {
			stopped.Releasing, err = t.stopDescendants(ctx, l, e)
		} else if l.State == Releasing && e.ByHolder {
			t.signalAhead(l)
		}
		if err == nil && e.Audit != nil {
			err = WriteAudit(ctx, t, e.Audit)
		}
	}
	if l.State == Releasing {
		stopped.Releasing = append(stopped.Releasing, l.ID)
	}
	return stopped, err
}

// stopDescendants ends what must not outlive l. A holder that finishes by itself
// leaves its nested requests to finish too, but never its attempts, whose only
// locks are its own.
func (t *txn) stopDescendants(ctx context.Context, l *Lease, e Ending) (releasing []string, err error) {
	if l.State != Releasing {
		return nil, nil
	}
	inherited := Ending{Outcome: Lost, Error: lockengine.Errorf(lockengine.LeaseLost,
		"the lease was lost: %s, in which it is nested, has ended", l.Who)}
	if e.Outcome == Aborted {
		inherited = Ending{Outcome: Aborted, Error: e.Error, By: e.By, Reason: e.Reason}
	}
	onlyAttempts := e.Outcome == Done || e.Outcome == Failed
	// A child may have asked for a grandchild just before it was locked, so look until none is left.
	for {
		found, err := t.find(ctx, liveDescendantSQL+`
			AND (NOT $2 OR is_attempt AND ancestors[cardinality(ancestors)] = $1) ORDER BY id FOR UPDATE`, l.ID, onlyAttempts)
		if err != nil || len(found) == 0 {
			return releasing, err
		}
		for _, d := range found {
			if t.halt(d, inherited); d.State == Releasing {
				releasing = append(releasing, d.ID)
			}
		}
	}
}

// halt applies an ending to one locked lease that has none yet.
func (t *txn) halt(l *Lease, e Ending) {
	l.Outcome, l.Error, l.EndedBy, l.EndReason = e.Outcome, e.Error, e.By, text(e.Reason)
	l.Acknowledged, l.Blocked, l.Waits = e.ByHolder, nil, nil
	// A waiter that is refused is there to hear it. Other endings may find nobody listening.
	l.untold = l.Run != nil && !e.ByHolder && e.Outcome != Refused
	if l.State == Held {
		l.State, l.ReleasingAt = Releasing, &l.Now
	} else {
		// It was never told that it holds, so it cannot have written.
		l.State, l.GrantedAt, l.EndedAt = Ended, nil, &l.Now
		t.leave(l, 0)
	}
	t.save(l)
	t.announce(l)
}

// awaitsReplicasSQL lets its transaction past the trigger leave_release_to_server.
const awaitsReplicasSQL = `SELECT set_config('tablelock.awaits_replicas', 'on', true)`

// Finish passes on the locks of Releasing leases that are fenced and quiet. It
// leaves those with a live descendant, or whose table's merges are stopped, and
// returns the ids of the ones that are now Ended. calm are tables that have just
// been seen to have no mutation at all.
func (s *Store) Finish(ctx context.Context, ids []string, calm []lockengine.Table) (ended []string, err error) {
	err = s.inTxn(ctx, func(t *txn) error {
		ended = nil
		var leases []*Lease
		var holdingUp []string
		t.queued.Queue(awaitsReplicasSQL)
		t.queueLock(&leases, ids...)
		t.queued.Queue(`SELECT
			ARRAY(SELECT lease FROM tablelock.stopped_merges UNION SELECT unnest(ancestors) FROM tablelock.leases
				WHERE state <> 'ended' AND ancestors <> '{}' AND ancestors && $1 AND id <> ALL($1))`, ids).
			QueryRow(func(row pgx.Row) error { return row.Scan(&holdingUp) })
		if err := t.flush(ctx); err != nil {
			return err
		}
		// Deepest first, so that a child which must stay also keeps its ancestors.
		slices.SortFunc(leases, func(a, b *Lease) int { return cmp.Compare(len(b.Ancestors), len(a.Ancestors)) })
		for _, l := range leases {
			switch {
			case l.State == Ended:
			case l.State != Releasing || slices.Contains(holdingUp, l.ID):
				holdingUp = append(holdingUp, l.Ancestors...)
				continue
			default:
				l.State, l.EndedAt, l.Waits = Ended, &l.Now, nil
				t.leave(l, 0)
				t.save(l)
				t.announce(l)
			}
			ended = append(ended, l.ID)
		}
		for _, table := range calm {
			if out := t.outgoing[lockengine.Resource{Table: table.String()}.Line()]; out != nil {
				out.calm = true
			}
		}
		return nil
	})
	return ended, err
}

// SetWaits records what a Releasing lease waits for.
func (s *Store) SetWaits(ctx context.Context, id string, waits []Wait) error {
	for i := range waits {
		w := &waits[i]
		w.Message, w.Command, w.Failure = text(w.Message), text(w.Command), text(w.Failure)
	}
	return s.inTxn(ctx, func(t *txn) error {
		l, err := t.lockOne(ctx, id)
		if err != nil || l.State != Releasing {
			return err
		}
		// Lines hear of Releasing only when it lasts, which spares most releases a signal.
		if l.Waits == nil {
			t.tellLines(l, l.Lines)
		}
		l.Waits = waits
		t.save(l)
		return nil
	})
}

// SetOwed records what a fenced lease left under way, if that is still what was
// last read. Of two processes that drain one lease, the slower cannot overwrite.
func (s *Store) SetOwed(ctx context.Context, seen *Lease, owed Work) error {
	return s.inTxn(ctx, func(t *txn) error {
		t.queued.Queue(awaitsReplicasSQL)
		t.queued.Queue(`UPDATE tablelock.leases SET owed = $3 WHERE id = $1 AND owed IS NOT DISTINCT FROM $2`, seen.ID, seen.Owed, owed)
		return nil
	})
}

// Bury takes an id that was never asked for, so that a request with it which is
// still on its way is refused. It reports whether the id was free.
func (s *Store) Bury(ctx context.Context, id string) (buried bool, err error) {
	err = s.inTxn(ctx, func(t *txn) error {
		// As an attempt it stays out of every listing.
		l, err := t.insert(ctx, &Lease{
			ID: text(id), IsAttempt: true, Life: ByRenewal, Fence: config.FenceClient,
			Ancestors: []string{}, Resources: []lockengine.Resource{{}}, Lines: []lockengine.LineKey{}, Tokens: map[lockengine.LineKey]uint64{},
		})
		if buried = l != nil; buried {
			t.halt(l, Ending{Outcome: Cancelled, ByHolder: true})
		}
		return err
	})
	return buried, err
}

// Told records that Temporal knows of the lease's ending.
func (s *Store) Told(ctx context.Context, id string) error {
	_, err := s.pool.Exec(ctx, `UPDATE tablelock.leases SET untold = false WHERE id = $1`, id)
	return explain(err)
}
