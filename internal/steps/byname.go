package steps

import (
	"context"
	"errors"
	"math"
	"strconv"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"

	"github.com/tablelock/tablelock/internal/locks"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/internal/wire"
	"github.com/tablelock/tablelock/lockengine"
)

// RegisterByName registers the activities through which workflows in other
// languages take locks. Their leases live while the calling run is open, and
// are client-fenced.
func RegisterByName(r worker.ActivityRegistry, m *locks.Manager) {
	a := byName{m}
	r.RegisterActivityWithOptions(a.acquire, activity.RegisterOptions{Name: wire.AcquireActivity})
	r.RegisterActivityWithOptions(a.renew, activity.RegisterOptions{Name: wire.RenewActivity})
	r.RegisterActivityWithOptions(a.release, activity.RegisterOptions{Name: wire.ReleaseActivity})
}

type byName struct{ locks *locks.Manager }

func (a byName) acquire(ctx context.Context, in wire.Acquire) (wire.Grant, error) {
	request := lockengine.Request{Locks: in.Locks, NoViews: in.NoViews, Step: in.Step}
	if in.WaitSeconds != nil {
		const century = 100 * 365 * 24 * 3600
		request = request.Within(time.Duration(math.Min(*in.WaitSeconds, century) * float64(time.Second)))
	}
	if err := a.mayNestIn(ctx, in.Parent); err != nil {
		return wire.Grant{}, err
	}
	id, err := a.leaseID(ctx)
	if err != nil {
		return wire.Grant{}, err
	}
	process := store.Process{Name: "Temporal", Role: "workflow"}
	l, err := AwaitForRun(ctx, locks.Ask{ID: id, Parent: in.Parent, Request: request, Remote: &locks.Remote{Process: process}})
	if err == nil {
		return grantOf(l), nil
	}
	// The workflow has not learnt the id, so it cannot withdraw. Unless only this
	// worker is going away, nothing says that the activity will be retried.
	if ctx.Err() != nil && !errors.Is(err, errWorkerStopping) && !errors.Is(context.Cause(ctx), worker.ErrWorkerShutdown) {
		withdraw, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		if _, withdrawErr := a.locks.Withdraw(withdraw, id, store.Cancelled, ""); withdrawErr != nil {
			activity.GetLogger(ctx).Warn("cannot withdraw a request; it ends with its workflow", "lease", id, "error", withdrawErr)
		}
	}
	return wire.Grant{}, err
}

// mayNestIn refuses another job's lease as a parent. A nested request does not
// wait for its parent, so it would write beside that job.
func (a byName) mayNestIn(ctx context.Context, parent string) error {
	if parent == "" {
		return nil
	}
	l, err := a.locks.Get(ctx, parent)
	if err != nil {
		return err
	}
	if l.Run != nil {
		if within, err := a.locks.IsWithin(ctx, *runOf(activity.GetInfo(ctx)), *l.Run); within || err != nil {
			return err
		}
	}
	return lockengine.Errorf(lockengine.Forbidden,
		"the parent lease %s belongs to %s. A workflow can nest only in its own leases, and in those of the workflows of which it is a child", l.ID, l.Who)
}

// leaseID is the same for every attempt of the activity, until one withdraws.
func (a byName) leaseID(ctx context.Context) (string, error) {
	info := activity.GetInfo(ctx)
	for n := 0; ; n++ {
		id := locks.IDFor("acquire", info.WorkflowExecution.RunID, info.ActivityID, strconv.Itoa(n))
		l, err := a.locks.Get(ctx, id)
		if errors.Is(err, lockengine.NotFound) || err == nil && l.Outcome != store.Cancelled {
			return id, nil
		}
		if err != nil {
			return "", err
		}
	}
}

// own refuses any lease but one that the calling run acquired.
func (a byName) own(ctx context.Context, id string) error {
	l, err := a.locks.Get(ctx, id)
	if err == nil && (l.Life != store.ByRun || l.Passive || l.Run.RunID != activity.GetInfo(ctx).WorkflowExecution.RunID) {
		return lockengine.Errorf(lockengine.Forbidden, "the lease %s was not acquired by this workflow run", l.ID)
	}
	return err
}

func (a byName) renew(ctx context.Context, in wire.Ref) (wire.Grant, error) {
	if err := a.own(ctx, in.Lease); err != nil {
		return wire.Grant{}, err
	}
	l, err := a.locks.Renew(ctx, in.Lease)
	if l != nil && l.Err() != nil {
		return wire.Grant{}, wire.Final(wire.Coded(err))
	}
	if err != nil {
		return wire.Grant{}, err
	}
	return grantOf(l), nil
}

func (a byName) release(ctx context.Context, in wire.Leave) (wire.Left, error) {
	if err := a.own(ctx, in.Lease); err != nil {
		return wire.Left{}, err
	}
	l, err := a.locks.Withdraw(ctx, in.Lease, outcomeOf(in), in.Error)
	if err != nil {
		return wire.Left{}, err
	}
	return wire.Left{Outcome: locks.ResultOf(l).Outcome}, nil
}
