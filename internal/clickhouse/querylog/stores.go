package querylog

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/tablelock/tablelock/lockengine"
)

// Store is one set of rows. The replicas of a table share one. Each shard has its own, as has each node of a table that is not replicated.
type Store struct {
	Table lockengine.Table
	// Shard is empty if the table has the same rows on every node.
	Shard string
}

// Stores says which rows a table has on each node, by the node's Number. A table that it lacks, such as a dropped one, counts as the same everywhere.
type Stores map[lockengine.Table]map[int]string

// Stores reads them as they are today.
func (l *Log) Stores(ctx context.Context) (Stores, error) {
	stores := make(Stores)
	if l.Cluster == "" {
		return stores, nil
	}
	rows, err := query[struct {
		Node                 int
		Database, Name, Path string
	}](ctx, l, fmt.Sprintf(`
		SELECT %s AS node, database, name, concat('node ', toString(node)) AS path FROM %s
		WHERE database != 'system' AND match(engine, 'MergeTree$|Log$|^Memory$') AND NOT match(engine, '^(Replicated|Shared)') AND %s
		UNION ALL SELECT %[1]s, database, table, zookeeper_path FROM %[4]s WHERE %[3]s`,
		l.nodeSQL(), l.everywhere("system.tables"), l.onNodesSQL(), l.everywhere("system.replicas")))
	for _, r := range rows {
		table := lockengine.Table{Database: r.Database, Name: r.Name}
		if stores[table] == nil {
			stores[table] = make(map[int]string)
		}
		stores[table][r.Node] = r.Path
	}
	return stores, err
}

// Of returns the stores of a table that a statement reaches.
func (all Stores) Of(s *Statement, table lockengine.Table) []Store {
	if !s.OnCluster || len(all[table]) == 0 {
		return []Store{{table, all[table][s.Node]}}
	}
	var stores []Store
	for _, shard := range slices.Compact(slices.Sorted(maps.Values(all[table]))) {
		stores = append(stores, Store{table, shard})
	}
	return stores
}
