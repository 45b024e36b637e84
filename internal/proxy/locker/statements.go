package locker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/lockengine"
)

// query never waits for a lock. It matters only to a session that holds some, or has lost them.
func (c *call) query() (relay.Permit, error) {
	if !c.mayHaveLocks() {
		return relay.Permit{}, nil
	}
	if err := c.enterSession(); err != nil {
		return relay.Permit{}, err
	}
	locks, err := c.sessionLocks(true)
	if err != nil {
		return relay.Permit{}, err
	}
	if locks != nil && statement.Mentions(c.statement.SQL, locks.reads) {
		if err := c.use(locks); err != nil {
			return relay.Permit{}, err
		}
		if err := c.identify(c.recently()); err != nil {
			return relay.Permit{}, err
		}
		return c.tagged(locks.hold), nil
	}
	if locks == nil || locks.err() != nil {
		c.finish(relay.Succeeded) // No idle time has to be measured, so the relay need not find the answer's end.
	}
	return relay.Permit{}, nil
}

// write handles every statement that is neither a query nor one of the proxy's own.
func (c *call) write() (relay.Permit, error) {
	if err := c.enterSession(); err != nil {
		return relay.Permit{}, err
	}
	needs, err := c.needs()
	if err != nil {
		return relay.Permit{}, err
	}
	c.noteChanges(needs)
	if !needs.Writes() && !needs.Malformed {
		return relay.Permit{}, nil
	}
	if err := c.identify(c.recently()); err != nil {
		return relay.Permit{}, err
	}
	locks, err := c.sessionLocks(false)
	var permit relay.Permit
	switch {
	case err != nil:
	case locks != nil:
		permit, err = c.underLockTable(locks, needs)
	case needs.Malformed:
		permit = c.refusedByClickHouse()
	default:
		permit, err = c.alone(needs)
	}
	switch {
	case !errors.Is(err, errDenied):
		return permit, err
	case needs.OnlyAccess:
		return relay.Permit{}, nil // Whoever manages a table's grants need not be allowed to write it, or to keep others out.
	}
	return c.refusedByClickHouse(), nil
}

func (c *call) needs() (statement.Needs, error) {
	return statement.Classifier{ClickHouse: c.holder.ClickHouse()}.Needs(c.ctx, c.sent())
}

// onlyAppends reports whether the statement adds rows to one table, and reads none.
func onlyAppends(needs statement.Needs) bool {
	return len(needs.Request.Locks) == 1 && needs.Request.Locks[0].Kind == lockengine.KindAppend
}

// noteChanges forgets, when the statement has ended, whatever it may have changed.
func (c *call) noteChanges(needs statement.Needs) {
	inserts := len(needs.Request.Locks) > 0 && needs.Request.Locks[0].Kind == lockengine.KindAppend
	if s := c.session; s != nil && !needs.Writes() {
		s.ownDedup = s.ownDedup || session.SetsDedup(c.statement.SQL)
	}
	if inserts || c.session == nil && !needs.Writes() {
		return
	}
	c.atEnd(func(relay.Outcome) {
		if needs.Writes() {
			c.reached.clear()
		}
		// A change to a table leaves the session as it was, unless it also drops a temporary table.
		if s := c.session; s != nil && s.profile != nil && (len(needs.Request.Locks) == 0 || len(s.profile.Temporary) > 0) {
			s.profile = nil
		}
	})
}

// alone takes the locks of a statement outside LOCK TABLE.
func (c *call) alone(needs statement.Needs) (relay.Permit, error) {
	if needs.Untold != nil && !needs.OnlyReadsUntold {
		return relay.Permit{}, untold(needs)
	}
	guarded, err := c.guarded(needs.Request)
	switch {
	case err != nil || !guarded:
		return relay.Permit{}, err
	case needs.Untold != nil:
		return relay.Permit{}, untold(needs)
	case onlyAppends(needs):
		return c.appendRows(needs.Request.Locks[0].Table)
	}
	return c.withOwnLease(needs, nil)
}

func untold(needs statement.Needs) error {
	return lockengine.Errorf(lockengine.UnsupportedStatement,
		"cannot tell which tables this statement uses, so it was not sent: %v. To send it as it is, first run LOCK TABLE for its tables "+
			"on the same connection or session_id, and UNLOCK TABLES afterwards", needs.Untold)
}

// underLockTable runs a statement under the session's lease, and nests a request for what that lacks.
func (c *call) underLockTable(locks *sessionLocks, needs statement.Needs) (relay.Permit, error) {
	if err := c.use(locks); err != nil {
		return relay.Permit{}, err
	}
	missing, err := c.missing(needs, locks.hold)
	if err == nil {
		err = c.noteEffects(locks)
	}
	var permit relay.Permit
	switch {
	case err != nil:
	case len(missing) > 0:
		permit, err = c.withOwnLease(needs, locks.hold)
	default:
		permit, err = c.fenced(locks.hold)
	}
	if err != nil {
		return relay.Permit{}, err
	}
	c.keepReinsertedRows(locks, permit.Settings)
	return permit, nil
}

// missing returns the statement's locks that the parent, which may be nil, does not cover along with their views.
func (c *call) missing(needs statement.Needs, parent *hold) (missing []lockengine.Lock, _ error) {
	if parent == nil {
		return needs.Request.Locks, nil
	}
	if guarded, err := c.guarded(needs.Request); err != nil || !guarded {
		return nil, err
	}
	for _, l := range needs.Request.Locks {
		reached, err := c.reach(l, needs.Request.NoViews)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(reached, func(r lockengine.Resource) bool {
			return !needs.Covers(parent.Resources, lockengine.Lock{Kind: l.Kind, Table: r.Table})
		}) {
			missing = append(missing, l)
		}
	}
	return missing, nil
}

// releasePatience is how long a statement's answer waits for its locks to pass on, so that
// the client's next statement finds them free. A release that waits for a mutation goes on alone.
const releasePatience = 250 * time.Millisecond

// withOwnLease takes a lease for this statement only. It is nested in parent, unless that is nil.
func (c *call) withOwnLease(needs statement.Needs, parent *hold) (relay.Permit, error) {
	request := needs.Request.Within(c.maxWait)
	missing, err := c.missing(needs, parent)
	if err == nil {
		request.Locks, err = c.authorize(needs, missing)
	}
	switch {
	case err != nil:
		return relay.Permit{}, err
	case len(request.Locks) == 0 && parent != nil:
		return c.fenced(parent)
	case len(request.Locks) == 0:
		return relay.Permit{}, nil
	}
	r := c.request(request, lockengine.Who{Label: needs.Label, Person: person(c.profile.User)})
	if parent != nil {
		r.Parent, r.Who.Job, r.JobID = parent.ID, parent.Job, parent.JobID
		r.Who.Step = needs.Label
	}
	h, err := c.acquire(c.maxWait, func() *hold { return c.start(r) })
	if err != nil {
		return relay.Permit{}, err
	}
	h.close()
	if needs.Database != "" {
		// A table may have been made in it during the wait.
		if needs, err = c.needs(); err == nil && len(needs.Uncovered(heldBy(h, parent))) > 0 {
			h.leave()
			return c.withOwnLease(needs, parent)
		}
	}
	running, stop := context.WithCancel(c.tasks)
	c.tasks.Go(func() { c.holder.OpenGatesOnceMutating(running, h.Holding) })
	c.atEnd(func(relay.Outcome) {
		stop()
		h.leave()
		h.awaitEnd(releasePatience)
	})
	if err != nil {
		return relay.Permit{}, err
	}
	return c.fenced(h)
}

func heldBy(h, parent *hold) []lockengine.Resource {
	if parent == nil {
		return h.Resources
	}
	return slices.Concat(h.Resources, parent.Resources)
}
