// Package joblog lists, shows and cancels jobs: changes, loads,
// and any workflow or command that has requested a lock.
package joblog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/load"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// failureSuffix and a change's id make the id of the job that logs its failure. No other id of ours has a colon.
// Lists leave that job out, since they have the change itself.
const failureSuffix = ":failure"

// Log is safe for concurrent use.
type Log struct {
	config    *config.Config
	locks     *holder.Client
	namespace string
	changes   *schemachange.Service
	loads     *load.Service
	// unanswered is when Temporal last failed to describe a run, so that in an outage a list waits for it only once.
	unanswered atomic.Int64
}

// New returns the log of a server, whose own workflows are in that Temporal namespace.
func New(locks *holder.Client, cfg *config.Config, namespace string, changes *schemachange.Service, loads *load.Service) *Log {
	return &Log{config: cfg, locks: locks, namespace: namespace, changes: changes, loads: loads}
}

// entry is a job with what is needed to complete it.
type entry struct {
	job.Job
	// lease waits for the tables of a change or load.
	lease, childRun string
	// ranAtOnce marks a change that was never queued, whose lease names no job.
	ranAtOnce bool
	// online marks a rebuild or backfill.
	online  bool
	skipped []change.Skipped
	leases  []*lease.Lease
	now     time.Time
}

// read returns the job of that kind, or nil. One that tablelock did not start has no kind yet.
func (s *Log) read(ctx context.Context, p access.Principal, kind job.Kind, id string) (e *entry, err error) {
	switch kind {
	case job.KindChange, job.KindFailure:
		e, err = s.readChange(ctx, kind, id)
	case job.KindLoad:
		e, err = s.readLoad(ctx, id)
	default:
		e, err = s.fromLeases(ctx, id)
	}
	if errors.Is(err, lockengine.NotFound) || e == nil && err == nil {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return e, s.complete(ctx, p, e)
}

// find returns a job that the person may see.
func (s *Log) find(ctx context.Context, p access.Principal, id string) (*entry, error) {
	if err := p.RequireViewOrEdit(); err != nil {
		return nil, err
	}
	for _, kind := range []job.Kind{job.KindChange, job.KindLoad, job.KindFailure, ""} {
		if e, err := s.read(ctx, p, kind, postgres.Storable(id)); err != nil {
			return nil, err
		} else if e != nil {
			return e, s.maySee(p, e.Job)
		}
	}
	return nil, job.NotFound(id)
}

// Show returns a job with its steps. The id may also be a lease's job id.
func (s *Log) Show(ctx context.Context, p access.Principal, id string) (job.Job, error) {
	e, err := s.find(ctx, p, id)
	if err != nil {
		return job.Job{}, err
	}
	if err := s.readLeases(ctx, e); err != nil {
		return job.Job{}, err
	}
	for _, l := range e.leases {
		step, err := s.stepOf(ctx, l)
		if err != nil {
			return job.Job{}, err
		}
		e.Steps = append(e.Steps, step)
	}
	if e.Temporal != nil && e.Temporal.RunID == "" && len(e.leases) > 0 && e.leases[0].Run != nil {
		e.Temporal = s.execution(e.leases[0].Run)
	}
	e.Skipped = e.skipped
	err = s.addBlockers(ctx, p, e)
	return e.Job, err
}

// Wait is Show once the job has ended, or ctx has.
func (s *Log) Wait(ctx context.Context, p access.Principal, id string) (job.Job, error) {
	err := s.locks.DB.Watch(ctx, postgres.LoadChannel, id, func() (bool, error) {
		e, err := s.find(ctx, p, id)
		if err == nil && e.Kind == job.KindChange && !e.Status.Ended() {
			if c, err := s.changes.Wait(ctx, p, id); err == nil && c.Status.Ended() {
				return true, nil
			}
		}
		return err == nil && e.Status.Ended(), err
	})
	if err != nil && ctx.Err() == nil {
		return job.Job{}, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return s.Show(ctx, p, id)
}

// List returns the jobs that the person may see. With a narrow filter a page may
// be short, or even empty, and still have a Next.
func (s *Log) List(ctx context.Context, p access.Principal, f Filter) (Page, error) {
	entries, next, err := s.list(ctx, p, f)
	if err == nil && f.Blockers {
		err = s.addBlockers(ctx, p, slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return !e.Status.Ended() })...)
	}
	if err != nil {
		return Page{}, err
	}
	page := Page{Jobs: []job.Job{}, Next: next}
	for _, e := range entries {
		page.Jobs = append(page.Jobs, e.Job)
	}
	return page, nil
}

func (s *Log) list(ctx context.Context, p access.Principal, f Filter) (page []*entry, next string, _ error) {
	table, err := p.MayList(s.config, f.Table)
	if err != nil {
		return nil, "", err
	}
	before, beforeID, err := parseCursor(f.Cursor)
	if err != nil {
		return nil, "", err
	}
	limit := queued.Limit(f.Limit)
	person := ""
	if f.Mine {
		person = p.Email
	}
	const maxRounds = 10
	for range maxRounds {
		batch := max(limit+1, 50)
		listed, err := s.locks.DB.Query.Jobs(ctx, query.JobsParams{
			Before: before, BeforeID: beforeID, OfTable: table, OfLoad: postgres.Storable(f.Load), OfPerson: person, Statuses: stored(f.Status), Most: batch,
		})
		if err != nil {
			return nil, "", err
		}
		entries := make([]*entry, len(listed))
		var reading errgroup.Group
		reading.SetLimit(4)
		for i, row := range listed {
			before, beforeID = row.CreatedAt, row.ID
			reading.Go(func() (err error) {
				entries[i], err = s.read(ctx, p, job.Kind(row.Kind), row.ID)
				return err
			})
		}
		if err := reading.Wait(); err != nil {
			return nil, "", err
		}
		for i, e := range entries {
			if e != nil && s.maySee(p, e.Job) == nil && (f.Status == "" || f.Status == e.Status) {
				if len(page) == limit {
					return page, next, nil
				}
				page = append(page, e)
			}
			next = fmt.Sprintf("%d.%s", listed[i].CreatedAt.UnixMicro(), listed[i].ID)
		}
		if len(entries) < batch {
			next = ""
			break
		}
	}
	return page, next, nil
}

// stored returns what a job of that status may have in the log's status column.
func stored(status job.Status) []string {
	if status == "" {
		return nil
	}
	all := []string{postgres.Storable(string(status))}
	for from, to := range ofChange {
		if to == status || to == job.Cancelled && status == job.Aborted {
			all = append(all, string(from))
		}
	}
	return slices.Compact(all)
}

var ofChange = map[change.Status]job.Status{
	change.Queued: job.Pending, change.Running: job.Running, change.Applied: job.Completed, change.Failed: job.Failed, change.Cancelled: job.Cancelled,
}

func parseCursor(cursor string) (time.Time, string, error) {
	if cursor == "" {
		return time.Now().AddDate(100, 0, 0), "", nil
	}
	text, id, _ := strings.Cut(cursor, ".")
	micros, err := strconv.ParseUint(text, 10, 56)
	if err != nil {
		return time.Time{}, "", lockengine.Errorf(lockengine.Invalid, "the cursor %.40q is not one that this list gave", cursor)
	}
	return time.UnixMicro(int64(micros)), postgres.Storable(id), nil
}

// Filter picks jobs to list. Its zero value picks the newest 100.
type Filter struct {
	Table  string
	Load   string
	Status job.Status
	// Mine leaves out other people's, for someone who may see them.
	Mine bool
	// Blockers has the jobs that have ended say whom they waited for, which costs a query for each.
	Blockers bool
	// Limit is at most 1,000.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
}

// Page is some jobs, newest first.
type Page struct {
	Jobs []job.Job `json:"jobs"`
	Next string    `json:"next,omitempty"`
}
