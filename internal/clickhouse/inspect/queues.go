package inspect

import (
	"context"
	"slices"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

// Queue is a Buffer or Distributed table that has rows to deliver.
type Queue struct {
	Location
	TableName
	What string `json:"what"`
	// Stopped means that someone has stopped its sends.
	Stopped bool `json:"stopped"`
}

// AsyncQueue is one node's asynchronous inserts.
type AsyncQueue struct {
	Location
	// Leases and Tables have an insert in the queue.
	Leases []string
	Tables []lockengine.Table
	// Flushing means that some insert, whoever's, may have left the queue and not yet landed.
	Flushing bool
}

func (s *checker) readQueues() {
	type sign struct {
		Name string `json:"metric"`
	}
	// Picking the rows here is cheaper than having ClickHouse plan a filter.
	signs := read[sign](s, "SELECT metric FROM system.metrics WHERE value")
	shows := func(metric string) bool {
		return slices.ContainsFunc(signs, func(a answer[sign]) bool { return a.row.Name == metric })
	}
	if s.knewBuffers = s.w.hasBuffers.Load(); s.knewBuffers || shows("StorageBufferRows") || shows("DistributedFilesToInsert") {
		s.readQueueTables()
	}
	if shows("PendingAsyncInsert") {
		s.readAsync()
	}
}

// readQueueTables reads every queue, since one that is not locked can lead to a table that is.
func (s *checker) readQueueTables() {
	// total_bytes falls only when a flush has landed. Databases of other systems have no queues, and are slow to list.
	s.Queues = located(read[Queue](s, `
		SELECT database, name, 'rows in a Buffer table' AS what, false AS stopped FROM system.tables
		WHERE engine = 'Buffer' AND total_bytes > 0
			AND database IN (SELECT name FROM system.databases WHERE engine IN ('Atomic', 'Ordinary', 'Memory', 'Replicated', 'Shared'))
		UNION ALL
		SELECT database, table, 'rows waiting to be sent to their shards', toBool(max(is_blocked))
		FROM system.distribution_queue WHERE data_files > 0 GROUP BY database, table`), func(q *Queue) *Location { return &q.Location })
	var full []lockengine.Table
	for _, q := range s.Queues {
		full = append(full, q.Table())
	}
	if len(full) == 0 {
		return
	}
	s.Links, _ = findLinks(s.ctx, full, func(_ context.Context, sql string) (facts []TableFacts, _ error) {
		for _, a := range read[TableFacts](s, sql) {
			facts = append(facts, a.row)
		}
		return facts, s.err // The check has the error.
	})
}

// readAsync finds the inserts that have left the queue, which only the node's
// count of pending ones includes. If the queue holds that many both before and
// after the count is read, there are none.
func (s *checker) readAsync() {
	type insert struct {
		TableName
		ID string `json:"id"`
	}
	type count struct {
		Pending int `json:"pending"`
	}
	const queued = "SELECT database, table AS name, arrayJoin(entries.query_id) AS id FROM system.asynchronous_inserts"
	before := make(map[answer[insert]]bool)
	for _, a := range read[insert](s, queued) {
		before[a] = true
	}
	counts := read[count](s, "SELECT toInt32(value) AS pending FROM system.metrics WHERE metric = 'PendingAsyncInsert'")
	after := read[insert](s, queued)
	for _, c := range counts {
		q, unexplained := AsyncQueue{Location: c.Location}, c.row.Pending
		for _, a := range after {
			if a.Location == c.Location && before[a] {
				delete(before, a)
				unexplained--
				q.Leases, q.Tables = append(q.Leases, lease.Tagged(a.row.ID)), append(q.Tables, a.row.Table())
			}
		}
		q.Flushing = unexplained > 0
		s.Async = append(s.Async, q)
	}
}

// Flush delivers the rows that a table holds now, through every queue on their
// way and on every replica. A queue that two ways lead to is flushed after each.
func (w *Warehouse) Flush(ctx context.Context, links Links, way ...lockengine.Table) error {
	table := way[len(way)-1]
	for _, link := range links[table] {
		if !link.Kind.CarriesWrites() || slices.Contains(way, link.To) {
			continue
		}
		if command := flushCommands[link.Kind]; command != "" {
			if err := w.runEverywhere(ctx, command+table.SQL()); err != nil {
				return err
			}
		}
		if err := w.Flush(ctx, links, append(slices.Clone(way), link.To)...); err != nil {
			return err
		}
	}
	return nil
}

var flushCommands = map[LinkKind]string{LinkBuffer: "OPTIMIZE TABLE ", LinkDistributed: "SYSTEM FLUSH DISTRIBUTED "}
