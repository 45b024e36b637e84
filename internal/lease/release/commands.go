package release

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

type commandKind int

const (
	noCommand commandKind = iota
	flushQueues
	flushAsync
	syncReplicas
	commandKinds
)

// command is something to send to ClickHouse that makes rows arrive. Its kind says which of the lists it has.
type command struct {
	kind   commandKind
	queues []inspect.Queue
	nodes  []inspect.Location
	tables []lockengine.Table
}

// outcomes has the last of each kind that ended.
type outcomes [commandKinds]task.Outcome[struct{}]

func (o outcomes) succeeded(kind commandKind, since time.Time) bool {
	return o[kind].Err == nil && o[kind].Began.After(since)
}

// failure is the end of a sentence that gives a command's error, or "".
func (o outcomes) failure(kind commandKind, action string) string {
	if o[kind].Err == nil {
		return ""
	}
	return fmt.Sprintf("; tablelock cannot %s: %.300s", action, o[kind].Err)
}

// follows reports whether the check began after a command had succeeded.
func (c check) follows(kind commandKind, since time.Time) bool {
	return c.ran.succeeded(kind, since) && c.ran[kind].Ended.Before(c.Began)
}

// commands runs one of each kind at a time, in the background.
type commands [commandKinds]task.Slow[struct{}]

func (cs *commands) outcomes() (o outcomes) {
	for kind := range cs {
		o[kind] = cs[kind].Last()
	}
	return o
}

func (cs *commands) run(ctx context.Context, w *inspect.Warehouse, found inspect.Findings, c command) {
	if c.kind == noCommand {
		return
	}
	cs[c.kind].Start(ctx, func(ctx context.Context) (_ struct{}, err error) {
		for _, q := range c.queues {
			err = errors.Join(err, w.Flush(ctx, found.Links, q.Table()))
		}
		for _, node := range c.nodes {
			// Given a table, the command would not wait for a flush that is under way.
			err = errors.Join(err, w.RunAt(ctx, node, "SYSTEM FLUSH ASYNC INSERT QUEUE"))
		}
		for _, t := range c.tables {
			err = errors.Join(err, w.SyncReplicas(ctx, t, found.SilentCount > 0))
		}
		return struct{}{}, err
	})
}

// Tracker follows what has been sent to some tables until every replica has it, outside a release.
type Tracker struct {
	w        *inspect.Warehouse
	to       destination
	delivery delivery
	commands commands
}

// Track begins to follow a lease's writes, and with merges its OPTIMIZE. None of its statements may be running.
func Track(w *inspect.Warehouse, leaseID string, tables []lockengine.Table, merges bool) *Tracker {
	return &Tracker{w: w, to: destination{lease: leaseID, tables: tables, merges: merges}}
}

// Advance takes a check without blind spots, and returns what is still on its way.
// Commands that speed that up run in the background, under ctx.
func (t *Tracker) Advance(ctx context.Context, found inspect.Findings) (left []inspect.Backlog) {
	var wanted command
	t.delivery, left, wanted = t.delivery.advance(t.to, check{Findings: found, ran: t.commands.outcomes()})
	t.commands.run(ctx, t.w, found, wanted)
	return left
}
