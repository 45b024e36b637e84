package admin

import (
	"context"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

// The outcomes of Abort and ReleaseNow.
const (
	Released       = "released"
	StillReleasing = "still_releasing"
)

// Result is how far a release has come.
type Result struct {
	Outcome string `json:"outcome"`
	// Remaining is what it still waits for.
	Remaining []lease.Wait `json:"remaining,omitempty"`
}

// ResultOf reads a stopped lease.
func ResultOf(l *lease.Lease) Result {
	if l.State == lease.Ended {
		return Result{Outcome: Released}
	}
	return Result{Outcome: StillReleasing, Remaining: l.Waits}
}

func notHeld(l *lease.Lease) error {
	switch {
	case l.IsWaiter():
		return lockengine.Errorf(lockengine.NotFound, "%s waits and holds nothing; cancel its job instead", l.Describe())
	case l.State == lease.Ended:
		return lockengine.Errorf(lockengine.NotFound, "%s has already been released", l.Describe())
	case l.State == lease.Releasing:
		return lockengine.Errorf(lockengine.AlreadyReleasing, "%s is already Releasing; 'tablelock locks' shows what it waits for", l.Describe())
	}
	return nil
}

func holderAlive(l *lease.Lease) error {
	report := fmt.Sprintf("last reported %s ago", l.Silence().Round(100*time.Millisecond))
	if l.Liveness == lease.ByRun {
		report = "holds for a workflow that is still open"
	}
	return lockengine.Errorf(lockengine.HolderAlive, "the holder is alive: its process %s (%s) %s. To stop it, use Abort holder & release ('tablelock abort')",
		l.Process.Name, l.Process.Role, report)
}

// Abort stops a holder and its job, kills its work in ClickHouse, and waits up to
// abort_wait for its locks to pass on.
func (a Admin) Abort(ctx context.Context, by access.Actor, id, reason string) (Result, error) {
	record := &access.AuditRecord{Actor: by, Action: ActionAbort, Target: id, Reason: reason}
	l, err := a.holderFor(ctx, record)
	if err != nil {
		return Result{}, a.refused(ctx, record, err)
	}
	why := lockengine.Errorf(lockengine.Aborted, "%s was aborted by %s", l.Who, by.Person)
	if reason != "" {
		why.Message += ": " + reason
	}
	why.Message = strings.TrimSuffix(why.Message, ".") + ". What it had written stays, and may be partly applied"
	return a.force(ctx, l, record, postgres.Ending{Outcome: lease.Aborted, Error: why, If: func(l *lease.Lease) bool { return l.State == lease.Held }})
}

// ReleaseNow takes over a stale holder for which ClickHouse is idle, without
// waiting for takeover_after. For a workflow that means its stale activities: the
// workflow keeps the lock, and they are retried under it.
func (a Admin) ReleaseNow(ctx context.Context, by access.Actor, id, reason string) (Result, error) {
	record := &access.AuditRecord{Actor: by, Action: ActionRelease, Target: id, Reason: reason}
	l, err := a.holderFor(ctx, record)
	var targets []*lease.Lease
	if err == nil {
		targets, err = a.staleAndIdle(ctx, l)
	}
	if err != nil {
		return Result{}, a.refused(ctx, record, err)
	}
	why := lockengine.Errorf(lockengine.LeaseLost, "the lease was lost: its process stopped reporting, and %s released it", by.Person)
	all := Result{Outcome: Released}
	for _, target := range targets {
		result, err := a.force(ctx, target, new(*record), postgres.Ending{Outcome: lease.ReleasedNow, Error: why, If: (*lease.Lease).IsStale})
		if err != nil {
			return Result{}, err
		}
		if result.Outcome != Released {
			all = Result{Outcome: result.Outcome, Remaining: append(all.Remaining, result.Remaining...)}
		}
	}
	return all, nil
}

// holderFor returns the record's target if it is Held, and describes it in the record.
func (a Admin) holderFor(ctx context.Context, record *access.AuditRecord) (*lease.Lease, error) {
	if err := checkReason(record); err != nil {
		return nil, err
	}
	l, err := a.DB.Get(ctx, record.Target)
	if err == nil && l.IsAttempt {
		l, err = a.DB.Get(ctx, l.Parent())
	}
	if err != nil {
		return nil, err
	}
	record.Target, record.Detail = l.ID, l.Describe()
	return l, notHeld(l)
}

// staleAndIdle returns the leases through which a holder works, if they may be released now.
func (a Admin) staleAndIdle(ctx context.Context, l *lease.Lease) ([]*lease.Lease, error) {
	targets := []*lease.Lease{l}
	if l.Liveness == lease.ByRun {
		holders, err := a.DB.Holders(ctx)
		if err != nil {
			return nil, err
		}
		targets = heldAttempts(holders)[l.ID]
		l = asReported(l, targets)
	}
	if !l.IsStale() {
		return nil, holderAlive(l)
	}
	found, err := a.Statements.Start(nil)(ctx)
	if err == nil {
		err = a.BlindSpot(ctx, nil, found)
	}
	if err != nil {
		return nil, lockengine.Errorf(lockengine.Unavailable, "cannot tell whether the holder's statements are still running: %v", err)
	}
	if running := countStatements(found.Statements, targets)[l.ID]; running.Count > 0 {
		return nil, lockengine.Errorf(lockengine.StatementsRunning,
			"the holder still has statements running in ClickHouse: %d, the oldest for %s. To kill them, use Abort holder & release ('tablelock abort')",
			running.Count, running.Longest.Round(100*time.Millisecond))
	}
	return targets, nil
}

// force stops a holder together with its audit record, and waits for the release.
func (a Admin) force(ctx context.Context, l *lease.Lease, record *access.AuditRecord, e postgres.Ending) (Result, error) {
	record.Outcome = StillReleasing
	e.By, e.Reason, e.Audit = record.Person, record.Reason, record
	stopped, err := a.Releaser.Stop(ctx, l.ID, e)
	if err != nil {
		return Result{}, err
	}
	if !stopped.Changed {
		if err = notHeld(stopped.Lease); err == nil {
			err = holderAlive(stopped.Lease)
		}
		return Result{}, a.refused(ctx, record, err)
	}
	a.LogOf(l).Info("holder stopped by a person", zap.String("action", record.Action), zap.String("person", record.Person))
	wait, cancel := context.WithTimeout(ctx, a.Timing().AbortWait)
	defer cancel()
	if l, err = a.AwaitEnd(wait, l.ID); err != nil {
		l = stopped.Lease // It took effect; only the progress is unknown.
	}
	result := ResultOf(l)
	if result.Outcome == Released {
		a.setOutcome(ctx, record, Released)
	}
	return result, nil
}
