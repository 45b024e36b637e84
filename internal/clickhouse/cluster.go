package clickhouse

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"
)

// Warehouse is the ClickHouse that tablelock guards: one node, or every replica
// of a cluster. It is safe for concurrent use.
type Warehouse struct {
	own     *Account
	writers []*Account

	mu       sync.Mutex
	cluster  string
	login    *Login
	logins   map[Identity]*Account
	replicas map[string]string // by node
	features features
	rights   rights
	// queued says when each command was last put in the ON CLUSTER queue.
	queued map[string]time.Time

	ddl ddlCache
}

// NewWarehouse returns the warehouse behind own. Sessions of the writers can be closed too.
func NewWarehouse(own *Account, writers []*Account) *Warehouse {
	return &Warehouse{
		own: own, writers: writers,
		logins: make(map[Identity]*Account), replicas: make(map[string]string), queued: make(map[string]time.Time),
	}
}

// Account is the account that watches the warehouse.
func (w *Warehouse) Account() *Account { return w.own }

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
func (w *Warehouse) Login(ctx context.Context) (Login, error) {
	w.mu.Lock()
	login := w.login
	w.mu.Unlock()
	if login != nil {
		return *login, nil
	}
	return w.Identify(ctx)
}

// Identify asks ClickHouse for the own account's login.
func (w *Warehouse) Identify(ctx context.Context) (Login, error) {
	login, err := w.own.Identify(ctx)
	if err == nil {
		err = w.own.findLimit(ctx, &login)
	}
	if err != nil {
		return Login{}, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.login, w.logins[login.Identity] = &login, w.own
	return login, nil
}

// Discover finds every user and node whose sessions this process can close: the
// configured accounts, and the same users on each replica of the cluster. It
// never logs in at an address that a holder supplied. The error is the first
// failure; the rest were still tried.
func (w *Warehouse) Discover(ctx context.Context) error {
	_, first := w.Identify(ctx)
	accounts := slices.Clone(w.writers)
	hosts, err := w.replicaAddresses(ctx)
	if first == nil {
		first = err
	}
	for _, host := range hosts {
		for _, a := range append([]*Account{w.own}, w.writers...) {
			accounts = append(accounts, a.at(host))
		}
	}
	for i, a := range accounts {
		identity, err := a.identify(ctx, nil)
		if err != nil {
			// A replica need not be reachable directly. Its holders are then client-fenced.
			if first == nil && i < len(w.writers) {
				first = fmt.Errorf("clickhouse.writers: %s: %w", a, err)
			}
			continue
		}
		w.mu.Lock()
		if i < len(w.writers) || w.logins[identity] == nil {
			w.logins[identity] = a
		}
		w.mu.Unlock()
	}
	return first
}

func (w *Warehouse) replicaAddresses(ctx context.Context) ([]string, error) {
	if w.clusterName() == "" {
		return nil, nil
	}
	type port struct {
		Port int `json:"port"`
	}
	answers, _, err := everywhere[port](ctx, w, fmt.Sprintf("SELECT getServerPort('%s_port') AS port", w.own.scheme))
	var hosts []string
	for _, a := range answers {
		host, _, _ := net.SplitHostPort(a.Replica)
		hosts = append(hosts, net.JoinHostPort(host, strconv.Itoa(a.row.Port)))
	}
	return hosts, err
}

// Identities lists the users and nodes whose sessions this process can close.
func (w *Warehouse) Identities() []Identity {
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

// CloseSession fences a session. Any error means that it may still be usable.
func (w *Warehouse) CloseSession(ctx context.Context, s Session) error {
	w.mu.Lock()
	a := w.logins[s.Identity]
	w.mu.Unlock()
	if a == nil {
		return fmt.Errorf("no address in CLICKHOUSE_URL or clickhouse.writers reaches it as the user %s", s.User)
	}
	return a.closeSession(ctx, s)
}
