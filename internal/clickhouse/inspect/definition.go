package inspect

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

// TableFacts is a row of system.tables.
type TableFacts struct {
	TableName
	UUID          string   `json:"uuid"`
	Engine        string   `json:"engine"`
	Definition    string   `json:"create_table_query"`
	EngineFull    string   `json:"engine_full"`
	Select        string   `json:"as_select"`
	ViewDatabases []string `json:"dependencies_database"`
	ViewNames     []string `json:"dependencies_table"`
}

const engineMaterializedView = "MaterializedView"

// mayLink needs only the engine and the views' names. A table that is made from a
// table function has the engine Proxy until it is first used.
func (f TableFacts) mayLink() bool {
	return len(f.ViewNames) > 0 || slices.Contains([]string{engineMaterializedView, "Distributed", "Buffer", "Alias", "Merge", "View", "Proxy"}, f.Engine)
}

func (f TableFacts) views() []lockengine.Table {
	var views []lockengine.Table
	for i := range min(len(f.ViewDatabases), len(f.ViewNames)) {
		views = append(views, lockengine.Table{Database: f.ViewDatabases[i], Name: f.ViewNames[i]})
	}
	return views
}

func (f TableFacts) noun() string {
	switch f.Engine {
	case engineMaterializedView:
		return "materialized view"
	case "View":
		return "view"
	}
	return f.Engine + " table"
}

// The patterns read ClickHouse's own canonical spelling, not what a user typed.
const (
	identifier = "(?:\\w+|`(?:[^`\\\\]|\\\\.)*`)"
	literal    = `'(?:[^'\\]|\\.)*'`
	// argument is a name or a pattern, as an engine or a table function takes it.
	argument = `(REGEXP\(` + literal + `\)|currentDatabase\(\)|` + literal + `|` + identifier + `(?:\.` + identifier + `)?)`
	// call has the groups function, and up to three arguments.
	call = `(\w+)\(` + argument + `(?:, ` + argument + `)?(?:, ` + argument + `)?`
)

var (
	viewTarget = regexp.MustCompile(`^CREATE MATERIALIZED VIEW ` + identifier + `\.` + identifier +
		`(?: UUID '[^']*')?(?: REFRESH [^(]*?)? TO (` + identifier + `)\.(` + identifier + `)`)
	leadingCall  = regexp.MustCompile(`^` + call)
	functionCall = regexp.MustCompile(`\) AS ((?:merge|remote|remoteSecure|cluster|clusterAllReplicas)\(.*)$`)
	twoParts     = regexp.MustCompile(`^(` + identifier + `)\.(` + identifier + `)$`)
	// queryToken has the groups FROM or JOIN, a name's first part, its second, and an opening bracket.
	queryToken = regexp.MustCompile(literal + `|ARRAY JOIN |(FROM |JOIN )?(` + identifier + `)(?:\.(` + identifier + `)|(\())?`)
	escape     = regexp.MustCompile(`\\.`)
)

// viewTarget returns the table that keeps a materialized view's rows.
// Only the newest servers list it in a column of its own.
func (f TableFacts) viewTarget() lockengine.Table {
	if m := viewTarget.FindStringSubmatch(f.Definition); m != nil {
		return lockengine.Table{Database: unquote(m[1]), Name: unquote(m[2])}
	}
	if !f.hasUUID() {
		return lockengine.Table{Database: f.Database, Name: ".inner." + f.Name}
	}
	return lockengine.Table{Database: f.Database, Name: ".inner_id." + f.UUID}
}

func (f TableFacts) hasUUID() bool { return strings.Trim(f.UUID, "0-") != "" }

// findHiddenUUID completes a view whose own table is named after a UUID that system.tables does not list. See UUIDQuery.
func (f *TableFacts) findHiddenUUID(ctx context.Context, list lister) error {
	if f.Database != "default" || f.Engine != engineMaterializedView || f.hasUUID() || viewTarget.MatchString(f.Definition) {
		return nil
	}
	rows, err := list(ctx, "SELECT id AS uuid FROM ("+UUIDQuery(f.Table())+")")
	if len(rows) > 0 {
		f.UUID = rows[0].UUID
	}
	return err
}

// Behind returns the tables in which this one's rows are really kept.
func (f TableFacts) Behind(ctx context.Context, list lister) ([]lockengine.Table, LinkKind, error) {
	r := references{database: f.Database}
	kind := LinkSelect
	switch function := functionCall.FindStringSubmatch(f.Definition); {
	case f.Engine == engineMaterializedView:
		return []lockengine.Table{f.viewTarget()}, LinkAlias, nil
	case f.Engine == "View":
		r.query(f.Select)
	case f.EngineFull == "" && function != nil:
		kind = r.call(function[1])
	default:
		kind = r.call(f.EngineFull)
	}
	tables, err := r.resolve(ctx, list)
	return slices.DeleteFunc(tables, func(t lockengine.Table) bool { return t == f.Table() }), kind, err
}

// references gathers the tables that a definition names.
type references struct {
	// database completes a bare name.
	database string
	tables   []lockengine.Table
	// dotted are tables only if their database exists. Otherwise they are columns.
	dotted []lockengine.Table
	// patterns are conditions on system.tables.
	patterns []string
}

// call reads an engine or a table function at the start of text.
func (r *references) call(text string) LinkKind {
	m := leadingCall.FindStringSubmatch(text)
	if m == nil {
		return LinkSelect
	}
	switch m[1] {
	case "Alias":
		r.table(m[2], m[3])
		return LinkAlias
	case "Buffer":
		r.table(m[2], m[3])
		return LinkBuffer
	case "Distributed", "remote", "remoteSecure", "cluster", "clusterAllReplicas":
		r.table(m[3], m[4])
		return LinkDistributed
	case "dictGet", "dictGetOrDefault", "dictGetOrNull", "dictHas", "joinGet", "joinGetOrNull", "dictionary":
		r.table(m[2], "")
	case "Merge", "merge":
		database, name := m[2], m[3]
		if name == "" {
			database, name = "''", m[2]
		}
		inDatabase := "database = " + clickhouse.Quote(r.databaseIn(database))
		if pattern, ok := strings.CutPrefix(database, "REGEXP("); ok {
			inDatabase = "match(database, " + clickhouse.Quote(unquote(strings.TrimSuffix(pattern, ")"))) + ")"
		}
		r.patterns = append(r.patterns, inDatabase+" AND match(name, "+clickhouse.Quote(unquote(name))+")")
	}
	return LinkSelect
}

func (r *references) databaseIn(argument string) string {
	if argument == "currentDatabase()" {
		return r.database
	}
	return cmp.Or(unquote(argument), r.database)
}

// table takes a database and a name, or one argument that has both or only the name.
func (r *references) table(first, second string) {
	t := lockengine.Table{Database: r.databaseIn(first), Name: unquote(second)}
	if m := twoParts.FindStringSubmatch(first); m != nil {
		t = lockengine.Table{Database: unquote(m[1]), Name: unquote(m[2])}
	} else if database, name, dotted := strings.Cut(unquote(first), "."); second == "" && dotted {
		t = lockengine.Table{Database: database, Name: name}
	} else if second == "" {
		t = lockengine.Table{Database: r.database, Name: unquote(first)}
	}
	if t.Name != "" {
		r.tables = append(r.tables, t)
	}
}

// query reads a view's SELECT, in which ClickHouse has given every table its database.
func (r *references) query(sql string) {
	for _, at := range queryToken.FindAllStringSubmatchIndex(sql, -1) {
		group := func(n int) string { return sql[max(at[2*n], 0):max(at[2*n+1], 0)] }
		t := lockengine.Table{Database: unquote(group(2)), Name: unquote(group(3))}
		switch {
		case group(4) != "":
			r.call(sql[at[4]:])
		case t.Name != "" && group(1) != "":
			r.tables = append(r.tables, t)
		case t.Name != "":
			r.dotted = append(r.dotted, t)
		}
	}
}

// resolve keeps a named table that does not exist: it may be in the middle of a rebuild.
func (r *references) resolve(ctx context.Context, list lister) ([]lockengine.Table, error) {
	var queries []string
	if len(r.dotted) > 0 {
		queries = append(queries, "SELECT database, '' AS name FROM (SELECT name AS database FROM system.databases) WHERE "+oneOf("database", DatabasesOf(r.dotted)))
	}
	for _, pattern := range r.patterns {
		queries = append(queries, fmt.Sprint("SELECT database, name FROM system.tables WHERE ", pattern))
	}
	if len(queries) > 0 {
		rows, err := list(ctx, strings.Join(queries, " UNION ALL "))
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			if row.Name != "" {
				r.tables = append(r.tables, row.Table())
				continue
			}
			r.tables = append(r.tables, slices.DeleteFunc(slices.Clone(r.dotted), func(t lockengine.Table) bool { return t.Database != row.Database })...)
		}
	}
	slices.SortFunc(r.tables, func(a, b lockengine.Table) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(r.tables), nil
}

var escaped = map[string]string{`\n`: "\n", `\t`: "\t", `\r`: "\r", `\b`: "\b", `\f`: "\f", `\0`: "\x00"}

func unquote(s string) string {
	if s == "" || s[0] != '\'' && s[0] != '`' {
		return s
	}
	return escape.ReplaceAllStringFunc(s[1:len(s)-1], func(pair string) string { return cmp.Or(escaped[pair], pair[1:]) })
}
