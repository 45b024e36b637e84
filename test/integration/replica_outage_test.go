package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/lease"
	le "github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func (r *rig) backFromGone() {
	r.t.Helper()
	r.eventually("the replica to be back", func() bool {
		replicas, err := r.client.DB.Replicas(r.t.Context())
		return err == nil && len(replicas.Gone) == 0
	})
}

func TestAReplicaWithoutZooKeeperKeepsTheLockUntilItIsGone(t *testing.T) {
	env := teststack.NewClusterToBreak(t)
	r, second := rigsOn(t, env)
	r.UseReplicatedDatabase(t)
	r.Exec(t, "CREATE TABLE t "+columns+" ENGINE = ReplicatedMergeTree ORDER BY k")
	second.Exec(t, "SYSTEM STOP FETCHES t")
	require.NoError(t, env.Cluster.Link(1).Kill())
	j := r.start("j", le.Fact("t"))
	j.exec(load(10))
	replica := r.releasing(j.leave(), lease.WaitReplica, "has lost ZooKeeper").Replica
	require.Equal(t, second.ClickHouseNativeAddr, replica)

	// It still answers, which must not count as its return.
	require.NoError(t, r.server.DeclareGone(t.Context(), operator, replica, ""))
	r.ended(j.id)
	r.ended(finished(r.hold("meanwhile", le.Fact("t"))))

	// Once it is back, nobody starts until it has what was written without it.
	require.NoError(t, env.Cluster.Link(1).Revive())
	r.backFromGone()
	next := second.start("next", le.Read("t"))
	r.eventually("the reader to wait for it", func() bool {
		require.Nil(t, next.holding.Load(), "it was granted")
		return r.lease(next.id).Blocked != nil
	})
	assert.Contains(t, r.lease(next.id).Blocked.Message, "declared gone may be behind")
	second.Exec(t, "SYSTEM START FETCHES t")
	next.held()
	assert.EqualValues(t, 10, second.rows("t"))
}

func TestDeclaringAReplicaGoneFreesWhatOnlyItCouldFinish(t *testing.T) {
	env := teststack.NewClusterToBreak(t)
	r, second := rigsOn(t, env)
	r.replicated("t")
	r.table("local", 0)
	second.table("local", 0)
	r.Exec(t, "SYSTEM STOP FETCHES t")
	inserter, alterer := second.start("inserter", le.Fact("t")), r.start("alterer", le.SchemaChange("local"))
	inserter.exec(load(10))
	alterer.held()
	require.NoError(t, env.Cluster.Replica(1).Kill())
	r.Exec(t, "SYSTEM START FETCHES t")
	alterer.exec("ALTER TABLE local ON CLUSTER replicas ADD COLUMN note String SETTINGS distributed_ddl_task_timeout = 0")
	for _, j := range []*job{inserter, alterer} {
		r.releasingOn(j.leave(), second, "")
	}
	require.NoError(t, r.server.DeclareGone(t.Context(), operator, second.ClickHouseNativeAddr, ""))
	r.ended(inserter.id)
	r.ended(alterer.id)
}

func TestASingleNodeThatReturnsIsNoLongerGone(t *testing.T) {
	r := privateRig(t, devstack.Options{NoTemporal: true, NoPostgres: true})
	j := r.hold("j", le.Fact("t"))
	j.exec("SELECT 1")
	require.NoError(t, r.Stack.ClickHouse[0].Kill())
	node := r.releasing(j.leave(), lease.WaitReplica, "cannot be closed").Replica
	require.NoError(t, r.server.DeclareGone(t.Context(), operator, node, ""))
	require.NoError(t, r.Stack.ClickHouse[0].Start(t.Context()))
	r.backFromGone()
}
