package inspect

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

// rightsTrustedFor is how long an answer about a grant is reused.
const rightsTrustedFor = 5 * time.Second

// rights remembers, by host and grant scope, whether SHOW TABLES is granted.
type rights struct {
	since   time.Time
	granted map[string]bool
}

// hidden returns the tables that the account may not see, here or on a replica
// that answered and that it can log in to. Their mutations are left out of
// system.mutations without any error, which would look like quiet.
func (w *Warehouse) hidden(ctx context.Context, tables []lockengine.Table, silent Absent) (map[lockengine.Table]error, error) {
	login, err := w.Login(ctx)
	if err != nil {
		return nil, err
	}
	accounts := []*clickhouse.Account{w.own}
	w.mu.Lock()
	for _, node := range slices.Sorted(maps.Keys(w.replicas)) {
		a := w.logins[lease.Identity{Node: node, User: login.User}]
		if r := w.routes[w.replicas[node]]; r.Node == node {
			a = r.account // The own address may be a balancer, and lead elsewhere.
		}
		if a != nil && a != w.own && silent[w.replicas[node]] == "" {
			accounts = append(accounts, a)
		}
	}
	w.mu.Unlock()
	hidden := make(map[lockengine.Table]error)
	for _, a := range accounts {
		for _, t := range tables {
			database := strings.TrimSuffix(lockengine.Table{Database: t.Database}.SQL(), "``") + "*"
			visible := false
			for _, scope := range []string{"*.*", database, t.SQL()} {
				if visible, err = w.maySee(ctx, a, login, scope); err != nil || visible {
					break
				}
			}
			if err != nil {
				return nil, err
			}
			if !visible {
				hidden[t] = fmt.Errorf("the ClickHouse user %s cannot see the mutations of %s at %s; run GRANT SHOW TABLES ON %s TO %[1]s", a.User, t, a.Host, database)
			}
		}
	}
	return hidden, nil
}

func (w *Warehouse) maySee(ctx context.Context, a *clickhouse.Account, as clickhouse.Login, scope string) (bool, error) {
	key := a.Host + " " + scope
	w.mu.Lock()
	if time.Since(w.rights.since) > rightsTrustedFor {
		w.rights = rights{since: time.Now(), granted: make(map[string]bool)}
	}
	granted, known := w.rights.granted[key]
	w.mu.Unlock()
	if known {
		return granted, nil
	}
	granted, err := a.GrantedWith(ctx, "SHOW TABLES ON "+scope, as.Light())
	if err != nil {
		return false, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.rights.granted[key] = granted
	return granted, nil
}
