package integration

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	sdk "go.temporal.io/sdk/worker"

	"github.com/tablelock/tablelock/activities"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	le "github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// bothForms runs a test with activities.Hold and with workflows.Hold.
func bothForms(t *testing.T, test func(t *testing.T, r *rig, p plan)) {
	t.Helper()
	t.Parallel()
	for name, inWorkflow := range map[string]bool{"activity": false, "workflow": true} {
		t.Run(name, func(t *testing.T) {
			test(t, newRig(t), plan{Request: le.Fact("t"), InWorkflow: inWorkflow, Steps: []string{"step"}})
		})
	}
}

func TestStepsTakeTurnsAtReadModifyWrite(t *testing.T) {
	bothForms(t, func(t *testing.T, r *rig, p plan) {
		r.table("t", 1)
		e := r.etl(sdk.Options{})
		e.on("step", func(ctx context.Context, lease *activities.Lease) error {
			var last uint64
			if err := lease.ClickHouse().QueryRow(ctx, "SELECT max(v) FROM t").Scan(&last); err != nil {
				return err
			}
			return lease.ClickHouse().Exec(ctx, "INSERT INTO t VALUES (?, ?, ?)", lease.Token("t"), lease.Fence(), last+1)
		})
		var runs []loadRun
		for i := range 8 {
			runs = append(runs, e.run(fmt.Sprint("load-", i), p))
		}
		for _, run := range runs {
			require.NoError(t, run.end())
		}
		assert.EqualValues(t, 8, r.Count(t, "SELECT uniqExact(v) FROM t WHERE k = v AND source = 'session'"))
		r.idle()
	})
}

func TestEveryWayOutOfAStepReleases(t *testing.T) {
	bothForms(t, func(t *testing.T, r *rig, p plan) {
		e := r.etl(sdk.Options{})
		p.Attempts = 1
		e.on("step", func(context.Context, *activities.Lease) error { return errors.New("bad row") })
		require.ErrorContains(t, e.run("fails", p).end(), "bad row")
		r.idle()
		e.on("step", func(context.Context, *activities.Lease) error { panic("out of range") })
		require.ErrorContains(t, e.run("panics", p).end(), "out of range")
		r.idle()

		r.table("t", 0)
		entered, _ := e.blocks("step")
		for name, stop := range map[string]func(id string) error{
			"cancelled":  func(id string) error { return r.Temporal.CancelWorkflow(t.Context(), id, "") },
			"terminated": func(id string) error { return r.Temporal.TerminateWorkflow(t.Context(), id, "", "test") },
		} {
			holder := e.run(name, p)
			lease := receive(t, entered, "the step")
			r.runInBackground(lease.ClickHouse(), lease.ID(), endless("t"))
			waiter := e.run(name+" while waiting", p)
			waiter.waiter()
			require.NoError(t, stop(waiter.GetID()))
			r.eventually("the waiter to leave", func() bool { return len(r.list().Waiters) == 0 })
			next := r.start("next", le.Fact("t"))
			require.NoError(t, stop(holder.GetID()))
			next.held()
			assert.Zero(t, r.statements(lease.ID()))
			next.finish()
			r.idle()
		}
	})
}

func TestABadOrBusyRequestFailsAtOnceWithoutRetry(t *testing.T) {
	bothForms(t, func(t *testing.T, r *rig, p plan) {
		e := r.etl(sdk.Options{})
		r.hold("owner", le.Fact("t"))
		for i, c := range []struct {
			request le.Request
			code    le.Code
		}{{le.Fact("a.b.c"), le.Invalid}, {le.Dimension("t", ""), le.Invalid}, {le.Fact("t").TryOnce(), le.Busy}} {
			p.Request = c.request
			requireCode(t, c.code, e.run(fmt.Sprint(i), p).end())
		}
		assert.Empty(t, r.list().Waiters)
	})
}

func TestWaitersLeaveTheActivitySlotToOthers(t *testing.T) {
	bothForms(t, func(t *testing.T, r *rig, p plan) {
		e := r.etl(sdk.Options{MaxConcurrentActivityExecutionSize: 1, MaxConcurrentActivityTaskPollers: 1})
		var working, most atomic.Int32
		e.on("step", func(ctx context.Context, lease *activities.Lease) error {
			most.Store(max(most.Load(), working.Add(1)))
			defer working.Add(-1)
			return lease.ClickHouse().Exec(ctx, "SELECT sleep(0.1)")
		})
		owner := r.hold("owner", le.Fact("t"))
		p.Attempts = 1
		var runs []loadRun
		for i := range 6 {
			p.Request = le.Dimension("t", fmt.Sprint(i))
			runs = append(runs, e.run(fmt.Sprint("waiter-", i), p))
			runs[i].waiter()
		}
		p.Request = le.Fact("other")
		require.NoError(t, e.run("unrelated", p).end())

		// All six are granted together, and still run within the worker's limit, plus its one poll.
		owner.finish()
		for _, run := range runs {
			require.NoError(t, run.end())
		}
		assert.LessOrEqual(t, most.Load(), int32(2))
	})
}

func TestAWaitingStepShowsItsReasonInTemporal(t *testing.T) {
	bothForms(t, func(t *testing.T, r *rig, p plan) {
		r.hold("owner", le.Fact("t"))
		run := r.etl(sdk.Options{}).run("waiter", p)
		message := run.waiter().Reason.Message
		r.eventually("the reason in the heartbeat", func() bool {
			described, err := r.Temporal.DescribeWorkflow(t.Context(), "waiter", "")
			require.NoError(t, err)
			payloads := described.RawResponse.GetPendingActivities()[0].GetHeartbeatDetails().GetPayloads()
			return len(payloads) == 1 && strings.Contains(string(payloads[0].GetData()), message)
		})
	})
}

func TestAStepKeepsItsOwnHeartbeatDetails(t *testing.T) {
	r := newRig(t)
	e := r.etl(sdk.Options{})
	failNow, seen := make(chan struct{}), make(chan string, 3)
	e.on("step", func(ctx context.Context, lease *activities.Lease) error {
		checkpoint := "none"
		if activity.HasHeartbeatDetails(ctx) {
			if err := activity.GetHeartbeatDetails(ctx, &checkpoint); err != nil {
				checkpoint = err.Error()
			}
		}
		seen <- checkpoint
		if lease.Attempt() == 3 {
			return nil
		}
		if lease.Attempt() == 2 {
			<-failNow
			return errors.New("again, with no heartbeat of its own")
		}
		activity.RecordHeartbeat(ctx, "row 500")
		return errors.New("again")
	})
	owner := r.hold("owner", le.Fact("t"))
	run := e.run("load", plan{Request: le.Fact("t"), Steps: []string{"step"}})
	run.waiter()
	owner.finish()
	assert.Equal(t, "none", receive(t, seen, "attempt 1"))
	assert.Equal(t, "row 500", receive(t, seen, "attempt 2"))
	between := r.start("between", le.Fact("t"))
	close(failNow)
	between.held()
	run.waiter()
	between.finish()
	assert.Equal(t, "row 500", receive(t, seen, "attempt 3"))
	require.NoError(t, run.end())
}

func TestAHolderThatComputesWithoutYieldingIsNeverStale(t *testing.T) {
	// Not parallel: it needs its heartbeats on time, and takes a core from the others.
	r := rigOn(t, teststack.New(t), func(r *rig) { r.config.Timing.StaleAfter, r.config.Timing.TakeoverAfter = 3*time.Second, 3*time.Second })
	e := r.etl(sdk.Options{})
	e.on("step", func(ctx context.Context, lease *activities.Lease) error {
		for began := time.Now(); time.Since(began) < 3*r.config.Timing.StaleAfter; {
			// The empty loop is the test.
		}
		return lease.ClickHouse().Exec(ctx, "SELECT 1")
	})
	require.NoError(t, e.run("busy", plan{Request: le.Fact("t"), Steps: []string{"step"}, Attempts: 1, Heartbeat: 5 * time.Second}).end())
	assert.Empty(t, r.audited())
}

func TestAbortEndsTheJobWithNoRetry(t *testing.T) {
	bothForms(t, func(t *testing.T, r *rig, p plan) {
		e := r.etl(sdk.Options{})
		entered, _ := e.blocks("step")
		run := e.runWith(client.StartWorkflowOptions{ID: "load", RetryPolicy: &temporal.RetryPolicy{InitialInterval: time.Millisecond}}, p)
		receive(t, entered, "the step")
		holders := r.list().Holders
		require.Len(t, holders, 1)
		r.abort(holders[0].ID, admin.Released)
		err := run.end()
		requireCode(t, le.Aborted, err)
		require.ErrorContains(t, err, "aborted by ops@example.com: wrong file")
		assert.Empty(t, entered)
		r.idle()
	})
}

// die makes a step's lease look abandoned, while its worker lives on to take the retry.
func (r *rig) die(lease *activities.Lease) {
	r.sql(`UPDATE tablelock.leases SET stale_after = '0', takeover_after = '0' WHERE id = $1`, lease.ID())
}

func TestTheThirdInterruptionFailsAStep(t *testing.T) {
	bothForms(t, func(t *testing.T, r *rig, p plan) {
		e := r.etl(sdk.Options{})
		entered, frozen := make(chan *activities.Lease), make(chan struct{})
		defer close(frozen)
		e.on("step", func(_ context.Context, lease *activities.Lease) error {
			entered <- lease
			<-frozen
			return nil
		})
		run := e.run("load", p)
		for attempt := 1; attempt <= 3; attempt++ {
			lease := receive(t, entered, "the step")
			assert.Equal(t, attempt, lease.Attempt())
			r.die(lease)
		}
		err := run.end()
		requireCode(t, le.Interrupted, err)
		require.ErrorContains(t, err, "died three times")

		p.Request = p.Request.WithoutRerun()
		run = e.run("once", p)
		r.die(receive(t, entered, "the step"))
		err = run.end()
		requireCode(t, le.Interrupted, err)
		require.ErrorContains(t, err, "opted out")
		r.idle()
	})
}

func TestReleaseNowRetriesAStaleStep(t *testing.T) {
	bothForms(t, func(t *testing.T, r *rig, p plan) {
		e := r.etl(sdk.Options{})
		entered, results := e.blocks("step")
		run := e.run("load", p)
		first := receive(t, entered, "the first try")
		holder := r.list().Holders[0].ID
		_, err := r.server.ReleaseNow(t.Context(), operator, holder, "")
		requireCode(t, le.HolderAlive, err)

		r.sql(`UPDATE tablelock.leases SET stale_after = '0' WHERE id = $1`, first.ID())
		assert.True(t, r.list().Holders[0].CanRelease())
		result, err := r.server.ReleaseNow(t.Context(), operator, holder, "")
		require.NoError(t, err)
		assert.Equal(t, admin.Released, result.Outcome)
		assert.Equal(t, 2, receive(t, entered, "the retry").Attempt())
		r.eventually("the first try to be refused", func() bool { return first.ClickHouse().Exec(t.Context(), "SELECT 1") != nil })
		results <- nil
		results <- nil // The first try may take one.
		require.NoError(t, run.end())
	})
}

func TestARetryStartsOnlyWhenTheTryBeforeItIsQuiet(t *testing.T) {
	bothForms(t, func(t *testing.T, r *rig, p plan) {
		r.table("t", 10)
		r.Exec(t, "SYSTEM STOP MERGES t")
		e := r.etl(sdk.Options{})
		entered, results := e.blocks("step")
		// Shared, so that it is not the queue that holds the retry back.
		p.Request = le.Metadata("t")
		run := e.run("load", p)
		first := receive(t, entered, "the first try")
		require.NoError(t, first.ClickHouse().Exec(t.Context(), bump))
		results <- errors.New("again")
		r.releasing(first.ID(), lease.WaitMutation, "")
		r.eventually("the retry to be held back", func() bool {
			leases, err := r.client.DB.OfJob(t.Context(), run.GetRunID())
			require.NoError(t, err)
			return leases[len(leases)-1].Blocked != nil
		})
		assert.Empty(t, entered)
		r.Exec(t, "SYSTEM START MERGES t")
		assert.Equal(t, 2, receive(t, entered, "the retry").Attempt())
		assert.Zero(t, r.mutations("t"))
		require.Error(t, first.ClickHouse().Exec(t.Context(), "SELECT 1"))
		results <- nil
		require.NoError(t, run.end())
	})
}

func TestParallelActivitiesShareAWorkflowsLockButNotAnActivitys(t *testing.T) {
	r := newRig(t)
	e := r.etl(sdk.Options{})
	entered, results := e.blocks("step")
	p := plan{Request: le.Fact("t"), InWorkflow: true, Steps: []string{"step", "step"}, Parallel: true}
	run := e.run("together", p)
	assert.Equal(t, receive(t, entered, "one").Token("t"), receive(t, entered, "the other").Token("t"))
	results <- nil
	results <- nil
	require.NoError(t, run.end())

	p.InWorkflow = false
	run = e.run("in turn", p)
	receive(t, entered, "one")
	run.waiter()
	results <- nil
	results <- nil
	require.NoError(t, run.end())
}

func TestCalledWorkflowsAndActivitiesMakeNestedRequests(t *testing.T) {
	r := newRig(t)
	e := r.etl(sdk.Options{})
	entered, results := e.blocks("first")
	e.on("nests", func(ctx context.Context, _ *activities.Lease) error {
		return activities.Hold(ctx, le.Read("t").TryOnce(), func(ctx context.Context, _ *activities.Lease) error {
			return e.plugin.Hold(ctx, "plain Go", le.Fact("t").TryOnce(), func(context.Context, *activities.Lease) error { return nil })
		})
	})
	child := plan{Request: le.Dimension("t", "CRM").TryOnce(), InWorkflow: true, Steps: []string{"nests"},
		Child: &plan{Request: le.Fact("t").TryOnce(), Steps: []string{"nests"}}}
	run := e.run("parent", plan{Request: le.Fact("t"), InWorkflow: true, Steps: []string{"first", "nests"}, Child: &child})
	receive(t, entered, "the first step")
	outsider := r.start("outsider", le.Fact("t"))
	results <- nil
	require.NoError(t, run.end())
	outsider.held()
}

func TestAWorkflowKeepsItsLockAndItsPlaceWhenItsWorkerRestarts(t *testing.T) {
	r := newRig(t)
	options := sdk.Options{WorkerStopTimeout: 3 * time.Second, StickyScheduleToStartTimeout: time.Second}
	e := r.etl(options)
	entered, results := e.blocks("step")
	p := plan{Request: le.Fact("t"), InWorkflow: true, Steps: []string{"step"}, Heartbeat: 10 * time.Second}
	holder := e.run("holder", p)
	token := receive(t, entered, "the step").Token("t")
	waiter := e.run("waiter", p)
	waiter.waiter()
	later := r.start("later", le.Fact("t"))

	e.stop()
	e.started(options)
	for i, run := range []loadRun{holder, waiter} {
		assert.Equal(t, token+uint64(i), receive(t, entered, "the step").Token("t"))
		results <- nil
		require.NoError(t, run.end())
	}
	later.held()
	assert.Empty(t, r.audited())
}
