package postgres

import (
	"cmp"
	"context"
	"reflect"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/lockengine"
)

// Start is what a lease starts its work with.
type Start struct {
	AtStart *lease.Work
	Attempt int
	// Sessions are open, and have not been used.
	Sessions []lease.Session
}

// MarkHeld makes a granted lease held, unless it is stale or must wait at a gate. A dead waiter is never told that it holds.
// It returns the lease as it is afterwards, changed or not.
func (s *DB) MarkHeld(ctx context.Context, seen *lease.Lease, start Start) (*lease.Lease, error) {
	var held []*lease.Lease
	err := s.inTxn(ctx, func(t *txn) (err error) {
		held = nil
		if blocked, err := t.passGates(seen); blocked || err != nil {
			return err
		}
		held, err = leasesOf(t.MarkHeld(ctx, query.MarkHeldParams{
			ID: seen.ID, Ticket: seen.Ticket, AtStart: start.AtStart, Attempt: start.Attempt, WasBlocked: seen.Blocked != nil,
			Sessions: append([]lease.Session{}, start.Sessions...),
		}))
		if len(held) > 0 && seen.Blocked != nil {
			t.updateQueues(held[0], held[0].Queues)
		}
		if len(held) > 0 && seen.Appends() {
			t.wakeBlocked(seen)
		}
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case len(held) == 0:
		return s.Get(ctx, seen.ID)
	}
	return held[0], nil
}

// whileGranted changes a lease only if it still has the grant that seen had.
// It returns the lease as it is afterwards, changed or not.
func (s *DB) whileGranted(ctx context.Context, seen *lease.Lease, change func(*txn, *lease.Lease)) (l *lease.Lease, err error) {
	err = s.inTxn(ctx, func(t *txn) error {
		if l, err = t.lock(seen.ID); err == nil && l.State == lease.Granted && l.Ticket == seen.Ticket {
			change(t, l)
			t.save(l)
		}
		return err
	})
	if err != nil {
		return nil, err // The change to l may not have been stored.
	}
	return l, nil
}

// Block records why a granted lease cannot start yet.
func (s *DB) Block(ctx context.Context, seen *lease.Lease, reason lockengine.Reason) (*lease.Lease, error) {
	reason.Message = Storable(reason.Message)
	if reflect.DeepEqual(seen.Blocked, &reason) {
		return seen, nil
	}
	return s.whileGranted(ctx, seen, func(t *txn, l *lease.Lease) {
		l.Blocked = &reason
		t.updateQueues(l, l.Queues)
	})
}

// Requeue gives back a granted lease's tables, and requests a larger set from
// the start. Taking only the new ones could break the order that prevents deadlocks.
func (s *DB) Requeue(ctx context.Context, seen *lease.Lease, resources []lockengine.Resource) (*lease.Lease, error) {
	return s.whileGranted(ctx, seen, func(t *txn, l *lease.Lease) {
		t.leave(l, 0)
		l.Resources, l.Queues, l.Tokens = resources, lease.QueueKeys(resources), lease.Tokens{}
		l.State, l.GrantedAt, l.Blocked, l.Reached, l.Ticket = lease.Waiting, nil, nil, 1, l.Ticket+1
		t.join(l)
		t.write(t.SetResources(ctx, l.ID, l.Resources, l.Queues))
	})
}

// AddSession records a session, only while the lease is held. So once a lease is
// Releasing, its list of sessions is complete.
func (s *DB) AddSession(ctx context.Context, id string, session lease.Session) error {
	if added, err := s.Query.AddSessions(ctx, Storable(id), []lease.Session{session}); err != nil || len(added) == 1 {
		return err
	}
	l, err := s.Get(ctx, id)
	if err != nil {
		return err
	}
	return cmp.Or[error](l.Err(), lockengine.Errorf(lockengine.Invalid, "the lease %s is not held yet", id))
}

// AddEffects records what a holder is about to do, for it and for the leases that it is nested in.
func (s *DB) AddEffects(ctx context.Context, l *lease.Lease, e lease.Effects) error {
	return s.Query.AddEffects(ctx, e.Deleted, e.Optimized, append([]string{l.ID}, l.Ancestors...))
}

// Deleted reports whether a delete is recorded for any lease under the same outermost one.
func (s *DB) Deleted(ctx context.Context, l *lease.Lease) (bool, error) {
	return s.Query.AnyDeleted(ctx, append([]string{l.ID}, l.Ancestors...))
}

// ExplainHold records why a Held lease may be outlasting its work. No waits clear that.
func (s *DB) ExplainHold(ctx context.Context, id string, waits []lease.Wait) error {
	return s.Query.ExplainHold(ctx, id, storableWaits(waits))
}

func storableWaits(waits []lease.Wait) []lease.Wait {
	for i := range waits {
		w := &waits[i]
		w.Message, w.Command, w.Failure = Storable(w.Message), Storable(w.Command), Storable(w.Failure)
	}
	return waits
}
