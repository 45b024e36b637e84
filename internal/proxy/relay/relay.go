// Package relay is what the proxy's two protocols share: how they ask for a
// statement's locks, and what they must do to send it under those locks.
package relay

import (
	"cmp"
	"context"
	"time"
)

// Locker takes the locks for clients' statements.
type Locker interface {
	// Begin waits until a statement may be sent. ctx ends when the client has left.
	// After an error the statement must not be sent. It is a *lockengine.Error, or one from Client.Query.
	Begin(ctx context.Context, client Client, s Statement) (Permit, error)
	// EndSession says that a native connection has closed, or an HTTP session was closed by its client.
	EndSession(client Client)
}

// Client is a native connection, or the sender of one HTTP request.
type Client struct {
	Native  bool
	Address string
	User    string
	// Login tells apart credentials without holding them. It is for keying caches.
	Login [32]byte
	// Session is the HTTP session_id, which may be empty, or is unique to a native connection.
	Session string
	// SessionTimeout is how long the session may be idle.
	SessionTimeout time.Duration
	// Query runs a short SELECT or CHECK GRANT as this client, and returns its rows as text.
	// It runs inside the client's session if there is one, and only while Begin does.
	// Its columns must be String or UInt8. ClickHouse's own errors are an *Exception.
	Query func(ctx context.Context, sql string) ([][]string, error)
}

// Statement is what a client wants to run.
type Statement struct {
	// SQL ends where an INSERT's rows begin.
	SQL string
	// Partial means that the proxy could not read all of it.
	Partial bool
	// Database is the one that the request or the connection's login names, if any.
	Database   string
	Parameters map[string]string
	Settings   map[string]string
	// ReadOnly is set for an HTTP method with which ClickHouse runs no write.
	ReadOnly bool
}

// Permit says how to send a statement. The zero value sends it unchanged.
type Permit struct {
	// SQL, if set, is sent in the statement's place, and answers in the client's format.
	SQL string
	// Settings are added to the client's, and replace those of the same name. They carry the lease's tag.
	Settings map[string]string
	// HTTPSession, if set, replaces the request's session_id, and is sent with session_check=1.
	HTTPSession string
	// Lease, if not nil, is checked last before sending, and breaks the statement off when it ends.
	Lease Lease
	// Done, if not nil, is called once. It must come before the client is told that the statement has ended.
	Done func(Outcome)

	stopWatching func() bool
}

// Lease is a holder's own judgement of whether it may still write.
type Lease interface {
	Err() error
	Context() context.Context
}

// Outcome is what became of a statement.
type Outcome int

// The outcomes.
const (
	NotSent Outcome = iota
	Succeeded
	Failed  // ClickHouse answered with an error.
	Unknown // It was sent, and may still be running.
)

// Finish reports the outcome, the first time it is called.
func (p *Permit) Finish(o Outcome) {
	if p.stopWatching != nil {
		p.stopWatching() // Done may end the lease.
	}
	if done := p.Done; done != nil {
		p.Done = nil
		done(o)
	}
}

// Err returns why the lease has ended, if there is one and it has.
func (p *Permit) Err() error {
	if p.Lease == nil {
		return nil
	}
	return p.Lease.Err()
}

// OnLoss has breakOff called with the cause if the lease ends before Finish.
func (p *Permit) OnLoss(breakOff func(cause error)) {
	if lease := p.Lease; lease != nil {
		p.stopWatching = context.AfterFunc(lease.Context(), func() {
			breakOff(cmp.Or(lease.Err(), context.Cause(lease.Context())))
		})
	}
}
