package locker

import (
	"cmp"
	"errors"
	"time"

	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// grantGrace is how far past its limit a statement waits while nobody is known to be in its way.
	// Even one that tries once has to hear from the table's queue, and gives appends 3 s to step aside.
	grantGrace = 5 * time.Second
	retryEvery = 100 * time.Millisecond
)

// acquire waits for a lease, up to limit from the statement's start. next returns a hold that it has
// joined, and is called again if an outage ends that one. After a success the caller must leave the hold.
func (c *call) acquire(limit time.Duration, next func() *hold) (*hold, error) {
	for {
		h := next()
		err := c.await(h, limit)
		if err == nil {
			return h, nil
		}
		h.leave()
		if !errors.Is(err, lockengine.Unavailable) && !errors.Is(err, lockengine.Expired) || !c.pause(limit) {
			return nil, err
		}
	}
}

// pause waits before another try, and reports whether there is time for one.
func (c *call) pause(limit time.Duration) bool {
	return task.Sleep(c.ctx, retryEvery) && c.tasks.Err() == nil && time.Since(c.began) < limit
}

func (c *call) await(h *hold, limit time.Duration) error {
	if h.isGranted() {
		return nil
	}
	// A request that tries once is refused by the queue itself, so a holder seen here may be on its way out.
	timeout := time.NewTimer(time.Until(c.began.Add(cmp.Or(limit, grantGrace))))
	defer timeout.Stop()
	var keepAlive <-chan time.Time
	if c.session != nil && !c.client.Native {
		keepAlive = time.Tick(max(c.client.SessionTimeout/3, retryEvery))
	}
	for {
		select {
		case <-h.granted:
			return nil
		case <-h.ended:
			return cmp.Or(h.err, error(errClosed))
		case <-c.ctx.Done():
			return lockengine.Errorf(lockengine.Cancelled, "the client left while the statement waited")
		case <-c.tasks.Done():
			return errClosed
		case <-keepAlive:
			// Otherwise ClickHouse would drop the session's settings and temporary tables meanwhile.
			if _, err := c.client.Query(c.ctx, "SELECT '1'"); err != nil {
				return err
			}
		case <-timeout.C:
			switch reason := h.lastReason(); {
			case reason != nil && reason.Code != lockengine.Starting:
				return lockengine.BusyError("", reason)
			case time.Since(c.began) < limit+grantGrace:
				timeout.Reset(retryEvery)
			case reason != nil:
				return lockengine.Errorf(lockengine.Unavailable, "gave up: %s", reason.Message)
			default:
				return lockengine.Errorf(lockengine.Unavailable, "gave up: the request for the lock got no answer; check that PostgreSQL and Temporal are running")
			}
		}
	}
}
