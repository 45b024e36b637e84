package service

import (
	"context"
	"slices"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
)

// KillMutation kills a mutation that a releasing lease waits for. table may be empty.
// It needs locks:manage, except that a change's submitter may kill its failing mutation.
func (s *Service) KillMutation(ctx context.Context, p access.Principal, id, table, mutation, reason string) error {
	if !p.Can(access.LocksManage) {
		if l, err := s.Holder.Get(ctx, id); err == nil && s.submitted(p, l) {
			return s.Admin.KillFailingMutation(ctx, p.Actor(), id, table, mutation, reason)
		}
	}
	if err := s.mayManage(ctx, p, admin.ActionKillMutation, id, reason); err != nil {
		return err
	}
	return s.Admin.KillMutation(ctx, p.Actor(), id, table, mutation, reason)
}

// submitted reports whether the lease is that of the person's own change, to tables that they may still edit.
func (s *Service) submitted(p access.Principal, l *lease.Lease) bool {
	return l.Class == lockengine.ClassChange && p.Email != "" && l.Person == p.Email &&
		!slices.ContainsFunc(l.Tables(lease.MayMutate), func(t lockengine.Table) bool {
			_, refused := p.RequireTable(&s.Config, t)
			return refused != nil
		})
}

// CanKill reports whether KillMutation would accept the person, for one of a lease's waits.
func (s *Service) CanKill(p access.Principal, l *lease.Lease, w lease.Wait) bool {
	return w.Kind == lease.WaitMutation && (p.Can(access.LocksManage) || w.IsFailing() && s.submitted(p, l))
}

// Killable returns a lease, and the mutation of its waits that the person means to kill.
func (s *Service) Killable(ctx context.Context, p access.Principal, id, table, mutation string) (*lease.Lease, lease.Wait, error) {
	l, err := s.Holder.Get(ctx, id)
	if err != nil {
		return nil, lease.Wait{}, err
	}
	if err := p.Require(access.LocksManage); err != nil && !s.submitted(p, l) {
		return nil, lease.Wait{}, err
	}
	i := slices.IndexFunc(l.Waits, func(w lease.Wait) bool { return w.Mutation == mutation && w.Table == table && s.CanKill(p, l, w) })
	if i < 0 {
		return nil, lease.Wait{}, lockengine.Errorf(lockengine.NotFound, "%s no longer waits for that mutation", l.Who)
	}
	return l, l.Waits[i], nil
}

// FailingChanges returns the leases of the person's own changes that a failing mutation
// keeps on a table. It tells nothing of other holders, so it needs no permission to view locks.
func (s *Service) FailingChanges(ctx context.Context, p access.Principal, t Table) (failing []*lease.Lease, _ error) {
	if t.Use.Releasing == 0 {
		return nil, nil
	}
	holders, err := s.Holder.DB.Holders(ctx)
	for _, l := range holders {
		if !l.IsAttempt && slices.Contains(l.Queues, queueOf(t.Table)) && slices.ContainsFunc(l.Waits, lease.Wait.IsFailing) && s.submitted(p, l) {
			failing = append(failing, l)
		}
	}
	return failing, err
}
