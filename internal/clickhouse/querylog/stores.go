package querylog

import (
	"context"
	"fmt"
	"slices"

	"github.com/tablelock/tablelock/lockengine"
)

// Store is one set of rows. The replicas of a table share one. Each shard has its own, as has each node of a table that is not replicated.
type Store struct {
	Table lockengine.Table
	// Shard is a replicated table's path, and Node the Number of the node whose own table it is. A Distributed table has neither.
	Shard string
	Node  int
}

// Stores says which rows each table has on each node.
type Stores struct {
	// shards are by the node's Number.
	shards map[lockengine.Table]map[int]string
	nodes  []Node
}

// Stores reads them as they are today. A table that has been dropped, or that the user cannot see, counts as not replicated.
func (l *Log) Stores(ctx context.Context) (Stores, error) {
	stores := Stores{make(map[lockengine.Table]map[int]string), l.Nodes}
	if l.Cluster == "" {
		return stores, nil
	}
	rows, err := query[struct {
		Node                 int
		Database, Name, Path string
	}](ctx, l, fmt.Sprintf(`
		SELECT %s AS node, database, name, '' AS path FROM %s WHERE match(engine, '^(Distributed|Shared)')
		UNION ALL SELECT %[1]s, database, table, zookeeper_path FROM %[3]s`, l.nodeSQL(), l.everywhere("system.tables"), l.everywhere("system.replicas")))
	for _, r := range rows {
		table := lockengine.Table{Database: r.Database, Name: r.Name}
		if stores.shards[table] == nil {
			stores.shards[table] = make(map[int]string)
		}
		stores.shards[table][r.Node] = r.Path
	}
	return stores, err
}

// Of returns the stores of a table that a statement reaches.
func (all Stores) Of(s *Statement, table lockengine.Table) []Store {
	stores := []Store{all.on(s.Node, table)}
	for _, n := range all.nodes {
		if s.OnCluster && !slices.Contains(stores, all.on(n.Number, table)) {
			stores = append(stores, all.on(n.Number, table))
		}
	}
	return stores
}

func (all Stores) on(node int, table lockengine.Table) Store {
	if shard, shared := all.shards[table][node]; shared {
		return Store{Table: table, Shard: shard}
	}
	return Store{Table: table, Node: node}
}

// SeesAllTables reports whether the user may see every table. Otherwise system tables are silent about the rest.
func (l *Log) SeesAllTables(ctx context.Context) bool {
	granted, err := l.account.GrantedWith(ctx, "SHOW TABLES ON *.*", l.settings)
	return granted && err == nil
}
