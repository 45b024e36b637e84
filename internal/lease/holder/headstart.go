package holder

import (
	"context"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

// headStart is what the next holder does while Temporal decides the batch that should
// grant it: it checks for views and mutations, and opens a session.
//
// Those checks count only if that very batch grants the lease. A numbered batch cannot
// change, and a holder's release enters one only once the holder is fenced and quiet. So
// everyone whom the lease waited for in its queues had finished before the checks began.
type headStart struct {
	batch     int64
	resources []lockengine.Resource
	began     time.Time
	checks    startChecks
	claimed   bool

	// sessions has one session or none, and may be read once opened is closed.
	sessions []lease.Session
	opened   chan struct{}
}

// headStartLasts bounds what a slow Temporal could hide of the work of those who take no lock.
const headStartLasts = 250 * time.Millisecond

// beginHeadStart takes the waiter's lease as last read, which may be nil.
func (w *waiter) beginHeadStart(l *lease.Lease, next postgres.Next) {
	// A schema change waits even for mutations that took no lock, so it checks as late as it can.
	// An append waits for holders at a gate, which it reaches only after its grant.
	if l == nil || l.State != lease.Waiting || len(l.Tables(lease.IsChange)) > 0 || l.Appends() {
		return
	}
	w.endHeadStart(nil)
	c, login := w.c, w.login
	checks := c.beginChecks(l, next.Unmutated && len(l.Queues) == 1)
	h := &headStart{batch: next.Batch, resources: l.Resources, began: time.Now(), checks: checks, opened: make(chan struct{})}
	open := func() {
		defer close(h.opened)
		// After a failure the holder's first statement tries again, and reports it.
		if s, err := session.Open(c.Tasks, c.ClickHouse(), *login, l.ID); err == nil && s.Identity == login.Identity {
			h.sessions = []lease.Session{s}
		}
	}
	if w.early = h; login == nil || !c.Tasks.Go(open) {
		close(h.opened)
	}
}

// claim reports whether the head start, which may be nil, was for this grant. It does
// so only once, since whatever keeps a lease from starting can change what was checked.
func (h *headStart) claim(granted *lease.Lease) bool {
	if h == nil || h.claimed {
		return false
	}
	h.claimed = true
	return h.batch == granted.Batch && time.Since(h.began) <= headStartLasts && slices.Equal(h.resources, granted.Resources)
}

// awaitSessions returns none if ctx ends first.
func (h *headStart) awaitSessions(ctx context.Context) []lease.Session {
	select {
	case <-h.opened:
		return h.sessions
	case <-ctx.Done():
		return nil
	}
}

// endHeadStart returns its session if the lease, which may be nil, has recorded it. Otherwise it closes it.
func (w *waiter) endHeadStart(l *lease.Lease) (recorded []lease.Session, opened time.Time) {
	c, h := w.c, w.early
	if w.early = nil; h == nil {
		return nil, time.Time{}
	}
	select {
	case <-h.opened:
		if l != nil && slices.Equal(l.Sessions, h.sessions) {
			return h.sessions, h.began
		}
	default:
	}
	c.Tasks.Go(func() {
		for _, s := range h.awaitSessions(c.Tasks) {
			_ = session.Close(c.Tasks, c.ClickHouse(), s) // Nobody will use it, and it times out otherwise.
		}
	})
	return nil, time.Time{}
}
