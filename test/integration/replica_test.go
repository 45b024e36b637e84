package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	le "github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/testcluster"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

const columns = "(k UInt64, source String, v UInt64)"

// clusterRig returns rigs for the two replicas, which share one server at the first.
func clusterRig(t *testing.T, adjust ...func(*rig)) (first, second *rig) {
	t.Helper()
	t.Parallel()
	return rigsOn(t, teststack.NewCluster(t), adjust...)
}

func rigsOn(t *testing.T, env *teststack.Env, adjust ...func(*rig)) (first, second *rig) {
	t.Helper()
	first = rigOn(t, env, append(adjust, func(r *rig) { r.config.ClickHouse.Cluster = testcluster.Name })...)
	second = new(*first)
	second.Env, second.client = env.Second, first.open(env.Second.ClickHouseURL)
	return first, second
}

func (r *rig) replicated(name string) {
	r.t.Helper()
	r.OnCluster(r.t, "CREATE TABLE "+name, columns+" ENGINE = "+teststack.Replicated+" ORDER BY k")
}

func load(n int) string {
	return fmt.Sprintf("INSERT INTO t SELECT number, 'CRM', 0 FROM numbers(%d)", n)
}

// leave ends a job without waiting for its release.
func (j *job) leave() string {
	j.held()
	j.result <- nil
	return j.id
}

func TestTheNextHolderSeesTheWorkOnALaggingReplica(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, lag, work, wait string
		rows                  uint64
	}{
		{"the first insert, not pulled", "PULLING REPLICATION LOG", "", "has yet to pull", 900},
		{"an insert, not fetched", "FETCHES", load(5), "replication queue", 905},
		{"a delete, not pulled", "PULLING REPLICATION LOG", "ALTER TABLE t DELETE WHERE k < 90", "has yet to pull", 810},
		{"a truncate, not run", "REPLICATION QUEUES", "TRUNCATE TABLE t SETTINGS alter_sync = 0", "replication queue", 0},
		{"an optimize, not run", "MERGES", "OPTIMIZE TABLE t FINAL DEDUPLICATE BY source SETTINGS alter_sync = 0", "replication queue", 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			r, second := clusterRig(t)
			r.OnCluster(t, "CREATE TABLE t", columns+" ENGINE = "+teststack.Replicated+" ORDER BY source")
			if c.work == "" {
				c.work = load(900)
			} else {
				r.Exec(t, load(900))
				second.Exec(t, "SYSTEM SYNC REPLICA t")
			}
			second.Exec(t, "SYSTEM STOP "+c.lag+" t")
			j := r.start("j", le.Fact("t"))
			j.exec(c.work)
			next := second.start("next", le.Fact("t"))
			assert.Equal(t, second.ClickHouseNativeAddr, r.releasingOn(j.leave(), second, c.wait).Replica)
			next.waits(le.Releasing)

			second.Exec(t, "SYSTEM START "+c.lag+" t")
			next.held()
			assert.Equal(t, c.rows, second.rows("t"))
		})
	}
}

// releasingOn waits until a lease waits for that replica, with the text.
func (r *rig) releasingOn(id string, replica *rig, text string) lease.Wait {
	r.t.Helper()
	return r.releasingFor(id, text, func(w lease.Wait) bool { return w.Replica == replica.ClickHouseNativeAddr })
}

func TestAMutationThatNoReplicaHasLoadedKeepsTheLock(t *testing.T) {
	r, second := clusterRig(t)
	r.replicated("t")
	r.Exec(t, load(10))
	r.OnCluster(t, "SYSTEM SYNC REPLICA", r.Database+".t")
	r.OnCluster(t, "SYSTEM STOP PULLING REPLICATION LOG", r.Database+".t")
	j := r.start("j", le.Fact("t"))
	j.exec(bump)
	r.releasing(j.leave(), lease.WaitBacklog, "has yet to pull")
	r.OnCluster(t, "SYSTEM START PULLING REPLICATION LOG", r.Database+".t")
	r.ended(j.id)
	assert.EqualValues(t, 10, second.Count(t, "SELECT sum(v) FROM t"))
}

func TestWhatOthersWriteAfterTheFenceDelaysNoRelease(t *testing.T) {
	r, second := clusterRig(t)
	r.replicated("t")
	second.Exec(t, "SYSTEM STOP FETCHES t")
	// Its own part is made on the replica that cannot fetch, so the other's queue is what holds it up.
	r.Exec(t, "SYSTEM STOP FETCHES t")
	crm, erp := second.start("crm", le.Dimension("t", "CRM")), r.start("erp", le.Dimension("t", "ERP"))
	crm.exec(load(10))
	r.releasingOn(crm.leave(), r, "replication queue")

	erp.exec("INSERT INTO t VALUES (1, 'ERP', 0)")
	erp.exec("ALTER TABLE t UPDATE v = throwIf(source = 'ERP') WHERE 1")
	r.Exec(t, "SYSTEM START FETCHES t")
	r.ended(crm.id)
	assert.Positive(t, second.Count(t, "SELECT count() FROM system.replication_queue WHERE database = currentDatabase() AND type = 'GET_PART'"))
	assert.Positive(t, r.mutations("t"))
}

func TestAKilledMutationsPartReachesEveryReplicaFirst(t *testing.T) {
	r, second := clusterRig(t)
	r.replicated("t")
	r.Exec(t, load(10))
	second.Exec(t, "SYSTEM SYNC REPLICA t")
	second.Exec(t, "SYSTEM STOP REPLICATION QUEUES t")
	j := r.start("j", le.Fact("t"))
	j.exec(bump + " SETTINGS mutations_sync = 1")
	wait := r.releasing(j.leave(), lease.WaitMutation, "")
	require.NoError(t, r.server.KillMutation(t.Context(), operator, j.id, "", wait.Mutation, ""))
	r.releasingOn(j.id, second, "replication queue")
	second.Exec(t, "SYSTEM START REPLICATION QUEUES t")
	r.ended(j.id)
	assert.Zero(t, second.Count(t, "SELECT count() FROM system.replication_queue WHERE database = currentDatabase()"))
}

func TestDDLInAReplicatedDatabaseReachesEveryReplicaFirst(t *testing.T) {
	r, second := clusterRig(t)
	r.UseReplicatedDatabase(t)
	for _, name := range []string{"t", "rebuilt", "obstacle"} {
		r.Exec(t, "CREATE TABLE "+name+" "+columns+" ENGINE = MergeTree ORDER BY k")
	}
	second.Exec(t, "INSERT INTO rebuilt SELECT number, '', 0 FROM numbers(7)")
	// The second replica applies DDL in order, and this one waits there for a mutation that cannot run.
	second.Exec(t, "INSERT INTO obstacle VALUES (1, '', 0)")
	second.Exec(t, "SYSTEM STOP MERGES obstacle")
	r.Exec(t, "ALTER TABLE obstacle MODIFY COLUMN v String SETTINGS distributed_ddl_task_timeout = 0")

	j := r.start("j", le.SchemaChange("t", "rebuilt"))
	j.exec("EXCHANGE TABLES t AND rebuilt SETTINGS distributed_ddl_task_timeout = 0")
	next := second.start("next", le.Read("t"))
	r.releasingOn(j.leave(), second, "has DDL still to apply")
	second.Exec(t, "SYSTEM START MERGES obstacle")
	next.held()
	assert.EqualValues(t, 7, second.rows("t"))
}

func TestAReplicaThatDoesNotShowItsTableKeepsTheLock(t *testing.T) {
	r, second := clusterRig(t)
	r.replicated("t")
	name := second.replicaName()
	second.Exec(t, "DETACH TABLE t")
	j := r.start("j", le.Fact("t"))
	j.exec(load(10))
	assert.Equal(t, name, r.releasing(j.leave(), lease.WaitReplica, "which no node of the cluster shows").Replica)
	second.Exec(t, "ATTACH TABLE t")
	r.ended(j.id)
	assert.EqualValues(t, 10, second.rows("t"))
}

func (r *rig) replicaName() (name string) {
	require.NoError(r.t, r.ClickHouse.QueryRow(r.t.Context(), "SELECT getMacro('replica')").Scan(&name))
	return name
}

func TestRowsQueuedForAShardKeepTheLockOfItsLocalTable(t *testing.T) {
	r, second := clusterRig(t)
	r.OnCluster(t, "CREATE TABLE t", columns+" ENGINE = MergeTree ORDER BY k")
	second.Exec(t, "CREATE TABLE spread AS t ENGINE = Distributed(shards, currentDatabase(), t, k)")
	second.Exec(t, "SYSTEM STOP DISTRIBUTED SENDS spread")
	j := second.start("j", le.Fact("t"))
	j.exec("INSERT INTO spread SELECT number, 'CRM', 0 FROM numbers(10) SETTINGS distributed_foreground_insert = 0")
	next := r.start("next", le.Fact("t"))
	r.releasingOn(j.leave(), second, "sent to their shards")
	second.Exec(t, "SYSTEM START DISTRIBUTED SENDS spread")
	next.held()
	assert.EqualValues(t, 10, r.rows("t")+second.rows("t"))
}

func TestAnAbortBehindABalancerReachesTheRightReplica(t *testing.T) {
	t.Parallel()
	env := teststack.NewCluster(t)
	r, second := rigsOn(t, env, func(r *rig) { r.serverURL, r.config.ClickHouse.Fence = env.Balancer(t), "client" })
	for _, replica := range []*rig{r, second} {
		replica.slowTable("400")
	}
	for _, replica := range []*rig{r, second} {
		j := replica.start("j", le.Fact("t"))
		j.exec(crawl)
		replica.eventually("the part to be in progress", func() bool { return replica.merges() > 0 })
		replica.abort(j.id, admin.Released)
		assert.Zero(t, replica.merges())
	}
	for _, replica := range []*rig{r, second} {
		replica.Exec(t, bump)
		replica.eventually("merges to run again", func() bool { return replica.mutations("t") == 0 })
		assert.EqualValues(t, 400, replica.Count(t, "SELECT sum(v) FROM t"))
	}
}

func TestNarrowGrantsFailTheCheckOfReplicationAloud(t *testing.T) {
	t.Parallel()
	env := teststack.NewCluster(t)
	user, address := env.User(t, "", "SHOW TABLES ON "+env.Database+".*", "CREATE TEMPORARY TABLE, REMOTE ON *.*", "SELECT ON system.clusters",
		"SELECT ON system.processes", "SELECT ON system.mutations", "SELECT ON system.merges", "SELECT ON system.metrics", "SELECT ON system.events")
	r, second := rigsOn(t, env, func(r *rig) { r.serverURL = address })
	r.client = r.server.Client
	r.replicated("t")
	j := r.start("j", le.Fact("t"))
	r.releasing(j.leave(), lease.WaitCheck, "Not enough privileges")
	for _, replica := range []*rig{r, second} {
		replica.Exec(t, "GRANT SELECT ON system.* TO "+user)
	}
	r.ended(j.id)
}

func TestSettingsConstraintsFailNoCheckAndNoStatement(t *testing.T) {
	t.Parallel()
	env := teststack.NewCluster(t)
	_, address := env.User(t, "SETTINGS log_queries = 1 CONST, max_threads = 4 MIN 2, max_query_size = 262144 MAX 300000, async_insert = 1 CONST,"+
		" log_comment = 'etl' CONST, use_hedged_requests = 1 CONST, max_result_rows = 1, result_overflow_mode = 'break'",
		"SELECT ON system.*", "CREATE TEMPORARY TABLE, REMOTE ON *.*", "ALL ON "+env.Database+".*")
	r, second := rigsOn(t, env, func(r *rig) { r.serverURL = address })
	r.client = r.open(address)
	r.replicated("t")
	j := r.start("j", le.Fact("t"))
	j.exec(load(10))
	j.exec(bump)
	r.ended(j.leave())
	assert.EqualValues(t, 10, second.Count(t, "SELECT sum(v) FROM t"))
}

func TestAProfileThatCutsAnswersShortIsNotQuiet(t *testing.T) {
	t.Parallel()
	env := teststack.NewCluster(t)
	_, address := env.User(t, "SETTINGS limit = 1 CONST", "SELECT ON *.*", "CREATE TEMPORARY TABLE, REMOTE ON *.*")
	r, _ := rigsOn(t, env, func(r *rig) { r.serverURL = address })
	r.client = r.server.Client
	r.releasing(r.start("j", le.Fact("t").WithoutViews()).leave(), lease.WaitCheck, "fixes limit")
}

// A worker of the previous release ends its lease with these statements, once the queues that it knows of are empty.
func TestAnOlderWorkerLeavesItsReleaseToTheServer(t *testing.T) {
	r, second := clusterRig(t)
	r.replicated("t")
	second.Exec(t, "SYSTEM STOP PULLING REPLICATION LOG t")
	j := r.start("j", le.Fact("t"))
	j.exec(load(10))
	r.releasingOn(j.leave(), second, "has yet to pull")
	for _, change := range []string{"state = 'ended'", `owed = '{"mutations": ["only one replica''s"]}'`} {
		requireCode(t, le.Unavailable, r.client.DB.Exec(t.Context(), "UPDATE tablelock.leases SET "+change+" WHERE id = $1", j.id))
	}
	second.Exec(t, "SYSTEM START PULLING REPLICATION LOG t")
	r.ended(j.id)
}
