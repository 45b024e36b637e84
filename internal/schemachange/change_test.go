package schemachange_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/worker"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/joblog"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/changetest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// increment shows how often it was applied: the sum of v rises by 3 each time.
const increment = "ALTER TABLE t UPDATE v = v + 1 WHERE 1"

type server struct {
	*changetest.Server
	*schemachange.Service
	t *testing.T
}

func start(t *testing.T, configure func(*config.Config)) server {
	t.Parallel()
	return wrap(t, changetest.Start(t, configure))
}

func wrap(t *testing.T, s *changetest.Server) server { return server{s, s.Service.Changes, t} }

func (s server) submit(sql string) (change.Change, error) {
	return s.Submit(changetest.Context(s.t), s.Admin, schemachange.Submission{SQL: sql})
}

func (s server) mustApply(sql string) change.Change {
	s.t.Helper()
	c, err := s.submit(sql)
	require.NoError(s.t, err, sql)
	if c.Status == change.Running {
		c = s.ending(c.ID)
	}
	require.Equal(s.t, change.Applied, c.Status, "%s: %v", sql, c.Error)
	return c
}

func (s server) offer(id, sql string) *schemachange.BusyError {
	s.t.Helper()
	_, err := s.Submit(s.t.Context(), s.Admin, schemachange.Submission{ID: id, SQL: sql})
	busy, ok := errors.AsType[*schemachange.BusyError](err)
	require.True(s.t, ok, "%v", err)
	return busy
}

func (s server) queue(p access.Principal, id, sql string) change.Change {
	s.t.Helper()
	c, err := s.Submit(s.t.Context(), p, schemachange.Submission{ID: id, SQL: sql, Options: schemachange.Options{Queue: true}})
	require.NoError(s.t, err)
	require.Equal(s.t, change.Queued, c.Status, "%v", c.Error)
	return c
}

// begin submits without waiting for the answer.
func (s server) begin(id, sql string) {
	var submitting sync.WaitGroup
	s.t.Cleanup(submitting.Wait)
	submitting.Go(func() { _, _ = s.Submit(s.t.Context(), s.Admin, schemachange.Submission{ID: id, SQL: sql}) })
}

func (s server) reach(id string, status change.Status) (c change.Change) {
	s.t.Helper()
	teststack.Eventually(s.t, fmt.Sprintf("%s is %s", id, status), func() bool {
		c, _ = s.Show(s.t.Context(), s.Admin, id)
		require.False(s.t, c.Status != "" && c.Status.Ended() && c.Status != status, "%s: %v", c.Status, c.Error)
		return c.Status == status
	})
	return c
}

func (s server) ending(id string) change.Change {
	s.t.Helper()
	c, err := s.Wait(changetest.Context(s.t), s.Admin, id)
	require.NoError(s.t, err)
	require.True(s.t, c.Status.Ended(), "it is %s: %v", c.Status, c.Reason)
	return c
}

func unfinishedMutations(t *testing.T, env *teststack.Env) int {
	return int(env.Count(t, "SELECT count() FROM system.mutations WHERE database = currentDatabase() AND NOT is_done"))
}

func (s server) awaitMutation() {
	teststack.Eventually(s.t, "a mutation is under way", func() bool { return unfinishedMutations(s.t, s.Env) == 1 })
}

func TestEverySortOfChangeIsAppliedToAFreeTable(t *testing.T) {
	s := start(t, nil)
	statements := []string{
		increment,
		"ALTER TABLE t ADD COLUMN note String DEFAULT 'a;b?', ADD INDEX i v TYPE minmax",
		"ALTER TABLE t COMMENT COLUMN note 'x'",
		"ALTER TABLE t MODIFY SETTING merge_max_block_size = 100",
		"ALTER TABLE t DROP COLUMN note",
		"ALTER TABLE t DROP INDEX i",
		"OPTIMIZE TABLE t FINAL",
		"DELETE FROM t WHERE k = 0",
		"CREATE TABLE w AS t",
		"CREATE MATERIALIZED VIEW m TO w AS SELECT * FROM u",
		"INSERT INTO u SELECT * FROM t",
		"INSERT INTO u FORMAT CSV 7,5",
		"CREATE OR REPLACE VIEW plain AS SELECT * FROM t",
		"CREATE DICTIONARY d (k UInt64) PRIMARY KEY k SOURCE(NULL()) LAYOUT(FLAT()) LIFETIME(0)",
		"TRUNCATE t",
		"ALTER TABLE w MOVE PARTITION tuple() TO TABLE t",
		"DROP VIEW m",
		"EXCHANGE TABLES w AND u",
		"DROP TABLE u",
	}
	for _, sql := range statements {
		assert.Empty(t, s.mustApply(sql).Job)
	}
	assert.Equal(t, 7, s.Sum())
	assert.EqualValues(t, 3, s.Env.Count(t, "SELECT count() FROM w"))
	jobs, err := s.Server.Service.Jobs.List(t.Context(), s.Admin, joblog.Filter{})
	require.NoError(t, err)
	assert.Len(t, jobs.Jobs, len(statements), "the job log lists each change once")
}

func TestBadInputIsRefusedBeforeAnyLock(t *testing.T) {
	s := start(t, func(c *config.Config) { c.Areas.Lake = []string{"u"} })
	s.Env.Exec(t, "CREATE MATERIALIZED VIEW m TO t AS SELECT * FROM u")
	lake := s.Person("lake@example.com", access.EditLake)
	for sql, code := range map[string]lockengine.Code{
		"ALTER TABLE u ADD": lockengine.InvalidSQL, "SELECT 1": lockengine.UnsupportedStatement, "TRUNCATE u; TRUNCATE u": lockengine.UnsupportedStatement,
		"TRUNCATE t": lockengine.Forbidden, "DELETE FROM u WHERE k IN (SELECT k FROM t)": lockengine.Forbidden,
		"INSERT INTO u VALUES (1, 1)": lockengine.Forbidden, "GRANT SELECT ON u TO analyst": lockengine.Forbidden,
	} {
		_, err := s.Submit(t.Context(), lake, schemachange.Submission{SQL: sql})
		require.ErrorIs(t, err, code, sql)
		_, err = s.DryRun(t.Context(), lake, "", sql)
		require.ErrorIs(t, err, code, sql)
	}
	_, err := s.Submit(t.Context(), s.Person("viewer@example.com", access.LocksManage), schemachange.Submission{SQL: "TRUNCATE u"})
	require.ErrorIs(t, err, lockengine.Forbidden)
	_, err = s.Submit(t.Context(), lake, schemachange.Submission{ID: "a/b", SQL: "TRUNCATE u"})
	require.ErrorIs(t, err, lockengine.Invalid)
	leases, err := s.Server.Service.Holder.DB.History(t.Context(), postgres.HistoryFilter{To: time.Now().Add(time.Hour), Limit: 1})
	require.NoError(t, err)
	assert.Empty(t, leases)

	c, err := s.Submit(t.Context(), lake, schemachange.Submission{SQL: "ALTER TABLE u ADD COLUMN x Int8"})
	require.NoError(t, err)
	assert.Equal(t, change.Applied, c.Status, "a view's target matters only to rows")
}

func TestBusyTableBringsAnOfferThatQueuesOneJob(t *testing.T) {
	s := start(t, func(c *config.Config) { c.Timing.LongWait = time.Millisecond })
	release := s.Hold("nightly", lockengine.Fact("t"))

	preview, err := s.DryRun(t.Context(), s.Admin, "", "TRUNCATE t")
	require.NoError(t, err)
	assert.True(t, preview.CanQueue)
	assert.Equal(t, lockengine.Exclusive, preview.Resources[0].Mode)
	assert.Equal(t, lockengine.HeldByStep, preview.WaitsFor[0].Code)

	busy := s.offer("c", "TRUNCATE t")
	assert.Equal(t, lockengine.Busy, busy.Err.Code)
	assert.Equal(t, s.Table("t"), busy.Err.Table)
	assert.Contains(t, busy.Err.Reason.Message, "nightly")
	assert.Contains(t, busy.Error(), "tablelock change accept c")
	assert.Equal(t, busy, s.offer("c", "TRUNCATE t"), "submitting twice gives the same offer")
	assert.Empty(t, s.Locks().Waiters, "an offer holds no place")
	_, err = s.Submit(t.Context(), s.Admin, schemachange.Submission{ID: "c", SQL: "TRUNCATE u"})
	require.ErrorIs(t, err, lockengine.Conflict)

	for _, call := range []string{"accept", "accept", "decline"} {
		c, err := s.Accept(t.Context(), s.Admin, "c", time.Time{})
		if call == "decline" {
			c, err = s.Decline(t.Context(), s.Admin, "c")
		}
		require.NoError(t, err)
		assert.Equal(t, change.Queued, c.Status, call)
		assert.Equal(t, lockengine.HeldByStep, c.Reason.Code)
		assert.Len(t, s.Locks().Waiters, 1)
	}
	assert.True(t, s.reach("c", change.Queued).LongWait)
	j, err := s.Server.Service.Jobs.Show(t.Context(), s.Admin, "c")
	require.NoError(t, err)
	assert.Equal(t, job.Pending, j.Status)
	assert.Equal(t, "schema change", j.Scope)
	assert.Len(t, j.Steps, 1)

	s.Env.Exec(t, "INSERT INTO t VALUES (9, 9)")
	release()
	assert.Equal(t, change.Applied, s.ending("c").Status)
	assert.Zero(t, s.Env.Count(t, "SELECT count() FROM t"), "no snapshot is taken")
	_, err = s.Cancel(t.Context(), s.Admin, "c")
	require.ErrorIs(t, err, lockengine.AlreadyEnded)
	assert.Contains(t, err.Error(), "applied")
	_, err = s.Server.Service.Jobs.Restart(t.Context(), s.Admin, "c", "")
	require.ErrorIs(t, err, lockengine.NotRestartable)
	s.AwaitFree()
	s.Record("offered-accepted-applied", schemachange.WorkflowPrefix+"c")
}

func TestSomeChangesGetNoOffer(t *testing.T) {
	s := start(t, func(c *config.Config) { c.Workflows = []config.Workflow{{Name: "sales", Tables: []string{"t"}}} })
	s.Hold("nightly", lockengine.Fact("u"))
	for sql, code := range map[string]lockengine.Code{
		"EXCHANGE TABLES t AND u": lockengine.Busy, "INSERT INTO t SELECT * FROM u": lockengine.Busy,
		"GRANT SELECT ON u TO analyst": lockengine.Busy, "TRUNCATE u": lockengine.NoWorkflow,
	} {
		id := fmt.Sprint("c", len(sql))
		busy := s.offer(id, sql)
		assert.Nil(t, busy.Offer, sql)
		assert.Equal(t, code, busy.Err.Code, sql)
		assert.Equal(t, s.Table("u"), busy.Err.Table, sql)
		_, err := s.Accept(t.Context(), s.Admin, id, time.Time{})
		require.ErrorIs(t, err, code)
	}
	assert.EqualValues(t, 3, s.Env.Count(t, "SELECT count() FROM t"))
	s.Hold("other", lockengine.Fact("t"))
}

func TestCommentsAndOptimizeShareTheTable(t *testing.T) {
	s := start(t, nil)
	s.Hold("crm", lockengine.Dimension("t", "CRM"))
	s.mustApply("ALTER TABLE t MODIFY COMMENT 'x'")
	c, err := s.Submit(t.Context(), s.Admin, schemachange.Submission{SQL: "OPTIMIZE TABLE t FINAL", Maintenance: true})
	require.NoError(t, err)
	assert.Equal(t, change.Applied, c.Status)
	leases, err := s.Server.Service.Holder.DB.History(t.Context(), postgres.HistoryFilter{To: time.Now().Add(time.Hour), Limit: 1})
	require.NoError(t, err)
	assert.Equal(t, "an OPTIMIZE from the maintenance page", leases[0].String())
	assert.NotNil(t, s.offer("c", "ALTER TABLE t ADD COLUMN x Int8").Offer)
}

func TestOfferExpiresOnItsTimerOrIsDeclined(t *testing.T) {
	s := start(t, func(c *config.Config) { c.Timing.OfferTTL = 5 * time.Second })
	s.Hold("nightly", lockengine.Fact("t"))
	expires := s.offer("late", increment).Offer.ExpiresAt
	require.NotNil(t, s.offer("declined", increment).Offer)
	c, err := s.Decline(t.Context(), s.Admin, "declined")
	require.NoError(t, err)
	assert.Contains(t, []change.Status{change.Declined, change.Expired}, c.Status)
	s.reach("late", change.Expired)
	_, err = s.Accept(t.Context(), s.Admin, "late", time.Time{})
	require.ErrorIs(t, err, lockengine.OfferExpired)
	assert.Contains(t, err.Error(), "late")
	assert.Contains(t, err.Error(), expires.UTC().Format(time.DateTime))
	s.Record("offered-expired", schemachange.WorkflowPrefix+"late")
}

func TestQueuedChangePassesASteadyStreamOfLoads(t *testing.T) {
	s := start(t, nil)
	release := s.Hold("load", lockengine.Dimension("t", "first"))
	s.queue(s.Admin, "c", increment)
	// Each of these could run beside the holder and beside the others, so without a line the table would never be free.
	var grants []<-chan struct{}
	for i := range 5 {
		held, _ := s.Ask("load", lockengine.Dimension("t", fmt.Sprint("source", i)))
		grants = append(grants, held)
	}
	teststack.Eventually(t, "the loads are behind the change", func() bool {
		behind := 0
		for _, w := range s.Locks().Waiters {
			if w.Reason.Code == lockengine.BehindChange {
				behind++
			}
		}
		return behind == len(grants)
	})
	release()
	for _, held := range grants {
		select {
		case <-held:
			assert.Equal(t, 3, s.Sum(), "a later load started before the change was applied")
		case <-changetest.Context(t).Done():
			t.Fatal("a load never started")
		}
	}
}

func TestRightsAreThoseAtExecution(t *testing.T) {
	s := start(t, nil)
	editor := s.Person("editor@example.com", access.EditWarehouse)
	release := s.Hold("nightly", lockengine.Fact("t"))
	s.queue(editor, "c", increment)
	_, err := s.Server.Service.Directory.SetRoles(t.Context(), s.Admin, editor.Email, nil)
	require.NoError(t, err)
	release()
	c := s.ending("c")
	assert.Equal(t, change.Failed, c.Status)
	assert.Equal(t, lockengine.Forbidden, c.Error.Code)
	s.AwaitFree()
	assert.Zero(t, s.Sum())
}

func TestWaysToCancelAWaitingChange(t *testing.T) {
	s := start(t, nil)
	owner, other := s.Person("owner@example.com", access.EditWarehouse), s.Person("other@example.com", access.EditWarehouse)
	manager := s.Person("manager@example.com", access.LocksManage)
	release := s.Hold("nightly", lockengine.Fact("t"))
	ways := map[string]func(id string) error{
		"owner":   func(id string) error { _, err := s.Cancel(t.Context(), owner, id); return err },
		"manager": func(id string) error { _, err := s.Cancel(t.Context(), manager, id); return err },
		"job":     func(id string) error { _, err := s.Server.Service.Jobs.Cancel(t.Context(), owner, id); return err },
		"temporal": func(id string) error {
			return s.Env.Temporal.CancelWorkflow(t.Context(), schemachange.WorkflowPrefix+id, "")
		},
		"terminated": func(id string) error {
			return s.Env.Temporal.TerminateWorkflow(t.Context(), schemachange.WorkflowPrefix+id, "", "test")
		},
	}
	for id, cancel := range ways {
		s.queue(owner, id, increment)
		_, err := s.Cancel(t.Context(), other, id)
		require.ErrorIs(t, err, lockengine.Forbidden)
		_, err = s.Show(t.Context(), other, id)
		require.ErrorIs(t, err, lockengine.Forbidden)
		require.NoError(t, cancel(id), id)
		assert.Equal(t, change.Cancelled, s.ending(id).Status, id)
	}
	require.NotNil(t, s.offer("deadline", increment).Offer)
	_, err := s.Accept(t.Context(), s.Admin, "deadline", time.Now().Add(-time.Second))
	require.ErrorIs(t, err, lockengine.Invalid)
	_, err = s.Accept(t.Context(), s.Admin, "deadline", time.Now().Add(2*time.Second))
	require.NoError(t, err)
	assert.Contains(t, s.reach("deadline", change.Cancelled).Error.Message, "deadline")

	release()
	s.AwaitFree()
	assert.Zero(t, s.Sum())
	for p, want := range map[*access.Principal]int{&other: 0, &owner: 5, &manager: 6} {
		first, err := s.List(t.Context(), *p, schemachange.Filter{Table: "t", Status: change.Cancelled, Limit: 4})
		require.NoError(t, err)
		listed := first.Changes
		if first.Next != "" {
			second, err := s.List(t.Context(), *p, schemachange.Filter{Cursor: first.Next})
			require.NoError(t, err)
			listed = append(listed, second.Changes...)
		}
		assert.Len(t, listed, want, p.Email)
	}
	s.Record("queued-cancelled", schemachange.WorkflowPrefix+"temporal")
	s.Record("after-termination", schemachange.WorkflowPrefix+"terminated")
}

func TestAcceptCancelAndExpiryRaceToOneOutcome(t *testing.T) {
	const rounds = 12
	s := start(t, func(c *config.Config) { c.Timing.OfferTTL = 2 * time.Second })
	release := s.Hold("nightly", lockengine.Fact("t"))
	var racing sync.WaitGroup
	var accepted, cancelled [rounds]bool
	for i := range rounds {
		racing.Go(func() {
			id := fmt.Sprint("c", i)
			_, err := s.Submit(t.Context(), s.Admin, schemachange.Submission{ID: id, SQL: fmt.Sprintf("ALTER TABLE t UPDATE v = v + %d WHERE k = 0", 1<<i)})
			if busy, ok := errors.AsType[*schemachange.BusyError](err); ok {
				time.Sleep(time.Until(busy.Offer.ExpiresAt) + time.Duration(i-8)*5*time.Millisecond)
			}
			racing.Go(func() { _, err := s.Accept(t.Context(), s.Admin, id, time.Time{}); accepted[i] = err == nil })
			if i%2 == 0 {
				racing.Go(func() { _, err := s.Cancel(t.Context(), s.Admin, id); cancelled[i] = err == nil })
			}
		})
	}
	racing.Wait()
	release()
	sum, endings := 0, 0
	for i := range rounds {
		want := change.Expired
		if cancelled[i] {
			want, endings = change.Cancelled, endings+1
		} else if accepted[i] {
			want, sum, endings = change.Applied, sum+1<<i, endings+1
		}
		s.reach(fmt.Sprint("c", i), want)
	}
	s.AwaitFree()
	assert.Equal(t, sum, s.Sum())
	latest, err := s.Server.Service.LatestEvent(t.Context(), s.Admin)
	require.NoError(t, err)
	assert.EqualValues(t, endings, latest)
}

func TestCancelRacesTheStart(t *testing.T) {
	s := start(t, nil)
	applied := 0
	for i := range 5 {
		id := fmt.Sprint("c", i)
		release := s.Hold("nightly", lockengine.Fact("t"))
		s.queue(s.Admin, id, increment)
		release()
		time.Sleep(time.Duration(i*i) * 8 * time.Millisecond)
		want := change.Cancelled
		if _, err := s.Cancel(t.Context(), s.Admin, id); err != nil {
			require.Contains(t, []lockengine.Code{lockengine.AlreadyRunning, lockengine.AlreadyEnded}, lockengine.CodeOf(err))
			want, applied = change.Applied, applied+1
		}
		require.Equal(t, want, s.ending(id).Status)
	}
	s.AwaitFree()
	assert.Equal(t, 3*applied, s.Sum())
}

func TestRecordedHistoriesReplay(t *testing.T) {
	t.Parallel()
	replayer := worker.NewWorkflowReplayer()
	schemachange.RegisterWorkflows(replayer)
	changetest.Replay(t, replayer, "offered-accepted-applied", "offered-expired", "queued-cancelled", "after-termination", "aborted", "failed", "failure-alerts", "upload")
}
