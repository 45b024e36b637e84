package change

import (
	"context"
	"errors"
	"time"

	"github.com/tablelock/tablelock/internal/locks"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/internal/turn"
	"github.com/tablelock/tablelock/lockengine"
)

// next waits until a change's workflow has something to do. Every error is worth a retry.
func (s *Service) next(ctx context.Context, in turn.Poll) (step, error) {
	defer turn.Beat(ctx)()
	r, err := s.edit(ctx, in.ID, func(r *record) {
		if r.age(); in.Stopped && r.Status != Running {
			r.end(Cancelled, lockengine.Errorf(lockengine.Cancelled, "the change's job was stopped while it waited, and nothing was changed"))
		}
	})
	switch {
	case errors.Is(err, lockengine.NotFound), err == nil && r.Status.Ended():
		return step{Ended: true}, nil
	case err != nil:
		return step{}, err
	case r.Status == Offered:
		return step{Pause: r.offerEnds.Sub(r.now)}, nil
	case r.Status == Running && r.handedOver:
		return step{Apply: true}, nil
	case r.Status == Running:
		return step{}, s.outlive(ctx, r)
	case r.Kind == KindUpload:
		return s.watchUpload(ctx, r)
	case r.Status == Queued:
		return s.awaitTurn(ctx, r.ID)
	}
	return s.applyStep(ctx, r)
}

func (s *Service) applyStep(ctx context.Context, r *record) (step, error) {
	if r.Kind != KindFunction {
		return step{Apply: true}, nil
	}
	w, err := s.workOf(ctx, r.ID)
	if w.Function == nil {
		return step{}, err
	}
	return step{Apply: true, Function: &Function{Name: w.Function.Name, TaskQueue: w.Function.TaskQueue}, PickUp: s.config.Timing.StaleAfter}, nil
}

func (r *record) place(run *store.Run) locks.Ask {
	return locks.Ask{ID: r.lease, Request: r.request, Who: r.who(), JobID: r.ID, Run: run, ByRun: true}
}

// takePlace puts a queued change in line for as long as run is open. A reset
// workflow is a new run, and starts at the back.
func (s *Service) takePlace(ctx context.Context, id string, run store.Run) (*record, error) {
	lease := locks.IDFor("change", id, run.RunID)
	var earlier string
	r, err := s.edit(ctx, id, func(r *record) {
		if r.Status == Queued && r.lease != lease {
			earlier, r.lease = r.lease, lease
		}
	})
	if err != nil || r.Status != Queued {
		return r, err
	}
	if err := turn.Cancel(ctx, s.locks, earlier); err != nil {
		return nil, err
	}
	refusal, err := turn.Ask(ctx, s.locks, r.place(&run))
	if err != nil {
		return nil, err
	}
	// Reading again closes a race: either this sees a cancellation, or the cancellation saw the lease.
	r, err = s.edit(ctx, id, func(r *record) {
		if refusal != nil {
			r.notStarted(refusal)
		}
	})
	if err == nil && r.Status.Ended() && r.StartedAt.IsZero() {
		err = turn.Cancel(ctx, s.locks, lease)
	}
	return r, err
}

func (s *Service) awaitTurn(ctx context.Context, id string) (step, error) {
	r, err := s.takePlace(ctx, id, turn.RunOf(ctx))
	if err != nil || r.Status != Queued {
		return step{}, err
	}
	wait := ctx
	if !r.Deadline.IsZero() {
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(ctx, r.Deadline.Sub(r.now))
		defer cancel()
	}
	l, err := turn.Await(wait, r.place(nil))
	switch {
	case ctx.Err() == nil && wait.Err() != nil:
		return step{}, nil
	case err != nil:
		return step{}, err
	case l.State == store.Held:
		return s.applyStep(ctx, r)
	}
	_, err = s.edit(ctx, r.ID, func(r *record) {
		if r.lease == l.ID {
			r.notStarted(turn.Cause(l.Err(), lockengine.Failed))
		}
	})
	return step{}, err
}

// outlive waits for the attempt that is running a change. Temporal may have
// given up on a process that is alive, so only the lease can say that it is over.
func (s *Service) outlive(ctx context.Context, r *record) error {
	var l *store.Lease
	var err error
	for err == nil && ctx.Err() == nil && (l == nil || l.Outcome == "") {
		if r, err = s.get(ctx, r.ID); err != nil || r.handedOver {
			return err
		}
		watch, stop := context.WithTimeout(ctx, time.Second)
		l, err = s.locks.AwaitStop(watch, r.attempt)
		stop()
	}
	cause := lockengine.Errorf(lockengine.LeaseLost, "its lease is no longer on record")
	switch {
	case errors.Is(err, lockengine.NotFound):
	case err != nil:
		return err
	case l == nil || l.Outcome == "":
		return lockengine.Errorf(lockengine.Unavailable, "stopped watching the change, which is still running")
	case l.Outcome == store.TakenOver:
		cause.Message = "the process running it, " + l.Process.Name + ", died or stopped reporting"
	default:
		cause = turn.Cause(l.Err(), lockengine.LeaseLost)
	}
	_, err = s.edit(ctx, r.ID, func(r *record) { r.brokenOff(cause) })
	return err
}

// watchUpload ends an upload that never started because the server that had its rows died.
func (s *Service) watchUpload(ctx context.Context, r *record) (step, error) {
	timing := s.config.Timing
	l, err := s.locks.Get(ctx, r.attempt)
	if err != nil && !errors.Is(err, lockengine.NotFound) {
		return step{}, err
	}
	if l != nil && l.Outcome == "" || r.now.Sub(r.SubmittedAt) < timing.ChangeWait+timing.StaleAfter {
		return step{Pause: max(timing.StaleAfter, time.Second)}, nil
	}
	return step{}, s.fail(ctx, failure{ID: r.ID, Cause: lockengine.Errorf(lockengine.Interrupted, "the server that was receiving its rows stopped")})
}

// fail ends a change that could not be started. One that is running is left to outlive.
func (s *Service) fail(ctx context.Context, f failure) error {
	_, err := s.edit(ctx, f.ID, func(r *record) { r.notStarted(f.Cause) })
	if errors.Is(err, lockengine.NotFound) {
		return nil
	}
	return err
}

// settle frees an ended change's place and has a failure logged. It returns why
// the workflow is to count as failed, if it is.
func (s *Service) settle(ctx context.Context, id string) (*lockengine.Error, error) {
	defer turn.Beat(ctx)()
	r, err := s.get(ctx, id)
	if errors.Is(err, lockengine.NotFound) || err == nil && !r.Status.Ended() {
		return nil, nil // It was withdrawn. The sweep looks after one that has been submitted again.
	}
	if err == nil && r.StartedAt.IsZero() {
		err = turn.Cancel(ctx, s.locks, r.attempt)
	}
	if err == nil {
		err = turn.Release(ctx, s.locks, r.lease, r.Error)
	}
	if err == nil && r.Status == Failed && r.Workflow != "" && !r.settled {
		err = s.logFailure(ctx, r)
	}
	if err == nil {
		err = s.store.Exec(ctx, `UPDATE tablelock.changes SET settled = true WHERE id = $1`, id)
	}
	if err != nil || r.Status != Failed && r.Status != Cancelled {
		return nil, err
	}
	return r.Error, nil
}
