// Package activities lets a Temporal activity hold table locks. Its worker needs
// the plugin from the package worker.
package activities

import (
	"context"

	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/temporal/plugin"
	"github.com/tablelock/tablelock/lockengine"
)

// Hold waits for the request's locks, runs work, and releases them however work
// ends: by returning, failing, panicking or being cancelled. The locks pass on
// once ClickHouse shows nothing left of it, which may be after Hold has returned.
//
// Hold heartbeats throughout, and keeps the activity's own heartbeat details.
// While it waits it frees its activity slot, but uses up the activity's
// start-to-close time. For long waits, prefer workflows.Hold.
//
// work's context ends when the lease is lost or aborted, and Hold then returns
// [lockengine.LeaseLost] or [lockengine.Aborted]. A call made with that context,
// or from an activity inside workflows.Hold, is a nested request.
func Hold(ctx context.Context, request lockengine.Request, work func(ctx context.Context, lease *Lease) error) error {
	return plugin.Hold(ctx, holder.Request{Request: request}, func(ctx context.Context, h *holder.Holding) error {
		return work(ctx, &Lease{h, plugin.TransportOf(ctx, h)})
	})
}

// LeaseFrom returns the innermost lease that ctx works under. An activity that
// is called inside workflows.Hold has one from the start.
func LeaseFrom(ctx context.Context) (*Lease, error) {
	h := plugin.HoldingOf(ctx)
	if h == nil {
		return nil, lockengine.Errorf(lockengine.Invalid,
			"this activity holds no lease; call it inside workflows.Hold, on workers that have tablelock's plugin, or use activities.Hold")
	}
	return &Lease{h, plugin.TransportOf(ctx, h)}, nil
}
