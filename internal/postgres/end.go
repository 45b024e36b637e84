package postgres

import (
	"cmp"
	"context"
	"slices"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
)

// Ending says why and how a lease stops.
type Ending struct {
	Outcome lease.Outcome
	Error   *lockengine.Error
	// ByHolder means that the holder itself says it has stopped. That
	// acknowledgement counts even if someone else ended the lease first.
	ByHolder bool
	// By is the person who ended it, and Reason what they wrote.
	By, Reason string
	// If is checked while the lease is locked. Nil always passes.
	If func(*lease.Lease) bool
	// Audit is written in the same transaction, if the lease stops. Its ID is filled in.
	Audit *access.AuditRecord
}

// Stopped is the result of Stop.
type Stopped struct {
	*lease.Lease
	// Changed is false if the lease had already stopped, or If did not pass.
	Changed bool
	// Releasing are the lease and its descendants that now wait for ClickHouse.
	Releasing []string
}

// Stop takes a waiter out of its queues, or makes a holder Releasing.
func (s *DB) Stop(ctx context.Context, id string, e Ending) (stopped Stopped, err error) {
	if e.Error != nil {
		clean := *e.Error
		clean.Message = Storable(clean.Message)
		e.Error = &clean
	}
	err = s.inTxn(ctx, func(t *txn) error {
		stopped, err = t.stop(id, e)
		return err
	})
	if err != nil {
		return Stopped{}, err
	}
	return stopped, nil
}

func (t *txn) stop(id string, e Ending) (Stopped, error) {
	l, err := t.lock(id)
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
		if stopped.Releasing, err = t.stopDescendants(l, e); err == nil && len(stopped.Releasing) == 0 && l.State == lease.Releasing && e.ByHolder {
			err = t.signalAhead(l)
		}
		if err == nil && e.Audit != nil {
			err = WriteAudit(t.ctx, t.Queries, e.Audit)
		}
	}
	if l.State == lease.Releasing {
		stopped.Releasing = append(stopped.Releasing, l.ID)
	}
	return stopped, err
}

// stopDescendants ends what must not outlive l. A holder that finishes by itself
// leaves its nested requests to finish too, but never its attempts, whose only
// locks are its own.
func (t *txn) stopDescendants(l *lease.Lease, e Ending) (releasing []string, err error) {
	if l.State != lease.Releasing {
		return nil, nil
	}
	inherited := Ending{Outcome: lease.Lost, Error: lockengine.Errorf(lockengine.LeaseLost,
		"the lease was lost: %s, in which it is nested, has ended", l.Who)}
	if e.Outcome == lease.Aborted {
		inherited = Ending{Outcome: lease.Aborted, Error: e.Error, By: e.By, Reason: e.Reason}
	}
	onlyAttempts := e.Outcome == lease.Done || e.Outcome == lease.Failed
	// A child may have requested a grandchild just before it was locked, so repeat until none is left.
	for {
		found, err := leasesOf(t.LockDescendants(t.ctx, l.ID, onlyAttempts))
		if err != nil || len(found) == 0 {
			return releasing, err
		}
		for _, d := range found {
			if t.halt(d, inherited); d.State == lease.Releasing {
				releasing = append(releasing, d.ID)
			}
		}
	}
}

// halt applies an ending to one locked lease that has none yet.
func (t *txn) halt(l *lease.Lease, e Ending) {
	l.Outcome, l.Error, l.EndedBy, l.EndReason = e.Outcome, e.Error, e.By, Storable(e.Reason)
	l.Acknowledged, l.Blocked, l.Waits = e.ByHolder, nil, nil
	// A waiter that is refused is there to hear it. Other endings may find nobody listening.
	l.Unnotified = l.Run != nil && !e.ByHolder && e.Outcome != lease.Refused
	if l.State == lease.Held {
		l.State, l.ReleasingAt = lease.Releasing, &l.Now
	} else {
		// It was never told that it holds, so it cannot have written.
		l.State, l.GrantedAt, l.EndedAt = lease.Ended, nil, &l.Now
		t.leave(l, 0)
		if l.Gate != (lockengine.Gate{}) {
			t.wakeBlocked(l)
		}
	}
	t.save(l)
	t.announce(l)
}

// Finish passes on the locks of Releasing leases that are fenced and quiet. It
// leaves those with a live descendant, or whose table's merges are stopped, and
// returns the ids of the ones that are now Ended. The next holder is told if
// its table is among unmutated, which have just been seen without a mutation.
func (s *DB) Finish(ctx context.Context, ids []string, unmutated ...lockengine.Table) (ended []string, err error) {
	err = s.inTxn(ctx, func(t *txn) error {
		ended, t.unmutated = nil, unmutated
		t.write(t.AwaitsReplicas(ctx))
		leases, err := leasesOf(t.LockLeases(ctx, ids))
		if err != nil {
			return err
		}
		holdingUp, err := t.CannotEnd(ctx, ids)
		if err != nil {
			return err
		}
		// Deepest first, so that a child which must stay also keeps its ancestors.
		slices.SortFunc(leases, func(a, b *lease.Lease) int { return cmp.Compare(len(b.Ancestors), len(a.Ancestors)) })
		for _, l := range leases {
			switch {
			case l.State == lease.Ended:
			case l.State != lease.Releasing || slices.Contains(holdingUp, l.ID):
				holdingUp = append(holdingUp, l.Ancestors...)
				continue
			default:
				l.State, l.EndedAt, l.Waits = lease.Ended, &l.Now, nil
				t.leave(l, 0)
				t.save(l)
				t.announce(l)
				t.wakeBlocked(l)
			}
			ended = append(ended, l.ID)
		}
		return nil
	})
	return ended, err
}

// SetWaits records what a Releasing lease waits for.
func (s *DB) SetWaits(ctx context.Context, id string, waits []lease.Wait) error {
	return s.inTxn(ctx, func(t *txn) error {
		l, err := t.lock(id)
		if err != nil || l.State != lease.Releasing {
			return err
		}
		// Queues hear of Releasing only when it lasts, which spares most releases a signal.
		first, told := l.Waits == nil, l.Status()
		if l.Waits = storableWaits(waits); first || l.Status().Failing != told.Failing {
			t.updateQueues(l, l.Queues)
		}
		t.save(l)
		return nil
	})
}

// SetRemaining records what a fenced lease left under way, if that is still what was
// last read. Of two processes that release one lease, the slower cannot overwrite.
func (s *DB) SetRemaining(ctx context.Context, seen *lease.Lease, remaining lease.Work) error {
	return s.inTxn(ctx, func(t *txn) error {
		t.write(t.AwaitsReplicas(ctx))
		t.wakeBlocked(seen)
		return t.SetRemaining(ctx, &remaining, seen.ID, seen.Remaining)
	})
}

// Tombstone takes an id that was never requested, so that a request with it which is
// still on its way is refused. It reports whether the id was free.
func (s *DB) Tombstone(ctx context.Context, id string) (free bool, err error) {
	err = s.inTxn(ctx, func(t *txn) error {
		// As an attempt it stays out of every listing.
		l, err := t.insert(&lease.Lease{
			ID: Storable(id), IsAttempt: true, Liveness: lease.ByRenewal, Fence: config.FenceClient,
			Ancestors: []string{}, Resources: []lockengine.Resource{{}}, Queues: []lockengine.QueueKey{}, Tokens: lease.Tokens{},
		})
		if free = l != nil; free {
			t.halt(l, Ending{Outcome: lease.Cancelled, ByHolder: true})
		}
		return err
	})
	return free, err
}
