// Package locker takes the locks for the statements that pass through the proxy.
//
// A statement runs under one of three sorts of lease:
//
//   - An INSERT that reads no table joins the append lease that the process shares for its table.
//   - In a session that ran LOCK TABLE, a statement runs under the session's lease,
//     or under a nested one for whatever that does not cover.
//   - Any other write gets a lease of its own.
//
// A lease is released only when none of its statements can still be on the way to ClickHouse.
package locker

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// Options configures a Locker.
type Options struct {
	Holder *holder.Client
	Log    *zap.Logger
	// MaxWait is how long a statement waits for its locks, unless it says otherwise.
	MaxWait time.Duration
	// Locks reports whether writing a table takes a lock. If it is nil, every table does.
	Locks func(lockengine.Table) bool
}

// Locker implements relay.Locker.
type Locker struct {
	holder  *holder.Client
	log     *zap.Logger
	maxWait time.Duration
	locks   func(lockengine.Table) bool

	tasks *task.Group

	profiles cache[profileKey, *profile]
	granted  cache[grantKey, struct{}]
	reached  cache[lockengine.Lock, []lockengine.Resource]
	fencing  cache[lease.Identity, *clickhouse.Account]
	records  records
	spares   idleSessions

	mu       sync.Mutex
	appends  map[string]*appendLease
	sessions map[sessionKey]*clientSession
}

// New returns a Locker, once it knows which HTTP sessions held locks before this process started.
func New(ctx context.Context, o Options) (*Locker, error) {
	l := &Locker{
		holder: o.Holder, log: cmp.Or(o.Log, zap.NewNop()), maxWait: o.MaxWait, locks: o.Locks, tasks: task.NewGroup(ctx),
		appends: make(map[string]*appendLease), sessions: make(map[sessionKey]*clientSession),
	}
	if err := l.followRecords(ctx); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Close releases every lease. Call it when all statements have ended.
func (l *Locker) Close() { l.tasks.Close() }

var errClosed = lockengine.Errorf(lockengine.Unavailable, "this proxy is shutting down")

// call is one statement, from Begin until it has ended. Only one goroutine uses it at a time.
type call struct {
	*Locker
	ctx       context.Context
	client    relay.Client
	statement relay.Statement
	began     time.Time

	// session is nil for an HTTP request without one.
	session *clientSession
	profile *profile
	// cleanups run last to first, also if the statement is refused.
	cleanups []func(relay.Outcome)
}

// Begin implements relay.Locker.
func (l *Locker) Begin(ctx context.Context, client relay.Client, s relay.Statement) (relay.Permit, error) {
	c := &call{Locker: l, ctx: ctx, client: client, statement: s, began: time.Now()}
	permit, err := c.begin()
	if err != nil {
		c.finish(relay.NotSent)
		return relay.Permit{}, err
	}
	if len(c.cleanups) > 0 {
		permit.Done = c.finish
	}
	return permit, nil
}

func (c *call) begin() (relay.Permit, error) {
	command, err := statement.ParseCommand(c.sent())
	switch {
	case err != nil:
		return relay.Permit{}, err
	case command.Verb != "":
		return c.command(command)
	case statement.IsQuery(c.statement.SQL), c.statement.ReadOnly:
		return c.query()
	}
	return c.write()
}

func (c *call) atEnd(cleanup func(relay.Outcome)) { c.cleanups = append(c.cleanups, cleanup) }

func (c *call) finish(outcome relay.Outcome) {
	for _, cleanup := range slices.Backward(c.cleanups) {
		cleanup(outcome)
	}
	c.cleanups = nil
}

// request describes a lease of this process. It names no writer, which makes it client-fenced:
// closing its HTTP sessions would not stop a statement on a native connection.
func (l *Locker) request(r lockengine.Request, who lockengine.Who) holder.Request {
	process := l.holder.Process
	process.Role = lease.RoleProxy
	return holder.Request{Request: r, Who: who, Remote: &holder.Remote{Process: process}}
}

// person names a client in a lease. The prefix keeps it apart from tablelock's own users.
func person(user string) string { return statement.Shorten("ClickHouse user " + user) }
