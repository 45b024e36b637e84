// Package lockworker builds the Temporal worker that runs the lock workflows.
package lockworker

import (
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/internal/temporal/plugin"
	"github.com/tablelock/tablelock/workflows"
)

// New returns the worker of tablelock's own task queue, not yet started, with the
// lock workflow, the by-name activities and the plugin. Whoever starts it must also
// start the recovery.Supervisor. onFatal, if not nil, is told if the worker stops for good.
func New(c client.Client, m *holder.Client, onFatal func(error)) worker.Worker {
	w := worker.New(c, contract.TaskQueue, worker.Options{
		OnFatalError: onFatal,
		Plugins:      []worker.Plugin{&plugin.Plugin{Locks: m, ByNameOnly: true}},
		// This is how long a table stalls after its worker is killed.
		StickyScheduleToStartTimeout:     time.Second,
		MaxConcurrentWorkflowTaskPollers: 8,
		// A starved machine must not be taken for a stuck workflow.
		DeadlockDetectionTimeout: 5 * time.Second,
		WorkerStopTimeout:        2 * time.Second,
	})
	w.RegisterWorkflowWithOptions(workflows.TableLock, workflow.RegisterOptions{Name: contract.LockWorkflow})
	w.RegisterActivityWithOptions(m.DB.Load, activity.RegisterOptions{Name: contract.LoadActivity})
	w.RegisterActivityWithOptions(m.DB.AwaitBatch, activity.RegisterOptions{Name: contract.AwaitActivity})
	w.RegisterActivityWithOptions(m.DB.Publish, activity.RegisterOptions{Name: contract.PublishActivity})
	plugin.RegisterByName(w, m)
	return w
}
