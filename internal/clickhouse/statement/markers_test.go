package statement

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/lockengine"
)

// lines makes a file of lines that are written with | between them.
func lines(text string) string { return strings.ReplaceAll(text, "|", "\n") }

func TestOnlyTheForwardPartIsRead(t *testing.T) {
	t.Parallel()
	for file, want := range map[string]string{
		"-- +goose Up|a;|-- +goose Down|z;":                                                     "2: a, skip 3-4",
		"--+GOOSE up|a||  --  +goose  DOWN |z 'never closed":                                    "2: a, skip 4-5",
		"-- +goose NO TRANSACTION|-- +goose Up|a;|-- +goose Down|-- nothing to undo":            "3: a",
		"-- +goose Up|-- +goose StatementBegin|a|-- +goose StatementEnd|b;|-- +goose Down|z;":   "3: a, 5: b, skip 6-7",
		"-- +goose Up|a;|-- +goose Down|-- +goose ENVSUB ON|-- +goose StatementEnd|z ${TABLE};": "2: a, skip 3-6",
		"-- +goose Up|INSERT INTO t FORMAT TSV|1|-- +goose Down|z;":                             "2: INSERT INTO t FORMAT TSV\n1, skip 4-5",
		"-- +migrate Down|z;|-- +migrate Up notransaction|a;":                                   "4: a, skip 1-2",
		"-- migrate:up transaction:false|a;|-- migrate:down transaction:false|z;":               "2: a, skip 3-4",
		"-- migrate:up|a;|-- migrate:down|z;|-- migrate:up|b;|-- migrate:down|y;":               "2: a, 6: b, skip 3-4, skip 7-8",
		"---- tern: disable-tx ----|a;|---- create above / drop below ----|z {{ .x }};":         "2: a, skip 3-4",
		"-- // create t|a;|-- //@UNDO|z;":                                                       "2: a, skip 3-4",
		"a;|--//@UNDO|z;":                                                                       "1: a, skip 2-3",
		"# --- !Ups|a;|# --- !Downs|z;":                                                         "2: a, skip 3-4",
		"a|--migration:split|b|--bun:split|c":                                                   "1: a, 3: b, 5: c",
		"--liquibase formatted sql|--changeset x:1|a|--rollback z;|--changeset x:2|b":           "3: a, 6: b",

		"-- Down migration|z;":                          "2: z",
		"a;|-- Rollback:|-- z;":                         "1: a",
		"a|-- changeset x:1|and b":                      "1: a\n-- changeset x:1\nand b",
		"a;|-- Migrate: down to 30 days|b;":             "1: a, 3: b",
		"-- +goose Up|a;|-- Rollback|-- +goose Down|z;": "2: a, skip 4-5",
		"-- Users !Ups|a;|-- !Downs: drop it|z;":        "2: a, skip 3-4",
		"a;|-- down from 30 days|b;":                    "1: a, 3: b",
		"a;|-- Migrate: the old rows first|b;":          "1: a, 3: b",
		"a;|-- Preconditions|-- Property id: uint|b;":   "1: a, 4: b",
		"a '-- +goose Down', '{{';|b":                   "1: a '-- +goose Down', '{{', 2: b",
	} {
		for _, ending := range []string{"\n", "\r\n"} {
			assert.Equal(t, want, strings.Join(split(t, strings.ReplaceAll(file, "|", ending)), ", "), file)
		}
	}
}

func TestMarkersThatCannotBeHonouredAreRefused(t *testing.T) {
	t.Parallel()
	for file, want := range map[string]string{
		"-- +goose Up|-- +goose ENVSUB ON|a '${X}';":                                      "line 2: the marker in “-- +goose ENVSUB ON” fills in",
		"-- +goose Up|a;|-- +goose Dwon|z;":                                               "line 3: the marker in “-- +goose Dwon” is not one",
		"-- migrate:up|a;|-- migrate:dwn|z;":                                              "line 3",
		"-- +goose Up|a; -- +goose Down|z;":                                               "line of its own",
		"-- +goose Up|a;|/* +goose Down */|z;":                                            "line of its own",
		"a; ---- create above / drop below ----|z;":                                       "line of its own",
		"a {{ .prefix }};|---- create above / drop below ----|z;":                         "line 1: tern fills in",
		"z;|-- +migrate Up|a;":                                                            "line 2: there is SQL before",
		"-- +goose Up|a /*|-- +goose Down|*/;":                                            "line 2: a quote or comment",
		"-- +goose Up|-- +goose Down|z;":                                                  "no SQL statement but in lines 2 to 3",
		"-- Up|a;|-- Down|z;":                                                             "line 3: the statements after “-- Down” may be meant to undo",
		"-- Up Migration|a;|-- Down Migration|z;":                                         "may be meant to undo",
		"a;|-- ===== ROLLBACK =====|z;":                                                   "may be meant to undo",
		"a;|-- migrator:down|z;":                                                          "may be meant to undo",
		"a;|/* Down */|z;":                                                                "may be meant to undo",
		"-- atlas:txtar||-- migration.sql --|a;":                                          "several files",
		"-- @DELIMITER $|a$":                                                              "what ends a statement",
		"--liquibase formatted sql|--changeset x:1 context:test|z;":                       "whether or how",
		"--liquibase formatted sql|--precondition-sql-check expectedResult:0 SELECT 1|z;": "whether or how",
	} {
		_, err := Split([]byte(lines(file)), 1000)
		if assert.ErrorContains(t, err, want, file) {
			assert.NotEmpty(t, lockengine.CodeOf(err))
		}
	}
}

// The page's editor keeps the rest, and may send it again.
func TestTheRestOfAFileNeverTurnsARollbackForward(t *testing.T) {
	t.Parallel()
	s, err := Split([]byte(lines("-- migrate:up|a; b;|-- migrate:down|z;|-- migrate:up|c|-- migrate:down|y;")), 1000)
	require.NoError(t, err)
	assert.Equal(t, []string{"2: b", "6: c", "skip 3-4", "skip 7-8"}, split(t, s.Rest(0)))
	_, err = Split([]byte(s.Rest(2)), 1000)
	require.ErrorContains(t, err, "no SQL statement")
}

func TestWhereRowsEnd(t *testing.T) {
	t.Parallel()
	const insert = "INSERT INTO t FORMAT "
	for file, rows := range map[string]string{
		"TSV|a;|b;|;|next":                          "TSV|a;|b;",
		"TSV|a;|b||next":                            "TSV|a;|b",
		"TSV|a\t||next":                             "TSV|a\t",
		`CSV|1,"a;"|2,"b";|next`:                    `CSV|1,"a;"|2,"b"`,
		`CSV|1,"a||;|""b"";|c"|2,5" disk||next`:     `CSV|1,"a||;|""b"";|c"|2,5" disk`,
		`JSONEachRow {"s":"a"};|next`:               `JSONEachRow {"s":"a"}`,
		`JSONEachRow {"s":"};\""},||{"s":||1} next`: `JSONEachRow {"s":"};\""},||{"s":||1}`,
		`JSONCompactEachRow|["a"]|["b"]|;next`:      `JSONCompactEachRow|["a"]|["b"]`,
	} {
		got := split(t, insert+lines(file))
		require.Len(t, got, 2, file)
		assert.Equal(t, "1: "+insert+lines(rows), got[0])
		assert.True(t, strings.HasSuffix(got[1], ": next"), got[1])
	}
	for file, want := range map[string]string{
		"TSV|a;|b;|":                      "line 3: the semicolon after this row",
		"CSV|1,a;|TRUNCATE t":             "line 2: the semicolon after this row",
		"CSV|1,a|TRUNCATE t;":             "line 3: the semicolon after this row",
		"CSV|1,a; -- done|TRUNCATE t":     "line 2: the semicolon after this row",
		`CSV|1,"a||TRUNCATE t`:            "never closed",
		`JSONEachRow|{}|{"s":"a;|next`:    "line 3: a row of JSON",
		`JSONEachRow|{"s":["a"};|next {}`: "line 2: a row of JSON",
	} {
		_, err := Split([]byte(insert+lines(file)), 1000)
		assert.ErrorContains(t, err, want, file)
	}
}

// It is not parallel, because it reads the process's count of allocated bytes.
func TestReadingAHugeFileCostsLittleMoreThanItsSize(t *testing.T) {
	const size = 2 << 20
	var tags strings.Builder
	for i := 0; tags.Len() < size; i++ {
		fmt.Fprintf(&tags, "$a%d$ ", i)
	}
	for unit, refused := range map[string]bool{"a;": true, "a ": false, "-- +goose Up\n-- +goose Down\na\n": true, tags.String(): true} {
		file := []byte(strings.Repeat(unit, max(size/len(unit), 1)))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Split(file, 1000)
		runtime.ReadMemStats(&after)
		assert.Equal(t, refused, err != nil, "%.20q: %v", unit, err)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(5*size), "%.20q", unit)
	}
}
