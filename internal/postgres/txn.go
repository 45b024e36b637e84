package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// pipeline is a connection that holds statements without a result back, and sends
// them with the next query. A transaction's round trips then do not grow with its
// writes. Such a statement's error is that of the query, or of the commit.
type pipeline struct {
	conn    *pgxpool.Conn
	pending pgx.Batch
}

func (p *pipeline) Exec(_ context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	p.pending.Queue(sql, args...)
	return pgconn.CommandTag{}, nil
}

func (p *pipeline) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	batch := p.pending
	p.pending = pgx.Batch{}
	batch.Queue(sql, args...)
	results := p.conn.SendBatch(ctx, &batch)
	for range batch.Len() - 1 {
		_, _ = results.Exec() // The batch keeps its first error for Query.
	}
	rows, err := results.Query()
	if err != nil {
		_ = results.Close()
		return nil, err
	}
	return lastRows{rows, results}, nil
}

// lastRows are a batch's last result. Closing them frees the connection.
type lastRows struct {
	pgx.Rows
	batch pgx.BatchResults
}

func (r lastRows) Close() {
	r.Rows.Close()
	_ = r.batch.Close() // The rows have its error.
}

// txn is a transaction, with what it leaves to be done at its commit.
type txn struct {
	*query.Queries
	ctx context.Context
	// changed are the notifications of leases whose state it changed.
	changed []string
	// outgoing has each queue that it added operations for, or published.
	outgoing map[lockengine.QueueKey]*Outgoing
	ahead    []Outgoing
	// unmutated is as in Finish.
	unmutated []lockengine.Table
}

// write takes the result of a statement that has none. See pipeline.
func (*txn) write(error) {}

// Transact runs fn in a transaction, again if PostgreSQL chose it as a deadlock's victim.
func (s *DB) Transact(ctx context.Context, fn func(*query.Queries) error) error {
	return s.inTxn(ctx, func(t *txn) error { return fn(t.Queries) })
}

func (s *DB) inTxn(ctx context.Context, fn func(*txn) error) error { return s.begin(ctx, "BEGIN", fn) }

// inSnapshot runs reads that must all see one moment.
func (s *DB) inSnapshot(ctx context.Context, fn func(*txn) error) error {
	return s.begin(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", fn)
}

// begin runs a transaction, and then passes on what that left to be sent.
func (s *DB) begin(ctx context.Context, begin string, fn func(*txn) error) error {
	var t *txn
	deadlocked := func(err error) bool {
		pg, ok := errors.AsType[*pgconn.PgError](err)
		return ok && pg.Code == "40P01"
	}
	if err := task.Retry(ctx, 0, deadlocked, func() error {
		t = &txn{ctx: ctx, outgoing: make(map[lockengine.QueueKey]*Outgoing)}
		return explain(s.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return t.run(&pipeline{conn: conn}, begin, fn) }))
	}); err != nil {
		return err
	}
	for _, out := range t.ahead {
		s.OnOutgoing(out)
	}
	for _, out := range t.outgoing {
		if len(out.Ops) > 0 || !out.handled {
			s.OnOutgoing(*out)
		}
	}
	return nil
}

func (t *txn) run(p *pipeline, begin string, fn func(*txn) error) error {
	defer func() {
		if p.conn.Conn().PgConn().TxStatus() != 'I' {
			// If this fails too, the pool closes the connection, which has the same effect.
			_, _ = p.conn.Exec(t.ctx, "ROLLBACK")
		}
	}()
	t.Queries = query.New(coded{p})
	p.pending.Queue(begin)
	// A process frozen inside a transaction would keep its rows locked, and so
	// block its own takeover. PostgreSQL ends such a session instead.
	p.pending.Queue("SET LOCAL idle_in_transaction_session_timeout = '5s'")
	if err := fn(t); err != nil {
		return err
	}
	t.notifyChanged()
	if err := t.numberBatches(); err != nil {
		return err
	}
	p.pending.Queue("COMMIT").Exec(func(tag pgconn.CommandTag) error {
		if tag.String() == "ROLLBACK" {
			return pgx.ErrTxCommitRollback
		}
		return nil
	})
	return p.conn.SendBatch(t.ctx, &p.pending).Close()
}

// Exclusively runs fn unless another process is running one under the same name.
// A process that dies or freezes inside fn loses the name within a minute.
func (s *DB) Exclusively(ctx context.Context, name string, fn func() error) error {
	var inner error
	options := pgx.TxOptions{BeginQuery: `BEGIN; SET LOCAL idle_in_transaction_session_timeout = '60s'`}
	err := pgx.BeginTxFunc(ctx, s.pool, options, func(tx pgx.Tx) error {
		mine, err := query.New(tx).TryLockName(ctx, name)
		if mine {
			inner = fn()
		}
		return err
	})
	return errors.Join(inner, explain(err))
}
