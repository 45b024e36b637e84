package job

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/event"
	"github.com/tablelock/tablelock/internal/statement"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

// channel's notifications name a run of a load whose status has changed.
const channel = "tablelock_load_runs"

// loadRun is the row of a load that was started by hand.
type loadRun struct {
	ID, Load, Person, Table, Workflow string
	Lock                              lockengine.Lock
	Runs                              runs
	Status                            Status
	Lease, ChildRun                   string
	// StoppedBy asked to cancel it.
	StoppedBy string
	Error     *lockengine.Error
}

// runs is what a load runs, as configured when it was started.
type runs struct {
	SQLFile   string `json:"sql_file,omitempty"`
	Workflow  string `json:"workflow,omitempty"`
	TaskQueue string `json:"task_queue,omitempty"`
}

func runsOf(l config.LoadJob) runs {
	return runs{SQLFile: l.SQLFile, Workflow: l.Temporal.Workflow, TaskQueue: l.Temporal.TaskQueue}
}

// update locks a run's row, lets edit change it, and returns it. Once it has ended it stays as it is.
func (s *Service) update(ctx context.Context, id string, edit func(pgx.Tx, *loadRun) error) (r *loadRun, err error) {
	err = s.store.Transact(ctx, func(tx pgx.Tx) error {
		rows, err := store.Collect(ctx, tx, pgx.RowToAddrOfStructByPos[loadRun], `
			SELECT id, load, person, table_name, workflow, lock, runs, status, lease, child_run, stopped_by, error
			FROM tablelock.load_runs WHERE id = $1 FOR UPDATE`, id)
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			return notFound(id)
		}
		r = rows[0]
		before := *r
		if err := edit(tx, r); err != nil || before.Status.Ended() || *r == before {
			return err
		}
		if _, err := tx.Exec(ctx, `UPDATE tablelock.load_runs SET status = $2, lease = $3, child_run = $4, stopped_by = $5, error = $6,
				started_at = coalesce(started_at, CASE WHEN $2 = 'running' THEN clock_timestamp() END), ended_at = CASE WHEN $7 THEN clock_timestamp() END
			WHERE id = $1`, id, r.Status, r.Lease, r.ChildRun, r.StoppedBy, r.Error, r.Status.Ended()); err != nil || !r.Status.Ended() {
			return err
		}
		if _, err := tx.Exec(ctx, `SELECT pg_notify($1, $2)`, channel, id); err != nil {
			return err
		}
		return event.Append(ctx, tx, r.Person, event.Event{
			Kind: event.JobEnded, Subject: id, Label: r.Load, Tables: []string{r.Table}, Status: string(r.Status), Job: id, Error: r.Error,
		})
	})
	return r, err
}

// edit is update for an edit that needs nothing but the row.
func (s *Service) edit(ctx context.Context, id string, edit func(*loadRun)) (*loadRun, error) {
	return s.update(ctx, id, func(_ pgx.Tx, r *loadRun) error {
		edit(r)
		return nil
	})
}

// noteSkipped records, beside what a load runs, the parts of its file that it does not.
func (s *Service) noteSkipped(ctx context.Context, id string, skipped []statement.Skipped) error {
	if len(skipped) == 0 {
		return nil
	}
	return s.store.Exec(ctx, `UPDATE tablelock.load_runs SET runs = jsonb_set(runs, '{skipped}', $2) WHERE id = $1`, id, skipped)
}

func (s *Service) skippedBy(ctx context.Context, id string) ([]statement.Skipped, error) {
	return store.Collect(ctx, s.store.Pool(), pgx.RowTo[statement.Skipped],
		`SELECT jsonb_array_elements(runs->'skipped') FROM tablelock.load_runs WHERE id = $1`, id)
}

// end gives the run the outcome that cause stands for, unless it has one.
func (r *loadRun) end(cause *lockengine.Error) {
	switch {
	case r.Status.Ended():
		return
	case cause == nil:
		r.Status = Completed
	case cause.Code == lockengine.Aborted:
		r.Status = Aborted
	case cause.Code != lockengine.Cancelled:
		r.Status = Failed
	default:
		if r.StoppedBy != "" {
			cause = lockengine.Errorf(lockengine.Cancelled, "%s cancelled the job", r.StoppedBy)
		}
		if r.Status == Running {
			cause = lockengine.Errorf(lockengine.Cancelled, "%s while it ran; rows that it had written stay in %s", cause.Message, r.Table)
		}
		r.Status = Cancelled
	}
	r.Error = cause
}

func notFound(id string) error {
	return lockengine.Errorf(lockengine.NotFound, "there is no job %.120q; 'tablelock job list' lists them", id)
}
