package plugin

import (
	"context"
	"errors"
	"sync"

	"go.temporal.io/sdk/activity"

	"github.com/tablelock/tablelock/lockengine"
)

var errWorkerStopping = lockengine.Errorf(lockengine.Unavailable, "the worker stopped while the step was waiting for its lock")

// wait is a step's time in the queue. While it lasts the step shows its reason in its
// heartbeats and lends its slot to other activities.
type wait struct {
	step *step
	// ctx also ends if the worker stops during the wait, since a grant then would
	// start work that is about to be cut off.
	ctx    context.Context
	cancel context.CancelCauseFunc
	over   chan struct{}
	once   sync.Once
	begun  bool
}

func (s *step) newWait(ctx context.Context) *wait {
	w := &wait{step: s, over: make(chan struct{})}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	return w
}

// report is called from the waiting goroutine whenever its reason changes.
func (w *wait) report(reason lockengine.Reason) {
	w.step.heartbeat.setReason(&reason)
	if w.begun {
		return
	}
	w.begun = true
	w.step.count(w.ctx, +1)
	stopping := activity.GetWorkerStopChannel(w.ctx)
	go func() {
		select {
		case <-stopping:
			w.cancel(errWorkerStopping)
		case <-w.over:
		}
	}()
}

// end takes the slot back, waiting for one to be free unless ctx ends first.
func (w *wait) end(ctx context.Context) {
	w.once.Do(func() {
		close(w.over)
		if w.begun {
			w.step.heartbeat.setReason(nil)
			w.step.count(ctx, -1)
		}
	})
}

// close ends the wait of a step that has nothing more to do under this request.
func (w *wait) close() {
	w.cancel(nil)
	w.end(w.ctx)
}

func (w *wait) explain(err error) error {
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(w.ctx), errWorkerStopping) {
		return errWorkerStopping
	}
	return err
}

func (s *step) count(ctx context.Context, change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waits += change
	switch {
	case s.slots == nil:
	case change > 0 && s.waits == 1:
		s.slots.lend()
	case change < 0 && s.waits == 0:
		s.slots.takeBack(ctx)
	}
}
