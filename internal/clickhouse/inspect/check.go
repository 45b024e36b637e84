package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

// Findings is what ClickHouse is doing to some tables.
type Findings struct {
	Statements []Statement
	Mutations  []Mutation
	Merges     []Merge
	// Silent are the replicas that could not be checked.
	Silent Absent
	// Hidden says, for each table that the account may not see, why not.
	Hidden map[lockengine.Table]error

	// The rest is what a Delivery needs.
	Began time.Time
	Gone  []string
	// SilentCount counts the silent replicas, those that are gone included.
	SilentCount int
	DDL         []DDLTask
	Databases   []DatabaseReplica
	Queues      []Queue
	Links       Links
	Async       []AsyncQueue
	Shared      []lockengine.Table
	Replicas    []*TableReplica
}

// checker fills in a check step by step. After an error the remaining steps do nothing.
type checker struct {
	Findings
	w      *Warehouse
	ctx    context.Context
	tables []lockengine.Table
	routes []route
	// knewBuffers is the warehouse's hasBuffers as the queues were read.
	knewBuffers bool
	err         error
}

func (w *Warehouse) check(ctx context.Context, tables []lockengine.Table, steps ...func(*checker)) (Findings, error) {
	s := &checker{w: w, ctx: ctx, tables: tables, routes: w.directRoutes(ctx), Findings: Findings{Began: time.Now(), Silent: make(Absent)}}
	for _, step := range steps {
		if step(s); s.err != nil {
			return Findings{}, s.err
		}
	}
	s.SilentCount = len(s.Silent)
	return s.Findings, nil
}

// read runs a query on every replica as part of a check.
func read[T any](s *checker, sql string) []answer[T] {
	if s.err != nil {
		return nil
	}
	if len(s.routes) > 0 {
		if answers, err := directly[T](s.ctx, s.w, s.routes, sql); err == nil {
			return answers
		}
		s.routes = nil // The cluster can tell a replica that is down from one that only this process cannot reach.
	}
	answers, absent, err := everywhere[T](s.ctx, s.w, sql)
	maps.Copy(s.Silent, absent)
	s.err = err
	return answers
}

// Check reads each stage of a write in the order that work moves through them. A
// statement leaves DDL for other replicas, or rows in a queue. Those become
// entries in a table's replication log, or mutations, and a mutation leaves a
// part in progress. Read in any other order, or all at once, work could move from
// a stage not yet read to one already read, and be missed.
func (w *Warehouse) Check(ctx context.Context, tables []lockengine.Table) (Findings, error) {
	if len(tables) == 0 {
		return w.check(ctx, nil, (*checker).readStatements)
	}
	found, err := w.check(ctx, tables, (*checker).readStatements, (*checker).readDDL, (*checker).readDatabases, (*checker).readQueues,
		(*checker).readReplicas, (*checker).readMutations, (*checker).readMerges)
	if errors.Is(err, errBuffersUnread) {
		return w.Check(ctx, tables)
	}
	return found, err
}

// Replication is the part of a check that says whether every replica has what was sent to the tables.
func (w *Warehouse) Replication(ctx context.Context, tables []lockengine.Table) (Findings, error) {
	return w.check(ctx, tables, (*checker).readDDL, (*checker).readDatabases, (*checker).readReplicas, (*checker).readMutations)
}

// Mutations lists the tables' unfinished mutations on every replica that answers.
func (w *Warehouse) Mutations(ctx context.Context, tables []lockengine.Table) (Findings, error) {
	return w.check(ctx, tables, (*checker).readMutations)
}

func (s *checker) readStatements() {
	// Picking the rows here is cheaper than having ClickHouse plan a filter.
	type process struct {
		QueryID string        `json:"query_id"`
		Initial string        `json:"initial_query_id"`
		Comment string        `json:"comment"`
		Kind    string        `json:"query_kind"`
		Elapsed float64       `json:"elapsed"`
		Threads []json.Number `json:"thread_ids"`
	}
	for _, a := range read[process](s, `SELECT query_id, initial_query_id, Settings['log_comment'] || Settings['`+lease.SpareTagSetting+`'] AS comment, query_kind, elapsed, thread_ids FROM system.processes`) {
		p := a.row
		found := Statement{Location: a.Location, QueryID: p.QueryID, Lease: lease.Tagged(p.Initial + " " + p.Comment), Optimize: p.Kind == "Optimize", Seconds: p.Elapsed, Threads: p.Threads}
		if found.Lease != "" || found.Optimize {
			s.Statements = append(s.Statements, found)
		}
	}
}

// readMutations, like the other checks between two holders, first asks only whether
// there is anything. Usually there is not, and planning the columns is a third of the cost.
func (s *checker) readMutations() {
	if len(s.tables) == 0 {
		return
	}
	from := " FROM system.mutations WHERE NOT is_done AND " + among("table", s.tables)
	if len(read[struct{}](s, "SELECT table"+from)) > 0 {
		s.Mutations = located(read[Mutation](s, `
			SELECT database, table AS name, mutation_id AS id, toUInt32(create_time) AS created, leftUTF8(command, 300) AS command,
				toUInt32(parts_to_do) AS parts_to_do, "block_numbers.number" AS versions, leftUTF8(latest_fail_reason, 300) AS failure`+from),
			func(m *Mutation) *Location { return &m.Location })
		for i := range s.Mutations {
			s.Mutations[i].Failure = clickhouse.Cause(s.Mutations[i].Failure)
		}
	}
	if s.err == nil {
		s.Hidden, s.err = s.w.hidden(s.ctx, s.tables, s.Silent)
	}
}

// errBuffersUnread has a check begin again. No later check of that warehouse meets it.
var errBuffersUnread = errors.New("the check did not read the Buffer tables")

// readMerges also asks whether a Buffer table was ever flushed, which would cost twice as much in a query of its own.
// Such a table lowers its metric, counts the flush, and then writes, so readQueues may have seen no sign of its rows.
func (s *checker) readMerges() {
	rows := read[TableName](s, "SELECT database, table AS name FROM system.merges UNION ALL SELECT '', '' FROM system.events WHERE event = 'StorageBufferFlush'")
	if !s.knewBuffers && slices.ContainsFunc(rows, func(a answer[TableName]) bool { return a.row == TableName{} }) {
		s.w.hasBuffers.Store(true)
		s.err = errBuffersUnread
	}
	if slices.ContainsFunc(rows, func(a answer[TableName]) bool { return slices.Contains(s.tables, a.row.Table()) }) {
		s.Merges = located(read[Merge](s,
			"SELECT database, table AS name, result_part_name AS part, toBool(is_mutation) AS is_mutation, thread_id AS thread FROM system.merges"),
			func(m *Merge) *Location { return &m.Location })
	}
}

// OfCluster reports whether a replica that is gone could make a difference to the check.
func (s Findings) OfCluster() bool {
	return len(s.Silent)+len(s.DDL)+len(s.Databases)+len(s.Replicas) > 0
}

// Without leaves out the replicas that an operator declared gone, wherever they
// are absent or read-only. One that works again is waited for like any other.
func (s Findings) Without(gone []string) Findings {
	if len(gone) == 0 {
		return s
	}
	s.Gone, s.Silent = gone, maps.Clone(s.Silent)
	maps.DeleteFunc(s.Silent, func(replica, _ string) bool { return slices.Contains(gone, replica) })
	s.Mutations = slices.DeleteFunc(slices.Clone(s.Mutations), func(m Mutation) bool {
		return slices.Contains(gone, m.Replica) &&
			slices.ContainsFunc(s.Replicas, func(r *TableReplica) bool {
				return r.Location == m.Location && r.TableName == m.TableName && r.Problem != ""
			})
	})
	return s
}

// BlindSpots says what the check could not see of the tables.
func (s Findings) BlindSpots(tables []lockengine.Table) []Backlog {
	var spots []Backlog
	for _, t := range tables {
		if err := s.Hidden[t]; err != nil {
			spots = append(spots, Backlog{Table: t.String(), Unseen: true, Message: err.Error()})
		}
	}
	for _, replica := range s.Silent.Names() {
		spots = append(spots, Backlog{Replica: replica, Absent: true, Message: s.Silent.Says(replica)})
	}
	return append(spots, s.unusable(tables)...)
}

// ShowsNoMutation reports whether the check saw all of one of its tables, and no unfinished mutation there.
func (s Findings) ShowsNoMutation(t lockengine.Table) bool {
	only := []lockengine.Table{t}
	return len(s.BlindSpots(only))+len(OnTables(only, s.Mutations)) == 0
}

// features are the optional parts of ClickHouse that the own node has.
type features struct {
	at time.Time
	// keeper is also set if that cannot be told, so that the checks of replication fail aloud.
	keeper bool
	// ddlPath is where ZooKeeper has the ON CLUSTER queue, if ClickHouse says.
	ddlPath string
}

// featuresTrustedFor bounds how late a newly configured ZooKeeper is noticed.
const featuresTrustedFor = 10 * time.Second

func (s *checker) features() features {
	w := s.w
	w.mu.Lock()
	known := w.features
	w.mu.Unlock()
	if time.Since(known.at) < featuresTrustedFor {
		return known
	}
	type exists struct {
		Result int `json:"result"`
	}
	rows, err := local[exists](s.ctx, w, "EXISTS TABLE system.zookeeper")
	if err != nil && !clickhouse.HasCode(err, clickhouse.CodeAccessDenied) {
		s.err = err
		return known
	}
	known = features{at: time.Now(), keeper: len(rows) == 0 || rows[0].Result == 1}
	if known.keeper {
		// Without the path, the queue is only read more often.
		type setting struct {
			Value string `json:"value"`
		}
		paths, _ := local[setting](s.ctx, w, "SELECT value FROM system.server_settings WHERE name = 'distributed_ddl.path'")
		for _, path := range paths {
			known.ddlPath = path.Value
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.features = known
	return known
}

// mayReplicate is false only for one node that has no ZooKeeper.
func (s *checker) mayReplicate() bool {
	return len(s.tables) > 0 && (s.w.clusterName() != "" || s.features().keeper)
}
