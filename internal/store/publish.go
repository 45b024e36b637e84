package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tablelock/tablelock/internal/wire"
	"github.com/tablelock/tablelock/lockengine"
)

var errRejected = lockengine.Errorf(lockengine.Conflict, "the decision does not follow from the stored line")

// lockAnsweredSQL is queueLock without a lease's list of locks and its tokens, and
// with only the resources named like its next line. A request is read once for
// each of its tables, so reading them all would cost their number squared.
const lockAnsweredSQL = `SELECT request - 'locks',
	jsonb_path_query_array(resources, '$[*] ? (@.table == $name || @.scratch == $name)',
		jsonb_build_object('name', regexp_replace(lines[reached + 1], '^[a-z]+/', ''))),
	'{}'::jsonb, ` + otherColumns + ` FROM tablelock.leases WHERE id = ANY($1) ORDER BY id FOR UPDATE`

// Publish stores a lock workflow's decision, moves its leases on, and numbers
// the line's next batch.
//
// It accepts only a decision that starts from the stored version and stamp, and
// applies exactly the batch in flight. The engine is deterministic, so any run that
// passes has decided the same. A run that was reset or replaced, or that remembers
// commits which PostgreSQL has lost, a local activity that ran twice and a forged
// signal all fail here, and change nothing.
func (s *Store) Publish(ctx context.Context, d wire.Decision) (result wire.Published, err error) {
	answers := make(map[string]lockengine.Event)
	for _, e := range d.Events {
		if e.Kind == lockengine.Granted || e.Kind == lockengine.Refused {
			answers[text(e.Entry.Lease)] = e // Nothing has vouched for it yet.
		}
	}
	err = s.inTxn(ctx, func(t *txn) error {
		var leases []*Lease
		batch := t.consume(d)
		if len(answers) > 0 {
			queueLeases(&t.queued, &leases, lockAnsweredSQL, slices.Collect(maps.Keys(answers)))
		}
		if err := t.flush(ctx); err != nil {
			return err
		}
		if err := batch.is(d.Ops); err != nil {
			return err
		}
		// It holds the line's row, so its own numbering is a Take.
		t.outgoing[d.Line] = &Outgoing{Line: d.Line, seenTo: true}
		t.writeEntries(d)
		result = wire.Published{Stamp: batch.stamp}
		for _, l := range leases {
			if err := t.advance(ctx, l, answers[l.ID], batch.id, &result); err != nil {
				return err
			}
		}
		return nil
	})
	if errors.Is(err, errRejected) {
		return wire.Published{Rejected: true}, nil
	}
	return result, err
}

// consumed is the batch that was in flight.
type consumed struct {
	// current means that the line was in the state that the decision started from.
	current bool
	// stamp is the line's new one.
	stamp string
	id    BatchID
	ops   []lockengine.Op
}

// consume queues the statements that advance the line's version and delete its batch from the outbox.
func (t *txn) consume(d wire.Decision) *consumed {
	hash, c := lineHash(d.Line), &consumed{stamp: rand.Text()}
	t.queued.Queue(`UPDATE tablelock.lines SET applied = numbered, token = $3, stamp = $5 WHERE hash = $1 AND applied = $2 AND stamp = $4`,
		hash, d.From, d.Token, d.Stamp, c.stamp).
		Exec(func(tag pgconn.CommandTag) error {
			c.current = tag.RowsAffected() == 1
			return nil
		})
	t.queued.Queue(`WITH batch AS (DELETE FROM tablelock.outbox WHERE line = $1 AND seq IS NOT NULL RETURNING id, seq, op)
		SELECT coalesce(max(id), 0), `+opsSQL+` FROM batch`, hash).QueryRow(func(row pgx.Row) error { return row.Scan(&c.id, &c.ops) })
	return c
}

// is returns errRejected unless ops are exactly the batch.
func (c *consumed) is(ops []lockengine.Op) error {
	stored, err := json.Marshal(c.ops)
	if err != nil {
		return err
	}
	if applied, err := json.Marshal(ops); err != nil || !c.current || len(ops) == 0 || !bytes.Equal(stored, applied) {
		return errRejected
	}
	return nil
}

// writeEntries stores the last thing that happened to each entry.
func (t *txn) writeEntries(d wire.Decision) {
	var left []string
	var changed []lockengine.Entry
	seen := make(map[string]bool)
	for _, e := range slices.Backward(d.Events) {
		switch {
		case seen[e.Entry.Lease]:
		case e.Kind == lockengine.Left || e.Kind == lockengine.Refused:
			left = append(left, e.Entry.Lease)
		default:
			changed = append(changed, e.Entry)
		}
		seen[e.Entry.Lease] = true
	}
	if len(left) > 0 {
		t.queued.Queue(`DELETE FROM tablelock.entries WHERE line = $1 AND lease = ANY($2)`, lineHash(d.Line), left)
	}
	if len(changed) > 0 {
		t.queued.Queue(`INSERT INTO tablelock.entries SELECT $1, e->>'lease', e FROM jsonb_array_elements($2) e
			ON CONFLICT (line, lease) DO UPDATE SET entry = excluded.entry`, lineHash(d.Line), changed)
	}
}

// advance sends a granted lease to its next line, or ends a refused one. A lease
// that has ended, or given the table back, has another state or ticket and is left alone.
func (t *txn) advance(ctx context.Context, l *Lease, e lockengine.Event, batch BatchID, result *wire.Published) error {
	line := l.Line()
	switch {
	case l.State != Waiting || l.ticket != e.Entry.Ticket:
	case e.Kind == lockengine.Refused:
		refusal, err := t.freshRefusal(ctx, line, e)
		if err != nil {
			return err
		}
		t.halt(l, Ending{Outcome: Refused, Error: refusal})
	case l.reached < len(l.Lines):
		l.Tokens[line], l.reached, l.ticket = e.Entry.Token, l.reached+1, l.ticket+1
		t.join(l)
		t.save(l)
	default:
		if result.At.IsZero() {
			result.At = l.Now.UTC()
		}
		l.Tokens[line], l.State, l.GrantedAt, l.Batch = e.Entry.Token, Granted, &result.At, batch
		result.Holding = append(result.Holding, l.ID)
		t.announce(l)
		t.tellLines(l, l.Lines[:l.reached-1])
		t.save(l)
	}
	return nil
}

// freshRefusal words a refusal again with the blocker's present status, which
// the workflow hears of late.
func (t *txn) freshRefusal(ctx context.Context, key lockengine.LineKey, e lockengine.Event) (*lockengine.Error, error) {
	if e.Refusal.Reason == nil {
		return e.Refusal, nil
	}
	lines, err := readLines(ctx, t, []lockengine.LineKey{key}, e.Refusal.Reason.Lease)
	if err != nil {
		return nil, err
	}
	if refusal := lines[0].Line.Refuse(&e.Entry); refusal != nil {
		return refusal, nil
	}
	return e.Refusal, nil
}

// Move queues a move that breaks a cycle, after making the requests that yield
// give back their later tables. It does nothing if one of them has become a holder.
func (s *Store) Move(ctx context.Context, line lockengine.LineKey, move lockengine.Move) error {
	return s.inTxn(ctx, func(t *txn) error {
		var ids []string
		for _, y := range move.Yield {
			ids = append(ids, y.Lease)
		}
		leases, err := t.lock(ctx, ids...)
		if err != nil || slices.ContainsFunc(leases, func(l *Lease) bool { return !l.IsWaiter() || !slices.Contains(l.Lines[:l.reached], line) }) {
			return err
		}
		op := lockengine.Move{Lease: move.Lease, Past: move.Past}
		for _, l := range leases {
			keep := slices.Index(l.Lines, line) + 1
			t.leave(l, keep)
			l.State, l.GrantedAt, l.Blocked, l.reached, l.ticket = Waiting, nil, nil, keep, l.ticket+1
			t.save(l)
			op.Yield = append(op.Yield, lockengine.Yield{Lease: l.ID, Ticket: l.ticket})
		}
		t.enqueue(line, lockengine.Op{Move: &op})
		return nil
	})
}
