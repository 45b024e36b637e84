package postgres

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

// Wanted is in place of a state in the notification that asks an append to end.
const Wanted lease.State = "wanted"

func queuesOf(l *lease.Lease) []string { return keyTexts(lease.QueueKeys(l.Resources)) }

func (t *txn) wakeBlocked(l *lease.Lease) { t.write(t.WakeBlocked(t.ctx, queuesOf(l))) }

func atGate(l *lease.Lease, all []*lease.Lease) lockengine.AtGate {
	sends := func(l *lease.Lease) bool { return !l.OnlyMutating && l.Remaining == nil }
	at := lockengine.AtGate{
		Lease: l.ID, Ancestors: l.Ancestors, Who: l.Who, Resources: l.Resources, Requested: l.RequestedAt, Gate: l.Gate,
		OnlyMutating: !sends(l) && !slices.ContainsFunc(all, func(a *lease.Lease) bool { return a.IsAttempt && a.Parent() == l.ID && sends(a) }),
	}
	if !l.IsWaiter() {
		at.Status = l.Status()
	}
	return at
}

// passGates applies lockengine's rules for appends to a granted lease, and stores what keeps it
// from starting. If nothing does, no append or holder that it would wait for can start before the commit.
func (t *txn) passGates(seen *lease.Lease) (blocked bool, err error) {
	if seen.IsAttempt {
		return false, nil
	}
	t.write(t.LockGates(t.ctx, seen.Appends()))
	var found []*lease.Lease
	if seen.Appends() {
		found, err = leasesOf(t.GrantedOn(t.ctx, queuesOf(seen)))
	} else if slices.ContainsFunc(seen.Resources, func(r lockengine.Resource) bool { return r.ExcludesAppends() }) {
		found, err = leasesOf(t.AppendsOn(t.ctx, queuesOf(seen)))
	}
	if len(found) == 0 {
		return false, err
	}
	l, err := t.lock(seen.ID)
	if err != nil || l.State != lease.Granted || l.Ticket != seen.Ticket {
		return true, err
	}
	var others []lockengine.AtGate
	for _, other := range found {
		if !other.IsAttempt {
			others = append(others, atGate(other, found))
		}
	}
	passage := atGate(l, nil).Pass(others, l.Now)
	for _, id := range passage.Wanted {
		t.announce(&lease.Lease{ID: id, State: Wanted})
	}
	if passage.Gate != l.Gate {
		t.write(t.SetGate(t.ctx, l.ID, &passage.Gate))
	}
	if passage.Blocked != nil && !reflect.DeepEqual(passage.Blocked, l.Blocked) {
		l.Blocked = passage.Blocked
		t.updateQueues(l, l.Queues)
		t.save(l)
	}
	return passage.Blocked != nil, nil
}

// CloseGates makes appends step aside for workers of the release before, which only wait for them.
func (s *DB) CloseGates(ctx context.Context) error {
	stuck, err := leasesOf(s.Query.StuckBesideAppends(ctx))
	for _, l := range stuck {
		err = cmp.Or(err, s.inTxn(ctx, func(t *txn) error {
			_, err := t.passGates(l)
			return err
		}))
	}
	return err
}

// OpenGates lets appends go on beside a holder that will send nothing more. An attempt speaks for its parent.
func (s *DB) OpenGates(ctx context.Context, l *lease.Lease) error {
	ids := []string{l.ID}
	if l.IsAttempt {
		ids = append(ids, l.Parent())
	}
	return s.inTxn(ctx, func(t *txn) error {
		t.wakeBlocked(l)
		return t.MarkOnlyMutating(ctx, ids)
	})
}
