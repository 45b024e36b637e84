package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"time"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

// KillStatement asks ClickHouse to stop a statement. It may stay listed for a while.
func (w *Warehouse) KillStatement(ctx context.Context, s Statement) error {
	return w.runOrQueue(ctx, s.Location, "KILL QUERY", "WHERE query_id = "+clickhouse.Quote(s.QueryID)+" ASYNC")
}

// KillMutation removes a mutation. A part that it is rewriting can still commit.
func (w *Warehouse) KillMutation(ctx context.Context, m Mutation) error {
	// Another shard can have another mutation of the same id.
	return w.runOrQueue(ctx, m.Location, "KILL MUTATION", fmt.Sprintf(
		"WHERE database = %s AND table = %s AND mutation_id = %s AND toUInt32(create_time) = %d AND %s IN ('', %s)",
		clickhouse.Quote(m.Database), clickhouse.Quote(m.Name), clickhouse.Quote(m.ID), m.Created, clickhouse.Quote(m.Node), clickhouse.NodeSQL))
}

// StopMerges breaks off every part in progress on a table, anyone's. StartMerges must follow.
// It never goes through the ON CLUSTER queue, where it could be overtaken by that.
func (w *Warehouse) StopMerges(ctx context.Context, at Location, table lockengine.Table) error {
	ctx, cancel := context.WithTimeout(ctx, clickhouse.QueryTimeout)
	defer cancel()
	return w.RunAt(ctx, at, "SYSTEM STOP MERGES "+table.SQL())
}

// StartMerges undoes StopMerges.
func (w *Warehouse) StartMerges(ctx context.Context, at Location, table lockengine.Table) error {
	ctx, cancel := context.WithTimeout(ctx, clickhouse.QueryTimeout)
	defer cancel()
	return w.RunAt(ctx, at, "SYSTEM START MERGES "+table.SQL())
}

// ErrOutOfReach means that a command was not sent, because no known address leads to its node.
var ErrOutOfReach = errors.New("tablelock cannot log in at that replica")

// Refused reports whether a command's error shows that it had no effect.
func Refused(err error) bool {
	_, refused := errors.AsType[*clickhouse.Exception](err)
	return refused || errors.Is(err, ErrOutOfReach)
}

// RunAt runs a command on one replica and on no other, even through a load balancer.
// It opens sessions until one is on that node: only there does ClickHouse accept its id.
func (w *Warehouse) RunAt(ctx context.Context, at Location, command string) error {
	if at.Node == "" {
		_, err := w.own.Post(ctx, command, nil)
		return err
	}
	login, err := w.Login(ctx)
	if err != nil {
		return err
	}
	w.mu.Lock()
	account := w.logins[lease.Identity{Node: at.Node, User: login.User}]
	w.mu.Unlock()
	if account == nil {
		account = w.own
	}
	var session lease.Session
	for range clickhouse.BalancerTries {
		if session.Node != at.Node {
			params := login.Light()
			session.ID = lease.TagPrefix + "command-" + uuid.NewString()
			params.Set("session_id", session.ID)
			if session.Identity, err = account.Reaches(ctx, params); err != nil {
				return fmt.Errorf("%w: %w", ErrOutOfReach, err)
			}
		}
		if session.Node == at.Node {
			params := url.Values{"session_id": {session.ID}, "session_check": {"1"}, "close_session": {"1"}}
			if _, err := account.Post(ctx, command, params); !clickhouse.HasCode(err, clickhouse.CodeSessionNotFound) {
				return err
			}
		}
		account.Close() // A balancer of connections would keep this one on the same node.
	}
	return ErrOutOfReach
}

// requeueAfter keeps a command that is slow to take effect from filling the ON CLUSTER queue.
const requeueAfter = 30 * time.Second

// runOrQueue is runAt, or failing that ON CLUSTER, which needs ZooKeeper and more grants.
func (w *Warehouse) runOrQueue(ctx context.Context, at Location, verb, rest string) error {
	ctx, cancel := context.WithTimeout(ctx, clickhouse.QueryTimeout)
	defer cancel()
	w.mu.Lock()
	maps.DeleteFunc(w.queued, func(_ string, at time.Time) bool { return time.Since(at) > requeueAfter })
	_, queued := w.queued[verb+rest]
	w.mu.Unlock()
	if queued {
		return nil
	}
	if err := w.RunAt(ctx, at, verb+" "+rest); !errors.Is(err, ErrOutOfReach) {
		return err
	}
	if _, err := w.own.Post(ctx, verb+" ON CLUSTER "+clickhouse.Quote(w.clusterName())+" "+rest, url.Values{"distributed_ddl_task_timeout": {"0"}}); err != nil {
		return fmt.Errorf("%w, and ON CLUSTER fails: %w", ErrOutOfReach, err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queued[verb+rest] = time.Now()
	return nil
}

// runEverywhere runs a command on each replica that answers, and has the table that it names.
func (w *Warehouse) runEverywhere(ctx context.Context, command string) error {
	nodes, _, err := everywhere[struct{}](ctx, w, "SELECT 1")
	for _, node := range nodes {
		if failure := w.RunAt(ctx, node.Location, command); !clickhouse.HasCode(failure, clickhouse.CodeUnknownTable, clickhouse.CodeUnknownDatabase) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// SyncReplicas makes every replica load a table's latest parts from Keeper.
func (w *Warehouse) SyncReplicas(ctx context.Context, table lockengine.Table, someAreGone bool) error {
	on, params := "", url.Values{"distributed_ddl_output_mode": {"throw"}, "distributed_ddl_task_timeout": {"30"}}
	if cluster := w.clusterName(); cluster != "" {
		on = "ON CLUSTER " + clickhouse.Quote(cluster) + " "
	}
	if someAreGone {
		params.Set("distributed_ddl_output_mode", "throw_only_active")
	}
	login, err := w.Login(ctx)
	if err == nil {
		_, err = w.own.Post(ctx, "SYSTEM SYNC REPLICA "+on+table.SQL()+" LIGHTWEIGHT", login.Permitted(params))
	}
	return err
}
