package clickhouse

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/lockengine"
)

// Statement is a running statement that carries a lease's tag, or any OPTIMIZE.
type Statement struct {
	Place
	QueryID string
	// Lease is empty for an OPTIMIZE that took no lock.
	Lease    string
	Optimize bool
	Seconds  float64
	Threads  []json.Number
}

// tableName is how system tables name a table.
type tableName struct {
	Database string `json:"database"`
	Name     string `json:"name"`
}

// Table returns the table.
func (t tableName) Table() lockengine.Table { return lockengine.Table(t) }

// Mutation is an unfinished mutation, on one replica.
type Mutation struct {
	Place
	tableName
	ID        string `json:"id"`
	Created   int64  `json:"created"`
	Command   string `json:"command"`
	PartsToDo int    `json:"parts_to_do"`
	// Versions end the names of the parts that it writes.
	Versions []json.Number `json:"versions"`
	// Failure is why its latest attempt failed.
	Failure string `json:"failure"`
}

// Key identifies the mutation. Ids alone repeat after a table is recreated, and
// the command's text says nothing about who sent it.
func (m Mutation) Key() string {
	return fmt.Sprintf("%s %s %d %s", m.Table(), m.ID, m.Created, m.Replica)
}

// Merge is a part being written, by a merge or for a mutation.
type Merge struct {
	Place
	tableName
	Part       string      `json:"part"`
	IsMutation bool        `json:"is_mutation"`
	Thread     json.Number `json:"thread"`
}

// Key identifies the merge.
func (m Merge) Key() string { return fmt.Sprintf("%s %s %s", m.Table(), m.Part, m.Replica) }

// IsFor reports whether the newest mutation that the merge applies is this one.
func (m Merge) IsFor(mutation Mutation) bool {
	version := m.Part[strings.LastIndexByte(m.Part, '_')+1:]
	return m.IsMutation && m.tableName == mutation.tableName && m.Place == mutation.Place && slices.Contains(mutation.Versions, json.Number(version))
}

// Survey is what ClickHouse is doing to some tables.
type Survey struct {
	Statements []Statement
	Mutations  []Mutation
	Backlogs   []Backlog
	Merges     []Merge
	// Silent are the replicas that did not answer.
	Silent []string
	// Hidden says, for each table that the account may not see, why not.
	Hidden map[lockengine.Table]error
}

// tagPattern finds the lease in a statement's tag.
var tagPattern = regexp.MustCompile(tagPrefix + `([0-9a-f-]{36})`)

// Statements lists the tagged statements on every replica that answers.
func (w *Warehouse) Statements(ctx context.Context) (statements []Statement, silent []string, err error) {
	// Picking the rows here is cheaper than having ClickHouse plan a filter.
	type process struct {
		QueryID string        `json:"query_id"`
		Initial string        `json:"initial_query_id"`
		Comment string        `json:"comment"`
		Kind    string        `json:"query_kind"`
		Elapsed float64       `json:"elapsed"`
		Threads []json.Number `json:"thread_ids"`
	}
	answers, silent, err := everywhere[process](ctx, w,
		`SELECT query_id, initial_query_id, Settings['log_comment'] AS comment, query_kind, elapsed, thread_ids FROM system.processes`)
	for _, a := range answers {
		s := Statement{Place: a.Place, QueryID: a.row.QueryID, Optimize: a.row.Kind == "Optimize", Seconds: a.row.Elapsed, Threads: a.row.Threads}
		if tag := tagPattern.FindStringSubmatch(a.row.Initial + " " + a.row.Comment); tag != nil {
			s.Lease = tag[1]
		}
		if s.Lease != "" || s.Optimize {
			statements = append(statements, s)
		}
	}
	return statements, silent, err
}

// Mutations lists the tables' unfinished mutations on every replica that answers.
//
// Like the other looks between two holders, it first asks only whether there is
// anything. Usually there is not, and planning the columns is a third of the cost.
func (w *Warehouse) Mutations(ctx context.Context, tables []lockengine.Table) (Survey, error) {
	var s Survey
	if len(tables) == 0 {
		return s, nil
	}
	from := " FROM system.mutations WHERE NOT is_done AND " + among("table", tables)
	found, silent, err := everywhere[struct{}](ctx, w, "SELECT table"+from)
	if len(found) > 0 {
		var answers []answer[Mutation]
		answers, silent, err = everywhere[Mutation](ctx, w, `
			SELECT database, table AS name, mutation_id AS id, toUInt32(create_time) AS created, leftUTF8(command, 300) AS command,
				toUInt32(parts_to_do) AS parts_to_do, "block_numbers.number" AS versions, leftUTF8(latest_fail_reason, 300) AS failure`+from)
		s.Mutations = placed(answers, func(m *Mutation) *Place { return &m.Place })
	}
	if err != nil {
		return Survey{}, err
	}
	s.Silent = silent
	s.Hidden, err = w.hidden(ctx, tables, silent)
	return s, err
}

// Survey looks at each stage of a write in the order that work moves through
// them: a statement leaves a backlog or a mutation, and a mutation leaves a part
// in progress. Looked at in any other order, or all at once, work could move
// from a stage not yet read to one already read, and be missed.
func (w *Warehouse) Survey(ctx context.Context, tables []lockengine.Table) (Survey, error) {
	statements, silent, err := w.Statements(ctx)
	if err != nil || len(tables) == 0 {
		return Survey{Statements: statements, Silent: silent}, err
	}
	has, err := w.detect(ctx)
	var backlogs []Backlog
	look := func(query func(context.Context, []lockengine.Table) ([]Backlog, []string, error)) {
		var more []Backlog
		var silentToo []string
		if err == nil {
			more, silentToo, err = query(ctx, tables)
			backlogs, silent = append(backlogs, more...), append(silent, silentToo...)
		}
	}
	if has.Keeper {
		look(w.replicationBacklogs) // They can still turn into mutations.
	}
	if err != nil {
		return Survey{}, err
	}
	s, err := w.Mutations(ctx, tables)
	if err != nil {
		return Survey{}, err
	}
	type sign struct {
		Name string `json:"table"`
	}
	// A metric's name says that some table has undelivered rows.
	metrics := []string{"DistributedFilesToInsert", "StorageBufferRows", "PendingAsyncInsert"}
	signs, silentToo, err := everywhere[sign](ctx, w,
		"SELECT table FROM system.merges UNION ALL SELECT metric FROM system.metrics WHERE value AND "+oneOf("metric", metrics))
	named := make(map[string]bool)
	for _, a := range signs {
		named[a.row.Name] = true
	}
	if slices.ContainsFunc(tables, func(t lockengine.Table) bool { return named[t.Name] }) {
		var answers []answer[Merge]
		silent = append(silent, silentToo...)
		answers, silentToo, err = everywhere[Merge](ctx, w,
			"SELECT database, table AS name, result_part_name AS part, toBool(is_mutation) AS is_mutation, thread_id AS thread FROM system.merges")
		s.Merges = placed(answers, func(m *Merge) *Place { return &m.Place })
	}
	if slices.ContainsFunc(metrics, func(name string) bool { return named[name] }) {
		look(w.undeliveredRows)
	}
	s.Statements, s.Backlogs = statements, backlogs
	s.Silent = slices.Compact(slices.Sorted(slices.Values(slices.Concat(silent, s.Silent, silentToo))))
	return s, err
}

func placed[T any](answers []answer[T], place func(*T) *Place) []T {
	rows := make([]T, len(answers))
	for i, a := range answers {
		rows[i] = a.row
		*place(&rows[i]) = a.Place
	}
	return rows
}

// among is a condition that holds for at least the given tables. Two plain lists
// let ClickHouse skip the others without opening them.
func among(column string, tables []lockengine.Table) string {
	var databases, names []string
	for _, t := range tables {
		databases, names = append(databases, t.Database), append(names, t.Name)
	}
	return oneOf("database", databases) + " AND " + oneOf(column, names)
}

func oneOf(column string, texts []string) string {
	quoted := slices.Compact(slices.Sorted(slices.Values(texts)))
	for i, text := range quoted {
		quoted[i] = Quote(text)
	}
	if len(quoted) == 1 {
		return column + " = " + quoted[0] // Building a set costs a millisecond.
	}
	return column + " IN (" + strings.Join(quoted, ", ") + ")"
}
