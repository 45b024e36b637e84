package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// alteration is a statement that can start a mutation: an ALTER, DELETE or UPDATE.
type alteration struct {
	Location
	ID      string `json:"id"`
	Comment string `json:"comment"`
	// From and To are when it ran, in microseconds of its node's clock.
	From int64 `json:"began,string"`
	To   int64 `json:"ended,string"`
}

const microseconds = int64(time.Second / time.Microsecond)

// ranDuring takes whole seconds, which is all that a mutation records.
func (a alteration) ranDuring(first, last int64) bool {
	return a.From/microseconds <= last && first <= a.To/microseconds
}

// logPatience is a few times the query log's usual flush interval.
const logPatience = 25 * time.Second

// Authors returns, by key, the lease that started each of a table's unfinished
// mutations. A mutation has no author of its own, so it is matched by time with
// the statements in the query log. Where that leaves a doubt, or the statement had
// no tag, the lease is "".
func (w *Warehouse) Authors(ctx context.Context, table lockengine.Table, mutations []Mutation) (map[string]string, error) {
	since := slices.MinFunc(mutations, func(a, b Mutation) int { return cmp.Compare(a.Created, b.Created) }).Created
	// A statement that failed or still runs does not list its tables, so its text must do.
	names := fmt.Sprintf(`query_kind IN ('Alter', 'Delete', 'Update') AND (current_database = %s OR position(query, %[1]s)) AND match(query, %s)`,
		clickhouse.Quote(table.Database), clickhouse.Quote(`(^|\W)`+regexp.QuoteMeta(table.Name)+`(\W|$)`))
	// This query is logged itself. Once a node's log has come that far, it has every statement that was not running.
	running, absent, err := everywhereWith[alteration](ctx, w, `
		SELECT initial_query_id AS id, Settings['log_comment'] AS comment, toString(now - toInt64(elapsed * 1e6) - 100000) AS began, toString(now) AS ended
		FROM (SELECT *, toUnixTimestamp64Micro(now64(6)) AS now FROM system.processes) WHERE `+names+`
		UNION ALL SELECT '', '', '0', toString(toUnixTimestamp64Micro(now64(6)))`, url.Values{"log_queries": {"1"}})
	if err != nil {
		return nil, err
	}
	// A statement of the same second may have started a mutation that has finished since.
	finished, _, err := everywhere[Mutation](ctx, w, fmt.Sprintf(`SELECT database, table AS name, mutation_id AS id, toUInt32(create_time) AS created
		FROM system.mutations WHERE is_done AND created >= %d AND %s`, since, among("table", []lockengine.Table{table})))
	if err != nil {
		return nil, err
	}
	mutations = slices.Concat(mutations, Filter(located(finished, func(m *Mutation) *Location { return &m.Location }), func(m Mutation) bool {
		return !slices.Contains(KeysOf(mutations), m.Key())
	}))
	w.FlushLogs(ctx)
	ctx, cancel := context.WithTimeout(ctx, logPatience)
	defer cancel()
	for why := error(nil); ; {
		logged, absentToo, err := everywhere[alteration](ctx, w, fmt.Sprintf(`
			WITH toUnixTimestamp64Micro(event_time_microseconds) AS at
			SELECT initial_query_id AS id, log_comment AS comment,
				toString(least(toUnixTimestamp64Micro(query_start_time_microseconds), at - toInt64(query_duration_ms) * 1000)) AS began, toString(at) AS ended
			FROM system.query_log WHERE event_date >= toDate(toDateTime(%d)) - 1 AND event_time >= %[1]d - 1 AND %s
			UNION ALL SELECT '', '', '0', toString(toUnixTimestamp64Micro(max(event_time_microseconds))) FROM system.query_log
			WHERE event_date >= today() - 1 AND event_time >= now() - 60`, since, names))
		if err == nil && len(absentToo) <= len(absent) && reaches(logged, running) {
			return authors(mutations, merged(slices.Concat(logged, running))), nil
		}
		if ctx.Err() == nil {
			why = cmp.Or(err, errors.New("system.query_log does not record recent statements"))
		}
		if !task.Sleep(ctx, 500*time.Millisecond) {
			return nil, cmp.Or(why, ctx.Err())
		}
	}
}

// reaches compares the rows without an id, which only tell the time.
func reaches(logged, running []answer[alteration]) bool {
	return !slices.ContainsFunc(running, func(asked answer[alteration]) bool {
		return asked.row.ID == "" && !slices.ContainsFunc(logged, func(last answer[alteration]) bool {
			return last.Location == asked.Location && last.row.ID == "" && last.row.To >= asked.row.To
		})
	})
}

// merged makes one alteration of each statement's rows, in the order of their beginning.
func merged(rows []answer[alteration]) []alteration {
	statements := make(map[string]alteration)
	for _, a := range rows {
		a.row.Location = a.Location
		if earlier, seen := statements[a.row.ID]; seen {
			a.row.From, a.row.To = min(a.row.From, earlier.From), max(a.row.To, earlier.To)
		}
		statements[a.row.ID] = a.row
	}
	delete(statements, "")
	return slices.SortedFunc(maps.Values(statements), func(a, b alteration) int { return cmp.Compare(a.From, b.From) })
}

// authors relies on a statement starting at most one mutation on each replica, while it runs.
func authors(mutations []Mutation, statements []alteration) map[string]string {
	slices.SortFunc(mutations, func(a, b Mutation) int { return cmp.Or(cmp.Compare(len(a.ID), len(b.ID)), strings.Compare(a.ID, b.ID)) })
	found := make(map[string]string)
	for _, m := range mutations {
		neighbours := slices.DeleteFunc(slices.Clone(mutations), func(other Mutation) bool { return other.Location != m.Location })
		found[m.Key()] = cmp.Or(soleAuthor(m, neighbours, statements), authorByOrder(m, neighbours, statements))
	}
	return found
}

func during(statements []alteration, first, last int64) []alteration {
	return slices.DeleteFunc(slices.Clone(statements), func(a alteration) bool { return !a.ranDuring(first, last) })
}

func span(statements []alteration) (first, last int64) {
	for _, a := range statements {
		last = max(last, a.To/microseconds)
	}
	return statements[0].From / microseconds, last
}

func (a alteration) lease() string { return lease.Tagged(a.ID + " " + a.Comment) }

// soleAuthor returns the lease of every statement that ran when m was created,
// unless it has too few statements for its mutations: someone's went unlogged.
func soleAuthor(m Mutation, mutations []Mutation, statements []alteration) string {
	candidates := during(statements, m.Created, m.Created)
	if len(candidates) == 0 {
		return ""
	}
	lease := candidates[0].lease()
	foreign := func(a alteration) bool { return a.lease() != lease }
	if slices.ContainsFunc(candidates, foreign) {
		return ""
	}
	first, last := span(candidates)
	unexplained := -len(slices.DeleteFunc(during(statements, first, last), foreign))
	for _, other := range mutations {
		if first <= other.Created && other.Created <= last && !slices.ContainsFunc(during(statements, other.Created, other.Created), foreign) {
			unexplained++
		}
	}
	if unexplained > 0 {
		return ""
	}
	return lease
}

// authorByOrder tells apart the statements of one second, if they ran one after
// another on one node and each left a mutation.
func authorByOrder(m Mutation, mutations []Mutation, statements []alteration) string {
	var group []alteration
	first, last := m.Created, m.Created
	for wider := during(statements, first, last); len(wider) > len(group); wider = during(statements, first, last) {
		group = wider
		first, last = span(group)
	}
	mutations = slices.DeleteFunc(slices.Clone(mutations), func(other Mutation) bool { return other.Created < first || last < other.Created })
	if len(mutations) != len(group) {
		return ""
	}
	for i, a := range group[1:] {
		if a.Location != group[i].Location || a.From < group[i].To {
			return ""
		}
	}
	return group[slices.IndexFunc(mutations, func(other Mutation) bool { return other.ID == m.ID })].lease()
}
