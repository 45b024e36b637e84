package integration

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/holder"
	le "github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func privateRig(t *testing.T, options devstack.Options, adjust ...func(*rig)) *rig {
	t.Helper()
	t.Parallel()
	return rigOn(t, teststack.Private(t, options), adjust...)
}

func TestTheLineSurvivesARestartOfTemporal(t *testing.T) {
	r := privateRig(t, devstack.Options{NoPostgres: true, NoClickHouse: true})
	queue := r.queue()
	require.NoError(t, r.Stack.Temporal.Kill())
	// A request made meanwhile waits in the outbox, and has its reason and place.
	during := r.start("during", le.Fact("t"))
	during.waits(le.HeldByStep)
	queue.jobs = append(queue.jobs, during)
	require.NoError(t, r.Stack.Temporal.Start(t.Context()))
	queue.requireIntact()
}

func TestTheLineSurvivesARestartOfPostgreSQL(t *testing.T) {
	r := privateRig(t, devstack.Options{NoTemporal: true, NoClickHouse: true})
	r.table("t", 0)
	queue := r.queue()
	queue.jobs[0].exec("INSERT INTO t VALUES (1, 'CRM', 0)")
	require.NoError(t, r.Stack.Postgres.Kill())
	queue.jobs[0].exec("INSERT INTO t VALUES (2, 'CRM', 0)")
	require.NoError(t, r.Stack.Postgres.Start(t.Context()))
	queue.requireIntact()
	assert.Empty(t, r.audited())
}

func TestAHolderCutOffFromPostgreSQLStopsAndIsNotInterrupted(t *testing.T) {
	r := privateRig(t, devstack.Options{NoTemporal: true, NoClickHouse: true}, func(r *rig) {
		r.config.Timing.StaleAfter, r.config.Timing.TakeoverAfter = 8*time.Second, time.Minute
	})
	r.table("t", 0)
	j := r.hold("j", le.Fact("t"))
	j.exec("INSERT INTO t VALUES (1, 'CRM', 0)")
	require.NoError(t, r.Stack.Postgres.Kill())
	requireCode(t, le.LeaseLost, j.end())
	require.Error(t, j.held().Conn.Exec(t.Context(), "INSERT INTO t VALUES (2, 'CRM', 0)"))
	require.NoError(t, r.Stack.Postgres.Start(t.Context()))
	assert.Equal(t, lease.Lost, r.ended(j.id).Outcome)
}

func TestWhileClickHouseIsDownNothingPassesOn(t *testing.T) {
	r := privateRig(t, devstack.Options{NoTemporal: true, NoPostgres: true})
	r.table("t", 0)
	r.table("other", 0)
	rider, leaver := r.hold("rider", le.Fact("other")), r.hold("leaver", le.Fact("t"))
	rider.exec("INSERT INTO other VALUES (1, 'CRM', 0)")
	leaver.exec("INSERT INTO t VALUES (1, 'CRM', 0)")
	next := r.start("next", le.Fact("t"))
	require.NoError(t, r.Stack.ClickHouse[0].Kill())
	leaver.finish()
	r.releasing(leaver.id, lease.WaitCheck, "cannot reach ClickHouse")
	next.waits(le.Releasing)
	list := r.list()
	require.Len(t, list.Holders, 2)
	assert.Nil(t, list.Holders[0].Statements)
	assert.Contains(t, list.StatementsError, "cannot reach ClickHouse")

	require.NoError(t, r.Stack.ClickHouse[0].Start(t.Context()))
	next.held()
	// Its session went with the restart, and a new one takes its place.
	rider.exec("INSERT INTO other VALUES (2, 'CRM', 0)")
	rider.finish()
}

func TestEveryReplicaIsWatched(t *testing.T) {
	r := privateRig(t, devstack.Options{NoTemporal: true, NoPostgres: true, Cluster: true}, func(r *rig) { r.config.ClickHouse.Cluster = "replicas" })
	ctx := t.Context()
	second := *r
	second.Env = r.Second
	r.table("t", 0)
	second.table("t", 10)

	// A dead holder's insert and mutation run on the other replica.
	second.Exec(t, "SYSTEM STOP MERGES t")
	dead := r.zombieAt(second.ClickHouseURL, le.Fact("t"))
	assert.Equal(t, "session", r.lease(dead.id).Fence)
	require.NoError(t, dead.conn.Exec(ctx, bump))
	second.runInBackground(dead.conn, dead.id, endless("t"))
	assert.Equal(t, 1, r.list().Holders[0].Statements.Count)
	r.runOut(dead.id)
	replica := r.releasing(dead.id, lease.WaitMutation, "").Replica
	assert.Equal(t, second.ClickHouseNativeAddr, replica)
	r.eventually("the insert to be killed", func() bool { return second.statements(dead.id) == 0 })
	second.Exec(t, "SYSTEM START MERGES t")
	r.ended(dead.id)
	require.Error(t, dead.conn.Exec(ctx, "INSERT INTO t VALUES (1, 'CRM', 0)"))

	// An abort kills there too.
	second.Exec(t, "SYSTEM STOP MERGES t")
	aborted := r.zombieAt(second.ClickHouseURL, le.Fact("t"))
	require.NoError(t, aborted.conn.Exec(ctx, bump))
	r.abort(aborted.id, admin.Released)
	assert.Zero(t, second.mutations("t"))

	// A Distributed table locks the table behind it, and its queue counts.
	r.Exec(t, "CREATE TABLE spread AS t ENGINE = Distributed(shards, currentDatabase(), t, k)")
	r.Exec(t, "SYSTEM STOP DISTRIBUTED SENDS spread")
	spread := r.hold("spread", le.Fact("spread"))
	assert.Len(t, spread.held().Resources, 2)
	spread.exec("INSERT INTO spread SELECT number, 'CRM', 0 FROM numbers(10) SETTINGS distributed_foreground_insert = 0")
	spread.result <- nil
	r.releasing(spread.id, lease.WaitBacklog, "sent to their shards")
	r.Exec(t, "SYSTEM START DISTRIBUTED SENDS spread")
	r.Exec(t, "SYSTEM FLUSH DISTRIBUTED spread")
	r.ended(spread.id)

	// With the replica down nothing is quiet, until a person declares it gone.
	requireCode(t, le.NotFound, r.server.DeclareGone(ctx, operator, replica, ""))
	stranded := r.zombieAt(second.ClickHouseURL, le.Fact("t"))
	require.NoError(t, stranded.conn.Exec(ctx, "INSERT INTO t VALUES (1, 'CRM', 0)"))
	require.NoError(t, r.Stack.ClickHouse[1].Kill())
	r.runOut(stranded.id)
	assert.Equal(t, replica, r.releasing(stranded.id, lease.WaitReplica, "").Replica)
	require.NoError(t, r.server.DeclareGone(ctx, operator, replica, "its disk failed"))
	r.ended(stranded.id)
	r.ended(finished(r.hold("meanwhile", le.SchemaChange("t"))))

	// Once it has answered again, its next outage counts.
	require.NoError(t, r.Stack.ClickHouse[1].Start(context.Background()))
	r.eventually("it to be back", func() bool {
		replicas, err := r.client.DB.Replicas(ctx)
		return err == nil && len(replicas.Gone) == 0
	})
	require.NoError(t, r.Stack.ClickHouse[1].Kill())
	r.releasing(finished(r.hold("again", le.Fact("t"))), lease.WaitReplica, replica+" does not answer")
	assert.Contains(t, r.audited(), "declare_gone gone ops@example.com")
}

func finished(j *job) string {
	j.finish()
	return j.id
}

func TestAHolderOnAnUnwatchedNodeIsRefused(t *testing.T) {
	r := privateRig(t, devstack.Options{NoTemporal: true, NoPostgres: true, Cluster: true})
	err := r.startOn(r.open(r.Second.ClickHouseURL), holder.Request{Request: le.Fact("t").TryOnce()}).end()
	require.ErrorContains(t, err, "set clickhouse.cluster")
}
