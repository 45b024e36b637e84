package clickhouse

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/lockengine"
)

// Link says that rows inserted into one table also reach another.
type Link struct {
	To lockengine.Table
	// Why completes "it is locked because it is …".
	Why string
}

// Links maps tables to where their rows go next.
type Links map[lockengine.Table][]Link

// tableFacts is a row of system.tables.
type tableFacts struct {
	tableName
	UUID          string   `json:"uuid"`
	Engine        string   `json:"engine"`
	Definition    string   `json:"create_table_query"`
	EngineFull    string   `json:"engine_full"`
	ViewDatabases []string `json:"dependencies_database"`
	ViewNames     []string `json:"dependencies_table"`
}

// Links follows materialized views and Distributed and Buffer engines from the
// tables, to the ends of their chains.
func (w *Warehouse) Links(ctx context.Context, tables []lockengine.Table) (Links, error) {
	brief, err := local[tableFacts](ctx, w, "SELECT engine, dependencies_table FROM system.tables WHERE "+among("name", tables))
	if err != nil || !slices.ContainsFunc(brief, tableFacts.mayLink) {
		return nil, err
	}
	facts := make(map[lockengine.Table]tableFacts)
	asked := make(map[lockengine.Table]bool)
	for frontier := tables; len(frontier) > 0; {
		rows, err := local[tableFacts](ctx, w, `
			SELECT database, name, uuid, engine, create_table_query, engine_full, dependencies_database, dependencies_table
			FROM system.tables WHERE `+among("name", frontier))
		if err != nil {
			return nil, err
		}
		for _, t := range frontier {
			asked[t] = true
		}
		frontier = nil
		for _, f := range rows {
			facts[f.Table()] = f
			next := f.views()
			if to, ok := f.target(); ok {
				next = append(next, to)
			}
			for _, t := range next {
				if !asked[t] {
					frontier = append(frontier, t)
				}
			}
		}
	}
	links := make(Links)
	for table, f := range facts {
		if to, ok := f.target(); ok {
			links[table] = append(links[table], Link{to, "the table behind the " + f.noun() + " " + table.String()})
		}
		for _, view := range f.views() {
			if to, ok := facts[view].target(); ok {
				links[table] = append(links[table], Link{to, "the target of the materialized view " + view.String() + " on " + table.String()})
			}
		}
	}
	return links, nil
}

// mayLink needs only the engine and the views' names.
func (f tableFacts) mayLink() bool {
	return len(f.ViewNames) > 0 || f.Engine == "MaterializedView" || f.Engine == "Distributed" || f.Engine == "Buffer"
}

func (f tableFacts) views() []lockengine.Table {
	var views []lockengine.Table
	for i := range min(len(f.ViewDatabases), len(f.ViewNames)) {
		views = append(views, lockengine.Table{Database: f.ViewDatabases[i], Name: f.ViewNames[i]})
	}
	return views
}

func (f tableFacts) noun() string {
	if f.Engine == "MaterializedView" {
		return "materialized view"
	}
	return f.Engine + " table"
}

// The patterns read ClickHouse's own canonical spelling, not what a user typed.
// Only the newest servers list a view's target in a column of its own.
const (
	identifier = "(?:\\w+|`(?:[^`\\\\]|\\\\.)*`)"
	argument   = `('(?:[^'\\]|\\.)*'|` + identifier + `)`
)

var (
	viewTarget = regexp.MustCompile(`^CREATE MATERIALIZED VIEW ` + identifier + `\.` + identifier +
		`(?: UUID '[^']*')?(?: REFRESH [^(]*?)? TO (` + identifier + `)\.(` + identifier + `)`)
	engineTarget = regexp.MustCompile(`^(?:Distributed\(` + argument + `, |Buffer\()` + argument + `, ` + argument)
	escape       = regexp.MustCompile(`\\(.)`)
)

// target returns the table in which this one's rows are really kept.
func (f tableFacts) target() (lockengine.Table, bool) {
	if f.Engine == "MaterializedView" {
		if m := viewTarget.FindStringSubmatch(f.Definition); m != nil {
			return lockengine.Table{Database: unquote(m[1]), Name: unquote(m[2])}, true
		}
		if strings.Trim(f.UUID, "0-") == "" {
			return lockengine.Table{Database: f.Database, Name: ".inner." + f.Name}, true
		}
		return lockengine.Table{Database: f.Database, Name: ".inner_id." + f.UUID}, true
	}
	m := engineTarget.FindStringSubmatch(f.EngineFull)
	if m == nil || unquote(m[3]) == "" {
		return lockengine.Table{}, false
	}
	return lockengine.Table{Database: cmp.Or(unquote(m[2]), f.Database), Name: unquote(m[3])}, true
}

func unquote(s string) string {
	if s[0] != '\'' && s[0] != '`' {
		return s
	}
	return escape.ReplaceAllString(s[1:len(s)-1], "$1")
}
