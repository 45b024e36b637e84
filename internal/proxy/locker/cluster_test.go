package locker_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/test/kit/testcluster"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func newClusterRig(t *testing.T) *rig {
	r := rigOn(t, teststack.NewCluster(t), func(r *rig) { r.config.ClickHouse.Cluster = testcluster.Name })
	r.OnCluster(t, "CREATE TABLE sales", "(k Int64, v Int64) ENGINE = "+teststack.Replicated+" ORDER BY k")
	return r
}

func TestALockPassesOnOnlyWhenEveryReplicaHasTheInsertedRows(t *testing.T) {
	t.Parallel()
	r := newClusterRig(t)
	for i, writer := range []client{overHTTP(t, r.http), overNative(t, r.native)} {
		r.Second.Exec(t, "SYSTEM STOP FETCHES sales")
		writer.run("INSERT INTO sales SELECT rand64() % 1000000, 0")
		next := inHTTPSession(t, r.http)
		locked := next.start("LOCK TABLE sales")
		teststack.Eventually(t, "the release to wait for the replica", func() bool {
			if len(locked) > 0 {
				t.Fatalf("LOCK TABLE ended first, with the error %v", <-locked)
			}
			holders := r.holders("sales")
			return len(holders) == 1 && slices.ContainsFunc(holders[0].Waits, func(w lease.Wait) bool { return strings.Contains(w.Message, "replication queue") })
		})
		require.Empty(t, locked)
		r.Second.Exec(t, "SYSTEM START FETCHES sales")
		require.NoError(t, <-locked)
		assert.EqualValues(t, i+1, r.Second.Count(t, "SELECT count() FROM sales"))
		next.run("UNLOCK TABLES")
	}
}

func TestRowsThatASessionDeletedCanBeInsertedAgain(t *testing.T) {
	t.Parallel()
	r := newClusterRig(t)
	const insert, count = "INSERT INTO sales VALUES (1, 1)", "SELECT count() FROM sales"
	overHTTP(t, r.http).run(insert, insert)
	require.EqualValues(t, 1, r.rows("sales"), "outside LOCK TABLE, a retried insert is still deduplicated")
	for _, c := range []client{inHTTPSession(t, r.http), overNative(t, r.native)} {
		assert.Equal(t, "1", c.run("LOCK TABLE sales SOURCE 'CRM'", "DELETE FROM sales WHERE 1", insert, count))
		assert.Equal(t, "1", c.run("SET insert_deduplicate = 1", insert, count))
		c.run("UNLOCK TABLES")
	}
}

// Only the cluster has users that are made with SQL.
func TestNarrowGrantsAndFixedSettingsAreEnough(t *testing.T) {
	t.Parallel()
	r := newClusterRig(t)
	oneColumn, _ := r.User(t, "SETTINGS log_comment = 'mine' CONST", "INSERT(v) ON "+r.Database+".sales")
	readOnly, _ := r.User(t, "SETTINGS readonly = 1", "SELECT, INSERT ON "+r.Database+".*")
	steward, _ := r.User(t, "")
	r.Exec(t, "GRANT SELECT ON "+r.Database+".sales TO "+steward+" WITH GRANT OPTION")
	for address, connect := range map[string]func(*testing.T, string, ...string) client{r.http: inHTTPSession, r.native: overNative} {
		c := connect(t, r.as(oneColumn, address))
		c.run("INSERT INTO sales (v) VALUES (1)")
		require.ErrorContains(t, c.try("INSERT INTO sales (k) VALUES (1)"), "Not enough privileges")

		c = connect(t, r.as(readOnly, address))
		require.ErrorContains(t, c.try("INSERT INTO sales VALUES (1, 1)"), "readonly mode")
		require.ErrorContains(t, c.try("LOCK TABLE sales"), "readonly mode")
		assert.Equal(t, "1", c.run("LOCK TABLE sales READ", "SHOW LOCKS", "SELECT count() FROM sales"))
		connect(t, r.as(steward, address)).run("GRANT SELECT ON sales TO " + oneColumn)
		c.run("UNLOCK TABLES")
	}
}
