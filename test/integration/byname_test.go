package integration

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	sdk "go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	le "github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// call is one activity on the server's task queue, called from Depth child workflows down.
type call struct {
	Name  string
	Input json.RawMessage
	Depth int
}

func callOf[T any](name string, input T) call {
	encoded, _ := json.Marshal(input) // They are plain structs.
	return call{Name: name, Input: encoded}
}

func onServer(ctx workflow.Context) workflow.Context {
	return workflow.WithActivityOptions(ctx, workflow.ActivityOptions{TaskQueue: contract.TaskQueue, StartToCloseTimeout: time.Hour})
}

// Call stands for a workflow in another language, which has no plugin.
func Call(ctx workflow.Context, c call) error {
	if c.Depth--; c.Depth >= 0 {
		return workflow.ExecuteChildWorkflow(ctx, Call, c).Get(ctx, nil)
	}
	return workflow.ExecuteActivity(onServer(ctx), c.Name, c.Input).Get(ctx, nil)
}

// Nest takes a table, and takes it again under that lease from depth child workflows down.
func Nest(ctx workflow.Context, depth int) error {
	var outer contract.Grant
	if err := workflow.ExecuteActivity(onServer(ctx), contract.AcquireActivity, contract.Acquire{Locks: le.Fact("own").Locks}).Get(ctx, &outer); err != nil {
		return err
	}
	c := callOf(contract.AcquireActivity, contract.Acquire{Locks: le.Fact("own").Locks, Parent: outer.Lease})
	c.Depth = depth
	return Call(ctx, c)
}

func TestAWorkflowNestsOnlyInItsOwnLeasesAndThoseOfItsCallers(t *testing.T) {
	r := newRig(t, func(r *rig) { r.config.Timing.StaleAfter, r.config.Timing.TakeoverAfter = time.Hour, 2*time.Hour })
	w := sdk.New(r.Temporal, "foreign", sdk.Options{DeadlockDetectionTimeout: time.Minute})
	w.RegisterWorkflow(Call)
	w.RegisterWorkflow(Nest)
	require.NoError(t, w.Start())
	t.Cleanup(w.Stop)
	ctx, cancel := context.WithTimeout(t.Context(), teststack.Timeout)
	defer cancel()
	end := func(run client.WorkflowRun, err error) error {
		require.NoError(t, err)
		return run.Get(ctx, nil)
	}
	options := client.StartWorkflowOptions{TaskQueue: "foreign"}

	e := r.etl(sdk.Options{})
	entered, _ := e.blocks("step")
	e.run("stranger", plan{Request: le.Fact("u"), InWorkflow: true, Steps: []string{"step"}})
	workflowLease := r.lease(receive(t, entered, "the step").ID()).Parent()
	for table, leaseID := range map[string]string{"t": r.hold("program", le.Fact("t")).id, "u": workflowLease} {
		for _, c := range []call{
			callOf(contract.AcquireActivity, contract.Acquire{Locks: le.Fact(table).Locks, Parent: leaseID}),
			callOf(contract.HoldActivity, contract.Hold{Lease: uuid.NewString(), Request: le.Fact(table), Parent: leaseID}),
			callOf(contract.ReleaseActivity, contract.Leave{Lease: leaseID}),
			callOf(contract.LeaveActivity, contract.Leave{Lease: leaseID}),
		} {
			assert.Equal(t, le.Forbidden, le.CodeOf(end(r.Temporal.ExecuteWorkflow(ctx, options, Call, c))), c.Name)
		}
		assert.Equal(t, lease.Held, r.lease(leaseID).State)
	}
	assert.Len(t, r.list().Holders, 2)

	for _, depth := range []int{0, 2} {
		require.NoError(t, end(r.Temporal.ExecuteWorkflow(ctx, options, Nest, depth)))
		r.sql(`UPDATE tablelock.leases SET stale_after = '1 ms' WHERE life = 'run' AND NOT passive`)
	}
}
