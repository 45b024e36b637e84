package job

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/locks"
	"github.com/tablelock/tablelock/internal/statement"
	"github.com/tablelock/tablelock/internal/steps"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/internal/turn"
	"github.com/tablelock/tablelock/internal/wire"
	"github.com/tablelock/tablelock/lockengine"
)

func (r *loadRun) who() lockengine.Who {
	step := r.Runs.Workflow
	if step == "" {
		step = filepath.Base(r.Runs.SQLFile)
	}
	return lockengine.Who{Job: r.Load, Step: statement.Shorten(step), Transformation: r.Lock.Transformation, Person: r.Person}
}

func (r *loadRun) place(run *store.Run) locks.Ask {
	return locks.Ask{ID: r.Lease, Request: lockengine.Request{Locks: []lockengine.Lock{r.Lock}}, Who: r.who(), JobID: r.ID, Run: run, ByRun: true}
}

// takePlace puts a run in line for as long as its workflow's run is open. A reset
// workflow is a new run, and starts at the back.
func (s *Service) takePlace(ctx context.Context, id string, run store.Run) (*loadRun, error) {
	lease := locks.IDFor("load", id, run.RunID)
	var earlier string
	r, err := s.edit(ctx, id, func(r *loadRun) {
		if r.Lease != lease {
			earlier, r.Lease = r.Lease, lease
		}
	})
	if err != nil || r.Status.Ended() {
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
	r, err = s.edit(ctx, id, func(r *loadRun) {
		if refusal != nil {
			r.end(refusal)
		}
	})
	if err == nil && r.Status == Cancelled {
		err = turn.Cancel(ctx, s.locks, lease)
	}
	return r, err
}

// next waits until a load's workflow has something to do. Every error is worth a retry.
func (s *Service) next(ctx context.Context, in turn.Poll) (step, error) {
	defer turn.Beat(ctx)()
	if in.Stopped {
		return step{Ended: true}, s.conclude(ctx, ending{ID: in.ID, Cause: lockengine.Errorf(lockengine.Cancelled, "the job was stopped")})
	}
	r, err := s.takePlace(ctx, in.ID, turn.RunOf(ctx))
	if errors.Is(err, lockengine.NotFound) || err == nil && r.Status.Ended() {
		return step{Ended: true}, nil
	}
	if err != nil {
		return step{}, err
	}
	l, err := turn.Await(ctx, r.place(nil))
	if err != nil {
		return step{}, err
	}
	r, err = s.edit(ctx, r.ID, func(r *loadRun) {
		if r.Lease == l.ID && l.Err() != nil {
			r.end(turn.Cause(l.Err(), lockengine.Failed))
		} else if r.Lease == l.ID && r.Status == Pending {
			r.Status = Running
		}
	})
	if err != nil || r.Status != Running || r.Lease != l.ID {
		return step{}, err
	}
	return step{Runs: &r.Runs, Argument: &Argument{
		Job: r.ID, Load: r.Load, Table: r.Table, Source: r.Lock.Source, Transformation: r.Lock.Transformation, Person: r.Person, Lease: r.Lease,
	}}, nil
}

// runSQL runs a load's file in one session. Like any step, it runs again from the top if its process dies.
func (s *Service) runSQL(ctx context.Context, a Argument) error {
	r, err := s.edit(ctx, a.Job, func(*loadRun) {})
	if err != nil || r.Status.Ended() {
		return err
	}
	file, err := os.ReadFile(r.Runs.SQLFile)
	var script statement.Script
	if err == nil {
		script, err = statement.Split(file, math.MaxInt)
	}
	if err != nil {
		return wire.Failure(lockengine.Errorf(lockengine.Failed, "cannot use the load's SQL file %s: %v", filepath.Base(r.Runs.SQLFile), err))
	}
	if err := s.noteSkipped(ctx, r.ID, script.Skipped); err != nil {
		return err
	}
	// Other sources may be loading beside it, so only ClickHouse can tell which mutations are this load's.
	settings := url.Values{"mutations_sync": {"2"}, "param_source": {strings.ReplaceAll(a.Source, `\`, `\\`)}, "param_job": {a.Job}}
	ask := locks.Ask{Parent: a.Lease, Attempt: true, Who: r.who(), JobID: r.ID}
	err = steps.Hold(ctx, ask, func(ctx context.Context, h *locks.Holding) error {
		session := &clickhouse.Script{Fence: h.Transport}
		for _, piece := range script.Pieces {
			if err := turn.SendNext(ctx, s.locks, h, session, h.Transport.Login.Permitted(settings), piece.SQL); err != nil {
				cause := turn.Cause(err, lockengine.Failed)
				cause.Message = fmt.Sprintf("%s, line %d: %s", r.who().Step, piece.Line, cause.Message)
				return cause
			}
		}
		return nil
	})
	// Trying again is of no use once the job's own lease has ended.
	if parent, getErr := s.locks.Get(ctx, a.Lease); err != nil && getErr == nil && parent.Err() != nil {
		return wire.Final(wire.Coded(parent.Err()))
	}
	return wire.Failure(err)
}

func (s *Service) noteChild(ctx context.Context, c childRun) error {
	return s.store.Exec(ctx, `UPDATE tablelock.load_runs SET child_run = $2 WHERE id = $1`, c.ID, c.RunID)
}

// conclude records how a run ended. An abort outranks whatever it made the work return.
func (s *Service) conclude(ctx context.Context, end ending) error {
	r, err := s.edit(ctx, end.ID, func(*loadRun) {})
	if err != nil || r.Status.Ended() {
		return ignoreMissing(err)
	}
	leases, err := s.stepsOf(ctx, r.ID, r.ChildRun)
	if err != nil {
		return err
	}
	for _, l := range leases {
		if l.Outcome == store.Aborted && (end.Cause != nil || l.ID == r.Lease) {
			end.Cause = l.Error
		}
	}
	_, err = s.edit(ctx, end.ID, func(r *loadRun) { r.end(end.Cause) })
	return err
}

// settle ends a run and frees its tables. It returns why the run did not complete, if it did not.
func (s *Service) settle(ctx context.Context, end ending) (*lockengine.Error, error) {
	defer turn.Beat(ctx)()
	if err := s.conclude(ctx, end); err != nil {
		return nil, err
	}
	r, err := s.edit(ctx, end.ID, func(*loadRun) {})
	if err != nil {
		return nil, ignoreMissing(err)
	}
	if err := turn.Release(ctx, s.locks, r.Lease, r.Error); err != nil {
		return nil, err
	}
	return r.Error, s.store.Exec(ctx, `UPDATE tablelock.load_runs SET settled = true WHERE id = $1`, end.ID)
}

func ignoreMissing(err error) error {
	if errors.Is(err, lockengine.NotFound) {
		return nil
	}
	return err
}
