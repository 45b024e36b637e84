package store

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tablelock/tablelock/lockengine"
)

// txn is a transaction that collects its statements and sends them together,
// BEGIN with the first and COMMIT with the last. So one that reads and then
// writes takes two round trips.
type txn struct {
	conn   *pgxpool.Conn
	queued pgx.Batch
	woken  []string
	// outgoing has each line that it queued operations for, or published.
	outgoing map[lockengine.LineKey]*Outgoing
	ahead    []Outgoing
}

// A process frozen inside a transaction would keep its rows locked, and so
// block its own takeover. PostgreSQL ends such a session instead.
const limitIdling = `SET LOCAL idle_in_transaction_session_timeout = '5s'`

// inTxn runs fn in a transaction, and then passes on what that left to be sent.
func (s *Store) inTxn(ctx context.Context, fn func(*txn) error) error {
	return pastDeadlocks(func() error {
		t := &txn{outgoing: make(map[lockengine.LineKey]*Outgoing)}
		err := s.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
			t.conn = conn
			return t.run(ctx, fn)
		})
		if err != nil {
			return err
		}
		for _, out := range t.ahead {
			s.OnOutgoing(out)
		}
		for _, out := range t.outgoing {
			if len(out.Ops) > 0 || !out.seenTo {
				s.OnOutgoing(*out)
			}
		}
		return nil
	})
}

// pastDeadlocks runs a transaction, again if PostgreSQL chose it as a deadlock's victim.
func pastDeadlocks(transaction func() error) error {
	for {
		err := transaction()
		if pg, ok := errors.AsType[*pgconn.PgError](err); !ok || pg.Code != "40P01" {
			return explain(err)
		}
	}
}

func (t *txn) run(ctx context.Context, fn func(*txn) error) error {
	defer func() {
		if t.conn.Conn().PgConn().TxStatus() != 'I' {
			// If this fails too, the pool closes the connection, which has the same effect.
			_, _ = t.conn.Exec(ctx, `ROLLBACK`)
		}
	}()
	t.queued.Queue(`BEGIN`)
	t.queued.Queue(limitIdling)
	if err := fn(t); err != nil {
		return err
	}
	t.notify()
	t.number()
	t.queued.Queue(`COMMIT`).Exec(func(tag pgconn.CommandTag) error {
		if tag.String() == "ROLLBACK" {
			return pgx.ErrTxCommitRollback
		}
		return nil
	})
	return t.flush(ctx)
}

// flush sends the queued statements, and runs their callbacks.
func (t *txn) flush(ctx context.Context) error {
	if t.queued.Len() == 0 {
		return nil
	}
	queued := t.queued
	t.queued = pgx.Batch{}
	return t.conn.SendBatch(ctx, &queued).Close()
}

// Query runs after the queued statements, in a round trip of its own.
func (t *txn) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if err := t.flush(ctx); err != nil {
		return nil, err
	}
	return t.conn.Query(ctx, sql, args...)
}

// querier is a pool or a transaction.
type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}
