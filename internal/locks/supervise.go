package locks

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/internal/wire"
	"github.com/tablelock/tablelock/lockengine"
)

// Supervise does what no holder can do for itself, until ctx ends: it resends
// signals, takes over dead holders, finishes slow releases and breaks deadlocks.
// Any number of servers may run it at once. The process must have a Config, and
// run the lock worker too.
func (m *Manager) Supervise(ctx context.Context) {
	heartbeat := m.Timing().Heartbeat
	tick := min(heartbeat, 500*time.Millisecond)
	health := newHealth(m.Timing().StaleAfter)
	var chores sync.WaitGroup
	every := func(d time.Duration, early nudge, name string, chore func(context.Context) error) {
		chores.Go(func() { m.repeat(ctx, d, early, name, chore) })
	}
	every(tick, nil, "resend signals", m.resend)
	every(drainEvery, nil, "find unfinished releases", m.adoptReleases)
	every(tick, nil, "take over stale holders", func(ctx context.Context) error { return m.reap(ctx, health) })
	every(min(heartbeat, 2*time.Second), nil, "reach Temporal and ClickHouse", func(ctx context.Context) error { return m.probe(ctx, health) })
	every(heartbeat, nil, "check workflows that hold locks", m.endClosedRuns)
	every(tick, m.untold, "tell workflows of ended leases", m.tell)
	every(tick, nil, "look for deadlocks", m.untangle)
	every(time.Second, nil, "restart merges", m.restartMerges)
	every(heartbeat, m.discovery.wanted, "share settings", m.refreshSettings)
	every(heartbeat, nil, "notice replicas that have returned", m.noticeReturns)
	every(10*time.Minute, nil, "prune history", m.prune)
	chores.Wait()
}

// IsServer reports whether this process runs Supervise and the lock worker.
func (m *Manager) IsServer() bool { return m.config != nil }

// repeat runs a chore until ctx ends, and logs when it starts and stops failing.
func (m *Manager) repeat(ctx context.Context, every time.Duration, early nudge, name string, chore func(context.Context) error) {
	for failing := false; ; {
		run, cancel := context.WithTimeout(ctx, 6*callTimeout)
		err := chore(run)
		cancel()
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && !failing:
			m.log.Warn("cannot "+name, zap.Error(err))
		case err == nil && failing:
			m.log.Info("can " + name + " again")
		}
		failing = err != nil
		sleep(ctx, every, early)
	}
}

func (m *Manager) resend(ctx context.Context) error {
	late, untaken, err := m.store.Overdue(ctx, time.Second)
	for _, line := range untaken {
		m.send(store.Outgoing{Line: line})
	}
	var signals errgroup.Group
	signals.SetLimit(8)
	for _, line := range late {
		signals.Go(func() error {
			m.signal(line, wire.Batch{})
			return nil
		})
	}
	return errors.Join(err, signals.Wait())
}

func (m *Manager) adoptReleases(ctx context.Context) error {
	ids, err := m.store.Abandoned(ctx, 500*time.Millisecond)
	m.drainer.add(ids...)
	return err
}

// untangle breaks every cycle of waits. One server at a time does, or two could
// each fail a different request of one cycle.
func (m *Manager) untangle(ctx context.Context) error {
	if possible, err := m.store.HasNestedWaiter(ctx); !possible {
		return err
	}
	return m.store.Exclusively(ctx, "deadlocks", func() error {
		// A remedy that no longer applies changes nothing, and the next tick looks afresh.
		for range 100 {
			snap, err := m.store.Snapshot(ctx, "")
			if err != nil {
				return err
			}
			leases := make(map[string]*store.Lease)
			var nested []lockengine.Nested
			for _, l := range snap.Leases {
				if l.State == store.Waiting && l.Parent() != "" {
					leases[l.ID], nested = l, append(nested, lockengine.Nested{Lease: l.ID, Claims: lockengine.Claims(l.Resources)})
				}
			}
			remedy := lockengine.Untangle(snap.Lines, nested)
			if remedy == nil {
				return nil
			}
			if err := m.apply(ctx, remedy, leases[remedy.Lease]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (m *Manager) apply(ctx context.Context, remedy *lockengine.Remedy, l *store.Lease) error {
	if remedy.Move != nil {
		m.logOf(l).Info("moving a nested request ahead to break a cycle of waits")
		return m.store.Move(ctx, remedy.Line, *remedy.Move)
	}
	m.logOf(l).Warn("deadlock", zap.Error(remedy.Failure))
	_, err := m.store.Stop(ctx, l.ID, store.Ending{
		Outcome: store.Refused, Error: remedy.Failure, If: func(l *store.Lease) bool { return l.State == store.Waiting },
		Audit: &store.AuditRecord{Actor: store.System, Action: actionDeadlock, Target: l.ID, Outcome: string(lockengine.Deadlock), Detail: remedy.Failure.Message},
	})
	return err
}

func (m *Manager) prune(ctx context.Context) error {
	for {
		if more, err := m.store.Prune(ctx, m.config.Retention.History, m.config.Retention.Audit); !more {
			return err
		}
	}
}
