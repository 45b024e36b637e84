package locker

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/lease/release"
	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/lockengine"
)

// command carries out one of the proxy's own statements. ClickHouse is sent a stand-in, and so writes the answer in the client's format.
func (c *call) command(command statement.Command) (relay.Permit, error) {
	if err := c.enterSession(); err != nil {
		return relay.Permit{}, err
	}
	if c.session == nil && command.Verb != statement.ShowLocks {
		return relay.Permit{}, lockengine.Errorf(lockengine.Invalid,
			"%s needs a session: send the same session_id with every request until UNLOCK TABLES, or use one native connection", command.Verb)
	}
	if err := c.identify(c.began); err != nil {
		return relay.Permit{}, err
	}
	// It has no output, and even a read-only user may send it.
	answer := "SET param_tablelock = 1"
	if command.Column != "" || command.Format != "" {
		answer = "SELECT 1 AS " + quoteName(cmp.Or(command.Column, "tablelock"))
	}
	var err error
	switch command.Verb {
	case statement.LockTable:
		err = c.lockTable(command.Request)
	case statement.UnlockTables:
		err = c.unlockTables()
	case statement.ShowLocks:
		answer, err = c.showLocks()
	}
	if command.Format != "" {
		answer += " FORMAT " + command.Format
	}
	return relay.Permit{SQL: answer}, err
}

func (c *call) lockTable(request lockengine.Request) error {
	if err := c.authorizeLocks(request.Locks); err != nil {
		return err
	}
	if !request.NoWait && request.Wait == 0 {
		request = request.Within(c.maxWait)
	}
	// A session that has lost its locks goes on failing unless it gets the new ones.
	switch earlier, err := c.sessionLocks(false); {
	case err != nil:
		return err
	case earlier != nil && earlier.err() != nil:
		if err := c.endLease(c.ctx, earlier); err != nil {
			return err
		}
	case earlier != nil:
		if err := c.unlockTables(); err != nil {
			return err
		}
	}
	h, err := c.acquire(request.Wait, func() *hold { return c.start(c.sessionRequest(request)) })
	if err != nil {
		return err
	}
	defer h.leave()
	s, locks := c.session, &sessionLocks{lease: h.ID, hold: h, reads: h.Tables(func(k lockengine.Kind) bool { return k == lockengine.KindRead })}
	if err := c.recordLocks(c.ctx, s.record, locks); err != nil {
		h.close()
		return err
	}
	s.locks, s.timeout = locks, c.client.SessionTimeout
	c.atEnd(func(outcome relay.Outcome) {
		if outcome != relay.Succeeded {
			locks.lost = lockengine.Errorf(lockengine.LeaseLost, "the answer to its LOCK TABLE failed")
			h.close()
		}
	})
	return nil
}

// authorizeLocks also gives each table its canonical name, in the session's database.
func (c *call) authorizeLocks(locks []lockengine.Lock) error {
	for i, l := range locks {
		table, err := lockengine.ParseTable(l.Table, c.profile.Database)
		if err != nil {
			return err
		}
		locks[i].Table = table.String()
		a := accessFor(l.Kind)
		switch ok, err := c.may(a, locks[i].Table, c.began); {
		case err != nil:
			return err
		case ok:
		case a != reading && c.readOnly():
			return lockengine.Errorf(lockengine.Forbidden, "cannot lock %s for writing in readonly mode, which an HTTP GET is in too", table)
		default:
			return lockengine.Errorf(lockengine.Forbidden, "the ClickHouse user %s may not lock %s; that needs a grant on it such as %s", c.profile.User, table, privileges[a][0])
		}
	}
	return nil
}

// sessionRequest makes each LOCK TABLE a job. Its name does not give away the session's id.
func (c *call) sessionRequest(request lockengine.Request) holder.Request {
	id := uuid.NewString()
	short, _, _ := strings.Cut(id, "-")
	r := c.request(request, lockengine.Who{
		Job: statement.Shorten(fmt.Sprintf("sql-%s-%s", c.profile.User, short)), Step: statement.Shorten("LOCK TABLE from " + c.client.Address), Person: person(c.profile.User),
	})
	r.ID, r.JobID = id, id
	return r
}

func (c *call) unlockTables() error {
	locks, err := c.sessionLocks(false)
	if err != nil || locks == nil {
		return err
	}
	if err := c.endLease(c.ctx, locks); err != nil {
		return err
	}
	// The record goes first: if that fails, the session still has what it had.
	if err := c.deleteRecord(c.ctx, c.session.record); err != nil {
		return err
	}
	if c.session.locks = nil; locks.hold != nil {
		locks.hold.close()
		locks.hold.awaitEnd(release.HolderWait)
	}
	return nil
}

// endLease ends lost locks that another process took, and may still hold.
func (l *Locker) endLease(ctx context.Context, locks *sessionLocks) error {
	if locks.hold != nil {
		return nil
	}
	if _, err := l.holder.Cancel(ctx, locks.lease, false); lockengine.CodeOf(err) != lockengine.NotFound {
		return err
	}
	return nil
}
