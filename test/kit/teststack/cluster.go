package teststack

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/test/kit/testcluster"
)

// requiredVar, if set, makes a test fail where it would skip for lack of the cluster.
const requiredVar = "TABLELOCK_TEST_CLUSTER_REQUIRED"

// Replicated is an engine for a table that is created ON CLUSTER replicas.
const Replicated = "ReplicatedMergeTree('/tablelock/{uuid}', '{replica}')"

// NewCluster returns an Env with all three services, whose ClickHouse is the
// first of two real replicas. Second is the other. The test is skipped without
// them. Other tests use them too, so it may only disturb its own tables.
func NewCluster(t testing.TB) *Env {
	t.Helper()
	return newCluster(t, false)
}

// NewClusterToBreak is NewCluster for a test that signals the cluster's processes.
// No other test uses them meanwhile, and they are all well again afterwards.
func NewClusterToBreak(t testing.TB) *Env {
	t.Helper()
	e := newCluster(t, true)
	t.Cleanup(func() {
		for i, replica := range []*Env{e, e.Second} {
			require.NoError(t, e.Cluster.Link(i).Revive())
			require.NoError(t, e.Cluster.Replica(i).Revive())
			replica.AwaitWritable(t)
		}
	})
	return e
}

func newCluster(t testing.TB, toBreak bool) *Env {
	t.Helper()
	skip := t.Skipf
	if os.Getenv(requiredVar) != "" {
		skip = t.Fatalf
	}
	cluster, err := testcluster.Find()
	if err != nil {
		skip("no replicated cluster: %v", err)
	}
	if toBreak && cluster.Dir == "" {
		skip("the cluster's processes are unknown: %s is not set", testcluster.DirVar)
	}
	reservation, err := cluster.Reserve(toBreak)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, reservation.Close()) })

	name := freshName()
	e := &Env{Database: name, Cluster: cluster, Second: &Env{Database: name}}
	for i, replica := range []*Env{e, e.Second} {
		native, err := url.Parse(cluster.Native[i])
		require.NoError(t, err)
		replica.useClickHouse(t, devstack.ClickHouseNode{URL: cluster.URLs[i], NativeAddr: native.Host})
	}
	e.usePostgres(t, started(t, sharedPostgres))
	e.useTemporal(t, started(t, sharedTemporal))
	return e
}

// AwaitWritable waits until the replica answers, reaches ZooKeeper and has no read-only table.
func (e *Env) AwaitWritable(t testing.TB) {
	t.Helper()
	Eventually(t, "the replica to be writable", func() bool {
		var readOnly uint64
		return e.ClickHouse.Exec(context.Background(), "SELECT name FROM system.zookeeper WHERE path = '/'") == nil &&
			e.ClickHouse.QueryRow(context.Background(), "SELECT count() FROM system.replicas WHERE is_readonly").Scan(&readOnly) == nil && readOnly == 0
	})
}

// Balancer returns an address like ClickHouseURL that sends each request to the next replica.
func (e *Env) Balancer(t testing.TB) string {
	t.Helper()
	var replicas []*url.URL
	for _, address := range []string{e.ClickHouseURL, e.Second.ClickHouseURL} {
		u, err := url.Parse(address)
		require.NoError(t, err)
		replicas = append(replicas, u)
	}
	var requests atomic.Uint32
	balancer := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", replicas[requests.Add(1)%2].Host
		},
		Transport: &http.Transport{DisableKeepAlives: true},
		ErrorLog:  log.New(io.Discard, "", 0),
	})
	t.Cleanup(balancer.Close)
	address := *replicas[0]
	address.Host = balancer.Listener.Addr().String()
	return address.String()
}

// OnCluster runs DDL on both replicas, with ON CLUSTER between its two parts.
func (e *Env) OnCluster(t testing.TB, verbAndName, rest string) {
	t.Helper()
	e.Exec(t, verbAndName+" ON CLUSTER "+testcluster.Name+" "+rest)
}

// UseReplicatedDatabase makes the test's database a Replicated one. It must be empty.
func (e *Env) UseReplicatedDatabase(t testing.TB) {
	t.Helper()
	for _, replica := range []*Env{e, e.Second} {
		replica.administer(t, "DROP DATABASE "+e.Database+" SYNC")
		replica.administer(t, "CREATE DATABASE "+e.Database+" ENGINE = Replicated('/tablelock/"+e.Database+"', '{shard}', '{replica}')")
	}
}

// User makes a user on both replicas, with grants such as "SELECT ON system.*", and
// returns its address at the first. settings is the end of its CREATE USER.
func (e *Env) User(t testing.TB, settings string, grants ...string) (name, address string) {
	t.Helper()
	name = freshName()
	for _, replica := range []*Env{e, e.Second} {
		replica.Exec(t, "CREATE USER "+name+" IDENTIFIED BY '"+passwordOf(name)+"' "+settings)
		replica.tidy(t, func(ctx context.Context) error { return replica.admin.Exec(ctx, "DROP USER IF EXISTS "+name) })
		for _, grant := range grants {
			replica.Exec(t, "GRANT "+grant+" TO "+name)
		}
	}
	return name, e.ClickHouseURLAs(t, name)
}

func (e *Env) administer(t testing.TB, sql string) {
	t.Helper()
	require.NoError(t, e.admin.Exec(t.Context(), sql), sql)
}
