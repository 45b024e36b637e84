package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/tablelock/tablelock/internal/reach"
)

// loginCodes are ClickHouse's errors for a database, user, password or address that it does not accept.
var loginCodes = []int{81, 192, 193, 194, 195, 291, 497, 516}

var refusedByProxy = regexp.MustCompile(`: 40[13] [A-Za-z]+$`)

// Probe runs a statement in the account's database. A wrong setting is a *reach.Refusal.
func (a *Account) Probe(ctx context.Context) error {
	const fix = "check the user, password and database in CLICKHOUSE_URL"
	err := a.Exec(ctx, "SELECT 1")
	if err == nil {
		if err = a.CheckVersion(ctx); errors.Is(err, ErrTooOld) {
			return &reach.Refusal{Cause: err, Fix: "upgrade ClickHouse"}
		}
	}
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*Exception](err); ok && slices.Contains(loginCodes, e.Code) {
		return &reach.Refusal{Cause: fmt.Errorf("ClickHouse refuses %s: %w", a, err), Fix: fix}
	}
	if refusedByProxy.MatchString(err.Error()) {
		return &reach.Refusal{Cause: err, Fix: fix}
	}
	return reach.TLSFixes{
		Untrusted: "check the host and ca_file in CLICKHOUSE_URL",
		Unwelcome: "check cert_file and key_file in CLICKHOUSE_URL",
		NotTLS:    "give CLICKHOUSE_URL the secure port, or start it with http://",
	}.Judge(err)
}
