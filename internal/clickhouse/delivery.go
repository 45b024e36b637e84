package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tablelock/tablelock/lockengine"
)

// Delivery follows what a lease has sent until every replica has it. It must
// begin after the lease's statements have ended.
//
// ClickHouse records no author for rows on their way. So each stage notes how far
// its log or queue had come when the stages before it were done, and waits only
// that far: what others write later delays nothing. A Delivery that is lost can be
// replaced by a new one, which only waits for more.
type Delivery struct {
	w      *Warehouse
	lease  string
	tables []lockengine.Table
	// merges makes it wait for the replicas' merges too, as after an OPTIMIZE.
	merges bool

	stage   int
	arrived bool
	// logged is how long each log of a database or table was.
	logged map[string]int64
	// queues are the full ones at the last check, and async the nodes not yet cleared.
	queues []queue
	async  []Place
	// newest is the last mutation of each table on each replica, and entries what was in their queues.
	newest  map[string]string
	entries map[string]bool

	flushQueues, flushAsync, sync Background[struct{}]
}

// Follow begins a Delivery to the tables.
func (w *Warehouse) Follow(lease string, tables []lockengine.Table, merges bool) *Delivery {
	return &Delivery{w: w, lease: lease, tables: tables, merges: merges, logged: make(map[string]int64)}
}

// The stages are in the order of Survey's reads, so that one survey can pass several.
var stages = []func(*Delivery, context.Context, Survey) []Backlog{
	(*Delivery).onCluster, (*Delivery).inDatabases, (*Delivery).inQueues, (*Delivery).inAsyncQueues,
	(*Delivery).inSharedTables, (*Delivery).inLogs, (*Delivery).inReplicaQueues,
}

// replicaStages counts those that Again repeats.
const replicaStages = 3

// Advance moves on as far as a survey without blind spots allows, and returns what
// is still on its way. Commands that speed that up run in the background, under ctx.
func (d *Delivery) Advance(ctx context.Context, s Survey) []Backlog {
	for ; d.stage < len(stages); d.stage++ {
		if left := stages[d.stage](d, ctx, s); len(left) > 0 {
			return left
		}
	}
	d.arrived = true
	return nil
}

// Arrived reports whether Advance has come to its end. From then on, every
// replica lists the lease's unfinished mutations.
func (d *Delivery) Arrived() bool { return d.arrived }

// Again waits once more for the replicas, as is needed after a mutation. If that
// was killed, one replica may have rewritten a part that another has yet to fetch.
func (d *Delivery) Again() {
	d.stage, d.entries, d.sync = min(d.stage, len(stages)-replicaStages), nil, Background[struct{}]{}
	clear(d.logged)
}

// IsLater reports whether a replicated mutation was started after the lease's last.
func (d *Delivery) IsLater(m Mutation) bool {
	newest, known := d.newest[m.Replica+" "+m.Table().String()]
	return known && m.ID > newest
}

func (d *Delivery) onCluster(_ context.Context, s Survey) (left []Backlog) {
	for _, t := range s.tasks {
		if replica := t.replica(); !t.finished() && leaseIn(t.Comment) == d.lease && !slices.Contains(s.gone, replica) {
			left = append(left, Backlog{Replica: replica, Absent: t.State != "Active", Message: fmt.Sprintf("the ON CLUSTER statement %s has not finished on %s", t.Entry, replica)})
		}
	}
	return left
}

// mark notes the length of each log that it has not seen before. A mark falls only
// when its log does, which means that the table or database was made anew.
func (d *Delivery) mark(lengths map[string]int64) {
	for log, length := range lengths {
		if marked, seen := d.logged[log]; !seen || length < marked {
			d.logged[log] = length
		}
	}
}

func (d *Delivery) inDatabases(_ context.Context, s Survey) (left []Backlog) {
	databases := databasesOf(d.tables)
	replicas := slices.DeleteFunc(slices.Clone(s.databases), func(r databaseReplica) bool { return r.Problem != "" || !slices.Contains(databases, r.Database) })
	lengths := make(map[string]int64)
	for _, r := range replicas {
		lengths[r.Path] = max(lengths[r.Path], r.Logged)
	}
	d.mark(lengths)
	for _, r := range replicas {
		if r.Applied < d.logged[r.Path] {
			left = append(left, Backlog{Replica: r.Replica, Message: fmt.Sprintf("the database %s has DDL still to apply%s", r.Database, r.on())})
		}
	}
	return left
}

func (d *Delivery) inQueues(ctx context.Context, s Survey) (left []Backlog) {
	if _, done := d.flushQueues.Result(s.began); done {
		return nil
	}
	before := d.queues
	d.queues = slices.DeleteFunc(slices.Clone(s.queues), func(q queue) bool { return !s.links.leadsTo(q.Table(), d.tables) })
	full := d.queues
	if len(full) == 0 {
		// Rows may have moved from one queue to another while they were read, so they must be empty twice.
		full = before
	} else if len(before) > 0 && slices.ContainsFunc(full, func(q queue) bool { return !slices.Contains(before, q) }) &&
		!slices.ContainsFunc(full, func(q queue) bool { return q.Stopped }) {
		// Someone else is adding rows, so the queues may never be empty.
		d.flushQueues.Start(ctx, func(ctx context.Context) (_ struct{}, err error) {
			for _, q := range full {
				err = errors.Join(err, d.w.flush(ctx, s.links, q.Table()))
			}
			return struct{}{}, err
		})
	}
	for _, q := range full {
		left = append(left, Backlog{Replica: q.Replica, Table: q.Table().String(),
			Message: fmt.Sprintf("ClickHouse still has %s for %s%s%s", q.What, q.Table(), q.on(), d.flushQueues.failure("flush them"))})
	}
	return left
}

func (d *Delivery) inAsyncQueues(ctx context.Context, s Survey) (left []Backlog) {
	if _, done := d.flushAsync.Result(s.began); done {
		return nil
	}
	var nodes []Place
	for _, q := range s.async {
		if (q.flushing || slices.Contains(q.leases, d.lease)) && (d.async == nil || slices.Contains(d.async, q.Place)) {
			nodes = append(nodes, q.Place)
			left = append(left, Backlog{Replica: q.Replica,
				Message: "ClickHouse still has rows in the asynchronous insert queue" + q.on() + d.flushAsync.failure("flush it")})
		}
	}
	if d.async != nil && len(nodes) > 0 {
		d.flushAsync.Start(ctx, func(ctx context.Context) (_ struct{}, err error) {
			for _, node := range nodes {
				// Given a table, the command would not wait for a flush that is under way.
				err = errors.Join(err, d.w.runAt(ctx, node, "SYSTEM FLUSH ASYNC INSERT QUEUE"))
			}
			return struct{}{}, err
		})
	}
	d.async = nodes
	return left
}

// inSharedTables does what ClickHouse Cloud prescribes, since SharedMergeTree has no log to read.
func (d *Delivery) inSharedTables(ctx context.Context, s Survey) []Backlog {
	tables := slices.DeleteFunc(slices.Clone(s.shared), func(t lockengine.Table) bool { return !slices.Contains(d.tables, t) })
	if _, done := d.sync.Result(s.began); done || len(tables) == 0 {
		return nil
	}
	d.sync.Start(ctx, func(ctx context.Context) (_ struct{}, err error) {
		for _, t := range tables {
			err = errors.Join(err, d.w.syncReplicas(ctx, t, s.absent > 0))
		}
		return struct{}{}, err
	})
	return []Backlog{{Table: tables[0].String(), Message: fmt.Sprintf("the replicas of %s have yet to be synchronized%s", tables[0], d.sync.failure("do that"))}}
}

// working returns the replicas of its tables that can catch up. The others are blind spots, or gone.
func (d *Delivery) working(s Survey) []*tableReplica {
	return slices.DeleteFunc(slices.Clone(s.replicas), func(r *tableReplica) bool { return r.Problem != "" || !slices.Contains(d.tables, r.Table()) })
}

func (d *Delivery) inLogs(_ context.Context, s Survey) (left []Backlog) {
	replicas := d.working(s)
	// One replica's view of ZooKeeper can be older than another's, but not than its own writes.
	lengths, newest := make(map[string]int64), make(map[string]string)
	for _, r := range replicas {
		lengths[r.log()], newest[r.log()] = max(lengths[r.log()], r.Logged), slices.Max(append([]string{newest[r.log()]}, r.mutations...))
	}
	if d.mark(lengths); d.newest == nil {
		d.newest = make(map[string]string)
		for _, r := range replicas {
			d.newest[r.Replica+" "+r.Table().String()] = newest[r.log()]
		}
	}
	for _, r := range replicas {
		unloaded := slices.ContainsFunc(replicas, func(other *tableReplica) bool {
			return other.log() == r.log() && slices.ContainsFunc(other.mutations, func(id string) bool {
				return id > r.loaded && !d.IsLater(Mutation{Place: r.Place, tableName: r.tableName, ID: id})
			})
		})
		if unloaded || r.Pulled < d.logged[r.log()] {
			left = append(left, Backlog{Replica: r.Replica, Table: r.Table().String(),
				Message: fmt.Sprintf("the replica of %s%s has yet to pull its replication log", r.Table(), r.on())})
		}
	}
	return left
}

func (d *Delivery) inReplicaQueues(_ context.Context, s Survey) (left []Backlog) {
	replicas, remaining := d.working(s), make(map[string]bool)
	for _, r := range replicas {
		failure, count := "", len(remaining)
		for _, node := range slices.Sorted(maps.Keys(r.queue)) {
			key, entry := r.log()+" "+r.OwnName+" "+node, r.queue[node]
			if (d.entries == nil || d.entries[key]) && d.matters(s, r, entry) {
				if remaining[key] = true; failure == "" && entry.Failure != "" {
					failure = ", and one is failing: " + entry.Failure
				}
			}
		}
		if len(remaining) > count {
			left = append(left, Backlog{Replica: r.Replica, Table: r.Table().String(),
				Message: fmt.Sprintf("ClickHouse still has entries in the replication queue for %s%s%s", r.Table(), r.on(), failure)})
		}
	}
	d.entries = remaining
	return left
}

// matters reports whether the next holder must find an entry of a replica's queue done.
func (d *Delivery) matters(s Survey, r *tableReplica, entry replicaFact) bool {
	switch part := (Merge{Place: r.Place, tableName: r.tableName, Part: entry.Detail, IsMutation: true}); {
	case entry.Type == "MERGE_PARTS" && !d.merges, entry.Type == "GET_PART" && entry.Source == r.OwnName:
		return false
	case entry.Type == "MUTATE_PART" && slices.ContainsFunc(s.Mutations, part.IsFor):
		return false // Its mutation is waited for, if it is the lease's.
	}
	// A part that only a gone replica has would be waited for until that returns.
	sourceWorks := slices.ContainsFunc(d.working(s), func(source *tableReplica) bool { return source.log() == r.log() && source.OwnName == entry.Source })
	return len(s.gone) == 0 || entry.Failure == "" || entry.Source == "" || sourceWorks
}
