package joblog_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/activities"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/joblog"
	"github.com/tablelock/tablelock/internal/load"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/changetest"
	"github.com/tablelock/tablelock/test/kit/teststack"
	"github.com/tablelock/tablelock/workflows"
)

func TestMain(m *testing.M) { teststack.Main(m) }

type server struct {
	*changetest.Server
	*joblog.Log
	t *testing.T
}

// start serves loads whose SQLFile holds the SQL itself.
func start(t *testing.T, configure func(*config.Config), loads ...config.LoadJob) server {
	t.Parallel()
	for i, load := range loads {
		if load.SQLFile != "" {
			loads[i].SQLFile = filepath.Join(t.TempDir(), load.Name+".sql")
			require.NoError(t, os.WriteFile(loads[i].SQLFile, []byte(load.SQLFile), 0o600))
		}
	}
	s := changetest.Start(t, func(c *config.Config) {
		if c.Loads, c.TemporalUIURL = loads, "https://temporal.example.com/"; configure != nil {
			configure(c)
		}
	})
	return server{s, s.Service.Jobs, t}
}

func (s server) begin(id, loadID string) job.Job {
	s.t.Helper()
	j, err := s.Start(s.t.Context(), s.Admin, load.Start{ID: id, Load: loadID})
	require.NoError(s.t, err)
	return j
}

func (s server) ends(id string, want job.Status) job.Job {
	s.t.Helper()
	j, err := s.Wait(changetest.Context(s.t), s.Admin, id)
	require.NoError(s.t, err)
	require.Equal(s.t, want, j.Status, "%v %v", j.Error, j.Reason)
	return j
}

func (s server) list(p access.Principal, f joblog.Filter) (names []string) {
	s.t.Helper()
	for {
		page, err := s.List(s.t.Context(), p, f)
		require.NoError(s.t, err)
		for _, j := range page.Jobs {
			names = append(names, j.Name)
		}
		if f.Cursor = page.Next; page.Next == "" {
			return names
		}
	}
}

func TestALoadSkipsItsFilesRollbackSection(t *testing.T) {
	s := start(t, nil, config.LoadJob{
		Name: "load", Kind: "fact", Table: "t", SQLFile: "-- +goose Up\nINSERT INTO t VALUES (4, 7);\n-- +goose Down\nTRUNCATE t;\n",
	})
	s.begin("run", "load")
	assert.Equal(t, "[lines 3 to 4, the rollback section after “-- +goose Down”]", fmt.Sprint(s.ends("run", job.Completed).Skipped))
	assert.Equal(t, 7, s.Sum())
}

func TestLoadsWaitWithAReasonAndStartInArrivalOrder(t *testing.T) {
	digit := func(n int) config.LoadJob {
		return config.LoadJob{Name: fmt.Sprint("load", n), Kind: "fact", Table: "t", SQLFile: fmt.Sprintf(
			"\ufeff-- one session; in order\r\nSET param_n = %d;\r\nALTER TABLE t UPDATE v = v * 10 + {n:Int32} WHERE 1;\r\n", n)}
	}
	s := start(t, nil, digit(1), digit(2), digit(3))
	release := s.Hold("nightly", lockengine.Fact("t"))
	for _, id := range []string{"2", "3", "1", "2"} {
		j := s.begin(id, "load"+id)
		assert.Equal(t, job.Pending, j.Status)
		assert.Contains(t, j.Reason.Message, "nightly")
		assert.True(t, j.CanCancel)
	}
	_, err := s.Start(t.Context(), s.Admin, load.Start{ID: "1", Load: "load2"})
	require.ErrorIs(t, err, lockengine.Conflict)
	_, err = s.Start(t.Context(), s.Admin, load.Start{Load: "missing"})
	require.ErrorIs(t, err, lockengine.NotFound)
	_, err = s.Start(t.Context(), s.Person("lake@example.com", access.EditLake), load.Start{Load: "load1"})
	require.ErrorIs(t, err, lockengine.Forbidden)
	cancelled, err := s.Cancel(t.Context(), s.Admin, "3")
	require.NoError(t, err)
	assert.Equal(t, job.Cancelled, cancelled.Status)
	_, err = s.Cancel(t.Context(), s.Admin, "3")
	require.ErrorIs(t, err, lockengine.AlreadyEnded)
	s.begin("terminated", "load3")
	require.NoError(t, s.Env.Temporal.TerminateWorkflow(t.Context(), "tablelock/job/terminated", "", "test"))
	s.ends("terminated", job.Cancelled)

	release()
	j := s.ends("1", job.Completed)
	assert.Equal(t, 3*21, s.Sum())
	assert.Positive(t, j.WaitSeconds)
	assert.Positive(t, j.DurationSeconds)
	assert.Equal(t, s.Admin.Email, j.Person)
	require.Len(t, j.Steps, 1)
	assert.Equal(t, "load1.sql", j.Steps[0].Name)
	assert.Regexp(t, `^https://temporal.example.com/namespaces/[^/]+/workflows/tablelock%2Fjob%2F1/[0-9a-f-]{36}/history$`, j.Temporal.URL)

	again, err := s.Restart(t.Context(), s.Admin, "3", "")
	require.NoError(t, err)
	s.ends(again.ID, job.Completed)
	assert.Equal(t, 3*213, s.Sum())
	assert.Equal(t, []string{"load3", "load3", "load1", "load3", "load2", "nightly"}, s.list(s.Admin, joblog.Filter{Table: "t", Limit: 2}))
	assert.Len(t, s.list(s.Admin, joblog.Filter{Load: "load3", Status: job.Cancelled}), 2)
	assert.Empty(t, s.list(s.Admin, joblog.Filter{Table: "u"}))
	s.Record("sql-load", "tablelock/job/1")
	s.Record("cancelled-load", "tablelock/job/3")

	teststack.Eventually(t, "pruning leaves only the lease history", func() bool {
		require.NoError(t, s.Service.Holder.DB.Query.PruneJobs(t.Context(), time.Now().Add(time.Hour)))
		return len(s.list(s.Admin, joblog.Filter{Load: "load3"})) == 0
	})
}

func TestRunningLoadFailsIsCancelledOrIsAborted(t *testing.T) {
	s := start(t, nil,
		config.LoadJob{Name: "slow", Kind: "fact", Table: "t", SQLFile: "INSERT INTO u SELECT 1, sleepEachRow(0.1) FROM numbers(5000) SETTINGS max_block_size = 1; TRUNCATE t"},
		config.LoadJob{Name: "bad", Kind: "fact", Table: "t", SQLFile: "SELECT 1;\nSELECT missing FROM t; TRUNCATE t"})
	s.begin("bad", "bad")
	assert.Regexp(t, "^bad.sql, line 2: .*missing", s.ends("bad", job.Failed).Error.Message)

	statements := func() int {
		return int(s.Env.Count(t, "SELECT count() FROM system.processes WHERE current_database = currentDatabase() AND query LIKE 'INSERT%'"))
	}
	for _, status := range []job.Status{job.Cancelled, job.Aborted} {
		id := string(status)
		s.begin(id, "slow")
		teststack.Eventually(t, "it inserts", func() bool { return statements() == 1 })
		var err error
		if status == job.Cancelled {
			_, err = s.Cancel(t.Context(), s.Admin, id)
		} else {
			_, err = s.Service.Admin.Abort(t.Context(), access.Actor{Person: "ops@example.com"}, s.Locks().Holders[0].ID, "too slow")
		}
		require.NoError(t, err)
		j := s.ends(id, status)
		assert.Equal(t, status == job.Aborted, j.Steps[0].AbortReason == "too slow")
		s.AwaitFree()
		assert.Zero(t, statements())
		s.History("tablelock/job/" + id)
	}
	assert.EqualValues(t, 3, s.Env.Count(t, "SELECT count() FROM t"))
}

func TestLoadsOutliveTheirServer(t *testing.T) {
	s := start(t, func(c *config.Config) { c.Timing.StaleAfter, c.Timing.TakeoverAfter = 12*time.Second, 13*time.Second },
		config.LoadJob{Name: "running", Kind: "fact", Table: "t", SQLFile: "INSERT INTO u VALUES (1, 1); ALTER TABLE t UPDATE v = 4 WHERE 1"},
		config.LoadJob{Name: "pending", Kind: "fact", Table: "t", SQLFile: "ALTER TABLE t UPDATE v = v * 10 WHERE 1"})
	s.Env.Exec(t, "SYSTEM STOP MERGES t")
	s.begin("running", "running")
	s.begin("pending", "pending")
	teststack.Eventually(t, "the first waits for its mutation", func() bool {
		return s.Env.Count(t, "SELECT count() FROM system.mutations WHERE database = currentDatabase()") == 1
	})
	require.NoError(t, s.Close())
	s.Env.Exec(t, "SYSTEM START MERGES t")

	next := changetest.StartOn(t, s.Env, func(c *config.Config) { *c = s.Service.Config })
	s = server{next, next.Service.Jobs, t}
	s.ends("running", job.Completed)
	s.ends("pending", job.Completed)
	assert.Equal(t, 3*40, s.Sum())
	assert.EqualValues(t, 2, s.Env.Count(t, "SELECT count() FROM u"), "the file ran again from the top")
}

func TestSecondSyncOrTestIsRefused(t *testing.T) {
	s := start(t, func(c *config.Config) { c.Workflows = []config.Workflow{{Name: "sales", Tables: []string{"t", "u"}}} },
		config.LoadJob{Name: "sync", Kind: "lake-sync", Table: "t", SQLFile: "SELECT 1"},
		config.LoadJob{Name: "model", Kind: "test", Table: "elsewhere", SQLFile: "SELECT 1"})
	refused := func(loadID string, code lockengine.Code) {
		t.Helper()
		_, err := s.Start(t.Context(), s.Admin, load.Start{Load: loadID})
		require.ErrorIs(t, err, code)
	}
	for name, request := range map[string]lockengine.Request{"scheduled-sync": lockengine.LakeSync("t"), "sales": lockengine.Fact("u")} {
		release := s.Hold(name, request)
		refused("sync", lockengine.SyncRunning)
		release()
	}
	release := s.Hold("report", lockengine.Read("t"))
	assert.Equal(t, job.Pending, s.begin("first", "sync").Status, "any other holder only makes it wait")
	refused("sync", lockengine.SyncRunning)
	release()
	s.ends("first", job.Completed)

	s.Hold("ci", lockengine.Test("model"))
	refused("model", lockengine.TestRunning)
}

func TestSourceOfALoadIsChangedUnderItsTablesLock(t *testing.T) {
	s := start(t, nil, config.LoadJob{Name: "customers", Kind: "dimension", Table: "t", Source: "CRM", SQLFile: "INSERT INTO sources SELECT {source:String}"})
	s.Env.Exec(t, "CREATE TABLE sources (name String) ENGINE = Memory")
	const source = `it's \new`
	set := func() (change.Change, error) {
		return s.Service.Changes.SetSource(t.Context(), s.Admin, change.SourceChange{Load: "customers", Source: source})
	}
	release := s.Hold("erp", lockengine.Dimension("t", "ERP"))
	_, err := set()
	busy, ok := errors.AsType[*schemachange.BusyError](err)
	require.True(t, ok, "%v", err)
	assert.Nil(t, busy.Offer)
	release()
	c, err := set()
	require.NoError(t, err)
	assert.Equal(t, change.Applied, c.Status)

	loads, err := s.Service.Loads.List(t.Context(), s.Admin, "t")
	require.NoError(t, err)
	assert.Equal(t, []job.Load{{Name: "customers", Kind: "dimension", Table: s.Table("t"), Source: source, Runs: "customers.sql", Workflow: "default", CanStart: true}}, loads)
	s.begin("j", "customers")
	assert.Equal(t, "dimension ["+source+"]", s.ends("j", job.Completed).Scope)
	assert.EqualValues(t, 1, s.Env.Count(t, "SELECT count() FROM sources WHERE name = ?", source))
}

// lockingWorkflow takes the lock that a hand-started job of it already has, in both forms.
func lockingWorkflow(ctx workflow.Context, argument load.Argument) error {
	ctx = workflow.WithStartToCloseTimeout(ctx, teststack.Timeout)
	if err := workflow.ExecuteActivity(ctx, insertRow, argument.Table).Get(ctx, nil); err != nil {
		return err
	}
	return workflows.Hold(ctx, lockengine.Fact(argument.Table).Named("second"), func(ctx workflow.Context) error {
		return workflow.Await(ctx, func() bool { return argument.Job != "endless" })
	})
}

func insertRow(ctx context.Context, table string) error {
	return activities.Hold(ctx, lockengine.Fact(table), func(ctx context.Context, lease *activities.Lease) error {
		return lease.ClickHouse().Exec(ctx, "INSERT INTO t SELECT 9, 1")
	})
}

func (s server) startWorker() {
	s.Worker(func(w worker.Worker) {
		w.RegisterWorkflow(lockingWorkflow)
		w.RegisterActivity(insertRow)
	})
}

func TestUsersWorkflowNestsUnderTheJobsLease(t *testing.T) {
	s := start(t, nil, config.LoadJob{Name: "own", Kind: "fact", Table: "t", Temporal: config.Temporal{Workflow: "lockingWorkflow", TaskQueue: "etl"}})
	s.begin("j", "own")
	// An outsider that waits for the job must not come between it and its own steps.
	held, release := s.Ask("outsider", lockengine.Fact("t"))
	s.startWorker()
	j := s.ends("j", job.Completed)
	<-held
	release()
	var steps []string
	for _, step := range j.Steps {
		steps = append(steps, step.Name)
	}
	assert.Equal(t, []string{"lockingWorkflow", "insertRow", "second"}, steps)
	assert.Equal(t, 1, s.Sum())
	assert.Equal(t, []string{"outsider", "own"}, s.list(s.Admin, joblog.Filter{}))

	s.begin("endless", "own")
	teststack.Eventually(t, "its second step holds", func() bool {
		holders := s.Locks().Holders
		if len(holders) != 2 || holders[1].Step != "second" {
			return false
		}
		j, err := s.Show(t.Context(), s.Admin, holders[1].JobID)
		return err == nil && j.ID == "endless"
	})
	_, err := s.Cancel(t.Context(), s.Admin, "endless")
	require.NoError(t, err)
	assert.Contains(t, s.ends("endless", job.Cancelled).Error.Message, s.Admin.Email)
	s.AwaitFree()
	s.Record("workflow-load", "tablelock/job/j")
	s.Record("cancelled-workflow-load", "tablelock/job/endless")
}

func TestLogShowsJobsThatTablelockDidNotStart(t *testing.T) {
	s := start(t, func(c *config.Config) { c.Areas.Lake = []string{"u"} })
	s.startWorker()
	s.Hold("done", lockengine.Fact("u"))()
	s.Hold("command", lockengine.Dimension("t", "CRM"))
	run, err := s.Env.Temporal.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{ID: "nightly/1", TaskQueue: "etl"}, lockingWorkflow, load.Argument{Job: "endless", Table: "t"})
	require.NoError(t, err)
	var j job.Job
	teststack.Eventually(t, "the workflow waits", func() bool {
		j, _ = s.Show(t.Context(), s.Admin, run.GetRunID())
		return j.Reason != nil && j.Reason.Code == lockengine.HeldByStep
	})
	assert.Equal(t, []string{"workflow", "pending", "nightly/1"}, []string{string(j.Kind), string(j.Status), j.Temporal.WorkflowID})

	lake, editor := s.Person("lake@example.com", access.EditLake), s.Person("editor@example.com", access.EditWarehouse)
	assert.Equal(t, []string{"nightly/1", "command", "done"}, s.list(s.Person("viewer@example.com", access.LocksView), joblog.Filter{Limit: 1}))
	assert.Equal(t, []string{"done"}, s.list(lake, joblog.Filter{}))
	assert.Equal(t, []string{"command"}, s.list(editor, joblog.Filter{Status: job.Running}))
	_, err = s.Show(t.Context(), lake, j.ID)
	require.ErrorIs(t, err, lockengine.Forbidden)
	_, err = s.List(t.Context(), s.Person("nobody@example.com"), joblog.Filter{})
	require.ErrorIs(t, err, lockengine.Forbidden)
	_, err = s.Cancel(t.Context(), editor, j.ID)
	require.ErrorIs(t, err, lockengine.Forbidden)
	_, err = s.Restart(t.Context(), s.Admin, j.ID, "")
	require.ErrorIs(t, err, lockengine.NotRestartable)

	command := s.Locks().Holders[0].JobID
	for _, id := range []string{j.ID, command} {
		_, err = s.Cancel(t.Context(), s.Admin, id)
		require.NoError(t, err)
		s.ends(id, job.Cancelled)
	}
	s.AwaitFree()
	assert.Zero(t, s.Sum())
}

func TestRecordedHistoriesReplay(t *testing.T) {
	t.Parallel()
	replayer := worker.NewWorkflowReplayer()
	load.RegisterWorkflows(replayer)
	changetest.Replay(t, replayer, "sql-load", "cancelled-load", "workflow-load", "cancelled-workflow-load")
}
