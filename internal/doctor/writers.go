package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/lockengine"
)

// Writer is a ClickHouse user and client that changed a managed table without its lock.
type Writer struct {
	Table  string `json:"table"`
	User   string `json:"user"`
	Client string `json:"client"`
	// Job is set if the writer held a lease, but not one for writing this table.
	Job        string    `json:"job,omitempty"`
	Statements int       `json:"statements"`
	Last       time.Time `json:"last"`
	// QueryID finds the last statement in system.query_log. Its text may hold secrets, so it is not shown.
	QueryID string `json:"query_id"`
}

// writes is one group of statements from the query log.
type writes struct {
	Table   string    `json:"written"`
	User    string    `json:"user"`
	Client  string    `json:"client"`
	Lease   string    `json:"lease"`
	Count   int       `json:"n"`
	Last    time.Time `json:"last"`
	QueryID string    `json:"last_id"`
}

// writesSQL takes the written table from the privileges that a statement used,
// since the column tables mixes it with those that were read. A statement that
// failed while running may have written too. Creating a view or a Buffer table
// checks the right to insert into its target, which counts only if rows were written. Its arguments are the managed
// tables, the microsecond from which each has been, and the seconds to look back.
const writesSQL = `
	SELECT written, user, if(client_name != '', client_name, http_user_agent) AS client,
		extract(concat(query_id, ' ', log_comment), 'tablelock-([0-9a-f-]{36})') AS lease, toUInt32(count()) AS n,
		formatDateTime(max(event_time), '%%FT%%TZ', 'UTC') AS last, argMax(query_id, event_time_microseconds) AS last_id
	FROM system.query_log
	ARRAY JOIN arrayDistinct(arrayMap(p -> replaceAll(extract(p, ' ON (.*)$'), char(96), ''),
		arrayFilter(p -> match(p, '(^|, )(ALTER|TRUNCATE|OPTIMIZE|CREATE|DROP)')
			OR match(p, '(^|, )INSERT') AND (query_kind != 'Create' OR written_rows > 0), used_privileges))) AS written
	WHERE type IN ('QueryFinish', 'ExceptionWhileProcessing') AND is_initial_query
		AND query_kind IN ('Insert', 'Alter', 'Update', 'Delete', 'Drop', 'Rename', 'Create', 'Optimize')
		AND transform(written, [%s], CAST([%s], 'Array(Int64)'), toInt64(9223372036854775807)) <= toUnixTimestamp64Micro(event_time_microseconds)
		AND event_date >= toDate(now() - %[3]d) AND event_time >= now() - %[3]d
	GROUP BY written, user, client, lease`

// loggedName is a table's name as writesSQL has it: without backticks, because
// ClickHouse also puts them around some plain words.
func loggedName(t lockengine.Table) string { return strings.ReplaceAll(t.SQL(), "`", "") }

func (d *doctor) checkWriters(ctx context.Context) Check {
	const again = "run the command again, with a longer --timeout or a shorter --since"
	managed, err := d.managed(ctx)
	if err != nil {
		return fail("cannot list the managed tables: %v", err).fix(again)
	}
	if len(managed) == 0 {
		return Check{Status: Skipped, Message: "no table has been locked yet"}
	}
	byName := make(map[string]lockengine.Table)
	var names, firsts []string
	for table, first := range managed {
		byName[loggedName(table)] = table
		names, firsts = append(names, clickhouse.Quote(loggedName(table))), append(firsts, strconv.FormatInt(first.UnixMicro(), 10))
	}
	logs, err := inspect.QueryReplicas[writes](ctx, d.locks.Warehouse,
		fmt.Sprintf(writesSQL, strings.Join(names, ", "), strings.Join(firsts, ", "), int(d.Since.Seconds())))
	const unknownTable = 60
	if e, ok := errors.AsType[*clickhouse.Exception](err); ok && e.Code == unknownTable {
		return warn("ClickHouse has no system.query_log").fix("turn query_log on; if it is on, run SYSTEM FLUSH LOGS, since the first flush makes the table")
	} else if err != nil {
		return warn("cannot read system.query_log: %v", err).fix("%s, or use a shorter --since", d.grant([]string{"SELECT ON system.query_log"}))
	}
	if d.report.Writers, err = d.unlocked(ctx, slices.Concat(slices.Collect(maps.Values(logs))...), byName); err != nil {
		return fail("cannot look up the writers' leases: %v", err).fix(again)
	}
	if len(d.report.Writers) == 0 {
		return pass("in the last %s nobody changed a managed table without its lock", d.Since)
	}
	var tables []string
	for _, w := range d.report.Writers {
		tables = append(tables, w.Table)
	}
	return fail("in the last %s, changed without a lock: %s", d.Since, some(slices.Compact(tables))).
		fix("point those writers at the proxy, or run them under 'tablelock run' or the Go plugin, on the connection that it gives, and submit DDL with 'tablelock change'")
}

func (d *doctor) unlocked(ctx context.Context, all []writes, byName map[string]lockengine.Table) ([]Writer, error) {
	var ids []string
	for _, w := range all {
		ids = append(ids, w.Lease)
	}
	leases, err := d.locks.DB.GetAll(ctx, slices.Compact(slices.Sorted(slices.Values(ids))))
	if err != nil {
		return []Writer{}, err
	}
	jobs, mayWrite := make(map[string]string), make(map[string][]lockengine.Table)
	for _, l := range leases {
		jobs[l.ID] = cmp.Or(l.Job, l.Label, l.ID)
		mayWrite[l.ID] = l.Tables(func(k lockengine.Kind) bool { return k != lockengine.KindRead })
	}
	found := make(map[Writer]Writer)
	for _, w := range all {
		table := byName[w.Table]
		// A lease that is not in the history has been pruned, or belongs to another deployment.
		if pruned := w.Lease != "" && jobs[w.Lease] == ""; pruned || slices.Contains(mayWrite[w.Lease], table) {
			continue
		}
		key := Writer{Table: table.String(), User: w.User, Client: w.Client, Job: jobs[w.Lease]}
		sum := cmp.Or(found[key], key)
		if sum.Statements += w.Count; w.Last.After(sum.Last) {
			sum.Last, sum.QueryID = w.Last, w.QueryID
		}
		found[key] = sum
	}
	writers := slices.AppendSeq([]Writer{}, maps.Values(found))
	slices.SortFunc(writers, func(a, b Writer) int { return cmp.Or(cmp.Compare(a.Table, b.Table), b.Last.Compare(a.Last)) })
	return writers, nil
}
