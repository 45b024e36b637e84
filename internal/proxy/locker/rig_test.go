package locker_test

import (
	"context"
	"flag"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/lease/recovery"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/proxy"
	"github.com/tablelock/tablelock/internal/temporal/lockworker"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more can run at once than there are processors. The command line still overrides it.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	teststack.Main(m)
}

// rig is a server and a proxy on one test's services.
type rig struct {
	*teststack.Env
	*testProxy
	t      *testing.T
	config config.Config
	server admin.Admin
}

// testProxy has its addresses with the server's own user, and the test's database.
type testProxy struct {
	http, native string
	stop         func()
}

func newRig(t *testing.T, adjust ...func(*rig)) *rig { return rigOn(t, teststack.New(t), adjust...) }

func rigOn(t *testing.T, env *teststack.Env, adjust ...func(*rig)) *rig {
	r := &rig{Env: env, t: t, config: config.Default()}
	r.config.Proxy.HTTP, r.config.Proxy.Native, r.config.Proxy.MaxWait = "127.0.0.1:0", "127.0.0.1:0", time.Minute
	r.config.Timing.Heartbeat, r.config.Timing.AbortWait = time.Second, teststack.Timeout
	for _, f := range adjust {
		f(r)
	}
	supervisor, err := recovery.Open(t.Context(), r.backend(r.DatabaseURL), r.config)
	require.NoError(t, err)
	t.Cleanup(supervisor.Close)
	worker := lockworker.New(r.Temporal, supervisor.Client, nil)
	require.NoError(t, worker.Start())
	t.Cleanup(worker.Stop)
	t.Cleanup(supervisor.Start())
	r.server, r.testProxy = admin.Admin{Client: supervisor.Client}, r.startProxy(r.DatabaseURL)
	return r
}

func (r *rig) backend(databaseURL string) backend.Options {
	return backend.Options{DatabaseURL: databaseURL, ClickHouseURL: r.ClickHouseURL, Temporal: r.Temporal, Logger: zaptest.NewLogger(r.t, zaptest.Level(zap.InfoLevel))}
}

func (r *rig) openClient(databaseURL string) *holder.Client {
	client, err := holder.Open(r.t.Context(), r.backend(databaseURL))
	require.NoError(r.t, err)
	r.t.Cleanup(client.Close)
	return client
}

// startProxy starts one with connections of its own, as in another process.
func (r *rig) startProxy(databaseURL string) *testProxy {
	t, client := r.t, r.openClient(databaseURL)
	p, err := proxy.Listen(t.Context(), r.config, nil, client.ClickHouse())
	require.NoError(t, err)
	stop := sync.OnceFunc(p.Close)
	t.Cleanup(stop)
	require.NoError(t, p.Serve(t.Context(), client, prometheus.NewRegistry()))
	u, err := url.Parse(r.ClickHouseURL)
	require.NoError(t, err)
	at := func(scheme, host string) string {
		return (&url.URL{Scheme: scheme, User: u.User, Host: host, Path: u.Path}).String()
	}
	return &testProxy{http: at("http", p.HTTP), native: at("clickhouse", p.Native), stop: stop}
}

// as returns one of the proxy's addresses with another of the stack's users.
func (r *rig) as(user, address string) string {
	theirs, err := url.Parse(r.ClickHouseURLAs(r.t, user))
	require.NoError(r.t, err)
	u, err := url.Parse(address)
	require.NoError(r.t, err)
	u.User = theirs.User
	return u.String()
}

// eachProtocol runs a test with an empty table, and a way to start sessions.
func (r *rig) eachProtocol(test func(t *testing.T, connect func(settings ...string) client, table string)) {
	r.t.Run("http", func(t *testing.T) {
		test(t, func(params ...string) client { return inHTTPSession(t, r.http, params...) }, r.table("over_http"))
	})
	r.t.Run("native", func(t *testing.T) {
		test(t, func(settings ...string) client { return overNative(t, r.native, settings...) }, r.table("over_native"))
	})
}

func (r *rig) table(name string) string {
	r.Exec(r.t, "CREATE TABLE "+name+" (k Int64) ENGINE = MergeTree ORDER BY k")
	return name
}

func (r *rig) rows(table string) uint64 { return r.Count(r.t, "SELECT count() FROM "+table) }

func (r *rig) list(table string) admin.Listing {
	listing, err := r.server.List(context.Background(), admin.Filter{Table: table})
	require.NoError(r.t, err)
	return listing
}

func (r *rig) holders(table string) []admin.Holder { return r.list(table).Holders }

// leases counts all that were ever requested for a table.
func (r *rig) leases(table string) (n int) {
	conn, err := pgx.Connect(r.t.Context(), r.DatabaseURL)
	require.NoError(r.t, err)
	defer conn.Close(r.t.Context())
	require.NoError(r.t, conn.QueryRow(r.t.Context(), "SELECT count(*) FROM tablelock.leases WHERE $1 = ANY(lines)", "table/"+r.Database+"."+table).Scan(&n))
	return n
}

func (r *rig) awaitFree(t *testing.T, table string) {
	t.Helper()
	teststack.Eventually(t, table+" to be free", func() bool { return len(r.holders(table)) == 0 })
}

// awaitWaiters counts only those that someone is in the way of.
func (r *rig) awaitWaiters(t *testing.T, table string, n int) {
	t.Helper()
	teststack.Eventually(t, "waiters for "+table, func() bool {
		waiters := r.list(table).Waiters
		return len(waiters) == n && !slices.ContainsFunc(waiters, func(w admin.Waiter) bool { return w.Reason.Code == lockengine.Starting })
	})
}

func (r *rig) abort(t *testing.T, id, reason string) {
	_, err := r.server.Abort(t.Context(), access.System, id, reason)
	require.NoError(t, err)
}
