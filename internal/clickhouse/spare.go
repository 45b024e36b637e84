package clickhouse

import (
	"context"
	"time"
)

// Spare is a session opened while its lease still waits, so that the next holder
// need not do that between two holders. Nothing can use it until it is recorded.
// A nil Spare has no session.
type Spare struct {
	account *Account
	as      Login
	// idle is empty while a request is under way. Otherwise it has the session,
	// or nil if that could not be opened or has been taken.
	idle chan *pooledSession
}

// OpenSpare opens a session in the background.
func (a *Account) OpenSpare(ctx context.Context, as Login, lease string) *Spare {
	spare := &Spare{account: a, as: as, idle: make(chan *pooledSession, 1)}
	go func() {
		var opened *pooledSession
		if s, err := a.openSession(ctx, as, lease); err == nil {
			opened = &pooledSession{Session: s, usedAt: time.Now()}
		}
		spare.idle <- opened
	}()
	return spare
}

// borrow returns the session if it is idle now. The caller must put it back.
func (s *Spare) borrow() *pooledSession {
	if s == nil {
		return nil
	}
	select {
	case session := <-s.idle:
		if session == nil {
			s.idle <- nil
		}
		return session
	default:
		return nil
	}
}

// Refresh checks the session in the background, so that the holder's first statement need not.
func (s *Spare) Refresh(ctx context.Context) {
	if session := s.borrow(); session != nil {
		go func() {
			if time.Since(session.usedAt) > trustedFor/2 && s.account.touch(ctx, session.Session, nil) == nil {
				session.usedAt = time.Now()
			}
			s.idle <- session
		}()
	}
}

// Offer returns the session for recording, if it is ready and on the lease's node. It never waits.
func (s *Spare) Offer() []Session {
	session := s.borrow()
	if session == nil {
		return nil
	}
	defer func() { s.idle <- session }()
	if session.Identity != s.as.Identity {
		return nil
	}
	return []Session{session.Session}
}

// take waits for the request under way, and returns the session or nil.
func (s *Spare) take(ctx context.Context) *pooledSession {
	if s == nil {
		return nil
	}
	select {
	case session := <-s.idle:
		s.idle <- nil
		return session
	case <-ctx.Done():
		return nil
	}
}

// Discard closes the session unless a Fence has taken it.
func (s *Spare) Discard(ctx context.Context) error {
	if unused := s.take(ctx); unused != nil {
		return s.account.closeSession(ctx, unused.Session)
	}
	return nil
}
