package holder

import (
	"cmp"
	"context"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/release"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// retryEvery paces a waiter that is held up by something other than its queue.
	retryEvery = 250 * time.Millisecond
	// answerGrace is how far past its limit a request waits for an answer that is
	// merely slow. Even one that tries once must hear from its queue to know.
	answerGrace = 30 * time.Second
	// queueGrace is added for each table, since a request joins their queues one after another.
	queueGrace = 500 * time.Millisecond
)

// waiter takes one lease through its wait.
type waiter struct {
	*watcher
	// catchingUp follows a replica that has returned.
	catchingUp *release.Tracker
	// login, if not nil, is that of a holder in this process that will use sessions.
	login *clickhouse.Login
	early *headStart
}

// await starts from known, if not nil, which must have been read after the waiter was made.
func (w *waiter) await(ctx context.Context, known *lease.Lease, onReason func(lockengine.Reason)) (*lease.Lease, error) {
	var told lockengine.Reason
	tell := func(r lockengine.Reason) {
		if r != told && onReason != nil {
			onReason(r)
		}
		told = r
	}
	var last *lease.Lease
	w.onNext = func(next postgres.Next) { w.beginHeadStart(last, next) }
	for ; ; known = nil {
		l, pause, err := w.step(ctx, known)
		last = cmp.Or(l, last)
		switch {
		case err == nil && !l.IsWaiter():
			return l, l.Err()
		case ctx.Err() != nil:
			return last, ctx.Err()
		case w.c.Tasks.Err() != nil:
			return last, backend.ErrClosed
		case err != nil && lockengine.CodeOf(err) != lockengine.Unavailable:
			return last, err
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
// now. It returns how long to wait for changes before the next step.
func (w *waiter) step(ctx context.Context, known *lease.Lease) (l *lease.Lease, pause time.Duration, err error) {
	c := w.c
	ctx, cancel := context.WithTimeout(ctx, 3*backend.CallTimeout)
	defer cancel()
	if l = known; l == nil {
		l, err = c.DB.Get(ctx, w.lease)
	}
	if err == nil && l.State == lease.Granted {
		l, err = w.start(ctx, l)
	}
	if err != nil || !l.IsWaiter() {
		return l, 0, err
	}
	pause = c.Timing().Heartbeat
	if l.State == lease.Granted {
		// What holds it up is usually a release that takes a moment.
		pause = min(retryEvery, retryEvery/25+l.Now.Sub(l.RequestedAt)/4)
	}
	if !l.Request.NoWait && l.Request.Wait == 0 {
		return l, pause, nil
	}
	if left := l.RequestedAt.Add(l.Request.Wait).Sub(l.Now); left > 0 {
		return l, min(pause, left), nil
	}
	// The queue itself refuses a request that tries once, so a blocker seen here may be on its way out.
	if l.Request.NoWait && l.State == lease.Waiting && l.Now.Sub(l.RequestedAt) < answerGrace {
		return l, min(pause, time.Second), nil
	}
	l, err = c.GiveUp(ctx, l)
	return l, retryEvery, err
}

// Unopposed is the reason of a waiter that nobody in its queue holds up.
func Unopposed(l *lease.Lease) lockengine.Reason {
	if l.Blocked != nil {
		return *l.Blocked
	}
	message := l.Queue().String() + ": free, and about to be granted"
	if l.State == lease.Waiting && l.Now.Sub(l.RequestedAt) > 5*time.Second {
		message += "; if this lasts, check that Temporal and 'tablelock serve' are running"
	}
	return lockengine.Reason{Code: lockengine.Starting, Message: message}
}

// Await waits until a lease is held, and returns it. It calls onReason, if not
// nil, whenever the reason for waiting changes. It rides out outages. If the
// lease ends instead, it returns it with its error. If ctx ends, the lease keeps
// its position, and is returned as last read, or nil, with ctx's error.
func (c *Client) Await(ctx context.Context, id string, onReason func(lockengine.Reason)) (*lease.Lease, error) {
	w := &waiter{watcher: c.watch(id)}
	defer w.close()
	return w.await(ctx, nil, onReason)
}

// GiveUp ends a waiter whose time is up, unless nothing is in its way.
func (c *Client) GiveUp(ctx context.Context, l *lease.Lease) (*lease.Lease, error) {
	if l.Gate.IsFirstClosing(l.Now) {
		return l, nil
	}
	reason, err := c.ReasonOf(ctx, l)
	if err != nil {
		return nil, err
	}
	refusal := lockengine.BusyError(l.Queue(), &reason)
	if reason.Code == lockengine.Starting {
		if l.Now.Sub(l.RequestedAt) < l.Request.Wait+answerGrace+time.Duration(len(l.Queues))*queueGrace {
			return l, nil
		}
		refusal.Code, refusal.Message = lockengine.Unavailable, "gave up: "+reason.Message
	}
	return c.refuse(ctx, l, refusal)
}

// ReasonOf says why a waiter waits.
func (c *Client) ReasonOf(ctx context.Context, l *lease.Lease) (lockengine.Reason, error) {
	if l.State == lease.Waiting {
		reasons, err := c.DB.Reasons(ctx, []string{l.ID})
		if err != nil {
			return lockengine.Reason{}, err
		}
		if reason := reasons[l.ID]; reason != nil {
			return *reason, nil
		}
	}
	return Unopposed(l), nil
}

// AwaitStop waits while a lease waits or holds. If ctx ends first, it returns the lease as last read.
func (c *Client) AwaitStop(ctx context.Context, id string) (*lease.Lease, error) {
	return c.awaitState(ctx, id, func(l *lease.Lease) bool { return l.Outcome != "" })
}

// AwaitEnd waits until a lease's locks have passed on. If ctx ends first, it returns the lease as last read.
func (c *Client) AwaitEnd(ctx context.Context, id string) (*lease.Lease, error) {
	return c.awaitState(ctx, id, func(l *lease.Lease) bool { return l.State == lease.Ended })
}

func (c *Client) awaitState(ctx context.Context, id string, reached func(*lease.Lease) bool) (*lease.Lease, error) {
	w := c.watch(id)
	defer w.close()
	for {
		// The last read comes after ctx has ended, so that the answer is current.
		read, cancel := context.WithTimeout(context.WithoutCancel(ctx), backend.CallTimeout)
		l, err := c.DB.Get(read, id)
		cancel()
		if err == nil && reached(l) || ctx.Err() != nil || c.Tasks.Err() != nil || err != nil && lockengine.CodeOf(err) != lockengine.Unavailable {
			return l, err
		}
		w.wait(ctx, min(c.Timing().Heartbeat, 2*time.Second), nil)
	}
}
