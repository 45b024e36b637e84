package inspect

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

// Neighbours are the tables around one, as the own node has them.
type Neighbours struct {
	// Views are the materialized views that get its inserts.
	Views []TableFacts
	// Feeders pass their rows on to it, through any chain.
	Feeders []TableFacts
	// Readers are the views, Merge tables and dictionaries that name it.
	Readers []TableFacts
}

var refreshable = regexp.MustCompile(`^CREATE MATERIALIZED VIEW ` + identifier + `\.` + identifier + `(?: UUID '[^']*')? REFRESH `)

// InsertsByItself reports whether ClickHouse makes the table's inserts, so that no client can take a lock for them.
func (f TableFacts) InsertsByItself() bool {
	return refreshable.MatchString(f.Definition) || strings.HasSuffix(f.Engine, "Queue") || slices.Contains([]string{"Kafka", "RabbitMQ", "NATS", "FileLog"}, f.Engine)
}

// NeighboursOf reads every view of the node, so it is for a person's request and not for each lock.
func (w *Warehouse) NeighboursOf(ctx context.Context, table lockengine.Table) (n Neighbours, _ error) {
	list := func(ctx context.Context, sql string) ([]TableFacts, error) { return local[TableFacts](ctx, w, sql) }
	all, err := list(ctx, `SELECT database, name, engine, create_table_query, as_select, dependencies_database, dependencies_table FROM system.tables
		WHERE lower(database) NOT IN ('system', 'information_schema') AND (notEmpty(dependencies_table) OR engine NOT LIKE '%MergeTree') ORDER BY database, name`)
	if err != nil {
		return n, err
	}
	var linking, views []lockengine.Table
	for _, f := range all {
		if f.mayLink() {
			linking = append(linking, f.Table())
		}
		if f.Table() == table {
			views = f.views()
		}
	}
	links, err := findLinks(ctx, linking, list)
	for _, f := range all {
		switch t := f.Table(); {
		case t == table || lease.IsWorking(t):
		case slices.Contains(views, t):
			n.Views = append(n.Views, f)
		case links.LeadsTo(t, []lockengine.Table{table}):
			n.Feeders = append(n.Feeders, f)
		case slices.ContainsFunc(links[t], func(l Link) bool { return l.To == table }),
			f.Engine == "Dictionary" && strings.Contains(f.Definition, "TABLE '"+table.Name+"'"):
			n.Readers = append(n.Readers, f)
		}
	}
	return n, err
}

// Describe names the table with its sort, as "the Kafka table db.t".
func (f TableFacts) Describe() string {
	if refreshable.MatchString(f.Definition) {
		return "the refreshable view " + f.Table().String()
	}
	return "the " + f.noun() + " " + f.Table().String()
}

// UUIDQuery gives one row with a table's UUID as id, which is empty if the table is missing.
// The embedded engine's default database, an Overlay, shows it only in the definition.
func UUIDQuery(table lockengine.Table) string {
	return `SELECT any(if(empty(uuid), extract(create_table_query, ' UUID .([0-9a-f-]{36})'), toString(uuid))) AS id FROM system.tables WHERE ` +
		among("name", []lockengine.Table{table}) + " SETTINGS show_table_uuid_in_table_create_query_if_not_nil = 1"
}

// UUIDs returns a table's UUID on each replica that answers, or "" where it is missing.
func (w *Warehouse) UUIDs(ctx context.Context, table lockengine.Table) (map[string]string, Absent, error) {
	answers, absent, err := everywhere[struct{ ID string }](ctx, w, UUIDQuery(table))
	ids := make(map[string]string)
	for _, a := range answers {
		ids[a.Replica] = a.row.ID
	}
	return ids, absent, err
}

// FlushLogs makes each replica write its logs now. Without the grant, they do so within seconds anyway.
func (w *Warehouse) FlushLogs(ctx context.Context) { _ = w.runEverywhere(ctx, "SYSTEM FLUSH LOGS") }
