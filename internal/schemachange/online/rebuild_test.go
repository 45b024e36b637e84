package online_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// batch is ten rows of the table that plain makes.
const batch = "INSERT INTO %[1]s (id, k, v) SELECT 10000 + %[2]d * 10 + number, number %% 7, %[2]d FROM numbers(10)"

const plainColumns = "(id UInt64, k UInt8, v Int64)"

// plain makes t and ref, with the same 1,000 rows in three partitions.
func (r *rig) plain() {
	r.exec("CREATE TABLE t "+plainColumns+" ENGINE = MergeTree PARTITION BY id % 3 ORDER BY id", "CREATE TABLE ref AS t")
	r.fill("INSERT INTO %s SELECT number, number %% 7, -number FROM numbers(1000)")
}

// fill sends a statement for t, and the same for ref.
func (r *rig) fill(sql string) {
	r.t.Helper()
	require.NoError(r.t, r.locked(fmt.Sprintf(sql, "t")))
	require.NoError(r.t, r.locked(fmt.Sprintf(sql, "ref")))
}

// live rebuilds with batches inserted before the start, during the copy, and after the swap.
func (r *rig) live(w *writer, asked change.Rebuild) change.Change {
	r.t.Helper()
	r.set(point{sql: "INSERT INTO \\S+_staging"})
	id := r.rebuild(asked)
	pass, _ := r.reach()
	w.more()
	pass()
	// On a loaded machine, thousands of partitions take most of one wait.
	r.await(id, "the copy", func(c change.Change) bool {
		return c.Status.Ended() || c.Progress != nil && c.Progress.Phase != change.Copying
	})
	c := r.ends(id, change.Applied)
	w.finish()
	return c
}

func (r *rig) definition(table string) string {
	_, rest, _ := strings.Cut(r.text("SELECT create_table_query FROM system.tables WHERE database = currentDatabase() AND name = '"+table+"'"), " (")
	return rest
}

func TestARebuildKeepsEveryValueAndAllOfTheDefinition(t *testing.T) {
	r := start(t)
	const definition = ` (
		id UInt64 COMMENT 'it''s the id' CODEC(Delta, ZSTD(3)), k UInt8, v Int64,
		luck UInt32 DEFAULT rand(), stamp UInt64 MATERIALIZED rand64(), twice Int64 MATERIALIZED 2 * v, label String ALIAS concat('k', toString(k)),
		raw String EPHEMERAL 'ab', size UInt8 DEFAULT length(raw), at DateTime DEFAULT '2100-01-01 00:00:00', note Nullable(String) DEFAULT if(k = 1, NULL, 'n'),
		tags Map(LowCardinality(String), Array(UInt8)) DEFAULT map('k', [k]), nest Nested(a UInt8, b String), "ORDER BY x" Float32 DEFAULT nan TTL at + INTERVAL 1 DAY,
		INDEX by_v v TYPE minmax GRANULARITY 2, PROJECTION by_k (SELECT k, count() GROUP BY k), CONSTRAINT small CHECK k < 100
		) ENGINE = MergeTree PARTITION BY id %% 2 ORDER BY %s TTL at + INTERVAL 1 YEAR
		SETTINGS index_granularity = 64, lightweight_mutation_projection_mode = 'rebuild' COMMENT 'SETTINGS; a table'`
	r.exec("CREATE TABLE t"+fmt.Sprintf(definition, "id"), "CREATE TABLE ref"+fmt.Sprintf(definition, "(k, id)"))
	r.fill("INSERT INTO %s (id, k, v, raw, nest.a, nest.b) SELECT number, number %% 7, -number, 'abc', [1], ['x'] FROM numbers(1500)")
	r.exec("SYSTEM STOP TTL MERGES t")
	require.NoError(t, r.locked("INSERT INTO t (id, k, v, at) VALUES (5000, 1, 1, '2001-01-01 00:00:00')"))
	r.fill("DELETE FROM %s WHERE k = 3")

	c := r.live(r.write("t", batch), change.Rebuild{Table: "t", OrderBy: "k, id"})

	assert.Equal(t, r.definition("ref"), r.definition("t"))
	r.exec("OPTIMIZE TABLE t FINAL") // It removes the row that has expired.
	r.same("SELECT * EXCEPT luck, twice, label FROM ref", "SELECT * EXCEPT luck, twice, label FROM t")
	old := c.Progress.OldTable + " WHERE id != 5000"
	r.same("SELECT id, luck, stamp FROM "+old, "SELECT id, luck, stamp FROM t WHERE id IN (SELECT id FROM "+old+")")
	assert.EqualValues(t, r.Count(t, "SELECT count() FROM "+old)+1, c.Rows)
	assert.Zero(t, r.Count(t, "SELECT count() FROM system.parts WHERE database = currentDatabase() AND table = 't' AND active AND rows > 0 AND projections = []"))
	assert.Regexp(t, "(?s)same row count and checksum.*kept as "+c.Progress.OldTable+".*window for deduplication", strings.Join(c.Notes, " "))
}

func TestEnginesThatCombineRowsGiveTheSameResult(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ columns, engine, rows, result string }{
		// Nothing but their order says which of two rows wins.
		"Replacing":   {"v Int64", "ReplacingMergeTree", "%[2]d * 1000 + number", "v"},
		"Collapsing":  {"v Int64, sign Int8", "CollapsingMergeTree(sign)", "intDiv(%[2]d + 1, 2), if((%[2]d + id) %% 2 = 0, 1, -1)", "v, sign"},
		"Summing":     {"v Int64", "SummingMergeTree", "%[2]d + 1", "v"},
		"Aggregating": {"v AggregateFunction(uniqExact, Int64)", "AggregatingMergeTree", "initializeAggregation('uniqExactState', toInt64(%[2]d))", "finalizeAggregation(v)"},
	} {
		t.Run(name, func(t *testing.T) {
			if name != "Replacing" {
				teststack.Long(t)
			}
			r := start(t)
			create := "CREATE TABLE %s (id UInt64, k UInt8, " + c.columns + ") ENGINE = " + c.engine + " ORDER BY %s"
			r.exec(fmt.Sprintf(create, "t", "(id, k)"), fmt.Sprintf(create, "ref", "(k, id)"), "SYSTEM STOP MERGES t")
			// Each batch has half of the keys of the one before, so that rows of every age survive.
			insert := "INSERT INTO %[1]s SELECT (%[2]d + 4) * 75 + number AS id, id %% 7, " + c.rows + " FROM numbers(150)"
			for old := -4; old < 0; old++ {
				require.NoError(t, r.locked(fmt.Sprintf(insert, "t", old)))
				r.exec(fmt.Sprintf(insert, "ref", old))
			}
			r.live(r.write("t", insert), change.Rebuild{Table: "t", OrderBy: "(k, id)"})
			r.same("SELECT id, k, "+c.result+" FROM ref FINAL", "SELECT id, k, "+c.result+" FROM t FINAL")
		})
	}
}

func TestViewsAroundTheTableSeeEachRowOnce(t *testing.T) {
	r := start(t)
	r.exec("CREATE TABLE t "+plainColumns+" ENGINE = MergeTree ORDER BY id", "CREATE TABLE ref AS t", "CREATE TABLE seen AS t",
		"CREATE MATERIALIZED VIEW onward TO seen AS SELECT * FROM t",
		"CREATE TABLE inbox AS t ENGINE = Null", "CREATE MATERIALIZED VIEW feeder TO t AS SELECT * FROM inbox",
		"CREATE VIEW shown AS SELECT * FROM t", "CREATE DICTIONARY lookup (id UInt64, v Int64) PRIMARY KEY id SOURCE(CLICKHOUSE(TABLE 't')) LAYOUT(HASHED) LIFETIME(0)")
	r.fill("INSERT INTO %s SELECT number, number %% 7, -number FROM numbers(500)")
	asked := change.Rebuild{Table: "t", OrderBy: "(k, id)", PartitionBy: "k"}
	preview, err := r.DryRunOnline(t.Context(), r.Admin, change.Online{Rebuild: &asked})
	require.NoError(t, err)
	assert.Regexp(t, "onward gets each insert.*feeder feeds it.*shown reads it", strings.Join(preview.Plan.Dependents, " "))

	r.live(r.write("inbox", batch), asked)

	for _, table := range []string{"t", "seen", "shown"} {
		r.same("SELECT * FROM ref", "SELECT * FROM "+table)
	}
	assert.Contains(t, r.definition("t"), "PARTITION BY k ORDER BY (k, id)")
}

func TestPartitionsOfEverySize(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		partitions, rows, pieceRows int
		long                        bool
	}{
		"none":      {partitions: 1, pieceRows: 400},
		"one huge":  {partitions: 1, rows: 200_000, pieceRows: 70_000},
		"thousands": {partitions: 2000, rows: 6000, pieceRows: 1_000_000, long: true},
	} {
		t.Run(name, func(t *testing.T) {
			if t.Parallel(); c.long {
				teststack.Long(t)
			}
			r := startOn(t, teststack.New(t), c.pieceRows)
			r.exec(fmt.Sprintf("CREATE TABLE t %s ENGINE = MergeTree PARTITION BY id %% %d ORDER BY id", plainColumns, c.partitions),
				"CREATE TABLE ref AS t ENGINE = Memory")
			r.fill(fmt.Sprintf("INSERT INTO %%s SELECT number, number, -number FROM numbers(%d)", c.rows))
			asked := change.Rebuild{Table: "t", OrderBy: "(k, id)"}
			if c.rows == 0 {
				assert.Zero(t, r.ends(r.rebuild(asked), change.Applied).Rows)
				assert.Contains(t, r.definition("t"), "ORDER BY (k, id)")
				return
			}
			r.live(r.write("t", batch), asked)
			r.same("SELECT * FROM ref", "SELECT * FROM t")
		})
	}
}

func TestLikeChangesTypesAndFailsOnAValueThatWouldNotSurvive(t *testing.T) {
	r := start(t)
	r.plain()
	r.exec("CREATE TABLE wanted (id UInt32, k LowCardinality(String), v Int16, added UInt8 DEFAULT 7) ENGINE = MergeTree ORDER BY (k, id)")
	id := r.rebuild(change.Rebuild{Table: "t", Like: "wanted", HoldSwap: true})
	r.phase(id, change.Ready)
	// The writer's insert succeeds, although the new table would store 4464.
	r.fill("INSERT INTO %s VALUES (5000, 1, 70000)")
	assert.Regexp(t, "the column v has the value 70000, which Int16 cannot hold.*t is as it was", r.ends(id, change.Failed).Error.Message)
	r.same("SELECT * FROM ref", "SELECT * FROM t")

	r.fill("DELETE FROM %s WHERE id = 5000")
	r.ends(r.rebuild(change.Rebuild{Table: "t", Like: "wanted"}), change.Applied)
	assert.Equal(t, r.definition("wanted"), r.definition("t"))
	r.same("SELECT id, toString(k), v, 7 FROM ref", "SELECT * FROM t")
}

func TestARowThatTheNewDefinitionRefusesFailsTheRebuildAndNotItsWriter(t *testing.T) {
	r := start(t)
	r.plain()
	id := r.rebuild(change.Rebuild{Table: "t", OrderBy: "intDiv(1, v - 5)", HoldSwap: true})
	r.phase(id, change.Ready)
	r.fill("INSERT INTO %s VALUES (5000, 1, 5)")
	assert.Regexp(t, "cannot take the rows.*Division by zero", r.ends(id, change.Failed).Error.Message)
	r.same("SELECT * FROM ref", "SELECT * FROM t")
}

func TestAChangeThatTookNoLockIsNotUndoneByTheSwap(t *testing.T) {
	r := start(t)
	r.plain()
	for _, sql := range []string{"ALTER TABLE t ADD COLUMN note String", "ALTER TABLE t UPDATE v = 0 WHERE 1 SETTINGS mutations_sync = 1"} {
		r.set(point{sql: moving})
		id := r.begin(resort)
		pass, _ := r.reach()
		r.exec(sql)
		pass()
		assert.Contains(t, r.ends(id, change.Failed).Error.Message, "without a lock", sql)
	}
}

func TestReadsAndTheSwapPassThoseWhoWaitForARebuild(t *testing.T) {
	r := start(t)
	r.plain()
	w := r.write("t", batch)
	r.set(point{sql: "INSERT INTO \\S+_staging"})
	id := r.rebuild(change.Rebuild{Table: "t", OrderBy: "(k, id)", HoldSwap: true})
	pass, _ := r.reach()
	r.steer(r.Pause, id)
	pass()
	paused := r.await(id, "the piece ends", func(c change.Change) bool { return c.Progress.RowsDone > 0 && c.Progress.RowsPerSecond == 0 })
	assert.Less(t, paused.Progress.RowsDone, int64(1000))
	_, err := r.Swap(t.Context(), r.Admin, id)
	require.ErrorContains(t, err, "resume it first")

	loaded, _ := r.Ask("load", lockengine.Fact("t"))
	stopReading := r.Hold("report", lockengine.Read("t"))
	w.more()
	now, err := r.Show(t.Context(), r.Admin, id)
	require.NoError(t, err)
	assert.Equal(t, paused.Progress, now.Progress)

	r.steer(r.Resume, id)
	r.phase(id, change.Ready)
	r.steer(r.Swap, id)
	r.says(id, "job report")
	w.more()
	w.finish()
	assert.NotContains(t, r.definition("t"), "(k, id)")
	select {
	case <-loaded:
		t.Fatal("a load was granted beside the rebuild")
	default:
	}
	stopReading()
	r.ends(id, change.Applied)
	<-loaded
	r.same("SELECT * FROM ref", "SELECT * FROM t")
}

func TestGrantsAndRowPoliciesStayWithTheName(t *testing.T) {
	t.Parallel()
	r := startOn(t, teststack.NewCluster(t), 1000)
	r.replicated()
	user, address := r.User(t, "", "SELECT, INSERT ON "+r.Table("t"))
	r.exec(fmt.Sprintf("CREATE ROW POLICY %[1]s ON t USING k = 1 TO %[1]s", user), fmt.Sprintf("CREATE ROW POLICY %[1]s_others ON t USING 1 TO ALL EXCEPT %[1]s", user))
	t.Cleanup(func() { r.exec(fmt.Sprintf("DROP ROW POLICY %[1]s, %[1]s_others ON t", user)) })
	// This writer may use no working table, and may read few of its own rows.
	limited := *r
	limited.Env = new(*r.Env)
	limited.ClickHouseURL = address
	w := limited.write("t", "INSERT INTO %[1]s VALUES (10000 + %[2]d, 1, 0), (20000 + %[2]d, 2, 0)")

	c := r.live(w, change.Rebuild{Table: "t", OrderBy: "(k, id)"})

	assert.Contains(t, strings.Join(c.Warnings, " "), "Row policies stay with the name")
	r.same("SELECT * FROM ref", "SELECT * FROM t")
	options, err := clickhouse.ParseDSN(address)
	require.NoError(t, err)
	limited.ClickHouse, err = clickhouse.Open(options)
	require.NoError(t, err)
	defer limited.ClickHouse.Close()
	assert.Equal(t, r.Count(t, "SELECT count() FROM ref WHERE k = 1"), limited.Count(t, "SELECT count() FROM t"))
}
