package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/tablelock/tablelock/lockengine"
)

func (s *Store) find(ctx context.Context, where string, args ...any) ([]*Lease, error) {
	leases, err := selectLeases(ctx, s.pool, where, args...)
	return leases, explain(err)
}

// Get returns a lease, live or ended.
func (s *Store) Get(ctx context.Context, id string) (*Lease, error) {
	leases, err := s.find(ctx, `id = $1`, text(id))
	return one(id, leases, err)
}

// GetAll returns those of the leases that exist.
func (s *Store) GetAll(ctx context.Context, ids []string) ([]*Lease, error) {
	return s.find(ctx, `id = ANY($1)`, ids)
}

// OfJob returns every lease of one run of a job, attempts included, in the order of asking.
func (s *Store) OfJob(ctx context.Context, jobID string) ([]*Lease, error) {
	return s.find(ctx, `job_id = $1 AND job_id <> '' ORDER BY number`, text(jobID))
}

// EarlierAttempts returns the leases of earlier tries of the activity that holds l.
func (s *Store) EarlierAttempts(ctx context.Context, l *Lease) ([]*Lease, error) {
	if l.stepKey() == "" || l.Run.ActivityAttempt <= 1 && !l.IsAttempt {
		return nil, nil
	}
	// A local activity whose workflow task failed runs again under the same number.
	return s.find(ctx, `job_id = $1 AND job_id <> '' AND step_key = $2
		AND ((run->>'activity_attempt')::int < $3 OR $4 AND is_attempt AND number < $5) ORDER BY number`,
		l.JobID, l.stepKey(), l.Run.ActivityAttempt, l.IsAttempt, l.Number)
}

// Abandoned returns the Releasing leases that their own process will not see
// through: those ended from outside, and those that have taken longer than grace.
func (s *Store) Abandoned(ctx context.Context, grace time.Duration) ([]string, error) {
	rows, err := s.pool.Query(ctx, `SELECT id FROM tablelock.leases
		WHERE state = 'releasing' AND (NOT acknowledged OR releasing_at < now() - $1::interval)`, grace)
	if err != nil {
		return nil, explain(err)
	}
	ids, err := pgx.CollectRows(rows, pgx.RowTo[string])
	return ids, explain(err)
}

// Silent returns the waiters and holders that have not renewed in time, and the
// waiters whose time to wait ran out more than grace ago.
func (s *Store) Silent(ctx context.Context, grace time.Duration) ([]*Lease, error) {
	return s.find(ctx, `state IN ('waiting', 'granted', 'held') AND (
		life = 'renewal' AND heartbeat_at < now() - CASE state WHEN 'held' THEN takeover_after ELSE stale_after END
		OR state <> 'held' AND asked_at + (request->>'wait')::bigint / 1000 * interval '1 microsecond' < now() - $1::interval)
		ORDER BY number`, grace)
}

// LivingByRun returns the waiters and holders that last while their run is open.
func (s *Store) LivingByRun(ctx context.Context) ([]*Lease, error) {
	return s.find(ctx, `state IN ('waiting', 'granted', 'held') AND life = 'run'`)
}

// Untold returns the leases whose ending Temporal has yet to hear of.
func (s *Store) Untold(ctx context.Context) ([]*Lease, error) {
	return s.find(ctx, `untold ORDER BY number LIMIT 100`)
}

// Holders returns the leases that are Held or Releasing.
func (s *Store) Holders(ctx context.Context) ([]*Lease, error) {
	return s.find(ctx, `state IN ('held', 'releasing')`)
}

// Activity says whether anyone uses tablelock.
type Activity struct {
	// Live means that some lease waits, holds or is Releasing.
	Live bool
	// LastEnd is when a lease last ended, or zero.
	LastEnd time.Time
}

// Activity is cheap enough to ask before each periodic query to ClickHouse.
func (s *Store) Activity(ctx context.Context) (a Activity, err error) {
	err = s.pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM tablelock.leases WHERE state <> 'ended'),
		(SELECT max(ended_at) FROM tablelock.leases WHERE state = 'ended')`).Scan(&a.Live, (*zeronull.Timestamptz)(&a.LastEnd))
	return a, explain(err)
}

// HasNestedWaiter reports whether a deadlock is possible at all.
func (s *Store) HasNestedWaiter(ctx context.Context) (found bool, err error) {
	err = s.pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM tablelock.leases WHERE state = 'waiting' AND ancestors <> '{}')`).Scan(&found)
	return found, explain(err)
}

// UsualHolds returns, for each lease whose step has finished in the last 30
// days, the median time that it held.
func (s *Store) UsualHolds(ctx context.Context, ids []string) (map[string]time.Duration, error) {
	rows, err := s.pool.Query(ctx, `SELECT l.id, percentile_cont(0.5) WITHIN GROUP (ORDER BY past.releasing_at - past.granted_at)
		FROM tablelock.leases l JOIN tablelock.leases past USING (habit)
		WHERE l.id = ANY($1) AND past.outcome = 'done' AND past.state = 'ended' AND past.granted_at IS NOT NULL
			AND past.ended_at > now() - interval '30 days'
		GROUP BY l.id`, ids)
	if err != nil {
		return nil, explain(err)
	}
	usual := make(map[string]time.Duration)
	var id string
	var median time.Duration
	_, err = pgx.ForEachRow(rows, []any{&id, &median}, func() error {
		usual[id] = median
		return nil
	})
	return usual, explain(err)
}

// HistoryFilter picks leases that were live at some time in a period.
type HistoryFilter struct {
	From, To time.Time
	// Line narrows it to one table, if it is not empty.
	Line lockengine.LineKey
	// Limit keeps the newest.
	Limit int
}

// History returns leases, newest first, without attempts.
func (s *Store) History(ctx context.Context, f HistoryFilter) ([]*Lease, error) {
	return s.find(ctx, `(state <> 'ended' OR state = 'ended' AND ended_at >= $1) AND asked_at <= $2 AND NOT is_attempt
		AND ($3 = '' OR $3 = ANY(lines)) ORDER BY number DESC LIMIT $4`, f.From, f.To, f.Line, f.Limit)
}

// Prune deletes ended leases and audit records older than those ages, a few
// thousand at a time, and reports whether more may be left.
func (s *Store) Prune(ctx context.Context, history, audit time.Duration) (more bool, err error) {
	const limit = 5000
	err = s.pool.QueryRow(ctx, `
		WITH leases AS (DELETE FROM tablelock.leases WHERE id IN (
			SELECT id FROM tablelock.leases WHERE state = 'ended' AND ended_at < now() - $1::interval LIMIT $3) RETURNING 1
		), records AS (DELETE FROM tablelock.audit WHERE id IN (
			SELECT id FROM tablelock.audit WHERE at < now() - $2::interval LIMIT $3) RETURNING 1)
		SELECT $3 IN ((SELECT count(*) FROM leases), (SELECT count(*) FROM records))`, history, audit, limit).Scan(&more)
	return more, explain(err)
}
