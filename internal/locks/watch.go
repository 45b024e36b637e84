package locks

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

// watchers are the goroutines of this process that wait for news of a lease.
// News only says "read it again": the row is the truth, and each of them also polls.
type watchers struct {
	mu      sync.Mutex
	byLease map[string][]*watcher
	joined  nudge
}

type watcher struct {
	m       *Manager
	lease   string
	ignored []store.State
	changed nudge
	reasons chan lockengine.Reason
	// likely has the latest news of a batch that will probably grant the lease. wait passes it to onLikely, if that is set.
	likely   chan store.News
	onLikely func(store.News)
	// waiter is the lease as last read, while it is in a line. The watchers' mutex guards it.
	waiter *store.Lease
	// unopposedSince belongs to explainWaits.
	unopposedSince time.Time
}

const slowGrant = 2 * time.Second

func (m *Manager) startWatching() {
	m.watchers.byLease, m.watchers.joined = make(map[string][]*watcher), newNudge()
	m.store.FollowLeases(m.watchers.tell, m.watchers.wakeAll)
	m.background(m.explainWaits)
}

func (ws *watchers) tell(news store.News) {
	if news.Likely == 0 {
		ws.wake(news.State, news.Lease)
		return
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, w := range ws.byLease[news.Lease] {
		replace(w.likely, news)
	}
}

// replace leaves value in a channel of one. Its senders must take turns.
func replace[T any](c chan T, value T) {
	select {
	case <-c:
	default:
	}
	c <- value
}

// wake tells the leases' watchers that they are in that state, or "" if it is not known.
func (ws *watchers) wake(state store.State, leases ...string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, id := range leases {
		for _, w := range ws.byLease[id] {
			if !slices.Contains(w.ignored, state) {
				w.changed.send()
			}
		}
	}
}

func (ws *watchers) wakeAll() {
	ws.mu.Lock()
	leases := slices.Collect(maps.Keys(ws.byLease))
	ws.mu.Unlock()
	ws.wake("", leases...)
}

// watch listens for a lease's changes, except those into the ignored states.
func (m *Manager) watch(lease string, ignored ...store.State) *watcher {
	w := &watcher{m: m, lease: lease, ignored: ignored, changed: newNudge(),
		reasons: make(chan lockengine.Reason, 1), likely: make(chan store.News, 1)}
	m.watchers.mu.Lock()
	defer m.watchers.mu.Unlock()
	m.watchers.byLease[lease] = append(m.watchers.byLease[lease], w)
	return w
}

func (w *watcher) close() {
	ws := &w.m.watchers
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byLease[w.lease] = slices.DeleteFunc(ws.byLease[w.lease], func(o *watcher) bool { return o == w }); len(ws.byLease[w.lease]) == 0 {
		delete(ws.byLease, w.lease)
	}
}

// follow asks for the reasons of l, for as long as it is in a line.
func (w *watcher) follow(l *store.Lease) {
	ws := &w.m.watchers
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if l == nil || l.State != store.Waiting {
		l = nil
	} else if w.waiter == nil {
		ws.joined.send()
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
		case news := <-w.likely:
			if w.onLikely != nil {
				w.onLikely(news)
			}
			continue
		case <-w.changed:
		case <-timer.C:
		case <-ctx.Done():
		case <-w.m.ctx.Done():
		}
		return
	}
}

// explainWaits works out the reasons of all this process's waiters in one read.
// It rests in proportion to that read, so that long lines cannot make it busy.
func (m *Manager) explainWaits() {
	const firstAfter, every = 50 * time.Millisecond, time.Second
	for rest := firstAfter; sleep(m.ctx, every, m.watchers.joined) && sleep(m.ctx, rest, nil); {
		began := time.Now()
		m.explainOnce()
		rest = min(max(firstAfter, 20*time.Since(began)), 2*every)
	}
}

func (m *Manager) explainOnce() {
	waiting := make(map[*watcher]*store.Lease)
	keys := make(map[lockengine.LineKey]bool)
	m.watchers.mu.Lock()
	for _, ws := range m.watchers.byLease {
		for _, w := range ws {
			if w.waiter == nil {
				continue
			}
			// It moves from line to line without news, so any still ahead may be the one.
			waiting[w] = w.waiter
			for _, key := range w.waiter.Lines {
				keys[key] = true
			}
		}
	}
	m.watchers.mu.Unlock()
	if len(waiting) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, callTimeout)
	defer cancel()
	lines, err := m.store.Lines(ctx, slices.Collect(maps.Keys(keys)))
	if err != nil {
		return // Each waiter's own poll reports the outage.
	}
	places := placesIn(lines)
	for w, l := range waiting {
		reason := places[l.ID].reason()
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
			w.changed.send()
			reason = new(unopposed(l))
		}
		replace(w.reasons, *reason)
	}
}

// place is where in its line a lease waits. The zero value is nowhere.
type place struct {
	line  *lockengine.Line
	index int
}

func (p place) reason() *lockengine.Reason {
	if p.line == nil {
		return nil
	}
	return p.line.Reason(p.index)
}

func placesIn(lines []*lockengine.Line) map[string]place {
	places := make(map[string]place)
	for _, line := range lines {
		for i, w := range line.Waiters {
			places[w.Lease] = place{line, i}
		}
	}
	return places
}
