package waits

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/model/history"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// unnoticed is a wait too short to look into. A free table is granted within it.
	unnoticed = 100 * time.Millisecond
	// Brief is how long a request may take to be granted without counting as having waited.
	Brief = time.Second
	// mostBlockers bounds the answer for a request that stood at the end of a long queue.
	mostBlockers = 20
)

// Causes has, for each lease by its id, how long each cause kept it waiting.
type Causes map[string]map[Cause]time.Duration

// CausesOf explains the leases' waits.
func CausesOf(ctx context.Context, db *postgres.DB, leases []*lease.Lease) (Causes, error) {
	waiters := slices.DeleteFunc(slices.Clone(leases), func(l *lease.Lease) bool { return l.IsAttempt || Waited(l) < unnoticed })
	slices.SortFunc(waiters, func(a, b *lease.Lease) int { return a.RequestedAt.Compare(b.RequestedAt) })
	causes := make(Causes)
	for len(waiters) > 0 {
		// Waits that overlap are explained by one reading.
		from, to := waiters[0].RequestedAt, waiters[0].RequestedAt
		var queues []lockengine.QueueKey
		asked := make(map[string]*lease.Lease)
		for ; len(waiters) > 0 && !waiters[0].RequestedAt.After(to); waiters = waiters[1:] {
			l := waiters[0]
			to, queues = later(to, l.RequestedAt.Add(Waited(l))), append(queues, l.Queues...)
			asked[l.ID], causes[l.ID] = l, make(map[Cause]time.Duration)
		}
		p, err := read(ctx, db, from, to, queues)
		if err != nil {
			return nil, err
		}
		others := slices.DeleteFunc(p.Leases, func(l *lease.Lease) bool { return asked[l.ID] != nil })
		Split(slices.AppendSeq(others, maps.Values(asked)), func(c Charge) {
			// A live waiter was read before the others, and must not be charged past its own reading.
			if l := asked[c.Waiter.ID]; l != nil {
				if c = c.within(from, l.RequestedAt.Add(Waited(l))); c.Length() > 0 {
					causes[l.ID][c.Cause] += c.Length()
				}
			}
		})
	}
	return causes, nil
}

// Blockers adds up the causes of some leases' waits, and returns the longest first. A table that
// is not visible is left unnamed, with its holder: the waiter ahead stands for both, as in a waiter's reason.
func (all Causes) Blockers(visible func(lockengine.QueueKey) bool, leases ...*lease.Lease) []history.Blocker {
	type key struct {
		queue          lockengine.QueueKey
		holder, behind history.Requester
	}
	sums := make(map[key]time.Duration)
	for _, l := range leases {
		for c, length := range all[l.ID] {
			if c.Queue != c.At && !visible(c.Queue) {
				c.Queue, c.Holder = c.At, nil
			}
			sums[key{c.Queue, RequesterOf(c.Holder), RequesterOf(c.Behind)}] += length
		}
	}
	orNil := func(r history.Requester) *history.Requester {
		if r.Lease == "" {
			return nil
		}
		return &r
	}
	var blockers []history.Blocker
	for _, k := range slices.SortedFunc(maps.Keys(sums), func(a, b key) int {
		return cmp.Or(cmp.Compare(sums[b], sums[a]), cmp.Compare(a.queue, b.queue), cmp.Compare(a.holder.Lease, b.holder.Lease), cmp.Compare(a.behind.Lease, b.behind.Lease))
	}) {
		// Each hand-off has a moment without a holder.
		if len(blockers) < mostBlockers && (k.holder.Lease != "" || sums[k] >= Brief) {
			blockers = append(blockers, history.Blocker{Target: history.TargetOf(k.queue), Holder: orNil(k.holder), Behind: orNil(k.behind), Seconds: sums[k].Seconds()})
		}
	}
	return blockers
}

// RequesterOf describes a lease. It is zero for nil.
func RequesterOf(l *lease.Lease) history.Requester {
	if l == nil {
		return history.Requester{}
	}
	return history.Requester{Lease: l.ID, JobID: l.JobID, Who: l.Who}
}
