package postgres

import (
	"cmp"
	"context"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/lockengine"
)

// leasesOf takes the result of a query for whole leases. Each has a row type of its own.
func leasesOf[Row ~struct {
	Lease query.Lease
	Now   time.Time
}](rows []Row, err error) ([]*lease.Lease, error) {
	leases := make([]*lease.Lease, len(rows))
	for i := range rows {
		row := query.HoldersRow(rows[i])
		r := &row.Lease
		leases[i] = &lease.Lease{
			ID: r.ID, Number: r.Number, State: r.State, Ancestors: r.Ancestors, IsAttempt: r.IsAttempt, Request: r.Request, Database: r.DefaultDatabase,
			Resources: r.Resources, Queues: r.Queues, Reached: r.Reached, Ticket: r.Ticket, Batch: r.Batch, Tokens: r.Tokens,
			Who:   lockengine.Who{Class: r.Class, Job: r.Job, Step: r.Step, Transformation: r.Transformation, Label: r.Label, Person: r.Person, Maintenance: r.Maintenance},
			JobID: r.JobID, Owner: r.Owner, Process: r.Process, Run: r.Run, Unique: r.IsUnique, Attempt: r.Attempt,
			Liveness: r.Liveness, Fence: r.Fence, DelegatesWrites: r.DelegatesWrites, Sessions: r.Sessions, Effects: lease.Effects{Deleted: r.Deleted, Optimized: r.Optimized},
			Acknowledged: r.Acknowledged, StaleAfter: r.StaleAfter, TakeoverAfter: r.TakeoverAfter,
			Now: row.Now, RequestedAt: r.RequestedAt, HeartbeatAt: r.HeartbeatAt, GrantedAt: r.GrantedAt, ReleasingAt: r.ReleasingAt, EndedAt: r.EndedAt,
			Blocked: r.Blocked, Gate: *cmp.Or(r.Gate, new(lockengine.Gate)), OnlyMutating: r.OnlyMutating, AtStart: r.AtStart, Remaining: r.Remaining, Waits: r.Waits,
			Outcome: r.Outcome, Error: r.Error, EndedBy: r.EndedBy, EndReason: r.EndReason, Unnotified: r.Unnotified,
		}
	}
	return leases, err
}

func one(id string, leases []*lease.Lease, err error) (*lease.Lease, error) {
	if len(leases) == 0 {
		return nil, cmp.Or[error](err, lockengine.Errorf(lockengine.NotFound, "there is no lease %.60q; 'tablelock locks' lists them", id))
	}
	return leases[0], nil
}

func (t *txn) lock(id string) (*lease.Lease, error) {
	leases, err := leasesOf(t.LockLeases(t.ctx, []string{Storable(id)}))
	return one(id, leases, err)
}

// save writes what can change in a locked lease.
func (t *txn) save(l *lease.Lease) {
	t.write(t.SaveLease(t.ctx, query.SaveLeaseParams{
		ID: l.ID, State: l.State, Reached: l.Reached, Ticket: l.Ticket, Acknowledged: l.Acknowledged, GrantedAt: l.GrantedAt, ReleasingAt: l.ReleasingAt, EndedAt: l.EndedAt,
		Blocked: l.Blocked, Waits: l.Waits, Outcome: l.Outcome, Error: l.Error, EndedBy: l.EndedBy, EndReason: l.EndReason, Unnotified: l.Unnotified,
	}))
}

// Get returns a lease, live or ended.
func (s *DB) Get(ctx context.Context, id string) (*lease.Lease, error) {
	leases, err := s.GetAll(ctx, []string{Storable(id)})
	return one(id, leases, err)
}

// GetAll returns those of the leases that exist.
func (s *DB) GetAll(ctx context.Context, ids []string) ([]*lease.Lease, error) {
	return leasesOf(s.Query.LeasesByID(ctx, ids))
}

// OfJob returns every lease of one run of a job, attempts included, oldest first.
func (s *DB) OfJob(ctx context.Context, jobID string) ([]*lease.Lease, error) {
	return leasesOf(s.Query.LeasesOfJob(ctx, Storable(jobID)))
}

// EarlierAttempts returns the leases of earlier tries of the activity that holds l.
func (s *DB) EarlierAttempts(ctx context.Context, l *lease.Lease) ([]*lease.Lease, error) {
	if l.StepKey() == "" || l.Run.ActivityAttempt <= 1 && !l.IsAttempt {
		return nil, nil
	}
	return leasesOf(s.Query.EarlierAttempts(ctx, query.EarlierAttemptsParams{
		JobID: l.JobID, StepKey: l.StepKey(), Attempt: l.Run.ActivityAttempt, IsAttempt: l.IsAttempt, Number: l.Number,
	}))
}

// UnfinishedRelatives returns the leases beside an attempt, or beside one of its ancestors, that were
// Releasing before it was requested, or whose activity its workflow has seen the end of.
func (s *DB) UnfinishedRelatives(ctx context.Context, l *lease.Lease) ([]*lease.Lease, error) {
	run := cmp.Or(l.Run, new(lease.Run))
	return leasesOf(s.Query.UnfinishedRelatives(ctx, query.UnfinishedRelativesParams{
		Ancestors: l.Ancestors, RequestedAt: l.RequestedAt, RunID: run.RunID, Finished: run.Order.Finished,
	}))
}

// Overdue returns the waiters and holders that have not renewed in time, and the
// waiters whose time to wait ran out more than grace ago.
func (s *DB) Overdue(ctx context.Context, grace time.Duration) ([]*lease.Lease, error) {
	return leasesOf(s.Query.OverdueLeases(ctx, grace))
}

// LivingByRun returns the waiters and holders that last while their run is open.
func (s *DB) LivingByRun(ctx context.Context) ([]*lease.Lease, error) {
	return leasesOf(s.Query.LeasesByRun(ctx))
}

// Unnotified returns the leases whose ending Temporal has yet to hear of.
func (s *DB) Unnotified(ctx context.Context) ([]*lease.Lease, error) {
	return leasesOf(s.Query.UnnotifiedLeases(ctx))
}

// Holders returns the leases that are Held or Releasing.
func (s *DB) Holders(ctx context.Context) ([]*lease.Lease, error) {
	return leasesOf(s.Query.Holders(ctx))
}
