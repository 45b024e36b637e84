package release

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/testcluster"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// through returns a warehouse whose every statement is first given to rewrite.
func through(t *testing.T, address string, rewrite func(sql string) string) *inspect.Warehouse {
	t.Helper()
	target, err := url.Parse(address)
	require.NoError(t, err)
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: target.Scheme, Host: target.Host})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sent, _ := io.ReadAll(r.Body)
		sql := []byte(rewrite(string(sent)))
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(sql)), int64(len(sql))
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	target.Host = proxy.Listener.Addr().String()
	account, err := clickhouse.ParseAccount(target.String())
	require.NoError(t, err)
	return inspect.NewWarehouse(account, nil)
}

func advance(t *testing.T, d *Tracker) []inspect.Backlog {
	t.Helper()
	s, err := d.w.Check(t.Context(), d.to.tables)
	require.NoError(t, err)
	require.Empty(t, s.BlindSpots(d.to.tables))
	return d.Advance(t.Context(), s)
}

var leaseID = strings.Repeat("a", 36)

// The embedded engine has no asynchronous insert queue, so its tables are stood in for.
func TestAsynchronousInsertsAreFlushedUnlessAllAreOthersAndStillQueued(t *testing.T) {
	t.Parallel()
	env := teststack.NewClickHouse(t)
	for name, c := range map[string]struct {
		pending int
		queued  string
		// proxyOf is the table of a proxy's lease.
		proxyOf string
		flushed bool
	}{
		"others', all in the queue":   {2, "['a', 'b']", "", false},
		"one has left the queue":      {2, "['a']", "", true},
		"the holder's, in the queue":  {1, "['" + lease.Tag(leaseID) + "-1']", "", true},
		"the real table, and a count": {1, "", "", true},
		"into a proxy's table":        {1, "['a']", "t", true},
		"beside a proxy's table":      {1, "['a']", "u", false},
	} {
		var flushes atomic.Int32
		w := through(t, env.ClickHouseURL, func(sql string) string {
			if sql == "SYSTEM FLUSH ASYNC INSERT QUEUE" {
				flushes.Add(1)
				return "SELECT 1"
			}
			if c.queued != "" {
				sql = strings.ReplaceAll(sql, "database, table AS name, arrayJoin(entries.query_id) AS id FROM system.asynchronous_inserts",
					"'"+env.Database+"' AS database, 't' AS name, arrayJoin("+c.queued+") AS id")
			}
			return strings.ReplaceAll(sql, "system.metrics", fmt.Sprintf("(SELECT 'PendingAsyncInsert' AS metric, %d AS value)", c.pending))
		})
		d := Track(w, leaseID, []lockengine.Table{{Database: env.Database, Name: cmp.Or(c.proxyOf, "t")}}, false)
		d.to.ownQueryIDs = c.proxyOf != ""
		assert.Equal(t, c.flushed, len(advance(t, d)) > 0, name)
		teststack.Eventually(t, name, func() bool { return len(advance(t, d)) == 0 })
		assert.Equal(t, c.flushed, flushes.Load() == 1, name)
	}
}

// Only ClickHouse Cloud has SharedMergeTree. A replicated table takes the same command.
func TestASharedTableIsSynchronizedOnEveryReplica(t *testing.T) {
	t.Parallel()
	env := teststack.NewCluster(t)
	env.OnCluster(t, "CREATE TABLE t", "(k UInt64) ENGINE = "+teststack.Replicated+" ORDER BY k")
	env.Second.Exec(t, "SYSTEM STOP PULLING REPLICATION LOG t")
	env.Exec(t, "INSERT INTO t VALUES (1)")
	w := through(t, env.ClickHouseURL, func(sql string) string {
		return strings.ReplaceAll(sql, "SELECT database, name, engine FROM system.tables WHERE", "SELECT database, name, 'SharedMergeTree' AS engine FROM system.tables WHERE")
	})
	w.SetCluster(testcluster.Name)
	d := Track(w, leaseID, []lockengine.Table{{Database: env.Database, Name: "t"}}, false)
	teststack.Eventually(t, "the command to fail", func() bool {
		left := advance(t, d)
		require.Len(t, left, 1)
		return strings.Contains(left[0].Message, "tablelock cannot do that")
	})
	env.Second.Exec(t, "SYSTEM START PULLING REPLICATION LOG t")
	teststack.Eventually(t, "it to succeed", func() bool { return len(advance(t, d)) == 0 })
	assert.EqualValues(t, 1, env.Second.Count(t, "SELECT count() FROM t"))
}

func TestTheQueueOfDDLIsReadOnlyWhenItHasChanged(t *testing.T) {
	env := teststack.NewClusterToBreak(t) // Any other test would change it.
	var reads atomic.Int32
	w := through(t, env.ClickHouseURL, func(sql string) string {
		if strings.Contains(sql, "system.distributed_ddl_queue") {
			reads.Add(1)
		}
		return sql
	})
	w.SetCluster(testcluster.Name)
	tables := []lockengine.Table{{Database: env.Database, Name: "t"}}
	require.NoError(t, env.Cluster.Link(1).Kill())
	env.Exec(t, "CREATE TABLE t ON CLUSTER replicas (k UInt64) ENGINE = Memory SETTINGS distributed_ddl_task_timeout = 0, log_comment = '"+lease.Tag(leaseID)+"'")
	d := Track(w, leaseID, tables, false)
	teststack.Eventually(t, "only the second replica to be left", func() bool { return len(advance(t, d)) == 1 })
	before := reads.Load()
	for range 10 {
		assert.Equal(t, env.Second.ClickHouseNativeAddr, advance(t, d)[0].Replica)
	}
	assert.LessOrEqual(t, reads.Load()-before, int32(2))
	require.NoError(t, env.Cluster.Link(1).Revive())
	teststack.Eventually(t, "it to finish there", func() bool { return len(advance(t, d)) == 0 })
}

func TestAKillIsQueuedOnceForAReplicaThatIsOutOfReach(t *testing.T) {
	t.Parallel()
	env := teststack.NewCluster(t)
	var queued atomic.Int32
	w := through(t, env.ClickHouseURL, func(sql string) string {
		if strings.HasPrefix(sql, "KILL MUTATION ON CLUSTER") {
			queued.Add(1)
		}
		return sql
	})
	w.SetCluster(testcluster.Name)
	for _, replica := range []*teststack.Env{env, env.Second} {
		replica.Exec(t, "CREATE TABLE t (k UInt64) ENGINE = MergeTree ORDER BY () AS SELECT 1")
		replica.Exec(t, "SYSTEM STOP MERGES t")
	}
	env.OnCluster(t, "ALTER TABLE t", "DELETE WHERE k = 1")
	table := lockengine.Table{Database: env.Database, Name: "t"}
	s, err := w.Mutations(t.Context(), []lockengine.Table{table})
	require.NoError(t, err)
	require.Len(t, s.Mutations, 2)
	far := s.Mutations[1]
	for range 3 {
		require.NoError(t, w.KillMutation(t.Context(), far))
	}
	assert.EqualValues(t, 1, queued.Load())
	const listed = "SELECT count() FROM system.mutations WHERE database = currentDatabase()"
	teststack.Eventually(t, "the kill", func() bool { return env.Second.Count(t, listed) == 0 })
	assert.EqualValues(t, 1, env.Count(t, listed), "the other shard's was killed too")
	require.ErrorIs(t, w.StopMerges(t.Context(), far.Location, table), inspect.ErrOutOfReach)
}

func TestAVersionWithoutCheckGrantIsNamed(t *testing.T) {
	t.Parallel()
	address := teststack.NewClickHouse(t).ClickHouseURL
	require.NoError(t, through(t, address, func(sql string) string { return sql }).Account().CheckVersion(t.Context()))
	err := through(t, address, strings.NewReplacer("CHECK GRANT", "CHECK NOTHING", "version()", "'24.8.1'").Replace).Account().CheckVersion(t.Context())
	require.ErrorIs(t, err, clickhouse.ErrTooOld)
	assert.ErrorContains(t, err, "version 24.8.1: tablelock needs 24.12 or later")
}
