package statement

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

// maxParsedBytes is what fits, encoded, in ClickHouse's default max_query_size.
const maxParsedBytes = 190_000

// formatting asks for one spelling of sql. The text is encoded and the query
// unlogged, so that a password in it is not left in ClickHouse's logs.
func formatting(function, sql string) string {
	return fmt.Sprintf("SELECT ifNull(%s(base64Decode('%s')), '')",
		function, base64.StdEncoding.EncodeToString([]byte(sql)))
}

// format returns ClickHouse's spelling of one statement, or its syntax error.
func (a *analysis) format(sql string) (tokens, error) {
	if len(sql) > maxParsedBytes {
		return nil, lockengine.Errorf(lockengine.TooLarge,
			"the statement has %d bytes for ClickHouse to parse, and the limit is %d; split it, or upload rows as a file", len(sql), maxParsedBytes)
	}
	rows, err := a.ClickHouse.Column(a.ctx, formatting("formatQuerySingleLineOrNull", sql))
	if err != nil {
		return nil, unavailable(err)
	}
	if ts := lex(strings.Join(rows, "\n")); len(ts) > 0 {
		return ts, nil
	}
	// The message quotes the SQL, so ask for that of the SQL without its passwords.
	if _, err = a.ClickHouse.Column(a.ctx, formatting("formatQuerySingleLine", Redact(sql))); err == nil {
		return nil, lockengine.Errorf(lockengine.InvalidSQL, "Syntax error in or beside a password or address; check its quotes")
	}
	return nil, refusal(err)
}

// framing is what ClickHouse writes around a syntax error: its code, and the query that asked.
var framing = regexp.MustCompile(`(?s)^.*?DB::Exception: |(:? In scope SELECT ifNull|:? while executing 'FUNCTION format| \(version \d).*`)

// refusal gives ClickHouse's own words for SQL that it cannot parse.
func refusal(err error) error {
	const syntaxError, badArguments, tooDeep, astTooDeep, astTooBig, unknownParameter = 62, 36, 306, 167, 168, 456
	e, ok := errors.AsType[*clickhouse.Exception](err)
	if !ok || !strings.Contains(e.Message, "formatQuerySingleLine(") &&
		!slices.Contains([]int{syntaxError, badArguments, tooDeep, astTooDeep, astTooBig, unknownParameter}, e.Code) {
		return unavailable(err)
	}
	return lockengine.Errorf(lockengine.InvalidSQL, "%s", framing.ReplaceAllString(e.Message, ""))
}

func unavailable(err error) error {
	return lockengine.Errorf(lockengine.Unavailable, "ClickHouse could not check the statement, so nothing was changed; try again: %v", err)
}

func (a *analysis) explain(ts tokens) (*node, error) {
	lines, err := a.ClickHouse.Column(a.ctx, "EXPLAIN AST "+ts.String())
	if err != nil {
		return nil, refusal(err)
	}
	return parseTree(lines), nil
}

// definition returns the CREATE FUNCTION of a function that a user made. It is
// empty for one that runs a program.
func (a *analysis) definition(name string) (string, bool, error) {
	if a.defined == nil {
		rows, err := a.ClickHouse.Column(a.ctx, "SELECT concat(name, '/', create_query) FROM system.functions WHERE toString(origin) != 'System'")
		if err != nil {
			return "", false, unavailable(err)
		}
		a.defined, a.visited = map[string]string{}, map[string]bool{}
		for _, row := range rows {
			name, definition, _ := strings.Cut(row, "/")
			a.defined[name] = definition
		}
	}
	definition, ok := a.defined[name]
	return definition, ok, nil
}
