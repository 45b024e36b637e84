package clickhouse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// Granted reports whether the account has a privilege, such as "SHOW TABLES ON db.*", on its own node.
func (a *Account) Granted(ctx context.Context, privilege string) (bool, error) {
	return a.granted(ctx, privilege, nil)
}

// CheckVersion fails if ClickHouse is too old to say what a user may see. No lock could pass on there.
func (a *Account) CheckVersion(ctx context.Context) error {
	if _, err := a.Granted(ctx, "SHOW TABLES ON *.*"); !hasCode(err, codeSyntax) {
		return err
	}
	version, err := a.post(ctx, "SELECT version()", nil)
	if err != nil {
		return err
	}
	return fmt.Errorf("ClickHouse at %s is version %s: %w", a.host, strings.TrimSpace(version), ErrTooOld)
}

// ErrTooOld is what CheckVersion wraps.
var ErrTooOld = errors.New("tablelock needs 24.12 or later, because without CHECK GRANT no lock could be released")

func (a *Account) granted(ctx context.Context, privilege string, params url.Values) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	answer, err := a.post(ctx, "CHECK GRANT "+privilege, params)
	return strings.TrimSpace(answer) == "1", err
}

// ReplicaAccounts returns the own user at the HTTP address of each replica that
// answers the cluster. Such an address need not be reachable from here.
func (w *Warehouse) ReplicaAccounts(ctx context.Context) ([]*Account, error) {
	routes, err := w.replicaRoutes(ctx)
	var accounts []*Account
	for _, r := range routes {
		accounts = append(accounts, r.account)
	}
	return accounts, err
}

// QueryReplicas runs a query on every replica as the quiet check does, and returns
// the rows by replica. Without a cluster the one key is "". A silent replica is an error.
func QueryReplicas[T any](ctx context.Context, w *Warehouse, sql string) (map[string][]T, error) {
	answers, silent, err := everywhere[T](ctx, w, sql)
	err = cmp.Or(err, silent.Err())
	rows := make(map[string][]T)
	for _, a := range answers {
		rows[a.Replica] = append(rows[a.Replica], a.row)
	}
	return rows, err
}
