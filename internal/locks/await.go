package locks

import (
	"context"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// retryEvery paces a waiter that is held up by something other than its line.
	retryEvery = 250 * time.Millisecond
	// answerGrace is how far past its limit a request waits for an answer that is
	// merely slow. Even one that tries once must hear from its line to know.
	answerGrace = 30 * time.Second
	// lineGrace is added for each table, since a request joins their lines one after another.
	lineGrace = 500 * time.Millisecond
)

// Await waits until a lease is held, and returns it. It calls onReason, if not
// nil, whenever the reason for waiting changes. It rides out outages. If the
// lease ends instead, it returns it with its error. If ctx ends, the lease keeps
// its place, and is returned as last read, or nil, with ctx's error.
func (m *Manager) Await(ctx context.Context, id string, onReason func(lockengine.Reason)) (*store.Lease, error) {
	w := m.newWaiter(id)
	defer w.close()
	return w.await(ctx, nil, onReason)
}

// waiter takes one lease through its wait.
type waiter struct {
	*watcher
	// last is the lease as last read.
	last *store.Lease
	// early is a look that began while its grant was on the way.
	early *earlyLook
	// spare, if not nil, is recorded when it is admitted.
	spare *clickhouse.Spare
	// catchingUp follows a replica that has returned.
	catchingUp *clickhouse.Delivery
}

func (m *Manager) newWaiter(id string) *waiter {
	w := &waiter{watcher: m.watch(id)}
	w.onLikely = w.prepare
	return w
}

// await starts from known, if not nil, which must have been read after the waiter was made.
func (w *waiter) await(ctx context.Context, known *store.Lease, onReason func(lockengine.Reason)) (*store.Lease, error) {
	var told lockengine.Reason
	tell := func(r lockengine.Reason) {
		if r != told && onReason != nil {
			onReason(r)
		}
		told = r
	}
	for ; ; known = nil {
		l, pause, err := w.step(ctx, known)
		if l != nil {
			w.last = l
		}
		switch {
		case err == nil && !l.IsWaiter():
			return l, l.Err()
		case ctx.Err() != nil:
			return w.last, ctx.Err()
		case w.m.ctx.Err() != nil:
			return w.last, errClosed
		case err != nil && lockengine.CodeOf(err) != lockengine.Unavailable:
			return w.last, err
		case err != nil:
			pause = retryEvery
			tell(lockengine.Reason{Code: lockengine.Starting, Message: err.Error()})
		case l.Blocked != nil:
			tell(*l.Blocked)
		}
		w.follow(l)
		w.wait(ctx, pause, tell)
	}
}

// step reads the lease, unless it is known, and moves it on as far as it can go
// now. It returns how long to wait for news before the next step.
func (w *waiter) step(ctx context.Context, known *store.Lease) (l *store.Lease, pause time.Duration, err error) {
	m := w.m
	ctx, cancel := context.WithTimeout(ctx, 3*callTimeout)
	defer cancel()
	if l = known; l == nil {
		l, err = m.store.Get(ctx, w.lease)
	}
	if err == nil && l.State == store.Granted {
		l, err = w.admit(ctx, l)
	}
	if err != nil || !l.IsWaiter() {
		return l, 0, err
	}
	pause = m.Timing().Heartbeat
	if l.State == store.Granted {
		// What holds it up is usually a release that takes a moment.
		pause = min(retryEvery, retryEvery/25+l.Now.Sub(l.AskedAt)/4)
	}
	if !l.Request.NoWait && l.Request.Wait == 0 {
		return l, pause, nil
	}
	if left := l.AskedAt.Add(l.Request.Wait).Sub(l.Now); left > 0 {
		return l, min(pause, left), nil
	}
	// The line itself refuses a request that tries once, so a blocker seen here may be on its way out.
	if l.Request.NoWait && l.State == store.Waiting && l.Now.Sub(l.AskedAt) < answerGrace {
		return l, min(pause, time.Second), nil
	}
	l, err = m.giveUp(ctx, l)
	return l, retryEvery, err
}

// giveUp ends a waiter whose time is up, unless nothing is in its way.
func (m *Manager) giveUp(ctx context.Context, l *store.Lease) (*store.Lease, error) {
	reason, err := m.ReasonOf(ctx, l)
	if err != nil {
		return nil, err
	}
	refusal := lockengine.BusyError(l.Line(), &reason)
	if reason.Code == lockengine.Starting {
		if l.Now.Sub(l.AskedAt) < l.Request.Wait+answerGrace+time.Duration(len(l.Lines))*lineGrace {
			return l, nil
		}
		refusal.Code, refusal.Message = lockengine.Unavailable, "gave up: "+reason.Message
	}
	return m.refuse(ctx, l, refusal)
}

// ReasonOf says why a waiter waits.
func (m *Manager) ReasonOf(ctx context.Context, l *store.Lease) (lockengine.Reason, error) {
	if l.State == store.Waiting {
		lines, err := m.store.Lines(ctx, []lockengine.LineKey{l.Line()})
		if err != nil {
			return lockengine.Reason{}, err
		}
		for i, w := range lines[0].Waiters {
			if w.Lease != l.ID {
				continue
			}
			if reason := lines[0].Reason(i); reason != nil {
				return *reason, nil
			}
		}
	}
	return unopposed(l), nil
}

// unopposed is the reason of a waiter that nobody in its line holds up.
func unopposed(l *store.Lease) lockengine.Reason {
	if l.Blocked != nil {
		return *l.Blocked
	}
	message := l.Line().String() + ": free, and about to be granted"
	if l.State == store.Waiting && l.Now.Sub(l.AskedAt) > 5*time.Second {
		message += "; if this lasts, check that Temporal and 'tablelock serve' are running"
	}
	return lockengine.Reason{Code: lockengine.Starting, Message: message}
}

// AwaitStop waits while a lease waits or holds. If ctx ends first, it returns the lease as last read.
func (m *Manager) AwaitStop(ctx context.Context, id string) (*store.Lease, error) {
	return m.awaitState(ctx, id, func(l *store.Lease) bool { return l.Outcome != "" })
}

// AwaitEnd waits until a lease's locks have passed on. If ctx ends first, it returns the lease as last read.
func (m *Manager) AwaitEnd(ctx context.Context, id string) (*store.Lease, error) {
	return m.awaitState(ctx, id, func(l *store.Lease) bool { return l.State == store.Ended })
}

func (m *Manager) awaitState(ctx context.Context, id string, reached func(*store.Lease) bool) (*store.Lease, error) {
	w := m.watch(id)
	defer w.close()
	for {
		// The last read comes after ctx has ended, so that the answer is current.
		read, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
		l, err := m.store.Get(read, id)
		cancel()
		if err == nil && reached(l) || ctx.Err() != nil || m.ctx.Err() != nil || err != nil && lockengine.CodeOf(err) != lockengine.Unavailable {
			return l, err
		}
		w.wait(ctx, min(m.Timing().Heartbeat, 2*time.Second), nil)
	}
}
