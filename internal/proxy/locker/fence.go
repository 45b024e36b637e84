package locker

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// recordTimeout ends a try at recording a session, so that the statement can take one that has become idle.
	recordTimeout = 2 * time.Second
	// arrivalDelay is how long a statement that was sent gets to show in system.processes, where the release looks for it.
	arrivalDelay = time.Second
)

// tagged marks a statement as the lease's, so that a release waits for it and an abort kills it.
func (c *call) tagged(h *hold) relay.Permit {
	permit := relay.Permit{Lease: h.guard, Settings: make(map[string]string)}
	comment := cmp.Or(c.statement.Settings["log_comment"], c.profile.comment)
	c.profile.set(permit.Settings, "log_comment", strings.TrimSpace(lease.Tag(h.ID)+" "+comment))
	if strings.Contains(c.statement.SQL, "log_comment") || permit.Settings["log_comment"] == "" {
		c.profile.set(permit.Settings, lease.SpareTagSetting, lease.Tag(h.ID))
	}
	return permit
}

// fenced is tagged for a write. Over HTTP, if the server can log in as the client's user, it also puts the
// statement in a session that the lease has recorded. A takeover closes that, and ClickHouse refuses what comes late.
func (c *call) fenced(h *hold) (relay.Permit, error) {
	permit := c.tagged(h)
	account, err := c.fencing.get(c.profile.Identity, c.began.Add(-c.holder.Timing().Heartbeat), func() (*clickhouse.Account, error) {
		return c.holder.FencingAccount(c.ctx, c.profile.Identity)
	})
	if err != nil {
		return relay.Permit{}, err
	}
	if account == nil || c.client.Native {
		c.holdIfUnknown(h, func(context.Context) error { return nil })
		return permit, nil
	}
	for {
		if c.session != nil {
			permit.HTTPSession, err = c.inClientSession(h, account)
		} else {
			permit.HTTPSession, err = c.inOwnSession(h, account)
		}
		if !errors.Is(err, lockengine.Unavailable) || h.guard.Err() != nil || !c.pause(c.maxWait) {
			return permit, err
		}
	}
}

func (c *call) record(h *hold, s lease.Session) error {
	ctx, cancel := context.WithTimeout(c.ctx, recordTimeout)
	defer cancel()
	err := c.holder.AddSession(ctx, h.ID, s)
	if err != nil && ctx.Err() != nil {
		return lockengine.Errorf(lockengine.Unavailable, "PostgreSQL did not record the statement's session within %s", recordTimeout)
	}
	return err
}

// inClientSession records the client's session, which reading its profile has opened.
func (c *call) inClientSession(h *hold, account *clickhouse.Account) (string, error) {
	s := lease.Session{ID: c.client.Session, Identity: c.profile.Identity}
	h.mu.Lock()
	recorded := h.clients[s]
	h.mu.Unlock()
	if !recorded {
		if err := c.record(h, s); err != nil {
			return "", err
		}
		h.mu.Lock()
		h.clients[s] = true
		h.mu.Unlock()
	}
	// The session is the client's, so it is left open.
	c.holdIfUnknown(h, func(ctx context.Context) error {
		if err := session.Touch(ctx, account, s); !clickhouse.HasCode(err, clickhouse.CodeSessionNotFound) {
			return err
		}
		return nil
	})
	return s.ID, nil
}

func (h *hold) clientSessions() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.clients)
}

// inOwnSession lends the statement one of the proxy's sessions. The client still logs in with its own password.
func (c *call) inOwnSession(h *hold, account *clickhouse.Account) (string, error) {
	s := h.idle.take(c.ctx, account, c.profile.Identity)
	if s == nil {
		var err error
		if s, err = c.unrecordedSession(h, account); err != nil {
			return "", err
		}
		// Recorded only once it is open: otherwise a takeover could close the id before a frozen proxy opens it.
		if err := c.record(h, s.Session); err != nil {
			c.spares.put(s)
			return "", err
		}
	}
	c.holdIfUnknown(h, func(ctx context.Context) error { return session.Close(ctx, account, s.Session) })
	c.atEnd(func(outcome relay.Outcome) {
		switch outcome {
		case relay.Unknown:
			return
		case relay.Succeeded:
			s.usedAt = time.Now()
		case relay.Failed:
			s.usedAt = time.Time{}
		}
		h.idle.put(s)
	})
	return s.ID, nil
}

func (c *call) unrecordedSession(h *hold, account *clickhouse.Account) (*ownSession, error) {
	if s := c.spares.take(c.ctx, account, c.profile.Identity); s != nil {
		return s, nil
	}
	opened, err := session.Open(c.ctx, account, clickhouse.Login{Fixed: c.profile.fixed}, h.ID)
	if err == nil && opened.Identity != c.profile.Identity {
		err = lockengine.Errorf(lockengine.Invalid, "%s reached the ClickHouse node %s, and the client %s; behind a load balancer set clickhouse.fence to client",
			account, opened.Node, c.profile.Node)
	}
	return &ownSession{Session: opened, openedAt: time.Now(), usedAt: time.Now()}, err
}

// holdIfUnknown keeps the lease after a statement whose end was not seen, until it has had time to arrive and
// settled succeeds. By then the statement has ended, or can never start, or is listed by ClickHouse.
func (c *call) holdIfUnknown(h *hold, settled func(context.Context) error) {
	tasks := c.tasks
	c.atEnd(func(outcome relay.Outcome) {
		if outcome != relay.Unknown {
			return
		}
		h.extend()
		started := tasks.Go(func() {
			defer h.leave()
			time.Sleep(arrivalDelay)
			// Close ends the retries, and leaves one try.
			if task.Retry(tasks, retryEvery, func(error) bool { return true }, func() error { return settled(context.WithoutCancel(tasks)) }) != nil {
				h.setUnsure()
			}
		})
		if !started {
			h.setUnsure()
			h.leave()
		}
	})
}
