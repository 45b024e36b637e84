package load

import (
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// These names are in recorded histories.
const (
	WorkflowPrefix  = "tablelock/job/"
	workflowType    = "tablelock.Load"
	nextActivity    = "tablelock.AwaitLoad"
	sqlActivity     = "tablelock.RunLoad"
	childActivity   = "tablelock.NoteLoadWorkflow"
	cleanUpActivity = "tablelock.SettleLoad"
)

// Argument is what a load's own Temporal workflow is started with.
type Argument struct {
	Job            string `json:"job"`
	Load           string `json:"load"`
	Table          string `json:"table"`
	Source         string `json:"source,omitempty"`
	Transformation string `json:"transformation,omitempty"`
	Person         string `json:"person"`
	// Lease is the job's. A workflow that takes locks by activity name passes it as their parent.
	Lease string `json:"lease"`
}

// step is what a run's row says that its workflow is to do. If nothing is set, it asks again.
type step struct {
	// Runs is set when the load has its locks.
	Runs     *job.Runs `json:"runs,omitempty"`
	Argument *Argument `json:"argument,omitempty"`
	Ended    bool      `json:"ended,omitempty"`
}

// ending is how a run's work went.
type ending struct {
	ID    string            `json:"id"`
	Cause *lockengine.Error `json:"cause,omitempty"`
}

type childRun struct {
	ID    string `json:"id"`
	RunID string `json:"run_id"`
}

func loadWorkflow(ctx workflow.Context, in queued.Input) error {
	d := queued.NewDriver(ctx, in)
	var next step
	for next.Runs == nil && !next.Ended {
		next = step{}
		if err := d.Next(nextActivity, &next); err != nil {
			return err
		}
	}
	var err error
	switch work := d.Context(); {
	case next.Ended:
	case ctx.Err() != nil:
		err = ctx.Err()
	case next.Runs.Workflow == "":
		err = workflow.ExecuteActivity(work, sqlActivity, *next.Argument).Get(work, nil)
	default:
		err = runChild(work, *next.Runs, *next.Argument)
	}
	end := ending{ID: in.ID}
	if temporal.IsCanceledError(err) {
		end.Cause = lockengine.Errorf(lockengine.Cancelled, "the job was stopped")
	} else if err != nil {
		end.Cause = queued.Cause(err, lockengine.Failed)
	}
	ctx, _ = workflow.NewDisconnectedContext(d.Context())
	var cause *lockengine.Error
	if err := workflow.ExecuteActivity(ctx, cleanUpActivity, end).Get(ctx, &cause); err != nil {
		return err
	}
	return d.Result(cause)
}

// runChild runs the user's workflow under the job's lease. The lease travels in
// a header, so that the locks which that workflow asks for are nested in it.
// A cancelled one keeps the lease until it has closed, since it may write without a fence.
func runChild(ctx workflow.Context, r job.Runs, argument Argument) error {
	child := workflow.ExecuteChildWorkflow(workflow.WithChildOptions(workflow.WithValue(ctx, contract.WorkflowLeaseKey{}, argument.Lease), workflow.ChildWorkflowOptions{
		WorkflowID: WorkflowPrefix + argument.Job + "/work", TaskQueue: r.TaskQueue,
		WaitForCancellation: true, ParentClosePolicy: enums.PARENT_CLOSE_POLICY_REQUEST_CANCEL,
	}), r.Workflow, argument)
	var execution workflow.Execution
	if err := child.GetChildWorkflowExecution().Get(ctx, &execution); err != nil {
		return err
	}
	free, _ := workflow.NewDisconnectedContext(ctx)
	if err := workflow.ExecuteActivity(free, childActivity, childRun{ID: argument.Job, RunID: execution.RunID}).Get(free, nil); err != nil {
		return err
	}
	var err error
	workflow.NewSelector(ctx).
		AddFuture(child, func(f workflow.Future) { err = f.Get(ctx, nil) }).
		AddReceive(workflow.GetSignalChannel(ctx, contract.EndedSignal(argument.Lease)), func(c workflow.ReceiveChannel, _ bool) {
			var cause lockengine.Error
			c.Receive(ctx, &cause)
			err = &cause
		}).
		Select(ctx)
	return err
}
