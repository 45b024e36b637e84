package teststack

import (
	"context"
	"net/url"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/devstack"
	"github.com/tablelock/tablelock/internal/testcluster"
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
