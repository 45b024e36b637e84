// Package inspect reads ClickHouse's system tables on every replica, and stops work
// there. It reports what it sees, and decides nothing about locks.
package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/lease"
)

// Warehouse is the ClickHouse that tablelock guards: one node, or every replica
// of a cluster. It is safe for concurrent use.
type Warehouse struct {
	own     *clickhouse.Account
	writers []*clickhouse.Account

	mu           sync.Mutex
	cluster      string
	login        *clickhouse.Login
	identifiedAt time.Time
	logins       map[lease.Identity]*clickhouse.Account
	replicas     map[string]string // by node
	routes       map[string]route  // by replica
	features     features
	rights       rights
	// queued says when each command was last put in the ON CLUSTER queue.
	queued map[string]time.Time

	// hasBuffers is set once ClickHouse has been seen to flush a Buffer table.
	hasBuffers atomic.Bool
	ddl        ddlCache
}

// NewWarehouse returns the warehouse behind own. Sessions of the writers can be closed too.
func NewWarehouse(own *clickhouse.Account, writers []*clickhouse.Account) *Warehouse {
	return &Warehouse{
		own: own, writers: writers,
		logins: make(map[lease.Identity]*clickhouse.Account), replicas: make(map[string]string), routes: make(map[string]route), queued: make(map[string]time.Time),
	}
}

// Account is the account that watches the warehouse.
func (w *Warehouse) Account() *clickhouse.Account { return w.own }

// SetCluster names the cluster whose replicas are watched, or none.
func (w *Warehouse) SetCluster(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cluster = name
}

func (w *Warehouse) clusterName() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cluster
}

// Login returns the own account's login, as last seen.
func (w *Warehouse) Login(ctx context.Context) (clickhouse.Login, error) {
	w.mu.Lock()
	login := w.login
	w.mu.Unlock()
	if login != nil {
		return *login, nil
	}
	return w.Identify(ctx)
}

// Identify asks ClickHouse for the own account's login.
func (w *Warehouse) Identify(ctx context.Context) (clickhouse.Login, error) {
	login, err := w.own.Identify(ctx)
	if err == nil {
		err = w.own.FindLimit(ctx, &login)
	}
	if err != nil {
		return clickhouse.Login{}, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.login, w.identifiedAt, w.logins[login.Identity] = &login, time.Now(), w.own
	return login, nil
}

// Probe reports whether ClickHouse answers, and keeps the login current. Identify
// reads all of system.settings, which is too costly to repeat at a short heartbeat.
func (w *Warehouse) Probe(ctx context.Context) (err error) {
	w.mu.Lock()
	fresh := time.Since(w.identifiedAt) < 1500*time.Millisecond
	w.mu.Unlock()
	if fresh {
		_, err = w.own.Reaches(ctx, nil)
	} else {
		_, err = w.Identify(ctx)
	}
	return err
}

// Discover finds every user and node whose sessions this process can close: the
// configured accounts, and the same users on each replica of the cluster. It
// never logs in at an address that a holder supplied. The error is the first
// failure; the rest were still tried.
func (w *Warehouse) Discover(ctx context.Context) error {
	_, first := w.Identify(ctx)
	for _, a := range w.writers {
		if _, err := w.logIn(ctx, a, true); err != nil && first == nil {
			first = fmt.Errorf("clickhouse.writers: %s: %w", a, err)
		}
	}
	routes, err := w.replicaRoutes(ctx)
	for _, r := range routes {
		// A replica need not be reachable directly. Its holders are then client-fenced.
		if identity, err := w.logIn(ctx, r.account, false); err == nil && identity.Node == r.Node {
			w.mu.Lock()
			w.routes[r.Replica] = r
			w.mu.Unlock()
		}
		for _, a := range w.writers {
			_, _ = w.logIn(ctx, a.At(r.account.Host), false)
		}
	}
	return cmp.Or(first, err)
}

// logIn notes whom an account reaches. One that is configured replaces any other way there.
func (w *Warehouse) logIn(ctx context.Context, a *clickhouse.Account, configured bool) (lease.Identity, error) {
	identity, err := a.Reaches(ctx, nil)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil && (configured || w.logins[identity] == nil) {
		w.logins[identity] = a
	}
	return identity, err
}

// replicaRoutes has the own user at the HTTP address of each replica that answers the cluster.
func (w *Warehouse) replicaRoutes(ctx context.Context) ([]route, error) {
	if w.clusterName() == "" {
		return nil, nil
	}
	type port struct {
		Port int `json:"port"`
	}
	answers, _, err := everywhere[port](ctx, w, fmt.Sprintf("SELECT getServerPort('%s_port') AS port", w.own.Scheme))
	var routes []route
	for _, a := range answers {
		host, _, _ := net.SplitHostPort(a.Replica)
		routes = append(routes, route{a.Location, w.own.At(net.JoinHostPort(host, strconv.Itoa(a.row.Port)))})
	}
	return routes, err
}

// Identities lists the users and nodes whose sessions this process can close.
func (w *Warehouse) Identities() []lease.Identity {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.logins))
}

// Replicas maps each node that has answered to its name in the cluster.
func (w *Warehouse) Replicas() map[string]string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.replicas)
}

// AccountOf returns the account that reaches one of the Identities, or nil.
func (w *Warehouse) AccountOf(identity lease.Identity) *clickhouse.Account {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.logins[identity]
}

// CloseSession fences a session. Any error means that it may still be usable.
func (w *Warehouse) CloseSession(ctx context.Context, s lease.Session) error {
	a := w.AccountOf(s.Identity)
	if a == nil {
		return fmt.Errorf("no address in CLICKHOUSE_URL or clickhouse.writers reaches it as the user %s", s.User)
	}
	return session.Close(ctx, a, s)
}

// ReplicaAccounts returns the own user at the HTTP address of each replica that
// answers the cluster. Such an address need not be reachable from here.
func (w *Warehouse) ReplicaAccounts(ctx context.Context) ([]*clickhouse.Account, error) {
	routes, err := w.replicaRoutes(ctx)
	var accounts []*clickhouse.Account
	for _, r := range routes {
		accounts = append(accounts, r.account)
	}
	return accounts, err
}
