package queued

import (
	"context"
	"errors"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/reach"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// Input starts the workflow of a change or load. All else is in its row, so
// that no SQL, and no password in it, enters a history.
type Input struct {
	ID string `json:"id"`
	// Heartbeat is how soon Temporal notices that an activity's worker has died.
	Heartbeat time.Duration `json:"heartbeat"`
	// Stopped is set on a run that only tidies up after one that was terminated.
	Stopped bool `json:"stopped,omitempty"`
}

// Poll asks what the workflow is to do next.
type Poll struct {
	ID string `json:"id"`
	// Stopped means that someone has stopped the workflow.
	Stopped bool `json:"stopped,omitempty"`
}

// WakeSignal makes a workflow look at its row again.
const WakeSignal = "wake"

// Forever stands in for the time limit that Temporal demands of an activity.
const Forever = 10 * 365 * 24 * time.Hour

// Driver is the part of a workflow that asks what is next.
type Driver struct {
	live, free workflow.Context
	poll       Poll
}

// NewDriver returns the driver of a workflow.
func NewDriver(ctx workflow.Context, in Input) *Driver {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: Forever, HeartbeatTimeout: in.Heartbeat,
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: 200 * time.Millisecond, MaximumInterval: 5 * time.Second},
	})
	free, _ := workflow.NewDisconnectedContext(ctx)
	return &Driver{live: ctx, free: free, poll: Poll{ID: in.ID, Stopped: in.Stopped}}
}

// Context carries the activity options. It ends when the workflow is cancelled,
// but one taken after that does not, so that the workflow can tidy up.
func (d *Driver) Context() workflow.Context {
	if d.live.Err() != nil {
		return d.free
	}
	return d.live
}

// Next runs the activity that takes a Poll, and tells it of a cancellation.
func (d *Driver) Next(activityName string, result any) error {
	for {
		d.poll.Stopped = d.poll.Stopped || d.live.Err() != nil
		ctx := d.Context()
		if err := workflow.ExecuteActivity(ctx, activityName, d.poll).Get(ctx, result); !temporal.IsCanceledError(err) {
			return err
		}
	}
}

// Pause waits on a durable timer, or until the workflow is woken or cancelled.
func (d *Driver) Pause(wait time.Duration) {
	ctx, cancel := workflow.WithCancel(d.Context())
	defer cancel()
	workflow.NewSelector(ctx).
		AddFuture(workflow.NewTimer(ctx, wait), func(workflow.Future) {}).
		AddReceive(workflow.GetSignalChannel(ctx, WakeSignal), func(c workflow.ReceiveChannel, _ bool) { c.Receive(ctx, nil) }).
		Select(ctx)
}

// Result closes a workflow as its job ended.
func (d *Driver) Result(cause *lockengine.Error) error {
	for workflow.GetSignalChannel(d.live, WakeSignal).ReceiveAsync(nil) {
	}
	switch {
	case cause == nil:
		return nil
	case d.live.Err() != nil && (cause.Code == lockengine.Cancelled || cause.Code == lockengine.Aborted):
		return temporal.NewCanceledError(cause)
	}
	return contract.Failure(cause)
}

// Registry is a worker, or a replayer of histories.
type Registry interface {
	RegisterWorkflowWithOptions(fn any, options workflow.RegisterOptions)
}

// Workflows starts and looks after the workflows of one type.
type Workflows struct {
	Client    client.Client
	Namespace string
	Type      string
	// Prefix and a row's id make a workflow's id.
	Prefix string
	Timing config.Timing
}

// Run names a row's workflow, whichever run of it is the latest.
func (w Workflows) Run(id string) *lease.Run {
	return &lease.Run{Namespace: w.Namespace, WorkflowID: w.Prefix + id}
}

// Wake starts a row's workflow if none is open, and makes it look at the row.
func (w Workflows) Wake(ctx context.Context, id string) (*lease.Run, error) {
	return w.wake(ctx, id, false)
}

func (w Workflows) wake(ctx context.Context, id string, stopped bool) (*lease.Run, error) {
	in := Input{ID: id, Stopped: stopped, Heartbeat: min(max(w.Timing.StaleAfter/2, 3*time.Second), 30*time.Second)}
	run, err := w.Client.SignalWithStartWorkflow(ctx, w.Prefix+id, WakeSignal, nil, client.StartWorkflowOptions{TaskQueue: contract.TaskQueue}, w.Type, in)
	if err != nil {
		return nil, Unreachable(err)
	}
	return &lease.Run{Namespace: w.Namespace, WorkflowID: run.GetID(), RunID: run.GetRunID(), WorkflowType: w.Type}, nil
}

// Revive makes sure that a row which has not been cleaned up has an open workflow. It
// wakes one that is open only if the row is overdue for its attention.
func (w Workflows) Revive(ctx context.Context, id string, overdue bool) error {
	described, err := w.Client.DescribeWorkflow(ctx, w.Prefix+id, "")
	_, missing := errors.AsType[*serviceerror.NotFound](err)
	if err != nil && !missing {
		return Unreachable(err)
	}
	var status enums.WorkflowExecutionStatus
	if !missing {
		status = described.Status
	}
	open := status == enums.WORKFLOW_EXECUTION_STATUS_RUNNING || status == enums.WORKFLOW_EXECUTION_STATUS_PAUSED
	if open && !overdue {
		return nil
	}
	_, err = w.wake(ctx, id, status == enums.WORKFLOW_EXECUTION_STATUS_TERMINATED)
	return err
}

// Unreachable gives a failed call to Temporal its code.
func Unreachable(err error) error {
	return lockengine.Errorf(lockengine.Unavailable, "Temporal could not be reached; try again with the same id: %v", reach.Plain(err))
}
