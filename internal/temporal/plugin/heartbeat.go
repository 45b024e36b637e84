package plugin

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/temporal"

	"github.com/tablelock/tablelock/lockengine"
)

// heartbeat heartbeats for an activity while it waits for or holds a lock. Temporal
// keeps only the latest heartbeat, where activities keep their checkpoints, so
// each beat repeats the activity's own details. A waiting step's reason follows
// them, and is hidden when the activity reads them back.
type heartbeat struct {
	interceptor.ActivityOutboundInterceptorBase
	ctx   context.Context
	every time.Duration

	mu sync.Mutex
	// details are the activity's own, once loaded is set.
	details []any
	loaded  bool
	reason  *lockengine.Reason
}

// waitingDetail is how a waiting step shows in the Temporal UI.
type waitingDetail struct {
	Waiting *lockengine.Reason `json:"tablelock_waiting"`
}

// start beats until the returned function is called.
func (h *heartbeat) start() (stop func()) {
	info := activity.GetInfo(h.ctx)
	if info.IsLocalActivity {
		return func() {}
	}
	every := h.every
	if info.HeartbeatTimeout > 0 {
		every = min(every, info.HeartbeatTimeout/4)
	}
	done := make(chan struct{})
	var beating sync.WaitGroup
	beating.Go(func() {
		tick := time.NewTicker(every)
		defer tick.Stop()
		for {
			select {
			case <-done:
				return
			case <-tick.C:
				h.mu.Lock()
				h.beat()
				h.mu.Unlock()
			}
		}
	})
	return func() {
		close(done)
		beating.Wait()
	}
}

func (h *heartbeat) setReason(reason *lockengine.Reason) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reason = reason
	h.beat()
}

func (h *heartbeat) beat() {
	if !h.loaded {
		h.details, h.loaded = h.inherited(h.ctx), true
	}
	h.send(h.ctx, h.details)
}

func (h *heartbeat) send(ctx context.Context, details []any) {
	if h.reason != nil {
		details = append(slices.Clip(details), waitingDetail{h.reason})
	}
	h.Next.RecordHeartbeat(ctx, details...)
}

// inherited returns the details of the previous attempt's last heartbeat, without a reason.
func (h *heartbeat) inherited(ctx context.Context) []any {
	const most = 32
	raw := make([]converter.RawValue, most)
	targets := make([]any, most)
	for i := range raw {
		targets[i] = &raw[i]
	}
	if !h.Next.HasHeartbeatDetails(ctx) || h.Next.GetHeartbeatDetails(ctx, targets...) != nil {
		return nil
	}
	var details []any
	for _, value := range raw {
		var own waitingDetail
		if value.Payload() == nil || json.Unmarshal(value.Payload().GetData(), &own) == nil && own.Waiting != nil {
			break
		}
		details = append(details, value)
	}
	return details
}

func (h *heartbeat) RecordHeartbeat(ctx context.Context, details ...any) {
	// Encode now: the activity may change these values while a later beat reads them.
	frozen := slices.Clone(details)
	for i, detail := range details {
		if payload, err := converter.GetDefaultDataConverter().ToPayload(detail); err == nil {
			frozen[i] = converter.NewRawValue(payload)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.details, h.loaded = frozen, true
	h.send(ctx, details)
}

func (h *heartbeat) HasHeartbeatDetails(ctx context.Context) bool { return len(h.inherited(ctx)) > 0 }

func (h *heartbeat) GetHeartbeatDetails(ctx context.Context, targets ...any) error {
	n := len(h.inherited(ctx))
	if n == 0 {
		return temporal.ErrNoData
	}
	return h.Next.GetHeartbeatDetails(ctx, targets[:min(n, len(targets))]...)
}
