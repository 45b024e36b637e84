package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/search"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

// The states in which a holder is shown.
const (
	StateHeld      = "held"
	StateReleasing = "releasing"
	StateStale     = "stale"
)

// Statements counts what a holder is running in ClickHouse.
type Statements struct {
	Count   int
	Longest time.Duration
}

// Holder is a lease that is Held or Releasing.
type Holder struct {
	*lease.Lease
	// Shown is StateHeld, StateReleasing or StateStale.
	Shown    string
	LongHeld bool
	// Usual is the median hold of its step, if it is LongHeld.
	Usual time.Duration
	// Statements includes its attempts'. It is nil if ClickHouse could not be asked.
	Statements *Statements
	// Waiters counts those who wait for it, directly or behind another waiter.
	Waiters int
}

// CanAbort reports whether Abort would be accepted.
func (h Holder) CanAbort() bool { return h.Shown != StateReleasing }

// CanRelease reports whether ReleaseNow would be accepted.
func (h Holder) CanRelease() bool {
	return h.Shown == StateStale && h.Statements != nil && h.Statements.Count == 0
}

// Waiter is a lease that has yet to be held.
type Waiter struct {
	*lease.Lease
	// At is the queue that it waits in, and Position its number there, from 1.
	At       lockengine.QueueKey
	Position int
	Reason   lockengine.Reason
	// Behind are the holders that it waits for, directly or behind another waiter.
	Behind []string
	// LongWait marks a change that has waited past long_wait.
	LongWait bool
	// Alike counts the later waiters that a Page leaves out, and that wait for the same holders.
	Alike int
}

// Filter narrows a listing. Empty fields match everything.
type Filter struct {
	// Table is a table name in any spelling.
	Table string
	// Job is a job's name or id.
	Job string
	// Text has words that are searched for in resources, job, step, transformation, label, person, process and id.
	Text string
}

// Listing is who holds and who waits, at one moment. Callers page it.
type Listing struct {
	// Holders are oldest first, so Number is a stable cursor.
	Holders []Holder
	// Waiters are in the order of their queues, then of their positions.
	Waiters []Waiter
	// StatementsError says why statements are unknown.
	StatementsError string
}

// heldAttempts groups the attempts that are at work by their parent.
func heldAttempts(leases []*lease.Lease) map[string][]*lease.Lease {
	attempts := make(map[string][]*lease.Lease)
	for _, l := range leases {
		if l.IsAttempt && l.State == lease.Held {
			attempts[l.Parent()] = append(attempts[l.Parent()], l)
		}
	}
	return attempts
}

// asReported returns a holder as operators should see it. A workflow has no
// heartbeat or process of its own, so while activities work for it, it shows
// those of the one that reported last.
func asReported(l *lease.Lease, attempts []*lease.Lease) *lease.Lease {
	if l.Liveness != lease.ByRun || len(attempts) == 0 {
		return l
	}
	last := slices.MaxFunc(attempts, func(a, b *lease.Lease) int { return a.HeartbeatAt.Compare(b.HeartbeatAt) })
	seen := *l
	seen.Liveness, seen.HeartbeatAt, seen.StaleAfter, seen.Process = last.Liveness, last.HeartbeatAt, last.StaleAfter, last.Process
	return &seen
}

func shown(l *lease.Lease) string {
	switch {
	case l.State == lease.Releasing:
		return StateReleasing
	case l.IsStale():
		return StateStale
	}
	return StateHeld
}

// Matches reports whether a lease itself has the job and the text.
func (f Filter) Matches(l *lease.Lease) bool {
	if f.Job != "" && f.Job != l.Job && f.Job != l.JobID {
		return false
	}
	if f.Text == "" {
		return true
	}
	texts := []string{l.ID, l.Job, l.Step, l.Transformation, l.Label, l.Person, l.Process.Name}
	for _, r := range l.Resources {
		texts = append(texts, r.String())
	}
	return search.Matches(f.Text, texts...)
}

// countStatements counts by holder. Those of an attempt among the leases count for its parent.
func countStatements(statements []inspect.Statement, leases []*lease.Lease) map[string]Statements {
	parents := make(map[string]string)
	for _, l := range leases {
		if l.IsAttempt {
			parents[l.ID] = l.Parent()
		}
	}
	counts := make(map[string]Statements)
	for _, s := range statements {
		id := cmp.Or(parents[s.Lease], s.Lease)
		c := counts[id]
		counts[id] = Statements{Count: c.Count + 1, Longest: max(c.Longest, time.Duration(s.Seconds*float64(time.Second)))}
	}
	return counts
}

// List returns the holders and waiters that match. It works while ClickHouse is
// down, and does not ask ClickHouse while no lease is live.
func (a Admin) List(ctx context.Context, f Filter) (Listing, error) {
	var only lockengine.QueueKey
	if f.Table != "" {
		table, err := lockengine.ParseTable(f.Table, a.ClickHouse().Database())
		if err != nil {
			return Listing{}, err
		}
		only = lockengine.Resource{Table: table.String()}.Queue()
	}
	snap, err := a.DB.Snapshot(ctx, only)
	if err != nil || len(snap.Leases) == 0 {
		return Listing{}, err
	}
	usual, err := a.DB.LongHolds(ctx, a.Timing().LongHeld)
	if err != nil {
		return Listing{}, err
	}
	return a.describe(ctx, postgres.PartialSnapshot{Snapshot: snap}, usual, f), nil
}

// describe takes the usual holds of the long-held.
func (a Admin) describe(ctx context.Context, snap postgres.PartialSnapshot, usual map[string]time.Duration, f Filter) (list Listing) {
	if len(snap.Leases) == 0 {
		return list
	}
	awaitStatements := a.Statements.Start(nil)
	attempts := heldAttempts(snap.Leases)
	for _, l := range snap.Leases {
		if l = asReported(l, attempts[l.ID]); !l.IsAttempt && !l.IsWaiter() {
			median, long := usual[l.ID]
			list.Holders = append(list.Holders, Holder{Lease: l, Shown: shown(l), LongHeld: long, Usual: median})
		}
	}
	list.Waiters = a.waiters(snap, list.Holders)
	list = f.apply(list)
	wait, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	found, err := awaitStatements(wait)
	if err == nil {
		err = a.BlindSpot(ctx, nil, found)
	}
	if err != nil {
		list.StatementsError = err.Error()
		return list // The rows matter most when ClickHouse is in trouble.
	}
	counts := countStatements(found.Statements, snap.Leases)
	for i := range list.Holders {
		list.Holders[i].Statements = new(counts[list.Holders[i].ID])
	}
	return list
}

// apply keeps what matches. A waiter that matches the text brings the holders that it waits for.
func (f Filter) apply(list Listing) Listing {
	list.Waiters = inspect.Filter(list.Waiters, func(w Waiter) bool { return f.Matches(w.Lease) })
	awaited := make(map[string]bool)
	for _, w := range list.Waiters {
		for _, id := range w.Behind {
			awaited[id] = f.Text != ""
		}
	}
	list.Holders = inspect.Filter(list.Holders, func(h Holder) bool { return awaited[h.ID] || f.Matches(h.Lease) })
	return list
}

// position is where in its queue a lease waits. The zero value is nowhere.
type position struct {
	queue *lockengine.Queue
	index int
}

// waiters numbers every waiter, and counts them on the holders that they wait for. It leaves out those who wait only for other holders.
func (a Admin) waiters(snap postgres.PartialSnapshot, holders []Holder) []Waiter {
	positions, holds := make(map[string]position), make(map[string]bool)
	for _, queue := range snap.Queues {
		for i, w := range queue.Waiters {
			positions[w.Lease] = position{queue, i}
		}
		for _, h := range queue.Holders {
			holds[h.Lease] = h.Status.Phase != lockengine.PhaseWaiting
		}
	}
	var waiters []Waiter
	for _, l := range snap.Leases {
		if l.IsAttempt || !l.IsWaiter() {
			continue
		}
		// One that nobody holds up comes before all who are in the queue.
		w := Waiter{Lease: l, At: l.Queue(), Position: -1, Reason: holder.Unopposed(l), Alike: snap.Unread[l.ID].Alike}
		if p := positions[l.ID]; p.queue != nil {
			w.Position, w.Reason = p.index, *cmp.Or(p.queue.Reason(p.index), &w.Reason)
		}
		w.LongWait = l.Class == lockengine.ClassChange && l.Now.Sub(l.RequestedAt) >= a.Timing().LongWait
		// A queue counts one that has all its tables as a holder, before its last checks have passed.
		waiters, holds[l.ID] = append(waiters, w), false
	}
	slices.SortStableFunc(waiters, func(x, y Waiter) int { return cmp.Or(cmp.Compare(x.At, y.At), cmp.Compare(x.Position, y.Position)) })
	behind, seen := make(map[string][]string), make(map[lockengine.QueueKey]int)
	for i := range waiters {
		w := &waiters[i]
		seen[w.At]++
		w.Position = seen[w.At] + snap.Unread[w.ID].Ahead
		if p := positions[w.ID]; p.queue != nil {
			w.Behind = inspect.Filter(p.queue.HoldersInWay(p.index), func(id string) bool { return holds[id] })
		}
		if len(w.Behind) == 0 {
			w.Behind = behind[w.Reason.Lease]
		}
		behind[w.ID] = w.Behind
	}
	listed := make(map[string]*Holder)
	for i := range holders {
		listed[holders[i].ID] = &holders[i]
	}
	return inspect.Filter(waiters, func(w Waiter) bool {
		keep := len(w.Behind) == 0
		for _, id := range w.Behind {
			if h := listed[id]; h != nil {
				h.Waiters, keep = h.Waiters+1+w.Alike, true
			}
		}
		return keep
	})
}
