package statement

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

// Needs is what a client's statement locks. The zero value is a statement that writes no table.
type Needs struct {
	// Label says what the statement does, without any of its values.
	Label string
	// Request names each table in its canonical spelling.
	Request lockengine.Request
	// Sources are the tables of a materialized view's query. They are locked as for a change, though the client only needs to read them.
	Sources []string
	// Database is set if the statement drops, empties or renames one. Request has the tables that are in it now.
	Database string
	// Untold says why the statement may use tables that Request lacks. OnlyReadsUntold means that it writes none of those.
	Untold          error
	OnlyReadsUntold bool
	// OnlyAccess means that it changes who may use its tables, by a grant or a row policy, and no row or column.
	OnlyAccess bool
	// Malformed means that ClickHouse cannot parse the statement.
	Malformed bool

	// rowsOf is the table of an INSERT, UPDATE or DELETE.
	rowsOf string
}

// Writes reports whether the statement may write a table that is not temporary.
func (n Needs) Writes() bool { return len(n.Request.Locks) > 0 || n.Untold != nil }

// Needs works out a statement's locks. Unlike Classify it permits whatever the
// client's own grants do. A query, or an INSERT that brings its rows, costs no call to ClickHouse.
func (c Classifier) Needs(ctx context.Context, s Sent) (Needs, error) {
	if IsQuery(s.SQL) {
		return Needs{}, nil
	}
	switch target, ok, err := s.rowsTarget(); {
	case err != nil:
		return Needs{}, err
	case ok:
		return s.rowsInto(target)
	case s.Partial:
		return Needs{Untold: unsupported("the proxy cannot read all of the statement")}, nil
	case len(s.SQL) > maxParsedBytes:
		return Needs{Untold: unsupported("the statement has more than %d bytes", maxParsedBytes)}, nil
	case namesNoTable(lex(s.SQL)):
		return Needs{}, nil
	}
	scope, err := s.Scope()
	if err != nil {
		return Needs{}, err
	}
	sql, err := s.substitute(namesTable)
	if err != nil {
		return Needs{}, err
	}
	a := &analysis{Classifier: c, ctx: ctx, kind: lockengine.KindSchemaChange, database: scope.Database, scope: scope.Database, client: &scope}
	ts, err := a.format(sql)
	switch lockengine.CodeOf(err) {
	case "":
		return a.needs(ts, lex(sql))
	case lockengine.InvalidSQL:
		return Needs{Malformed: true}, nil
	case lockengine.TooLarge:
		return Needs{Untold: err}, nil
	}
	return Needs{}, err
}

func (s Sent) rowsInto(target lockengine.Table) (Needs, error) {
	if target.Database == "" {
		scope, err := s.Scope()
		if err != nil || slices.Contains(scope.Temporary, target.Name) {
			return Needs{}, err
		}
		target.Database = scope.Database
	}
	return inserting(target, nil), nil
}

func inserting(target lockengine.Table, reads []lockengine.Table) Needs {
	name := target.String()
	n := Needs{Label: Shorten("INSERT INTO " + name), Request: lockengine.Append(name), rowsOf: name}
	for _, t := range distinct(reads, nil) {
		if !t.IsSystem() {
			n.Request = n.Request.And(lockengine.Read(t.String()))
		}
	}
	return n
}

// namesTable reports whether the parameter at i can decide a lock. Those in a view's query get their values only when it is read.
func namesTable(ts tokens, i int, kind string) bool {
	head := ts[:min(i, 4)]
	if ts[0].is("CREATE") && head.contains("VIEW") && !head.contains("MATERIALIZED") && ts[:i].contains("AS") {
		return false
	}
	return kind == "Identifier" || ts.get(i-1).is("(") && (lookupCall.MatchString(ts.get(i-2).raw) || ts.get(i-2).is("dictionary"))
}

func (ts tokens) contains(keywords ...string) bool {
	return slices.ContainsFunc(ts, func(t token) bool { return t.is(keywords...) })
}

var tableless = regexp.MustCompile(`^(SET|USE|SYSTEM|BEGIN|START|COMMIT|ROLLBACK|MOVE|(CREATE|ATTACH|ALTER) DATABASE|` +
	`(CREATE|CREATE OR REPLACE|REPLACE|ALTER|DROP|TRUNCATE) ` +
	`(TEMPORARY (TABLE|VIEW)|USER|ROLE|QUOTA|PROFILE|SETTINGS PROFILE|FUNCTION|NAMED COLLECTION|WORKLOAD|RESOURCE)) |^EXECUTE AS \S+ (; )?$|^(; )*$`)

// namesNoTable reports whether a statement that is no query is still about something other than tables.
func namesNoTable(ts tokens) bool {
	var start strings.Builder
	for _, t := range ts[:min(len(ts), 6)] {
		start.WriteString(strings.ToUpper(t.raw) + " ")
	}
	for i, t := range ts {
		if t.is("PARALLEL") && ts.get(i+1).is("WITH") {
			return false
		}
	}
	return tableless.MatchString(start.String())
}

// external table functions write to no table of this ClickHouse.
var external = regexp.MustCompile(`(?i)^(null|file|url|(s3|gcs|oss|cosn|azure|hdfs|iceberg|deltaLake)\w*|mysql|postgresql|mongodb|redis|sqlite|[jo]dbc)$`)

// needs analyses ts, which is ClickHouse's spelling of given.
func (a *analysis) needs(ts, given tokens) (Needs, error) {
	switch {
	case ts.has("PARALLEL WITH"):
		return Needs{Untold: unsupported("PARALLEL WITH joins several statements")}, nil
	case ts.starts("INSERT INTO FUNCTION") && external.MatchString(ts.get(3).value()):
		return Needs{}, nil
	}
	for _, verb := range []string{"DROP DATABASE", "DETACH DATABASE", "RENAME DATABASE", "TRUNCATE DATABASE", "TRUNCATE ALL TABLES FROM", "TRUNCATE TABLES FROM"} {
		if ts.starts(verb) {
			return a.wholeDatabase(verb, skip(ts[len(strings.Fields(verb)):], "IF EXISTS", "IF EMPTY"))
		}
	}
	if !slices.ContainsFunc(forms(), func(f form) bool { return ts.starts(f.keywords) }) {
		return Needs{Untold: unsupported("tablelock does not know what %s writes", keywordsOf(ts, 2))}, nil
	}
	doubt := a.statement(ts, given)
	if lockengine.CodeOf(doubt) == lockengine.Unavailable {
		return Needs{}, doubt
	}
	a.writes = slices.DeleteFunc(a.writes, func(t lockengine.Table) bool { return t.Name == "" || t.Database == "" })
	onlyAccess := a.grant || ts[1:].starts("ROW POLICY")
	switch {
	case doubt != nil && onlyAccess:
		return Needs{}, nil // It is about a role or a whole database.
	case doubt != nil && len(a.writes) == 0:
		return Needs{Untold: doubt}, nil
	}
	if a.writes = slices.DeleteFunc(a.writes, a.isTemporary); len(a.writes) == 0 {
		return Needs{}, nil
	}
	n, err := a.locks(ts)
	if n.OnlyAccess = onlyAccess; doubt != nil && mayReachOthers(ts) {
		n.Untold, n.OnlyReadsUntold = doubt, !ts.has("MATERIALIZED VIEW") && (!ts.starts("ALTER") || a.onlyMutates)
	}
	return n, err
}

func (a *analysis) locks(ts tokens) (Needs, error) {
	if ts.starts("INSERT") {
		return inserting(a.writes[0], a.reads), nil
	}
	if err := a.forwarded(); err != nil {
		return Needs{}, err
	}
	plan := a.plan()
	n := Needs{Label: plan.Label, Request: plan.Request}
	for _, t := range distinct(a.links.sources, a.writes) {
		n.Sources = append(n.Sources, t.String())
	}
	if a.updatesOrDeletes {
		n.rowsOf = a.writes[0].String()
	}
	return n, nil
}

// isTemporary reports whether the statement's name for a table that it writes finds one of the
// session's temporary tables instead. CREATE, RENAME, DELETE and UPDATE never do.
func (a *analysis) isTemporary(t lockengine.Table) bool {
	if !a.whole.get(0).is("INSERT", "ALTER", "DROP", "TRUNCATE", "OPTIMIZE") || !slices.Contains(a.client.Temporary, t.Name) {
		return false
	}
	for i, token := range a.whole {
		if token.is(".") && a.whole.get(i-1).value() == t.Database && a.whole.get(i+1).value() == t.Name {
			return false
		}
	}
	return true
}

// mayReachOthers reports whether a statement that was not understood to its end could use more than
// the table that it starts with. Creating a view or a dictionary reads nothing.
func mayReachOthers(ts tokens) bool {
	if head := ts[:min(len(ts), 4)]; !ts.starts("ALTER") && head.contains("VIEW", "DICTIONARY") && !head.contains("MATERIALIZED") {
		return false
	}
	for i, t := range ts {
		if t.raw == "SELECT" || lookupCall.MatchString(t.raw) || ts[i:].starts("TO TABLE") || i > 1 && t.raw == "FROM" && ts.get(i+1).isName() {
			return true
		}
	}
	return false
}

// wholeDatabase locks every table in a database and, if that is renamed, the names that they get.
func (a *analysis) wholeDatabase(verb string, ts tokens) (Needs, error) {
	n := Needs{Database: ts.get(0).value(), Request: lockengine.Request{NoViews: true}}
	n.Label = Shorten(verb + " " + n.Database)
	databases := []string{n.Database}
	if ts.get(1).is("TO") {
		databases = append(databases, ts.get(2).value())
	}
	names, err := a.ClickHouse.Column(a.ctx, fmt.Sprintf("SELECT name FROM system.tables WHERE database = %s ORDER BY name", clickhouse.Quote(n.Database)))
	if err != nil {
		return Needs{}, unavailable(err)
	}
	for _, database := range databases {
		for _, name := range names {
			n.Request.Locks = append(n.Request.Locks, lockengine.Lock{Kind: lockengine.KindSchemaChange, Table: lockengine.Table{Database: database, Name: name}.String()})
		}
	}
	return n, nil
}
