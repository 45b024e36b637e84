package store

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tablelock/tablelock/internal/wire"
	"github.com/tablelock/tablelock/lockengine"
)

// The outbox gives each line's operations one order, and lets one batch at a
// time be in flight to its workflow. Concurrent signals would starve it.
//
// A transaction that queues an operation also numbers a batch, if it can lock the
// line's row at once. Otherwise its process calls Take, which waits for the row.
// If either finds a batch in flight, that batch is published later, and publishing
// sees the operation and numbers the next. So none is stranded.

// BatchID tells a batch from every other, of any line.
type BatchID int64

// Outgoing is what a committed transaction leaves its process to do for a line.
type Outgoing struct {
	Line lockengine.LineKey
	// Batch is what to signal. If it is empty, Take must be called.
	wire.Batch
	// Unhurried means that Take can wait: there are only releases, and nobody waits for them.
	Unhurried bool

	onlyReleases, calm bool
	// seenTo means that the line's workflow will get its next batch without a Take.
	seenTo bool
}

func lineHash(key lockengine.LineKey) [16]byte {
	sum := sha256.Sum256([]byte(key))
	return [16]byte(sum[:16])
}

func (t *txn) enqueue(line lockengine.LineKey, op lockengine.Op) {
	t.queued.Queue(`INSERT INTO tablelock.outbox (line, key, op) VALUES ($1, $2, $3)`, lineHash(line), line, op)
	if t.outgoing[line] == nil {
		t.outgoing[line] = &Outgoing{Line: line, onlyReleases: true}
	}
	if op.Release == "" {
		t.outgoing[line].onlyReleases = false
	}
}

// opsSQL gathers outbox rows into a batch.
const opsSQL = `jsonb_agg(op || jsonb_build_object('seq', seq) ORDER BY seq)`

// numberSQL numbers the next batch, unless one is in flight or, with $2, nobody
// waits. A batch has at most 500 operations and, but for its first, 100 kB, so
// that it fits a payload beside its line.
//
// It never waits for the line's row: its transaction may have locked leases, and
// publishing locks those after the line. The row must be as the statement's
// snapshot has it, or the outbox would be an older one too.
//
// It tells the leases that the batch is likely to grant their last line: the first
// waiter after a release, and where nobody waits, those that ask.
const numberSQL = `
	WITH locked AS (
		SELECT numbered, applied, ` + expectedSQL + ` AS expected FROM tablelock.lines WHERE hash = $1 FOR UPDATE SKIP LOCKED
	), idle AS (
		SELECT * FROM locked WHERE numbered = applied AND numbered = (SELECT numbered FROM tablelock.lines WHERE hash = $1)
	), first AS (
		SELECT lease FROM tablelock.entries WHERE line = $1 AND entry->'token' IS NULL ORDER BY (entry->>'rank')::bigint LIMIT 1
	), oldest AS (
		SELECT id, op FROM tablelock.outbox WHERE line = $1 AND EXISTS (SELECT FROM idle) AND (NOT $2 OR EXISTS (SELECT FROM first)) ORDER BY id LIMIT 500
	), counted AS (
		SELECT id, row_number() OVER w AS n, sum(octet_length(op::text)) OVER w AS bytes FROM oldest WINDOW w AS (ORDER BY id)
	), batch AS (
		UPDATE tablelock.outbox o SET seq = idle.numbered + c.n FROM counted c, idle
		WHERE o.line = $1 AND o.id = c.id AND (c.n = 1 OR c.bytes <= 100000) RETURNING o.id, o.seq, o.op
	), sent AS (
		UPDATE tablelock.lines SET numbered = (SELECT max(seq) FROM batch), sent_at = now(), resend_at = now() + interval '2 seconds',
			expected_until = NULL
		WHERE hash = $1 AND EXISTS (SELECT FROM batch)
	), likely AS (
		SELECT lease FROM first WHERE EXISTS (SELECT FROM batch WHERE op ? 'release')
		UNION ALL SELECT op->'acquire'->>'lease' FROM batch WHERE op ? 'acquire' AND NOT EXISTS (SELECT FROM first) LIMIT 100
	)
	SELECT EXISTS (SELECT FROM idle), EXISTS (SELECT FROM locked WHERE numbered > applied), (SELECT ` + opsSQL + ` FROM batch),
		(SELECT pg_notify('` + batchChannel + `', replace($1::text, '-', '')) FROM idle WHERE expected AND EXISTS (SELECT FROM batch)) IS NOT NULL, (
		SELECT pg_notify('` + leaseChannel + `', string_agg(concat_ws(':', lease, $3::text, (SELECT max(id) FROM batch)), ',')) FROM likely
		WHERE (SELECT reached = cardinality(lines) FROM tablelock.leases WHERE id = lease) HAVING count(*) > 0)`

func queueNumbering(b *pgx.Batch, out *Outgoing) {
	news := likelyNews
	if out.calm {
		news = calmNews
	}
	b.Queue(numberSQL, lineHash(out.Line), out.onlyReleases, news).QueryRow(func(row pgx.Row) error {
		var idle, inFlight, fetched bool
		err := row.Scan(&idle, &inFlight, &out.Ops, &fetched, nil)
		out.Unhurried = idle && out.onlyReleases && len(out.Ops) == 0
		if fetched || inFlight {
			out.Ops, out.seenTo = nil, true
		}
		return err
	})
}

// fewLines is the most that a transaction does extra work for. With more it would keep the first ones waiting.
const fewLines = 8

// number queues the numbering of the transaction's lines, which saves a Take between two holders.
func (t *txn) number() {
	for _, out := range t.outgoing {
		if out.seenTo || len(t.outgoing) <= fewLines {
			queueNumbering(&t.queued, out)
		}
	}
}

// Take numbers the line's next batch and returns it for the caller to send. It
// returns none while another is in flight, or if the workflow fetches it.
func (s *Store) Take(ctx context.Context, line lockengine.LineKey) ([]lockengine.Op, error) {
	// A batch of statements is one transaction and one round trip.
	var b pgx.Batch
	out := Outgoing{Line: line}
	b.Queue(`INSERT INTO tablelock.lines (hash, key) VALUES ($1, $2) ON CONFLICT (hash) DO UPDATE SET key = excluded.key WHERE false`, lineHash(line), line)
	queueNumbering(&b, &out)
	err := s.pool.SendBatch(ctx, &b).Close()
	return out.Ops, explain(err)
}

// Overdue returns the lines whose batch was sent but not published in time, and
// those with operations that nobody took. Each late batch is returned to one
// caller only, and again after 2 to 10 seconds.
func (s *Store) Overdue(ctx context.Context, untakenFor time.Duration) (late, untaken []lockengine.LineKey, err error) {
	err = s.pool.QueryRow(ctx, `
		WITH late AS (
			UPDATE tablelock.lines SET resend_at = now() + least(greatest((now() - sent_at) / 2, interval '2 seconds'), interval '10 seconds')
			WHERE hash IN (SELECT hash FROM tablelock.lines WHERE hash IN (SELECT line FROM tablelock.outbox)
				AND numbered > applied AND resend_at < now() FOR UPDATE SKIP LOCKED)
			RETURNING key
		)
		SELECT ARRAY(SELECT key FROM late), ARRAY(
			SELECT DISTINCT o.key FROM tablelock.outbox o LEFT JOIN tablelock.lines l ON l.hash = o.line
			WHERE o.queued_at < now() - $1::interval AND (l.hash IS NULL OR l.numbered = l.applied))`, untakenFor).Scan(&late, &untaken)
	return late, untaken, explain(err)
}
