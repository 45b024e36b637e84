package statement

import (
	"slices"
	"strings"

	"github.com/tablelock/tablelock/lockengine"
)

// Logged is what the text of a statement in the query log adds to the log's other columns.
type Logged struct {
	OnCluster bool
	// Renames are from and to, in order. With Exchanges, each pair changes places.
	Renames   [][2]lockengine.Table
	Exchanges bool
	// Drops is DROP TABLE, and Replaces is REPLACE TABLE or CREATE OR REPLACE TABLE.
	Drops, Replaces bool
	// Clones means that it takes another table's parts as they are, and reads no rows.
	Clones bool
	// Mutates means that it changes rows through a mutation.
	Mutates bool
	// Deletion is nil unless it removes rows.
	Deletion *Deletion
}

// Deletion says which rows a statement removes.
type Deletion struct {
	// Rows is the same for statements that differ only in spelling. It is empty for the whole table.
	Rows string
	// Value is set if the rows are those where one column equals this string.
	Value string
	// OnlyOld means that the condition is no more than an upper bound, as when old rows are purged.
	OnlyOld bool
}

// ReadLogged reads a statement that ClickHouse has accepted. It asks no server, and does what it can with a text that was cut short.
func ReadLogged(sql, database string) (l Logged) {
	ts := lex(sql)
	if i := ts.find("ON", "CLUSTER"); i >= 0 {
		l.OnCluster, ts = true, slices.Delete(ts, i, min(i+3, len(ts)))
	}
	if i := slices.IndexFunc(ts, func(t token) bool { return t.is(";") }); i >= 0 {
		ts = ts[:i]
	}
	if i := ts.find("SETTINGS"); i >= 0 && ts.get(i+2).is("=") && !ts.get(i-1).is("WHERE", "AND", "OR") {
		ts = ts[:i]
	}
	switch first := ts.get(0); {
	case first.is("RENAME", "EXCHANGE") && ts.get(1).is("TABLE", "TABLES"):
		l.Exchanges = first.is("EXCHANGE")
		for _, pair := range ts[2:].list() {
			from, rest, fromErr := table(pair, database)
			if to, _, err := table(rest[min(1, len(rest)):], database); fromErr == nil && err == nil {
				l.Renames = append(l.Renames, [2]lockengine.Table{from, to})
			}
		}
	case first.is("DROP"):
		l.Drops = true
	case first.is("TRUNCATE"):
		l.Deletion = new(Deletion)
	case first.is("CREATE", "REPLACE"):
		l.Replaces, l.Clones = first.is("REPLACE") || ts.get(2).is("REPLACE"), ts.find("CLONE", "AS") >= 0
	case first.is("DELETE") && len(ts) > 2:
		_, rest, _ := table(ts[2:], database)
		l.Mutates, l.Deletion = true, deletionOf(rest)
	case first.is("ALTER") && len(ts) > 2:
		_, rest, _ := table(ts[2:], database)
		for _, command := range rest.list() {
			l.readCommand(command.unwrapped())
		}
	}
	return l
}

func (l *Logged) readCommand(ts tokens) {
	switch first, second := ts.get(0), ts.get(1); {
	case first.is("DELETE"):
		l.Mutates, l.Deletion = true, deletionOf(ts[1:])
	case first.is("UPDATE"), first.is("CLEAR", "MATERIALIZE") && second.is("COLUMN"):
		l.Mutates = true
	case first.is("DROP") && second.is("PARTITION"):
		l.Deletion = deletionOf(ts[1:])
	case first.is("REPLACE", "ATTACH") && second.is("PARTITION"):
		l.Clones = l.Clones || ts.find("FROM") >= 0
	}
}

func deletionOf(ts tokens) *Deletion {
	if ts.get(0).is("WHERE") {
		ts = ts[1:].unwrapped()
	}
	var words []string
	for _, t := range ts {
		if t.isName() {
			words = append(words, strings.ToLower(t.value()))
		} else {
			words = append(words, t.raw)
		}
	}
	d := &Deletion{Rows: strings.Join(words, " ")}
	switch d.Rows {
	case "1", "true", "1 = 1", "partition all", "partition tuple ( )":
		d.Rows = ""
	}
	if len(ts) == 3 && ts[0].isName() && ts[1].is("=") && ts[2].kind == text {
		d.Value = ts[2].value()
	}
	rest := strings.ReplaceAll(strings.Join(words, " "), "< =", "<")
	d.OnlyOld = slices.Contains(words, "<") && !slices.ContainsFunc(strings.Fields(rest), func(w string) bool { return w == "=" || w == ">" || w == "in" })
	return d
}

// find returns the index of these keywords, in any case, outside parentheses, or -1.
func (ts tokens) find(keywords ...string) int {
	for i := 0; i < len(ts); i++ {
		if i+len(keywords) <= len(ts) && !ts.get(i-1).is(".") && slices.EqualFunc(ts[i:i+len(keywords)], keywords, func(t token, keyword string) bool { return t.is(keyword) }) {
			return i
		}
		if ts[i].is("(") {
			i = ts.closing(i)
		}
	}
	return -1
}

// unwrapped takes away parentheses around the whole.
func (ts tokens) unwrapped() tokens {
	for ts.get(0).is("(") && ts.closing(0) == len(ts)-1 {
		ts = ts.inside(0)
	}
	return ts
}
