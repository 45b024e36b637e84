package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/lockengine"
)

// maxDepth bounds nesting, which a script that calls itself would not.
const maxDepth = 32

// Request stores a new lease and sends it to its first queue. The caller fills in
// what describes it; parent is the lease that it is nested in, or "". Repeating
// it with the same id and request returns the first lease.
func (s *DB) Request(ctx context.Context, draft lease.Lease, parent string) (stored *lease.Lease, err error) {
	err = s.inTxn(ctx, func(t *txn) error {
		l := draft
		l.State, l.Ancestors, l.Queues, l.Tokens = lease.Waiting, []string{}, lease.QueueKeys(l.Resources), lease.Tokens{}
		refusal, err := t.nest(&l, parent)
		if refusal == nil && err == nil {
			refusal, err = t.checkJob(&l)
		}
		if err != nil {
			return err
		}
		if refusal == nil {
			if stored, err = t.insert(&l); err != nil || stored != nil {
				return err
			}
		}
		earlier, err := leasesOf(t.LeasesByID(ctx, []string{l.ID}))
		if len(earlier) == 0 {
			return cmp.Or(err, refusal)
		}
		if stored = earlier[0]; stored.Owner != l.Owner || stored.Parent() != parent || !l.IsAttempt && !reflect.DeepEqual(stored.Request, l.Request) {
			return lockengine.Errorf(lockengine.Conflict, "the id or idempotency key was already used for another request")
		}
		return nil
	})
	if errors.Is(err, errJobLive) {
		return nil, s.jobLive(ctx, &draft)
	}
	return stored, err
}

// nest puts l under its parent, or returns why it cannot go there.
func (t *txn) nest(l *lease.Lease, parent string) (refusal, err error) {
	if parent == "" {
		return nil, nil
	}
	// The share lock makes whoever stops the parent see this child.
	found, err := leasesOf(t.ShareLease(t.ctx, Storable(parent)))
	p, err := one(parent, found, err)
	switch {
	case err != nil:
		return nil, err
	case p.IsWaiter():
		return lockengine.Errorf(lockengine.Invalid, "the parent lease %s is not held yet", parent), nil
	case p.State != lease.Held:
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
	return nil, nil
}

// checkJob returns why l's job may not make this request, if so. It ends the waits of the step's earlier attempts.
func (t *txn) checkJob(l *lease.Lease) (refusal, err error) {
	if l.Unique {
		// The index only stops two requests that are both unique.
		if others, err := t.LiveLeaseOfJobName(t.ctx, l.Job); err != nil || len(others) > 0 {
			return errJobLive, err
		}
	}
	if l.Run == nil {
		return nil, nil
	}
	if l.StepKey() != "" {
		// Otherwise an attempt that stalled before its commit would be missed by the next, and both would hold.
		t.write(t.LockName(t.ctx, "step/"+l.StepKey()))
	}
	related, err := leasesOf(t.AbortedOrSameStep(t.ctx, l.JobID, l.StepKey()))
	for _, r := range related {
		switch {
		case r.Outcome == lease.Aborted:
			return r.Err(), nil
		case r.Run.ActivityAttempt > l.Run.ActivityAttempt:
			return lockengine.Errorf(lockengine.LeaseLost, "a later attempt of this step has started"), nil
		}
	}
	for _, r := range related {
		if err == nil && r.IsWaiter() && r.Run.ActivityAttempt < l.Run.ActivityAttempt {
			_, err = t.stop(r.ID, Ending{Outcome: lease.Expired, If: (*lease.Lease).IsWaiter,
				Error: lockengine.Errorf(lockengine.Expired, "a later attempt of this step has replaced this one")})
		}
	}
	return nil, err
}

// insert returns nil if the id is taken.
func (t *txn) insert(l *lease.Lease) (*lease.Lease, error) {
	if l.IsAttempt {
		l.State = lease.Granted
	} else {
		l.Reached, l.Ticket = 1, 1
	}
	inserted, err := leasesOf(t.InsertLease(t.ctx, query.InsertLeaseParams{
		ID: l.ID, State: l.State, Ancestors: l.Ancestors, IsAttempt: l.IsAttempt, Request: l.Request, DefaultDatabase: l.Database,
		Resources: l.Resources, Queues: l.Queues, Reached: l.Reached, Ticket: l.Ticket, Tokens: l.Tokens,
		Class: l.Class, Job: l.Job, JobID: l.JobID, Step: l.Step, Transformation: l.Transformation, Label: l.Label, Person: l.Person, Maintenance: l.Maintenance,
		Owner: l.Owner, Process: l.Process, Run: l.Run, IsUnique: l.Unique, StepKey: l.StepKey(), StepSignature: l.StepSignature(),
		Liveness: l.Liveness, Fence: l.Fence, DelegatesWrites: l.DelegatesWrites, StaleAfter: l.StaleAfter, TakeoverAfter: l.TakeoverAfter, Appends: l.Appends() && !l.IsAttempt,
	}))
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok && pg.ConstraintName == "leases_unique_job" {
		return nil, errJobLive
	}
	if len(inserted) == 0 {
		return nil, err
	}
	if !l.IsAttempt {
		t.join(l)
	}
	return inserted[0], nil
}

var errJobLive = lockengine.Errorf(lockengine.Busy, "the job already holds or waits")

func (s *DB) jobLive(ctx context.Context, l *lease.Lease) error {
	refusal := lockengine.Errorf(lockengine.Busy, "busy: job %s already holds or waits for a lock, and this run was to be unique", l.Job)
	refusal.Table = l.Resources[0].Table
	others, _ := leasesOf(s.Query.LiveLeaseOfJobName(ctx, l.Job)) // The refusal stands without its reason.
	for _, other := range others {
		refusal.Reason = &lockengine.Reason{Code: lockengine.HeldByStep, Lease: other.ID, Message: fmt.Sprintf("%s: %s holds it", other.Queue(), other.Who)}
		if other.IsWaiter() {
			refusal.Reason.Code, refusal.Reason.Message = lockengine.BehindStep, fmt.Sprintf("%s: %s waits for it", other.Queue(), other.Who)
		}
	}
	return refusal
}
