package store

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tablelock/tablelock/internal/wire"
	"github.com/tablelock/tablelock/lockengine"
)

// storedLine is a line as published, with everything in its outbox.
type storedLine struct {
	Line  *lockengine.Line
	stamp string
	// inFlight are numbered. queued follow them, in the order they will most likely get.
	inFlight, queued []lockengine.Op
}

// linesSQL reads lines, entries and outbox in one snapshot. $2 narrows the entries to one lease.
const linesSQL = `
	SELECT hash, 0 AS sort, applied AS n, token, NULL::jsonb, NULL::jsonb, '', NULL::timestamptz, NULL::jsonb, '', stamp FROM tablelock.lines WHERE hash = ANY($1)
	UNION ALL
	SELECT e.line, 1, 0, 0, e.entry, NULL, coalesce(l.state, 'ended'), l.granted_at, l.blocked,
		coalesce(CASE l.state WHEN 'held' THEN l.waits->0->>'message' END, ''), ''
	FROM tablelock.entries e LEFT JOIN tablelock.leases l ON l.id = e.lease WHERE e.line = ANY($1) AND $2 IN ('', e.lease)
	UNION ALL
	SELECT line, CASE WHEN seq IS NULL THEN 3 ELSE 2 END, coalesce(seq, id), 0, NULL, op, '', NULL, NULL, '', '' FROM tablelock.outbox WHERE line = ANY($1) AND $2 = ''
	ORDER BY sort, n`

func readLines(ctx context.Context, q querier, keys []lockengine.LineKey, onlyLease string) ([]*storedLine, error) {
	lines := make([]*storedLine, len(keys))
	hashes := make([][16]byte, len(keys))
	byHash := make(map[[16]byte]*storedLine)
	for i, key := range keys {
		lines[i], hashes[i] = &storedLine{Line: &lockengine.Line{Key: key}}, lineHash(key)
		byHash[hashes[i]] = lines[i]
	}
	rows, err := q.Query(ctx, linesSQL, hashes, onlyLease)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var (
			hash        [16]byte
			sort        int
			n, token    uint64
			entry       *lockengine.Entry
			op          *lockengine.Op
			state       State
			grantedAt   *time.Time
			blocked     *lockengine.Reason
			note, stamp string
		)
		if err := rows.Scan(&hash, &sort, &n, &token, &entry, &op, &state, &grantedAt, &blocked, &note, &stamp); err != nil {
			return nil, err
		}
		switch s := byHash[hash]; {
		case sort == 0:
			s.Line.Version, s.Line.Token, s.stamp = n, token, stamp
		case sort == 2:
			op.Seq = n
			s.inFlight = append(s.inFlight, *op)
		case sort == 3:
			s.queued = append(s.queued, *op)
		case entry.Token == 0:
			entry.Status = lockengine.Status{}
			s.Line.Waiters = append(s.Line.Waiters, entry)
		default:
			entry.Status = statusOf(state, grantedAt, blocked)
			entry.Status.Note = note
			s.Line.Holders = append(s.Line.Holders, entry)
		}
	}
	for _, s := range lines {
		slices.SortFunc(s.Line.Holders, func(a, b *lockengine.Entry) int { return cmp.Compare(a.Token, b.Token) })
		slices.SortFunc(s.Line.Waiters, func(a, b *lockengine.Entry) int { return cmp.Compare(a.Rank, b.Rank) })
	}
	return lines, rows.Err()
}

// Load returns a line as last published, for its workflow to start from. That
// may have missed a signal that was sent ahead, so later batches are signalled.
func (s *Store) Load(ctx context.Context, key lockengine.LineKey) (wire.Loaded, error) {
	if err := s.Exec(ctx, stopExpectingSQL, lineHash(key)); err != nil {
		return wire.Loaded{}, err
	}
	lines, err := readLines(ctx, s.pool, []lockengine.LineKey{key}, "")
	if err != nil {
		return wire.Loaded{}, explain(err)
	}
	for _, holder := range lines[0].Line.Holders {
		holder.Status.Note = "" // The workflow would not hear when it no longer applies.
	}
	return wire.Loaded{Line: lines[0].Line, Pending: lines[0].inFlight, Stamp: lines[0].stamp}, nil
}

// Lines returns distinct lines as they will be once their outboxes are applied.
// That gives a request its position and reason from the moment it is made, and
// lets deadlocks be found on lines that are never idle. It never makes a grant:
// an entry that it shows as granted early still has the phase of a waiter.
func (s *Store) Lines(ctx context.Context, keys []lockengine.LineKey) ([]*lockengine.Line, error) {
	lines, err := foresee(ctx, s.pool, keys)
	return lines, explain(err)
}

func foresee(ctx context.Context, q querier, keys []lockengine.LineKey) ([]*lockengine.Line, error) {
	stored, err := readLines(ctx, q, keys, "")
	if err != nil {
		return nil, err
	}
	lines := make([]*lockengine.Line, len(stored))
	for i, s := range stored {
		for _, op := range slices.Concat(s.inFlight, s.queued) {
			// The statuses just read are newer than any note.
			if op.Seq = s.Line.Version + 1; op.Note == nil {
				s.Line.Apply(op)
			}
		}
		lines[i] = s.Line
	}
	return lines, nil
}

// Snapshot is every live lease and its lines, at one moment.
type Snapshot struct {
	// Leases are in the order of asking.
	Leases []*Lease
	Lines  []*lockengine.Line
}

// Snapshot reads the live leases, or only those that name the line if it is not empty.
func (s *Store) Snapshot(ctx context.Context, only lockengine.LineKey) (snap Snapshot, err error) {
	options := pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}
	err = pgx.BeginTxFunc(ctx, s.pool, options, func(tx pgx.Tx) error {
		snap.Leases, err = selectLeases(ctx, tx, `state <> 'ended' AND ($1 = '' OR $1 = ANY(lines) OR is_attempt) ORDER BY number`, only)
		if err != nil {
			return err
		}
		var keys []lockengine.LineKey
		for _, l := range snap.Leases {
			keys = append(keys, l.Lines[:l.reached]...)
		}
		snap.Lines, err = foresee(ctx, tx, slices.Compact(slices.Sorted(slices.Values(keys))))
		return err
	})
	return snap, explain(err)
}
