package teststack

import (
	"context"
	"crypto/rand"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/test/kit/testcluster"
)

// Env is one test's share of the services. The fields of a service that the
// test did not ask for are empty.
type Env struct {
	// DatabaseURL is an empty PostgreSQL database.
	DatabaseURL string

	TemporalAddress   string
	TemporalNamespace string
	TemporalUIURL     string
	// Temporal is connected to TemporalNamespace, and logs nothing.
	Temporal client.Client

	// Database is the name of an empty ClickHouse database.
	Database string
	// ClickHouseURL is an HTTP address with credentials. Its path is Database.
	ClickHouseURL        string
	ClickHouseNativeAddr string
	// ClickHouse is connected to Database over HTTP, with no lock.
	ClickHouse driver.Conn

	// Stack is set by Private, for stopping and starting services.
	Stack *devstack.Stack
	// Second is set for a cluster: the same Database on the other process.
	Second *Env
	// Cluster is set by NewCluster.
	Cluster testcluster.Cluster

	// admin is ClickHouse outside Database.
	admin driver.Conn
}

// New returns an Env with all three services.
func New(t testing.TB) *Env {
	t.Helper()
	var wg sync.WaitGroup
	for _, start := range []func() (devstack.Addresses, error){sharedPostgres, sharedTemporal, sharedClickHouse} {
		wg.Go(func() { _, _ = start() }) // the results are kept, and read below
	}
	wg.Wait()
	e := NewClickHouse(t)
	e.usePostgres(t, started(t, sharedPostgres))
	e.useTemporal(t, started(t, sharedTemporal))
	return e
}

// NewClickHouse returns an Env with only ClickHouse.
func NewClickHouse(t testing.TB) *Env {
	t.Helper()
	e := &Env{Database: freshName()}
	e.useClickHouse(t, started(t, sharedClickHouse).ClickHouseNodes[0])
	return e
}

// NewPostgres returns an Env with only PostgreSQL.
func NewPostgres(t testing.TB) *Env {
	t.Helper()
	e := &Env{}
	e.usePostgres(t, started(t, sharedPostgres))
	return e
}

// Private returns an Env on services that no other test uses. Those that opts
// leaves out come from the shared stack, so leave out what the test does not restart.
func Private(t testing.TB, opts devstack.Options) *Env {
	t.Helper()
	opts.Users = append(Users(), opts.Users...)
	stack, err := devstack.Start(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, stack.Close()) })
	choose := func(shared bool, start func() (devstack.Addresses, error)) devstack.Addresses {
		if shared {
			return started(t, start)
		}
		return stack.Addresses
	}
	e := &Env{Stack: stack, Database: freshName()}
	e.usePostgres(t, choose(opts.NoPostgres, sharedPostgres))
	e.useTemporal(t, choose(opts.NoTemporal, sharedTemporal))
	a := choose(opts.NoClickHouse, sharedClickHouse)
	e.useClickHouse(t, a.ClickHouseNodes[0])
	if opts.Cluster {
		e.Second = &Env{Stack: stack, Database: e.Database}
		e.Second.useClickHouse(t, a.ClickHouseNodes[1])
	}
	return e
}

func started(t testing.TB, start func() (devstack.Addresses, error)) devstack.Addresses {
	t.Helper()
	addresses, err := start()
	require.NoError(t, err)
	return addresses
}

func freshName() string { return "test_" + strings.ToLower(rand.Text()[:12]) }

func withPath(t testing.TB, address, name string) string {
	t.Helper()
	u, err := url.Parse(address)
	require.NoError(t, err)
	u.Path = "/" + name
	return u.String()
}

// tidy frees a shared service's space after the test. Failing to is no fault of the test's.
func (e *Env) tidy(t testing.TB, f func(context.Context) error) {
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		if err := f(ctx); err != nil && e.Stack == nil {
			t.Logf("teststack: cleaning up: %v", err)
		}
	})
}

func (e *Env) usePostgres(t testing.TB, a devstack.Addresses) {
	t.Helper()
	exec := func(ctx context.Context, sql string) error {
		conn, err := pgx.Connect(ctx, a.DatabaseURL)
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		_, err = conn.Exec(ctx, sql)
		return err
	}
	name := freshName()
	require.NoError(t, exec(t.Context(), "CREATE DATABASE "+name))
	e.tidy(t, func(ctx context.Context) error { return exec(ctx, "DROP DATABASE "+name+" WITH (FORCE)") })
	e.DatabaseURL = withPath(t, a.DatabaseURL, name)
}

func (e *Env) useTemporal(t testing.TB, a devstack.Addresses) {
	t.Helper()
	e.TemporalAddress, e.TemporalUIURL, e.TemporalNamespace = a.TemporalAddress, a.TemporalUIURL, freshName()
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	defer cancel()
	var err error
	e.Temporal, err = client.DialContext(ctx, client.Options{HostPort: e.TemporalAddress, Namespace: e.TemporalNamespace, Logger: devstack.QuietLogger()})
	require.NoError(t, err)
	t.Cleanup(e.Temporal.Close)
	_, err = e.Temporal.WorkflowService().RegisterNamespace(ctx, &workflowservice.RegisterNamespaceRequest{
		Namespace: e.TemporalNamespace, WorkflowExecutionRetentionPeriod: durationpb.New(24 * time.Hour),
	})
	require.NoError(t, err)
}

func (e *Env) useClickHouse(t testing.TB, node devstack.ClickHouseNode) {
	t.Helper()
	open := func(address string) driver.Conn {
		opts, err := clickhouse.ParseDSN(address)
		require.NoError(t, err)
		opts.MaxOpenConns, opts.DialTimeout = 32, Timeout
		conn, err := clickhouse.Open(opts)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, conn.Close()) })
		return conn
	}
	admin := open(node.URL)
	e.admin = admin
	require.NoError(t, admin.Exec(t.Context(), "CREATE DATABASE "+e.Database))
	e.tidy(t, func(ctx context.Context) error { return admin.Exec(ctx, "DROP DATABASE IF EXISTS "+e.Database) })
	e.ClickHouseURL, e.ClickHouseNativeAddr = withPath(t, node.URL, e.Database), node.NativeAddr
	e.ClickHouse = open(e.ClickHouseURL)
}

// ClickHouseURLAs is ClickHouseURL for Writer, BlindMonitor or Reader.
func (e *Env) ClickHouseURLAs(t testing.TB, user string) string {
	t.Helper()
	u, err := url.Parse(e.ClickHouseURL)
	require.NoError(t, err)
	u.User = url.UserPassword(user, passwordOf(user))
	return u.String()
}

// Vars returns the environment variables that point a process at this Env.
func (e *Env) Vars() []string {
	return []string{
		"DATABASE_URL=" + e.DatabaseURL,
		"CLICKHOUSE_URL=" + e.ClickHouseURL,
		"TEMPORAL_ADDRESS=" + e.TemporalAddress,
		"TEMPORAL_NAMESPACE=" + e.TemporalNamespace,
	}
}

// Exec runs one ClickHouse statement, with no lock.
func (e *Env) Exec(t testing.TB, sql string, args ...any) {
	t.Helper()
	require.NoError(t, e.ClickHouse.Exec(context.WithoutCancel(t.Context()), sql, args...), sql)
}

// Count runs a ClickHouse query that returns one whole number, of any width.
func (e *Env) Count(t testing.TB, sql string, args ...any) uint64 {
	t.Helper()
	var n uint64
	row := e.ClickHouse.QueryRow(context.WithoutCancel(t.Context()), "SELECT toUInt64(*) FROM ("+sql+"\n)", args...)
	require.NoError(t, row.Scan(&n), sql)
	return n
}
