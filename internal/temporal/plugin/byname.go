package plugin

import (
	"context"
	"errors"
	"math"
	"strconv"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// RegisterByName registers the activities through which workflows in other
// languages take locks. Their leases live while the calling run is open, and
// are client-fenced.
func RegisterByName(r worker.ActivityRegistry, m *holder.Client) {
	a := byName{m}
	r.RegisterActivityWithOptions(a.acquire, activity.RegisterOptions{Name: contract.AcquireActivity})
	r.RegisterActivityWithOptions(a.renew, activity.RegisterOptions{Name: contract.RenewActivity})
	r.RegisterActivityWithOptions(a.release, activity.RegisterOptions{Name: contract.ReleaseActivity})
}

type byName struct{ locks *holder.Client }

func (a byName) acquire(ctx context.Context, in contract.Acquire) (contract.Grant, error) {
	request := lockengine.Request{Locks: in.Locks, NoViews: in.NoViews, Step: in.Step}
	if in.WaitSeconds != nil {
		const century = 100 * 365 * 24 * 3600
		request = request.Within(time.Duration(math.Min(*in.WaitSeconds, century) * float64(time.Second)))
	}
	if err := a.mayNestIn(ctx, in.Parent); err != nil {
		return contract.Grant{}, err
	}
	id, err := a.leaseID(ctx)
	if err != nil {
		return contract.Grant{}, err
	}
	process := lease.Process{Name: "Temporal", Role: "workflow"}
	l, err := AwaitForRun(ctx, holder.Request{ID: id, Parent: in.Parent, Request: request, Remote: &holder.Remote{Process: process}})
	if err == nil {
		return grantOf(l), nil
	}
	// The workflow has not learnt the id, so it cannot withdraw. Unless only this
	// worker is going away, nothing says that the activity will be retried.
	if ctx.Err() != nil && !errors.Is(err, errWorkerStopping) && !errors.Is(context.Cause(ctx), worker.ErrWorkerShutdown) {
		withdraw, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		if _, withdrawErr := a.locks.Withdraw(withdraw, id, lease.Cancelled, ""); withdrawErr != nil {
			activity.GetLogger(ctx).Warn("cannot withdraw a request; it ends with its workflow", "lease", id, "error", withdrawErr)
		}
	}
	return contract.Grant{}, err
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
		if within, err := a.locks.IsWithin(ctx, *RunOf(activity.GetInfo(ctx)), *l.Run); within || err != nil {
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
		id := lease.IDFor("acquire", info.WorkflowExecution.RunID, info.ActivityID, strconv.Itoa(n))
		l, err := a.locks.Get(ctx, id)
		if errors.Is(err, lockengine.NotFound) || err == nil && l.Outcome != lease.Cancelled {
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
	if err == nil && (l.Liveness != lease.ByRun || l.DelegatesWrites || l.Run.RunID != activity.GetInfo(ctx).WorkflowExecution.RunID) {
		return lockengine.Errorf(lockengine.Forbidden, "the lease %s was not acquired by this workflow run", l.ID)
	}
	return err
}

func (a byName) renew(ctx context.Context, in contract.Ref) (contract.Grant, error) {
	if err := a.own(ctx, in.Lease); err != nil {
		return contract.Grant{}, err
	}
	l, err := a.locks.Renew(ctx, in.Lease)
	if l != nil && l.Err() != nil {
		return contract.Grant{}, contract.Final(contract.Coded(err))
	}
	if err != nil {
		return contract.Grant{}, err
	}
	return grantOf(l), nil
}

func (a byName) release(ctx context.Context, in contract.Leave) (contract.Left, error) {
	if err := a.own(ctx, in.Lease); err != nil {
		return contract.Left{}, err
	}
	l, err := a.locks.Withdraw(ctx, in.Lease, outcomeOf(in), in.Error)
	if err != nil {
		return contract.Left{}, err
	}
	return contract.Left{Outcome: admin.ResultOf(l).Outcome}, nil
}
