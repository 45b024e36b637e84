package statement

import (
	"strings"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
)

func (a *analysis) insert(verb string, ts tokens) error {
	if ts.starts("FUNCTION") {
		return unsupported("INSERT INTO FUNCTION writes to no table that can be locked")
	}
	a.class = change.NotQueueable
	if _, err := a.subject(verb, ts); err != nil {
		return err
	}
	// The rows also reach the table's materialized views, which only a load's lock follows.
	a.extra = lockengine.Fact(a.writes[0].String())
	if err := a.expressions(); err != nil {
		return err
	}
	if a.rowsAt > 0 {
		return a.values()
	}
	return nil
}

// valuesStart returns the index after the VALUES of an INSERT, or 0.
func valuesStart(ts tokens) int {
	for i := 0; i < len(ts) && ts[0].is("INSERT"); i++ {
		switch {
		case ts[i].is("("):
			i = ts.closing(i)
		case ts.get(i-1).is(".", "INTO", "TABLE"):
		case ts[i].is("SELECT", "WITH"):
			return 0
		case ts[i].is("VALUES"):
			return i + 1
		}
	}
	return 0
}

// values checks the rows after VALUES. The parser passes over them, yet
// ClickHouse evaluates them as expressions, subqueries included.
func (a *analysis) values() error {
	if a.rowsAt == len(a.given) {
		return lockengine.Errorf(lockengine.InvalidSQL, "the INSERT has no rows; write them after VALUES, or upload a file")
	}
	// Rows that differ only in their literals need checking once.
	var rows []string
	shapes := map[string]bool{}
	for ts := a.given[a.rowsAt:]; len(ts) > 0; {
		end := ts.closing(0)
		if !ts[0].is("(") || end == len(ts) {
			return lockengine.Errorf(lockengine.InvalidSQL, "after VALUES, each row must stand in parentheses, with every quote closed")
		}
		if key := shape(ts[:end+1]); !shapes[key] {
			shapes[key], rows = true, append(rows, ts[:end+1].String())
		}
		ts = skip(ts[end+1:], ",")
	}
	found, err := a.tablesInSelect("SELECT " + strings.Join(rows, ", "))
	a.reads = append(a.reads, found...)
	return err
}

// shape is a row without its literals, unless they may be a function's arguments.
func shape(row tokens) string {
	var b strings.Builder
	for _, t := range row {
		switch {
		case t.isName() && !t.is("NULL", "TRUE", "FALSE"):
			return row.String()
		case t.kind == symbol:
			b.WriteString(t.raw)
		default:
			b.WriteByte('?')
		}
	}
	return b.String()
}
