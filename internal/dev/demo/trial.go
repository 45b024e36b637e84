package demo

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"go.temporal.io/sdk/client"

	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/worker"
)

// trialSpec is one collision, with or without locks, in a database of its own.
type trialSpec struct {
	// Name is that of the database and of the steps' task queue.
	Name      string `json:"name"`
	Collision int    `json:"collision"`
	Locked    bool   `json:"locked"`
	// Doomed is set for the worker process that will be killed.
	Doomed bool `json:"doomed"`

	DatabaseURL     string `json:"database_url"`
	ClickHouseURL   string `json:"clickhouse_url"`
	ProxyURL        string `json:"proxy_url"`
	TemporalAddress string `json:"temporal_address"`
}

func (s trialSpec) pluginConfig() worker.Config {
	return worker.Config{DatabaseURL: s.DatabaseURL, ClickHouseURL: s.ClickHouseURL, Temporal: &client.Options{HostPort: s.TemporalAddress}}
}

// trial directs one trialSpec. Its methods run on one goroutine.
type trial struct {
	*theatre
	collision
	spec  trialSpec
	conn  driver.Conn
	stage *stage

	stopWorker func()
	endings    chan ending
	done       map[string]bool
	// waitingSince is when each job that is waiting for a lock was first seen to.
	waitingSince map[string]time.Time
}

type ending struct {
	job string
	err error
}

// cue is one thing that a director does.
type cue = func(context.Context) error

// condition is something that a director waits for.
type condition = func(context.Context) (bool, error)

func inOrder(ctx context.Context, cues ...cue) error {
	for _, cue := range cues {
		if err := cue(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (th *theatre) perform(ctx context.Context, spec trialSpec) (outcome Outcome, err error) {
	t := &trial{
		theatre: th, collision: collisions()[spec.Collision], spec: spec, stage: newStage(),
		done: map[string]bool{}, waitingSince: map[string]time.Time{},
	}
	t.endings = make(chan ending, len(t.jobs))
	if err := th.locks.ClickHouse().Exec(ctx, "CREATE DATABASE "+spec.Name); err != nil {
		return outcome, err
	}
	if t.conn, err = openClickHouse(spec.ClickHouseURL); err != nil {
		return outcome, err
	}
	defer t.conn.Close()
	defer func() {
		if t.stopWorker != nil {
			t.stopWorker()
		}
	}()
	if err := inOrder(ctx, t.exec(t.setup...), func(ctx context.Context) error { return t.direct(ctx, t) }, t.untilDone(t.jobs...)); err != nil {
		return outcome, err
	}
	outcome.Timeline = t.stage.attempts()
	err = t.conn.QueryRow(ctx, fmt.Sprintf(`
		SELECT sum(wanted), sum(found), countIf(found = 0), sumIf(toUInt64(found - 1), found > 1), countIf(wanted = 0)
		FROM (
			SELECT id, countIf(is_wanted) AS wanted, countIf(NOT is_wanted) AS found
			FROM (SELECT id, false AS is_wanted FROM %s UNION ALL SELECT *, true FROM (%s))
			GROUP BY id
		)`, t.table, t.want)).Scan(&outcome.Expected, &outcome.Rows, &outcome.Lost, &outcome.Doubled, &outcome.Undeleted)
	return outcome, err
}

func (t *trial) exec(statements ...string) cue {
	return func(ctx context.Context) error {
		for _, sql := range statements {
			if err := t.conn.Exec(ctx, sql); err != nil {
				return err
			}
		}
		return nil
	}
}

// start starts jobs, on a worker in this process.
func (t *trial) start(jobs ...job) cue {
	return func(ctx context.Context) error { return inOrder(ctx, t.hireWorker, t.submit(1, jobs...)) }
}

func (t *trial) hireWorker(ctx context.Context) (err error) {
	if t.stopWorker == nil {
		t.stopWorker, err = (&etlWorker{trialSpec: t.spec, conn: t.conn, stage: t.stage}).start(ctx, t.temporal)
	}
	return err
}

func (t *trial) submit(attempts int32, jobs ...job) cue {
	return func(ctx context.Context) error {
		for _, j := range jobs {
			options := client.StartWorkflowOptions{ID: path.Join(t.spec.Name, j.name), TaskQueue: jobQueue}
			run, err := t.temporal.ExecuteWorkflow(ctx, options, runJob, t.spec.Name, j.name, attempts)
			if err != nil {
				return err
			}
			go func() { t.endings <- ending{j.name, run.Get(ctx, nil)} }()
		}
		return nil
	}
}

func (t *trial) isPaused(context.Context) (bool, error) {
	select {
	case <-t.stage.paused:
		return true, nil
	default:
		return false, nil
	}
}

func (t *trial) resume(context.Context) error {
	close(t.stage.resumed)
	return nil
}

func (t *trial) counts(query string, want uint64) condition {
	return func(ctx context.Context) (bool, error) {
		var got uint64
		err := t.conn.QueryRow(ctx, query).Scan(&got)
		return got == want, err
	}
}

func (t *trial) untilDone(jobs ...job) cue {
	return t.until("jobs to finish", func(context.Context) (bool, error) {
		return !slices.ContainsFunc(jobs, func(j job) bool { return !t.done[j.name] }), nil
	})
}

// untilDoneOrWaiting gives each job the chance to do its damage. Only a lock that
// keeps it waiting for a whole second counts, so one that lets go early is found out.
func (t *trial) untilDoneOrWaiting(jobs ...job) cue {
	return t.until("jobs to finish or wait", func(context.Context) (bool, error) {
		return !slices.ContainsFunc(jobs, func(j job) bool {
			since, waiting := t.waitingSince[j.name]
			return !t.done[j.name] && (!waiting || time.Since(since) < time.Second)
		}), nil
	})
}

func (t *trial) until(what string, met condition) cue {
	return func(ctx context.Context) error {
		for {
			var ok bool
			err := t.observe(ctx)
			if err == nil {
				ok, err = met(ctx)
			}
			if err == nil && ok {
				return nil
			}
			if err == nil && !task.Sleep(ctx, 100*time.Millisecond) {
				err = context.Cause(ctx)
			}
			if err != nil {
				return fmt.Errorf("waiting for %s: %w", what, err)
			}
		}
	}
}

// observe notes which jobs have ended, and which wait for whom, as the Locks view would show it.
func (t *trial) observe(ctx context.Context) error {
	for len(t.endings) > 0 {
		e := <-t.endings
		if e.err != nil {
			return fmt.Errorf("the job %s failed: %w", e.job, e.err)
		}
		t.done[e.job] = true
	}
	if !t.spec.Locked {
		return nil
	}
	list, err := admin.Admin{Client: t.locks}.List(ctx, admin.Filter{Text: t.spec.Name})
	if err != nil {
		return err
	}
	stillWaiting := map[string]time.Time{}
	for _, w := range list.Waiters {
		i := slices.IndexFunc(list.Holders, func(h admin.Holder) bool { return h.ID == w.Reason.Lease })
		if i < 0 {
			continue
		}
		name := path.Base(w.Job)
		if w.HeldByProxy() {
			name = t.jobs[slices.IndexFunc(t.jobs, func(j job) bool { return j.unchanged })].name
			t.stage.started(name) // It cannot tell that it waits, so its start moves along with the wait.
		}
		t.stage.waited(name, path.Base(list.Holders[i].Job), w.Reason.Code)
		stillWaiting[name] = cmp.Or(t.waitingSince[name], time.Now())
	}
	t.waitingSince = stillWaiting
	return nil
}
