package locker

import (
	"context"
	"sync"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/lockengine"
)

// hold is one lease of this process, from its request to its release. Statements join it while
// they wait or run. It is released, or its request withdrawn, when it is closed and the last has left.
type hold struct {
	// Holding and guard are set when granted is closed, and err when ended is.
	*holder.Holding
	guard          *lease.Guard
	err            error
	granted, ended chan struct{}
	release        context.CancelFunc

	// idle are the proxy's own HTTP sessions that are recorded in the lease, and not in use.
	idle idleSessions

	mu         sync.Mutex
	statements int
	closed     bool
	reason     *lockengine.Reason
	// clients are the clients' HTTP sessions that are recorded in the lease.
	clients map[lease.Session]bool
	// unsure means that a request may still be on its way, and nobody is left to find out.
	unsure bool
}

// start requests a lease, which the caller has joined.
func (l *Locker) start(r holder.Request) *hold {
	h := &hold{granted: make(chan struct{}), ended: make(chan struct{}), statements: 1, clients: make(map[lease.Session]bool)}
	// Not the locker's context: even at Close, a lease outlasts its statements.
	var done context.Context
	done, h.release = context.WithCancel(context.Background())
	started := l.tasks.Go(func() {
		defer context.AfterFunc(l.tasks, h.close)()
		h.err = l.holder.Hold(done, r, h.setReason, func(_ context.Context, holding *holder.Holding) error {
			h.Holding, h.guard = holding, holding.Transport.Guard
			close(h.granted)
			defer context.AfterFunc(h.guard.Context(), h.close)()
			<-done.Done()
			return h.outcome()
		})
		h.close()
		if h.err == nil {
			l.spares.adopt(&h.idle)
		}
		close(h.ended)
	})
	if !started {
		h.err = errClosed
		close(h.ended)
	}
	return h
}

func (h *hold) outcome() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.unsure {
		// Without an acknowledgement the lease turns stale, and its takeover closes the sessions.
		return holder.ErrHandedOver
	}
	return h.guard.Err()
}

func (h *hold) setUnsure() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unsure = true
}

func (h *hold) setReason(r lockengine.Reason) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reason = &r
}

func (h *hold) lastReason() *lockengine.Reason {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.reason
}

func (h *hold) isGranted() bool {
	select {
	case <-h.granted:
		return true
	default:
		return false
	}
}

// join adds a statement, unless the hold is closed.
func (h *hold) join() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.closed {
		h.statements++
	}
	return !h.closed
}

// extend keeps a hold that the caller has joined until one more leave, even if it is closed.
func (h *hold) extend() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.statements++
}

// leave also withdraws a request for which nobody waits any more.
func (h *hold) leave() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.statements--; h.statements == 0 && (h.closed || !h.isGranted()) {
		h.closed = true
		h.release()
	}
}

// close admits no more statements.
func (h *hold) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed = true; h.statements == 0 {
		h.release()
	}
}

// awaitEnd waits a limited time for the locks to pass on.
func (h *hold) awaitEnd(limit time.Duration) {
	select {
	case <-h.ended:
	case <-time.After(limit):
	}
}

// closeIfUnused closes the hold unless a statement is using it.
func (h *hold) closeIfUnused() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.statements == 0 {
		h.closed = true
		h.release()
	}
}
