package locks

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/reach"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

// health knows for how long this server has had all its services. A holder's
// silence counts only for that long: during an outage, of this server too, it
// may have had no way to report.
type health struct {
	mu sync.Mutex
	// gap is the longest pause between two reports that is not itself an outage.
	gap         time.Duration
	since, last time.Time
	probeFailed bool
}

func newHealth(gap time.Duration) *health { return &health{gap: gap} }

// report records one try at PostgreSQL, and returns for how long all has been well.
func (h *health) report(err error) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	if err != nil || h.probeFailed || now.Sub(h.last) > h.gap {
		h.since = now
	}
	h.last = now
	return now.Sub(h.since)
}

func (m *Manager) probe(ctx context.Context, h *health) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout/2)
	defer cancel()
	temporalErr := reach.TemporalAnswers(ctx, m.temporal)
	_, clickHouseErr := m.warehouse.Identify(ctx)
	err := errors.Join(temporalErr, clickHouseErr)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.probeFailed = err != nil
	return err
}

// reap takes over dead holders, removes dead waiters, and gives up for waiters
// whose time has run out while nobody was asking after them.
func (m *Manager) reap(ctx context.Context, h *health) error {
	silent, err := m.store.Silent(ctx, 2*time.Second)
	healthyFor := h.report(err)
	optimizing := sync.OnceValue(func() map[string]bool { return m.optimizing(ctx) })
	for _, l := range silent {
		switch {
		case err != nil:
		case l.State == store.Held:
			if healthyFor >= l.TakeoverAfter && !optimizing()[l.ID] {
				err = m.takeOver(ctx, l)
			}
		case l.IsWaiter() && l.IsStale() && healthyFor >= l.StaleAfter:
			_, err = m.stop(ctx, l.ID, store.Ending{
				Outcome: store.Expired, If: func(l *store.Lease) bool { return l.IsWaiter() && l.IsStale() },
				Error: lockengine.Errorf(lockengine.Expired, "the request expired in line: its process did not report for %s. Ask again", l.StaleAfter),
			})
		case l.IsWaiter() && l.Request.Wait > 0 && l.Now.Sub(l.AskedAt) > l.Request.Wait:
			_, err = m.giveUp(ctx, l)
		}
	}
	return err
}

// optimizing returns the leases that are running an OPTIMIZE. A takeover could
// not end that any sooner, and would take away Abort, which can. If ClickHouse
// does not say, the takeover goes ahead and still leaves the OPTIMIZE to finish.
func (m *Manager) optimizing(ctx context.Context) map[string]bool {
	survey, _ := m.looks.statements.start(nil)(ctx)
	leases := make(map[string]bool)
	for _, s := range survey.Statements {
		leases[s.Lease] = leases[s.Lease] || s.Optimize
	}
	// Its other statements must still be stopped.
	for _, s := range survey.Statements {
		leases[s.Lease] = leases[s.Lease] && s.Optimize
	}
	return leases
}

// takeOver races the holder's renewal: both lock its row, and one of them loses.
func (m *Manager) takeOver(ctx context.Context, l *store.Lease) error {
	stopped, err := m.stop(ctx, l.ID, store.Ending{
		Outcome: store.TakenOver,
		Error:   lockengine.Errorf(lockengine.LeaseLost, "the lease was taken over: its process %s did not report for %s", l.Process.Name, l.TakeoverAfter),
		If:      func(l *store.Lease) bool { return l.State == store.Held && l.Silence() >= l.TakeoverAfter },
		Audit: &store.AuditRecord{Actor: store.System, Action: actionTakeover, Target: l.ID, Outcome: string(store.TakenOver), Detail: describe(l),
			Reason: fmt.Sprintf("its process %s had not reported for %s", l.Process.Name, l.Silence().Round(time.Second))},
	})
	if err == nil && stopped.Changed {
		m.logOf(l).Warn("took over a stale holder", zap.String("process", l.Process.Name))
		m.untold.send()
	}
	return err
}
