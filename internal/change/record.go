package change

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/event"
	"github.com/tablelock/tablelock/internal/statement"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

// channel's notifications name a change whose status has changed.
const channel = "tablelock_changes"

// record is a change's row, without its work.
type record struct {
	Change
	number      int64
	fingerprint string
	maintenance bool
	needs       []auth.Permission
	request     lockengine.Request
	wantsQueue  bool
	// lease keeps a queued change's place. Only the holder of attempt may start it.
	lease, attempt string
	applied        int
	settled        bool
	// handedOver marks a running change that waits for a server to continue it.
	handedOver bool
	offerEnds  time.Time
	// now is the database's time when the row was read.
	now time.Time
}

// work is what a change runs. One of SQL, Source and Function is set, or none for an upload.
type work struct {
	SQL      []string      `json:"sql,omitempty"`
	Source   *SourceChange `json:"source,omitempty"`
	Function *Function     `json:"function,omitempty"`
	// Mutates lists, for each statement of a migration, the tables in which it can
	// start a mutation. Without a list, that may be any table that the change holds.
	Mutates [][]lockengine.Table `json:"mutates,omitempty"`
	// AfterDelete marks a statement of a batch that has deleted rows before it.
	AfterDelete bool `json:"after_delete,omitempty"`
}

// submitted is the column request: a change's locks, and what else was decided at submission.
type submitted struct {
	lockengine.Request
	Database string              `json:"database,omitempty"`
	Skipped  []statement.Skipped `json:"skipped,omitempty"`
}

// Function names a Go function that a user's worker has registered.
type Function struct {
	Name      string          `json:"name"`
	TaskQueue string          `json:"task_queue"`
	Argument  json.RawMessage `json:"argument,omitempty"`
}

const columns = `id, number, fingerprint, kind, class, label, person, maintenance, tables, reads, needs, request, workflow,
	status, wants_queue, lease, attempt, applied, rows_written, reason, error, settled, handed_over IS NOT NULL,
	clock_timestamp(), submitted_at, deadline, offer_expires_at, queued_at, started_at, ended_at`

func nullable(t *time.Time) *zeronull.Timestamptz { return (*zeronull.Timestamptz)(t) }

func scan(row pgx.CollectableRow) (*record, error) {
	r, asked := new(record), submitted{}
	if err := row.Scan(&r.ID, &r.number, &r.fingerprint, &r.Kind, &r.Class, &r.Label, &r.Person, &r.maintenance, &r.Tables, &r.Reads, &r.needs, &asked, &r.Workflow,
		&r.Status, &r.wantsQueue, &r.lease, &r.attempt, &r.applied, &r.Rows, &r.Reason, &r.Error, &r.settled, &r.handedOver,
		&r.now, &r.SubmittedAt, nullable(&r.Deadline), nullable(&r.offerEnds), nullable(&r.QueuedAt), nullable(&r.StartedAt), nullable(&r.EndedAt),
		&r.Statements); err != nil {
		return nil, err
	}
	r.Table, r.request, r.Database, r.Skipped = r.Tables[0], asked.Request, asked.Database, asked.Skipped
	return r, nil
}

const selectOne = `SELECT ` + columns + `, statements FROM tablelock.changes WHERE id = $1`

func one(id string, records []*record, err error) (*record, error) {
	if err != nil {
		return nil, err
	}
	if len(records) == 0 {
		return nil, lockengine.Errorf(lockengine.NotFound, "there is no change %.120q; 'tablelock change list' lists them", id)
	}
	return records[0], nil
}

func (a *applier) get(ctx context.Context, id string) (*record, error) {
	records, err := store.Collect(ctx, a.store.Pool(), scan, selectOne, store.Storable(id))
	return one(id, records, err)
}

// workOf returns the zero work once the change has ended.
func (a *applier) workOf(ctx context.Context, id string) (work, error) {
	works, err := store.Collect(ctx, a.store.Pool(), pgx.RowTo[work], `SELECT work FROM tablelock.changes WHERE id = $1 AND work IS NOT NULL`, id)
	if len(works) == 0 {
		return work{}, err
	}
	return works[0], nil
}

// insert stores a new change, and reports whether its id was free.
func insert(ctx context.Context, tx pgx.Tx, r *record, w work) (bool, error) {
	tag, err := tx.Exec(ctx, `INSERT INTO tablelock.changes (id, fingerprint, kind, class, label, person, maintenance, tables, reads, needs, request, workflow,
			statements, work, status, wants_queue, attempt, deadline)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, coalesce($9::text[], '{}'), $10, $11, $12, coalesce($13::jsonb, '[]'), $14, 'waiting', $15, $16, $17)
		ON CONFLICT (id) DO NOTHING`,
		r.ID, r.fingerprint, r.Kind, r.Class, r.Label, r.Person, r.maintenance, r.Tables, r.Reads, r.needs, submitted{r.request, r.Database, r.Skipped}, r.Workflow,
		r.Statements, w, r.wantsQueue, r.attempt, nullable(&r.Deadline))
	return tag.RowsAffected() == 1, err
}

// update locks a change's row, lets edit change it, and returns it as stored.
// An ending erases its work and adds its event in the same transaction.
func (a *applier) update(ctx context.Context, id string, edit func(pgx.Tx, *record) error) (r *record, err error) {
	err = a.store.Transact(ctx, func(tx pgx.Tx) error {
		records, err := store.Collect(ctx, tx, scan, selectOne+` FOR UPDATE`, store.Storable(id))
		if r, err = one(id, records, err); err != nil {
			return err
		}
		before := r.Status
		if err := edit(tx, r); err != nil || before.Ended() {
			return err
		}
		if _, err := tx.Exec(ctx, `UPDATE tablelock.changes SET status = $2, lease = $3, attempt = $4, applied = $5, rows_written = $6, reason = $7, error = $8,
				deadline = $9, offer_expires_at = $10, queued_at = $11, started_at = $12, ended_at = $13, work = CASE WHEN NOT $14 THEN work END
			WHERE id = $1`, r.ID, r.Status, r.lease, r.attempt, r.applied, r.Rows, r.Reason, r.Error,
			nullable(&r.Deadline), nullable(&r.offerEnds), nullable(&r.QueuedAt), nullable(&r.StartedAt), nullable(&r.EndedAt), r.Status.Ended(),
		); err != nil || r.Status == before {
			return err
		}
		if _, err := tx.Exec(ctx, `SELECT pg_notify($1, $2)`, channel, r.ID); err != nil || r.Status != Applied && r.Status != Failed && r.Status != Cancelled {
			return err
		}
		return event.Append(ctx, tx, r.Person, event.Event{
			Kind: event.ChangeEnded, Subject: r.ID, Label: r.Label, Tables: r.Tables, Status: string(r.Status), Job: r.job(), Error: r.Error,
		})
	})
	return r, err
}

// edit is update for an edit that needs nothing but the row.
func (a *applier) edit(ctx context.Context, id string, edit func(*record)) (*record, error) {
	return a.update(ctx, id, func(_ pgx.Tx, r *record) error {
		edit(r)
		return nil
	})
}

// countApplied records a running migration's progress. Unlike edit it reads
// nothing, so its cost does not grow with the number of statements.
func (a *applier) countApplied(ctx context.Context, id string, statements int) error {
	return a.store.Exec(ctx, `UPDATE tablelock.changes SET applied = $2 WHERE id = $1 AND status = 'running'`, id, statements)
}

func (r *record) job() string {
	if r.QueuedAt.IsZero() {
		return ""
	}
	return r.ID
}

// end gives the change its outcome, unless it has one.
func (r *record) end(status Status, cause *lockengine.Error) {
	if r.Status.Ended() {
		return
	}
	r.Status, r.EndedAt, r.Error = status, r.now, nil
	if cause != nil {
		r.Error = new(*cause)
		if r.Error.Table == "" {
			r.Error.Table = r.Table
		}
	}
}

// pending reports whether the change may yet be sent.
func (r *record) pending() bool { return r.Status == Waiting || r.Status == Queued }

// age ends a change whose offer or deadline has run out. Everything that could
// start it calls this first, so a late timer gives nobody extra time.
func (r *record) age() {
	switch {
	case r.Status == Offered && !r.now.Before(r.offerEnds):
		r.end(Expired, lockengine.Errorf(lockengine.OfferExpired,
			"the offer to run the change %s when its table is free expired at %s, and nothing was changed; submit it again", r.ID, timeOfDay(r.offerEnds)))
	case r.pending() && !r.Deadline.IsZero() && !r.now.Before(r.Deadline):
		r.end(Cancelled, lockengine.Errorf(lockengine.Cancelled,
			"the change was still waiting at its deadline, %s, and nothing was changed", timeOfDay(r.Deadline)))
	}
}

func (r *record) queue() { r.Status, r.QueuedAt, r.attempt = Queued, r.now, "" }

func timeOfDay(t time.Time) string { return t.UTC().Format(time.DateTime + " MST") }
