// Package relaytest has what the tests of both protocols share: a locker that
// does as it is told, and values of every column type.
package relaytest

import (
	"context"
	"testing"
	"time"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

const timeout = time.Minute

// Locker lets a statement pass unchanged, unless Holds selects it. Those wait for the test.
type Locker struct {
	Holds func(sql string) bool
	calls chan *Call
	ended chan relay.Client
}

// NewLocker returns a Locker that holds the statements that holds selects.
func NewLocker(holds func(sql string) bool) *Locker {
	return &Locker{Holds: holds, calls: make(chan *Call, 1024), ended: make(chan relay.Client, 1024)}
}

// Call is a statement that is held.
type Call struct {
	Context   context.Context
	Client    relay.Client
	Statement relay.Statement

	permit   relay.Permit
	err      error
	decided  chan struct{}
	outcomes chan relay.Outcome
}

// Begin implements relay.Locker. It waits even if the client leaves, as when a lock is granted at that moment.
func (l *Locker) Begin(ctx context.Context, client relay.Client, s relay.Statement) (relay.Permit, error) {
	if !l.Holds(s.SQL) {
		return relay.Permit{}, nil
	}
	c := &Call{Context: ctx, Client: client, Statement: s, decided: make(chan struct{}), outcomes: make(chan relay.Outcome, 2)}
	l.calls <- c
	<-c.decided
	return c.permit, c.err
}

// EndSession implements relay.Locker.
func (l *Locker) EndSession(client relay.Client) { l.ended <- client }

// Next waits for a statement to be held.
func (l *Locker) Next(t testing.TB) *Call { t.Helper(); return Receive(t, l.calls) }

// Ended waits for a session to end.
func (l *Locker) Ended(t testing.TB) relay.Client { t.Helper(); return Receive(t, l.ended) }

// Permit lets the statement go.
func (c *Call) Permit(p relay.Permit) *Call {
	done := p.Done
	p.Done = func(o relay.Outcome) {
		if done != nil {
			done(o)
		}
		c.outcomes <- o
	}
	c.permit = p
	close(c.decided)
	return c
}

// Refuse fails the statement.
func (c *Call) Refuse(err error) {
	c.err = err
	close(c.decided)
}

// Outcome waits for the end of a statement that was permitted.
func (c *Call) Outcome(t testing.TB) relay.Outcome { t.Helper(); return Receive(t, c.outcomes) }

// Receive fails the test if nothing comes.
func Receive[T any](t testing.TB, from <-chan T) (none T) {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(timeout):
		t.Fatalf("waited %v in vain for a %T", timeout, none)
		return none
	}
}

// Later runs f in the background, for Receive.
func Later[T any](f func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- f() }()
	return result
}

// Lease is good until it is ended.
type Lease struct {
	ctx context.Context
	End context.CancelCauseFunc
	// Checked, if set, is called after Err has found the lease good. A proxy can freeze there.
	Checked func()
}

// NewLease returns a good lease.
func NewLease() *Lease {
	l := &Lease{}
	l.ctx, l.End = context.WithCancelCause(context.Background())
	return l
}

// Err implements relay.Lease.
func (l *Lease) Err() error {
	err := context.Cause(l.ctx)
	if err == nil && l.Checked != nil {
		l.Checked()
	}
	return err
}

// Context implements relay.Lease.
func (l *Lease) Context() context.Context { return l.ctx }
