package locks

import (
	"cmp"
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

// Linger is how long a holder that has finished waits for its locks to pass on.
// Waiting longer could time out a step that succeeded, and make it run twice.
const Linger = 2 * time.Second

// leave ends this process's lease, and returns its error if someone else ended it first.
func (m *Manager) leave(ctx context.Context, l *store.Lease, e store.Ending) error {
	e.ByHolder = true
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	end := m.watch(l.ID, store.Granted, store.Releasing)
	defer end.close()
	stopped, err := m.stop(ctx, l.ID, e)
	if err != nil {
		m.logOf(l).Warn("cannot release yet; trying on in the background", zap.Error(err))
		m.background(func() { m.stopEventually(l.ID, e) })
		return nil
	}
	// An attempt's parent still holds the tables, so nobody is waiting for it.
	if stopped.State == store.Releasing && !l.IsAttempt {
		// However this wait ends, the server sees the release through.
		end.wait(ctx, Linger, nil)
	}
	if stopped.Changed || stopped.GrantedAt == nil {
		return nil
	}
	return stopped.Err()
}

func (m *Manager) stopEventually(id string, e store.Ending) {
	for sleep(m.ctx, retryEvery, nil) {
		ctx, cancel := context.WithTimeout(m.ctx, callTimeout)
		_, err := m.stop(ctx, id, e)
		cancel()
		if lockengine.CodeOf(err) != lockengine.Unavailable {
			return
		}
	}
}

// stop ends a lease and starts to drain what that left Releasing.
func (m *Manager) stop(ctx context.Context, id string, e store.Ending) (store.Stopped, error) {
	stopped, err := m.store.Stop(ctx, id, e)
	if err == nil {
		m.drainer.addStopped(stopped)
	}
	return stopped, err
}

// Release is a holder's or waiter's word that it has stopped, with the outcome
// Done, Failed, Cancelled or Lost. After any but Done, its statements are killed.
// It returns at once, and may be repeated. AwaitEnd waits for the locks to pass on.
func (m *Manager) Release(ctx context.Context, id string, outcome store.Outcome, message string) (*store.Lease, error) {
	e := store.Ending{Outcome: outcome, ByHolder: true}
	switch outcome {
	case store.Done, store.Cancelled:
	case store.Failed:
		e.Error = lockengine.Errorf(lockengine.Failed, "%.1000s", cmp.Or(message, "the work failed"))
	case store.Lost:
		e.Error = lockengine.Errorf(lockengine.LeaseLost, "%.1000s", cmp.Or(message, "the lease was lost"))
	default:
		return nil, lockengine.Errorf(lockengine.Invalid, "unknown outcome %.40q; it is done, failed, cancelled or lost", outcome)
	}
	stopped, err := m.stop(ctx, id, e)
	return stopped.Lease, err
}

// Withdraw is Release for a lease whose request may not have arrived yet, and
// then never takes effect. It lingers as Hold does.
func (m *Manager) Withdraw(ctx context.Context, id string, outcome store.Outcome, message string) (*store.Lease, error) {
	l, err := m.Release(ctx, id, outcome, message)
	if lockengine.CodeOf(err) == lockengine.NotFound {
		if _, err = m.store.Bury(ctx, id); err == nil {
			l, err = m.Release(ctx, id, outcome, message)
		}
	}
	if err != nil || l.State == store.Ended {
		return l, err
	}
	ctx, cancel := context.WithTimeout(ctx, Linger)
	defer cancel()
	return m.AwaitEnd(ctx, id)
}

// Cancel ends a lease on behalf of someone other than its holder, who is told
// and fenced. With onlyWaiting it leaves a holder alone. It returns the lease afterwards.
func (m *Manager) Cancel(ctx context.Context, id string, onlyWaiting bool) (*store.Lease, error) {
	stopped, err := m.stop(ctx, id, store.Ending{Outcome: store.Cancelled, If: func(l *store.Lease) bool { return l.IsWaiter() || !onlyWaiting }})
	return stopped.Lease, err
}
