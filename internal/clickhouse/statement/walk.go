package statement

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/lockengine"
)

var (
	// generators make their rows from their arguments alone.
	generators = []string{
		"numbers", "numbers_mt", "zeros", "zeros_mt", "primes", "generaterandom", "generateseries", "generate_series",
		"values", "sqlstandardvalues", "null", "view", "format",
	}
	// opaque table functions read this server's tables without naming them as tables.
	opaque      = regexp.MustCompile(`(?i)^(merge|eval|loop|input|viewExplain|viewIfPermitted|(mergeTree|timeSeries|prometheus).*)$`)
	outsideCall = regexp.MustCompile(`(?i)^(file|catboostEvaluate|hasColumnInTable|ai(Classify|Generate|Embed|Extract|Translate).*)$`)
	lookupCall  = regexp.MustCompile(`(?i)^(dictGet.*|dictHas|dictIsIn|joinGet.*)$`)
	inCall      = regexp.MustCompile(`(?i)^(global)?(not)?(null)?in(IgnoreSet)?$`)
)

// walk finds the tables in one syntax tree.
type walk struct {
	*analysis
	names   map[string]string
	found   []lockengine.Table
	queries int
}

// tablesInSelect is tablesIn for a SELECT that ClickHouse has not yet parsed.
func (a *analysis) tablesInSelect(sql string) ([]lockengine.Table, error) {
	ts, err := a.format(sql)
	if err != nil {
		return nil, err
	}
	if !ts.get(0).is("SELECT", "WITH", "(") || ts.has("PARALLEL WITH") || ts.has("INTO OUTFILE") {
		return nil, unsupported("a query inside the statement is not a plain SELECT")
	}
	if err := a.settings(ts); err != nil {
		return nil, err
	}
	return a.tablesIn(ts)
}

// tablesIn returns the tables that a formatted statement's expressions read, and
// checks its functions and engines.
func (a *analysis) tablesIn(ts tokens) ([]lockengine.Table, error) {
	masked, names := mask(ts)
	root, err := a.explain(masked)
	if err != nil {
		return nil, err
	}
	w := &walk{analysis: a, names: names}
	if err := w.visit(root); err != nil {
		return nil, err
	}
	selects := 0
	for i, t := range ts {
		if t.raw == "SELECT" {
			selects++
		}
		if t.isName() && remoteCall.MatchString(t.value()) && ts.get(i+1).is("(") && ts.get(i-1).is("FROM", "JOIN", "AS", "IN", ",", "(", "=") {
			if err := w.remoteSystemTable(t.value(), ts.inside(i+1).list(), ts[i-1].is("=")); err != nil {
				return nil, err
			}
		}
		if t.raw == "APPLY" && !ts.get(i+1).is("DELETED", "PATCHES") {
			if err := w.applied(ts[i+1:]); err != nil {
				return nil, err
			}
		}
	}
	// The tree leaves some clauses out. A subquery in one of them would go unlocked.
	if selects > w.queries || len(root.children) == 0 {
		return nil, unsupported("a subquery stands where ClickHouse's syntax tree does not show its tables; move it into a WITH clause")
	}
	return w.found, nil
}

// applied checks the function or lambda after APPLY, which the tree leaves out.
func (w *walk) applied(ts tokens) error {
	end := 0
	for ; end < len(ts) && !ts[end].is(",", ")") && !slices.Contains([]string{"FROM", "APPLY", "EXCEPT", "REPLACE"}, ts[end].raw); end++ {
		if ts[end].is("(") {
			end = ts.closing(end)
		}
	}
	expression := ts[:min(end, len(ts))].String()
	if end == 1 {
		expression += "(x)"
	}
	found, err := w.tablesInSelect("SELECT " + expression)
	w.found = append(w.found, found...)
	return err
}

func (w *walk) visit(n *node) error {
	if n.kind == "SelectQuery" || n.kind == "ProjectionSelectQuery" {
		w.queries++
		w.selects = w.selects || n.kind == "SelectQuery"
	}
	for i, child := range n.children {
		var err error
		switch {
		case child.kind == "TableIdentifier":
			err = w.identifier(child.name())
		case child.kind != "Function":
		case n.kind == "TableExpression", n.kind == "CreateQuery":
			err = w.tableFunction(child)
		case n.kind == "Storage" && i == 0 && w.hasEngine():
			err = w.engine(child)
		default:
			err = w.function(child)
		}
		if err == nil {
			err = w.visit(child)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// hasEngine tells an engine from the ORDER BY that comes first when the engine is left to its default.
func (w *walk) hasEngine() bool { return w.whole.has("ENGINE") }

func (w *walk) unmask(name string) string {
	if original, ok := w.names[name]; ok {
		return original
	}
	return name
}

func (w *walk) identifier(name string) error {
	if name == withName {
		return nil
	}
	parts := strings.Split(name, ".")
	for i := range parts {
		parts[i] = w.unmask(parts[i])
	}
	return w.add(parts)
}

func (w *walk) add(parts []string) error {
	if len(parts) == 1 && w.client != nil && slices.Contains(w.client.Temporary, parts[0]) {
		return nil
	}
	if len(parts) == 1 {
		parts = []string{w.scope, parts[0]}
	}
	switch {
	case len(parts) > 2 || parts[1] == "":
		return unsupported("%s is not the name of a table", strings.Join(parts, "."))
	case parts[0] == "":
		return unsupported("ClickHouse may look for the table %s in more than one database here; write database.%[1]s", parts[1])
	}
	if t := (lockengine.Table{Database: parts[0], Name: parts[1]}); !IsGenerator(t) {
		w.found = append(w.found, t)
	}
	return nil
}

// IsGenerator reports whether a table is one of the system tables that hold nobody's data.
func IsGenerator(t lockengine.Table) bool {
	return t.Database == "system" && slices.Contains([]string{"one", "numbers", "numbers_mt", "zeros", "zeros_mt", "primes"}, t.Name)
}

// nameIn returns the parts of the name that a first argument gives, as a string or bare.
func (w *walk) nameIn(args []*node) (parts []string) {
	if len(args) > 0 && args[0].kind == "Identifier" {
		parts = strings.Split(args[0].name(), ".")
		for i := range parts {
			parts[i] = w.unmask(parts[i])
		}
		// A bare word may be an alias for any string.
		if len(parts) == 1 && w.aliased(parts[0]) {
			parts = nil
		}
	} else if len(args) > 0 {
		if value, ok := args[0].literal(); ok {
			parts = strings.Split(strings.ReplaceAll(value, "`", ""), ".")
		}
	}
	return parts
}

// named takes in the table that a first argument names.
func (w *walk) named(what string, args []*node) error {
	parts := w.nameIn(args)
	if parts == nil {
		return unsupported("%s must name its dictionary or table outright, as 'database.name'", what)
	}
	if len(parts) == 1 && w.scope != w.database {
		parts = []string{"", parts[0]}
	}
	return w.add(parts)
}

func (w *walk) aliased(name string) bool {
	for _, ts := range []tokens{w.whole, w.given} {
		for i, t := range ts {
			if t.is("AS") && ts.get(i+1).value() == name {
				return true
			}
		}
	}
	return false
}

func (w *walk) tableFunction(n *node) error {
	name, args := w.unmask(n.name()), n.arguments()
	switch lower := strings.ToLower(name); {
	case lower == "input" && w.client != nil:
		return nil
	case lower == "dictionary":
		return w.named("the table function dictionary", args)
	case lower == "format" && len(args) > 0 && !strings.Contains(strings.ToLower(args[0].detail), "values") && args[0].kind != "Function":
		return nil
	case opaque.MatchString(name), lower == "format":
		return unsupported("the table function %s does not name the tables that it reads; select from the tables themselves", name)
	case slices.Contains(generators, lower):
		return nil
	}
	if err := w.outside("table function", name); err != nil {
		return err
	}
	// remote and cluster take another table function in the place of a table.
	if strings.HasPrefix(name, "remote") || strings.HasPrefix(name, "cluster") {
		if len(args) > 1 && args[1].kind == "Function" && !slices.Contains([]string{"equals", "currentDatabase"}, args[1].name()) {
			return w.tableFunction(args[1])
		}
	}
	return nil
}

func (w *walk) function(n *node) error {
	name, args := w.unmask(n.name()), n.arguments()
	switch {
	case outsideCall.MatchString(name):
		return w.outside("function", name)
	case lookupCall.MatchString(name):
		return w.named(name, args)
	case inCall.MatchString(name) && len(args) == 2 && args[1].kind == "Identifier":
		// It may be a column that holds an array. Then one table too many is locked, never one too few.
		return w.identifier(args[1].name())
	}
	return w.userFunction(name)
}

// userFunction follows a function that was made with CREATE FUNCTION, whose body may hold subqueries.
func (w *walk) userFunction(name string) error {
	definition, ok, err := w.definition(name)
	if err != nil || !ok || w.visited[name] {
		return err
	}
	w.visited[name] = true
	body, isSQL := lex(definition).after("AS")
	if !isSQL {
		return w.outside("executable function", name)
	}
	found, err := w.tablesInSelect("SELECT " + body.String())
	w.found = append(w.found, found...)
	return err
}
