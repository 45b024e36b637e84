package schemachange

import (
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// These names are in recorded histories.
const (
	// WorkflowPrefix and a change's id make the id of its workflow.
	WorkflowPrefix  = "tablelock/change/"
	workflowType    = "tablelock.Change"
	nextActivity    = "tablelock.AwaitChange"
	applyActivity   = "tablelock.ApplyChange"
	failActivity    = "tablelock.FailChange"
	cleanUpActivity = "tablelock.SettleChange"
)

// FunctionActivity is the name under which a user's worker registers a function.
func FunctionActivity(name string) string { return "tablelock.ApplyChange/" + name }

// step is what a change's row says that its workflow is to do. If nothing is
// set, the workflow asks again.
type step struct {
	// Pause is how long nothing needs doing, unless the workflow is woken.
	Pause time.Duration `json:"pause,omitempty"`
	Apply bool          `json:"apply,omitempty"`
	// Function is set if a user's worker is to apply it. It has no argument here.
	Function *change.Function `json:"function,omitempty"`
	// PickUp is how long that worker has to take the task.
	PickUp time.Duration `json:"pick_up,omitempty"`
	Ended  bool          `json:"ended,omitempty"`
}

// failure ends a change that could not be started.
type failure struct {
	ID    string            `json:"id"`
	Cause *lockengine.Error `json:"cause"`
}

// changeWorkflow decides nothing itself. A retried activity or a reset run
// finds the row as it is, so neither can send a change a second time.
func changeWorkflow(ctx workflow.Context, in queued.Input) error {
	d := queued.NewDriver(ctx, in)
	for {
		var next step
		if err := d.Next(nextActivity, &next); err != nil {
			return err
		}
		switch {
		case next.Ended:
			return finish(d, in.ID)
		case next.Pause > 0:
			d.Pause(next.Pause)
		case next.Apply:
			if err := applyStep(d, in.ID, next); err != nil && !temporal.IsCanceledError(err) {
				return err
			}
		}
	}
}

func applyStep(d *queued.Driver, id string, next step) error {
	ctx, name := d.Context(), applyActivity
	if f := next.Function; f != nil {
		options := workflow.GetActivityOptions(ctx)
		options.TaskQueue, options.ScheduleToStartTimeout = f.TaskQueue, next.PickUp
		options.RetryPolicy = &temporal.RetryPolicy{MaximumAttempts: 4}
		ctx, name = workflow.WithActivityOptions(ctx, options), FunctionActivity(f.Name)
	}
	err := workflow.ExecuteActivity(ctx, name, id).Get(ctx, nil)
	if err == nil || temporal.IsCanceledError(err) {
		return err
	}
	cause := queued.Cause(err, lockengine.Failed)
	if f := next.Function; f != nil && lockengine.CodeOf(err) == "" {
		cause = lockengine.Errorf(lockengine.Unavailable,
			"no worker on the task queue %s took up the function %s (%.300s)", f.TaskQueue, f.Name, cause.Message)
	}
	ctx = d.Context()
	return workflow.ExecuteActivity(ctx, failActivity, failure{ID: id, Cause: cause}).Get(ctx, nil)
}

func finish(d *queued.Driver, id string) error {
	ctx, _ := workflow.NewDisconnectedContext(d.Context())
	var cause *lockengine.Error
	if err := workflow.ExecuteActivity(ctx, cleanUpActivity, id).Get(ctx, &cause); err != nil {
		return err
	}
	return d.Result(cause)
}
