package integration

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdk "go.temporal.io/sdk/worker"

	"github.com/tablelock/tablelock/activities"
	le "github.com/tablelock/tablelock/lockengine"
)

// blockedAttempt waits until an activity is held up by the work of an earlier one.
func (r *rig) blockedAttempt() {
	r.t.Helper()
	r.eventually("an activity to wait for the one before", func() bool {
		var message string
		err := r.client.DB.Pool().QueryRow(r.t.Context(), `SELECT blocked->>'message' FROM tablelock.leases WHERE is_attempt AND blocked IS NOT NULL`).Scan(&message)
		return err == nil && strings.Contains(message, "the mutation")
	})
}

func TestAnActivityWaitsForTheMutationOfTheOneBefore(t *testing.T) {
	t.Parallel()
	publish := plan{Request: le.Fact("t"), InWorkflow: true, Steps: []string{"publish"}}
	for name, p := range map[string]plan{
		"in one Hold":         {Request: le.Fact("t"), InWorkflow: true, Steps: []string{"delete", "publish"}},
		"in a nested request": {Request: le.Fact("t"), InWorkflow: true, Steps: []string{"delete"}, Child: &publish},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.table("t", 100)
			r.table("published", 0)
			r.Exec(t, "SYSTEM STOP MERGES t")
			e := r.etl(sdk.Options{})
			e.on("delete", execs("ALTER TABLE t DELETE WHERE k < 50"))
			e.on("publish", execs("INSERT INTO published SELECT * FROM t"))
			run := e.run("load", p)
			r.blockedAttempt()
			r.Exec(t, "SYSTEM START MERGES t")
			require.NoError(t, run.end())
			assert.EqualValues(t, 50, r.rows("published"))
		})
	}
}

func TestParallelActivitiesDoNotWaitForEachOthersMutations(t *testing.T) {
	r := newRig(t)
	r.table("t", 100)
	r.Exec(t, "SYSTEM STOP MERGES t")
	// With one slot, the second starts only when the first has ended.
	e := r.etl(sdk.Options{MaxConcurrentActivityExecutionSize: 1})
	for _, name := range []string{"a", "b"} {
		e.on(name, func(ctx context.Context, lease *activities.Lease) error { return lease.ClickHouse().Exec(ctx, bump) })
	}
	run := e.run("load", plan{Request: le.Fact("t"), InWorkflow: true, Parallel: true, Steps: []string{"a", "b"}})
	r.eventually("both mutations", func() bool { return r.mutations("t") == 2 })
	r.Exec(t, "SYSTEM START MERGES t")
	require.NoError(t, run.end())
}
