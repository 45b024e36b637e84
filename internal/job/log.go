package job

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"
	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/change"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/internal/turn"
	"github.com/tablelock/tablelock/lockengine"
)

// failureSuffix and a change's id make the id of the job that logs its failure. No other id of ours has a colon.
const failureSuffix = ":failure"

// entry is a job with what is needed to complete it.
type entry struct {
	Job
	// lease keeps the place of a change or load.
	lease, childRun string
	lock            *lockengine.Lock
	leases          []*store.Lease
	now             time.Time
}

// sources are the queries of the log, one for each origin of jobs. A job that
// tablelock did not start is found by its first lease, and filled in from all of them.
var sources = []string{
	`SELECT id, 'change' AS kind, label AS name, status, person, tables, '' AS load, workflow, lease, '' AS child_run, NULL::jsonb AS lock, error,
		queued_at AS created_at, started_at, ended_at FROM tablelock.changes WHERE queued_at IS NOT NULL`,
	`SELECT id || '` + failureSuffix + `' AS id, 'failure' AS kind, label AS name, status, person, tables, '' AS load, workflow, '' AS lease, '' AS child_run,
		NULL::jsonb AS lock, error, ended_at AS created_at, ended_at AS started_at, ended_at FROM tablelock.changes WHERE status = 'failed' AND workflow <> ''`,
	`SELECT id, 'load' AS kind, load AS name, status, person, ARRAY[table_name] AS tables, load, workflow, lease, child_run, lock, error,
		created_at, started_at, ended_at FROM tablelock.load_runs`,
	`SELECT job_id AS id, '' AS kind, job AS name, '' AS status, person, ARRAY(SELECT substr(line, 7) FROM unnest(lines) line WHERE line LIKE 'table/%') AS tables,
		'' AS load, '' AS workflow, '' AS lease, '' AS child_run, NULL::jsonb AS lock, NULL::jsonb AS error,
		asked_at AS created_at, NULL::timestamptz AS started_at, NULL::timestamptz AS ended_at
	FROM tablelock.leases l WHERE job_id <> '' AND NOT is_attempt AND ($1 = '' OR 'table/' || $1 = ANY(lines))
		AND NOT EXISTS (SELECT FROM tablelock.leases e WHERE e.job_id = l.job_id AND e.job_id <> '' AND e.number < l.number AND NOT e.is_attempt
			AND ($1 = '' OR 'table/' || $1 = ANY(e.lines)))
		AND NOT EXISTS (SELECT FROM tablelock.changes WHERE id = l.job_id AND queued_at IS NOT NULL)
		AND NOT EXISTS (SELECT FROM tablelock.load_runs WHERE id = l.job_id)
		AND NOT EXISTS (SELECT FROM tablelock.load_runs WHERE child_run = l.job_id AND child_run <> '')`,
}

// query returns the newest entries of a table, or of all, that meet a condition on $3 and up.
func (s *Service) query(ctx context.Context, table string, limit int, condition string, args ...any) ([]*entry, error) {
	const newest = ` ORDER BY created_at DESC, id DESC LIMIT $2`
	var parts []string
	for _, source := range sources {
		parts = append(parts, `(SELECT * FROM (`+source+`) j WHERE ($1 = '' OR $1 = ANY(tables)) AND `+condition+newest+`)`)
	}
	return store.Collect(ctx, s.store.Pool(), func(row pgx.CollectableRow) (*entry, error) {
		e := new(entry)
		return e, row.Scan(&e.ID, &e.Kind, &e.Name, &e.Status, &e.Person, &e.Tables, &e.Load, &e.Workflow, &e.lease, &e.childRun, &e.lock, &e.Error,
			&e.CreatedAt, (*zeronull.Timestamptz)(&e.StartedAt), (*zeronull.Timestamptz)(&e.EndedAt), &e.now)
	}, `SELECT *, clock_timestamp() FROM (`+strings.Join(parts, " UNION ALL ")+`) jobs`+newest, append([]any{table, limit}, args...)...)
}

// find returns a job that the person may see.
func (s *Service) find(ctx context.Context, p auth.Principal, id string) (*entry, error) {
	if _, err := s.listable(p, ""); err != nil {
		return nil, err
	}
	id = store.Storable(id)
	// The Locks view knows the steps of a load's own workflow by that workflow's run.
	found, err := s.query(ctx, "", 1, `kind <> 'failure' AND id = $3`, id)
	if len(found) == 0 && err == nil {
		found, err = s.query(ctx, "", 1, `(kind = 'failure' AND id = $3 OR kind = 'load' AND child_run = $3 AND child_run <> '')`, id)
	}
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, notFound(id)
	}
	if err := s.complete(ctx, p, found[0]); err != nil {
		return nil, err
	}
	return found[0], s.maySee(p, found[0].Job)
}

// Show returns a job with its steps. The id may also be a lease's job id.
func (s *Service) Show(ctx context.Context, p auth.Principal, id string) (Job, error) {
	e, err := s.find(ctx, p, id)
	if err != nil {
		return Job{}, err
	}
	if e.leases == nil {
		if e.leases, err = s.stepsOf(ctx, e.ID, e.childRun); err != nil {
			return Job{}, err
		}
	}
	for _, l := range e.leases {
		if l.IsAttempt {
			continue
		}
		step, err := s.stepOf(ctx, l)
		if err != nil {
			return Job{}, err
		}
		e.Steps = append(e.Steps, step)
	}
	if e.Temporal != nil && e.Temporal.RunID == "" && len(e.leases) > 0 && e.leases[0].Run != nil {
		e.Temporal = s.execution(e.leases[0].Run)
	}
	if e.Kind == KindLoad {
		e.Skipped, err = s.skippedBy(ctx, e.ID)
	}
	return e.Job, err
}

// Wait is Show once the job has ended, or ctx has.
func (s *Service) Wait(ctx context.Context, p auth.Principal, id string) (Job, error) {
	err := s.store.Watch(ctx, channel, id, func() (bool, error) {
		e, err := s.find(ctx, p, id)
		if err == nil && e.Kind == KindChange && !e.Status.Ended() {
			if c, err := s.changes.Wait(ctx, p, id); err == nil && c.Status.Ended() {
				return true, nil
			}
		}
		return err == nil && e.Status.Ended(), err
	})
	if err != nil && ctx.Err() == nil {
		return Job{}, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return s.Show(ctx, p, id)
}

// List returns the jobs that the person may see. With a narrow filter a page may
// be short, or even empty, and still have a Next.
func (s *Service) List(ctx context.Context, p auth.Principal, f Filter) (Page, error) {
	table, err := s.listable(p, f.Table)
	if err != nil {
		return Page{}, err
	}
	before, beforeID, err := parseCursor(f.Cursor)
	if err != nil {
		return Page{}, err
	}
	page, limit := Page{Jobs: []Job{}}, turn.Limit(f.Limit)
	const maxRounds = 10
	for range maxRounds {
		batch := max(limit+1, 50)
		entries, err := s.query(ctx, table, batch,
			`created_at <= $3 AND (created_at, id) < ($3, $4) AND $5 IN ('', load) AND (NOT $6 OR person = $7) AND ($8::text[] IS NULL OR status = ANY($8))`,
			before, beforeID, store.Storable(f.Load), f.Mine, p.Email, stored(f.Status))
		if err != nil {
			return Page{}, err
		}
		var cursors []string
		var completing errgroup.Group
		completing.SetLimit(4)
		for _, e := range entries {
			before, beforeID = e.CreatedAt, e.ID
			cursors = append(cursors, fmt.Sprintf("%d.%s", before.UnixMicro(), beforeID))
			completing.Go(func() error { return s.complete(ctx, p, e) })
		}
		if err := completing.Wait(); err != nil {
			return Page{}, err
		}
		for i, e := range entries {
			if s.maySee(p, e.Job) == nil && (f.Status == "" || f.Status == e.Status) {
				if len(page.Jobs) == limit {
					return page, nil
				}
				page.Jobs = append(page.Jobs, e.Job)
			}
			page.Next = cursors[i]
		}
		if len(entries) < batch {
			page.Next = ""
			break
		}
	}
	return page, nil
}

// stored returns what a job of that status may have in the log's status column.
func stored(status Status) []string {
	if status == "" {
		return nil
	}
	all := []string{"", store.Storable(string(status))}
	for from, to := range ofChange {
		if to == status || to == Cancelled && status == Aborted {
			all = append(all, string(from))
		}
	}
	return slices.Compact(all)
}

var ofChange = map[change.Status]Status{
	change.Queued: Pending, change.Running: Running, change.Applied: Completed, change.Failed: Failed, change.Cancelled: Cancelled,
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
	return time.UnixMicro(int64(micros)), store.Storable(id), nil
}
