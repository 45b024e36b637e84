package locks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/guard"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

// Holding is a lease held by this process.
type Holding struct {
	// Lease is as it was when granted.
	*store.Lease
	// Transport sends HTTP requests to ClickHouse, tagged and fenced.
	Transport *clickhouse.Fence
	// Conn is a clickhouse-go connection over Transport.
	Conn driver.Conn
}

// ErrHandedOver makes Hold leave its lease held. Work returns it when it has
// no statement in flight, and another process is to ask again with the same id.
var ErrHandedOver = errors.New("the work was left for another process to continue")

// Hold asks, waits, runs work and releases, however work ends. work's context
// ends, with the cause, when the lease is lost or aborted, and Hold returns that
// cause. But work that succeeds stays a success if it was only cut off from
// PostgreSQL: its statements all ran under the lock, and must not run twice.
//
// Hold returns when the locks have passed on, or after Linger if ClickHouse is
// not quiet by then. The release goes on without the caller.
func (m *Manager) Hold(ctx context.Context, a Ask, onReason func(lockengine.Reason), work func(context.Context, *Holding) error) (err error) {
	a.ID = cmp.Or(a.ID, uuid.NewString())
	w := m.newWaiter(a.ID)
	defer w.close()
	// Watching starts before the grant, so that no abort can slip in between.
	news := m.watch(a.ID, store.Granted)
	defer news.close()
	l, sent, err := m.askPatiently(ctx, a, onReason)
	if err != nil {
		return err
	}
	stopRenewing := m.keeper.keep(l, sent)
	// The outcome stands unless work returns, so a panic releases as a failure.
	ending := store.Ending{Outcome: store.Failed, Error: lockengine.Errorf(lockengine.Failed, "the step panicked")}
	handedOver := false
	defer func() {
		if stopRenewing(); handedOver {
			return
		}
		if overruled := m.leave(ctx, l, ending); overruled != nil {
			err = overruled
		}
	}()
	options, err := m.fenceOptions(ctx, l)
	if options.Spare != nil {
		// If it cannot be closed here, it was either recorded, and the release closes it, or nothing can use it.
		defer m.background(func() { _ = options.Spare.Discard(m.ctx) })
	}
	held := l
	if err == nil {
		w.spare = options.Spare
		held, err = w.await(ctx, l, onReason)
	}
	w.close()
	if err != nil {
		ending = store.Ending{Outcome: store.Cancelled}
		return err
	}
	g := m.keeper.guard(l.ID)
	defer g.Stop(lockengine.Errorf(lockengine.LeaseLost, "the lease %s has been released, so its connection can no longer be used", l.ID))
	options.Guard, options.Recorded = g, held.Sessions
	err = m.work(ctx, held, options, news, work)
	switch lost, isLost := errors.AsType[*lockengine.Error](g.Err()); {
	case errors.Is(err, ErrHandedOver):
		handedOver = true
	case err == nil:
		ending = store.Ending{Outcome: store.Done}
	case isLost:
		ending, err = store.Ending{Outcome: store.Lost, Error: lost}, lost
	case ctx.Err() != nil:
		ending = store.Ending{Outcome: store.Cancelled}
	default:
		ending.Error = lockengine.Errorf(lockengine.Failed, "%.1000s", err)
	}
	return err
}

// askPatiently rides out a short outage, and returns when the successful try was sent.
func (m *Manager) askPatiently(ctx context.Context, a Ask, onReason func(lockengine.Reason)) (*store.Lease, time.Time, error) {
	patience := cmp.Or(a.Request.Wait, m.Timing().StaleAfter)
	for began := time.Now(); ; {
		sent := time.Now()
		// A cancelled call could commit unseen, and leave a request that nobody withdraws.
		call, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
		l, err := m.Ask(call, a)
		cancel()
		if lockengine.CodeOf(err) != lockengine.Unavailable || a.Request.NoWait || time.Since(began) > patience {
			return l, sent, err
		}
		if onReason != nil {
			onReason(lockengine.Reason{Code: lockengine.Starting, Message: err.Error()})
		}
		if !sleep(ctx, retryEvery, nil) {
			return nil, sent, ctx.Err()
		}
	}
}

// fenceOptions lacks only the guard, which comes with the grant.
func (m *Manager) fenceOptions(ctx context.Context, l *store.Lease) (clickhouse.FenceOptions, error) {
	login, err := m.warehouse.Login(ctx)
	options := clickhouse.FenceOptions{Account: m.ClickHouse(), Login: login, Lease: l.ID}
	options.RecordEffects = func(ctx context.Context, e clickhouse.Effects) error {
		return throughOutage(ctx, func() error { return m.store.AddEffects(ctx, l, e) })
	}
	if err == nil && l.Fence == config.FenceSession {
		options.Record = func(ctx context.Context, s clickhouse.Session) error {
			return throughOutage(ctx, func() error { return m.store.AddSession(ctx, l.ID, s) })
		}
		options.Spare = options.Account.OpenSpare(m.ctx, login, l.ID)
	}
	return options, err
}

func (m *Manager) work(ctx context.Context, l *store.Lease, options clickhouse.FenceOptions, news *watcher, work func(context.Context, *Holding) error) error {
	g := options.Guard
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(g.Context(), func() { cancel(context.Cause(g.Context())) })()
	ended, stopWatching := context.WithCancel(g.Context())
	defer stopWatching()
	m.background(func() { m.stopWhenEnded(ended, news, g) })

	err := g.Err()
	if err != nil {
		return err
	}
	h := &Holding{Lease: l, Transport: clickhouse.NewFence(options)}
	h.Transport.Inherit(l.Effects)
	if h.Conn, err = h.Transport.Open(); err != nil {
		return fmt.Errorf("opening the lease's connection: %w", err)
	}
	defer func() { _ = h.Conn.Close() }()
	m.logOf(l).Debug("holding")
	return work(ctx, h)
}

// stopWhenEnded stops the guard if the lease is ended from outside. The keeper
// wakes it too, when a renewal is refused.
func (m *Manager) stopWhenEnded(ctx context.Context, w *watcher, g *guard.Guard) {
	for w.wait(ctx, time.Hour, nil); ctx.Err() == nil && m.ctx.Err() == nil; w.wait(ctx, time.Hour, nil) {
		if l, err := m.store.Get(m.ctx, w.lease); err == nil && l.Err() != nil {
			g.Stop(l.Err())
		}
	}
}

// throughOutage repeats a write while PostgreSQL is down, for as long as the statement's context lasts.
func throughOutage(ctx context.Context, write func() error) error {
	for {
		if err := write(); lockengine.CodeOf(err) != lockengine.Unavailable || !sleep(ctx, retryEvery, nil) {
			return err
		}
	}
}
