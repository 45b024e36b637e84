package schemachange_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/lockengine"
)

func TestBatchGivesEachStatementItsOwnResult(t *testing.T) {
	s := start(t, nil)
	s.Hold("nightly", lockengine.Fact("u"))
	file := schemachange.File{ID: "b", Content: []byte("\ufeff-- edits; all independent\r\n" + increment + ";\r\nTRUNCATE u;\r\nALTER TABLE t ADD;\r\n" +
		"ALTER TABLE t DROP COLUMN missing;\r\nALTER TABLE t UPDATE v = v + length(';') WHERE 1")}
	for range 2 {
		result, err := s.Batch(t.Context(), s.Admin, file)
		require.NoError(t, err)
		var got []string
		for _, item := range result.Items {
			code := lockengine.Code("")
			if item.Error != nil {
				code = item.Error.Code
			}
			got = append(got, fmt.Sprint(item.Line, " ", item.Status, " ", code))
		}
		assert.Equal(t, []string{"2 applied ", "3 busy busy", "4 failed invalid_sql", "5 failed failed", "6 applied "}, got)
		assert.Equal(t, [2]int{2, 3}, [2]int{result.Applied, result.Failed})
		assert.Equal(t, 6, s.Sum(), "repeating the call repeats nothing")
	}
}

func TestMigrationLocksOnceAndStopsAtTheFirstFailure(t *testing.T) {
	s := start(t, nil)
	migrate := func(id, sql string) (change.Change, error) {
		return s.Migrate(t.Context(), s.Admin, schemachange.File{ID: id, Content: []byte(sql), Options: schemachange.Options{Queue: true}})
	}
	const file = increment + ";\nINSERT INTO u SELECT * FROM t;\nALTER TABLE t DROP COLUMN missing;\nTRUNCATE t"
	_, err := migrate("invalid", file+";\nSELECT 1")
	require.ErrorIs(t, err, lockengine.UnsupportedStatement)
	assert.Contains(t, err.Error(), "line 5")

	release := s.Hold("nightly", lockengine.Fact("u"))
	_, err = migrate("busy", file)
	require.ErrorIs(t, err, lockengine.Busy)
	assert.Zero(t, s.Sum())
	c, err := migrate("queued", "ALTER TABLE u ADD COLUMN x Int8; ALTER TABLE u DROP COLUMN x")
	require.NoError(t, err)
	assert.Equal(t, change.Queued, c.Status, "a migration of one table can be queued")
	release()
	require.Equal(t, change.Applied, s.ending("queued").Status)

	_, err = migrate("partly", file)
	require.NoError(t, err)
	c = s.ending("partly")
	assert.Equal(t, change.Failed, c.Status)
	assert.Contains(t, c.Error.Message, "stopped at line 3, with 2 of its 4 statements applied")
	var applied []bool
	for _, statement := range c.Statements {
		applied = append(applied, statement.Applied)
	}
	assert.Equal(t, []bool{true, true, false, false}, applied)
	assert.Equal(t, 3, s.Sum())
	assert.EqualValues(t, 3, s.Env.Count(t, "SELECT count() FROM u WHERE v = 1"), "the copy came after the mutation had finished")
	s.AwaitFree()
}
