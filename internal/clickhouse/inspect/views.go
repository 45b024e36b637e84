package inspect

import (
	"context"
	"fmt"
	"slices"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

// LinkKind says how one table leads to another.
type LinkKind int

// The kinds of link.
const (
	// LinkAlias passes every statement on: an Alias, or a materialized view to its own target.
	LinkAlias LinkKind = iota
	// LinkBuffer and LinkDistributed pass rows on, both ways.
	LinkBuffer
	LinkDistributed
	// LinkFeed passes inserted rows to the target of a materialized view on the table.
	LinkFeed
	// LinkSelect only reads: a View or a Merge table.
	LinkSelect
)

// CarriesWrites reports whether rows inserted at the link's start reach its end.
func (k LinkKind) CarriesWrites() bool { return k != LinkSelect }

// Link says that work on one table also reaches another.
type Link struct {
	To   lockengine.Table
	Kind LinkKind
	// Why completes "it is locked because it is …".
	Why string
}

// Links maps tables to those that they lead to.
type Links map[lockengine.Table][]Link

// LeadsTo reports whether rows inserted into a table reach one of the targets.
func (l Links) LeadsTo(table lockengine.Table, targets []lockengine.Table) bool {
	reached := []lockengine.Table{table}
	for i := 0; i < len(reached); i++ {
		for _, link := range l[reached[i]] {
			if link.Kind.CarriesWrites() && !slices.Contains(reached, link.To) {
				reached = append(reached, link.To)
			}
		}
	}
	return slices.ContainsFunc(reached, func(t lockengine.Table) bool { return slices.Contains(targets, t) })
}

// Links follows views, and the engines that stand for other tables, to the ends of their chains.
func (w *Warehouse) Links(ctx context.Context, tables []lockengine.Table) (Links, error) {
	list := func(ctx context.Context, sql string) ([]TableFacts, error) { return local[TableFacts](ctx, w, sql) }
	brief, err := list(ctx, "SELECT engine, dependencies_table FROM system.tables WHERE "+among("name", tables))
	if err != nil || !slices.ContainsFunc(brief, TableFacts.mayLink) {
		return nil, err
	}
	return findLinks(ctx, tables, list)
}

// lister runs a query on system.tables.
type lister func(ctx context.Context, sql string) ([]TableFacts, error)

func findLinks(ctx context.Context, tables []lockengine.Table, list lister) (Links, error) {
	links, facts, asked := make(Links), make(map[lockengine.Table]TableFacts), make(map[lockengine.Table]bool)
	for frontier := tables; len(frontier) > 0; {
		rows, err := list(ctx, `
			SELECT database, name, uuid, engine, create_table_query, engine_full, as_select, dependencies_database, dependencies_table
			FROM system.tables WHERE `+among("name", frontier))
		if err != nil {
			return nil, err
		}
		for _, t := range frontier {
			asked[t] = true
		}
		frontier = nil
		for _, f := range rows {
			if _, known := facts[f.Table()]; known || !asked[f.Table()] {
				continue
			}
			if err := f.findHiddenUUID(ctx, list); err != nil {
				return nil, err
			}
			facts[f.Table()] = f
			behind, kind, err := f.Behind(ctx, list)
			if err != nil {
				return nil, err
			}
			for _, to := range behind {
				links[f.Table()] = append(links[f.Table()], Link{to, kind, fmt.Sprintf("the table behind the %s %s", f.noun(), f.Table())})
			}
			frontier = append(frontier, slices.DeleteFunc(append(f.views(), behind...), func(t lockengine.Table) bool { return asked[t] })...)
		}
	}
	for table, f := range facts {
		for _, view := range f.views() {
			if facts[view].Engine == engineMaterializedView && !lease.IsWorking(view) {
				links[table] = append(links[table], Link{facts[view].viewTarget(), LinkFeed, fmt.Sprintf("the target of the materialized view %s on %s", view, table)})
			}
		}
	}
	return links, nil
}

// Missing returns those of the tables that the own node does not list.
func (w *Warehouse) Missing(ctx context.Context, tables []lockengine.Table) ([]lockengine.Table, error) {
	listed, err := local[TableName](ctx, w, "SELECT database, name FROM system.tables WHERE "+among("name", tables))
	if err != nil {
		return nil, err
	}
	return Filter(tables, func(t lockengine.Table) bool { return !slices.Contains(listed, TableName(t)) }), nil
}
