package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tablelock/tablelock/internal/wire"
	"github.com/tablelock/tablelock/lockengine"
)

// A signal takes about as long to reach a workflow as a holder takes to go quiet.
// So the signal for a line's next batch is sent ahead, as the holder stops, and the
// workflow fetches the batch once there is one. Nothing is decided early: a release
// is still queued only when ClickHouse is quiet.
//
// While a line expects a batch, whoever numbers one notifies instead of
// signalling. The workflow ends the expectation before it stops looking, and both
// lock the line's row, so no batch falls between them. If the signal is lost the
// expectation runs out, and the sweep finds a batch that relied on it.

const (
	// expectFor is how long a workflow waits for a batch. A slower release is signalled again.
	expectFor = 250 * time.Millisecond
	// batchChannel's notifications have the hash of a line whose expected batch is numbered.
	batchChannel = "tablelock_batches"
)

// signalAhead has a Releasing lease's idle lines expect a batch.
func (t *txn) signalAhead(l *Lease) {
	if l.reached > fewLines {
		return
	}
	for _, line := range l.Lines[:l.reached] {
		t.queued.Queue(`UPDATE tablelock.lines SET expected_until = clock_timestamp() + $2 WHERE hash = (
			SELECT hash FROM tablelock.lines WHERE hash = $1 AND numbered = applied AND NOT `+expectedSQL+` FOR UPDATE SKIP LOCKED)`,
			lineHash(line), expectFor).Exec(func(tag pgconn.CommandTag) error {
			if tag.RowsAffected() == 1 {
				t.ahead = append(t.ahead, Outgoing{Line: line, Batch: wire.Batch{Releasing: l.ID}})
			}
			return nil
		})
	}
}

const (
	expectedSQL      = `coalesce(expected_until > clock_timestamp(), false)`
	stopExpectingSQL = `UPDATE tablelock.lines SET expected_until = NULL WHERE hash = $1 AND expected_until IS NOT NULL`
)

// ListenForBatches keeps the channel that AwaitBatch needs open between its calls.
func (s *Store) ListenForBatches() { s.Subscribe(batchChannel, func(string) {}) }

// AwaitBatch returns the batch whose signal was sent ahead, or none if it does not come in time.
func (s *Store) AwaitBatch(ctx context.Context, line lockengine.LineKey) (ops []lockengine.Op, err error) {
	hash := lineHash(line)
	var expected bool
	read := func(b *pgx.Batch) error {
		b.Queue(`SELECT EXISTS (SELECT FROM tablelock.lines WHERE hash = $1 AND `+expectedSQL+`), `+opsSQL+`
			FROM tablelock.outbox WHERE line = $1 AND seq IS NOT NULL`, hash).QueryRow(func(row pgx.Row) error { return row.Scan(&expected, &ops) })
		return explain(s.pool.SendBatch(ctx, b).Close())
	}
	waiting, cancel := context.WithTimeout(ctx, expectFor)
	defer cancel()
	// However the wait ends, the last read settles it.
	_ = s.Watch(waiting, batchChannel, fmt.Sprintf("%x", hash), func() (bool, error) {
		err := read(new(pgx.Batch))
		return !expected, err
	})
	if len(ops) > 0 {
		return ops, nil
	}
	var last pgx.Batch
	last.Queue(stopExpectingSQL, hash)
	err = read(&last)
	return ops, err
}
