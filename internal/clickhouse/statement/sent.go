package statement

import (
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

// Sent is a statement that a client sends through the proxy. Its functions are
// called only when their answer matters, and their errors are returned unchanged.
type Sent struct {
	// SQL may end where an INSERT's rows begin.
	SQL string
	// Partial means that the rest of it could not be read.
	Partial bool
	Scope   func() (Scope, error)
	// Parameter returns the value of {name:Type}.
	Parameter func(name string) (string, error)
}

// Scope says what a table name without a database means in a session.
type Scope struct {
	Database  string
	Temporary []string
}

// IsQuery reports whether the statement can change neither a table nor its session.
func IsQuery(sql string) bool {
	l := lexer{sql: sql}
	t, _ := l.next()
	if !t.is("WITH") {
		return t.is("SELECT", "(", "FROM", "SHOW", "DESC", "DESCRIBE", "EXISTS", "EXPLAIN", "CHECK", "KILL", "WATCH", "BACKUP")
	}
	// WITH … INSERT INTO is a write.
	for before, more := t, true; more; before = t {
		if t, more = l.next(); t.is("INTO") && before.is("INSERT") {
			return false
		}
	}
	return true
}

// Mentions reports whether the statement has a name, string or parameter that could stand for one of the tables.
func Mentions(sql string, tables []lockengine.Table) bool {
	l := lexer{sql: sql}
	for t, more := l.next(); more; t, more = l.next() {
		name := t.value()
		if t.raw == "Identifier" || slices.ContainsFunc(tables, func(table lockengine.Table) bool {
			return name == table.Name || t.kind == text && strings.HasSuffix(name, "."+table.Name)
		}) {
			return true
		}
	}
	return false
}

// rowsTarget returns the table of an INSERT that brings its own rows. Its Database is
// empty if the statement gives none. Any unusual spelling is left to ClickHouse's parser.
func (s Sent) rowsTarget() (target lockengine.Table, ok bool, err error) {
	l := lexer{sql: s.SQL}
	next := func() token { t, _ := l.next(); return t }
	if !next().is("INSERT") || !next().is("INTO") {
		return target, false, nil
	}
	t := next()
	if t.is("TABLE") {
		t = next()
	}
	if t.is("FUNCTION") {
		return target, false, nil
	}
	if target.Name, err = s.name(&l, t); target.Name == "" {
		return target, false, err
	}
	if t = next(); t.is(".") {
		target.Database = target.Name
		if target.Name, err = s.name(&l, next()); target.Name == "" {
			return target, false, err
		}
		t = next()
	}
	if t.kind != 0 && !t.is("(", ";", "SETTINGS", "VALUES", "FORMAT") {
		return target, false, nil
	}
	for depth := 0; t.kind != 0; t = next() {
		switch {
		case t.is("SELECT", "WITH", "FROM"), t.kind == unclosed:
			return target, false, nil
		case t.is("("):
			depth++
		case t.is(")"):
			depth--
		case depth == 0 && t.is("VALUES", "FORMAT"):
			return target, true, nil
		}
	}
	return target, !s.Partial, nil
}

// name returns the name that starts with t, or "" if that is not certain.
func (s Sent) name(l *lexer, t token) (string, error) {
	switch {
	case t.kind == word, t.kind == quoted && !strings.ContainsAny(t.raw[1:len(t.raw)-1], "\\`\""):
		return t.value(), nil
	case !t.is("{"):
		return "", nil
	}
	ts := tokens{t}
	for range 4 {
		t, _ = l.next()
		ts = append(ts, t)
	}
	if name, kind, _ := parameterAt(ts, 0); kind == "Identifier" {
		return s.Parameter(name)
	}
	return "", nil
}

// parameterAt reads the {name:Type} that starts at i, if one does. end is the index of its closing brace.
func parameterAt(ts tokens, i int) (name, kind string, end int) {
	if !ts[i].is("{") || !ts.get(i+1).isName() || !ts.get(i+2).is(":") {
		return "", "", i
	}
	for end = i + 3; end < len(ts) && !ts[end].is("{"); end++ {
		if ts[end].is("}") {
			return ts[i+1].value(), ts[i+3 : end].String(), end
		}
	}
	return "", "", i
}

// substitute writes the statement without parameters. Those for which needed is
// true get their value, and the others one that only has to parse.
func (s Sent) substitute(needed func(ts tokens, i int, kind string) bool) (string, error) {
	if !strings.Contains(s.SQL, "{") {
		return s.SQL, nil
	}
	var b strings.Builder
	ts, copied := lex(s.SQL), 0
	for i := 0; i < len(ts); i++ {
		name, kind, end := parameterAt(ts, i)
		if kind == "" {
			continue
		}
		value := "0"
		if needed(ts, i, kind) {
			var err error
			if value, err = s.Parameter(name); err != nil {
				return "", err
			}
		}
		b.WriteString(s.SQL[copied:ts[i].at])
		if kind == "Identifier" {
			b.WriteString("`" + backtickEscaper.Replace(value) + "`")
		} else {
			b.WriteString(" " + clickhouse.Quote(value) + " ")
		}
		i, copied = end, ts[end].end()
	}
	return b.String() + s.SQL[copied:], nil
}

var backtickEscaper = strings.NewReplacer(`\`, `\\`, "`", "\\`")
