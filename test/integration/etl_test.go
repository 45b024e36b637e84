package integration

import (
	"context"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	sdk "go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/activities"
	"github.com/tablelock/tablelock/internal/lease/admin"
	le "github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
	"github.com/tablelock/tablelock/worker"
	"github.com/tablelock/tablelock/workflows"
)

// etl is a user's worker, written with the public API only. Its steps run the
// functions that the test gives them by name.
type etl struct {
	r      *rig
	plugin *worker.Plugin
	stop   func()
	work   *sync.Map
}

type stepFunc func(context.Context, *activities.Lease) error

// plan tells the workflow Load what to do.
type plan struct {
	Request le.Request
	// InWorkflow holds around the steps. Otherwise each step holds by itself.
	InWorkflow bool
	Steps      []string
	Parallel   bool
	Attempts   int32
	Heartbeat  time.Duration
	// Child is run as a child workflow after the steps.
	Child *plan
}

func (r *rig) etl(options sdk.Options) *etl {
	r.t.Helper()
	return (&etl{r: r, work: new(sync.Map)}).started(options)
}

// started returns another worker process with the same steps.
func (e etl) started(options sdk.Options) *etl {
	r := e.r
	r.t.Helper()
	var err error
	e.plugin, err = worker.NewPlugin(r.t.Context(), worker.Config{
		DatabaseURL: r.DatabaseURL, ClickHouseURL: r.ClickHouseURL, Temporal: &client.Options{HostPort: r.TemporalAddress, Namespace: r.TemporalNamespace},
	})
	require.NoError(r.t, err)
	options.Plugins, options.DeadlockDetectionTimeout = []sdk.Plugin{e.plugin}, time.Minute
	w := sdk.New(r.Temporal, "etl", options)
	w.RegisterWorkflow(Load)
	w.RegisterActivityWithOptions(e.step, activity.RegisterOptions{Name: "Step"})
	require.NoError(r.t, w.Start())
	e.stop = sync.OnceFunc(func() {
		w.Stop()
		e.plugin.Close()
	})
	r.t.Cleanup(e.stop)
	return &e
}

func (e *etl) on(name string, f stepFunc) { e.work.Store(name, f) }

// blocks makes a step that hands over its lease and works until its context ends or the test lets it go.
func (e *etl) blocks(name string) (leases <-chan *activities.Lease, results chan<- error) {
	entered, result := make(chan *activities.Lease, 10), make(chan error, 10)
	e.on(name, func(ctx context.Context, lease *activities.Lease) error {
		entered <- lease
		select {
		case err := <-result:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return entered, result
}

func (e *etl) step(ctx context.Context, name string, request *le.Request) error {
	work := stepFunc(func(context.Context, *activities.Lease) error { return nil })
	if f, ok := e.work.Load(name); ok {
		work, _ = f.(stepFunc)
	}
	if request != nil {
		return activities.Hold(ctx, *request, work)
	}
	lease, err := activities.LeaseFrom(ctx)
	if err != nil {
		return err
	}
	return work(ctx, lease)
}

// Load is the user's workflow.
func Load(ctx workflow.Context, p plan) error {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: time.Hour, HeartbeatTimeout: p.Heartbeat,
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: 50 * time.Millisecond, BackoffCoefficient: 1, MaximumAttempts: p.Attempts},
	})
	run := func(ctx workflow.Context, request *le.Request) (err error) {
		var running []workflow.Future
		for _, name := range p.Steps {
			running = append(running, workflow.ExecuteActivity(ctx, "Step", name, request))
			if !p.Parallel && running[len(running)-1].Get(ctx, nil) != nil {
				break
			}
		}
		for _, step := range running {
			if err = step.Get(ctx, nil); err != nil {
				return err
			}
		}
		if p.Child != nil {
			return workflow.ExecuteChildWorkflow(ctx, Load, *p.Child).Get(ctx, nil)
		}
		return nil
	}
	if p.InWorkflow {
		return workflows.Hold(ctx, p.Request, func(ctx workflow.Context) error { return run(ctx, nil) })
	}
	return run(ctx, &p.Request)
}

type loadRun struct {
	r *rig
	client.WorkflowRun
}

func (e *etl) run(id string, p plan) loadRun {
	e.r.t.Helper()
	return e.runWith(client.StartWorkflowOptions{ID: id}, p)
}

func (e *etl) runWith(options client.StartWorkflowOptions, p plan) loadRun {
	e.r.t.Helper()
	options.TaskQueue = "etl"
	run, err := e.r.Temporal.ExecuteWorkflow(e.r.t.Context(), options, Load, p)
	require.NoError(e.r.t, err)
	return loadRun{e.r, run}
}

func (l loadRun) end() error {
	l.r.t.Helper()
	ctx, cancel := context.WithTimeout(l.r.t.Context(), teststack.Timeout)
	defer cancel()
	err := l.Get(ctx, nil)
	require.NotErrorIs(l.r.t, ctx.Err(), context.DeadlineExceeded, "the workflow %s did not end", l.GetID())
	return err
}

// waiter waits until the workflow is listed as a waiter that someone holds up.
func (l loadRun) waiter() admin.Waiter {
	l.r.t.Helper()
	var found admin.Waiter
	l.r.eventually(l.GetID()+" to wait", func() bool {
		for _, w := range l.r.list().Waiters {
			if found = w; w.Job == l.GetID() && w.Reason.Code != le.Starting {
				return true
			}
		}
		return false
	})
	return found
}
