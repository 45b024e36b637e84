package ops

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/locks"
	"github.com/tablelock/tablelock/internal/store"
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
	Remote              locks.Remote
}

// Acquire puts a request in line, and returns at once. It counts as a renewal,
// also when it is a repetition.
func (o *Ops) Acquire(ctx context.Context, p auth.Principal, a Acquire) (*store.Lease, error) {
	if err := o.mayLock(p, a.Request); err != nil {
		return nil, err
	}
	ask := locks.Ask{
		ID: uuid.NewString(), Request: a.Request, Parent: a.Parent, Owner: p.Email, Unique: a.Unique, Remote: &a.Remote,
		Who: lockengine.Who{Job: a.Job, Transformation: a.Transformation},
	}
	if a.Key != "" {
		ask.ID = locks.IDFor("rest", p.Email, a.Key)
	}
	if ask.JobID = ask.ID; !a.Scheduled {
		ask.Who.Person = p.Email
	}
	if a.Parent != "" {
		parent, err := o.own(ctx, p, a.Parent)
		if err != nil {
			return nil, err
		}
		if a.Job == "" || a.Job == parent.Job {
			ask.Who.Job, ask.JobID = parent.Job, parent.JobID
		}
	}
	began := time.Now()
	l, err := o.Manager.Ask(ctx, ask)
	if err != nil {
		return nil, err
	}
	if l.Silence() > time.Since(began) {
		return o.Manager.Renew(ctx, l.ID)
	}
	return l, l.Err()
}

// mayLock looks at the tables that the request names. Those that views add
// follow from the schema, and are not the caller's choice.
func (o *Ops) mayLock(p auth.Principal, r lockengine.Request) error {
	if err := p.RequireEditAny(); err != nil {
		return err
	}
	if _, err := r.Resources(o.Config.DefaultDatabase); err != nil {
		return err
	}
	for _, lock := range r.Locks {
		for _, name := range []string{lock.Table, lock.HistoryTable} {
			if name == "" {
				continue
			}
			table, err := lockengine.ParseTable(name, o.Config.DefaultDatabase)
			if err != nil {
				return err
			}
			if _, err := p.RequireTable(&o.Config, table); err != nil {
				return err
			}
		}
	}
	return nil
}

// own returns the lease if p took it. No permission stands in for that: a
// release is the holder's word that it has stopped writing.
func (o *Ops) own(ctx context.Context, p auth.Principal, id string) (*store.Lease, error) {
	l, err := o.Manager.Get(ctx, id)
	if err == nil && (l.Owner == "" || l.Owner != p.Email) {
		return nil, lockengine.Errorf(lockengine.Forbidden,
			"the lease %s does not belong to %s; someone with %s can end it with 'tablelock abort'", id, p.Email, auth.LocksManage)
	}
	return l, err
}

// Lease returns a lease, live or ended, to its owner or to anyone who may view locks.
func (o *Ops) Lease(ctx context.Context, p auth.Principal, id string) (*store.Lease, error) {
	if p.Can(auth.LocksView) {
		return o.Manager.Get(ctx, id)
	}
	return o.own(ctx, p, id)
}

// Renew records a heartbeat of the person's own lease.
func (o *Ops) Renew(ctx context.Context, p auth.Principal, id string) (*store.Lease, error) {
	if _, err := o.own(ctx, p, id); err != nil {
		return nil, err
	}
	return o.Manager.Renew(ctx, id)
}

// AddSession records a ClickHouse session of the person's own lease.
func (o *Ops) AddSession(ctx context.Context, p auth.Principal, id string, s clickhouse.Session) error {
	if _, err := o.own(ctx, p, id); err != nil {
		return err
	}
	return o.Manager.AddSession(ctx, id, s)
}

// AddEffects records what the holder of the person's own lease is about to do.
func (o *Ops) AddEffects(ctx context.Context, p auth.Principal, id string, e clickhouse.Effects) error {
	l, err := o.own(ctx, p, id)
	if err != nil {
		return err
	}
	if err := l.Err(); err != nil {
		return err
	}
	return o.Manager.Store().AddEffects(ctx, l, e)
}

// Release ends the person's own lease, and returns at once.
func (o *Ops) Release(ctx context.Context, p auth.Principal, id string, outcome store.Outcome, message string) (*store.Lease, error) {
	l, err := o.own(ctx, p, id)
	if err != nil {
		return nil, err
	}
	if l.IsWaiter() && outcome == store.Done {
		outcome = store.Cancelled // It never began.
	}
	return o.Manager.Release(ctx, id, outcome, message)
}
