package session

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// trustedFor is how long after a statement a session is assumed to be open.
	// Later it is checked first, so that a restart of ClickHouse costs a holder
	// its session's settings and not a statement.
	trustedFor = time.Second
	// keepAliveEvery is well inside sessionTimeout.
	keepAliveEvery = 20 * time.Minute
)

// sessionPool opens a holder's sessions on demand. A session runs one statement
// at a time, so each name that a client uses gets one of its own, which keeps
// its SET statements and temporary tables, and nameless requests share the rest.
type sessionPool struct {
	FenceOptions
	keepAlive sync.Once

	mu    sync.Mutex
	idle  []*pooledSession
	named map[string]*pooledSession
}

type pooledSession struct {
	lease.Session
	name string
	// usedAt is when a statement last ended well on it. The pool's mutex guards it.
	usedAt time.Time
}

// take returns the session of that name, or any if the name is empty. It opens one
// where needed, unless the client asks for a session that it has used before.
func (p *sessionPool) take(ctx context.Context, name string, mustExist bool) (*pooledSession, error) {
	for {
		s, trusted := p.pick(name)
		if s == nil && mustExist {
			return nil, errSessionLost
		}
		if s == nil {
			return p.open(ctx, name)
		}
		if trusted {
			return s, nil
		}
		switch err := touch(ctx, p.Account, s.Session, nil); {
		case err == nil, name != "" && clickhouse.HasCode(err, clickhouse.CodeSessionLocked):
			return s, nil
		case clickhouse.HasCode(err, clickhouse.CodeSessionNotFound), clickhouse.HasCode(err, clickhouse.CodeSessionLocked):
			p.forget(s)
		default:
			p.giveBack(s, false, false)
			return nil, err
		}
	}
}

func (p *sessionPool) pick(name string) (s *pooledSession, trusted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if name != "" {
		s = p.named[name]
	} else if n := len(p.idle); n > 0 {
		s, p.idle = p.idle[n-1], p.idle[:n-1]
	}
	return s, s != nil && time.Since(s.usedAt) < trustedFor
}

// open opens a session, then records it, and only then lets it be used. If it
// were recorded first, a holder could freeze, have the unopened id "closed" by
// a takeover, wake, open it and write.
func (p *sessionPool) open(ctx context.Context, name string) (*pooledSession, error) {
	opened, err := Open(ctx, p.Account, p.Login, p.Lease)
	if err != nil {
		return nil, err
	}
	if opened.Identity != p.Login.Identity {
		return nil, lockengine.Errorf(lockengine.Unavailable,
			"%s reached the ClickHouse node %s, and before that %s; behind a load balancer set clickhouse.fence to client",
			p.Account, opened.Node, p.Login.Node)
	}
	if err := p.Record(ctx, opened); err != nil {
		return nil, err
	}
	s := &pooledSession{Session: opened, name: name}
	if name == "" {
		return s, nil
	}
	p.keepAlive.Do(func() { go p.keepNamedAlive() })
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.named[name] == nil {
		p.named[name] = s
	}
	return p.named[name], nil
}

// giveBack ends one use of a session. A client that closes its session only
// makes the pool forget it: closing is the release's job.
func (p *sessionPool) giveBack(s *pooledSession, clean, closing bool) {
	if closing && s.name != "" {
		p.forget(s)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s.usedAt = time.Time{}
	if clean {
		s.usedAt = time.Now()
	}
	if s.name == "" {
		p.idle = append(p.idle, s)
	}
}

func (p *sessionPool) forget(s *pooledSession) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.named[s.name] == s {
		delete(p.named, s.name)
	}
}

func (p *sessionPool) keepNamedAlive() {
	ctx, tick := p.Guard.Context(), time.NewTicker(keepAliveEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		p.mu.Lock()
		sessions := slices.DeleteFunc(slices.Collect(maps.Values(p.named)), func(s *pooledSession) bool {
			return time.Since(s.usedAt) < keepAliveEvery
		})
		p.mu.Unlock()
		for _, s := range sessions {
			// A session that is busy needs no touch, and take replaces one that is gone.
			_ = touch(ctx, p.Account, s.Session, nil)
		}
	}
}
