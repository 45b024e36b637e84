package load

import (
	"context"
	"errors"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/model/event"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/lockengine"
)

// loadRun is the row of a load that was started by hand.
type loadRun query.LoadRun

func runsOf(l config.LoadJob) job.Runs {
	return job.Runs{SQLFile: l.SQLFile, Workflow: l.Temporal.Workflow, TaskQueue: l.Temporal.TaskQueue}
}

// update locks a run's row, lets edit change it, and returns it. Once it has ended it stays as it is.
func (s *Service) update(ctx context.Context, id string, edit func(*query.Queries, *loadRun) error) (r *loadRun, err error) {
	err = s.locks.DB.Transact(ctx, func(q *query.Queries) error {
		row, err := q.LockLoadRun(ctx, id)
		if errors.Is(err, lockengine.NotFound) {
			err = job.NotFound(id)
		}
		if err != nil {
			return err
		}
		r = new(loadRun(row))
		if err := edit(q, r); err != nil || row.Status.Ended() {
			return err
		}
		if err := q.SaveLoadRun(ctx, query.SaveLoadRunParams{ID: id, Status: r.Status, Lease: r.Lease, ChildRun: r.ChildRun, StoppedBy: r.StoppedBy, Error: r.Error}); err != nil || !r.Status.Ended() {
			return err
		}
		if err := q.Notify(ctx, postgres.LoadChannel, id); err != nil {
			return err
		}
		return postgres.AppendEvent(ctx, q, r.Person, event.Event{
			Kind: event.JobEnded, Subject: id, Label: r.Load, Tables: []string{r.TableName}, Status: string(r.Status), Job: id, Error: r.Error,
		})
	})
	return r, err
}

// edit is update for an edit that needs nothing but the row.
func (s *Service) edit(ctx context.Context, id string, edit func(*loadRun)) (*loadRun, error) {
	return s.update(ctx, id, func(_ *query.Queries, r *loadRun) error {
		edit(r)
		return nil
	})
}

// end gives the run the outcome that cause stands for, unless it has one.
func (r *loadRun) end(cause *lockengine.Error) {
	switch {
	case r.Status.Ended():
		return
	case cause == nil:
		r.Status = job.Completed
	case cause.Code == lockengine.Aborted:
		r.Status = job.Aborted
	case cause.Code != lockengine.Cancelled:
		r.Status = job.Failed
	default:
		if r.StoppedBy != "" {
			cause = lockengine.Errorf(lockengine.Cancelled, "%s cancelled the job", r.StoppedBy)
		}
		if r.Status == job.Running {
			cause = lockengine.Errorf(lockengine.Cancelled, "%s while it ran; rows that it had written stay in %s", cause.Message, r.TableName)
		}
		r.Status = job.Cancelled
	}
	r.Error = cause
}
