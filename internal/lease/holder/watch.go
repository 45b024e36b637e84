package holder

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// watchers are the goroutines of this process that wait for a lease to change.
// A notification only says "read it again": the row is the truth, and each of them also polls.
type watchers struct {
	mu      sync.Mutex
	byLease map[string][]*watcher
	joined  task.Trigger
}

type watcher struct {
	c       *Client
	lease   string
	ignored []lease.State
	changed task.Trigger
	reasons chan lockengine.Reason
	// next has a batch that should grant the lease. wait passes it to onNext, if that is set.
	next   chan postgres.Next
	onNext func(postgres.Next)
	// wanted is closed once someone waits for the lease, an append, to end.
	wanted    chan struct{}
	setWanted func()
	// waiter is the lease as last read, while it is in a queue. The watchers' mutex guards it.
	waiter *lease.Lease
	// isNew means that its reason has yet to be looked up. The mutex guards it too.
	isNew bool
	// unopposedSince belongs to explainWaits.
	unopposedSince time.Time
}

const slowGrant = 2 * time.Second

// wake tells the leases' watchers that they are in that state, or "" if it is not known.
func (ws *watchers) wake(state lease.State, leases ...string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, id := range leases {
		for _, w := range ws.byLease[id] {
			if state == postgres.Wanted {
				w.setWanted()
			} else if !slices.Contains(w.ignored, state) {
				w.changed.Pull()
			}
		}
	}
}

// tellNext tells a lease's waiters of a batch that should grant it.
func (ws *watchers) tellNext(next postgres.Next) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, w := range ws.byLease[next.Lease] {
		select {
		case w.next <- next:
		default:
		}
	}
}

func (ws *watchers) wakeAll() {
	ws.mu.Lock()
	leases := slices.Collect(maps.Keys(ws.byLease))
	ws.mu.Unlock()
	ws.wake("", leases...)
}

func (w *watcher) close() {
	ws := &w.c.watchers
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byLease[w.lease] = slices.DeleteFunc(ws.byLease[w.lease], func(o *watcher) bool { return o == w }); len(ws.byLease[w.lease]) == 0 {
		delete(ws.byLease, w.lease)
	}
}

// follow asks for the reasons of l, for as long as it is in a queue.
func (w *watcher) follow(l *lease.Lease) {
	ws := &w.c.watchers
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if l == nil || l.State != lease.Waiting {
		l = nil
	} else if w.waiter == nil {
		w.isNew = true
		ws.joined.Pull()
	}
	w.waiter = l
}

// wait returns when the lease may have changed, or after limit. Meanwhile it passes on reasons.
func (w *watcher) wait(ctx context.Context, limit time.Duration, tell func(lockengine.Reason)) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for {
		select {
		case reason := <-w.reasons:
			tell(reason)
			continue
		case next := <-w.next:
			if w.onNext != nil {
				w.onNext(next)
			}
			continue
		case <-w.changed:
		case <-timer.C:
		case <-ctx.Done():
		case <-w.c.Tasks.Done():
		}
		return
	}
}

// watch listens for a lease's changes, except those into the ignored states.
func (c *Client) watch(lease string, ignored ...lease.State) *watcher {
	w := &watcher{c: c, lease: lease, ignored: ignored, changed: task.NewTrigger(),
		reasons: make(chan lockengine.Reason, 1), next: make(chan postgres.Next, 1)}
	w.wanted = make(chan struct{})
	w.setWanted = sync.OnceFunc(func() { close(w.wanted) })
	c.watchers.mu.Lock()
	defer c.watchers.mu.Unlock()
	c.watchers.byLease[lease] = append(c.watchers.byLease[lease], w)
	return w
}

// explainWaits works out the reasons of all this process's waiters in one read, and rests in
// proportion to that, so that long queues cannot make it busy. Meanwhile it reads only those of new waiters.
func (c *Client) explainWaits() {
	const gather, every = 50 * time.Millisecond, time.Second
	for due := time.Now(); c.watchers.joined.Wait(c.Tasks, time.Until(due)) && task.Sleep(c.Tasks, gather); {
		began := time.Now()
		all := began.After(due)
		if c.explainOnce(all); all {
			due = time.Now().Add(every + min(20*time.Since(began), 2*every))
		}
	}
}

func (c *Client) explainOnce(all bool) {
	waiting := make(map[*watcher]*lease.Lease)
	var ids []string
	c.watchers.mu.Lock()
	for _, ws := range c.watchers.byLease {
		for _, w := range ws {
			if w.waiter != nil && (all || w.isNew) {
				waiting[w], ids, w.isNew = w.waiter, append(ids, w.lease), false
			}
		}
	}
	c.watchers.mu.Unlock()
	if len(waiting) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(c.Tasks, backend.CallTimeout)
	defer cancel()
	reasons, err := c.DB.Reasons(ctx, ids)
	if err != nil {
		return // Each waiter's own poll reports the outage.
	}
	for w, l := range waiting {
		reason := reasons[l.ID]
		if reason != nil {
			w.unopposedSince = time.Time{}
		} else {
			// Its grant is on the way, which is worth saying only if that is slow.
			if w.unopposedSince.IsZero() {
				w.unopposedSince = time.Now()
			}
			if time.Since(w.unopposedSince) < slowGrant {
				continue
			}
			w.changed.Pull()
			reason = new(Unopposed(l))
		}
		select {
		case <-w.reasons: // Only the latest is worth reading.
		default:
		}
		w.reasons <- *reason
	}
}

func (c *Client) startWatching() {
	c.watchers.byLease, c.watchers.joined = make(map[string][]*watcher), task.NewTrigger()
	c.DB.FollowLeases(func(id string, state lease.State) { c.watchers.wake(state, id) }, c.watchers.tellNext, c.watchers.wakeAll)
	c.Tasks.Go(c.explainWaits)
}
