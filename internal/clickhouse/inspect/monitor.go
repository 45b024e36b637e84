package inspect

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

// Location is where in a cluster something runs. It is empty without a cluster.
type Location struct {
	// Replica is host:port, as in system.clusters.
	Replica string `json:"replica,omitempty"`
	Node    string `json:"-"`
}

// Absent maps each replica that could not be checked to the reason, which completes "the replica r1 …".
type Absent map[string]string

// Names returns the replicas in order.
func (a Absent) Names() []string { return slices.Sorted(maps.Keys(a)) }

// Says words one replica's absence.
func (a Absent) Says(replica string) string { return "the replica " + replica + " " + a[replica] }

// Err is nil if no replica is absent.
func (a Absent) Err() error {
	if len(a) == 0 {
		return nil
	}
	return fmt.Errorf("%s", a.Says(a.Names()[0]))
}

type answer[T any] struct {
	Location
	row T
}

func located[T any](answers []answer[T], location func(*T) *Location) []T {
	rows := make([]T, len(answers))
	for i, a := range answers {
		rows[i] = a.row
		*location(&rows[i]) = a.Location
	}
	return rows
}

// local runs a monitoring query on the own account's node.
func local[T any](ctx context.Context, w *Warehouse, sql string) ([]T, error) {
	return localWith[T](ctx, w, sql, nil)
}

func localWith[T any](ctx context.Context, w *Warehouse, sql string, settings url.Values) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, clickhouse.QueryTimeout)
	defer cancel()
	login, err := w.Login(ctx)
	if err != nil {
		return nil, err
	}
	if len(login.Cutting) > 0 {
		w.forgetLogin()
		return nil, fmt.Errorf("the profile of the ClickHouse user %s fixes %s, which could hide rows of system tables; let that user change it",
			login.User, strings.Join(login.Cutting, " and "))
	}
	params := login.Light()
	maps.Copy(params, login.Permitted(maps.Clone(settings)))
	rows, err := clickhouse.QueryWith[T](ctx, w.own, sql, params)
	if clickhouse.HasCode(err, clickhouse.CodeConstraint, clickhouse.CodeReadOnly, clickhouse.CodeUnknownSetting) {
		w.forgetLogin() // The user's profile, or the server, has changed.
	}
	return rows, err
}

func (w *Warehouse) forgetLogin() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.login = nil
}

// everywhere runs a monitoring query on every replica, and names those that could not answer.
// The query must have no scalar subquery: one replica would give its value to all.
func everywhere[T any](ctx context.Context, w *Warehouse, sql string) ([]answer[T], Absent, error) {
	return everywhereWith[T](ctx, w, sql, nil)
}

func everywhereWith[T any](ctx context.Context, w *Warehouse, sql string, settings url.Values) (answers []answer[T], absent Absent, err error) {
	if w.clusterName() == "" {
		rows, err := localWith[T](ctx, w, sql, settings)
		for _, row := range rows {
			answers = append(answers, answer[T]{row: row})
		}
		return answers, nil, err
	}
	answers, absent, err = throughCluster[T](ctx, w, sql, "", settings)
	if !clickhouse.HasCode(err, clickhouse.CodeKeeper) {
		return answers, absent, err
	}
	// One replica's error fails the whole query. Asking each alone shows which have lost ZooKeeper.
	nodes, absent, err := throughCluster[struct{}](ctx, w, "SELECT 1", "", settings)
	for _, node := range nodes {
		more, absentToo, err := throughCluster[T](ctx, w, sql, node.Node, settings)
		if clickhouse.HasCode(err, clickhouse.CodeKeeper) {
			absent[node.Replica] = "has lost ZooKeeper"
		} else if err != nil {
			return nil, nil, err
		}
		answers = append(answers, more...)
		maps.Copy(absent, absentToo)
	}
	return answers, absent, err
}

// nodeReply is a replica's whole answer in one row, so that a replica with nothing
// to report cannot be confused with one that ClickHouse skipped, or with another.
type nodeReply struct {
	Node string   `json:"node"`
	Rows []string `json:"rows"`
}

func asNodeReply(sql, where string) string {
	return fmt.Sprintf("SELECT %s AS node, groupArray(row) AS rows FROM (SELECT formatRowNoNewline('JSONEachRow', *) AS row FROM (%s)%s)", clickhouse.NodeSQL, sql, where)
}

func appendAnswers[T any](answers []answer[T], location Location, reply nodeReply) ([]answer[T], error) {
	for _, text := range reply.Rows {
		a := answer[T]{Location: location}
		if err := json.Unmarshal([]byte(text), &a.row); err != nil {
			return nil, fmt.Errorf("reading the answer of %s: %w", location.Replica, err)
		}
		answers = append(answers, a)
	}
	return answers, nil
}

// throughCluster runs sql on every replica, or only on the given node.
func throughCluster[T any](ctx context.Context, w *Warehouse, sql, node string, settings url.Values) (answers []answer[T], absent Absent, err error) {
	type reply struct {
		// Members are the cluster's hosts and ports, in the order in which N numbers them.
		Members [][2]string `json:"members"`
		N       int         `json:"n"`
		nodeReply
	}
	all := url.Values{
		"skip_unavailable_shards": {"1"}, "connections_with_failover_max_tries": {"1"}, "connect_timeout_with_failover_ms": {"1000"},
		"handshake_timeout_ms": {"2000"}, "receive_timeout": {"5"}, "use_hedged_requests": {"0"},
		"insert_keeper_max_retries": {"0"}, // system.zookeeper obeys it too.
	}
	maps.Copy(all, settings)
	only := ""
	if node != "" {
		// ClickHouse knows that this value differs between nodes, and skips the query where it is false.
		only = fmt.Sprintf(" WHERE (SELECT %s = %s)", clickhouse.NodeSQL, clickhouse.Quote(node))
	}
	cluster := w.clusterName()
	replies, err := localWith[reply](ctx, w, fmt.Sprintf(`
		SELECT (SELECT arrayDistinct(arraySort((member, place) -> place, groupArray([host_name, toString(port)]), groupArray((shard_num, replica_num))))
				FROM system.clusters WHERE cluster = %s) AS members, toUInt32(_shard_num) AS n, node, rows
		FROM clusterAllReplicas(%[1]s, view(%s))`, clickhouse.Quote(cluster), asNodeReply(sql, only)), all)
	switch {
	case clickhouse.HasCode(err, clickhouse.CodeUnknownCluster):
		return nil, nil, lockengine.Errorf(lockengine.Unavailable, "clickhouse.cluster is %q, but system.clusters has no such cluster", cluster)
	case err != nil:
		return nil, nil, err
	case len(replies) == 0:
		return nil, nil, lockengine.Errorf(lockengine.Unavailable, "no replica of the cluster %q answers", cluster)
	}
	absent = make(Absent)
	for i, member := range replies[0].Members {
		name := net.JoinHostPort(member[0], member[1])
		at := slices.IndexFunc(replies, func(r reply) bool { return r.N == i+1 })
		if at < 0 {
			absent[name] = "does not answer"
			continue
		}
		location := Location{Replica: name, Node: replies[at].Node}
		w.mu.Lock()
		w.replicas[location.Node] = name
		w.mu.Unlock()
		if answers, err = appendAnswers(answers, location, replies[at].nodeReply); err != nil {
			return nil, nil, err
		}
	}
	return answers, absent, nil
}

// among is a condition that holds for at least the given tables. Two plain lists
// let ClickHouse skip the others without opening them.
func among(column string, tables []lockengine.Table) string {
	var names []string
	for _, t := range tables {
		names = append(names, t.Name)
	}
	return oneOf("database", DatabasesOf(tables)) + " AND " + oneOf(column, names)
}

func DatabasesOf(tables []lockengine.Table) []string {
	var databases []string
	for _, t := range tables {
		databases = append(databases, t.Database)
	}
	return databases
}

func oneOf(column string, texts []string) string {
	quoted := slices.Compact(slices.Sorted(slices.Values(texts)))
	for i, text := range quoted {
		quoted[i] = clickhouse.Quote(text)
	}
	switch len(quoted) {
	case 0:
		return "0"
	case 1:
		return column + " = " + quoted[0] // Building a set costs a millisecond.
	}
	return column + " IN (" + strings.Join(quoted, ", ") + ")"
}

// QueryReplicas runs a query on every replica as the quiet check does, and returns
// the rows by replica. Without a cluster the one key is "". A silent replica is an error.
func QueryReplicas[T any](ctx context.Context, w *Warehouse, sql string) (map[string][]T, error) {
	answers, silent, err := everywhere[T](ctx, w, sql)
	err = cmp.Or(err, silent.Err())
	rows := make(map[string][]T)
	for _, a := range answers {
		rows[a.Replica] = append(rows[a.Replica], a.row)
	}
	return rows, err
}
