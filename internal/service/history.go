package service

import (
	"cmp"
	"context"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/waits"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/history"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

// Scope is a period, with both its ends, on one table or on all.
type Scope struct {
	// A zero From is as far back as leases are kept, and a zero To is the present.
	From, To time.Time
	// Table is a name in any spelling, or empty.
	Table string
}

// HistoryFilter picks the requests that held or waited within a scope.
type HistoryFilter struct {
	Scope
	// Job is a job's name, its id or its Temporal workflow type.
	Job string
	// Before is the next of the page before, or zero.
	Before int64
	Limit  int
}

func (s *Service) checkScope(p access.Principal, scope Scope) (f postgres.HistoryFilter, err error) {
	if err := p.Require(access.LocksView); err != nil {
		return f, err
	}
	// The database's clock may be ahead of this one.
	f.From, f.To = scope.From, cmp.Or(scope.To, time.Now().AddDate(1, 0, 0))
	if f.To.Before(f.From) {
		return f, lockengine.Errorf(lockengine.Invalid, "the period begins at %s, which is after its end", f.From.Format(time.RFC3339))
	}
	if scope.Table == "" {
		return f, nil
	}
	table, err := lockengine.ParseTable(scope.Table, s.Config.DefaultDatabase)
	f.Queue = queueOf(table)
	return f, err
}

// History returns a page of requests, newest first, each with whom it waited for. next is zero on the last page.
func (s *Service) History(ctx context.Context, p access.Principal, filter HistoryFilter) (records []history.Record, next int64, _ error) {
	f, err := s.checkScope(p, filter.Scope)
	if err != nil {
		return nil, 0, err
	}
	f.Job, f.Before, f.Limit = filter.Job, filter.Before, filter.Limit+1
	leases, err := s.Holder.DB.History(ctx, f)
	if err != nil {
		return nil, 0, err
	}
	if len(leases) > filter.Limit {
		leases, next = leases[:filter.Limit], leases[filter.Limit-1].Number
	}
	causes, err := waits.CausesOf(ctx, s.Holder.DB, leases)
	for _, l := range leases {
		record := recordOf(l)
		record.Blockers = causes.Blockers(func(lockengine.QueueKey) bool { return true }, l)
		records = append(records, record)
	}
	return records, next, err
}

func recordOf(l *lease.Lease) history.Record {
	r := history.Record{
		Requester: waits.RequesterOf(l), Parent: l.Parent(), Process: l.Process.Name, Role: l.Process.Role, Resources: l.Resources,
		State: string(l.State), Outcome: string(l.Outcome), EndedBy: l.EndedBy, EndReason: l.EndReason,
		AskedAt: l.RequestedAt, EndedAt: postgres.Time(l.EndedAt), WaitSeconds: waits.Waited(l).Seconds(),
	}
	if granted, held := waits.Granted(l); held {
		r.GrantedAt, r.HeldSeconds = granted, max(0, cmp.Or(r.EndedAt, l.Now).Sub(granted).Seconds())
	}
	if l.IsWaiter() {
		r.State = string(lease.Waiting)
	}
	if l.Outcome == lease.Done {
		r.Outcome = "succeeded" // as the routes for leases have it
	}
	return r
}

// Period reads the holds and waits within a scope, for the Timeline and for the ranking of what they cost.
func (s *Service) Period(ctx context.Context, p access.Principal, scope Scope) (waits.Period, error) {
	f, err := s.checkScope(p, scope)
	if err != nil {
		return waits.Period{}, err
	}
	return waits.Read(ctx, s.Holder.DB, f.From, f.To, f.Queue)
}
