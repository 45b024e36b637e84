package load

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// List returns the configured loads that the person may see, of one table or, with "", of all.
func (s *Service) List(ctx context.Context, p access.Principal, table string) ([]job.Load, error) {
	table, err := p.MayList(s.config, table)
	if err != nil {
		return nil, err
	}
	configured, err := s.configured(ctx)
	if err != nil {
		return nil, err
	}
	loads := []job.Load{}
	for _, l := range configured {
		t, err := s.tableOf(l)
		if err != nil {
			return nil, err
		}
		load := job.Load{
			Name: l.Name, Kind: l.Lock().Kind, Table: t.String(), Source: l.Source, Transformation: l.Lock().Transformation,
			Runs: cmp.Or(l.Temporal.Workflow, filepath.Base(l.SQLFile)), Workflow: s.config.OwnerOf(t.String()), CanStart: s.mayStart(p, l) == nil,
		}
		if (table == "" || table == load.Table) && (load.CanStart || p.Can(access.LocksView)) {
			loads = append(loads, load)
		}
	}
	return loads, nil
}

func (s *Service) tableOf(l config.LoadJob) (lockengine.Table, error) {
	return lockengine.ParseTable(l.Table, s.locks.ClickHouse().Database())
}

func (s *Service) mayStart(p access.Principal, l config.LoadJob) error {
	_, err := p.RequireTables(s.config, l.Table, cmp.Or(l.HistoryTable, l.Table))
	return err
}

// Start puts a load in its table's queue, and returns the id of its job.
func (s *Service) Start(ctx context.Context, p access.Principal, start Start) (string, error) {
	if err := p.RequireEditAny(); err != nil {
		return "", err
	}
	id, err := queued.ID(start.ID)
	if err != nil {
		return "", err
	}
	loads, err := s.configured(ctx)
	if err != nil {
		return "", err
	}
	load, err := config.FindLoad(loads, start.Load)
	if err != nil {
		return "", err
	}
	if err := s.mayStart(p, load); err != nil {
		return "", err
	}
	// A caller that leaves now must not leave a job half made.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	fresh, err := s.create(ctx, p, id, load)
	if err == nil && fresh {
		err = s.enqueue(ctx, id)
	}
	return id, err
}

// create stores a run, and reports false if it was there already.
func (s *Service) create(ctx context.Context, p access.Principal, id string, load config.LoadJob) (fresh bool, err error) {
	table, err := s.tableOf(load)
	if err != nil {
		return false, err
	}
	r := loadRun{ID: id, Load: load.Name, TableName: table.String(), Workflow: s.config.OwnerOf(table.String()), Lock: load.Lock()}
	err = s.locks.DB.Transact(ctx, func(q *query.Queries) error {
		// Starts take turns, so that two syncs cannot each find that the other is not there.
		if err := q.LockLoadStarts(ctx); err != nil {
			return err
		}
		same, err := q.IsSameLoadRun(ctx, id, load.Name, p.Email)
		if fresh = len(same) == 0; err != nil || !fresh && same[0] {
			return err
		}
		if !fresh {
			return lockengine.Errorf(lockengine.Conflict, "the id %s is already that of another job; make a new id for each", id)
		}
		if r.Lock.Kind == lockengine.KindLakeSync {
			if err := s.refuseSecondSync(ctx, q, r); err != nil {
				return err
			}
		}
		if err := q.InsertLoadRun(ctx, query.InsertLoadRunParams{
			ID: id, Load: r.Load, Person: p.Email, TableName: r.TableName, Workflow: r.Workflow, Lock: r.Lock, Runs: runsOf(load),
		}); err != nil {
			return err
		}
		return queued.Audit(ctx, q, p, "job_start", id, load.Name)
	})
	return fresh, err
}

// refuseSecondSync looks for the table's own sync, and for a job of its owning
// workflow: one that has the workflow's name, or a load of its tables. The
// implicit workflow owns every table, so there loads do not count.
func (s *Service) refuseSecondSync(ctx context.Context, q *query.Queries, r loadRun) error {
	live, err := q.LiveSync(ctx, r.TableName, len(s.config.Workflows) > 0, r.Workflow)
	if err != nil || len(live) == 0 {
		return err
	}
	refusal := lockengine.Errorf(lockengine.SyncRunning,
		"the job %s is live, and it is the sync of %s or a job of the workflow that owns it; start %s again when that has ended", live[0], r.TableName, r.Load)
	refusal.Table = r.TableName
	return refusal
}

// enqueue puts the run in its table's queue before its starter is answered, which is what
// makes loads start in the order of their arrival. During an outage the run
// stays pending, and joins the queue afterwards.
func (s *Service) enqueue(ctx context.Context, id string) error {
	call, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	run, err := s.workflows.Wake(call, id)
	if err != nil {
		return nil // Revive starts its workflow.
	}
	r, err := s.joinQueue(call, id, run)
	if err != nil || r.Status.Ended() {
		return nil // Its workflow asks again.
	}
	if l := queued.AwaitPosition(ctx, s.locks, r.Lease); l != nil && errors.Is(l.Err(), lockengine.TestRunning) {
		return l.Err()
	}
	return nil
}

// configured returns the configured loads, with the sources that changes have given
// them. Editing a load's source in the file overrides an earlier change.
func (s *Service) configured(ctx context.Context) ([]config.LoadJob, error) {
	overrides, err := s.locks.DB.Query.LoadSources(ctx)
	loads := slices.Clone(s.config.Loads)
	for _, o := range overrides {
		if i := slices.IndexFunc(loads, func(l config.LoadJob) bool { return l.Name == o.Load && l.Source == o.Configured }); i >= 0 {
			loads[i].Source = o.Source
		}
	}
	return loads, err
}

// Start asks for one run of a load.
type Start struct {
	// ID is made by the client, as a change's is. Starting it again gives the same job.
	ID   string `json:"id,omitempty"`
	Load string `json:"load"`
}
