package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Actor is who did something, and through what.
type Actor struct {
	Person  string `json:"person"`
	Channel string `json:"channel"`
}

// System is tablelock itself.
var System = Actor{Person: "system", Channel: "system"}

// AuditRecord is one action, carried out or refused.
type AuditRecord struct {
	ID int64     `json:"id"`
	At time.Time `json:"at"`
	Actor
	Action string `json:"action"`
	Target string `json:"target"`
	// Reason is the person's own words.
	Reason string `json:"reason"`
	// Outcome is a word such as released, or the code of a refusal.
	Outcome string `json:"outcome"`
	Detail  string `json:"detail"`
}

// WriteAudit appends a record and fills in its ID and time. Pass the transaction
// that carries out the action, so that neither happens without the other.
func WriteAudit(ctx context.Context, db querier, r *AuditRecord) error {
	rows, err := db.Query(ctx, `INSERT INTO tablelock.audit (person, channel, action, target, reason, outcome, detail)
		VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING id, at`,
		text(r.Person), r.Channel, r.Action, text(r.Target), text(r.Reason), r.Outcome, text(r.Detail))
	if err == nil {
		_, err = pgx.ForEachRow(rows, []any{&r.ID, &r.At}, func() error { return nil })
	}
	return err
}

// Audit appends a record outside any transaction.
func (s *Store) Audit(ctx context.Context, r *AuditRecord) error {
	return explain(WriteAudit(ctx, s.pool, r))
}

// SettleAudit records how an action ended that was written down before it began.
func (s *Store) SettleAudit(ctx context.Context, id int64, outcome string) error {
	_, err := s.pool.Exec(ctx, `UPDATE tablelock.audit SET outcome = $2 WHERE id = $1`, id, outcome)
	return explain(err)
}

// AuditFilter picks audit records. Empty fields match everything.
type AuditFilter struct {
	Person, Action string
	// Text is searched for in the target, reason and detail, in any case.
	Text string
	// Before is the ID below which to go on.
	Before int64
	Limit  int
}

// ListAudit returns records, newest first.
func (s *Store) ListAudit(ctx context.Context, f AuditFilter) ([]AuditRecord, error) {
	rows, err := s.pool.Query(ctx, `SELECT id, at, person, channel, action, target, reason, outcome, detail FROM tablelock.audit
		WHERE $1 IN ('', person) AND $2 IN ('', action) AND strpos(lower(concat_ws(' ', target, reason, detail)), lower($3)) > 0
			AND ($4::bigint = 0 OR id < $4) ORDER BY id DESC LIMIT nullif($5::int, 0)`,
		text(f.Person), text(f.Action), text(f.Text), f.Before, f.Limit)
	if err != nil {
		return nil, explain(err)
	}
	records, err := pgx.CollectRows(rows, pgx.RowToStructByPos[AuditRecord])
	return records, explain(err)
}
