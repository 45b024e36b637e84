package integration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/lease/recovery"
	le "github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestAppendsPassEveryoneButAHolderOfTheWholeTable(t *testing.T) {
	r := newRig(t)
	r.table("t", 1)
	reader := r.hold("reader", le.Read("t"))
	change := r.start("change", le.SchemaChange("t"))
	change.waits(le.HeldByStep)
	first := r.hold("first", le.Append("t"))
	first.exec("INSERT INTO t VALUES (1, 'CRM', 0)")

	reader.finish()
	receive(t, first.held().Wanted(), "the append to be wanted")
	r.eventually("the change to name the append", func() bool { return change.waits(le.HeldByStep).Lease == first.id })
	first.finish()
	change.held()
	second := r.start("second", le.Append("t"))
	assert.Equal(t, change.id, second.waits(le.HeldByChange).Lease)
	requireCode(t, le.Busy, r.start("once", le.Append("t").TryOnce()).end())

	// The append that waited goes before the next holder.
	next := r.start("next", le.Fact("t"))
	change.finish()
	assert.Greater(t, second.token(), first.token())
	assert.Nil(t, next.holding.Load())
	second.finish()
	next.finish()
	r.idle()
}

func TestAppendsGoOnWhileOnlyAHoldersMutationRemains(t *testing.T) {
	r := newRig(t)
	r.table("t", 10)
	r.Exec(t, "SYSTEM STOP MERGES t")
	change := r.hold("change", le.SchemaChange("t"))
	change.exec(bump)
	writer := r.start("writer", le.Append("t"))
	writer.waits(le.HeldByChange)
	r.client.OpenGatesOnceMutating(t.Context(), change.held())
	writer.finish()
	r.ended(writer.id)

	change.finish()
	r.releasing(change.id, lease.WaitMutation, "")
	r.hold("later", le.Append("t")).finish()
	r.Exec(t, "SYSTEM START MERGES t")
	r.idle()

	// A load says nothing of its own. Its release finds that only the mutation remains.
	r.Exec(t, "SYSTEM STOP MERGES t")
	load := r.hold("load", le.Fact("t"))
	load.exec(bump)
	load.result <- nil
	r.hold("beside", le.Append("t")).finish()
	assert.Equal(t, lease.Releasing, r.lease(load.id).State)
}

func TestASlowAppendDelaysAHolderButNotOtherAppends(t *testing.T) {
	r := newRig(t)
	slow := r.hold("slow", le.Append("t"))
	once := r.start("once", le.Fact("t").TryOnce())
	requireCode(t, le.Busy, once.end())
	l := r.lease(once.id)
	assert.GreaterOrEqual(t, l.EndedAt.Sub(l.RequestedAt), 3*time.Second)
	assert.Contains(t, once.err.Error(), "job slow, step load is still appending")

	mutation := le.SchemaChange("t")
	mutation.BesideAppends = true
	r.hold("mutation", mutation).finish()

	load := r.start("load", le.Fact("t"))
	load.waits(le.HeldByStep)
	r.hold("other", le.Append("t")).finish()
	assert.Nil(t, load.holding.Load())
	slow.finish()
	load.finish()
}

func TestAWaitAtAGateCanBeADeadlock(t *testing.T) {
	r := newRig(t)
	a, b := r.hold("a", le.Fact("t")), r.hold("b", le.Fact("u"))
	older := a.nest(le.Append("u"))
	older.waits(le.HeldByStep)
	requireCode(t, le.Deadlock, b.nest(le.Append("t")).end())
	b.finish()
	older.finish()
	a.finish()

	// One who merely waits at the gate gives its table back.
	appender := r.hold("appender", le.Append("t"))
	both := r.start("both", le.Fact("t", "u"))
	both.waits(le.HeldByStep)
	appender.nest(le.Fact("u")).finish()
	appender.finish()
	both.finish()
}

// A worker of the release before starts with this one statement, and knows nothing of gates.
func TestAWorkerThatKnowsNoGatesStillExcludesAppends(t *testing.T) {
	r := newRig(t)
	writer := r.hold("writer", le.Append("t"))
	old, err := r.client.Request(t.Context(), holder.Request{Request: le.Fact("t")})
	require.NoError(t, err)
	start := func() bool {
		r.sql(`UPDATE tablelock.leases SET state = 'held', blocked = NULL WHERE id = $1 AND state = 'granted'`, old.ID)
		return r.lease(old.ID).State == lease.Held
	}
	receive(t, writer.held().Wanted(), "the server to close the gate")
	require.False(t, start())
	writer.finish()
	r.eventually("the old worker to start", start)
	assert.Equal(t, old.ID, r.start("next", le.Append("t")).waits(le.HeldByStep).Lease)
}

func TestAHolderSeesEveryAppendedRowOnItsOwnReplica(t *testing.T) {
	r, second := clusterRig(t)
	r.OnCluster(t, "CREATE TABLE t", "(k UInt64) ENGINE = "+teststack.Replicated+" ORDER BY k")
	second.Exec(t, "SYSTEM STOP FETCHES t")
	writer := r.hold("writer", le.Append("t"))
	writer.exec("INSERT INTO t VALUES (1)")
	writer.result <- nil
	rebuild := second.start("rebuild", le.Fact("t"))
	r.releasing(writer.id, lease.WaitBacklog, "replication queue")
	rebuild.waits(le.HeldByStep)
	second.Exec(t, "SYSTEM START FETCHES t")
	rebuild.held()
	assert.EqualValues(t, 1, second.rows("t"))
}

func TestAnIdleQueueIsRetiredAndItsTokensKeepRising(t *testing.T) {
	r := newRig(t)
	r.table("kept", 0)
	r.table("unused", 0)
	var last uint64
	for _, table := range []string{"kept", "unused", "gone", "gone"} {
		j := r.hold("job", le.Fact(table))
		last = j.token()
		j.finish()
	}
	r.idle()
	busy := r.hold("busy", le.Fact("held"))
	r.decided()
	r.sql(`UPDATE tablelock.lines SET sent_at = now() - CASE WHEN key LIKE '%unused' OR key LIKE '%held' THEN interval '8 days' ELSE '1 hour' END`)
	supervisor, err := recovery.Open(t.Context(), r.options(r.serverURL), r.config)
	require.NoError(t, err)
	defer supervisor.Close()
	require.NoError(t, supervisor.Retire(t.Context()))

	var left []string
	require.NoError(t, r.client.DB.Pool().QueryRow(t.Context(), `SELECT array_agg(split_part(key, '.', 2) ORDER BY key) FROM tablelock.lines`).Scan(&left))
	assert.Equal(t, []string{"held", "kept"}, left)
	r.eventually("its workflow to complete", func() bool {
		described, err := r.Temporal.DescribeWorkflow(t.Context(), "tablelock/table/"+r.Database+".gone", "")
		return err == nil && described.Status == enums.WORKFLOW_EXECUTION_STATUS_COMPLETED
	})
	assert.Greater(t, r.hold("again", le.Fact("gone")).token(), last)
	busy.finish()
}
