// Package querylog reads what was written to tables from ClickHouse's system.query_log,
// on one node or on every replica of a cluster. It changes nothing.
package querylog

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

// writesSQL picks the statements that may have changed a table. One that failed while running may have written too.
const writesSQL = `type IN ('QueryFinish', 'ExceptionWhileProcessing')
	AND query_kind IN ('Insert', 'AsyncInsertFlush', 'Alter', 'Update', 'Delete', 'Drop', 'Rename', 'Create', 'Optimize')`

// writtenSQL takes the written tables from the privileges that a statement used, since the column
// tables mixes them with those that were read. Creating a view or a Buffer table checks the right
// to insert into its target, which counts only if rows were written.
const writtenSQL = `arrayDistinct(arrayMap(p -> extract(p, ' ON (.*)$'), arrayFilter(p -> match(p, '(^|, )(ALTER|TRUNCATE|OPTIMIZE|CREATE|DROP)')
	OR match(p, '(^|, )INSERT') AND (query_kind != 'Create' OR written_rows > 0), used_privileges)))`

const (
	leaseSQL  = `extract(concat(query_id, ' ', log_comment), 'tablelock-([0-9a-f-]{36})')`
	clientSQL = `if(client_name != '', client_name, http_user_agent)`
)

// ErrMissing means that a node has no query log.
var ErrMissing = errors.New("ClickHouse has no system.query_log")

// Log is the query log of some nodes.
type Log struct {
	// Cluster is empty if only the account's own node is read.
	Cluster string
	// Nodes has each node once.
	Nodes []Node

	account  *clickhouse.Account
	settings url.Values
}

// Node says how far one node's log reaches. The times are zero if it is empty.
type Node struct {
	Name  string    `json:"name"`
	First time.Time `json:"first,omitzero"`
	Last  time.Time `json:"last,omitzero"`
	// Number stands for the node in statements.
	Number int `json:"-"`
}

// Open finds how far the log reaches on each replica of the cluster, or without one on the account's
// own node. It fails unless all of them answer. now is ClickHouse's own time.
func Open(ctx context.Context, account *clickhouse.Account, cluster string) (_ *Log, now time.Time, _ error) {
	login, err := account.Identify(ctx)
	if err == nil {
		err = account.FindLimit(ctx, &login)
	}
	if err != nil {
		return nil, now, err
	}
	if len(login.Cutting) > 0 {
		return nil, now, fmt.Errorf("the profile of the ClickHouse user %s fixes %s, which could hide rows of the query log", login.User, strings.Join(login.Cutting, " and "))
	}
	l := &Log{Cluster: cluster, account: account, settings: login.Light()}
	replies, err := query[struct {
		Number           int
		Node             string
		First, Last, Now int64
	}](ctx, l, fmt.Sprintf(`SELECT %s AS number, * FROM %s ORDER BY number`, l.nodeSQL(), l.everywhere(`view(SELECT `+clickhouse.NodeSQL+` AS node,
		toUInt32(min(event_time)) AS first, toUInt32(max(event_time)) AS last, toUInt32(now()) AS now FROM system.query_log)`)))
	if clickhouse.HasCode(err, clickhouse.CodeUnknownTable) {
		return nil, now, ErrMissing
	} else if err != nil {
		return nil, now, err
	}
	// A cluster may list one node under two names.
	seen := make(map[string]bool)
	for _, r := range replies {
		node := Node{Number: r.Number}
		if node.Name, _, _ = strings.Cut(r.Node, "/"); r.Last > 0 {
			node.First, node.Last = time.Unix(r.First, 0).UTC(), time.Unix(r.Last, 0).UTC()
		}
		if now = time.Unix(r.Now, 0).UTC(); !seen[r.Node] {
			seen[r.Node], l.Nodes = true, append(l.Nodes, node)
		}
	}
	if cluster == "" {
		return l, now, nil
	}
	// A profile can make ClickHouse skip a replica that is down.
	members, err := clickhouse.QueryRow[struct{ N int }](ctx, account,
		`SELECT toUInt32(uniqExact(host_name, port)) AS n FROM system.clusters WHERE cluster = `+clickhouse.Quote(cluster), l.settings)
	if err == nil && len(replies) < members.N {
		err = fmt.Errorf("only %d of the cluster's %d replicas answered", len(replies), members.N)
	}
	return l, now, err
}

// LargestCluster names the cluster with the most nodes that has the account's own node in it. It is empty if none has two.
func LargestCluster(ctx context.Context, account *clickhouse.Account) (string, error) {
	found, err := clickhouse.Query[struct{ Cluster string }](ctx, account, `SELECT cluster FROM system.clusters GROUP BY cluster
		HAVING max(is_local) AND NOT min(is_local) ORDER BY uniqExact(host_name, port) DESC, cluster LIMIT 1`)
	if len(found) == 0 {
		return "", err
	}
	return found[0].Cluster, nil
}

// everywhere returns a table expression for a system table on all the nodes.
func (l *Log) everywhere(table string) string {
	if l.Cluster == "" {
		return table
	}
	return fmt.Sprintf("clusterAllReplicas(%s, %s)", clickhouse.Quote(l.Cluster), table)
}

// nodeSQL is the Number of the node that a row of everywhere comes from.
func (l *Log) nodeSQL() string {
	if l.Cluster == "" {
		return "toUInt32(0)"
	}
	return "toUInt32(_shard_num)"
}

// onNodesSQL leaves out the rows of a node's second name.
func (l *Log) onNodesSQL() string {
	var numbers []string
	for _, n := range l.Nodes {
		numbers = append(numbers, fmt.Sprint(n.Number))
	}
	return fmt.Sprintf("%s IN (%s)", l.nodeSQL(), strings.Join(numbers, ", "))
}

// sinceSQL lets ClickHouse skip a log's older parts. A node's date may be a day behind.
func sinceSQL(t time.Time) string {
	return fmt.Sprintf("event_date >= toDate(toDateTime(%d)) - 1 AND event_time >= toDateTime(%[1]d)", max(t.Unix(), 24*3600))
}

func untilSQL(t time.Time) string {
	return fmt.Sprintf("event_date <= toDate(toDateTime(%d)) + 1 AND event_time <= toDateTime(%[1]d)", t.Unix())
}

// loggedName is for comparing names without backticks, because ClickHouse also puts them around some plain words.
func loggedName(t lockengine.Table) string { return strings.ReplaceAll(t.SQL(), "`", "") }

func tableSQL(t lockengine.Table) string {
	return fmt.Sprintf("database = %s AND table = %s", clickhouse.Quote(t.Database), clickhouse.Quote(t.Name))
}

// query decodes rows by the names of a struct's fields, in any case.
func query[T any](ctx context.Context, l *Log, sql string) ([]T, error) {
	return clickhouse.QueryWith[T](ctx, l.account, sql, l.settings)
}
