package upload_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// blockRows is the size of a block for the servers of these tests, so that a small file has several.
const blockRows = 1000

func inSmallBlocks(env *teststack.Env) *teststack.Env {
	env.ClickHouseURL += fmt.Sprintf("?max_insert_block_size=%d&min_insert_block_size_rows=%[1]d&max_block_size=%[1]d", blockRows)
	return env
}

// manyRows has three identical blocks.
var manyRows = "k,s\n" + strings.Repeat("1,7\n", 3*blockRows)

func TestALateFailureStoresNothing(t *testing.T) {
	h := holdOn(t, inSmallBlocks(teststack.New(t)), servertest.Config())
	h.exec(
		"CREATE TABLE t (k UInt16, s String, n Int8 DEFAULT throwIf(s = 'default'), m Int8 MATERIALIZED throwIf(s = 'materialized'), "+
			"CONSTRAINT `small, (k)` CHECK k < 500 AND s != ', k)') ENGINE = MergeTree PARTITION BY k ORDER BY intDiv(1, length(s))",
		"CREATE TABLE numbers (v Int32, CONSTRAINT positive CHECK v > 0) ENGINE = MergeTree ORDER BY v",
		"CREATE MATERIALIZED VIEW parse TO numbers AS SELECT toInt32(t.s) AS v FROM t WHERE s != 'x.t'",
		"CREATE MATERIALIZED VIEW sums ENGINE = AggregatingMergeTree ORDER BY tuple() AS WITH kept AS (SELECT * FROM numbers) SELECT sumState(v + throwIf(v = 13)) AS total FROM kept",
		"CREATE TABLE buffer (k UInt16, s String) ENGINE = Buffer(currentDatabase(), t, 1, 1000, 1000, 10, 10, 1000, 1000)")
	var partitions strings.Builder
	for k := range 101 {
		fmt.Fprintf(&partitions, "%d,7\n", k)
	}
	for last, want := range map[string]string{
		"70000,7":           "line 3002, column k: `70000` is outside the range",
		"500,7":             "line 3002, column k: `500`, column s: `7` breaks the constraint small, (k) of " + h.Database + ".t",
		partitions.String(): "101 partitions of " + h.Database + ".t at once",
		"1,default":         "throwIf",
		"1,materialized":    "throwIf",
		`1,""`:              "ILLEGAL_DIVISION",
		"1,seven":           "view " + h.Database + ".parse fails: Code: 6. DB::Exception: Cannot parse string 'seven'",
		"1,-7":              "a row, column v: `-7` breaks the constraint positive",
		"1,13":              "view " + h.Database + ".sums fails",
	} {
		assert.Contains(t, h.refusal("t", csv, manyRows+last), want)
	}
	assert.Contains(t, h.refusal("buffer", csv, manyRows+"500,7"), "line 3002, column k: `500`")
	_, err := h.stream("t", csv, io.MultiReader(strings.NewReader(manyRows+"2,1"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	require.ErrorContains(t, err, "did not arrive whole")
	assert.Zero(t, h.count("t")+h.count("numbers")+h.count("sums")+h.count("buffer"))

	assert.Equal(t, 3*blockRows, h.store("t", csv, manyRows), "the views' rows are not counted")
	assert.Equal(t, 1, h.store("buffer", csv, "k,s\n2,5"))
	h.exec("OPTIMIZE TABLE buffer")
	assert.EqualValues(t, 7*3*blockRows+5, h.Count(t, "SELECT sumMerge(total) FROM sums"), "each row passes each view once")
}

func TestABrokenViewIsFoundBeforeAnyRowIsStored(t *testing.T) {
	h := hold(t)
	h.exec("CREATE TABLE t (k UInt8) ENGINE = ReplacingMergeTree ORDER BY k",
		"CREATE TABLE u (k UInt8) ENGINE = Memory", "CREATE TABLE banned AS u",
		"CREATE MATERIALIZED VIEW v TO u AS SELECT k FROM t WHERE k NOT IN (SELECT k FROM banned)")
	assert.Equal(t, 1, h.store("t", csv, "k\n1"))
	assert.Equal(t, 1, h.store("v", csv, "k\n2"))
	assert.Equal(t, 2, h.count("u"))
	h.exec("DROP TABLE banned")
	assert.Contains(t, h.refusal("t", csv, "k\n3"), "view "+h.Database+".v fails")
	assert.Equal(t, 1, h.count("t"))
}

func TestWithoutATemporaryTableTheFileIsStillCheckedFirst(t *testing.T) {
	cfg := servertest.Config()
	cfg.ClickHouse.Fence = config.FenceClient
	h := holdOn(t, inSmallBlocks(teststack.New(t)), cfg)
	h.exec("CREATE TABLE t (k UInt8, s String, five UInt8 DEFAULT 5, d Dynamic, CONSTRAINT small CHECK k < 100) ENGINE = MergeTree ORDER BY k SETTINGS non_replicated_deduplication_window = 100")
	assert.Contains(t, h.refusal("t", csv, manyRows+"300,x"), "line 3002")
	assert.Contains(t, h.refusal("t", csv, "d\n1"), "temporary table")
	assert.Zero(t, h.count("t"))
	assert.Equal(t, 3*blockRows, h.store("t", csv, manyRows))
	assert.Zero(t, h.store("t", csv, manyRows))
	assert.Equal(t, 1, h.store("t", jsonl, `{"k":2}`))
	assert.EqualValues(t, 5*(3*blockRows+1), h.Count(t, "SELECT sum(five) FROM t"))
	_, err := h.stream("t", csv, strings.NewReader(manyRows+"200,x"))
	assert.ErrorContains(t, err, "Some rows may have been stored")
}

func TestAUserWhoMayOnlyInsertCanUpload(t *testing.T) {
	env := teststack.NewCluster(t)
	user := env.Database
	env.Exec(t, "CREATE TABLE t (k UInt8) ENGINE = MergeTree ORDER BY k")
	env.Exec(t, "CREATE USER "+user)
	t.Cleanup(func() { env.Exec(t, "DROP USER "+user) })
	env.Exec(t, fmt.Sprintf("GRANT SELECT ON system.*, KILL QUERY ON *.*, SHOW TABLES, INSERT ON %s.* TO %[1]s", user))
	address, err := url.Parse(env.ClickHouseURL)
	require.NoError(t, err)
	address.User = url.User(user)
	env.ClickHouseURL = address.String()
	h := holdOn(t, env, servertest.Config())
	assert.Contains(t, h.refusal("t", csv, "k\n1\n300"), "line 3")
	assert.Equal(t, 1, h.store("t", csv, "k\n1"))
	env.Exec(t, "GRANT CREATE TEMPORARY TABLE, CREATE ARBITRARY TEMPORARY TABLE ON *.*, TABLE ENGINE ON MergeTree TO "+user)
	env.Exec(t, "ALTER TABLE t ADD CONSTRAINT small CHECK k < 10")
	assert.Contains(t, h.refusal("t", csv, "k\n1\n10"), "line 3", "the documented grants are enough for a temporary table")
	env.Exec(t, "CREATE TABLE banned (k UInt8) ENGINE = Memory")
	env.Exec(t, "CREATE MATERIALIZED VIEW v ENGINE = Memory SQL SECURITY NONE AS SELECT k FROM t WHERE k NOT IN (SELECT k FROM banned)")
	assert.Equal(t, 1, h.store("t", csv, "k\n2"), "a view that the user may not try does not stop the rows")
	assert.Equal(t, 1, h.count("v"))
}

// breakInserts puts a proxy before ClickHouse, which breaks off each insert with that text once ClickHouse has begun it.
func breakInserts(t *testing.T, env *teststack.Env, text string) {
	address, err := url.Parse(env.ClickHouseURL)
	require.NoError(t, err)
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address.Host})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(bytes.NewReader(body)); !bytes.HasPrefix(body, []byte(text)) {
			forward.ServeHTTP(w, r)
			return
		}
		forward.ServeHTTP(httptest.NewRecorder(), r)
		assert.NoError(t, env.ClickHouse.Exec(r.Context(), "SYSTEM FLUSH LOGS query_log"))
		panic(http.ErrAbortHandler)
	}))
	t.Cleanup(proxy.Close)
	address.Host = proxy.Listener.Addr().String()
	env.ClickHouseURL = address.String()
}

func TestALostAnswerIsLookedUp(t *testing.T) {
	env := teststack.New(t)
	breakInserts(t, env, "INSERT INTO `"+env.Database)
	h := holdOn(t, env, servertest.Config())
	h.exec("CREATE TABLE t (k UInt8, s String) ENGINE = MergeTree ORDER BY k", "CREATE VIEW v AS SELECT * FROM t")
	assert.Equal(t, 3*blockRows, h.store("t", csv, manyRows))
	_, err := h.stream("v", csv, strings.NewReader(manyRows))
	require.ErrorIs(t, err, lockengine.Failed)
	assert.ErrorContains(t, err, "View")
	assert.Equal(t, 3*blockRows, h.count("t"))
}

// checkDeduplication uploads to a table whose rows are kept in local, partitioned by k.
func checkDeduplication(h *uploader, table, local string, deletes ...string) {
	t, file, all := h.t, manyRows+"2,7\n", 3*blockRows+1
	require.Equal(t, all, h.store(table, csv, file))
	require.Equal(t, all, h.count(table), "identical blocks of one file all land")
	for _, remove := range deletes {
		again, err := h.stream(table, csv, strings.NewReader(file))
		require.NoError(t, err)
		assert.Zero(t, again.Rows, remove)
		assert.Equal(t, []string{"ClickHouse dropped 3001 of the file's 3001 rows, as duplicates of an earlier upload of the same file"}, again.Notes)
		require.Equal(t, all, h.count(table))

		h.exec(fmt.Sprintf(remove, local))
		require.Zero(t, h.count(table), remove)
		assert.Equal(t, all, h.store(table, csv, file), remove)
		require.Equal(t, all, h.count(table), remove)
	}
}

func TestRowsLandAgainAfterADelete(t *testing.T) {
	h := holdOn(t, inSmallBlocks(teststack.New(t)), servertest.Config())
	const engine = " ENGINE = MergeTree PARTITION BY k ORDER BY k SETTINGS non_replicated_deduplication_window = 100, enable_block_number_column = 1, enable_block_offset_column = 1"
	h.exec("CREATE TABLE t (k UInt8, s String)"+engine, "CREATE TABLE stamped (k UInt8, at DateTime64(9) DEFAULT now64(9))"+engine)
	checkDeduplication(h, "t", "t", "DELETE FROM %s WHERE 1", "ALTER TABLE %s DELETE WHERE 1 SETTINGS mutations_sync = 1", "TRUNCATE %s",
		"DELETE FROM %s WHERE 1 SETTINGS lightweight_delete_mode = 'lightweight_update_force'")
	h.exec("ALTER TABLE t DROP PARTITION 2")
	assert.Equal(t, 1, h.store("t", csv, manyRows+"2,7\n"), "only the rows that landed are counted")
	assert.Equal(t, 2, h.store("stamped", csv, "k\n1")+h.store("stamped", csv, "k\n1"), "rows that differ in a default are no duplicates")
}

func TestReplicatedAndDistributedTables(t *testing.T) {
	h := holdOn(t, inSmallBlocks(teststack.NewCluster(t)), servertest.Config())
	db := h.Database
	h.exec(
		"CREATE TABLE "+db+".r ON CLUSTER replicas (k UInt8, s String) ENGINE = "+teststack.Replicated+" PARTITION BY k ORDER BY k",
		"CREATE TABLE "+db+".shard ON CLUSTER shards (k UInt8, s String, CONSTRAINT small CHECK k < 10) ENGINE = MergeTree PARTITION BY k ORDER BY k SETTINGS non_replicated_deduplication_window = 100",
		"CREATE TABLE spread AS shard ENGINE = Distributed(shards, currentDatabase(), shard, k)",
		"CREATE TABLE copies AS r ENGINE = Distributed(replicas, currentDatabase(), r)")
	checkDeduplication(h, "r", "r", "DELETE FROM %s WHERE 1", "ALTER TABLE %s DELETE WHERE 1 SETTINGS mutations_sync = 2")
	assert.Equal(t, 2, h.store("copies", csv, "k\n3\n4"))
	assert.Zero(t, h.store("copies", csv, "k\n3\n4"))

	assert.Contains(t, h.refusal("spread", csv, manyRows+"10,x"), "line 3002, column k: `10` breaks the constraint small")
	checkDeduplication(h, "spread", db+".shard", "DELETE FROM %s ON CLUSTER shards WHERE 1")
	h.Second.Exec(t, "DELETE FROM shard WHERE 1")
	h.store("spread", csv, manyRows+"2,7\n")
	assert.EqualValues(t, 3*blockRows, h.Second.Count(t, "SELECT count() FROM shard"), "a delete on another shard counts too")
}
