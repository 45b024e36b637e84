package locker_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestLockTableHoldsUntilUnlockTheNextLockOrTheSessionsEnd(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	require.ErrorContains(t, overHTTP(t, r.http).try("LOCK TABLE t"), "LOCK TABLE needs a session")
	r.eachProtocol(func(t *testing.T, connect func(...string) client, table string) {
		first, second := connect(), connect()
		assert.Equal(t, "1", first.run("SELECT tablelock('LOCK TABLE "+table+"')"))
		require.ErrorContains(t, second.try("LOCK TABLE "+table+"_other, "+table+" WAIT 0.1"), "held by job sql-")
		first.run("LOCK TABLE " + table + "_other")
		second.run("LOCK TABLE " + table)
		waiting := first.start("LOCK TABLE " + table)
		r.awaitWaiters(t, table, 1)
		second.run("UNLOCK TABLES", "UNLOCK TABLES")
		require.NoError(t, <-waiting)
		first.end()
		second.run("LOCK TABLE " + table)
	})
}

func TestCoveredStatementsCostNothingAndOthersAreNested(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.eachProtocol(func(t *testing.T, connect func(...string) client, table string) {
		crm, erp := connect(), connect()
		crm.run("LOCK TABLE " + table + " SOURCE 'CRM'")
		erp.run("LOCK TABLE "+table+" SOURCE 'ERP'", "INSERT INTO "+table+" VALUES (2)")
		crm.run("INSERT INTO "+table+" VALUES (1)", "DELETE FROM "+table+" WHERE k = 1", "INSERT INTO "+table+" SELECT k + 1 FROM "+table)
		assert.Equal(t, 2, r.leases(table))

		// Each needs the whole table, of which the other holds a part.
		truncated := crm.start("TRUNCATE " + table)
		r.awaitWaiters(t, table, 1)
		require.ErrorContains(t, erp.try("TRUNCATE "+table), "deadlock")
		assert.EqualValues(t, 2, r.rows(table))
		erp.run("UNLOCK TABLES")
		require.NoError(t, <-truncated)
		assert.Zero(t, r.rows(table))
	})
}

func TestASessionThatLostItsLocksFailsUntilItLocksOrUnlocks(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.eachProtocol(func(t *testing.T, connect func(...string) client, table string) {
		insert, read := "INSERT INTO "+table+" VALUES (1)", "SELECT count() FROM "+table
		idle := connect("session_timeout", "1")
		idle.run("LOCK TABLE " + table + " READ")
		assert.Equal(t, "0", idle.run("SELECT sleep(1.5)", read), "a running statement is not idleness")
		r.awaitFree(t, table)
		require.ErrorContains(t, idle.try(insert), "idle for its session_timeout of 1s")
		require.ErrorContains(t, idle.try(read), "has lost its locks")
		idle.run("SELECT 1", "UNLOCK TABLES", read)

		aborted := connect()
		aborted.run("LOCK TABLE " + table)
		r.abort(t, r.holders(table)[0].ID, "wrong day")
		require.ErrorContains(t, aborted.try(insert), "wrong day")
		idle.run("LOCK TABLE " + table + " READ")
		require.ErrorContains(t, aborted.try("LOCK TABLE "+table+" NOWAIT"), "busy")
		require.ErrorContains(t, aborted.try(insert), "wrong day", "only a LOCK TABLE that succeeds ends the failures")
		assert.Equal(t, "0", aborted.run(read))
		assert.Equal(t, "1", aborted.run("LOCK TABLE "+table, insert, read))
	})
}

func TestLostLocksAreRememberedAcrossARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("sales")
	old := r.startProxy(r.DatabaseURL)
	const insert = "INSERT INTO sales VALUES (1)"
	in := func(p *testProxy) client { return overHTTP(t, p.http, "session_id", r.Database) }
	in(old).run("LOCK TABLE sales SOURCE 'CRM'")
	teststack.Eventually(t, "the other proxy to hear of it", func() bool {
		err := in(r.testProxy).try("TRUNCATE absent")
		return strings.Contains(err.Error(), "it took them through the proxy process")
	})
	old.stop()
	restarted := r.startProxy(r.DatabaseURL)
	require.ErrorContains(t, in(restarted).try(insert), "which held them, has stopped")
	in(restarted).run("UNLOCK TABLES", insert)
	assert.EqualValues(t, 1, r.rows("sales"))
}

func TestAWaitDoesNotCostASessionItsState(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("sales")
	holder, c := overNative(t, r.native), inHTTPSession(t, r.http, "session_timeout", "1")
	holder.run("LOCK TABLE sales")
	c.run("CREATE TEMPORARY TABLE staged AS SELECT 7 AS k")
	inserted := c.start("INSERT INTO sales SELECT * FROM staged")
	r.awaitWaiters(t, "sales", 1)
	holder.run("SELECT sleep(3)", "UNLOCK TABLES")
	require.NoError(t, <-inserted)
	assert.Equal(t, "7", holder.run("SELECT k FROM sales"))
}
