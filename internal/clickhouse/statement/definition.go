package statement

import (
	"context"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/lockengine"
)

// Definition is the CREATE statement of a MergeTree table, in pieces of SQL.
type Definition struct {
	// Columns has the indexes, constraints and projections too.
	Columns string
	Engine  Engine

	PartitionBy, PrimaryKey, OrderBy, SampleBy, TTL, Comment string
	Settings                                                 []Setting
}

// Engine is one of the MergeTree family.
type Engine struct {
	// Name and Arguments say how rows are merged. They leave replication out.
	Name, Arguments string
	Replicated      bool
	// Path and Replica place a replica in ZooKeeper. Empty ones are left to the server.
	Path, Replica string
}

// Setting is one of a table's. Its value is SQL.
type Setting struct{ Name, Value string }

// Collapses reports whether merges combine rows that have the same sorting key.
func (e Engine) Collapses() bool { return e.Name != "MergeTree" }

func (e Engine) String() string {
	name, arguments := e.Name, []string{e.Path, e.Replica, e.Arguments}
	if e.Replicated {
		name = "Replicated" + name
	}
	if arguments = slices.DeleteFunc(arguments, func(a string) bool { return a == "" }); len(arguments) == 0 {
		return name
	}
	return name + "(" + strings.Join(arguments, ", ") + ")"
}

type clause struct {
	keywords string
	text     *string
}

// clauses are in the order in which ClickHouse writes them.
func (d *Definition) clauses(engine, settings *string) []clause {
	return []clause{
		{"ENGINE =", engine}, {"PARTITION BY", &d.PartitionBy}, {"PRIMARY KEY", &d.PrimaryKey}, {"ORDER BY", &d.OrderBy},
		{"SAMPLE BY", &d.SampleBy}, {"TTL", &d.TTL}, {"SETTINGS", settings}, {"COMMENT", &d.Comment},
	}
}

// String is what follows the table's name, with each clause on a line of its own.
func (d Definition) String() string {
	var pairs []string
	for _, s := range d.Settings {
		pairs = append(pairs, s.Name+" = "+s.Value)
	}
	lines := []string{"(" + d.Columns + ")"}
	for _, c := range d.clauses(new(d.Engine.String()), new(strings.Join(pairs, ", "))) {
		if *c.text != "" {
			lines = append(lines, c.keywords+" "+*c.text)
		}
	}
	return strings.Join(lines, "\n")
}

// Setting returns a setting's value, or "".
func (d Definition) Setting(name string) string {
	if i := slices.IndexFunc(d.Settings, func(s Setting) bool { return s.Name == name }); i >= 0 {
		return d.Settings[i].Value
	}
	return ""
}

// With returns the definition with these settings in place of any of the same names.
func (d Definition) With(settings ...Setting) Definition {
	d.Settings = append(slices.DeleteFunc(slices.Clone(d.Settings), func(own Setting) bool {
		return slices.ContainsFunc(settings, func(s Setting) bool { return s.Name == own.Name })
	}), settings...)
	return d
}

// ReadDefinition reads a table's create_table_query.
func ReadDefinition(sql string) (Definition, error) {
	t, rest, err := table(skip(lex(sql), "CREATE TABLE"), "")
	if err != nil {
		return Definition{}, err
	}
	if rest.starts("UUID") {
		rest = rest[2:]
	}
	return definitionOf(t.String(), rest)
}

// definitionOf reads what follows the name in ClickHouse's spelling. The columns may be missing.
func definitionOf(subject string, ts tokens) (d Definition, err error) {
	if ts.get(0).is("(") {
		d.Columns, ts = ts.inside(0).String(), ts[ts.closing(0)+1:]
	}
	if ts.has("UNIQUE KEY") {
		return d, unsupported("%s has a UNIQUE KEY, which a copy cannot keep", subject)
	}
	var engine, settings string
	for _, c := range slices.Backward(d.clauses(&engine, &settings)) {
		for i := 0; i < len(ts); i++ {
			// A column can be named as a keyword is, but then it stands where an operand is due.
			before := ts.get(i - 1)
			if ts[i:].starts(c.keywords) && !before.is("BY", "KEY") && before.raw != "TTL" && (before.kind != symbol || before.is(")", "]")) {
				*c.text, ts = ts[i+len(strings.Fields(c.keywords)):].String(), ts[:i]
			} else if ts[i].is("(") {
				i = ts.closing(i)
			}
		}
	}
	for _, pair := range lex(settings).list() {
		d.Settings = append(d.Settings, Setting{pair.get(0).raw, pair[min(2, len(pair)):].String()})
	}
	d.Engine, err = engineOf(subject, lex(engine))
	return d, err
}

func engineOf(subject string, ts tokens) (e Engine, _ error) {
	e.Name, e.Replicated = strings.CutPrefix(ts.get(0).raw, "Replicated")
	if !strings.HasSuffix(e.Name, "MergeTree") || strings.HasPrefix(e.Name, "Shared") {
		return e, unsupported("%s has the engine %q; only MergeTree, its variants and their Replicated forms can be copied", subject, ts.get(0).raw)
	}
	arguments := ts.inside(1)
	if e.Replicated && arguments.get(0).kind == text && arguments.get(2).kind == text {
		e.Path, e.Replica, arguments = arguments[0].raw, arguments[2].raw, arguments[min(4, len(arguments)):]
	}
	e.Arguments = arguments.String()
	return e, nil
}

// Redefinition is what a person typed for a table's new keys and engine. What is empty stays.
type Redefinition struct{ OrderBy, PartitionBy, Engine string }

// Redefine returns the definition so changed, and the tables and dictionaries that the new text names.
// A primary key that no longer begins the sorting key is dropped, so that it is the sorting key.
func (c Classifier) Redefine(ctx context.Context, t lockengine.Table, d Definition, to Redefinition) (Definition, []lockengine.Table, error) {
	trial := Definition{Columns: "x UInt8", Engine: Engine{Name: "MergeTree"}, OrderBy: "x"}
	var err error
	if to.OrderBy != "" {
		if d.OrderBy, err = expression("sorting key", to.OrderBy); err != nil {
			return d, nil, err
		}
		if primary, sorting := keyColumns(d.PrimaryKey), keyColumns(d.OrderBy); !slices.Equal(primary, sorting[:min(len(primary), len(sorting))]) {
			d.PrimaryKey = ""
		}
		trial.OrderBy = d.OrderBy
	}
	if to.PartitionBy != "" {
		if d.PartitionBy, err = expression("partition key", to.PartitionBy); err != nil {
			return d, nil, err
		}
		trial.PartitionBy = d.PartitionBy
	}
	if to.Engine != "" {
		if d.Engine, err = d.Engine.replacedBy(t, lex(to.Engine)); err != nil {
			return d, nil, err
		}
		trial.Engine = d.Engine
	}
	plan, err := c.Classify(ctx, "CREATE TABLE "+t.SQL()+" "+trial.String())
	return d, plan.Reads, err
}

// replacedBy keeps the table's replication, whether or not the new engine's name asks for it.
func (e Engine) replacedBy(t lockengine.Table, ts tokens) (Engine, error) {
	given, err := engineOf("the new definition", ts)
	switch {
	case err != nil:
		return e, err
	case len(ts) > 1 && (!ts[1].is("(") || ts.closing(1) != len(ts)-1):
		return e, lockengine.Errorf(lockengine.Invalid, "the engine must be a name and its arguments, such as ReplacingMergeTree(version); for other clauses use --like")
	case given.Replicated && !e.Replicated:
		return e, unsupported("%s is not replicated, and a rebuild keeps that; give the engine %s", t, given.Name)
	case given.Path != "":
		return e, unsupported("leave the ZooKeeper path and the replica out of the engine; the rebuilt table gets a path beside its old one")
	}
	e.Name, e.Arguments = given.Name, given.Arguments
	return e, nil
}

// expression returns a key as typed, in brackets if it is a list. It refuses text that goes on to another clause.
func expression(what, typed string) (string, error) {
	ts := lex(typed)
	depth, wrong := 0, len(ts) == 0
	for i, t := range ts {
		if t.is("(") {
			depth++
		} else if t.is(")") {
			depth--
		}
		opensClause := t.is("BY") || i > 0 && t.is("KEY", "TTL", "SETTINGS", "COMMENT", "ENGINE", "AS", "EMPTY") && (ts[i-1].kind != symbol || ts[i-1].is(")", "]"))
		wrong = wrong || depth < 0 || t.kind == unclosed || t.is(";") || depth == 0 && opensClause
	}
	if wrong || depth != 0 {
		return "", lockengine.Errorf(lockengine.Invalid, "the %s %.200q must be an expression or a list of them, such as (country, day); for other clauses use --like", what, typed)
	}
	if len(ts.list()) > 1 {
		return "(" + ts.String() + ")", nil
	}
	return ts.String(), nil
}

// keyColumns returns a key's expressions without spaces and quotes, for comparing.
func keyColumns(key string) (columns []string) {
	ts := skip(lex(key), "tuple")
	if ts.get(0).is("(") && ts.closing(0) == len(ts)-1 {
		ts = ts.inside(0)
	}
	for _, item := range ts.list() {
		var column strings.Builder
		for _, t := range item {
			column.WriteString(t.value())
		}
		columns = append(columns, column.String())
	}
	return columns
}

// SameKey reports whether two keys differ only in spelling.
func SameKey(a, b string) bool { return slices.Equal(keyColumns(a), keyColumns(b)) }

// KeySelect returns the expressions of keys as those of a SELECT.
func KeySelect(keys ...string) string {
	selected := []string{"1"}
	for _, key := range keys {
		if ts := slices.DeleteFunc(lex(key), func(t token) bool { return t.is("ASC", "DESC") }); len(ts) > 0 {
			selected = append(selected, ts.String())
		}
	}
	return strings.Join(selected, ", ")
}

// Names reports whether SQL has that name in it, as a column's could be.
func Names(sql, name string) bool {
	return slices.ContainsFunc(lex(sql), func(t token) bool { return t.isName() && t.value() == name })
}
