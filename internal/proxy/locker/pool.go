package locker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/lease"
)

const (
	// assumedOpenFor is how long after a statement a session is used without a check. Later
	// it is checked first, so that a restart of ClickHouse does not fail a client's statement.
	assumedOpenFor = time.Second
	// reusedFor limits the age at which a session passes to another lease, since it keeps the settings and roles that its user had at its start.
	reusedFor = 5 * time.Minute
)

// ownSession is an HTTP session that the proxy opened for statements that come without one.
type ownSession struct {
	lease.Session
	openedAt, usedAt time.Time
}

// idleSessions are sessions with no request in flight. One that is dropped expires in ClickHouse by itself.
type idleSessions struct {
	mu   sync.Mutex
	idle []*ownSession
}

func (p *idleSessions) put(s *ownSession) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, s)
}

// take returns an open session of that user, or nil.
func (p *idleSessions) take(ctx context.Context, account *clickhouse.Account, of lease.Identity) *ownSession {
	for {
		s := p.pop(of)
		if s == nil || time.Since(s.usedAt) < assumedOpenFor || session.Touch(ctx, account, s.Session) == nil {
			return s
		}
		if ctx.Err() != nil {
			return nil
		}
	}
}

func (p *idleSessions) pop(of lease.Identity) *ownSession {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, s := range slices.Backward(p.idle) {
		if s.Identity == of {
			p.idle = slices.Delete(p.idle, i, i+1)
			return s
		}
	}
	return nil
}

// adopt takes over the sessions of a lease that was released, so that the next one only has to record them.
func (p *idleSessions) adopt(released *idleSessions) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(append(p.idle, released.idle...), func(s *ownSession) bool { return time.Since(s.openedAt) > reusedFor })
}
