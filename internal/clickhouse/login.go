package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// Identity is a user on one ClickHouse node. A session belongs to exactly one.
type Identity struct {
	Node string `json:"node"`
	User string `json:"user"`
}

// nodeSQL names the node that runs it. Neither half is enough alone: copies of
// one data folder share a UUID, and containers can share a host name.
const nodeSQL = `concat(hostName(), ':', toString(tcpPort()), '/', toString(serverUUID()))`

const identitySQL = `SELECT ` + nodeSQL + ` AS node, currentUser() AS user`

// Login is what ClickHouse says of an account.
type Login struct {
	Identity
	// Fixed are the settings that the user is not free to change, or that this version lacks.
	Fixed []string `json:"fixed"`
	// Cutting are those of them whose values can cut an answer short without an error.
	Cutting []string `json:"cutting"`
}

const loginSQL = `WITH readonly OR min IS NOT NULL OR max IS NOT NULL AS constrained ` + identitySQL + `,
	groupArrayIf(name, constrained) || if(countIf(name = 'deduplicate_insert') > 0, [], ['deduplicate_insert']) AS fixed,
	groupArrayIf(name, constrained AND name IN ('result_overflow_mode', 'read_overflow_mode', 'timeout_overflow_mode') AND value != 'throw') AS cutting
	FROM system.settings`

// Identify asks ClickHouse which node and user the account reaches, and what that user may set.
func (a *Account) Identify(ctx context.Context) (Login, error) {
	return queryRow[Login](ctx, a, loginSQL, nil)
}

// findLimit adds the setting limit to Cutting where it belongs. ClickHouse shows its value as 0 to the query that it cuts.
func (a *Account) findLimit(ctx context.Context, login *Login) error {
	if !slices.Contains(login.Fixed, "limit") {
		return nil
	}
	const plenty = 10_000
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, err := a.post(ctx, fmt.Sprintf("SELECT '' FROM numbers(%d) FORMAT TSV", plenty), login.lightly())
	if err == nil && strings.Count(rows, "\n") < plenty {
		login.Cutting = append(login.Cutting, "limit")
	}
	return err
}

func (a *Account) identify(ctx context.Context, params url.Values) (Identity, error) {
	return queryRow[Identity](ctx, a, identitySQL, params)
}

func queryRow[T any](ctx context.Context, a *Account, sql string, params url.Values) (none T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, err := query[T](ctx, a, sql, params)
	if err != nil {
		return none, err
	}
	if len(rows) != 1 {
		return none, a.unreachable(errors.New("the answer is not ClickHouse's"))
	}
	return rows[0], nil
}

// Permitted removes from settings those that ClickHouse could refuse, and returns the rest.
func (l Login) Permitted(settings url.Values) url.Values {
	maps.DeleteFunc(settings, func(name string, _ []string) bool { return slices.Contains(l.Fixed, name) })
	return settings
}

// lightly keeps one of tablelock's own small queries out of the logs and on one
// thread, which nearly halves its cost. It lets the query name many tables, and
// keeps the user's profile from cutting the answer short.
func (l Login) lightly() url.Values {
	return l.Permitted(url.Values{
		"log_queries": {"0"}, "log_processors_profiles": {"0"}, "use_query_cache": {"0"}, "max_query_size": {"16777216"},
		"max_threads": {"1"}, "output_format_parallel_formatting": {"0"},
		"query_profiler_real_time_period_ns": {"0"}, "query_profiler_cpu_time_period_ns": {"0"},
		"limit": {"0"}, "offset": {"0"}, "max_result_rows": {"0"}, "max_result_bytes": {"0"}, "max_rows_to_read": {"0"},
		"result_overflow_mode": {"throw"}, "read_overflow_mode": {"throw"}, "timeout_overflow_mode": {"throw"},
	})
}
