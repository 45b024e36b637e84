package querylog

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/lockengine"
)

// Statement is one that may have changed a table. It has none of its text.
type Statement struct {
	ID         string
	Node       int
	Start, End time.Time
	Failed     bool
	User       string
	// Client is the same for the statements of one user, program and host.
	Client string
	// Lease is the one whose tag it carries, or empty.
	Lease string

	// Written are the tables that it changed itself, Fed those that materialized views passed its rows on to, and Read its sources.
	Written, Fed, Read []lockengine.Table
	// Inserts means that it adds rows to Written. Forwarded ones come from another node's Distributed table.
	Inserts, Forwarded bool
	// Select is empty unless its rows come from a query. It is then the same for each run of that statement.
	Select string
	// The counts include the rows of materialized views, and those that a Distributed table passed on.
	RowsRead, RowsWritten uint64
	// AwaitsMutation means that it ends only when its mutation has.
	AwaitsMutation bool
	statement.Logged
}

// EndsAfter reports whether it surely was not over at that time. ClickHouse may note the end a moment after its client has had the answer.
func (s *Statement) EndsAfter(t time.Time) bool {
	return s.Start.After(t) || s.End.Sub(t) > 50*time.Millisecond
}

// Seconds returns the first and last second with which ClickHouse may have dated what it did. That clock can be a tick behind.
func (s *Statement) Seconds() (first, last int64) {
	return s.Start.Add(-10 * time.Millisecond).Unix(), s.End.Unix()
}

// Filter picks statements.
type Filter struct {
	Since time.Time
	// Database, if not empty, keeps those that name one of its tables.
	Database string
}

// batchRows bounds the memory that reading takes.
const batchRows = 20_000

const startSQL = `toUnixTimestamp64Micro(query_start_time_microseconds)`

// stableSQL is a statement's text without what changes from run to run: the comments at its
// start, and the id that dbt puts in the names of its working tables.
const stableSQL = `replaceRegexpAll(replaceRegexpOne(query, '^(?s)(\\s|/\\*.*?\\*/|--[^\\n]*\\n)+', ''), '_[0-9a-f]{8}(_[0-9a-f]{4}){3}_[0-9a-f]{12}', '')`

// columnsSQL fills a row. The rows of an asynchronous insert are counted in its flush, which checks no privilege.
const columnsSQL = `query_id AS id, toString(` + startSQL + `) AS start, toString(toUnixTimestamp64Micro(event_time_microseconds)) AS end,
	toBool(type != 'QueryFinish') AS failed, toBool(NOT is_initial_query) AS forwarded, query_kind AS kind, user, ` + leaseSQL + ` AS lease,
	toString(cityHash64(user, toString(address), forwarded_for, os_user, client_hostname, ` + clientSQL + `)) AS client,
	if(kind = 'AsyncInsertFlush', CAST(tables, 'Array(String)'), ` + writtenSQL + `) AS written,
	arrayMap(p -> extract(p, ' ON (.*)$'), arrayFilter(p -> startsWith(p, 'SELECT'), used_privileges)) AS read,
	arrayFilter(t -> notEmpty(views), tables) AS touched, toString(read_rows) AS rowsRead,
	toString(if(kind = 'Insert' AND ProfileEvents['AsyncInsertBytes'] > 0, 0, written_rows)) AS rowsWritten,
	if(kind IN ('Insert', 'Create') AND positionCaseInsensitive(query, 'select') > 0 AND match(` + stableSQL + `, '(?i)\\bselect\\b') AND NOT has(used_table_functions, 'input'),
		toString(cityHash64(` + stableSQL + `)), '') AS hash,
	toBool(if(kind = 'Delete', Settings['lightweight_deletes_sync'] != '0', Settings['mutations_sync'] NOT IN ('', '0'))) AS awaits,
	if(kind IN ('Insert', 'AsyncInsertFlush'), '', left(` + stableSQL + `, 4000)) AS text, if(text = '', '', current_database) AS db`

type row struct {
	ID, Kind, User, Lease, Client, Hash, Text, DB string
	Node                                          int
	Start                                         int64  `json:",string"`
	End                                           int64  `json:",string"`
	RowsRead                                      uint64 `json:",string"`
	RowsWritten                                   uint64 `json:",string"`
	Failed, Forwarded, Awaits                     bool
	Written, Read, Touched                        []string
}

func (r row) statement() *Statement {
	s := &Statement{
		ID: r.ID, Node: r.Node, Start: time.UnixMicro(r.Start).UTC(), End: time.UnixMicro(r.End).UTC(), Failed: r.Failed, User: r.User, Client: r.Client, Lease: r.Lease,
		Written: tablesOf(r.Written), Read: tablesOf(r.Read), Select: r.Hash, RowsRead: r.RowsRead, RowsWritten: r.RowsWritten, AwaitsMutation: r.Awaits,
		Forwarded: r.Forwarded && r.Kind == "Insert",
	}
	s.Fed = slices.DeleteFunc(tablesOf(r.Touched), func(t lockengine.Table) bool { return slices.Contains(s.Written, t) || slices.Contains(s.Read, t) })
	if r.Text != "" {
		s.Logged = statement.ReadLogged(r.Text, r.DB)
	}
	s.Inserts = r.Text == "" || s.Clones || r.Kind == "Create" && r.RowsWritten > 0
	return s
}

// tablesOf leaves out what is no user's table: a pattern, a table function, or the working table of a REPLACE TABLE.
func tablesOf(names []string) (tables []lockengine.Table) {
	for _, name := range names {
		t, err := lockengine.ParseCanonical(name)
		if err == nil && t.Database != "_table_function" && !strings.HasPrefix(t.Name, "_tmp_replace_") && !slices.Contains(tables, t) {
			tables = append(tables, t)
		}
	}
	return tables
}

// span is the statements that started from one microsecond to another, of which the last ended in the second Ended.
type span struct {
	From  int64 `json:"first,string"`
	To    int64 `json:"last,string"`
	Count int64 `json:"n,string"`
	Ended int64 `json:"ended"`
}

// reader reads a period in batches, so that neither it nor ClickHouse sorts or keeps much at once.
type reader struct {
	*Log
	Filter
	see      func(*Statement) error
	progress func(done, total int64)

	done, total int64
}

// Statements calls see for each statement in the order of their starts, and progress after each batch.
func (l *Log) Statements(ctx context.Context, f Filter, see func(*Statement) error, progress func(done, total int64)) error {
	r := reader{Log: l, Filter: f, see: see, progress: progress}
	whole := span{From: f.Since.UnixMicro()}
	for _, n := range l.Nodes {
		whole.Ended = max(whole.Ended, n.Last.Unix())
	}
	if whole.To = time.Unix(whole.Ended+1, 0).UnixMicro(); whole.To < whole.From {
		return nil
	}
	return r.divide(ctx, whole)
}

// fromSQL selects a span. Of the statements that other nodes passed on it keeps only inserts, since DDL is logged where it was sent too.
func (r *reader) fromSQL(s span) string {
	sql := fmt.Sprintf(`FROM %s WHERE %s AND (is_initial_query OR query_kind IN ('Insert', 'AsyncInsertFlush')) AND %s AND %s AND %s AND %s BETWEEN %d AND %d`,
		r.everywhere("system.query_log"), writesSQL, r.onNodesSQL(), sinceSQL(time.UnixMicro(s.From)), untilSQL(time.Unix(s.Ended, 0)), startSQL, s.From, s.To)
	if r.Database != "" {
		sql += " AND has(databases, " + clickhouse.Quote(r.Database) + ")"
	}
	return sql
}

// divide counts a span in a thousand slices, and reads as many together as fit a batch. It divides a slice that is too full.
func (r *reader) divide(ctx context.Context, whole span) error {
	parts, err := query[span](ctx, r.Log, fmt.Sprintf(`
		SELECT toString(min(%s)) AS first, toString(max(%[1]s)) AS last, toString(count()) AS n, toUInt32(max(event_time)) AS ended %s
		GROUP BY intDiv(%[1]s - %[3]d, %d) AS slice ORDER BY slice`, startSQL, r.fromSQL(whole), whole.From, (whole.To-whole.From)/1000+1))
	if err != nil {
		return err
	}
	if r.total == 0 {
		for _, part := range parts {
			r.total += part.Count
		}
	}
	for len(parts) > 0 {
		batch := parts[0]
		for parts = parts[1:]; len(parts) > 0 && batch.Count+parts[0].Count <= batchRows; parts = parts[1:] {
			batch.To, batch.Count, batch.Ended = parts[0].To, batch.Count+parts[0].Count, max(batch.Ended, parts[0].Ended)
		}
		read := r.read
		if batch.Count > batchRows && batch.From < batch.To {
			read = r.divide
		}
		if err := read(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) read(ctx context.Context, batch span) error {
	rows, err := query[row](ctx, r.Log, fmt.Sprintf("SELECT %s AS node, %s %s ORDER BY %s", r.nodeSQL(), columnsSQL, r.fromSQL(batch), startSQL))
	if err != nil {
		return err
	}
	for _, row := range rows {
		if err := r.see(row.statement()); err != nil {
			return err
		}
	}
	r.done += batch.Count
	r.progress(r.done, max(r.done, r.total))
	return nil
}
