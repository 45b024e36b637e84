package querylog

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

// Writer counts the statements with which one user, client and lease changed one table.
type Writer struct {
	Table               lockengine.Table `json:"-"`
	User, Client, Lease string
	Count               int
	Last                time.Time
	// QueryID is that of the last statement.
	QueryID string
}

// Writers lists who changed the tables since a time, and for each table only from its own.
func (l *Log) Writers(ctx context.Context, since time.Time, tables map[lockengine.Table]time.Time) ([]Writer, error) {
	return l.writers(ctx, writesSQL, since, tables)
}

// Untagged lists who inserted into the tables since a time, with no lease.
func (l *Log) Untagged(ctx context.Context, since time.Time, tables []lockengine.Table) ([]Writer, error) {
	from := make(map[lockengine.Table]time.Time)
	for _, t := range tables {
		from[t] = since
	}
	return l.writers(ctx, "type = 'QueryFinish' AND query_kind = 'Insert' AND lease = ''", since, from)
}

func (l *Log) writers(ctx context.Context, condition string, since time.Time, tables map[lockengine.Table]time.Time) ([]Writer, error) {
	byName := make(map[string]lockengine.Table)
	var names, firsts []string
	for table, first := range tables {
		name := loggedName(table)
		byName[name], names, firsts = table, append(names, clickhouse.Quote(name)), append(firsts, strconv.FormatInt(first.UnixMicro(), 10))
	}
	rows, err := query[struct {
		Writer
		Name string
	}](ctx, l, fmt.Sprintf(`
		SELECT name, user, %s AS client, %s AS lease, toUInt32(count()) AS count,
			formatDateTime(max(event_time), '%%FT%%TZ', 'UTC') AS last, argMax(query_id, event_time_microseconds) AS queryID
		FROM %s ARRAY JOIN arrayDistinct(arrayMap(t -> replaceAll(t, char(96), ''), %s)) AS name
		WHERE %s AND is_initial_query AND %s
			AND transform(name, [%s], CAST([%s], 'Array(Int64)'), toInt64(9223372036854775807)) <= toUnixTimestamp64Micro(event_time_microseconds)
		GROUP BY name, user, client, lease ORDER BY name, user, client, lease`,
		clientSQL, leaseSQL, l.everywhere("system.query_log"), writtenSQL, condition, sinceSQL(since), strings.Join(names, ", "), strings.Join(firsts, ", ")))
	writers := make([]Writer, len(rows))
	for i, row := range rows {
		row.Table = byName[row.Name]
		writers[i] = row.Writer
	}
	return writers, err
}
