package schemachange

import (
	"context"
	"errors"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/temporal/plugin"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// next waits until a change's workflow has something to do. Every error is worth a retry.
func (s *Service) next(ctx context.Context, in queued.Poll) (step, error) {
	defer plugin.Heartbeat(ctx)()
	r, err := s.edit(ctx, in.ID, func(r *record) {
		r.queueOnline()
		if r.expire(); in.Stopped && r.Status != change.Running {
			r.end(change.Cancelled, lockengine.Errorf(lockengine.Cancelled, "the change's job was stopped while it waited, and nothing was changed"))
		} else if in.Stopped {
			r.stopOnline(lockengine.Errorf(lockengine.Cancelled, "the change's job was stopped"))
		}
	})
	switch {
	case errors.Is(err, lockengine.NotFound), err == nil && r.Status.Ended():
		return step{Ended: true}, nil
	case err != nil:
		return step{}, err
	case r.Status == change.Offered:
		return step{Pause: r.offerEnds.Sub(r.now)}, nil
	case r.Status == change.Running && (r.handedOver || r.Kind.IsOnline()):
		return step{Apply: true}, nil
	case r.Status == change.Running:
		return step{}, s.awaitAttempt(ctx, r)
	case r.Kind == change.KindUpload:
		return s.watchUpload(ctx, r)
	case r.Status == change.Queued:
		return s.awaitLock(ctx, r.ID)
	}
	return s.applyStep(ctx, r)
}

func (s *Service) applyStep(ctx context.Context, r *record) (step, error) {
	if r.Kind != change.KindFunction {
		return step{Apply: true}, nil
	}
	w, err := s.workOf(ctx, r.ID)
	if w.Function == nil {
		return step{}, err
	}
	return step{Apply: true, Function: &change.Function{Name: w.Function.Name, TaskQueue: w.Function.TaskQueue}, PickUp: s.config.Timing.StaleAfter}, nil
}

func (r *record) QueueRequest(run *lease.Run) holder.Request {
	return holder.Request{ID: r.queueLease, Request: r.request, Who: r.who(), JobID: r.ID, Run: run, ByRun: true}
}

func (r *record) UseLease(id string) (earlier string, needed bool) {
	if needed = r.Status == change.Queued; needed {
		earlier, r.queueLease = r.queueLease, id
	}
	return earlier, needed
}

func (r *record) Refuse(why *lockengine.Error) { r.notStarted(why) }
func (r *record) Abandoned() bool              { return r.Status.Ended() && r.StartedAt.IsZero() }

func (s *Service) joinQueue(ctx context.Context, id string, run *lease.Run) (*record, error) {
	return queued.Join(ctx, s.locks, lease.IDFor("change", id, run.RunID), run, func(edit func(*record)) (*record, error) { return s.edit(ctx, id, edit) })
}

func (s *Service) awaitLock(ctx context.Context, id string) (step, error) {
	r, err := s.joinQueue(ctx, id, plugin.RunOf(activity.GetInfo(ctx)))
	if err != nil || r.Status != change.Queued {
		return step{}, err
	}
	wait := ctx
	if !r.Deadline.IsZero() {
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(ctx, r.Deadline.Sub(r.now))
		defer cancel()
	}
	l, err := queued.Await(wait, r.QueueRequest(nil))
	switch {
	case ctx.Err() == nil && wait.Err() != nil:
		return step{}, nil
	case err != nil:
		return step{}, err
	case l.State == lease.Held:
		return s.applyStep(ctx, r)
	}
	_, err = s.edit(ctx, r.ID, func(r *record) {
		if r.queueLease == l.ID {
			r.notStarted(queued.Cause(l.Err(), lockengine.Failed))
		}
	})
	return step{}, err
}

// awaitAttempt waits for the attempt that is running a change. Temporal may have
// given up on a process that is alive, so only the lease can say that it is over.
func (s *Service) awaitAttempt(ctx context.Context, r *record) error {
	var l *lease.Lease
	var err error
	for err == nil && ctx.Err() == nil && (l == nil || l.Outcome == "") {
		if r, err = s.get(ctx, r.ID); err != nil || r.handedOver {
			return err
		}
		watch, stop := context.WithTimeout(ctx, time.Second)
		l, err = s.locks.AwaitStop(watch, r.attemptLease)
		stop()
	}
	cause := lockengine.Errorf(lockengine.LeaseLost, "its lease is no longer on record")
	switch {
	case errors.Is(err, lockengine.NotFound):
	case err != nil:
		return err
	case l == nil || l.Outcome == "":
		return lockengine.Errorf(lockengine.Unavailable, "stopped watching the change, which is still running")
	case l.Outcome == lease.TakenOver:
		cause.Message = "the process running it, " + l.Process.Name + ", died or stopped reporting"
	default:
		cause = queued.Cause(l.Err(), lockengine.LeaseLost)
	}
	_, err = s.edit(ctx, r.ID, func(r *record) { r.brokenOff(cause) })
	return err
}

// watchUpload ends an upload that never started because the server that had its rows died.
func (s *Service) watchUpload(ctx context.Context, r *record) (step, error) {
	timing := s.config.Timing
	l, err := s.locks.Get(ctx, r.attemptLease)
	if err != nil && !errors.Is(err, lockengine.NotFound) {
		return step{}, err
	}
	if l != nil && l.Outcome == "" || r.now.Sub(r.SubmittedAt) < timing.ChangeWait+timing.StaleAfter {
		return step{Pause: max(timing.StaleAfter, time.Second)}, nil
	}
	return step{}, s.fail(ctx, failure{ID: r.ID, Cause: lockengine.Errorf(lockengine.Interrupted, "the server that was receiving its rows stopped")})
}

// fail ends a change that could not be started. A running change is left alone: its lease decides the outcome.
func (s *Service) fail(ctx context.Context, f failure) error {
	_, err := s.edit(ctx, f.ID, func(r *record) { r.notStarted(f.Cause) })
	if errors.Is(err, lockengine.NotFound) {
		return nil
	}
	return err
}

// cleanUp releases an ended change's lease and has a failure logged. It returns why
// the workflow is to count as failed, if it is.
func (s *Service) cleanUp(ctx context.Context, id string) (*lockengine.Error, error) {
	defer plugin.Heartbeat(ctx)()
	r, err := s.get(ctx, id)
	if errors.Is(err, lockengine.NotFound) || err == nil && !r.Status.Ended() {
		return nil, nil // It was withdrawn. Revive looks after one that has been submitted again.
	}
	if err == nil && r.StartedAt.IsZero() {
		err = queued.Cancel(ctx, s.locks, r.attemptLease)
	}
	if err == nil {
		err = queued.Release(ctx, s.locks, r.queueLease, r.Error)
	}
	if err == nil && r.Status == change.Failed && r.Workflow != "" && !r.cleanedUp {
		err = s.logFailure(ctx, r)
	}
	if err == nil {
		err = s.locks.DB.Query.MarkChangeCleanedUp(ctx, id)
	}
	if err != nil || r.Status != change.Failed && r.Status != change.Cancelled {
		return nil, err
	}
	return r.Error, nil
}
