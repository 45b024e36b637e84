package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/tablelock/tablelock/internal/clickhouse"
)

// Replicas is what is remembered of ClickHouse's nodes for when they cannot be asked.
type Replicas struct {
	// Names maps a node to its name in the cluster.
	Names map[string]string
	// Gone are the replicas and nodes that an operator declared gone.
	Gone []string
	// ReturnedAt is when one of them last came back. It is zero once all have caught up.
	ReturnedAt time.Time
}

// Replicas returns what is remembered of the nodes.
func (s *Store) Replicas(ctx context.Context) (r Replicas, err error) {
	err = s.pool.QueryRow(ctx, `SELECT (SELECT coalesce(jsonb_object_agg(node, name), '{}') FROM tablelock.replicas),
		ARRAY(SELECT name FROM tablelock.gone ORDER BY name), (SELECT max(returned_at) FROM tablelock.replicas)`).
		Scan(&r.Names, &r.Gone, (*zeronull.Timestamptz)(&r.ReturnedAt))
	return r, explain(err)
}

// NameReplicas remembers the nodes' names in the cluster.
func (s *Store) NameReplicas(ctx context.Context, names map[string]string) error {
	_, err := s.pool.Exec(ctx, `INSERT INTO tablelock.replicas SELECT * FROM jsonb_each_text($1)
		ON CONFLICT (node) DO UPDATE SET name = excluded.name WHERE replicas.name <> excluded.name`, names)
	return explain(err)
}

// DeclareGone records, with its audit record, that a replica is no longer waited for.
func (s *Store) DeclareGone(ctx context.Context, name string, record *AuditRecord) error {
	return s.inTxn(ctx, func(t *txn) error {
		t.queued.Queue(`INSERT INTO tablelock.gone VALUES ($1) ON CONFLICT DO NOTHING`, name)
		return WriteAudit(ctx, t, record)
	})
}

// Returned forgets that the replicas were gone, and notes that the cluster has to catch up.
func (s *Store) Returned(ctx context.Context, names []string) error {
	return s.Exec(ctx, `WITH back AS (DELETE FROM tablelock.gone WHERE name = ANY($1) RETURNING 1)
		UPDATE tablelock.replicas SET returned_at = clock_timestamp() WHERE EXISTS (SELECT FROM back)`, names)
}

// CaughtUp records that the replicas which had returned by that time have caught up.
func (s *Store) CaughtUp(ctx context.Context, returnedAt time.Time) error {
	return s.Exec(ctx, `UPDATE tablelock.replicas SET returned_at = NULL WHERE returned_at <= $1`, returnedAt)
}

// StoppedMerges is a table whose merges may have been stopped to abort a lease.
type StoppedMerges struct {
	Lease, Table string
	clickhouse.Place
}

// StoppingMerges records that merges are about to be stopped.
func (s *Store) StoppingMerges(ctx context.Context, m StoppedMerges) error {
	_, err := s.pool.Exec(ctx, `INSERT INTO tablelock.stopped_merges VALUES ($1, $2, $3, $4)`, m.Lease, m.Table, m.Replica, m.Node)
	return explain(err)
}

// StartedMerges records that they run again.
func (s *Store) StartedMerges(ctx context.Context, m StoppedMerges) error {
	_, err := s.pool.Exec(ctx, `DELETE FROM tablelock.stopped_merges WHERE (lease, table_name, replica, node) = ($1, $2, $3, $4)`, m.Lease, m.Table, m.Replica, m.Node)
	return explain(err)
}

// StoppedMerges lists the tables whose merges may be stopped.
func (s *Store) StoppedMerges(ctx context.Context) ([]StoppedMerges, error) {
	rows, err := s.pool.Query(ctx, `SELECT lease, table_name, replica, node FROM tablelock.stopped_merges`)
	if err != nil {
		return nil, explain(err)
	}
	stopped, err := pgx.CollectRows(rows, pgx.RowToStructByPos[StoppedMerges])
	return stopped, explain(err)
}
