package online

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strconv"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/reach"
	"github.com/tablelock/tablelock/lockengine"
)

// node sends a holder's statements to one ClickHouse node.
type node struct {
	*holder.Holding
	script *session.Script
	name   string
}

// connect reaches the named node, or any if the name is empty.
func connect(ctx context.Context, h *holder.Holding, name string) (*node, error) {
	for try := 1; ; try++ {
		n := &node{Holding: h, script: &session.Script{Fence: h.Transport, Name: strconv.Itoa(try)}}
		reached, err := row[struct{ Node string }](ctx, n, clickhouse.IdentitySQL)
		if n.name = reached.Node; err != nil || name == "" || n.name == name {
			return n, err
		}
		if h.Fence == config.FenceSession || try == clickhouse.BalancerTries {
			return nil, lockengine.Errorf(lockengine.Unavailable, "its working tables are on the ClickHouse node %s, but this server reaches %s", name, n.name)
		}
		h.Transport.Account.Close() // A balancer of connections would keep this one on the same node.
	}
}

// common keep the user's profile from changing what a statement means. Replicas are polled for, not waited for.
var common = url.Values{
	"alter_sync": {"0"}, "distributed_ddl_task_timeout": {"1"}, "max_query_size": {"16777216"}, "max_ast_elements": {"0"},
	"use_query_cache": {"0"}, "final": {"0"}, "limit": {"0"}, "offset": {"0"}, "max_execution_time": {"0"},
	"flatten_nested": {"0"}, "data_type_default_nullable": {"0"}, "max_table_size_to_drop": {"0"}, "max_partition_size_to_drop": {"0"},
	// The source has its definition already, whatever that took.
	"allow_suspicious_low_cardinality_types": {"1"}, "allow_suspicious_fixed_string_types": {"1"}, "allow_suspicious_codecs": {"1"},
	"allow_suspicious_indices": {"1"}, "allow_suspicious_ttl_expressions": {"1"},
}

func (n *node) send(ctx context.Context, settings url.Values, sql string) (*bytes.Buffer, error) {
	all, answer := maps.Clone(common), new(bytes.Buffer)
	maps.Copy(all, settings)
	_, err := n.script.Query(ctx, n.Transport.Login.Permitted(all), sql, answer)
	switch refusal, refused := errors.AsType[*clickhouse.Exception](err); {
	case err == nil, clickhouse.GoesOn(err):
		return answer, nil
	case refused:
		refusal.Message = statement.Scrub(clickhouse.Cause(refusal.Message), sql)
	case lockengine.CodeOf(err) == "":
		err = lockengine.Errorf(lockengine.Unavailable, "the connection to ClickHouse broke: %v", reach.Plain(err))
	}
	return nil, err
}

// exec sends statements in order. Other replicas may have yet to run them.
func (n *node) exec(ctx context.Context, statements ...string) error {
	for _, sql := range statements {
		if _, err := n.send(ctx, nil, sql); err != nil {
			return err
		}
	}
	return nil
}

// rows decodes by the names of a struct's fields. 64-bit integers arrive as strings.
func rows[T any](ctx context.Context, n *node, sql string) ([]T, error) {
	answer, err := n.send(ctx, url.Values{"default_format": {"JSONEachRow"}, "output_format_json_quote_64bit_integers": {"1"}, "log_queries": {"0"}}, sql)
	if err != nil {
		return nil, err
	}
	var all []T
	for decoder := json.NewDecoder(answer); decoder.More(); {
		var next T
		if err := decoder.Decode(&next); err != nil {
			return nil, lockengine.Errorf(lockengine.Unavailable, "cannot read ClickHouse's answer: %v", err)
		}
		all = append(all, next)
	}
	return all, nil
}

func row[T any](ctx context.Context, n *node, sql string) (none T, _ error) {
	all, err := rows[T](ctx, n, sql)
	if err != nil {
		return none, err
	}
	if len(all) != 1 {
		return none, lockengine.Errorf(lockengine.Failed, "ClickHouse gave %d rows for: %.200s", len(all), sql)
	}
	return all[0], nil
}

// parts lists a table's in the order of their partitions and blocks.
func (n *node) parts(ctx context.Context, t lockengine.Table) ([]part, error) {
	return rows[part](ctx, n, `SELECT name, rows, min_block_number AS first, max_block_number AS last FROM system.parts
		WHERE active AND `+isTable("table", t)+` ORDER BY partition_id, first`)
}

func (n *node) uuid(ctx context.Context, t lockengine.Table) (string, error) {
	found, err := row[struct{ ID string }](ctx, n, inspect.UUIDQuery(t))
	if err == nil && found.ID == "" {
		err = lockengine.Errorf(lockengine.Failed, "%s is missing, or has no UUID", t)
	}
	return found.ID, err
}

// fingerprint changes with a table's definition, and with each mutation of it.
func (n *node) fingerprint(ctx context.Context, t lockengine.Table) (string, error) {
	found, err := row[struct{ Hash string }](ctx, n, fmt.Sprintf(`SELECT cityHash64(any(uuid), any(data_paths), any(create_table_query),
		ifNull((SELECT argMax(mutation_id, (create_time, length(mutation_id), mutation_id)) FROM system.mutations WHERE %s), '')) AS hash FROM system.tables WHERE %s`,
		isTable("table", t), isTable("name", t)))
	return found.Hash, err
}

// sync fetches the rows that other replicas have acknowledged. It gives up after 3 s, since inserts may be paused.
func (n *node) sync(ctx context.Context, t lockengine.Table) error {
	_, err := n.send(ctx, url.Values{"receive_timeout": {"3"}}, "SYSTEM SYNC REPLICA "+t.SQL()+" LIGHTWEIGHT")
	return err
}

func isTable(column string, t lockengine.Table) string {
	return fmt.Sprintf("database = %s AND %s = %s", clickhouse.Quote(t.Database), column, clickhouse.Quote(t.Name))
}

var nameEscaper = strings.NewReplacer(`\`, `\\`, "`", "\\`")

func quoteName(name string) string { return "`" + nameEscaper.Replace(name) + "`" }

const codeOutOfMemory = 241

// passes reports whether an error comes from an outage or from load, so that another attempt may do better.
func passes(err error) bool {
	const (
		timeout, tooManyQueries, socketTimeout, network, aborted, readOnlyTable, tooManyParts = 159, 202, 209, 210, 236, 242, 252
		unknownStatus, queryKilled, noThread, lockTimeout, cannotAlter, notInitialized        = 319, 394, 439, 473, 517, 667
	)
	code := lockengine.CodeOf(err)
	return code == lockengine.Unavailable || code == lockengine.LeaseLost || code == lockengine.Cancelled || code == lockengine.Expired ||
		errors.Is(err, context.Canceled) || clickhouse.HasCode(err,
		timeout, tooManyQueries, socketTimeout, network, aborted, readOnlyTable, tooManyParts, unknownStatus, queryKilled, noThread, lockTimeout,
		cannotAlter, notInitialized, clickhouse.CodeNoZooKeeper, clickhouse.CodeKeeper, clickhouse.CodeSessionLocked)
}
