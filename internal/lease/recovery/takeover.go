package recovery

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/reach"
	"github.com/tablelock/tablelock/lockengine"
)

// health knows for how long this server has had all its services. A holder's
// silence counts only for that long: during an outage, of this server too, it
// may have had no way to report.
type health struct {
	mu sync.Mutex
	// gap is the longest pause between two answers that is not itself an outage.
	gap              time.Duration
	since            time.Time
	postgres, probed service
}

// service is how the tries since its last answer have gone.
type service struct {
	answered time.Time
	failures int
}

// record notes one try. An outage is two failures in a row. One alone keeps no
// holder from reporting, and if it counted, a rare one would put off takeovers for ever.
func (h *health) record(s *service, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil {
		s.failures++
		return
	}
	now := time.Now()
	if s.failures > 1 || now.Sub(s.answered) > h.gap {
		h.since = now
	}
	*s = service{answered: now}
}

// healthyFor is the time since the last outage. It is zero after a failure that may be the start of one.
func (h *health) healthyFor() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.postgres.failures+h.probed.failures > 0 {
		return 0
	}
	return time.Since(h.since)
}

// tryTimeout turns a service that hangs into one that fails.
const tryTimeout = backend.CallTimeout / 2

// probe leaves ClickHouse alone while no lease is live, so that a service which
// sleeps when idle can do so. No holder can be silent then.
func (s *Supervisor) probe(ctx context.Context, h *health) error {
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	err := reach.TemporalAnswers(ctx, s.Temporal)
	// endOverdue reports an outage of PostgreSQL.
	if activity, _ := s.DB.Query.Activity(ctx); activity.Live {
		err = errors.Join(err, s.Warehouse.Probe(ctx))
	}
	h.record(&h.probed, err)
	return err
}

// endOverdue takes over dead holders, removes dead waiters, and gives up for waiters
// whose time has run out while nobody was asking after them.
func (s *Supervisor) endOverdue(ctx context.Context, h *health) error {
	try, cancel := context.WithTimeout(ctx, tryTimeout)
	silent, err := s.DB.Overdue(try, 2*time.Second)
	cancel()
	h.record(&h.postgres, err)
	healthyFor := h.healthyFor()
	optimizing := sync.OnceValue(func() map[string]bool { return s.optimizing(ctx) })
	for _, l := range silent {
		var failed error
		switch {
		case l.State == lease.Held:
			if healthyFor >= l.TakeoverAfter && !optimizing()[l.ID] {
				failed = s.takeOver(ctx, l)
			}
		case l.IsWaiter() && l.IsStale() && healthyFor >= l.StaleAfter:
			_, failed = s.Releaser.Stop(ctx, l.ID, postgres.Ending{
				Outcome: lease.Expired, If: func(l *lease.Lease) bool { return l.IsWaiter() && l.IsStale() },
				Error: lockengine.Errorf(lockengine.Expired, "the request expired in the queue: its process did not report for %s. Ask again", l.StaleAfter),
			})
		case l.IsWaiter() && l.Request.Wait > 0 && l.Now.Sub(l.RequestedAt) > l.Request.Wait:
			_, failed = s.GiveUp(ctx, l)
		}
		// A lease that cannot be ended must not keep the later ones from it.
		if err = errors.Join(err, failed); errors.Is(failed, lockengine.Unavailable) {
			break
		}
	}
	return err
}

// optimizing returns the leases that are running an OPTIMIZE. A takeover could
// not end that any sooner, and would take away Abort, which can. If ClickHouse
// does not say, the takeover goes ahead and still leaves the OPTIMIZE to finish.
func (s *Supervisor) optimizing(ctx context.Context) map[string]bool {
	found, _ := s.Statements.Start(nil)(ctx)
	leases := make(map[string]bool)
	for _, st := range found.Statements {
		leases[st.Lease] = leases[st.Lease] || st.Optimize
	}
	// Its other statements must still be stopped.
	for _, st := range found.Statements {
		leases[st.Lease] = leases[st.Lease] && st.Optimize
	}
	return leases
}

// takeOver races the holder's renewal: both lock its row, and one of them loses.
func (s *Supervisor) takeOver(ctx context.Context, l *lease.Lease) error {
	stopped, err := s.Releaser.Stop(ctx, l.ID, postgres.Ending{
		Outcome: lease.TakenOver,
		Error:   lockengine.Errorf(lockengine.LeaseLost, "the lease was taken over: its process %s did not report for %s", l.Process.Name, l.TakeoverAfter),
		If:      func(l *lease.Lease) bool { return l.State == lease.Held && l.Silence() >= l.TakeoverAfter },
		Audit: &access.AuditRecord{Actor: access.System, Action: "takeover", Target: l.ID, Outcome: string(lease.TakenOver), Detail: l.Describe(),
			Reason: fmt.Sprintf("its process %s had not reported for %s", l.Process.Name, l.Silence().Round(time.Second))},
	})
	if err == nil && stopped.Changed {
		s.LogOf(l).Warn("took over a stale holder", zap.String("process", l.Process.Name))
	}
	return err
}
