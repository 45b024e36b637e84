package schemachange_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/changetest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func (s server) mustMigrate(f schemachange.File) change.Change {
	s.t.Helper()
	c, err := s.Migrate(changetest.Context(s.t), s.Admin, f)
	require.NoError(s.t, err)
	c = s.ending(c.ID)
	require.Equal(s.t, change.Applied, c.Status, "%v", c.Error)
	return c
}

func TestARollbackSectionIsSkippedAndNamed(t *testing.T) {
	s := start(t, nil)
	file := schemachange.File{Content: []byte("-- +goose Up\n" + increment + ";\n\n-- +goose Down\nDROP TABLE t;\nDROP TABLE u;\n")}
	skipped := []change.Skipped{{Marker: "-- +goose Down", FirstLine: 4, LastLine: 6}}

	preview, err := s.DryRunMigration(t.Context(), s.Admin, file)
	require.NoError(t, err)
	assert.Equal(t, []change.Statement{{SQL: increment, Line: 2}}, preview.Statements)
	assert.Equal(t, []string{s.Table("t")}, preview.Tables)
	assert.Equal(t, skipped, preview.Skipped)
	assert.Zero(t, s.Sum())

	assert.Equal(t, skipped, s.mustMigrate(file).Skipped)
	batch, err := s.Batch(t.Context(), s.Admin, file)
	require.NoError(t, err)
	assert.Equal(t, skipped, batch.Skipped)
	assert.Len(t, batch.Items, 1)
	assert.Equal(t, 6, s.Sum())
}

func TestDryRunOfABatchJudgesEachStatement(t *testing.T) {
	s := start(t, nil)
	s.Hold("nightly", lockengine.Fact("u"))
	preview, err := s.DryRunBatch(t.Context(), s.Admin, schemachange.File{Content: []byte(increment + ";\nTRUNCATE u;\nSELECT 1")})
	require.NoError(t, err)
	require.Len(t, preview.Items, 3)
	assert.Empty(t, preview.Items[0].Preview.WaitsFor)
	assert.Contains(t, preview.Items[1].Preview.WaitsFor[0].Message, "nightly")
	assert.False(t, preview.Items[1].Preview.CanQueue)
	assert.Equal(t, lockengine.UnsupportedStatement, preview.Items[2].Error.Code)
	assert.Equal(t, 1, preview.Refused)
	assert.Zero(t, s.Sum())
}

func TestEveryKindOfChangeIsMadeInTheChosenDatabase(t *testing.T) {
	s := start(t, nil)
	other := teststack.NewClickHouse(t)
	changetest.Tables(t, other)
	ctx, in := changetest.Context(t), other.Database
	sum := func() uint64 { return other.Count(t, "SELECT sum(v) FROM t") }

	preview, err := s.DryRun(ctx, s.Admin, in, "INSERT INTO t SELECT * FROM u")
	require.NoError(t, err)
	assert.Equal(t, [][]string{{in + ".t"}, {in + ".u"}}, [][]string{preview.Tables, preview.Reads})

	release := s.Hold("nightly", lockengine.Fact(in+".t"))
	queued := schemachange.Submission{ID: "queued", SQL: increment, Database: in, Options: schemachange.Options{Queue: true}}
	c, err := s.Submit(ctx, s.Admin, queued)
	require.NoError(t, err)
	require.Equal(t, change.Queued, c.Status)
	release()
	assert.Equal(t, in, s.ending("queued").Database)
	assert.EqualValues(t, 3, sum())
	queued.Database = ""
	_, err = s.Submit(ctx, s.Admin, queued)
	require.ErrorIs(t, err, lockengine.Conflict, "the same SQL in another database is another change")

	file := schemachange.File{Content: []byte(increment + ";" + increment), Database: in}
	s.mustMigrate(file)
	_, err = s.Batch(ctx, s.Admin, file)
	require.NoError(t, err)
	_, err = s.Upload(ctx, s.Admin, schemachange.Upload{Table: "t", Database: in, Format: schemachange.CSV}, strings.NewReader("k,v\n9,100\n"))
	require.NoError(t, err)
	assert.EqualValues(t, 115, sum())
	assert.Zero(t, s.Sum())

	file.Database = "missing"
	_, err = s.Migrate(ctx, s.Admin, file)
	require.ErrorContains(t, err, `no database "missing"`)
}

func TestAMigrationOfSeveralTablesLetsEachMutationFinish(t *testing.T) {
	s := start(t, nil)
	s.mustMigrate(schemachange.File{Content: []byte("TRUNCATE u; ALTER TABLE t UPDATE v = 1 + sleep(0.5) WHERE 1; INSERT INTO u SELECT * FROM t")})
	assert.EqualValues(t, 3, s.Env.Count(t, "SELECT sum(v) FROM u"))
}
