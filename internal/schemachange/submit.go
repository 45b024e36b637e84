package schemachange

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/lease/release"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// patience is how long a submission waits for a change that is running.
const patience = 30 * time.Second

// Submit applies one statement. It returns when the change has ended, has been
// queued, or has run for 30 s. A table that stays busy is a *BusyError.
func (s *Service) Submit(ctx context.Context, p access.Principal, sub Submission) (change.Change, error) {
	id, err := queued.ID(sub.ID)
	if err != nil {
		return change.Change{}, err
	}
	if err := statement.CheckSize(sub.SQL); err != nil {
		return change.Change{}, err
	}
	r, _, err := s.register(ctx, p, id, sub.Options, s.inDatabase(sub.Database, sub.SQL), func() (*record, change.Work, error) {
		r, w, err := s.draftStatement(ctx, sub.Database, statement.Piece{SQL: sub.SQL})
		if err == nil {
			r.maintenance = sub.Maintenance && r.optimizes()
		}
		return r, w, err
	})
	if err == nil && sub.TellWait && s.config.Timing.ChangeWait > tellWaitAfter {
		if c, waits := s.heldUp(ctx, r); waits {
			return c, nil
		}
	}
	return s.answer(ctx, p, r, sub.Options, err)
}

// tellWaitAfter is long enough for most holders that are about to release.
const tellWaitAfter = time.Second

// heldUp returns a change as soon as someone is seen to be in its way, or false once its first wait is over.
func (s *Service) heldUp(ctx context.Context, r *record) (change.Change, bool) {
	ctx, cancel := context.WithTimeout(ctx, s.config.Timing.ChangeWait)
	defer cancel()
	for ctx.Err() == nil {
		moment, stop := context.WithTimeout(ctx, tellWaitAfter)
		latest, err := s.await(moment, r, func(r *record) bool { return r.Status != change.Waiting })
		stop()
		if err != nil || latest.Status != change.Waiting {
			break
		}
		if c, err := s.view(ctx, latest); err == nil && c.Reason != nil && c.Reason.Code != lockengine.Starting {
			return c, true
		}
	}
	return change.Change{}, false
}

func (s *Service) draftStatement(ctx context.Context, database string, piece statement.Piece) (*record, change.Work, error) {
	classifier, err := s.classifierIn(ctx, database)
	if err != nil {
		return nil, change.Work{}, err
	}
	plan, err := classifier.Classify(ctx, piece.SQL)
	if err == nil {
		err = classifier.CheckTruncate(ctx, plan)
	}
	if err != nil {
		return nil, change.Work{}, err
	}
	r, w := fromSQL(change.KindSQL, plan, piece)
	r.Database, r.Warnings = database, s.warnOfUnlocked(ctx, plan)
	return r, w, nil
}

func fromSQL(kind change.Kind, plan statement.Plan, pieces ...statement.Piece) (*record, change.Work) {
	r := &record{
		Change:  change.Change{Kind: kind, Class: plan.Class, Label: plan.Label, Tables: names(plan.Writes), Reads: names(plan.Reads)},
		request: plan.Request,
	}
	if plan.Grant {
		r.needs = []access.Permission{access.Admin}
	}
	var w change.Work
	for _, piece := range pieces {
		const shownRunes = 10_000
		shown := statement.Redact(piece.SQL)
		if cut := fmt.Sprintf("%.*s", shownRunes, shown); cut != shown {
			shown = cut + "…"
		}
		w.SQL, r.Statements = append(w.SQL, piece.SQL), append(r.Statements, change.Statement{SQL: shown, Line: piece.Line})
	}
	return r, w
}

func names(tables []lockengine.Table) []string {
	var all []string
	for _, t := range tables {
		all = append(all, t.String())
	}
	return all
}

func (r *record) optimizes() bool {
	return !slices.ContainsFunc(r.request.Locks, func(l lockengine.Lock) bool { return l.Kind != lockengine.KindOptimize })
}

// vet checks a draft, and finds the workflow that owns its table.
func (s *Service) vet(ctx context.Context, p access.Principal, r *record) error {
	if err := r.request.Validate(); err != nil {
		return err
	}
	table, err := lockengine.ParseCanonical(r.Tables[0])
	if err != nil {
		return err
	}
	owner, _ := s.config.WorkflowOf(table.Database, table.Name)
	r.Workflow = owner.Name
	return s.authorize(ctx, p, r)
}

// register stores the change that draft describes and starts its workflow. If the
// id was submitted before with the same content, it returns that change instead.
func (s *Service) register(ctx context.Context, p access.Principal, id string, o Options, content []string,
	draft func() (*record, change.Work, error),
) (r *record, fresh bool, err error) {
	if err := p.RequireEditAny(); err != nil {
		return nil, false, err
	}
	fingerprint := fingerprintOf(p, content)
	if r, err = s.get(ctx, id); errors.Is(err, lockengine.NotFound) {
		var w change.Work
		if r, w, err = draft(); err != nil {
			return nil, false, err
		}
		r.ID, r.fingerprint, r.Person, r.wantsQueue, r.Deadline = id, fingerprint, p.Email, o.Queue, o.Deadline
		if fresh, err = s.create(ctx, p, r, w); err == nil {
			r, err = s.get(ctx, id)
		}
	}
	if err == nil && r.fingerprint != fingerprint {
		err = lockengine.Errorf(lockengine.Conflict, "the id %s is already that of another change; make a new id for each", id)
	}
	return r, fresh, err
}

// fingerprintOf leaves out passwords. It outlives the SQL, and a weak one could be guessed from it.
func fingerprintOf(p access.Principal, content []string) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q", p.Email)
	for _, part := range content {
		fmt.Fprintf(hash, "%q", statement.Redact(part))
	}
	return hex.EncodeToString(hash.Sum(nil))
}

func (s *Service) create(ctx context.Context, p access.Principal, r *record, w change.Work) (fresh bool, err error) {
	if err := checkDeadline(r.Deadline); err != nil {
		return false, err
	}
	if err := s.vet(ctx, p, r); err != nil {
		return false, err
	}
	// A caller that leaves now must not leave a change half made.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
	defer cancel()
	err = s.locks.DB.Transact(ctx, func(q *query.Queries) error {
		if fresh, err = insert(ctx, q, r, w); err != nil || !fresh {
			return err
		}
		return queued.Audit(ctx, q, p, "change_submit", r.ID, r.Label)
	})
	if err != nil || !fresh {
		return false, err
	}
	call, cancelCall := context.WithTimeout(ctx, 10*time.Second)
	defer cancelCall()
	if _, err := s.workflows.Wake(call, r.ID); err != nil {
		// Whoever is told that it failed must not find it applied when Temporal returns.
		gone, deleteErr := s.locks.DB.Query.DeleteWaitingChange(ctx, r.ID)
		if len(gone) > 0 || deleteErr != nil {
			return false, err
		}
	}
	return true, nil
}

func checkDeadline(deadline time.Time) error {
	if !deadline.IsZero() && time.Until(deadline) <= 0 {
		return lockengine.Errorf(lockengine.Invalid, "the deadline, %s, has already passed", timeOfDay(deadline))
	}
	return nil
}

// answer waits for what comes of a submission that register took, or returns register's error.
func (s *Service) answer(ctx context.Context, p access.Principal, r *record, o Options, err error) (change.Change, error) {
	if err != nil {
		return change.Change{}, err
	}
	waiting, cancel := context.WithTimeout(ctx, s.config.Timing.ChangeWait+2*patience)
	defer cancel()
	if r, err = s.await(waiting, r, func(r *record) bool { return r.Status != change.Waiting }); err == nil && r.Status == change.Running && r.job() == "" {
		running, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		r, err = s.await(running, r, func(r *record) bool { return r.Status.Ended() })
	}
	switch {
	case err != nil:
		return change.Change{}, err
	case o.Queue && (r.Status == change.Offered || r.Status == change.Queued):
		return s.Accept(ctx, p, r.ID, o.Deadline)
	case r.Status == change.Offered:
		return change.Change{}, &BusyError{Offer: &change.Offer{ID: r.ID, ExpiresAt: r.offerEnds}, Err: r.Error}
	case r.Status == change.Busy:
		return change.Change{}, &BusyError{Err: r.Error}
	case r.Status == change.Expired:
		return change.Change{}, r.Error
	}
	s.awaitRelease(ctx, r)
	return s.view(ctx, r)
}

// await follows a change until it has reached something. When ctx ends it returns the change as last read.
func (s *Service) await(ctx context.Context, r *record, reached func(*record) bool) (*record, error) {
	err := s.locks.DB.Watch(ctx, postgres.ChangeChannel, r.ID, func() (bool, error) {
		latest, err := s.get(ctx, r.ID)
		if err != nil {
			return false, err
		}
		r = latest
		return reached(r), nil
	})
	if ctx.Err() != nil {
		err = nil
	}
	return r, err
}

// awaitRelease lets an ended change's locks pass on, so that its submitter's next
// change does not find the table busy with this one.
func (s *Service) awaitRelease(ctx context.Context, r *record) {
	wait := release.HolderWait
	if r.Status == change.Applied {
		wait = patience
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for _, lease := range []string{r.attemptLease, r.queueLease} {
		if lease != "" && r.Status.Ended() {
			_, _ = s.locks.AwaitEnd(ctx, lease) // The change's outcome stands either way.
		}
	}
}
