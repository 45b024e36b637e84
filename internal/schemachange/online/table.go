package online

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

// table is what ClickHouse says of a MergeTree table.
type table struct {
	name lockengine.Table
	statement.Definition
	columns []tableColumn
	size
	// replicas counts the nodes that have it, and free is the room on the fullest.
	replicas int
	free     int64
	// inReplicatedDatabase means that DDL reaches the replicas without ON CLUSTER.
	inReplicatedDatabase bool
}

type tableColumn struct{ Name, Type, Kind, Expression string }

func (c tableColumn) isStored() bool { return c.Kind != "ALIAS" && c.Kind != "EPHEMERAL" }

type size struct {
	Rows         int64 `json:"rows,string"`
	Bytes        int64 `json:"bytes,string"`
	Uncompressed int64 `json:"uncompressed,string"`
}

func refuse(format string, args ...any) error {
	return lockengine.Errorf(lockengine.UnsupportedStatement, format+". Nothing was changed", args...)
}

func ask[T any](ctx context.Context, p Planner, sql string) ([]T, error) {
	login, err := p.Locks.Warehouse.Login(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*clickhouse.QueryTimeout)
	defer cancel()
	settings := login.Light()
	settings.Set("database", p.Classifier.ClickHouse.Database())
	return clickhouse.QueryWith[T](ctx, p.Classifier.ClickHouse, sql, settings)
}

// describe reads a table's definition and size on the server's own node.
func (p Planner) describe(ctx context.Context, name lockengine.Table) (*table, error) {
	found, err := ask[struct{ Definition, Engine string }](ctx, p, "SELECT create_table_query AS definition, engine FROM system.tables WHERE "+isTable("name", name))
	switch {
	case err != nil:
		return nil, err
	case len(found) == 0:
		return nil, lockengine.Errorf(lockengine.NotFound, "ClickHouse has no table %s that the server's user can see", name)
	case found[0].Engine == "Distributed":
		return nil, refuse("%s is a Distributed table, which keeps no rows; name the table behind it", name)
	case !strings.HasSuffix(found[0].Engine, "MergeTree"):
		return nil, refuse("%s has the engine %s; only MergeTree tables can be copied", name, found[0].Engine)
	case lease.IsWorking(name), strings.HasPrefix(name.Name, ".inner"):
		return nil, refuse("%s belongs to a view or to another change", name)
	}
	t := &table{name: name}
	if t.Definition, err = statement.ReadDefinition(found[0].Definition); err != nil {
		return nil, err
	}
	if t.columns, err = ask[tableColumn](ctx, p,
		"SELECT name, type, default_kind AS kind, default_expression AS expression FROM system.columns WHERE "+isTable("table", name)+" ORDER BY position"); err != nil {
		return nil, err
	}
	for _, c := range t.columns {
		if slices.Contains([]string{"_part", "_part_offset", "_block_number", "_row_exists"}, c.Name) {
			return nil, refuse("%s has a column %s, which hides the one of ClickHouse's that the copy needs", name, c.Name)
		}
	}
	sizes, err := ask[size](ctx, p, `SELECT toString(sum(p.rows)) AS rows, toString(sum(bytes_on_disk)) AS bytes, toString(sum(data_uncompressed_bytes)) AS uncompressed
		FROM system.parts p WHERE active AND `+isTable("table", name))
	if len(sizes) > 0 {
		t.size = sizes[0]
	}
	return t, err
}

// locate is describe for a table that is read or written. It refuses one that is not on one node, or on all replicas of one shard.
func (p Planner) locate(ctx context.Context, name lockengine.Table) (*table, error) {
	t, err := p.describe(ctx, name)
	if err != nil {
		return nil, err
	}
	databases, err := ask[struct{ Engine string }](ctx, p, "SELECT engine FROM system.databases WHERE name = "+clickhouse.Quote(name.Database))
	if err != nil {
		return nil, err
	}
	for _, d := range databases {
		if t.inReplicatedDatabase = d.Engine == "Replicated"; !t.inReplicatedDatabase && d.Engine != "Atomic" && !isEmbeddedDefault(name.Database, d.Engine) {
			return nil, refuse("the database %s has the engine %s; only Atomic and Replicated ones can exchange tables", name.Database, d.Engine)
		}
	}
	byNode, err := inspect.QueryReplicas[struct {
		Path        string
		Total, Free float64
	}](ctx, p.Locks.Warehouse, fmt.Sprintf(`
		SELECT any(zookeeper_path) AS path, toFloat64(any(total_replicas)) AS total, toFloat64(sum(unreserved_space)) AS free
		FROM (SELECT name AS table, storage_policy AS policy_name FROM system.tables WHERE %s) t
		JOIN (SELECT policy_name, arrayJoin(disks) AS name FROM system.storage_policies) s USING policy_name
		JOIN (SELECT name, unreserved_space FROM system.disks) d ON d.name = s.name
		LEFT JOIN (SELECT table, zookeeper_path, total_replicas FROM system.replicas WHERE %s) r ON r.table = t.table GROUP BY t.table`,
		isTable("name", name), isTable("table", name)))
	if err != nil {
		return nil, lockengine.Errorf(lockengine.Unavailable, "every replica must answer before %s can be copied: %v", name, err)
	}
	found := slices.Concat(slices.Collect(maps.Values(byNode))...)
	t.replicas, t.free = len(found), math.MaxInt64
	for _, r := range found {
		t.free = min(t.free, int64(min(r.Free, 1<<62)))
		switch {
		case r.Path != found[0].Path || r.Path == "" && t.replicas > 1:
			return nil, refuse("%s has other rows on each of several nodes. Only one shard can be copied exactly", name)
		case int(r.Total) > t.replicas:
			return nil, refuse("%s has %d replicas, and tablelock sees %d; set clickhouse.cluster to a cluster that has them all", name, int(r.Total), t.replicas)
		}
	}
	if nodes := len(p.Locks.Warehouse.Replicas()); t.replicas == 0 || t.replicas > 1 && t.replicas < nodes {
		return nil, refuse("%s is on only %d nodes of the cluster, so ON CLUSTER cannot change it", name, t.replicas)
	}
	return t, nil
}

// isEmbeddedDefault recognizes the database of tablelock dev whose tables are kept in an Atomic one.
func isEmbeddedDefault(database, engine string) bool {
	return database == "default" && engine == "Overlay"
}

func (t *table) stored() []tableColumn {
	return slices.DeleteFunc(slices.Clone(t.columns), func(c tableColumn) bool { return !c.isStored() })
}
