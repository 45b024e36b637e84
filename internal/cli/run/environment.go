package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease/remote"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// The variables that a command gets.
const (
	// LeaseVar also makes a run inside the command a nested request.
	LeaseVar = "TABLELOCK_LEASE"
	tagVar   = "TABLELOCK_TAG"
	tokenVar = "TABLELOCK_FENCING_TOKEN"

	gatewayPrefix = "TABLELOCK_CLICKHOUSE_"
	gatewayVar    = gatewayPrefix + "URL"
	upstreamVar   = gatewayPrefix + "UPSTREAM"
)

// Upstream is the caller's own ClickHouse account.
type Upstream struct {
	address string
	account *clickhouse.Account
}

// UpstreamFromEnv reads CLICKHOUSE_URL, and returns nil if it is not set. If a
// script has pointed that at an outer run's gateway, it returns what lies
// behind, so that each lease has its own tag and sessions.
func UpstreamFromEnv() (*Upstream, error) {
	address := strings.TrimSpace(os.Getenv("CLICKHOUSE_URL"))
	if outer := os.Getenv(upstreamVar); outer != "" && (address == "" || hostOf(address) == hostOf(os.Getenv(gatewayVar))) {
		address = outer
	}
	if address == "" {
		return nil, nil
	}
	account, err := clickhouse.ParseAccount(address)
	if err != nil {
		return nil, fmt.Errorf("CLICKHOUSE_URL: %w; or use --no-gateway", err)
	}
	return &Upstream{address: address, account: account}, nil
}

func hostOf(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return u.Host
}

// Database is where tables are that are named without one.
func (u *Upstream) Database() string { return u.account.Database() }

func (u *Upstream) identify(ctx context.Context) (login clickhouse.Login, err error) {
	patience, cancel := context.WithTimeout(ctx, remote.Briefly)
	defer cancel()
	if err = task.ThroughOutage(patience, func() (err error) {
		login, err = u.account.Identify(ctx)
		return err
	}); err != nil && !errors.Is(err, lockengine.Unavailable) && !errors.Is(err, lockengine.Invalid) {
		err = fmt.Errorf("ClickHouse refused %s, from CLICKHOUSE_URL: %w", u.account, err)
	}
	return login, err
}

// environment is the command's: this process's, with the variables of this
// lease in place of an outer run's.
func (r *run) environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == LeaseVar || name == tagVar || name == tokenVar || strings.HasPrefix(name, gatewayPrefix)
	})
	env = append(env, LeaseVar+"="+r.lease.ID, tagVar+"="+r.lease.Tag, tokenVar+"="+r.fencingToken())
	if r.gateway == nil {
		return env
	}
	u := r.gateway.URL()
	password, _ := u.User.Password()
	return append(append(env, bypassProxy(u.Hostname())...),
		gatewayVar+"="+u.String(),
		gatewayPrefix+"HOST="+u.Hostname(),
		gatewayPrefix+"PORT="+u.Port(),
		gatewayPrefix+"USER="+u.User.Username(),
		gatewayPrefix+"PASSWORD="+password,
		gatewayPrefix+"DATABASE="+r.ClickHouse.Database(),
		upstreamVar+"="+r.ClickHouse.address,
	)
}

// bypassProxy returns the variables that keep clients from sending the gateway's
// password to an HTTP proxy. Clients differ in which spelling they prefer, so each
// keeps its own list, or takes the other's.
func bypassProxy(host string) []string {
	// On macOS, any such variable makes Python ignore the system's proxy settings.
	if !slices.ContainsFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasSuffix(strings.ToLower(name), "_proxy")
	}) {
		return nil
	}
	with := func(list string) string {
		if list = strings.TrimSpace(list); list == "*" {
			return list // It means every host only when it stands alone.
		}
		return strings.TrimPrefix(list+","+host, ",")
	}
	lower, upper := os.Getenv("no_proxy"), os.Getenv("NO_PROXY")
	return []string{"no_proxy=" + with(cmp.Or(lower, upper)), "NO_PROXY=" + with(cmp.Or(upper, lower))}
}

// fencingToken is that of the request's first lock.
func (r *run) fencingToken() string {
	first := r.Request.Locks[0]
	for _, t := range r.lease.Tokens {
		// Without CLICKHOUSE_URL only the server knows the default database.
		granted, _ := lockengine.ParseTable(t.Table, "")
		named, err := lockengine.ParseTable(first.Table, granted.Database)
		if first.Kind == lockengine.KindTest && t.Scratch == first.Transformation ||
			first.Kind != lockengine.KindTest && err == nil && named == granted {
			return strconv.FormatUint(t.Token, 10)
		}
	}
	return ""
}
