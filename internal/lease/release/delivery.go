package release

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

// destination is where a lease's writes go.
type destination struct {
	lease  string
	tables []lockengine.Table
	// merges makes a delivery wait for the replicas' merges too, as after an OPTIMIZE.
	merges bool
	// ownQueryIDs means that its statements keep their clients' ids, so any queued insert into its tables may be its own.
	ownQueryIDs bool
}

// delivery follows what a lease has sent until every replica has it. It must
// begin after the lease's statements have ended.
//
// ClickHouse records no author for rows on their way. So each stage notes how far
// its log or queue had come when the stages before it were done, and waits only
// that far: what others write later delays nothing. A delivery that is lost can be
// replaced by a new one, which only waits for more.
type delivery struct {
	destination
	stage int
	// arrived is set once it has come to its end. From then on, every replica lists the lease's unfinished mutations.
	arrived bool
	// logged is how long each log of a database or table was.
	logged map[string]int64
	// queues are the full ones at the last check, and async the nodes not yet cleared.
	queues []inspect.Queue
	async  []inspect.Location
	// newest is the last mutation of each table on each replica, and entries what was in their queues.
	newest  map[string]string
	entries map[string]bool
	// syncedAfter is the time before which a synchronization does not count.
	syncedAfter time.Time
	// wanted is set by the stage that a command would speed up.
	wanted command
}

// The stages are in the order of a check's reads, so that one check can pass several.
var stages = []func(*delivery, check) []inspect.Backlog{
	(*delivery).onCluster, (*delivery).inDatabases, (*delivery).inQueues, (*delivery).inAsyncQueues,
	(*delivery).inSharedTables, (*delivery).inLogs, (*delivery).inReplicaQueues,
}

// advance moves on as far as a check without blind spots allows. It returns what
// is still on its way, and the command that would speed that up.
func (d delivery) advance(to destination, c check) (delivery, []inspect.Backlog, command) {
	logged := make(map[string]int64)
	maps.Copy(logged, d.logged)
	for d.destination, d.logged, d.wanted = to, logged, (command{}); d.stage < len(stages); d.stage++ {
		if left := stages[d.stage](&d, c); len(left) > 0 {
			return d, left, d.wanted
		}
	}
	d.arrived = true
	return d, nil, command{}
}

// again waits once more for the replicas, as is needed after a mutation. If that
// was killed, one replica may have rewritten a part that another has yet to fetch.
func (d delivery) again(now time.Time) delivery {
	const replicaStages = 3
	d.stage, d.entries, d.logged, d.syncedAfter = min(d.stage, len(stages)-replicaStages), nil, nil, now
	return d
}

// want asks for a command, unless it has succeeded since that time.
func (d *delivery) want(c check, since time.Time, wanted command) {
	if !c.ran.succeeded(wanted.kind, since) {
		d.wanted = wanted
	}
}

// isLater reports whether a replicated mutation was started after the lease's last.
func (d delivery) isLater(m inspect.Mutation) bool {
	newest, known := d.newest[m.Replica+" "+m.Table().String()]
	return known && m.ID > newest
}

func (d *delivery) onCluster(c check) (left []inspect.Backlog) {
	for _, t := range c.DDL {
		if replica := t.Replica(); !t.Finished() && lease.Tagged(t.Comment) == d.lease && !slices.Contains(c.Gone, replica) {
			left = append(left, inspect.Backlog{Replica: replica, Absent: t.State != "Active", Message: fmt.Sprintf("the ON CLUSTER statement %s has not finished on %s", t.Entry, replica)})
		}
	}
	return left
}

// mark notes the length of each log that it has not seen before. A mark falls only
// when its log does, which means that the table or database was made anew.
func (d *delivery) mark(lengths map[string]int64) {
	for log, length := range lengths {
		if marked, seen := d.logged[log]; !seen || length < marked {
			d.logged[log] = length
		}
	}
}

func (d *delivery) inDatabases(c check) (left []inspect.Backlog) {
	databases := inspect.DatabasesOf(d.tables)
	replicas := slices.DeleteFunc(slices.Clone(c.Databases), func(r inspect.DatabaseReplica) bool {
		return r.Problem != "" || !slices.Contains(databases, r.Database)
	})
	lengths := make(map[string]int64)
	for _, r := range replicas {
		lengths[r.Path] = max(lengths[r.Path], r.Logged)
	}
	d.mark(lengths)
	for _, r := range replicas {
		if r.Applied < d.logged[r.Path] {
			left = append(left, inspect.Backlog{Replica: r.Replica, Message: fmt.Sprintf("the database %s has DDL still to apply%s", r.Database, r.On())})
		}
	}
	return left
}

func (d *delivery) inQueues(c check) (left []inspect.Backlog) {
	if c.follows(flushQueues, time.Time{}) {
		return nil
	}
	before := d.queues
	d.queues = slices.DeleteFunc(slices.Clone(c.Queues), func(q inspect.Queue) bool { return !c.Links.LeadsTo(q.Table(), d.tables) })
	full := d.queues
	if len(full) == 0 {
		// Rows may have moved from one queue to another while they were read, so they must be empty twice.
		full = before
	} else if len(before) > 0 && !slices.ContainsFunc(full, func(q inspect.Queue) bool { return q.Stopped }) {
		// A Buffer table keeps rows for as long as its settings say, and a queue that others fill may never be empty.
		d.want(c, time.Time{}, command{kind: flushQueues, queues: full})
	}
	for _, q := range full {
		left = append(left, inspect.Backlog{Replica: q.Replica, Table: q.Table().String(),
			Message: fmt.Sprintf("ClickHouse still has %s for %s%s%s", q.What, q.Table(), q.On(), c.ran.failure(flushQueues, "flush them"))})
	}
	return left
}

func (d *delivery) inAsyncQueues(c check) (left []inspect.Backlog) {
	if c.follows(flushAsync, time.Time{}) {
		return nil
	}
	var nodes []inspect.Location
	for _, q := range c.Async {
		queued := slices.Contains(q.Leases, d.lease) ||
			d.ownQueryIDs && slices.ContainsFunc(q.Tables, func(t lockengine.Table) bool { return slices.Contains(d.tables, t) })
		if (q.Flushing || queued) && (d.async == nil || slices.Contains(d.async, q.Location)) {
			nodes = append(nodes, q.Location)
			left = append(left, inspect.Backlog{Replica: q.Replica,
				Message: "ClickHouse still has rows in the asynchronous insert queue" + q.On() + c.ran.failure(flushAsync, "flush it")})
		}
	}
	if d.async != nil && len(nodes) > 0 {
		d.want(c, time.Time{}, command{kind: flushAsync, nodes: nodes})
	}
	d.async = nodes
	return left
}

// inSharedTables does what ClickHouse Cloud prescribes, since SharedMergeTree has no log to read.
func (d *delivery) inSharedTables(c check) []inspect.Backlog {
	tables := slices.DeleteFunc(slices.Clone(c.Shared), func(t lockengine.Table) bool { return !slices.Contains(d.tables, t) })
	if c.follows(syncReplicas, d.syncedAfter) || len(tables) == 0 {
		return nil
	}
	d.want(c, d.syncedAfter, command{kind: syncReplicas, tables: tables})
	return []inspect.Backlog{{Table: tables[0].String(), Message: fmt.Sprintf("the replicas of %s have yet to be synchronized%s", tables[0], c.ran.failure(syncReplicas, "do that"))}}
}

// working returns the replicas of its tables that can catch up. The others are blind spots, or gone.
func (d *delivery) working(c check) []*inspect.TableReplica {
	return slices.DeleteFunc(slices.Clone(c.Replicas), func(r *inspect.TableReplica) bool { return r.Problem != "" || !slices.Contains(d.tables, r.Table()) })
}

func (d *delivery) inLogs(c check) (left []inspect.Backlog) {
	replicas := d.working(c)
	// One replica's view of ZooKeeper can be older than another's, but not than its own writes.
	lengths, newest := make(map[string]int64), make(map[string]string)
	for _, r := range replicas {
		lengths[r.Log()], newest[r.Log()] = max(lengths[r.Log()], r.Logged), slices.Max(append([]string{newest[r.Log()]}, r.Mutations...))
	}
	if d.mark(lengths); d.newest == nil {
		d.newest = make(map[string]string)
		for _, r := range replicas {
			d.newest[r.Replica+" "+r.Table().String()] = newest[r.Log()]
		}
	}
	for _, r := range replicas {
		unloaded := slices.ContainsFunc(replicas, func(other *inspect.TableReplica) bool {
			return other.Log() == r.Log() && slices.ContainsFunc(other.Mutations, func(id string) bool {
				return id > r.Loaded && !d.isLater(inspect.Mutation{Location: r.Location, TableName: r.TableName, ID: id})
			})
		})
		if unloaded || r.Pulled < d.logged[r.Log()] {
			left = append(left, inspect.Backlog{Replica: r.Replica, Table: r.Table().String(),
				Message: fmt.Sprintf("the replica of %s%s has yet to pull its replication log", r.Table(), r.On())})
		}
	}
	return left
}

func (d *delivery) inReplicaQueues(c check) (left []inspect.Backlog) {
	replicas, remaining := d.working(c), make(map[string]bool)
	for _, r := range replicas {
		failure, count := "", len(remaining)
		for _, node := range slices.Sorted(maps.Keys(r.Queue)) {
			key, entry := r.Log()+" "+r.OwnName+" "+node, r.Queue[node]
			if (d.entries == nil || d.entries[key]) && d.matters(c, r, entry) {
				if remaining[key] = true; failure == "" && entry.Failure != "" {
					failure = ", and one is failing: " + clickhouse.Cause(entry.Failure)
				}
			}
		}
		if len(remaining) > count {
			left = append(left, inspect.Backlog{Replica: r.Replica, Table: r.Table().String(),
				Message: fmt.Sprintf("ClickHouse still has entries in the replication queue for %s%s%s", r.Table(), r.On(), failure)})
		}
	}
	d.entries = remaining
	return left
}

// matters reports whether the next holder must find an entry of a replica's queue done.
func (d *delivery) matters(c check, r *inspect.TableReplica, entry inspect.ReplicaFact) bool {
	switch part := (inspect.Merge{Location: r.Location, TableName: r.TableName, Part: entry.Detail, IsMutation: true}); {
	case entry.Type == "MERGE_PARTS" && !d.merges, entry.Type == "GET_PART" && entry.Source == r.OwnName:
		return false
	case entry.Type == "MUTATE_PART" && slices.ContainsFunc(c.Mutations, part.IsFor):
		return false // Its mutation is waited for, if it is the lease's.
	}
	// A part that only a gone replica has would be waited for until that returns.
	sourceWorks := slices.ContainsFunc(d.working(c), func(source *inspect.TableReplica) bool {
		return source.Log() == r.Log() && source.OwnName == entry.Source
	})
	return len(c.Gone) == 0 || entry.Failure == "" || entry.Source == "" || sourceWorks
}
