package steps

import (
	"context"

	"go.temporal.io/sdk/activity"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/locks"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/internal/wire"
	"github.com/tablelock/tablelock/lockengine"
)

// AwaitForRun asks, from an activity, for a lease that belongs to the calling
// workflow, and waits for it. If the activity is cut off, the lease keeps its
// place, and a retry with the same id takes up the wait.
func AwaitForRun(ctx context.Context, ask locks.Ask) (*store.Lease, error) {
	s, ok := ctx.Value(stepKey{}).(*step)
	if !ok {
		return nil, lockengine.Errorf(lockengine.Invalid, "this worker lacks tablelock's plugin")
	}
	ask.Run, ask.ByRun = runOf(activity.GetInfo(ctx)), true
	ask.Who = whoOf(ask.Who, ask.Run.WorkflowID, ask.Run.WorkflowType)
	defer s.heart.start()()
	w := s.newWait(ctx)
	defer w.close()
	l, err := s.locks.Ask(ctx, ask)
	if err == nil {
		l, err = s.locks.Await(w.ctx, l.ID, w.report)
	}
	if err != nil && l != nil && l.Err() != nil {
		return l, wire.Final(wire.Coded(err))
	}
	return l, w.explain(err)
}

func grantOf(l *store.Lease) wire.Grant {
	g := wire.Grant{Lease: l.ID, Tag: clickhouse.Tag(l.ID), Fence: l.Fence, StaleAfterSeconds: l.StaleAfter.Seconds(), Tokens: make(map[string]uint64)}
	for line, token := range l.Tokens {
		g.Tokens[line.String()] = token
	}
	return g
}

// refuseOnServer keeps the activities of workflows.Hold, which trust their caller
// with any lease, from being a way around the checks of the by-name ones.
func refuseOnServer(ctx context.Context) error {
	m, ok := ManagerOf(ctx)
	if info := activity.GetInfo(ctx); ok && m.IsServer() && info.TaskQueue == wire.TaskQueue {
		return lockengine.Errorf(lockengine.Forbidden, "%s runs only on a worker with tablelock's plugin; on the task queue %s, call %s and %s",
			info.ActivityType.Name, wire.TaskQueue, wire.AcquireActivity, wire.ReleaseActivity)
	}
	return nil
}

func (p *Plugin) hold(ctx context.Context, in wire.Hold) (wire.Grant, error) {
	if err := refuseOnServer(ctx); err != nil {
		return wire.Grant{}, err
	}
	l, err := AwaitForRun(ctx, locks.Ask{ID: in.Lease, Parent: in.Parent, Request: in.Request})
	switch {
	case err == nil:
		return grantOf(l), nil
	case l == nil && lockengine.CodeOf(err) == lockengine.LeaseLost:
		// Its parent has ended.
		return wire.Grant{}, wire.Final(wire.Coded(err))
	}
	return wire.Grant{}, err
}

// leave returns the lease's error if it was held, and someone else ended it first.
func (p *Plugin) leave(ctx context.Context, in wire.Leave) (*lockengine.Error, error) {
	if err := refuseOnServer(ctx); err != nil {
		return nil, err
	}
	outcome := outcomeOf(in)
	l, err := p.Locks.Withdraw(ctx, in.Lease, outcome, in.Error)
	if err != nil || l.Outcome == outcome || l.GrantedAt == nil {
		return nil, err
	}
	return wire.Coded(l.Err()), nil
}

func outcomeOf(in wire.Leave) store.Outcome {
	switch {
	case in.Cancelled:
		return store.Cancelled
	case in.Error != "":
		return store.Failed
	}
	return store.Done
}
