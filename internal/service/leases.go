package service

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
)

// Acquire is a request for locks by a program outside the server.
type Acquire struct {
	// Key, if not empty, makes the same person's repeated request give the same lease.
	Key                 string
	Request             lockengine.Request
	Parent              string
	Job, Transformation string
	Scheduled, Unique   bool
	Remote              holder.Remote
}

// Acquire puts a request in the queue, and returns at once. It counts as a renewal,
// also when it is a repetition.
func (s *Service) Acquire(ctx context.Context, p access.Principal, a Acquire) (*lease.Lease, error) {
	if err := s.mayLock(p, a.Request); err != nil {
		return nil, err
	}
	req := holder.Request{
		ID: uuid.NewString(), Request: a.Request, Parent: a.Parent, Owner: p.Email, Unique: a.Unique, Remote: &a.Remote,
		Who: lockengine.Who{Job: a.Job, Transformation: a.Transformation},
	}
	if a.Key != "" {
		req.ID = lease.IDFor("rest", p.Email, a.Key)
	}
	if req.JobID = req.ID; !a.Scheduled {
		req.Who.Person = p.Email
	}
	if a.Parent != "" {
		parent, err := s.own(ctx, p, a.Parent)
		if err != nil {
			return nil, err
		}
		if a.Job == "" || a.Job == parent.Job {
			req.Who.Job, req.JobID = parent.Job, parent.JobID
		}
	}
	began := time.Now()
	l, err := s.Holder.Request(ctx, req)
	if err != nil {
		return nil, err
	}
	if l.Silence() > time.Since(began) {
		return s.Holder.Renew(ctx, l.ID)
	}
	return l, l.Err()
}

// mayLock looks at the tables that the request names. Those that views add
// follow from the schema, and are not the caller's choice.
func (s *Service) mayLock(p access.Principal, r lockengine.Request) error {
	if err := p.RequireEditAny(); err != nil {
		return err
	}
	if _, err := r.Resources(s.Config.DefaultDatabase); err != nil {
		return err
	}
	var names []string
	for _, lock := range r.Locks {
		names = append(names, lock.Table, lock.HistoryTable)
	}
	_, err := p.RequireTables(&s.Config, slices.DeleteFunc(names, func(name string) bool { return name == "" })...)
	return err
}

// own returns the lease if p took it. No permission stands in for that: a
// release is the holder's word that it has stopped writing.
func (s *Service) own(ctx context.Context, p access.Principal, id string) (*lease.Lease, error) {
	l, err := s.Holder.Get(ctx, id)
	if err == nil && (l.Owner == "" || l.Owner != p.Email) {
		return nil, lockengine.Errorf(lockengine.Forbidden,
			"the lease %s does not belong to %s; someone with %s can end it with 'tablelock abort'", id, p.Email, access.LocksManage)
	}
	return l, err
}

// Lease returns a lease, live or ended, to its owner or to anyone who may view locks.
func (s *Service) Lease(ctx context.Context, p access.Principal, id string) (*lease.Lease, error) {
	if p.Can(access.LocksView) {
		return s.Holder.Get(ctx, id)
	}
	return s.own(ctx, p, id)
}

// Renew records a heartbeat of the person's own lease.
func (s *Service) Renew(ctx context.Context, p access.Principal, id string) (*lease.Lease, error) {
	if _, err := s.own(ctx, p, id); err != nil {
		return nil, err
	}
	return s.Holder.Renew(ctx, id)
}

// AddSession records a ClickHouse session of the person's own lease.
func (s *Service) AddSession(ctx context.Context, p access.Principal, id string, session lease.Session) error {
	if _, err := s.own(ctx, p, id); err != nil {
		return err
	}
	return s.Holder.AddSession(ctx, id, session)
}

// AddEffects records what the holder of the person's own lease is about to do.
func (s *Service) AddEffects(ctx context.Context, p access.Principal, id string, e lease.Effects) error {
	l, err := s.own(ctx, p, id)
	if err != nil {
		return err
	}
	if err := l.Err(); err != nil {
		return err
	}
	return s.Holder.DB.AddEffects(ctx, l, e)
}

// Effects returns those that bear on the next statement of the person's own lease.
func (s *Service) Effects(ctx context.Context, p access.Principal, id string) (lease.Effects, error) {
	l, err := s.own(ctx, p, id)
	if err != nil {
		return lease.Effects{}, err
	}
	if len(l.Ancestors) == 0 {
		return l.Effects, nil // An outermost lease has the effects of all that are nested in it.
	}
	deleted, err := s.Holder.DB.Deleted(ctx, l)
	return l.Effects.With(lease.Effects{Deleted: deleted}), err
}

// Release ends the person's own lease, and returns at once.
func (s *Service) Release(ctx context.Context, p access.Principal, id string, outcome lease.Outcome, message string) (*lease.Lease, error) {
	l, err := s.own(ctx, p, id)
	if err != nil {
		return nil, err
	}
	if l.IsWaiter() && outcome == lease.Done {
		outcome = lease.Cancelled // It never began.
	}
	return s.Holder.Release(ctx, id, outcome, message)
}
