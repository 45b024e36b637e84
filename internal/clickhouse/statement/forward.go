package statement

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

// forwards reports whether a table with this engine passes what is done to it on to another table.
func forwards(engine string) bool {
	return slices.Contains([]string{"Alias", "Buffer", "Distributed", "MaterializedView"}, engine)
}

// readsOthers reports whether a table with this engine only shows the rows of other tables.
func readsOthers(engine string) bool { return engine == "View" || engine == "Merge" }

// engines returns the engine of each of the tables that exists.
func (c Classifier) engines(ctx context.Context, tables []lockengine.Table) (map[lockengine.Table]string, error) {
	engines := make(map[lockengine.Table]string)
	for chunk := range slices.Chunk(tables, 50) {
		var databases, names []string
		for _, t := range chunk {
			databases, names = append(databases, clickhouse.Quote(t.Database)), append(names, clickhouse.Quote(t.Name))
		}
		rows, err := clickhouse.Query[struct{ Database, Name, Engine string }](ctx, c.ClickHouse, fmt.Sprintf(
			"SELECT database, name, engine FROM system.tables WHERE database IN (%s) AND name IN (%s)", strings.Join(databases, ", "), strings.Join(names, ", ")))
		if err != nil {
			return nil, unavailable(err)
		}
		for _, row := range rows {
			engines[lockengine.Table{Database: row.Database, Name: row.Name}] = row.Engine
		}
	}
	return engines, nil
}

// Forwarder returns one of the tables that passes changes on to another table, if there is one.
func (c Classifier) Forwarder(ctx context.Context, tables []lockengine.Table) (t lockengine.Table, found bool, err error) {
	engines, err := c.engines(ctx, tables)
	for _, t := range tables {
		if forwards(engines[t]) {
			return t, true, nil
		}
	}
	return t, false, err
}

// forwarded has the locks follow the tables that pass a change on, as TRUNCATE
// of an Alias empties the table behind it, and OPTIMIZE of a Buffer writes to it.
func (a *analysis) forwarded() error {
	if a.grant {
		return nil
	}
	engines, err := a.engines(a.ctx, slices.Concat(a.writes, a.models))
	if err != nil {
		return err
	}
	for _, t := range a.writes {
		if !forwards(engines[t]) {
			if !readsOthers(engines[t]) {
				a.plain = append(a.plain, t)
			}
			continue
		}
		// Whatever is done to a Buffer table flushes it.
		if a.links.forwards = true; a.kind == lockengine.KindSchemaChange || engines[t] == "Buffer" {
			a.extra = a.extra.And(lockengine.Fact(t.String()))
		}
	}
	for _, model := range a.models {
		if engine := engines[model]; forwards(engine) {
			a.links.behind = append(a.links.behind, model)
		} else if readsOthers(engine) {
			a.links.sources = append(a.links.sources, model)
		}
	}
	a.links.attachesUnknown = a.links.attachesUnknown && engines[a.writes[0]] == ""
	return nil
}
