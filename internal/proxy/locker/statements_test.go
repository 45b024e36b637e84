package locker_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/test/kit/teststack"
)

func impatient(r *rig) { r.config.Proxy.MaxWait = 300 * time.Millisecond }

func TestAStatementWaitsOnlyForTheTablesThatItUses(t *testing.T) {
	t.Parallel()
	r := newRig(t, impatient)
	r.eachProtocol(func(t *testing.T, connect func(...string) client, table string) {
		r.table(table + "_copy")
		holder, c := connect(), connect()
		holder.run("LOCK TABLE " + table)
		job := r.holders(table)[0].Job
		for _, statement := range []string{"INSERT INTO %s VALUES (1)", "INSERT INTO %s_copy SELECT * FROM %s", "TRUNCATE %s", "DROP DATABASE " + r.Database} {
			err := c.try(strings.ReplaceAll(statement, "%s", table))
			require.ErrorContains(t, err, "busy: "+r.Database+".", statement)
			if !strings.Contains(statement, "DATABASE") {
				assert.ErrorContains(t, err, "job "+job, statement)
			}
		}
		c.run("SELECT * FROM "+table, "CREATE TEMPORARY TABLE "+table+" (k Int64)", "INSERT INTO "+table+" VALUES (1)", "DROP TABLE "+table)
		require.ErrorContains(t, c.try("INSERT INTO "+table+" VALUES (1)"), "busy", "the temporary table is gone")
		holder.run("UNLOCK TABLES")
		assert.Zero(t, r.rows(table))
	})
}

func TestNamesAreReadInTheSessionsDatabaseAndWithItsParameters(t *testing.T) {
	t.Parallel()
	r := newRig(t, impatient)
	r.table("sales")
	inHTTPSession(t, r.http).run("LOCK TABLE sales")
	inDefault := func(address string) string { return strings.TrimSuffix(address, "/"+r.Database) }
	for _, c := range []client{inHTTPSession(t, inDefault(r.http)), overNative(t, inDefault(r.native))} {
		require.ErrorContains(t, c.try("INSERT INTO sales VALUES (1)"), "default.sales does not exist")
		c.run("USE " + r.Database)
		require.ErrorContains(t, c.try("INSERT INTO sales VALUES (1)"), "busy")
	}
	const insert = "INSERT INTO {t:Identifier} VALUES (1)"
	require.ErrorContains(t, overHTTP(t, r.http, "param_t", "sales").try(insert), "503 ")
	c := inHTTPSession(t, r.http)
	require.ErrorContains(t, c.try(insert), "UNKNOWN_QUERY_PARAMETER")
	c.run("SET param_t = 'sales'")
	require.ErrorContains(t, c.try(insert), "busy")
}

func TestOnlyWritesThatReachProxyTablesTakeLocks(t *testing.T) {
	t.Parallel()
	r := newRig(t, impatient, func(r *rig) { r.config.Proxy.Tables = []string{r.Database + ".guard*"} })
	r.table("guarded")
	r.table("free")
	inHTTPSession(t, r.http).run("LOCK TABLE guarded, free")
	c := overHTTP(t, r.http)
	c.run("INSERT INTO free SELECT * FROM guarded", "INSERT INTO free SELECT * FROM merge('guarded')", "TRUNCATE free", "INSERT INTO free VALUES (1)",
		"CREATE MATERIALIZED VIEW feed TO guarded AS SELECT k FROM free")
	require.ErrorContains(t, c.try("INSERT INTO free VALUES (2)"), "busy")
	assert.Zero(t, r.rows("guarded"))
}

func TestAWriteWhoseTablesCannotBeToldNeedsLockTable(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.eachProtocol(func(t *testing.T, connect func(...string) client, table string) {
		c := connect()
		c.run("INSERT INTO " + table + " VALUES (1)")
		double := "INSERT INTO " + table + " SELECT k + 1 FROM merge('^" + table + "$')"
		require.ErrorContains(t, c.try(double), "first run LOCK TABLE")
		assert.Equal(t, "2", c.run("LOCK TABLE "+table, double, "SELECT count() FROM "+table))
		require.ErrorContains(t, c.try("ALTER TABEL x"), "Syntax error")
	})
}

func TestNobodyWaitsForATableThatClickHouseWouldRefuseThem(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("sales")
	holder := inHTTPSession(t, r.http, "session_id", "taken")
	holder.run("LOCK TABLE sales")
	reader := r.as(teststack.Reader, r.http)
	for _, c := range []client{inHTTPSession(t, reader), overNative(t, r.as(teststack.Reader, r.native))} {
		for _, statement := range []string{"INSERT INTO sales VALUES (1)", "TRUNCATE sales", "DROP DATABASE " + r.Database} {
			require.ErrorContains(t, c.try(statement), "reader: Not enough privileges", statement)
		}
		require.ErrorContains(t, c.try("LOCK TABLE sales"), "the ClickHouse user reader may not lock")
		require.ErrorContains(t, c.try("LOCK TABLE sales READ NOWAIT"), "busy")
	}
	blind := inHTTPSession(t, r.as(teststack.BlindMonitor, r.http))
	require.ErrorContains(t, blind.try("LOCK TABLE sales READ"), "such as SELECT")
	require.ErrorContains(t, overHTTP(t, r.http, "readonly", "1").try("INSERT INTO sales VALUES (1)"), "READONLY")

	stranger := overHTTP(t, strings.Replace(r.http, "@", "wrong@", 1), "session_id", "taken", "close_session", "1")
	for _, statement := range []string{"UNLOCK TABLES", "SHOW LOCKS", "SELECT 1", "INSERT INTO " + r.Database + ".sales VALUES (1)"} {
		require.ErrorContains(t, stranger.try(statement), "AUTHENTICATION_FAILED", statement)
	}
	holder.run("TRUNCATE sales")
	assert.Equal(t, 3, r.leases("sales"), "the holder, and two tries to read")
}

func TestShowLocksNamesOnlyTheUsersOwnJobs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("sales")
	owner := overNative(t, r.native)
	assert.Empty(t, owner.run("SHOW LOCKS"))
	owner.run("LOCK TABLE sales SOURCE 'it''s'")
	waiter := inHTTPSession(t, r.as(teststack.Reader, r.http))
	waiting := waiter.start("LOCK TABLE sales READ")
	r.awaitWaiters(t, "sales", 1)

	assert.Regexp(t, `^\w+\.sales\tit's\tX\tdimension\theld\t.*\t1\tsql-\w+-\w+\t\n\w+\.sales\t\tS\tread\twaiting\t.*\t0\t\theld_by_step$`, owner.run("SHOW LOCKS"))
	seen := overHTTP(t, r.as(teststack.Reader, r.http)).run("SELECT tablelock('SHOW LOCKS') FORMAT JSONEachRow")
	assert.Regexp(t, `"state":"held".*"own":0,"job":"".*\n.*"own":1,"job":"sql-reader-`, seen)
	assert.Empty(t, overHTTP(t, r.as(teststack.BlindMonitor, r.http)).run("SHOW LOCKS"))
	owner.run("UNLOCK TABLES")
	require.NoError(t, <-waiting)
}

func TestDroppingADatabaseAlsoLocksTablesThatWereMadeWhileItWaited(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	database := r.Database + "_doomed"
	first, second := overNative(t, r.native), overNative(t, r.native)
	first.run("CREATE DATABASE "+database, "CREATE TABLE "+database+".a (k Int8) ENGINE = Log", "LOCK TABLE "+database+".a")
	dropped := overHTTP(t, r.http).start("DROP DATABASE " + database)
	r.awaitWaiters(t, database+".a", 1)
	second.run("LOCK TABLE "+database+".b", "CREATE TABLE "+database+".b (k Int8) ENGINE = Log")
	first.run("UNLOCK TABLES")
	r.awaitWaiters(t, database+".b", 1)
	second.run("INSERT INTO "+database+".b VALUES (1)", "UNLOCK TABLES")
	require.NoError(t, <-dropped)
}
