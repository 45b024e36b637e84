package holder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// Holding is a lease held by this process.
type Holding struct {
	// Lease is as it was when granted.
	*lease.Lease
	// Transport sends HTTP requests to ClickHouse, tagged and fenced.
	Transport *session.Fence
	// Conn is a clickhouse-go connection over Transport.
	Conn driver.Conn

	wanted <-chan struct{}
}

// Wanted is closed once a request for a whole table waits for this append to end.
func (h *Holding) Wanted() <-chan struct{} { return h.wanted }

// ErrHandedOver makes Hold leave its lease held. Work returns it when it has
// no statement in flight, and another process is to ask again with the same id.
var ErrHandedOver = errors.New("the work was left for another process to continue")

// Hold asks, waits, runs work and releases, however work ends. work's context
// ends, with the cause, when the lease is lost or aborted, and Hold returns that
// cause. But work that succeeds stays a success if it was only cut off from
// PostgreSQL: its statements all ran under the lock, and must not run twice.
//
// Hold returns when the locks have passed on, or after release.HolderWait if ClickHouse is
// not quiet by then. The release goes on without the caller.
func (c *Client) Hold(ctx context.Context, r Request, onReason func(lockengine.Reason), work func(context.Context, *Holding) error) (err error) {
	r.ID = cmp.Or(r.ID, uuid.NewString())
	w := &waiter{watcher: c.watch(r.ID)}
	defer w.close()
	// Watching starts before the grant, so that no abort can slip in between.
	changes := c.watch(r.ID, lease.Granted)
	defer changes.close()
	l, sent, err := c.requestThroughOutage(ctx, r, onReason)
	if err != nil {
		return err
	}
	stopRenewing := c.renewer.keep(l, sent)
	// The outcome stands unless work returns, so a panic releases as a failure.
	ending := postgres.Ending{Outcome: lease.Failed, Error: lockengine.Errorf(lockengine.Failed, "the step panicked")}
	handedOver := false
	defer func() {
		if stopRenewing(); handedOver {
			return
		}
		if overruled := c.leave(ctx, l, ending); overruled != nil {
			err = overruled
		}
	}()
	options, err := c.fenceOptions(ctx, l)
	held := l
	if err == nil {
		if options.Record != nil {
			w.login = new(options.Login)
		}
		held, err = w.await(ctx, l, onReason)
		options.Recorded, options.OpenedAt = w.endHeadStart(held)
	}
	w.close()
	if err != nil {
		ending = postgres.Ending{Outcome: lease.Cancelled}
		return err
	}
	g := c.renewer.guard(l.ID)
	defer g.Stop(lockengine.Errorf(lockengine.LeaseLost, "the lease %s has been released, so its connection can no longer be used", l.ID))
	options.Guard = g
	err = c.work(ctx, held, options, changes, work)
	switch lost, isLost := errors.AsType[*lockengine.Error](g.Err()); {
	case errors.Is(err, ErrHandedOver):
		handedOver = true
	case err == nil:
		ending = postgres.Ending{Outcome: lease.Done}
	case isLost:
		ending, err = postgres.Ending{Outcome: lease.Lost, Error: lost}, lost
	case ctx.Err() != nil:
		ending = postgres.Ending{Outcome: lease.Cancelled}
	default:
		ending.Error = lockengine.Errorf(lockengine.Failed, "%.1000s", err)
	}
	return err
}

// requestThroughOutage rides out a short outage, and returns when the successful try was sent.
func (c *Client) requestThroughOutage(ctx context.Context, r Request, onReason func(lockengine.Reason)) (l *lease.Lease, sent time.Time, err error) {
	patience, began := cmp.Or(r.Request.Wait, c.Timing().StaleAfter), time.Now()
	again := func(err error) bool {
		retry := errors.Is(err, lockengine.Unavailable) && !r.Request.NoWait && time.Since(began) <= patience
		if retry && onReason != nil {
			onReason(lockengine.Reason{Code: lockengine.Starting, Message: err.Error()})
		}
		return retry
	}
	err = task.Retry(ctx, retryEvery, again, func() (err error) {
		// A cancelled call could commit unseen, and leave a request that nobody withdraws.
		call, cancel := context.WithTimeout(context.WithoutCancel(ctx), backend.CallTimeout)
		defer cancel()
		sent = time.Now()
		l, err = c.Request(call, r)
		return err
	})
	if errors.Is(err, lockengine.Unavailable) {
		err = cmp.Or(ctx.Err(), err)
	}
	return l, sent, err
}

// fenceOptions describes a lease's fence, but for its guard, which comes with the grant.
func (c *Client) fenceOptions(ctx context.Context, l *lease.Lease) (session.FenceOptions, error) {
	login, err := c.Warehouse.Login(ctx)
	options := session.FenceOptions{Account: c.ClickHouse(), Login: login, Lease: l.ID}
	options.RecordEffects = func(ctx context.Context, e lease.Effects) error {
		return task.ThroughOutage(ctx, func() error { return c.DB.AddEffects(ctx, l, e) })
	}
	options.Deleted = func(ctx context.Context) (bool, error) { return c.DB.Deleted(ctx, l) }
	if l.Fence == config.FenceSession {
		options.Record = func(ctx context.Context, s lease.Session) error {
			return task.ThroughOutage(ctx, func() error { return c.DB.AddSession(ctx, l.ID, s) })
		}
	}
	return options, err
}

func (c *Client) work(ctx context.Context, l *lease.Lease, options session.FenceOptions, changes *watcher, work func(context.Context, *Holding) error) error {
	g := options.Guard
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(g.Context(), func() { cancel(context.Cause(g.Context())) })()
	ended, stopWatching := context.WithCancel(g.Context())
	defer stopWatching()
	c.Tasks.Go(func() { c.stopWhenEnded(ended, changes, g) })

	err := g.Err()
	if err != nil {
		return err
	}
	h := &Holding{Lease: l, Transport: session.NewFence(options), wanted: changes.wanted}
	h.Transport.Inherit(l.Effects)
	if h.Conn, err = h.Transport.Open(); err != nil {
		return fmt.Errorf("opening the lease's connection: %w", err)
	}
	defer func() { _ = h.Conn.Close() }()
	c.LogOf(l).Debug("holding")
	return work(ctx, h)
}

// stopWhenEnded stops the guard if the lease is ended from outside. The renewer
// wakes it too, when a renewal is refused.
func (c *Client) stopWhenEnded(ctx context.Context, w *watcher, g *lease.Guard) {
	for w.wait(ctx, time.Hour, nil); ctx.Err() == nil && c.Tasks.Err() == nil; w.wait(ctx, time.Hour, nil) {
		if l, err := c.DB.Get(c.Tasks, w.lease); err == nil && l.Err() != nil {
			g.Stop(l.Err())
		}
	}
}
