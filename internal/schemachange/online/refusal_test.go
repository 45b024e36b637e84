package online_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/lockengine"
)

func (r *rig) refuses(asked change.Online, why string) {
	r.t.Helper()
	_, err := r.SubmitOnline(r.t.Context(), r.Admin, schemachange.OnlineSubmission{Online: asked})
	if assert.Error(r.t, err, why) {
		assert.Contains(r.t, err.Error(), why)
	}
}

func TestWhatCannotBeDoneExactlyIsRefusedBeforeAnythingIsMade(t *testing.T) {
	r := start(t)
	r.plain()
	r.exec("CREATE TABLE mem AS t ENGINE = Memory", "CREATE TABLE narrow (id UInt64) ENGINE = MergeTree ORDER BY id",
		"CREATE TABLE watched AS t", "CREATE MATERIALIZED VIEW watcher ENGINE = Null AS SELECT k FROM watched")
	const tables = "SELECT count() FROM system.tables WHERE database = currentDatabase()"
	before := r.Count(t, tables)
	for why, asked := range map[string]change.Rebuild{
		"say what is to change":       {Table: "t"},
		"has no table":                {Table: "absent", OrderBy: "k"},
		"only MergeTree tables":       {Table: "mem", OrderBy: "k"},
		"`typo`":                      {Table: "t", OrderBy: "(typo, id)"},
		"must be an expression":       {Table: "t", OrderBy: "k SETTINGS index_granularity = 1"},
		"partition key \"k); DROP":    {Table: "t", PartitionBy: "k); DROP TABLE t; --"},
		"a name and its arguments":    {Table: "t", Engine: "MergeTree AS SELECT 1"},
		`the engine "Log"`:            {Table: "t", Engine: "Log"},
		"is not replicated":           {Table: "t", Engine: "ReplicatedMergeTree"},
		"has 1000 rows":               {Table: "t", Like: "ref"},
		"uses the column k, so every": {Table: "watched", Like: "narrow"},
	} {
		r.refuses(change.Online{Rebuild: &asked, Force: true}, why)
	}
	const create = "CREATE MATERIALIZED VIEW mv "
	for why, sql := range map[string]string{
		"statement of a new view": "CREATE VIEW v AS SELECT * FROM t",
		"leave POPULATE out":      create + "ENGINE = MergeTree ORDER BY k POPULATE AS SELECT * FROM t",
		"without UNION":           create + "TO ref AS SELECT * FROM t UNION ALL SELECT * FROM mem",
		"twice":                   create + "TO ref AS SELECT * FROM t WHERE id IN (SELECT v FROM t)",
		"its own source":          create + "TO t AS SELECT * FROM t",
		"would miss the old rows": create + "TO watched AS SELECT * FROM t",
		"exists already":          "CREATE MATERIALIZED VIEW watcher TO ref AS SELECT * FROM t",
		"`typo`":                  create + "TO ref AS SELECT typo FROM t",
	} {
		r.refuses(change.Online{Backfill: sql, Force: true}, why)
	}
	_, err := r.DryRunOnline(t.Context(), r.Person("viewer@example.com"), change.Online{Rebuild: &change.Rebuild{Table: "t", OrderBy: "k"}})
	require.ErrorIs(t, err, lockengine.Forbidden)
	assert.Equal(t, before, r.Count(t, tables))
}

func TestWritersThatIgnoreTheLockAreFound(t *testing.T) {
	r := start(t)
	r.plain()
	asked := change.Online{Rebuild: &change.Rebuild{Table: "t", OrderBy: "k", Engine: "ReplacingMergeTree"}}
	preview, err := r.DryRunOnline(t.Context(), r.Admin, asked)
	require.NoError(t, err)
	assert.Empty(t, preview.Plan.Obstacles)
	assert.Contains(t, preview.Plan.Definition, "ENGINE = ReplacingMergeTree\nPARTITION BY id % 3\nORDER BY k")
	assert.EqualValues(t, 1000, preview.Plan.Rows)
	assert.Less(t, preview.Plan.BytesNeeded, preview.Plan.BytesFree)
	assert.Contains(t, strings.Join(preview.Warnings, " "), "Rows will begin to collapse")

	r.exec("CREATE TABLE inbox AS t ENGINE = Null", "CREATE MATERIALIZED VIEW feeder TO t AS SELECT * FROM inbox",
		"CREATE MATERIALIZED VIEW hourly REFRESH AFTER 1 YEAR APPEND TO inbox EMPTY AS SELECT * FROM ref")
	r.refuses(asked, "hourly feeds "+r.Table("t")+" and takes no lock")
	r.exec("DROP VIEW hourly", "INSERT INTO t VALUES (5000, 1, 1)")
	const unlocked = "got 1 insert that took no lock"
	r.refuses(asked, unlocked)

	for sql, warns := range map[string]bool{
		"EXCHANGE TABLES ref AND t":                   true,
		"RENAME TABLE t TO old":                       true,
		"ALTER TABLE t REPLACE PARTITION 1 FROM ref":  true,
		"ALTER TABLE ref REPLACE PARTITION 1 FROM t":  false,
		"ALTER TABLE t ADD COLUMN note String":        false,
		"RENAME TABLE ref TO a_table_that_nobody_fed": false,
	} {
		c, err := r.DryRun(t.Context(), r.Admin, "", sql)
		require.NoError(t, err, sql)
		assert.Equal(t, warns, strings.Contains(strings.Join(c.Warnings, " "), unlocked), sql)
	}

	asked.Force = true
	assert.Contains(t, strings.Join(r.ends(r.begin(asked), change.Applied).Warnings, " "), unlocked)
}
