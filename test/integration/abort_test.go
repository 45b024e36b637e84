package integration

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/postgres/query"
	le "github.com/tablelock/tablelock/lockengine"
)

func (r *rig) abort(id, outcome string) {
	r.t.Helper()
	result, err := r.server.Abort(r.t.Context(), operator, id, "wrong file")
	require.NoError(r.t, err)
	require.Equal(r.t, outcome, result.Outcome, "it waits for %v", result.Remaining)
}

func briefAbortWait(r *rig) { r.config.Timing.AbortWait = 300 * time.Millisecond }

// slowMerge gives t two parts whose merge takes minutes.
func (r *rig) slowMerge() {
	r.Exec(r.t, "CREATE TABLE t (k UInt64, source String, v UInt64) ENGINE = MergeTree ORDER BY k"+
		" SETTINGS index_granularity = 1, merge_max_block_size = 1,"+
		" max_bytes_to_merge_at_max_space_in_pool = 0, min_bytes_for_wide_part = 0")
	r.Exec(r.t, "INSERT INTO t SELECT number * 2, 'CRM', 0 FROM numbers(1000)")
	r.Exec(r.t, "INSERT INTO t SELECT number * 2 + 1, 'CRM', 0 FROM numbers(1000)")
	// The parts lack this column, so their merge has to compute it.
	r.Exec(r.t, "ALTER TABLE t ADD COLUMN slow UInt64 DEFAULT k + sleepEachRow(0.2)")
	r.t.Cleanup(func() { _ = r.ClickHouse.Exec(context.Background(), "SYSTEM STOP MERGES t") })
}

func TestAbortKillsTheHoldersWorkAndTellsIt(t *testing.T) {
	r := newRig(t)
	r.table("t", 10)
	r.Exec(t, "SYSTEM STOP MERGES t")
	r.Exec(t, "ALTER TABLE t UPDATE v = 7 WHERE 1")
	j := r.start("j", le.Fact("t"))
	j.exec(bump)
	child := j.nest(le.Fact("other"))
	child.held()
	r.runInBackground(j.held().Conn, j.id, endless("t"))

	_, err := r.server.Abort(t.Context(), operator, j.id, strings.Repeat("é", admin.MaxReason+1))
	requireCode(t, le.Invalid, err)
	r.abort(j.id, admin.Released)
	requireCode(t, le.Aborted, j.end())
	require.ErrorContains(t, j.err, "aborted by ops@example.com: wrong file")
	requireCode(t, le.Aborted, child.end())
	assert.Zero(t, r.statements(j.id))
	assert.EqualValues(t, 1, r.Count(t, "SELECT count() FROM system.mutations WHERE database = ? AND command LIKE '%v = 7%'", r.Database))
	assert.EqualValues(t, 1, r.mutations("t"), "only the mutation from before the grant is left")
	l := r.lease(j.id)
	assert.Equal(t, []string{"ops@example.com", "wrong file"}, []string{l.EndedBy, l.EndReason})
	assert.Equal(t, []string{"abort invalid ops@example.com", "abort released ops@example.com"}, r.audited())
}

func TestAnAbortThatCannotBeAuditedDoesNothing(t *testing.T) {
	r := newRig(t)
	j := r.start("j", le.Fact("t"))
	j.held()
	r.sql(`ALTER TABLE tablelock.audit ADD CHECK (false)`)
	_, err := r.server.Abort(t.Context(), operator, j.id, "")
	require.Error(t, err)
	j.finish()
}

func TestAbortSparesAMutationThatMayBeAnotherHolders(t *testing.T) {
	r := newRig(t, briefAbortWait)
	r.table("t", 10)
	r.Exec(t, "SYSTEM STOP MERGES t")
	crm, erp := r.start("crm", le.Dimension("t", "CRM")), r.start("erp", le.Dimension("t", "ERP"))
	crm.held()
	erp.exec(bump)
	r.abort(crm.id, admin.StillReleasing)
	r.releasing(crm.id, lease.WaitMutation, "may belong to job erp")
	r.Exec(t, "SYSTEM START MERGES t")
	r.ended(crm.id)
	assert.EqualValues(t, 10, r.Count(t, "SELECT sum(v) FROM t"))
}

func TestAbortBreaksOffAPartInProgressAndRestartsMerges(t *testing.T) {
	r := newRig(t)
	r.slowTable("400")
	j := r.start("j", le.Fact("t"))
	j.exec(crawl)
	r.eventually("the part to be in progress", func() bool { return r.merges() > 0 })
	r.abort(j.id, admin.Released)
	assert.Zero(t, r.merges())
	r.Exec(t, bump+" SETTINGS mutations_sync = 1")
	assert.EqualValues(t, 400, r.Count(t, "SELECT sum(v) FROM t"))
}

func TestMergesStoppedByAServerThatDiedAreRestarted(t *testing.T) {
	r := newRig(t)
	table := r.table("t", 10)
	r.Exec(t, "SYSTEM STOP MERGES t")
	r.Exec(t, bump)
	require.NoError(t, r.client.DB.Query.AddStoppedMerges(t.Context(), query.AddStoppedMergesParams{Lease: "gone", TableName: table}))
	r.eventually("the mutation to finish", func() bool { return r.mutations("t") == 0 })
}

func TestAStaleOptimizeIsStoppedOnlyByAbort(t *testing.T) {
	r := newRig(t, briefAbortWait)
	r.slowMerge()
	z := r.zombie(le.Optimize("t"))
	running := r.runInBackground(z.conn, z.id, "OPTIMIZE TABLE t FINAL")
	r.eventually("its merge", func() bool { return r.merges() > 0 })
	change := r.start("change", le.SchemaChange("t"))
	change.waits(le.HeldByOptimize)

	// Past its takeover time it stays a stale holder, so that Abort is still on offer.
	r.runOut(z.id)
	canary := r.zombie(le.Fact("canary"))
	r.runOut(canary.id)
	r.ended(canary.id)
	assert.Equal(t, admin.StateStale, r.list().Holders[0].Shown)
	assert.EqualValues(t, 1, r.merges())

	_, err := r.server.Abort(t.Context(), operator, z.id, "")
	require.NoError(t, err)
	change.held()
	assert.Zero(t, r.merges())
	require.Error(t, receive(t, running, "the OPTIMIZE to end"))
}

func TestAStaleOptimizeLosesItsLockWhenItsMergeEnds(t *testing.T) {
	r := newRig(t)
	r.slowMerge()
	z := r.zombie(le.Optimize("t"))
	r.runInBackground(z.conn, z.id, "OPTIMIZE TABLE t FINAL")
	r.eventually("its merge", func() bool { return r.merges() > 0 })
	r.runOut(z.id)
	r.Exec(t, "SYSTEM STOP MERGES t")
	assert.Equal(t, lease.TakenOver, r.ended(z.id).Outcome)
}

func TestAbortLeavesAnotherHoldersOptimizeAlone(t *testing.T) {
	r := newRig(t, briefAbortWait)
	r.slowMerge()
	first, second := r.zombie(le.Optimize("t")), r.zombie(le.Optimize("t"))
	r.runInBackground(first.conn, first.id, "OPTIMIZE TABLE t FINAL")
	r.eventually("its merge", func() bool { return r.merges() > 0 })
	r.abort(first.id, admin.StillReleasing)
	r.releasing(first.id, lease.WaitStatement, "someone else's OPTIMIZE")
	_, err := r.client.Release(t.Context(), second.id, lease.Done, "")
	require.NoError(t, err)
	r.ended(first.id)
}

func TestAbortLeavesAnOutsidersMutationToKillMutation(t *testing.T) {
	t.Parallel()
	for name, own := range map[string]string{"an idle holder": "SELECT 1", "a holder that altered the table": "ALTER TABLE t ADD COLUMN note String"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, briefAbortWait)
			r.table("t", 10)
			r.Exec(t, "SYSTEM STOP MERGES t")
			j := r.start("j", le.Fact("t"))
			j.exec(own)
			r.Exec(t, bump)
			r.abort(j.id, admin.StillReleasing)
			wait := r.releasing(j.id, lease.WaitMutation, "nothing shows that this holder started it")
			assert.EqualValues(t, 1, r.mutations("t"))
			require.NoError(t, r.server.KillMutation(t.Context(), operator, j.id, "", wait.Mutation, ""))
			r.ended(j.id)
		})
	}
}

func TestAbortKillsTheMutationThatAStatementWaitsForAndNoOther(t *testing.T) {
	r := newRig(t, briefAbortWait)
	r.table("t", 10)
	r.Exec(t, "SYSTEM STOP MERGES t")
	j := r.start("j", le.Fact("t"))
	r.runInBackground(j.held().Conn, j.id, "DELETE FROM t WHERE k < 5")
	r.eventually("its mutation to be a second old", func() bool {
		return r.Count(t, "SELECT count() FROM system.mutations WHERE database = currentDatabase() AND create_time < now()") == 1
	})
	r.Exec(t, bump)
	r.abort(j.id, admin.StillReleasing)
	r.eventually("its own to be killed", func() bool { return r.mutations("t") == 1 })
	r.Exec(t, "SYSTEM START MERGES t")
	r.ended(j.id)
	assert.EqualValues(t, 10, r.Count(t, "SELECT sum(v) FROM t"))
}
