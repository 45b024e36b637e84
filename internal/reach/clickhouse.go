package reach

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/tablelock/tablelock/internal/clickhouse"
)

// loginCodes are ClickHouse's errors for a database, user, password or address that it does not accept.
var loginCodes = []int{81, 192, 193, 194, 195, 291, 497, 516}

var refusedByProxy = regexp.MustCompile(`: 40[13] [A-Za-z]+$`)

// ClickHouse runs a statement in the account's database.
func ClickHouse(ctx context.Context, account *clickhouse.Account) error {
	const fix = "check the user, password and database in CLICKHOUSE_URL"
	err := account.Exec(ctx, "SELECT 1")
	if err == nil {
		if err = account.CheckVersion(ctx); errors.Is(err, clickhouse.ErrTooOld) {
			return &Refusal{err, "upgrade ClickHouse"}
		}
	}
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*clickhouse.Exception](err); ok && slices.Contains(loginCodes, e.Code) {
		return &Refusal{fmt.Errorf("ClickHouse refuses %s: %w", account, err), fix}
	}
	if refusedByProxy.MatchString(err.Error()) {
		return &Refusal{err, fix}
	}
	return tlsFixes{
		untrusted: "check the host and ca_file in CLICKHOUSE_URL",
		unwelcome: "check cert_file and key_file in CLICKHOUSE_URL",
		notTLS:    "give CLICKHOUSE_URL the secure port, or start it with http://",
	}.judge(err)
}
