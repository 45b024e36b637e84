package relay

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/clickhouse/statement"
)

// The bar marks where the rows begin.
var heads = []string{
	"INSERT INTO t VALUES| (1)",
	"insert into t (a, `b)`) values|(1, 'select')",
	"/* {\"node\": \"VALUES\"} */ INSERT INTO db.t SETTINGS a = 'FORMAT CSV ' FORMAT JSONEachRow|\n{\"a\": \"'\"}",
	"INSERT INTO values VALUES| (1)",
	"INSERT INTO format FORMAT Values| (1)",
	"INSERT INTO db.select FORMAT Native|\n\x00\xff'",
	"INSERT INTO FUNCTION file('x') FORMAT CSV|\n1",
	"INSERT INTO t SELECT a AS format FROM input('a String') FORMAT CSV|\n'",
	"INSERT INTO t SELECT format FROM source ",
	"INSERT INTO t SELECT * FROM values(1, 2) JOIN other USING c1",
	"INSERT INTO t WITH 1 AS values SELECT values + 1",
	"INSERT INTO t VALUES",
	"SELECT 1 FORMAT CSV \n",
	"",
}

func TestSQLEndsWhereTheRowsBegin(t *testing.T) {
	for _, marked := range heads {
		want, rows, hasRows := strings.Cut(marked, "|")
		end := io.EOF
		if hasRows {
			end = errors.New("the rows were waited for")
		}
		sql, partial := ReadSQL(io.MultiReader(strings.NewReader(want+rows), iotest.ErrReader(end)))
		assert.Equal(t, want, sql)
		assert.False(t, partial, marked)
	}
}

func TestSQLThatIsTooLongOrCutShortIsPartial(t *testing.T) {
	sql, partial := ReadSQL(strings.NewReader("SELECT " + strings.Repeat("1,", MaxSQL)))
	assert.True(t, partial)
	assert.Len(t, sql, MaxSQL)
	sql, partial = ReadSQL(io.MultiReader(strings.NewReader("DROP TABLE t"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	assert.True(t, partial)
	assert.Equal(t, "DROP TABLE t", sql)
}

func TestOnlyReads(t *testing.T) {
	for sql, want := range map[string]bool{
		"/* INSERT */ (select 1)": true, "WITH 'INSERT' AS a SELECT a": true, "SHOW TABLES": true,
		"WITH 1 AS a INSERT INTO t SELECT a": false, "-- SELECT\nDROP TABLE t": false, "": false,
	} {
		assert.Equal(t, want, statement.OnlyReads(sql), sql)
	}
}

func FuzzReadSQL(f *testing.F) {
	for _, marked := range heads {
		f.Add(strings.Replace(marked, "|", "", 1))
	}
	f.Fuzz(func(t *testing.T, text string) {
		sql, _ := ReadSQL(strings.NewReader(text))
		require.True(t, strings.HasPrefix(text, sql))
		// A heredoc's opening is a word until its closing has come.
		if !strings.Contains(text, "$") {
			inPieces, _ := ReadSQL(iotest.OneByteReader(strings.NewReader(text)))
			require.Equal(t, sql, inPieces)
		}
	})
}
