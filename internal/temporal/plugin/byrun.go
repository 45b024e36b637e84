package plugin

import (
	"context"

	"go.temporal.io/sdk/activity"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// AwaitForRun asks, from an activity, for a lease that belongs to the calling
// workflow, and waits for it. If the activity is cut off, the lease keeps its
// position, and a retry with the same id takes up the wait.
func AwaitForRun(ctx context.Context, req holder.Request) (*lease.Lease, error) {
	s, ok := ctx.Value(stepKey{}).(*step)
	if !ok {
		return nil, lockengine.Errorf(lockengine.Invalid, "this worker lacks tablelock's plugin")
	}
	req.Run, req.ByRun = RunOf(activity.GetInfo(ctx)), true
	req.Who = whoOf(req.Who, req.Run.WorkflowID, req.Run.WorkflowType)
	defer s.heartbeat.start()()
	w := s.newWait(ctx)
	defer w.close()
	l, err := s.locks.Request(ctx, req)
	if err == nil {
		l, err = s.locks.Await(w.ctx, l.ID, w.report)
	}
	if err != nil && l != nil && l.Err() != nil {
		return l, contract.Final(contract.Coded(err))
	}
	return l, w.explain(err)
}

func grantOf(l *lease.Lease) contract.Grant {
	g := contract.Grant{Lease: l.ID, Tag: lease.Tag(l.ID), Fence: l.Fence, StaleAfterSeconds: l.StaleAfter.Seconds(), Tokens: make(map[string]uint64)}
	for queue, token := range l.Tokens {
		g.Tokens[queue.String()] = token
	}
	return g
}

// refuseOnServer keeps the activities of workflows.Hold, which trust their caller
// with any lease, from being a way around the checks of the by-name ones.
func (p *Plugin) refuseOnServer(ctx context.Context) error {
	if info := activity.GetInfo(ctx); p.ByNameOnly {
		return lockengine.Errorf(lockengine.Forbidden, "%s runs only on a worker with tablelock's plugin; on the task queue %s, call %s and %s",
			info.ActivityType.Name, contract.TaskQueue, contract.AcquireActivity, contract.ReleaseActivity)
	}
	return nil
}

func (p *Plugin) hold(ctx context.Context, in contract.Hold) (contract.Grant, error) {
	if err := p.refuseOnServer(ctx); err != nil {
		return contract.Grant{}, err
	}
	l, err := AwaitForRun(ctx, holder.Request{ID: in.Lease, Parent: in.Parent, Request: in.Request})
	switch {
	case err == nil:
		return grantOf(l), nil
	case l == nil && lockengine.CodeOf(err) == lockengine.LeaseLost:
		// Its parent has ended.
		return contract.Grant{}, contract.Final(contract.Coded(err))
	}
	return contract.Grant{}, err
}

// leave returns the lease's error if it was held, and someone else ended it first.
func (p *Plugin) leave(ctx context.Context, in contract.Leave) (*lockengine.Error, error) {
	if err := p.refuseOnServer(ctx); err != nil {
		return nil, err
	}
	outcome := outcomeOf(in)
	l, err := p.Locks.Withdraw(ctx, in.Lease, outcome, in.Error)
	if err != nil || l.Outcome == outcome || l.GrantedAt == nil {
		return nil, err
	}
	return contract.Coded(l.Err()), nil
}

func outcomeOf(in contract.Leave) lease.Outcome {
	switch {
	case in.Cancelled:
		return lease.Cancelled
	case in.Error != "":
		return lease.Failed
	}
	return lease.Done
}
