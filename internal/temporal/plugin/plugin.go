package plugin

import (
	"context"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"

	"github.com/tablelock/tablelock/internal/temporal/contract"
)

// Plugin lets a worker's activities and workflows take locks.
type Plugin struct {
	worker.PluginBase
	Locks Locks
	// ByNameOnly is set on the server's own task queue, which any workflow can call.
	ByNameOnly bool
}

// Name implements worker.Plugin.
func (*Plugin) Name() string { return "tablelock" }

// ConfigureWorker implements worker.Plugin.
func (p *Plugin) ConfigureWorker(_ context.Context, o worker.PluginConfigureWorkerOptions) error {
	options := o.WorkerOptions
	slots, err := lendSlots(options)
	if err != nil {
		return err
	}
	options.Interceptors = append(options.Interceptors, &workerInterceptor{locks: p.Locks, slots: slots})
	// A cancellation reaches an activity, and its reason reaches the UI, only with a heartbeat that is really sent.
	if options.MaxHeartbeatThrottleInterval == 0 {
		options.MaxHeartbeatThrottleInterval = p.Locks.Timing().Heartbeat
	}
	return nil
}

// StartWorker implements worker.Plugin.
func (p *Plugin) StartWorker(ctx context.Context, o worker.PluginStartWorkerOptions, next func(context.Context, worker.PluginStartWorkerOptions) error) error {
	o.WorkerRegistry.RegisterActivityWithOptions(p.hold, activity.RegisterOptions{Name: contract.HoldActivity})
	o.WorkerRegistry.RegisterActivityWithOptions(p.leave, activity.RegisterOptions{Name: contract.LeaveActivity})
	return next(ctx, o)
}
