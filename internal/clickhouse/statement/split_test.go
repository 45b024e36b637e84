package statement

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

const script = `-- Add notes; it's safe
ALTER TABLE t ADD COLUMN note String DEFAULT 'a;b\';''c';;
/* one /* nested; */ comment */
INSERT INTO "x;y" VALUES ($$é;$$,
  ‘;’); # done; really
INSERT INTO t FORMAT CSV
1,it's;ok

TRUNCATE ` + "`t;`" + ` // no semicolon
`

// split lists a file's statements after their lines, and then what it skips.
func split(t *testing.T, file string) (got []string) {
	t.Helper()
	s, err := Split([]byte(file), 1000)
	require.NoError(t, err, file)
	for _, piece := range s.Pieces {
		got = append(got, fmt.Sprintf("%d: %s", piece.Line, piece.SQL))
	}
	for _, skipped := range s.Skipped {
		got = append(got, fmt.Sprintf("skip %d-%d", skipped.FirstLine, skipped.LastLine))
	}
	return got
}

func TestSplitReadsFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	want := []string{
		`2: ALTER TABLE t ADD COLUMN note String DEFAULT 'a;b\';''c'`,
		"4: INSERT INTO \"x;y\" VALUES ($$é;$$,\n  ‘;’)",
		"6: INSERT INTO t FORMAT CSV\n1,it's;ok",
		"9: TRUNCATE `t;`",
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(script)
	require.NoError(t, err)
	for name, file := range map[string]string{
		"plain": script, "BOM": "\ufeff" + script, "UTF-16": utf16,
		"CRLF": strings.ReplaceAll(script, "\n", "\r\n"), "CR": strings.ReplaceAll(script, "\n", "\r"),
	} {
		assert.Equal(t, want, split(t, file), name)
	}
}

func TestSplitNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	for file, want := range map[string]string{
		"TRUNCATE a;\nTRUNCATE 'b;\nTRUNCATE c": "line 2: a quote or comment",
		"TRUNCATE a;\n\n/* TRUNCATE b;":         "line 3: a quote or comment",
		"TRUNCATE a;\n-- caf\xe9":               "line 2 is not UTF-8",
		"-- nothing\n;":                         "no SQL statement",
	} {
		_, err := Split([]byte(file), 1000)
		require.ErrorContains(t, err, want)
		assert.NotEmpty(t, lockengine.CodeOf(err))
	}
}

// A semicolon or name that the two lexers saw differently could hide a statement.
func TestLexerAgreesWithClickHouse(t *testing.T) {
	t.Parallel()
	c, _ := classifier(t)
	pieces := []string{
		"'", "'", "\"", "`", "\\", ";", ";", " ", "\n", "--", "//", "# ", "#!", "/*", "*/", "$", "$$", "$a$", "a", "x", "1", "‘", "’", "“", "”", "(", "\u00a0", "\ufeff",
	}
	random := rand.New(rand.NewPCG(1, 2))
	var samples, literals []string
	for range 4000 {
		var b strings.Builder
		for range 2 + random.IntN(9) {
			b.WriteString(pieces[random.IntN(len(pieces))])
		}
		samples, literals = append(samples, b.String()), append(literals, clickhouse.Quote(b.String()))
	}
	theirs, err := c.ClickHouse.Column(t.Context(), `
		WITH tokenizeQuery(arrayJoin([`+strings.Join(literals, ",")+`])) AS ts
		SELECT if(arrayExists(t -> toString(t.3) LIKE 'Error%', ts), 'error', arrayStringConcat(arrayMap(t -> t.1, arrayFilter(t -> t.3 = 'Semicolon', ts)), ' '))`)
	require.NoError(t, err)
	compared := 0
	for i, sql := range samples {
		if theirs[i] == "error" {
			continue
		}
		var semicolons []string
		for _, token := range lex(sql) {
			if token.is(";") {
				semicolons = append(semicolons, fmt.Sprint(token.at))
			}
		}
		compared++
		assert.Equal(t, theirs[i], strings.Join(semicolons, " "), "%q", sql)
	}
	assert.Greater(t, compared, 500)
}
