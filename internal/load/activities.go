package load

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"go.temporal.io/sdk/activity"

	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/internal/temporal/plugin"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

func (r *loadRun) who() lockengine.Who {
	step := r.Runs.Workflow
	if step == "" {
		step = filepath.Base(r.Runs.SQLFile)
	}
	return lockengine.Who{Job: r.Load, Step: statement.Shorten(step), Transformation: r.Lock.Transformation, Person: r.Person}
}

func (r *loadRun) QueueRequest(run *lease.Run) holder.Request {
	return holder.Request{ID: r.Lease, Request: lockengine.Request{Locks: []lockengine.Lock{r.Lock}}, Who: r.who(), JobID: r.ID, Run: run, ByRun: true}
}

func (r *loadRun) UseLease(id string) (earlier string, needed bool) {
	earlier, r.Lease = r.Lease, id
	return earlier, !r.Status.Ended()
}

func (r *loadRun) Refuse(why *lockengine.Error) { r.end(why) }
func (r *loadRun) Abandoned() bool              { return r.Status == job.Cancelled }

func (s *Service) joinQueue(ctx context.Context, id string, run *lease.Run) (*loadRun, error) {
	return queued.Join(ctx, s.locks, lease.IDFor("load", id, run.RunID), run, func(edit func(*loadRun)) (*loadRun, error) { return s.edit(ctx, id, edit) })
}

// next waits until a load's workflow has something to do. Every error is worth a retry.
func (s *Service) next(ctx context.Context, in queued.Poll) (step, error) {
	defer plugin.Heartbeat(ctx)()
	if in.Stopped {
		return step{Ended: true}, s.conclude(ctx, ending{ID: in.ID, Cause: lockengine.Errorf(lockengine.Cancelled, "the job was stopped")})
	}
	r, err := s.joinQueue(ctx, in.ID, plugin.RunOf(activity.GetInfo(ctx)))
	if errors.Is(err, lockengine.NotFound) || err == nil && r.Status.Ended() {
		return step{Ended: true}, nil
	}
	if err != nil {
		return step{}, err
	}
	l, err := queued.Await(ctx, r.QueueRequest(nil))
	if err != nil {
		return step{}, err
	}
	r, err = s.edit(ctx, r.ID, func(r *loadRun) {
		if r.Lease == l.ID && l.Err() != nil {
			r.end(queued.Cause(l.Err(), lockengine.Failed))
		} else if r.Lease == l.ID && r.Status == job.Pending {
			r.Status = job.Running
		}
	})
	if err != nil || r.Status != job.Running || r.Lease != l.ID {
		return step{}, err
	}
	return step{Runs: &r.Runs, Argument: &Argument{
		Job: r.ID, Load: r.Load, Table: r.TableName, Source: r.Lock.Source, Transformation: r.Lock.Transformation, Person: r.Person, Lease: r.Lease,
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
		return contract.Failure(lockengine.Errorf(lockengine.Failed, "cannot use the load's SQL file %s: %v", filepath.Base(r.Runs.SQLFile), err))
	}
	r.Runs.Skipped = script.Skipped
	if err := s.locks.DB.Query.SetRuns(ctx, r.ID, r.Runs); err != nil {
		return err
	}
	// Other sources may be loading beside it, so only ClickHouse can tell which mutations are this load's.
	settings := url.Values{"mutations_sync": {"2"}, "param_source": {strings.ReplaceAll(a.Source, `\`, `\\`)}, "param_job": {a.Job}}
	req := holder.Request{Parent: a.Lease, Attempt: true, Who: r.who(), JobID: r.ID}
	err = plugin.Hold(ctx, req, func(ctx context.Context, h *holder.Holding) error {
		session := &session.Script{Fence: h.Transport}
		for _, piece := range script.Pieces {
			if err := queued.SendNext(ctx, s.locks, h, session, h.Transport.Login.Permitted(settings), piece.SQL); err != nil {
				cause := queued.Cause(err, lockengine.Failed)
				cause.Message = fmt.Sprintf("%s, line %d: %s", r.who().Step, piece.Line, cause.Message)
				return cause
			}
		}
		return nil
	})
	// Trying again is of no use once the job's own lease has ended.
	if parent, getErr := s.locks.Get(ctx, a.Lease); err != nil && getErr == nil && parent.Err() != nil {
		return contract.Final(contract.Coded(parent.Err()))
	}
	return contract.Failure(err)
}

func (s *Service) noteChild(ctx context.Context, c childRun) error {
	return s.locks.DB.Query.SetChildRun(ctx, c.ID, c.RunID)
}

// conclude records how a run ended. An abort outranks whatever it made the work return.
func (s *Service) conclude(ctx context.Context, end ending) error {
	r, err := s.edit(ctx, end.ID, func(*loadRun) {})
	if err != nil || r.Status.Ended() {
		return ignoreMissing(err)
	}
	leases, err := Steps(ctx, s.locks.DB, r.ID, r.ChildRun)
	if err != nil {
		return err
	}
	for _, l := range leases {
		if l.Outcome == lease.Aborted && (end.Cause != nil || l.ID == r.Lease) {
			end.Cause = l.Error
		}
	}
	_, err = s.edit(ctx, end.ID, func(r *loadRun) { r.end(end.Cause) })
	return err
}

// cleanUp ends a run and frees its tables. It returns why the run did not complete, if it did not.
func (s *Service) cleanUp(ctx context.Context, end ending) (*lockengine.Error, error) {
	defer plugin.Heartbeat(ctx)()
	if err := s.conclude(ctx, end); err != nil {
		return nil, err
	}
	r, err := s.edit(ctx, end.ID, func(*loadRun) {})
	if err != nil {
		return nil, ignoreMissing(err)
	}
	if err := queued.Release(ctx, s.locks, r.Lease, r.Error); err != nil {
		return nil, err
	}
	return r.Error, s.locks.DB.Query.MarkLoadRunCleanedUp(ctx, end.ID)
}

func ignoreMissing(err error) error {
	if errors.Is(err, lockengine.NotFound) {
		return nil
	}
	return err
}
