package schemachange

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/event"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/schemachange/online"
	"github.com/tablelock/tablelock/lockengine"
)

// record is a change's row, without its work.
type record struct {
	change.Change
	fingerprint string
	maintenance bool
	needs       []access.Permission
	request     lockengine.Request
	wantsQueue  bool
	// queueLease waits for a queued change's tables. Only the holder of attemptLease may start it.
	queueLease, attemptLease string
	applied                  int
	cleanedUp                bool
	// handedOver marks a running change that waits for a server to continue it.
	handedOver bool
	offerEnds  time.Time
	// online is set for a rebuild or backfill.
	online *online.State
	// now is the database's time when the row was read.
	now time.Time
}

func recordOf(c query.ChangeByIDRow) (*record, error) {
	r := &record{
		Change: change.Change{
			ID: c.ID, Status: c.Status, Kind: c.Kind, Class: c.Class, Label: c.Label, Person: c.Person, Table: c.Tables[0], Tables: c.Tables, Reads: c.Reads,
			Database: c.Request.Database, Skipped: c.Request.Skipped, Warnings: c.Request.Warnings, Rows: c.RowsWritten, Workflow: c.Workflow, Reason: c.Reason, Error: c.Error,
			SubmittedAt: c.SubmittedAt, Deadline: postgres.Time(c.Deadline), QueuedAt: postgres.Time(c.QueuedAt), StartedAt: postgres.Time(c.StartedAt), EndedAt: postgres.Time(c.EndedAt),
		},
		fingerprint: c.Fingerprint, maintenance: c.Maintenance, needs: c.Needs, request: c.Request.Request, wantsQueue: c.WantsQueue,
		queueLease: c.Lease, attemptLease: c.Attempt, applied: c.Applied, cleanedUp: c.CleanedUp, handedOver: c.HandedOver, offerEnds: postgres.Time(c.OfferExpiresAt), now: c.Now,
	}
	if c.Online == nil {
		return r, nil
	}
	return r, json.Unmarshal(c.Online, &r.online)
}

func read(ctx context.Context, q *query.Queries, id string) (*record, error) {
	row, err := q.ChangeByID(ctx, postgres.Storable(id))
	if errors.Is(err, lockengine.NotFound) {
		err = lockengine.Errorf(lockengine.NotFound, "there is no change %.120q; 'tablelock change list' lists them", id)
	}
	if err != nil {
		return nil, err
	}
	r, err := recordOf(row)
	if err == nil {
		r.Statements, err = q.ChangeStatements(ctx, id)
	}
	return r, err
}

// onlineColumn is nil for a change that is no rebuild or backfill.
func (r *record) onlineColumn() ([]byte, error) {
	if r.online == nil {
		return nil, nil
	}
	if reason := r.online.Reason; reason != nil {
		reason.Message = postgres.Storable(reason.Message)
	}
	return json.Marshal(r.online)
}

func (a *applier) get(ctx context.Context, id string) (*record, error) {
	return read(ctx, a.locks.DB.Query, id)
}

// workOf returns the zero work once the change has ended.
func (a *applier) workOf(ctx context.Context, id string) (change.Work, error) {
	w, err := a.locks.DB.Query.ChangeWork(ctx, id)
	if errors.Is(err, lockengine.NotFound) {
		err = nil
	}
	return w, err
}

// insert stores a new change, and reports whether its id was free.
func insert(ctx context.Context, q *query.Queries, r *record, w change.Work) (bool, error) {
	state, err := r.onlineColumn()
	if err != nil {
		return false, err
	}
	added, err := q.InsertChange(ctx, query.InsertChangeParams{
		ID: r.ID, Fingerprint: r.fingerprint, Kind: r.Kind, Class: r.Class, Label: r.Label, Person: r.Person, Maintenance: r.maintenance,
		Tables: r.Tables, Reads: append([]string{}, r.Reads...), Needs: r.needs, Request: change.Submitted{Request: r.request, Database: r.Database, Skipped: r.Skipped, Warnings: r.Warnings}, Online: state,
		Workflow: r.Workflow, Statements: append([]change.Statement{}, r.Statements...), Work: w, WantsQueue: r.wantsQueue, Attempt: r.attemptLease, Deadline: postgres.NullTime(r.Deadline),
	})
	return len(added) == 1, err
}

// update locks a change's row, lets edit change it, and returns it as stored.
// An ending erases its work and adds its event in the same transaction.
func (a *applier) update(ctx context.Context, id string, edit func(*query.Queries, *record) error) (r *record, err error) {
	err = a.locks.DB.Transact(ctx, func(q *query.Queries) error {
		if err := q.LockChange(ctx, postgres.Storable(id)); err != nil {
			return err
		}
		if r, err = read(ctx, q, id); err != nil {
			return err
		}
		before := r.Status
		if err := edit(q, r); err != nil || before.Ended() {
			return err
		}
		state, err := r.onlineColumn()
		if err != nil {
			return err
		}
		if err := q.SaveChange(ctx, query.SaveChangeParams{
			ID: r.ID, Online: state, Status: r.Status, Lease: r.queueLease, Attempt: r.attemptLease, Applied: r.applied, RowsWritten: r.Rows, Reason: r.Reason, Error: r.Error,
			Deadline: postgres.NullTime(r.Deadline), OfferExpiresAt: postgres.NullTime(r.offerEnds),
			QueuedAt: postgres.NullTime(r.QueuedAt), StartedAt: postgres.NullTime(r.StartedAt), EndedAt: postgres.NullTime(r.EndedAt),
		}); err != nil || r.Status == before {
			return err
		}
		if err := q.Notify(ctx, postgres.ChangeChannel, r.ID); err != nil || r.Status != change.Applied && r.Status != change.Failed && r.Status != change.Cancelled {
			return err
		}
		return postgres.AppendEvent(ctx, q, r.Person, event.Event{
			Kind: event.ChangeEnded, Subject: r.ID, Label: r.Label, Tables: r.Tables, Status: string(r.Status), Job: r.job(), Error: r.Error,
		})
	})
	return r, err
}

// edit is update for an edit that needs nothing but the row.
func (a *applier) edit(ctx context.Context, id string, edit func(*record)) (*record, error) {
	return a.update(ctx, id, func(_ *query.Queries, r *record) error {
		edit(r)
		return nil
	})
}

func (r *record) job() string {
	if r.QueuedAt.IsZero() {
		return ""
	}
	return r.ID
}

// end gives the change its outcome, unless it has one.
func (r *record) end(status change.Status, cause *lockengine.Error) {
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
func (r *record) pending() bool { return r.Status == change.Waiting || r.Status == change.Queued }

// expire ends a change whose offer or deadline has run out. Everything that could
// start it calls this first, so a late timer gives nobody extra time.
func (r *record) expire() {
	switch {
	case r.Status == change.Offered && !r.now.Before(r.offerEnds):
		r.end(change.Expired, lockengine.Errorf(lockengine.OfferExpired,
			"the offer to run the change %s when its table is free expired at %s, and nothing was changed; submit it again", r.ID, timeOfDay(r.offerEnds)))
	case r.pending() && !r.Deadline.IsZero() && !r.now.Before(r.Deadline):
		r.end(change.Cancelled, lockengine.Errorf(lockengine.Cancelled,
			"the change was still waiting at its deadline, %s, and nothing was changed", timeOfDay(r.Deadline)))
	}
}

func (r *record) queue() { r.Status, r.QueuedAt, r.attemptLease = change.Queued, r.now, "" }

func timeOfDay(t time.Time) string { return t.UTC().Format(time.DateTime + " MST") }
