package querylog

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

// Mutation is one that a node still lists. The query log does not say when it ended, but the parts that it wrote do.
type Mutation struct {
	Node  int
	Table lockengine.Table `json:"-"`
	// Created is in seconds.
	Created int64
	Done    bool
	// Each partition is mutated up to its version. A table that is not replicated has one version, under an empty id.
	Partitions, Versions []string
}

// Mutations returns those created since a time, by table. ClickHouse keeps a table's last hundred.
func (l *Log) Mutations(ctx context.Context, since time.Time) (map[lockengine.Table][]Mutation, error) {
	rows, err := query[struct {
		Mutation
		Database, Name string
	}](ctx, l, fmt.Sprintf(`
		SELECT %s AS node, database, table AS name, toUInt32(create_time) AS created, toBool(is_done) AS done,
			block_numbers.partition_id AS partitions, arrayMap(n -> toString(n), block_numbers.number) AS versions
		FROM %s WHERE created >= %d`, l.nodeSQL(), l.everywhere("system.mutations"), since.Unix()))
	mutations := make(map[lockengine.Table][]Mutation)
	for _, r := range rows {
		r.Table = lockengine.Table{Database: r.Database, Name: r.Name}
		mutations[r.Table] = append(mutations[r.Table], r.Mutation)
	}
	return mutations, err
}

// ForgottenAtOnce reports whether the table was truncated, dropped or replaced in the second in which a statement
// ended. ClickHouse then no longer lists that statement's mutation, and any of the same second is a later one.
func (l *Log) ForgottenAtOnce(ctx context.Context, s *Statement, table lockengine.Table, node int) (bool, error) {
	next := s.End.Truncate(time.Second).Add(time.Second)
	rows, err := query[struct{}](ctx, l, fmt.Sprintf(`
		SELECT 1 FROM %s WHERE %s = %d AND %s AND %s AND type = 'QueryFinish' AND query_kind IN ('Drop', 'Create') AND %s
			AND NOT match(query, '(?i)IF\\s+NOT\\s+EXISTS') AND toUnixTimestamp64Micro(query_start_time_microseconds) BETWEEN %d AND %d LIMIT 1`,
		l.everywhere("system.query_log"), l.nodeSQL(), node, sinceSQL(s.End), untilSQL(next), writesToSQL(table), s.End.UnixMicro(), next.UnixMicro()))
	return len(rows) > 0, err
}

// Parts describes those that something wrote to one partition.
type Parts struct {
	Partition string
	Rows      uint64 `json:"n,string"`
	// The last was written between these two microseconds.
	After  int64 `json:",string"`
	Before int64 `json:",string"`
}

// Mutated returns the parts that a finished mutation wrote, as far as they can still be found.
func (l *Log) Mutated(ctx context.Context, m Mutation) ([]Parts, error) {
	var ids []string
	for _, id := range m.Partitions {
		ids = append(ids, clickhouse.Quote(id))
	}
	if len(ids) == 0 {
		return nil, nil
	}
	version := fmt.Sprintf("transform(partition_id, [%s], CAST([%s], 'Array(Int64)'), toInt64(0))", strings.Join(ids, ", "), strings.Join(m.Versions, ", "))
	if m.Partitions[0] == "" {
		version = m.Versions[0]
	}
	// A part's name ends in its first block, last block and level, and then its version once it has been mutated.
	versionOf := func(name string) string {
		return fmt.Sprintf("toInt64OrZero(splitByChar('_', %s)[if(countSubstrings(%[1]s, '_') > 3, 5, 2)])", name)
	}
	where := fmt.Sprintf("%s AND %s = %d", tableSQL(m.Table), l.nodeSQL(), m.Node)
	if parts, err := l.logged(ctx, fmt.Sprintf("%s AND %s AND event_type = 'MutatePart' AND %s < %s AND %[4]s <= %s",
		where, sinceSQL(time.Unix(m.Created, 0)), versionOf("merged_from[1]"), version, versionOf("part_name"))); err != nil || len(parts) > 0 {
		return parts, err
	}
	// A merge keeps the version and renews the time. So a part counts only if it was never merged, or if the one that it replaced is still listed.
	return l.listed(ctx, fmt.Sprintf(`
		SELECT partition_id, argMinIf(rows, data_version, data_version >= %s) AS part_rows, minIf(modification_time, data_version >= %[1]s) AS written
		FROM %s WHERE %s AND min_block_number < %[1]s GROUP BY partition_id, min_block_number, max_block_number, level
		HAVING max(data_version) >= %[1]s AND (min(data_version) < %[1]s OR level = 0 AND min(data_version) = %[1]s)`, version, l.everywhere("system.parts"), where))
}

// MutatedAfter is Mutated for a mutation that is no longer listed, as after a TRUNCATE. It returns the parts
// that were mutated within a day of its statement, and before the next that could have started another.
func (l *Log) MutatedAfter(ctx context.Context, s *Statement, table lockengine.Table, node int) ([]Parts, error) {
	end := s.End.Add(24 * time.Hour)
	period := fmt.Sprintf("%s AND %s", sinceSQL(s.Start), untilSQL(end))
	return l.logged(ctx, fmt.Sprintf(`%s AND %s = %d AND %s AND event_type = 'MutatePart' AND toUnixTimestamp64Micro(event_time_microseconds) BETWEEN %d AND (
		SELECT ifNull(minOrNull(toUnixTimestamp64Micro(query_start_time_microseconds)), %d) FROM %s
		WHERE %[4]s AND query_kind IN ('Alter', 'Delete', 'Update') AND toUnixTimestamp64Micro(query_start_time_microseconds) > %[8]d AND %s)`,
		tableSQL(table), l.nodeSQL(), node, period, s.Start.UnixMicro(), end.UnixMicro(), l.everywhere("system.query_log"), s.End.UnixMicro(), writesToSQL(table)))
}

// Cloned returns the parts that a statement took from another table, as far as they can still be found.
func (l *Log) Cloned(ctx context.Context, s *Statement) ([]Parts, error) {
	where := fmt.Sprintf("%s AND %s = %d", tableSQL(s.Written[0]), l.nodeSQL(), s.Node)
	if parts, err := l.logged(ctx, fmt.Sprintf("%s AND %s AND %s AND event_type = 'NewPart' AND query_id = %s",
		where, sinceSQL(s.Start), untilSQL(s.End), clickhouse.Quote(s.ID))); err != nil || len(parts) > 0 {
		return parts, err
	}
	first, last := s.Seconds()
	// A part names no statement. Of those that appeared in the same seconds, an insert's is known by its number of rows.
	return l.listed(ctx, fmt.Sprintf(`
		SELECT partition_id, rows AS part_rows, modification_time AS written FROM %s
		WHERE %s AND active AND min_block_number = max_block_number AND data_version = min_block_number AND toUInt32(modification_time) BETWEEN %d AND %d
			AND rows GLOBAL NOT IN (SELECT written_rows FROM %s WHERE %s AND %s AND query_kind = 'Insert' AND %s)`,
		l.everywhere("system.parts"), where, first, last,
		l.everywhere("system.query_log"), sinceSQL(time.Unix(first, 0)), untilSQL(s.End.Add(5*time.Second)), writesToSQL(s.Written[0])))
}

func writesToSQL(table lockengine.Table) string {
	return fmt.Sprintf("arrayExists(t -> replaceAll(t, char(96), '') = %s, %s)", clickhouse.Quote(loggedName(table)), writtenSQL)
}

// logged sums up events of system.part_log. It finds none if there is no such log, or the user may not read it.
func (l *Log) logged(ctx context.Context, where string) ([]Parts, error) {
	parts, err := query[Parts](ctx, l, fmt.Sprintf(`
		SELECT partition_id AS partition, toString(sum(rows)) AS n, toString(toUnixTimestamp64Micro(max(event_time_microseconds))) AS after, after AS before
		FROM %s WHERE error = 0 AND %s GROUP BY partition_id`, l.everywhere("system.part_log"), where))
	if clickhouse.HasCode(err, clickhouse.CodeUnknownTable, clickhouse.CodeAccessDenied) {
		return nil, nil
	}
	return parts, err
}

// listed sums up rows of system.parts, whose times are in seconds.
func (l *Log) listed(ctx context.Context, sql string) ([]Parts, error) {
	parts, err := query[Parts](ctx, l, fmt.Sprintf(`
		SELECT partition_id AS partition, toString(sum(part_rows)) AS n, toString(toInt64(max(written)) * 1000000) AS after,
			toString(toInt64(max(written)) * 1000000 + 999999) AS before
		FROM (%s) GROUP BY partition_id`, sql))
	if clickhouse.HasCode(err, clickhouse.CodeAccessDenied) {
		return nil, nil
	}
	return parts, err
}
