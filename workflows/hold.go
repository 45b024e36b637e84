// Package workflows lets a Temporal workflow hold table locks across several
// activities. Its worker, and theirs, need the plugin from the package worker.
package workflows

import (
	"fmt"
	"time"

	"github.com/google/uuid"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// forever stands in for no timeout, which Temporal does not allow an activity.
const forever = 100 * 365 * 24 * time.Hour

var keepTrying = temporal.RetryPolicy{InitialInterval: 200 * time.Millisecond, MaximumInterval: 15 * time.Second}

// Hold waits for the request's locks, runs work, and releases them. The wait
// uses no activity slot, and keeps its position when workers restart. The locks are
// held for as long as work runs and the workflow is open.
//
// Activities called with work's context get the lease from activities.LeaseFrom.
// They may run in parallel. Each starts only when those that ended before it was
// called, and its own earlier tries, are fenced and quiet. Any that are still
// running when work returns are fenced.
// Child workflows inherit the lease, and their own requests are nested in it.
//
// If the lease is aborted, work's context is cancelled and Hold returns
// [lockengine.Aborted].
func Hold(ctx workflow.Context, request lockengine.Request, work func(ctx workflow.Context) error) error {
	if err := request.Validate(); err != nil {
		return err
	}
	var lease string
	if err := workflow.SideEffect(ctx, func(workflow.Context) any { return uuid.NewString() }).Get(&lease); err != nil {
		return err
	}
	working, cancel := workflow.WithCancel(workflow.WithValue(ctx, contract.WorkflowLeaseKey{}, lease))
	defer cancel()
	var ended *lockengine.Error
	workflow.Go(working, func(ctx workflow.Context) {
		signals := workflow.GetSignalChannel(ctx, contract.EndedSignal(lease))
		_ = workflow.Await(ctx, func() bool { return signals.Len() > 0 }) // Cancelled is the usual way out.
		if signals.ReceiveAsync(&ended) && ended != nil {
			cancel()
		}
	})

	err := await(working, contract.Hold{Lease: lease, Parent: leaseOf(ctx), Request: request})
	if err == nil {
		err = work(working)
	}
	// Not deferred: a panic only fails the workflow task, and the workflow goes on holding.
	overruled, leaveErr := leave(ctx, lease, err)
	switch {
	case overruled != nil:
		return overruled
	case err != nil && ended != nil:
		return ended
	case err != nil:
		return err
	}
	return leaveErr
}

// Within returns a context whose activities work under an existing lease, and
// whose requests are nested in it. Use it in a workflow that a holder started
// with a Temporal client and passed its lease's id. Child workflows need not.
func Within(ctx workflow.Context, lease string) workflow.Context {
	return workflow.WithValue(ctx, contract.WorkflowLeaseKey{}, lease)
}

func leaseOf(ctx workflow.Context) string {
	lease, _ := ctx.Value(contract.WorkflowLeaseKey{}).(string)
	return lease
}

func await(ctx workflow.Context, in contract.Hold) error {
	heartbeat, ok := ctx.Value(contract.HeartbeatKey{}).(time.Duration)
	if !ok {
		heartbeat = contract.DefaultHeartbeatTimeout
	}
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		TaskQueue: workflow.GetInfo(ctx).TaskQueueName, StartToCloseTimeout: forever, HeartbeatTimeout: heartbeat,
		RetryPolicy: &keepTrying, Summary: summarize(in.Request),
	})
	err := workflow.ExecuteActivity(ctx, contract.HoldActivity, in).Get(ctx, nil)
	if coded := contract.Coded(err); coded != nil {
		return coded
	}
	return err
}

func summarize(r lockengine.Request) string {
	first := r.Locks[0]
	summary := fmt.Sprintf("%s lock on %.100s", first.Kind, first.Table+first.Transformation)
	if len(r.Locks) > 1 {
		summary += fmt.Sprintf(" and %d more", len(r.Locks)-1)
	}
	return summary
}

// leave releases even if the workflow was cancelled, and needs no activity slot.
func leave(ctx workflow.Context, lease string, cause error) (overruled *lockengine.Error, err error) {
	in := contract.Leave{Lease: lease, Cancelled: temporal.IsCanceledError(cause)}
	if cause != nil && !workflow.IsContinueAsNewError(cause) {
		in.Error = fmt.Sprintf("%.1000s", cause)
	}
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	ctx = workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{
		StartToCloseTimeout: 30 * time.Second, ScheduleToCloseTimeout: forever, RetryPolicy: &keepTrying,
	})
	err = workflow.ExecuteLocalActivity(ctx, contract.LeaveActivity, in).Get(ctx, &overruled)
	return overruled, err
}
