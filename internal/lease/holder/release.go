package holder

import (
	"cmp"
	"context"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/release"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// leave ends this process's lease, and returns its error if someone else ended it first.
func (c *Client) leave(ctx context.Context, l *lease.Lease, e postgres.Ending) error {
	e.ByHolder = true
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), backend.CallTimeout)
	defer cancel()
	end := c.watch(l.ID, lease.Granted, lease.Releasing)
	defer end.close()
	stopped, err := c.Releaser.Stop(ctx, l.ID, e)
	if err != nil {
		c.LogOf(l).Warn("cannot release yet; trying on in the background", zap.Error(err))
		c.Tasks.Go(func() {
			_ = task.ThroughOutage(c.Tasks, func() error { // A takeover ends it otherwise.
				ctx, cancel := context.WithTimeout(c.Tasks, backend.CallTimeout)
				defer cancel()
				_, err := c.Releaser.Stop(ctx, l.ID, e)
				return err
			})
		})
		return nil
	}
	// An attempt's parent still holds the tables, so nobody is waiting for it.
	if stopped.State == lease.Releasing && !l.IsAttempt {
		// However this wait ends, the server sees the release through.
		end.wait(ctx, release.HolderWait, nil)
	}
	if stopped.Changed || stopped.GrantedAt == nil {
		return nil
	}
	return stopped.Err()
}

// Release is a holder's or waiter's word that it has stopped, with the outcome
// Done, Failed, Cancelled or Lost. After any but Done, its statements are killed.
// It returns at once, and may be repeated. AwaitEnd waits for the locks to pass on.
func (c *Client) Release(ctx context.Context, id string, outcome lease.Outcome, message string) (*lease.Lease, error) {
	e := postgres.Ending{Outcome: outcome, ByHolder: true}
	switch outcome {
	case lease.Done, lease.Cancelled:
	case lease.Failed:
		e.Error = lockengine.Errorf(lockengine.Failed, "%.1000s", cmp.Or(message, "the work failed"))
	case lease.Lost:
		e.Error = lockengine.Errorf(lockengine.LeaseLost, "%.1000s", cmp.Or(message, "the lease was lost"))
	default:
		return nil, lockengine.Errorf(lockengine.Invalid, "unknown outcome %.40q; it is done, failed, cancelled or lost", outcome)
	}
	stopped, err := c.Releaser.Stop(ctx, id, e)
	return stopped.Lease, err
}

// Withdraw is Release for a lease whose request may not have arrived yet, and
// then never takes effect. It waits for the release as Hold does.
func (c *Client) Withdraw(ctx context.Context, id string, outcome lease.Outcome, message string) (*lease.Lease, error) {
	l, err := c.Release(ctx, id, outcome, message)
	if lockengine.CodeOf(err) == lockengine.NotFound {
		if _, err = c.DB.Tombstone(ctx, id); err == nil {
			l, err = c.Release(ctx, id, outcome, message)
		}
	}
	if err != nil || l.State == lease.Ended {
		return l, err
	}
	ctx, cancel := context.WithTimeout(ctx, release.HolderWait)
	defer cancel()
	return c.AwaitEnd(ctx, id)
}

// Cancel ends a lease on behalf of someone other than its holder, who is told
// and fenced. With onlyWaiting it leaves a holder alone. It returns the lease afterwards.
func (c *Client) Cancel(ctx context.Context, id string, onlyWaiting bool) (*lease.Lease, error) {
	stopped, err := c.Releaser.Stop(ctx, id, postgres.Ending{Outcome: lease.Cancelled, If: func(l *lease.Lease) bool { return l.IsWaiter() || !onlyWaiting }})
	return stopped.Lease, err
}
