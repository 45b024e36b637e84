package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/lease"
)

// NodeSQL names the node that runs it. Neither half is enough alone: copies of
// one data folder share a UUID, and containers can share a host name.
const NodeSQL = `concat(hostName(), ':', toString(tcpPort()), '/', toString(serverUUID()))`

const IdentitySQL = `SELECT ` + NodeSQL + ` AS node, currentUser() AS user`

// Login is what ClickHouse says of an account.
type Login struct {
	lease.Identity
	// Fixed are the settings that the user is not free to change, or that this version lacks.
	Fixed []string `json:"fixed"`
	// Cutting are those of them whose values can cut an answer short without an error.
	Cutting []string `json:"cutting"`
}

const loginSQL = `WITH readonly OR min IS NOT NULL OR max IS NOT NULL AS constrained ` + IdentitySQL + `,
	groupArrayIf(name, constrained) || if(countIf(name = 'deduplicate_insert') > 0, [], ['deduplicate_insert']) AS fixed,
	groupArrayIf(name, constrained AND name IN ('result_overflow_mode', 'read_overflow_mode', 'timeout_overflow_mode') AND value != 'throw') AS cutting
	FROM system.settings`

// Identify asks ClickHouse which node and user the account reaches, and what that user may set.
func (a *Account) Identify(ctx context.Context) (Login, error) {
	return QueryRow[Login](ctx, a, loginSQL, nil)
}

// FindLimit adds the setting limit to Cutting where it belongs. ClickHouse shows its value as 0 to the query that it cuts.
func (a *Account) FindLimit(ctx context.Context, login *Login) error {
	if !slices.Contains(login.Fixed, "limit") {
		return nil
	}
	const plenty = 10_000
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	rows, err := a.Post(ctx, fmt.Sprintf("SELECT '' FROM numbers(%d) FORMAT TSV", plenty), login.Light())
	if err == nil && strings.Count(rows, "\n") < plenty {
		login.Cutting = append(login.Cutting, "limit")
	}
	return err
}

func (a *Account) Reaches(ctx context.Context, params url.Values) (lease.Identity, error) {
	return QueryRow[lease.Identity](ctx, a, IdentitySQL, params)
}

func QueryRow[T any](ctx context.Context, a *Account, sql string, params url.Values) (none T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	rows, err := QueryWith[T](ctx, a, sql, params)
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

// Light keeps one of tablelock's own small queries out of the logs and on one
// thread, which nearly halves its cost. It lets the query name many tables, and
// keeps the user's profile from cutting the answer short.
func (l Login) Light() url.Values {
	return l.Permitted(url.Values{
		"log_queries": {"0"}, "log_processors_profiles": {"0"}, "use_query_cache": {"0"}, "max_query_size": {"16777216"},
		"max_threads": {"1"}, "output_format_parallel_formatting": {"0"},
		"query_profiler_real_time_period_ns": {"0"}, "query_profiler_cpu_time_period_ns": {"0"},
		"limit": {"0"}, "offset": {"0"}, "max_result_rows": {"0"}, "max_result_bytes": {"0"}, "max_rows_to_read": {"0"},
		"result_overflow_mode": {"throw"}, "read_overflow_mode": {"throw"}, "timeout_overflow_mode": {"throw"},
	})
}

// Granted reports whether the account has a privilege, such as "SHOW TABLES ON db.*", on its own node.
func (a *Account) Granted(ctx context.Context, privilege string) (bool, error) {
	return a.GrantedWith(ctx, privilege, nil)
}

// CheckVersion fails if ClickHouse is too old to say what a user may see. No lock could pass on there.
func (a *Account) CheckVersion(ctx context.Context) error {
	if _, err := a.Granted(ctx, "SHOW TABLES ON *.*"); !HasCode(err, codeSyntax) {
		return err
	}
	version, err := a.Post(ctx, "SELECT version()", nil)
	if err != nil {
		return err
	}
	return fmt.Errorf("ClickHouse at %s is version %s: %w", a.Host, strings.TrimSpace(version), ErrTooOld)
}

// ErrTooOld is what CheckVersion wraps.
var ErrTooOld = errors.New("tablelock needs 24.12 or later, because without CHECK GRANT no lock could be released")

func (a *Account) GrantedWith(ctx context.Context, privilege string, params url.Values) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	answer, err := a.Post(ctx, "CHECK GRANT "+privilege, params)
	return strings.TrimSpace(answer) == "1", err
}
