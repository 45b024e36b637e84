package integration

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/holder"
	le "github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

const (
	bump = "ALTER TABLE t UPDATE v = v + 1 WHERE 1"
	// crawl takes minutes over the single part of a table of 200 rows.
	crawl = "ALTER TABLE t UPDATE v = v + 1 + sleep(1) WHERE 1"
)

// slowTable makes t one part that is rewritten a row at a time.
func (r *rig) slowTable(rows string) {
	r.Exec(r.t, "CREATE TABLE t (k UInt64, source String, v UInt64) ENGINE = MergeTree ORDER BY k"+
		" SETTINGS index_granularity = 1, merge_max_block_size = 1, min_bytes_for_wide_part = 0")
	r.Exec(r.t, "INSERT INTO t SELECT number, 'CRM', 0 FROM numbers("+rows+")")
	r.t.Cleanup(func() { _ = r.ClickHouse.Exec(context.Background(), "SYSTEM STOP MERGES t") })
}

func (r *rig) merges() uint64 {
	return r.Count(r.t, "SELECT count() FROM system.merges WHERE database = ?", r.Database)
}

func TestAMutationLeftRunningKeepsTheLockEvenIfAFinishedOneHadItsText(t *testing.T) {
	r := newRig(t)
	r.table("t", 10)
	r.Exec(t, bump+" SETTINGS mutations_sync = 1")
	r.Exec(t, "SYSTEM STOP MERGES t")
	first := r.start("first", le.Fact("t"))
	first.exec(bump)
	next := r.start("next", le.Fact("t"))
	first.finish()
	wait := r.releasing(first.id, lease.WaitMutation, "is unfinished")
	assert.Equal(t, 1, wait.PartsToDo)
	assert.Contains(t, next.waits(le.Releasing).Message, "job first")
	assert.Equal(t, admin.StateReleasing, r.list().Holders[0].Shown)
	err := r.start("impatient", le.Read("t").TryOnce()).end()
	assert.Equal(t, le.Releasing, err.(*le.Error).Reason.Code) //nolint:errorlint // Anything else fails the test.

	r.Exec(t, "SYSTEM START MERGES t")
	next.held()
	assert.EqualValues(t, 20, r.Count(t, "SELECT sum(v) FROM t"))
}

func TestAMutationWhoseRowIsPurgedCountsAsFinished(t *testing.T) {
	r := newRig(t)
	r.table("t", 10)
	r.Exec(t, "SYSTEM STOP MERGES t")
	j := r.start("j", le.Fact("t"))
	j.exec(bump)
	j.finish()
	r.releasing(j.id, lease.WaitMutation, "")
	r.Exec(t, "KILL MUTATION WHERE database = ?", r.Database)
	assert.Zero(t, r.Count(t, "SELECT count() FROM system.mutations WHERE database = ?", r.Database))
	r.ended(j.id)
}

func TestAMonitorThatCannotSeeMutationsIsNotQuiet(t *testing.T) {
	r := newRig(t, func(r *rig) { r.serverURL = r.ClickHouseURLAs(r.t, teststack.BlindMonitor) })
	r.table("t", 10)
	l, err := r.server.Request(t.Context(), holder.Request{Request: le.Fact("t"), Remote: &holder.Remote{}})
	require.NoError(t, err)
	_, err = r.server.Await(t.Context(), l.ID, nil)
	require.NoError(t, err)
	_, err = r.server.Release(t.Context(), l.ID, lease.Done, "")
	require.NoError(t, err)
	r.releasing(l.ID, lease.WaitCheck, "GRANT SHOW TABLES")

	r.stopServer()
	r.serverURL = r.ClickHouseURL
	r.startServer()
	r.ended(l.ID)
}

func TestOnlyMutationsFromTheHoldAreWaitedFor(t *testing.T) {
	r := newRig(t)
	r.table("t", 10)
	r.Exec(t, "SYSTEM STOP MERGES t")
	r.Exec(t, bump)
	load := r.start("after an unowned mutation", le.Fact("t"))
	load.finish()
	r.ended(load.id)

	reader := r.start("reader", le.ReadSource("t", "CRM"))
	reader.held()
	crm := r.start("writer", le.Dimension("t", "ERP"))
	crm.exec(bump)
	reader.finish()
	r.ended(reader.id)

	// A mutation from after its fence does not keep it.
	crm.finish()
	own := r.releasing(crm.id, lease.WaitMutation, "")
	r.Exec(t, bump)
	require.NoError(t, r.server.KillMutation(t.Context(), operator, crm.id, "", own.Mutation, ""))
	r.ended(crm.id)
	assert.EqualValues(t, 2, r.mutations("t"))
}

func TestAMutationFromBeforeTheLastHolderIsNotTheNextOnes(t *testing.T) {
	r := newRig(t)
	r.table("t", 10)
	r.Exec(t, "SYSTEM STOP MERGES t")
	r.Exec(t, bump)
	first := r.start("first", le.Fact("t"))
	first.held()
	next := r.start("next", le.Fact("t"))
	next.waits(le.HeldByStep)
	first.finish()
	assert.Len(t, next.held().AtStart.Mutations, 1)
	next.finish()
	r.ended(next.id)
}

func TestASchemaChangeWaitsForAMutationThatNobodyOwns(t *testing.T) {
	r := newRig(t)
	r.table("t", 10)
	r.Exec(t, "SYSTEM STOP MERGES t")
	r.Exec(t, bump)
	err := r.start("impatient", le.SchemaChange("t").TryOnce()).end()
	requireCode(t, le.Busy, err)
	require.ErrorContains(t, err, "no holder started")

	change := r.start("change", le.SchemaChange("t"))
	assert.Contains(t, change.waits(le.UnownedMutation).Message, "mutation_")
	r.start("load", le.Fact("t")).waits(le.BehindChange)
	assert.Empty(t, r.list().Holders)
	r.Exec(t, "SYSTEM START MERGES t")
	change.held()
	assert.EqualValues(t, 10, r.Count(t, "SELECT sum(v) FROM t"))
}

func TestAFailingMutationIsShownAndCanBeKilled(t *testing.T) {
	r := newRig(t)
	r.table("t", 10)
	j := r.start("j", le.Fact("t"))
	j.exec("ALTER TABLE t UPDATE v = throwIf(k >= 0, 'bad row') WHERE 1")
	j.finish()
	wait := r.releasing(j.id, lease.WaitMutation, "bad row")
	_, err := r.server.Abort(t.Context(), operator, j.id, "")
	requireCode(t, le.AlreadyReleasing, err)
	requireCode(t, le.NotFound, r.server.KillMutation(t.Context(), operator, j.id, "", "mutation_99.txt", ""))
	require.NoError(t, r.server.KillMutation(t.Context(), operator, j.id, wait.Table, wait.Mutation, "it can never finish"))
	r.ended(j.id)
	assert.Equal(t, []string{
		"abort already_releasing ops@example.com", "kill_mutation not_found ops@example.com", "kill_mutation killed ops@example.com",
	}, r.audited())
}

func TestThePartOfAKilledMutationStillKeepsTheLock(t *testing.T) {
	r := newRig(t)
	r.Exec(t, "CREATE TABLE t (k UInt64, v UInt64) ENGINE = MergeTree ORDER BY k AS SELECT 1, 0")
	j := r.start("j", le.Fact("t"))
	j.exec("ALTER TABLE t UPDATE v = v + 1 + sleep(3) WHERE 1")
	next := r.start("next", le.Fact("t"))
	r.eventually("the part to be in progress", func() bool { return r.merges() > 0 || r.mutations("t") == 0 })
	r.Exec(t, "KILL MUTATION WHERE database = ?", r.Database)
	j.result <- nil
	next.held()
	assert.Zero(t, r.merges())
}

func TestAStepThatFailsHasItsStatementsKilled(t *testing.T) {
	r := newRig(t)
	r.table("t", 0)
	j := r.start("j", le.Fact("t"))
	running := r.runInBackground(j.held().Conn, j.id, endless("t"))
	assert.Equal(t, 1, r.list().Holders[0].Statements.Count)
	next := r.start("next", le.Fact("t"))
	j.result <- errors.New("the source is gone")
	require.EqualError(t, j.end(), "the source is gone")
	require.Error(t, receive(t, running, "the statement to end"))
	next.held()
	assert.Zero(t, r.statements(j.id))
	assert.Equal(t, lease.Failed, r.lease(j.id).Outcome)
}

func TestAStepThatSucceedsHasItsStatementsWaitedFor(t *testing.T) {
	r := newRig(t)
	r.table("t", 0)
	j := r.start("j", le.Fact("t"))
	r.runInBackground(j.held().Conn, j.id, endless("t"))
	j.finish()
	r.releasing(j.id, lease.WaitStatement, "still running")
	rows := r.rows("t")
	r.eventually("the statement to go on writing", func() bool { return r.rows("t") > rows+5 })
	r.Exec(t, "KILL QUERY WHERE startsWith(query_id, ?)", "tablelock-"+j.id)
	r.ended(j.id)
}

func TestAConnectionIsUselessAfterItsLease(t *testing.T) {
	r := newRig(t)
	r.table("t", 0)
	j := r.start("j", le.Fact("t"))
	j.exec("INSERT INTO t VALUES (1, 'CRM', 0)")
	j.finish()
	require.Error(t, j.held().Conn.Exec(t.Context(), "INSERT INTO t VALUES (2, 'CRM', 0)"))
	assert.EqualValues(t, 1, r.rows("t"))
}

func TestAStepStreamsASelectWhileItInserts(t *testing.T) {
	r := newRig(t)
	r.table("t", 0)
	const n = 1_500_000 // More than the buffers hold, so the SELECT is still running at the first insert.
	j := r.start("j", le.Fact("t"))
	conn, ctx := j.held().Conn, t.Context()
	rows, err := conn.Query(ctx, "SELECT number FROM numbers(?)", n)
	require.NoError(t, err)
	for more := true; more; {
		batch, err := conn.PrepareBatch(ctx, "INSERT INTO t (k)")
		require.NoError(t, err)
		for batch.Rows() < n/10 && more {
			var k uint64
			if more = rows.Next(); more && (rows.Scan(&k) != nil || batch.Append(k) != nil) {
				t.Fatal("cannot copy a row")
			}
		}
		require.NoError(t, batch.Send())
	}
	require.NoError(t, rows.Err())
	assert.EqualValues(t, n, r.rows("t"))
	assert.GreaterOrEqual(t, len(r.lease(j.id).Sessions), 2)
}

func TestTheFenceFollowsWhatTheServerCanClose(t *testing.T) {
	r := newRig(t)
	writer := r.ClickHouseURLAs(t, teststack.Writer)
	fenceOf := func(table string) string {
		j := r.startOn(r.open(writer), holder.Request{Request: le.Fact(table)})
		j.exec("SELECT 1")
		j.finish()
		return r.ended(j.id).Fence
	}
	assert.Equal(t, config.FenceClient, fenceOf("a"))
	r.stopServer()
	r.config.ClickHouse.Writers = []string{writer}
	_, stop := r.startServer()
	assert.Equal(t, config.FenceSession, fenceOf("b"))
	stop()
	r.config.ClickHouse.Fence = config.FenceClient
	r.startServer()
	assert.Equal(t, config.FenceClient, fenceOf("c"))
}
