package locker

import (
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/lockengine"
)

// sessionKey includes the login, so that a wrong password reaches nobody's session.
type sessionKey struct {
	native bool
	login  [32]byte
	id     string
}

func keyOf(c relay.Client) sessionKey { return sessionKey{c.Native, c.Login, c.Session} }

// clientSession is a native connection or an HTTP session. As in ClickHouse, it runs one statement at a time.
type clientSession struct {
	key sessionKey
	// record is the key under which PostgreSQL notes its locks. It is empty for a native connection, which ends with the process.
	record string
	// busy has an element while someone uses the fields below.
	busy chan struct{}

	forgotten bool
	usedAt    time.Time
	timeout   time.Duration
	timer     *time.Timer
	profile   *profile
	// locks are those taken through this process. It is nil before LOCK TABLE and after UNLOCK TABLES.
	locks *sessionLocks
	// ownDedup means that the client has SET how to deduplicate.
	ownDedup bool
}

// sessionLocks are what a LOCK TABLE took. They are held until err says otherwise.
type sessionLocks struct {
	lease string
	reads []lockengine.Table
	// hold is nil if another process took them.
	hold *hold
	// lost is the cause, unless the hold's guard has it.
	lost    error
	effects lease.Effects
}

func (s *sessionLocks) err() error {
	cause := s.lost
	if cause == nil {
		cause = s.hold.guard.Err()
	}
	if cause == nil {
		return nil
	}
	code := lockengine.LeaseLost
	if lockengine.CodeOf(cause) == lockengine.Aborted {
		code = lockengine.Aborted
	}
	return lockengine.Errorf(code, "this session has lost its locks, so the statement was not sent: %v. "+
		"Check what it left half done, then run LOCK TABLE or UNLOCK TABLES", cause)
}

// use joins the hold for one statement.
func (c *call) use(locks *sessionLocks) error {
	if err := locks.err(); err != nil {
		return err
	}
	if !locks.hold.join() {
		if err := locks.err(); err != nil {
			return err
		}
		return errClosed
	}
	c.atEnd(func(relay.Outcome) { locks.hold.leave() })
	return nil
}

var errSessionBusy = &relay.Exception{
	Code: 373, Name: "SESSION_IS_LOCKED", Status: http.StatusInternalServerError,
	Message: "tablelock: the session is in use by another statement, which is running or waiting for a lock",
}

// enter returns the client's session for the caller's sole use, until it calls leave.
func (l *Locker) enter(client relay.Client) (*clientSession, error) {
	key := keyOf(client)
	for {
		l.mu.Lock()
		s := l.sessions[key]
		if s == nil {
			s = &clientSession{key: key, record: recordKey(client), busy: make(chan struct{}, 1)}
			l.sessions[key] = s
		}
		l.mu.Unlock()
		select {
		case s.busy <- struct{}{}:
		case <-time.After(time.Second): // The client may have left a statement that is about to notice.
			return nil, errSessionBusy
		}
		if !s.forgotten {
			return s, nil
		}
		<-s.busy
	}
}

// leave starts the session's idle time, or forgets a session of which nothing is worth keeping.
func (l *Locker) leave(s *clientSession) {
	defer func() { <-s.busy }()
	if s.timer != nil {
		s.timer.Stop()
	}
	if s.profile == nil && s.locks == nil && !s.ownDedup {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.sessions, s.key)
		s.forgotten = true
		return
	}
	s.usedAt = time.Now()
	if !s.key.native || s.locks != nil && s.locks.err() == nil {
		s.timer = time.AfterFunc(s.timeout, func() { l.expire(s) })
	}
}

// expire ends the locks of an idle session. An HTTP session is forgotten one timeout later; its record then remembers the loss.
func (l *Locker) expire(s *clientSession) {
	select {
	case s.busy <- struct{}{}:
	default:
		return
	}
	if s.forgotten || time.Since(s.usedAt) < s.timeout {
		<-s.busy
		return
	}
	defer l.leave(s)
	if locks := s.locks; locks != nil && locks.err() == nil {
		locks.lost = lockengine.Errorf(lockengine.LeaseLost, "it was idle for its session_timeout of %s", s.timeout)
		locks.hold.close()
		l.tasks.Go(func() { l.recordLoss(s.record, locks.lease, locks.lost) })
	} else if !s.key.native {
		s.profile, s.locks, s.ownDedup = nil, nil, false
	}
}

// enterSession gives the statement its client's session, if there is one, until it has ended.
func (c *call) enterSession() error {
	if c.client.Session == "" {
		return nil
	}
	s, err := c.enter(c.client)
	if err != nil {
		return err
	}
	// ClickHouse may have let the session expire, and with it its database and temporary tables.
	if !c.client.Native && time.Since(s.usedAt) > min(s.timeout, c.client.SessionTimeout)/2 {
		s.profile = nil
	}
	if s.locks == nil {
		s.timeout = c.client.SessionTimeout
	}
	c.session = s
	c.atEnd(func(outcome relay.Outcome) {
		if outcome == relay.Failed && !c.client.Native {
			s.profile = nil // ClickHouse may have restarted.
		}
		c.leave(s)
	})
	return nil
}

// mayHaveLocks reports whether a query has to look at its session.
func (c *call) mayHaveLocks() bool {
	if c.client.Session == "" {
		return false
	}
	c.mu.Lock()
	known := c.sessions[keyOf(c.client)] != nil
	c.mu.Unlock()
	return known || c.records.has(recordKey(c.client), true)
}

// sessionLocks returns what the session holds or has lost, or nil. With onlyReads it may overlook lost locks of which none is a READ.
func (c *call) sessionLocks(onlyReads bool) (*sessionLocks, error) {
	switch s := c.session; {
	case s == nil:
		return nil, nil
	case s.locks != nil || !c.records.has(s.record, onlyReads):
		return s.locks, nil
	}
	if err := c.identify(c.recently()); err != nil {
		return nil, err
	}
	return c.recordedLocks(c.ctx, c.session.record)
}

// EndSession implements relay.Locker.
func (l *Locker) EndSession(client relay.Client) {
	s, err := l.enter(client)
	if err != nil {
		return // A statement is using the session again, and its end starts the idle time.
	}
	defer l.leave(s)
	locks := s.locks
	if s.profile, s.locks, s.ownDedup = nil, nil, false; locks == nil {
		return
	}
	locks.hold.close()
	if err := l.deleteRecord(l.tasks, s.record); err != nil {
		l.log.Warn("cannot note that a session has ended; a new one with its id has to run UNLOCK TABLES first", zap.Error(err))
	}
}
