package plugin

import (
	"cmp"
	"context"
	"sync"

	"go.temporal.io/sdk/worker"
)

// slots wraps a worker's activity slots so that an activity which only waits for
// a lock does not count against them. Otherwise waiters could fill the worker,
// and the holder's next activity would never start.
//
// A waiter keeps its permit and lends it out. When it is granted, it goes on only
// once fewer activities are at work than there are permits, ahead of any new one.
// Polls that are already under way can exceed the limit by their number.
type slots struct {
	worker.SlotSupplier

	mu sync.Mutex
	// permits are those taken from the wrapped supplier. They are interchangeable.
	permits []*worker.SlotPermit
	// Of the slots issued, used have an activity, waiting of those are lent, and resuming of those want theirs back.
	issued, used, waiting, resuming int
	// changed is closed and replaced when a slot may have become free.
	changed chan struct{}
}

type slotState struct{ used bool }

// lendSlots makes the options' activity slots lendable, keeping their limits.
func lendSlots(o *worker.Options) (*slots, error) {
	tuner := o.Tuner
	if tuner == nil {
		const sdkDefault = 1000
		var err error
		if tuner, err = worker.NewFixedSizeTuner(worker.FixedSizeTunerOptions{
			NumWorkflowSlots:      cmp.Or(o.MaxConcurrentWorkflowTaskExecutionSize, sdkDefault),
			NumActivitySlots:      cmp.Or(o.MaxConcurrentActivityExecutionSize, sdkDefault),
			NumLocalActivitySlots: cmp.Or(o.MaxConcurrentLocalActivityExecutionSize, sdkDefault),
			NumNexusSlots:         cmp.Or(o.MaxConcurrentNexusTaskExecutionSize, sdkDefault),
		}); err != nil {
			return nil, err
		}
		// The SDK refuses these beside a tuner.
		o.MaxConcurrentWorkflowTaskExecutionSize, o.MaxConcurrentActivityExecutionSize = 0, 0
		o.MaxConcurrentLocalActivityExecutionSize, o.MaxConcurrentNexusTaskExecutionSize = 0, 0
	}
	s := &slots{SlotSupplier: tuner.GetActivityTaskSlotSupplier(), changed: make(chan struct{})}
	o.Tuner = lendingTuner{tuner, s}
	return s, nil
}

type lendingTuner struct {
	worker.WorkerTuner
	slots *slots
}

func (t lendingTuner) GetActivityTaskSlotSupplier() worker.SlotSupplier { return t.slots }

func (s *slots) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// issue returns a slot if a held permit is spare, after adding extra to them.
func (s *slots) issue(extra *worker.SlotPermit) (slot *worker.SlotPermit, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if extra != nil {
		s.permits = append(s.permits, extra)
		s.announce()
	}
	if extra == nil && (s.resuming > 0 || s.issued-s.waiting >= len(s.permits)) {
		return nil, s.changed
	}
	s.issued++
	return &worker.SlotPermit{UserData: new(slotState)}, nil
}

// ReserveSlot takes a lent permit or a new one, whichever comes first.
func (s *slots) ReserveSlot(ctx context.Context, info worker.SlotReservationInfo) (*worker.SlotPermit, error) {
	for {
		slot, changed := s.issue(nil)
		if slot != nil {
			return slot, nil
		}
		attempt, cancel := context.WithCancel(ctx)
		go func() {
			select {
			case <-changed:
				cancel()
			case <-attempt.Done():
			}
		}()
		permit, err := s.SlotSupplier.ReserveSlot(attempt, info)
		interrupted := attempt.Err() != nil && ctx.Err() == nil
		cancel()
		if err == nil {
			slot, _ = s.issue(permit)
			return slot, nil
		}
		if !interrupted {
			return nil, err
		}
	}
}

func (s *slots) TryReserveSlot(info worker.SlotReservationInfo) *worker.SlotPermit {
	slot, _ := s.issue(nil)
	if slot == nil {
		slot, _ = s.issue(s.SlotSupplier.TryReserveSlot(info))
	}
	return slot
}

func (s *slots) MarkSlotUsed(info worker.SlotMarkUsedInfo) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state, ok := info.Permit().UserData.(*slotState); ok && !state.used {
		state.used = true
		s.used++
	}
}

func (s *slots) ReleaseSlot(info worker.SlotReleaseInfo) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state, ok := info.Permit().UserData.(*slotState); ok && state.used {
		s.used--
	}
	if s.issued--; len(s.permits) > s.issued {
		s.SlotSupplier.ReleaseSlot(releasing{info, s.permits[s.issued]})
		s.permits = s.permits[:s.issued]
	}
	s.announce()
}

// releasing is a release with the wrapped supplier's own permit in it.
type releasing struct {
	worker.SlotReleaseInfo
	permit *worker.SlotPermit
}

func (r releasing) Permit() *worker.SlotPermit { return r.permit }

func (s *slots) lend() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting++
	s.announce()
}

// takeBack ends a loan. If ctx ends first it does so at once, since the activity is about to return.
func (s *slots) takeBack(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resuming++
	for s.used-s.waiting >= max(len(s.permits), 1) && ctx.Err() == nil {
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	s.resuming--
	s.waiting--
	s.announce()
}
