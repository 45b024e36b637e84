// Package lockworker builds the Temporal worker that runs the lock workflows.
package lockworker

import (
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/locks"
	"github.com/tablelock/tablelock/internal/steps"
	"github.com/tablelock/tablelock/internal/wire"
	"github.com/tablelock/tablelock/workflows"
)

// New returns the worker of tablelock's own task queue, not yet started, with the
// lock workflow, the by-name activities and the plugin. Whoever starts it must also
// run the manager's Supervise. onFatal, if not nil, is told if the worker stops for good.
func New(c client.Client, m *locks.Manager, onFatal func(error)) worker.Worker {
	w := worker.New(c, wire.TaskQueue, worker.Options{
		OnFatalError: onFatal,
		Plugins:      []worker.Plugin{&steps.Plugin{Locks: m}},
		// This is how long a table stalls after its worker is killed.
		StickyScheduleToStartTimeout:     time.Second,
		MaxConcurrentWorkflowTaskPollers: 8,
		// A starved machine must not be taken for a stuck workflow.
		DeadlockDetectionTimeout: 5 * time.Second,
		WorkerStopTimeout:        2 * time.Second,
	})
	w.RegisterWorkflowWithOptions(workflows.TableLock, workflow.RegisterOptions{Name: wire.LineWorkflow})
	w.RegisterActivityWithOptions(m.Store().Load, activity.RegisterOptions{Name: wire.LoadActivity})
	m.Store().ListenForBatches()
	w.RegisterActivityWithOptions(m.Store().AwaitBatch, activity.RegisterOptions{Name: wire.AwaitActivity})
	w.RegisterActivityWithOptions(m.Store().Publish, activity.RegisterOptions{Name: wire.PublishActivity})
	steps.RegisterByName(w, m)
	return w
}
