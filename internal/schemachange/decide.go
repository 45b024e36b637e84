package schemachange

import (
	"context"
	"time"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// Accept puts an offered change in the queue. Accepting again returns the same change.
// A deadline that is not zero replaces the one that it was submitted with.
func (s *Service) Accept(ctx context.Context, p access.Principal, id string, deadline time.Time) (change.Change, error) {
	r, err := s.update(ctx, id, func(q *query.Queries, r *record) error {
		if err := mustOwn(p, r); err != nil {
			return err
		}
		if r.expire(); r.Status != change.Offered {
			return nil
		}
		if err := checkDeadline(deadline); err != nil {
			return err
		}
		if r.queue(); !deadline.IsZero() {
			r.Deadline = deadline
		}
		r.Error = nil
		return queued.Audit(ctx, q, p, "change_accept", r.ID, r.Label)
	})
	switch {
	case err != nil:
		return change.Change{}, err
	case r.Status == change.Expired, r.Status == change.Busy:
		return change.Change{}, r.Error
	case r.Status == change.Waiting:
		return change.Change{}, lockengine.Errorf(lockengine.Conflict, "the change %s has no offer yet: it is still in its first wait; try again in a moment", id)
	case r.Status.Ended() && r.job() == "":
		return change.Change{}, r.alreadyEnded()
	case r.Status == change.Queued:
		r = s.enqueue(ctx, r)
	}
	return s.view(ctx, r)
}

// enqueue puts a change in its table's queue before its caller is answered, so that
// whatever they start next is behind it. Should that fail, its workflow does so.
func (s *Service) enqueue(ctx context.Context, r *record) *record {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
	defer cancel()
	if r.queueLease == "" {
		run, err := s.workflows.Wake(ctx, r.ID)
		if err != nil {
			return r
		}
		placed, err := s.joinQueue(ctx, r.ID, run)
		if err != nil {
			return r
		}
		r = placed
	}
	if r.Status == change.Queued {
		queued.AwaitPosition(ctx, s.locks, r.queueLease)
	}
	return r
}

// Decline turns an offer down. A change that was already accepted is returned as it is.
func (s *Service) Decline(ctx context.Context, p access.Principal, id string) (change.Change, error) {
	r, err := s.update(ctx, id, func(q *query.Queries, r *record) error {
		if err := mustOwn(p, r); err != nil {
			return err
		}
		if r.expire(); r.Status != change.Offered {
			return nil
		}
		r.end(change.Declined, nil)
		return queued.Audit(ctx, q, p, "change_decline", r.ID, r.Label)
	})
	if err != nil {
		return change.Change{}, err
	}
	s.tidy(ctx, r)
	return s.view(ctx, r)
}

// Cancel ends a change that has not started. A rebuild or backfill can be cancelled up to its swap, and ends when it has cleaned up.
func (s *Service) Cancel(ctx context.Context, p access.Principal, id string) (change.Change, error) {
	var late error
	r, err := s.update(ctx, id, func(q *query.Queries, r *record) error {
		if err := mustOwn(p, r); err != nil && !p.Can(access.LocksManage) {
			return err
		}
		switch r.expire(); {
		case r.stopOnline(lockengine.Errorf(lockengine.Cancelled, "%s cancelled the change", nameOf(p))):
			return queued.Audit(ctx, q, p, "change_cancel", r.ID, r.Label)
		case r.Status == change.Running && r.online != nil:
			late = lockengine.Errorf(lockengine.AlreadyRunning, "the change “%s” has begun its swap, and will end in a moment", r.Label)
		case r.Status == change.Running:
			late = lockengine.Errorf(lockengine.AlreadyRunning,
				"the change “%s” is already running; let it end, or have someone with %s abort it, which may leave it partly applied", r.Label, access.LocksManage)
		case r.Status.Ended():
			late = r.alreadyEnded()
		default:
			r.end(change.Cancelled, lockengine.Errorf(lockengine.Cancelled, "%s cancelled the change while it waited, and nothing was changed", nameOf(p)))
			return queued.Audit(ctx, q, p, "change_cancel", r.ID, r.Label)
		}
		return nil
	})
	if err != nil {
		return change.Change{}, err
	}
	if late != nil {
		return change.Change{}, late
	}
	s.tidy(ctx, r)
	return s.view(ctx, r)
}

func nameOf(p access.Principal) string {
	if p.Email == "" {
		return "the program that submitted it"
	}
	return p.Email
}

func (r *record) alreadyEnded() error {
	return lockengine.Errorf(lockengine.AlreadyEnded, "the change “%s” has already ended: its status is %s. Submit a new one if more is needed", r.Label, r.Status)
}

// tidy takes a change that never started out of the queue at once, and lets its
// workflow close. Revive makes up for whatever fails here.
func (s *Service) tidy(ctx context.Context, r *record) {
	if !r.Status.Ended() || r.cleanedUp || !r.StartedAt.IsZero() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = queued.Cancel(ctx, s.locks, r.attemptLease, r.queueLease)
	_ = s.workflows.Client.SignalWorkflow(ctx, WorkflowPrefix+r.ID, "", queued.WakeSignal, nil)
}
