package holder

import (
	"context"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/release"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// Replication follows what a holder has sent so far, until every replica has it.
type Replication struct {
	c        *Client
	lease    string
	tables   []lockengine.Table
	delivery *release.Tracker
}

// Check says what some replica still lacks, or "" once all have everything but
// the unfinished mutations that it returns. Its only error, with the code failed,
// is that of an ON CLUSTER statement on some host.
func (r *Replication) Check(ctx context.Context) (lacking string, mutations []inspect.Mutation, _ error) {
	found, err := r.c.Warehouse.Replication(ctx, r.tables)
	if err != nil {
		return "cannot check ClickHouse: " + err.Error(), nil, nil //nolint:nilerr // The caller waits and asks again.
	}
	found = r.c.WithoutGone(ctx, found)
	backlogs := found.BlindSpots(r.tables)
	if len(backlogs) == 0 {
		backlogs = r.delivery.Advance(ctx, found)
	}
	if len(backlogs) > 0 {
		return backlogs[0].Message, inspect.OnTables(r.tables, found.Mutations), nil
	}
	if err := found.DDLFailure(r.lease); err != nil {
		return "", nil, lockengine.Errorf(lockengine.Failed, "%v", err)
	}
	return "", inspect.OnTables(r.tables, found.Mutations), nil
}

// Written returns the tables that a holder may write.
func (h *Holding) Written() []lockengine.Table { return h.Tables(lease.MayWrite) }

// Replicating begins to follow some of a holder's tables. None of its statements may be running.
func (c *Client) Replicating(h *Holding, tables []lockengine.Table) *Replication {
	return &Replication{c: c, lease: h.ID, tables: tables, delivery: release.Track(c.Warehouse, h.ID, tables, h.Transport.Effects().Optimized)}
}

// OpenGatesOnceMutating lets appends go on once a holder's last statement has left a
// mutation, and every replica has that. The statement may still be waiting for the
// mutation. It returns then, or when ctx ends.
func (c *Client) OpenGatesOnceMutating(ctx context.Context, h *Holding) {
	tables := h.Tables(lease.IsChange)
	isOwn := func(m inspect.Mutation) bool {
		return h.AtStart != nil && !slices.Contains(h.AtStart.Mutations, m.Key())
	}
	var replication *Replication
	for len(tables) > 0 && !h.Request.BesideAppends && task.Sleep(ctx, 50*time.Millisecond) {
		if replication == nil {
			if found, _ := c.Mutations.Start(tables)(ctx); !slices.ContainsFunc(inspect.OnTables(tables, found.Mutations), isOwn) {
				task.Sleep(ctx, retryEvery)
				continue
			}
			replication = c.Replicating(h, h.Written())
		}
		if lacking, _, err := replication.Check(ctx); lacking == "" && (err != nil || c.DB.OpenGates(ctx, h.Lease) == nil) {
			return
		}
	}
}
