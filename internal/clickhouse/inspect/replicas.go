package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

// TableReplica is one replica of a ReplicatedMergeTree table. A write puts an
// entry in the table's log. Each replica copies the log into its own queue, and
// works that off. It loads mutations from a list of their own.
type TableReplica struct {
	Location
	TableName
	Keeper  string `json:"zookeeper_name"`
	Path    string `json:"zookeeper_path"`
	OwnName string `json:"replica_name"`
	// Members are the names of all the table's replicas.
	Members []string `json:"members"`
	// Logged counts the entries that were ever in the log, and Pulled those that it has copied.
	Logged int64 `json:"logged,string"`
	Pulled int64 `json:"pulled,string"`
	// Problem is set if it cannot replicate. The rest then says nothing.
	Problem string `json:"problem"`

	// Queue has what ZooKeeper lists. An entry that the replica has yet to load is empty.
	Queue map[string]ReplicaFact
	// Mutations are the ids in ZooKeeper, and loaded is the newest that the replica knows.
	Mutations []string
	Loaded    string
}

// Log identifies the table's log, which its replicas share.
func (r *TableReplica) Log() string { return r.Keeper + ":" + r.Path }

// ReplicaFact is a node in ZooKeeper, an entry of a replica's queue, or its newest mutation.
type ReplicaFact struct {
	TableName
	Type string `json:"fact"`
	Node string `json:"node"`
	// Detail is a node's ZooKeeper and path, or the part that an entry makes.
	Detail  string `json:"detail"`
	Source  string `json:"source"`
	Failure string `json:"failure"`
}

// The types of fact that are not an entry's.
const (
	factNode     = "node"
	factMutation = "mutation"
)

const replicaProblemSQL = `multiIf(is_session_expired OR zookeeper_exception != '', 'has lost ZooKeeper', is_readonly, 'is read-only', '')`

func (s *checker) readReplicas() {
	if !s.mayReplicate() {
		return
	}
	// Any user may read system.tables, so a missing grant fails the other queries aloud.
	var replicated []lockengine.Table
	for _, a := range read[TableFacts](s, "SELECT database, name, engine FROM system.tables WHERE engine LIKE '%MergeTree' AND "+among("name", s.tables)) {
		switch t := a.row.Table(); {
		case strings.HasPrefix(a.row.Engine, "Shared") && !slices.Contains(s.Shared, t):
			s.Shared = append(s.Shared, t)
		case strings.HasPrefix(a.row.Engine, "Replicated"):
			replicated = append(replicated, t)
		}
	}
	if len(replicated) == 0 {
		return
	}
	where := "engine LIKE 'Replicated%' AND " + among("table", replicated)
	if s.readPositions(where); len(s.Replicas) > 0 {
		s.readQueuesOfReplicas(where, among("table", replicated))
	}
}

func (s *checker) readPositions(where string) {
	for _, a := range read[TableReplica](s, `
		SELECT database, table AS name, zookeeper_name, zookeeper_path, replica_name, mapKeys(replica_is_active) AS members,
			toString(log_max_index + (log_max_index + log_pointer > 0)) AS logged, toString(log_pointer) AS pulled, `+replicaProblemSQL+` AS problem
		FROM system.replicas WHERE `+where) {
		a.row.Location, a.row.Queue = a.Location, make(map[string]ReplicaFact)
		s.Replicas = append(s.Replicas, &a.row)
	}
}

// readQueuesOfReplicas trusts ZooKeeper over a replica's own tables, which show only what it has loaded.
func (s *checker) readQueuesOfReplicas(where, tables string) {
	var keepers, unsure []string
	for _, r := range s.Replicas {
		// log_max_index is 0 both for an empty log and for a log of one entry.
		if keepers = append(keepers, r.Keeper); r.Logged == 0 {
			unsure = append(unsure, r.Path)
		}
	}
	queries := []string{
		fmt.Sprintf(`SELECT database, table AS name, type AS fact, node_name AS node, new_part_name AS detail, source_replica AS source,
			leftUTF8(last_exception, 200) AS failure FROM system.replication_queue WHERE %s`, tables),
		fmt.Sprintf(`SELECT database, table, '%s', max(mutation_id), '', '', '' FROM system.mutations WHERE %s GROUP BY database, table`, factMutation, tables),
	}
	for _, keeper := range slices.Compact(slices.Sorted(slices.Values(keepers))) {
		auxiliary := ""
		if keeper != "default" {
			auxiliary = " AND zookeeperName = " + clickhouse.Quote(keeper)
		}
		queries = append(queries, fmt.Sprintf(`SELECT '', '', '%s', name, %s || ':' || path, '', '' FROM system.zookeeper WHERE path IN (
			SELECT arrayJoin([zookeeper_path || '/mutations', replica_path || '/queue'] || if(%s, [zookeeper_path || '/log'], []))
			FROM system.replicas WHERE NOT is_readonly AND NOT is_session_expired AND zookeeper_name = %[2]s AND %[4]s)%s`,
			factNode, clickhouse.Quote(keeper), oneOf("zookeeper_path", unsure), where, auxiliary))
	}
	type key struct {
		Location
		of string
	}
	nodes, facts := make(map[key][]string), make(map[key]ReplicaFact)
	for _, a := range read[ReplicaFact](s, strings.Join(queries, " UNION ALL ")) {
		switch f := a.row; f.Type {
		case factNode:
			nodes[key{a.Location, f.Detail}] = append(nodes[key{a.Location, f.Detail}], f.Node)
		case factMutation:
			facts[key{a.Location, f.Table().String()}] = f
		default:
			facts[key{a.Location, f.Table().String() + "/" + f.Node}] = f
		}
	}
	for _, r := range s.Replicas {
		table := r.Table().String()
		r.Mutations, r.Loaded = nodes[key{r.Location, r.Log() + "/mutations"}], facts[key{r.Location, table}].Node
		r.Logged = max(r.Logged, int64(len(nodes[key{r.Location, r.Log() + "/log"}])))
		for _, node := range nodes[key{r.Location, r.Log() + "/replicas/" + r.OwnName + "/queue"}] {
			r.Queue[node] = facts[key{r.Location, table + "/" + node}]
		}
	}
}

// unusable lists the replicas of the tables, and of their databases, that cannot
// catch up, unless they were declared gone.
func (s Findings) unusable(tables []lockengine.Table) []Backlog {
	var found []Backlog
	add := func(replica, table, format string, args ...any) {
		if !slices.Contains(s.Gone, replica) && !slices.ContainsFunc(found, func(b Backlog) bool { return b.Replica == replica }) {
			found = append(found, Backlog{Replica: replica, Table: table, Absent: replica != "", Message: fmt.Sprintf(format, args...)})
		}
	}
	for _, d := range s.Databases {
		if d.Problem != "" && slices.Contains(DatabasesOf(tables), d.Database) {
			add(d.Replica, "", "the database %s%s %s", d.Database, d.On(), d.Problem)
		}
	}
	listed := make(map[string][]string)
	for _, r := range s.Replicas {
		listed[r.Log()] = append(listed[r.Log()], r.OwnName)
	}
	for _, r := range s.Replicas {
		if !slices.Contains(tables, r.Table()) {
			continue
		}
		table := r.Table().String()
		if r.Problem != "" {
			add(r.Replica, table, "the replica of %s%s %s", table, r.On(), r.Problem)
		}
		// A node that is starting, has detached the table or hides it says nothing. Silent nodes account for their own.
		unlisted := slices.DeleteFunc(slices.Clone(r.Members), func(name string) bool { return slices.Contains(listed[r.Log()], name) })
		if r.Replica != "" && len(unlisted) > s.SilentCount {
			for _, name := range unlisted {
				add(name, table, "ZooKeeper lists a replica %s of %s, which no node of the cluster shows", name, table)
			}
		}
	}
	return found
}

// Health says which replicas can take part in a release, whatever its tables.
type Health struct {
	// Absent are the replicas that a release could not check, by the name under which they can be declared gone.
	Absent Absent
	// Well has every name of the others: in the cluster, in ZooKeeper and as a node.
	Well []string
	// Tables are the replicated ones.
	Tables []lockengine.Table
}

// Health checks every replica, and every replicated table and database.
func (w *Warehouse) Health(ctx context.Context) (Health, error) {
	var h Health
	_, err := w.check(ctx, nil, func(s *checker) {
		nodes := read[lease.Identity](s, clickhouse.IdentitySQL)
		if w.clusterName() != "" && s.features().keeper {
			s.readPositions("engine LIKE 'Replicated%'")
			read[struct{}](s, "SELECT name FROM system.zookeeper WHERE path = '/'")
		}
		for _, r := range s.Replicas {
			h.Tables = append(h.Tables, r.Table())
		}
		s.SilentCount, h.Absent = len(s.Silent), s.Silent
		for _, b := range s.unusable(h.Tables) {
			h.Absent[b.Replica] = cmp.Or(h.Absent[b.Replica], "is in trouble: "+b.Message)
		}
		for _, a := range nodes {
			// Without a cluster, only the node's sessions were given up on.
			if a.Replica == "" || h.Absent[a.Replica] == "" {
				h.Well = append(h.Well, a.Replica, a.row.Node)
			}
		}
		for _, r := range s.Replicas {
			if h.Absent[r.Replica] == "" && h.Absent[r.OwnName] == "" {
				h.Well = append(h.Well, r.OwnName)
			}
		}
	})
	return h, err
}
