package joblog

import (
	"context"
	"errors"
	"time"

	"github.com/tablelock/tablelock/internal/load"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/model/progress"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// Cancel stops a job, and returns it once it has ended or after a few seconds:
// a Temporal workflow is asked to stop, and takes as long over that as it likes.
func (s *Log) Cancel(ctx context.Context, p access.Principal, id string) (job.Job, error) {
	e, err := s.find(ctx, p, id)
	if err != nil {
		return job.Job{}, err
	}
	if err := s.mayCancel(p, e.Job); err != nil {
		return job.Job{}, err
	}
	switch {
	case e.Kind == job.KindChange:
		_, err = s.changes.Cancel(ctx, p, e.ID)
	case e.Status.Ended():
		err = job.AlreadyEnded(e.ID, e.Status)
	case e.Kind == job.KindLoad:
		err = s.loads.Cancel(ctx, p, e.ID)
	default:
		err = s.cancelOther(ctx, p, e)
	}
	if err != nil {
		return job.Job{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return s.Wait(ctx, p, e.ID)
}

// canCancel reports whether the person may cancel a job, and it is not too late.
func (s *Log) canCancel(ctx context.Context, p access.Principal, e *entry) (bool, error) {
	switch allowed := s.mayCancel(p, e.Job) == nil; {
	case !allowed, e.Status.Ended():
		return false, nil
	case e.Status == job.Running && e.online:
		c, err := s.changes.Show(ctx, p, e.ID)
		return progress.CanStop(c), err
	}
	return e.Status == job.Pending || e.Kind != job.KindChange, nil
}

func (s *Log) cancelOther(ctx context.Context, p access.Principal, e *entry) error {
	if err := s.locks.DB.Transact(ctx, func(q *query.Queries) error { return queued.Audit(ctx, q, p, "job_cancel", e.ID, e.Name) }); err != nil {
		return err
	}
	run := e.leases[0].Run
	if run != nil {
		if err := queued.CancelRun(ctx, s.locks, p, run); err != nil {
			return err
		}
	}
	for _, l := range e.leases {
		// A workflow's holders release by themselves as it stops.
		if _, err := s.locks.Cancel(ctx, l.ID, run != nil); err != nil {
			return err
		}
	}
	return nil
}

// Restart starts the load of an earlier job again, as a new job with newID.
func (s *Log) Restart(ctx context.Context, p access.Principal, id, newID string) (job.Job, error) {
	j, err := s.Show(ctx, p, id)
	if errors.Is(err, lockengine.NotFound) {
		// A change that neither ran nor was queued has no job, but deserves the same answer.
		if _, changeErr := s.changes.Show(ctx, p, id); changeErr == nil {
			j, err = job.Job{Change: id}, nil
		}
	}
	switch {
	case err != nil:
		return job.Job{}, err
	case j.Change != "":
		return job.Job{}, lockengine.Errorf(lockengine.NotRestartable, "a change runs at most once; check its table, and submit a new change if one is still needed")
	case j.Kind != job.KindLoad:
		return job.Job{}, lockengine.Errorf(lockengine.NotRestartable, "only a configured load can be restarted here; start %s again in the way that it was started", j.Name)
	}
	return s.Start(ctx, p, load.Start{ID: newID, Load: j.Load})
}

// Start starts a load, and returns its job with the reason that it waits for, if it does.
func (s *Log) Start(ctx context.Context, p access.Principal, start load.Start) (job.Job, error) {
	id, err := s.loads.Start(ctx, p, start)
	if err != nil {
		return job.Job{}, err
	}
	return s.Show(ctx, p, id)
}
