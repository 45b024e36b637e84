package online_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/model/change"
)

// backfill is live for a view.
func (r *rig) backfill(w *writer, sql string) change.Change {
	r.t.Helper()
	r.set(point{sql: "INSERT INTO \\S+_feed"})
	id := r.begin(change.Online{Backfill: sql})
	pass, _ := r.reach()
	w.more()
	pass()
	c := r.ends(id, change.Applied)
	w.finish()
	return c
}

func TestABackfillGivesTheViewEachRowOnce(t *testing.T) {
	r := start(t)
	r.plain()
	r.exec("ALTER TABLE t ADD COLUMN twice Int64 MATERIALIZED 2 * v",
		"CREATE TABLE names ENGINE = Memory AS SELECT toUInt8(number) AS k, concat('name ', toString(number)) AS name FROM numbers(7)",
		"CREATE TABLE totals (name String, rows UInt64, total Int64) ENGINE = SummingMergeTree PARTITION BY length(name) ORDER BY name")
	require.NoError(t, r.locked("INSERT INTO totals VALUES ('before', 1, 1)"))

	c := r.backfill(r.write("t", batch), `create materialized view mv to totals as
		with doubled as (select k, twice from t where id % 2 = 0)
		select name, count() as rows, sum(twice) as total from doubled join names using k group by name;`)

	r.same("SELECT name, count(), sum(2 * v) FROM ref JOIN names USING k WHERE id % 2 = 0 GROUP BY name UNION ALL SELECT 'before', 1, 1", "SELECT * FROM totals FINAL")
	assert.Equal(t, []string{r.Table("names")}, c.Reads)
}

func TestABackfillKeepsTheOrderOfRowsThatReplaceOthers(t *testing.T) {
	r := start(t)
	r.plain()
	r.backfill(r.write("t", batch), "CREATE MATERIALIZED VIEW latest ENGINE = ReplacingMergeTree ORDER BY k AS SELECT t.k AS k, v FROM t WHERE v != 0")
	r.same("SELECT k, max(v) FROM ref GROUP BY k", "SELECT * FROM latest FINAL")
}

// The embedded engine's default database hides its tables' UUIDs, by which a swap and a view's own table are found.
func TestBothWorkInTheDefaultDatabase(t *testing.T) {
	r := start(t)
	table, view := "default."+r.Database+"_t", "default."+r.Database+"_view"
	r.exec("CREATE TABLE "+table+plainColumns+" ORDER BY id", "CREATE TABLE ref AS "+table)
	w := r.write(table, batch)
	r.ends(r.begin(change.Online{Backfill: "CREATE MATERIALIZED VIEW " + view + " ENGINE = MergeTree ORDER BY id AS SELECT * FROM " + table}), change.Applied)
	r.set(point{sql: "EXCHANGE TABLES \\S+_t`", delivered: true})
	id := r.rebuild(change.Rebuild{Table: table, OrderBy: "(k, id)"})
	_, cut := r.reach()
	cut()
	old := r.ends(id, change.Applied).Progress.OldTable
	w.finish()

	r.same("SELECT * FROM ref", "SELECT * FROM "+table)
	r.same("SELECT * FROM ref", "SELECT * FROM "+view)
	assert.Equal(t, "k, id", r.text("SELECT sorting_key FROM system.tables WHERE database = 'default' AND name = '"+r.Database+"_t'"))
	r.exec("DROP VIEW "+view, "DROP TABLE "+table, "DROP TABLE "+old)
}
