package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tablelock/tablelock/lockengine"
)

// maxDepth bounds nesting, which a script that calls itself would not.
const maxDepth = 32

// Ask stores a new lease and sends it to its first line. The caller fills in
// what describes it; parent is the lease that it is nested in, or "". Asking
// again with the same id and request returns the first lease.
func (s *Store) Ask(ctx context.Context, draft Lease, parent string) (*Lease, error) {
	var lease *Lease
	err := s.inTxn(ctx, func(t *txn) error {
		l := draft
		l.State, l.Ancestors, l.Lines, l.Tokens = Waiting, []string{}, lineKeys(l.Resources), map[lockengine.LineKey]uint64{}
		refusal, err := t.admissible(ctx, &l, parent)
		if err != nil {
			return err
		}
		if refusal == nil {
			if lease, err = t.insert(ctx, &l); err != nil || lease != nil {
				return err
			}
		}
		earlier, err := t.find(ctx, `id = $1`, l.ID)
		if err != nil || len(earlier) == 0 {
			return cmp.Or(err, refusal)
		}
		if lease = earlier[0]; lease.Owner != l.Owner || lease.Parent() != parent || !l.IsAttempt && !reflect.DeepEqual(lease.Request, l.Request) {
			return lockengine.Errorf(lockengine.Conflict, "the id or idempotency key was already used for another request")
		}
		return nil
	})
	if errors.Is(err, errJobLive) {
		return nil, s.jobLive(ctx, &draft)
	}
	return lease, err
}

// admissible nests l under its parent, and returns why it may not be asked for, if so.
func (t *txn) admissible(ctx context.Context, l *Lease, parent string) (refusal, err error) {
	if parent != "" {
		// The share lock makes whoever stops the parent see this child.
		found, err := t.find(ctx, `id = $1 FOR SHARE`, text(parent))
		p, err := one(parent, found, err)
		switch {
		case err != nil:
			return nil, err
		case p.IsWaiter():
			return lockengine.Errorf(lockengine.Invalid, "the parent lease %s is not held yet", parent), nil
		case p.State != Held:
			return p.Err(), nil
		case len(p.Ancestors) >= maxDepth:
			return lockengine.Errorf(lockengine.Invalid, "requests are nested %d deep, which is the limit", maxDepth), nil
		}
		l.Ancestors = append(slices.Clone(p.Ancestors), p.ID)
		l.Person = cmp.Or(l.Person, p.Person)
		if l.IsAttempt {
			l.Request, l.Database, l.Resources, l.Tokens = p.Request, p.Database, p.Resources, p.Tokens
			l.Request.Wait, l.Request.NoWait = 0, false
		}
	}
	if l.Unique {
		// The index only stops two requests that are both unique.
		if others, err := t.find(ctx, jobLiveSQL, l.Job); err != nil || len(others) > 0 {
			return errJobLive, err
		}
	}
	if l.Run == nil {
		return nil, nil
	}
	if l.stepKey() != "" {
		// Tries of one step ask in turn. Otherwise one that stalled before its commit
		// would be missed by the next, and both would hold.
		t.queued.Queue(`SELECT pg_advisory_xact_lock(hashtextextended('tablelock.step/' || $1, 0))`, l.stepKey())
	}
	related, err := t.find(ctx, `job_id = $1 AND job_id <> '' AND (outcome = 'aborted' OR step_key = $2 AND step_key <> '')`, l.JobID, l.stepKey())
	if err != nil {
		return nil, err
	}
	for _, r := range related {
		switch {
		case r.Outcome == Aborted:
			return r.Err(), nil
		case r.Run.ActivityAttempt > l.Run.ActivityAttempt:
			return lockengine.Errorf(lockengine.LeaseLost, "a later attempt of this step has started"), nil
		}
	}
	for _, r := range related {
		if r.IsWaiter() && r.Run.ActivityAttempt < l.Run.ActivityAttempt {
			if _, err := t.stop(ctx, r.ID, Ending{Outcome: Expired, If: (*Lease).IsWaiter,
				Error: lockengine.Errorf(lockengine.Expired, "a later attempt of this step took this one's turn")}); err != nil {
				return nil, err
			}
		}
	}
	return nil, nil
}

// insert returns nil if the id is taken.
func (t *txn) insert(ctx context.Context, l *Lease) (*Lease, error) {
	if l.IsAttempt {
		l.State = Granted
	} else {
		l.reached, l.ticket = 1, 1
	}
	var inserted []*Lease
	queueLeases(&t.queued, &inserted, `INSERT INTO tablelock.leases (id, state, ancestors, is_attempt, request, default_database, resources, lines, reached, ticket, tokens,
			class, job, job_id, step, transformation, label, person, maintenance, owner, process, run, is_unique, step_key, habit,
			life, fence, passive, stale_after, takeover_after, granted_at)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30,
			CASE WHEN $4 THEN now() END)
		ON CONFLICT (id) DO NOTHING RETURNING `+leaseColumns,
		l.ID, l.State, l.Ancestors, l.IsAttempt, l.Request, l.Database, l.Resources, l.Lines, l.reached, l.ticket, l.Tokens,
		l.Class, l.Job, l.JobID, l.Step, l.Transformation, l.Label, l.Person, l.Maintenance, l.Owner, l.Process, l.Run, l.Unique, l.stepKey(), l.habit(),
		l.Life, l.Fence, l.Passive, l.StaleAfter, l.TakeoverAfter)
	err := t.flush(ctx)
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok && pg.ConstraintName == "leases_unique_job" {
		return nil, errJobLive
	}
	if err != nil || len(inserted) == 0 {
		return nil, err
	}
	if !l.IsAttempt {
		t.join(inserted[0])
	}
	return inserted[0], nil
}

var errJobLive = lockengine.Errorf(lockengine.Busy, "the job already holds or waits")

const jobLiveSQL = `job = $1 AND state IN ('waiting', 'granted', 'held') ORDER BY number LIMIT 1`

func (s *Store) jobLive(ctx context.Context, l *Lease) error {
	refusal := lockengine.Errorf(lockengine.Busy, "busy: job %s already holds or waits for a lock, and this run was to be unique", l.Job)
	refusal.Table = l.Resources[0].Table
	if others, err := selectLeases(ctx, s.pool, jobLiveSQL, l.Job); err == nil && len(others) > 0 {
		refusal.Reason = &lockengine.Reason{Code: lockengine.HeldByStep, Lease: others[0].ID,
			Message: fmt.Sprintf("%s: %s holds it", others[0].Line(), others[0].Who)}
		if others[0].IsWaiter() {
			refusal.Reason.Code, refusal.Reason.Message = lockengine.BehindStep, fmt.Sprintf("%s: %s waits for it", others[0].Line(), others[0].Who)
		}
	}
	return refusal
}

func lineKeys(resources []lockengine.Resource) []lockengine.LineKey {
	keys := []lockengine.LineKey{}
	for _, claim := range lockengine.Claims(resources) {
		keys = append(keys, claim.Line)
	}
	return keys
}

// stepKey is empty unless an activity holds the lease.
func (l *Lease) stepKey() string {
	if l.Run == nil || l.Run.ActivityID == "" {
		return ""
	}
	return l.Run.RunID + "/" + l.Run.ActivityID
}

// habit leaves out a workflow's id, which changes from run to run.
func (l *Lease) habit() string {
	job := l.Job
	if l.Run != nil {
		job = l.Run.WorkflowType
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %t %q", job, l.Step, l.Label, l.IsAttempt, l.Request.Locks))
	return hex.EncodeToString(sum[:16])
}

// join asks the line that l has just reached.
func (t *txn) join(l *Lease) {
	var parts []lockengine.Part
	for _, r := range l.Resources {
		if r.Line() == l.Line() {
			parts = append(parts, r.Part)
		}
	}
	t.enqueue(l.Line(), lockengine.Op{Acquire: &lockengine.Entry{
		Lease: l.ID, Ticket: l.ticket, Ancestors: l.Ancestors, Who: l.Who, TryOnce: l.Request.NoWait, Parts: parts,
	}})
}

// leave takes l out of every line after its first keep.
func (t *txn) leave(l *Lease, keep int) {
	for _, line := range l.Lines[keep:l.reached] {
		t.enqueue(line, lockengine.Op{Release: l.ID})
	}
}

// tellLines updates what lines show of l.
func (t *txn) tellLines(l *Lease, lines []lockengine.LineKey) {
	for _, line := range lines {
		t.enqueue(line, lockengine.Op{Note: &lockengine.Note{Lease: l.ID, Status: l.status()}})
	}
}
