package schemachange_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/changetest"
	"github.com/tablelock/tablelock/test/kit/testcluster"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func watchCluster(c *config.Config) { c.ClickHouse.Cluster = testcluster.Name }

// onReplicas starts a server whose table t is replicated, and has three rows.
func onReplicas(t *testing.T, env *teststack.Env) server {
	env.OnCluster(t, "CREATE TABLE t", "(k Int32, v Int32) ENGINE = "+teststack.Replicated+" ORDER BY k")
	env.Exec(t, "INSERT INTO t SELECT number, 0 FROM numbers(3)")
	env.Second.Exec(t, "SYSTEM SYNC REPLICA t")
	return wrap(t, changetest.StartOn(t, env, watchCluster))
}

// waitsFor waits until a running change says that some replica lacks it.
func (s server) waitsFor(id, text string) {
	s.t.Helper()
	teststack.Eventually(s.t, "the change to say "+text, func() bool {
		c := s.reach(id, change.Running)
		return c.Reason != nil && strings.Contains(c.Reason.Message, text)
	})
}

func TestAChangeIsAppliedOnlyWhenEveryReplicaHasIt(t *testing.T) {
	t.Parallel()
	env := teststack.NewCluster(t)
	s := onReplicas(t, env)
	env.Exec(t, "CREATE TABLE everywhere AS t ENGINE = Distributed("+testcluster.Name+", currentDatabase(), t)")
	_, err := s.submit("TRUNCATE everywhere")
	require.ErrorContains(t, err, "would remove no stored row")
	env.Exec(t, "DROP TABLE everywhere")
	for id, c := range map[string]struct{ sql, check string }{
		"mutation": {increment, "SELECT sum(v) = 3 FROM t WHERE k < 3"},
		"column":   {"ALTER TABLE t ADD COLUMN note String", "SELECT count() FROM system.columns WHERE database = currentDatabase() AND name = 'note'"},
		"upload":   {"", "SELECT count() FROM t WHERE k = 9"},
	} {
		env.Second.Exec(t, "SYSTEM STOP PULLING REPLICATION LOG t")
		if c.sql != "" {
			s.begin(id, c.sql)
		} else {
			answered := make(chan error, 1)
			defer func() { assert.NoError(t, <-answered) }()
			go func() {
				_, err := s.Upload(t.Context(), s.Admin, schemachange.Upload{ID: id, Table: "t", Format: schemachange.CSV}, strings.NewReader("k,v\n9,0\n"))
				answered <- err
			}()
		}
		s.waitsFor(id, "on "+env.Second.ClickHouseNativeAddr+" has yet to pull")
		env.Second.Exec(t, "SYSTEM START PULLING REPLICATION LOG t")
		require.Equal(t, change.Applied, s.ending(id).Status)
		assert.EqualValues(t, 1, env.Second.Count(t, c.check), id)
	}
}

func TestAFileCanDeleteAndInsertTheSameRowsTwice(t *testing.T) {
	t.Parallel()
	env := teststack.NewCluster(t)
	s := onReplicas(t, env)
	file := schemachange.File{Content: []byte("DELETE FROM t WHERE k = 7;\nINSERT INTO t VALUES (7, 1);")}
	for range 2 {
		c, err := s.Migrate(changetest.Context(t), s.Admin, file)
		require.NoError(t, err)
		require.Equal(t, change.Applied, s.ending(c.ID).Status)
		assert.EqualValues(t, 1, env.Second.Count(t, "SELECT sum(v) FROM t"))
	}
	result, err := s.Batch(changetest.Context(t), s.Admin, file)
	require.NoError(t, err)
	require.Equal(t, 2, result.Applied)
	assert.EqualValues(t, 1, env.Second.Count(t, "SELECT sum(v) FROM t"))
}

func TestDistributedDDLIsSeenThroughPastItsTimeout(t *testing.T) {
	env := teststack.NewClusterToBreak(t)
	s := onReplicas(t, env)
	for _, replica := range []*teststack.Env{env, env.Second} {
		replica.Exec(t, "CREATE TABLE local (k Int32) ENGINE = MergeTree ORDER BY k")
		replica.Exec(t, "CREATE TABLE uneven AS local")
	}
	env.Second.Exec(t, "ALTER TABLE uneven ADD COLUMN note String")
	require.NoError(t, env.Cluster.Link(1).Kill())
	for _, table := range []string{"local", "uneven"} {
		s.begin(table, "ALTER TABLE "+table+" ON CLUSTER replicas ADD COLUMN note String")
	}
	for _, table := range []string{"local", "uneven"} {
		s.waitsFor(table, "has not finished on "+env.Second.ClickHouseNativeAddr)
	}
	require.NoError(t, env.Cluster.Link(1).Revive())
	assert.Equal(t, change.Applied, s.ending("local").Status)
	env.Second.Exec(t, "SELECT note FROM local")
	failed := s.ending("uneven")
	require.Equal(t, change.Failed, failed.Status)
	assert.Contains(t, failed.Error.Message, "failed on "+env.Second.ClickHouseNativeAddr)
}

func TestChangesInAReplicatedDatabase(t *testing.T) {
	t.Parallel()
	env := teststack.NewCluster(t)
	env.UseReplicatedDatabase(t)
	s := wrap(t, changetest.StartOn(t, env, watchCluster))
	for _, sql := range []string{
		"CREATE TABLE t (k Int32, v Int32) ENGINE = ReplicatedMergeTree ORDER BY k", "CREATE TABLE u AS t", "INSERT INTO u VALUES (1, 1)",
		"EXCHANGE TABLES t AND u", "ALTER TABLE t MODIFY COLUMN v Int64", increment,
	} {
		s.mustApply(sql)
	}
	assert.EqualValues(t, 2, env.Second.Count(t, "SELECT sum(v) FROM t WHERE toTypeName(v) = 'Int64'"))
}

func TestUsersGrantsAndRowPoliciesChangeOnEveryShard(t *testing.T) {
	t.Parallel()
	env := teststack.NewCluster(t)
	env.OnCluster(t, "CREATE TABLE local", "(k Int32, v Int32) ENGINE = MergeTree ORDER BY k")
	env.OnCluster(t, "CREATE TABLE t", "AS local ENGINE = Distributed(shards, "+env.Database+", local, k)")
	analyst, _ := env.User(t, "")
	s := wrap(t, changetest.StartOn(t, env, watchCluster))
	for _, sql := range []string{
		"INSERT INTO t SELECT number, 0 FROM numbers(10)",
		"ALTER TABLE local ON CLUSTER shards UPDATE v = 1 WHERE 1",
		"GRANT ON CLUSTER shards SELECT ON " + env.Database + ".local TO " + analyst,
		"CREATE ROW POLICY small ON CLUSTER shards ON " + env.Database + ".local USING k < 5 TO " + analyst,
	} {
		s.mustApply(sql)
	}
	assert.EqualValues(t, 5, env.Second.Count(t, "SELECT sum(v) FROM local"))
	assert.EqualValues(t, 1, env.Second.Count(t, "SELECT count() FROM system.grants WHERE user_name = ? AND table = 'local'", analyst))
	assert.EqualValues(t, 1, env.Second.Count(t, "SELECT count() FROM system.row_policies WHERE database = currentDatabase()"))
	s.mustApply("DROP ROW POLICY small ON " + env.Database + ".local ON CLUSTER shards")
	assert.Zero(t, env.Second.Count(t, "SELECT count() FROM system.row_policies WHERE database = currentDatabase()"))
}

func TestTheDocumentedGrantsAreEnoughOnACluster(t *testing.T) {
	t.Parallel()
	env := teststack.NewCluster(t)
	limited := *env
	_, limited.ClickHouseURL = env.User(t, "", changetest.DocumentedGrants(t, env.Database, "../../docs/operations/monitoring.md")...)
	s := onReplicas(t, &limited)
	s.mustApply(increment)
	s.mustApply("ALTER TABLE t ON CLUSTER replicas UPDATE v = v + 1 WHERE 1")
	assert.EqualValues(t, 6, env.Second.Count(t, "SELECT sum(v) FROM t"))

	env.OnCluster(t, "SYSTEM STOP MERGES", env.Database+".t")
	s.begin("stuck", increment)
	s.awaitMutation()
	result := make(chan admin.Result, 1)
	go func() {
		aborted, err := s.Server.Service.Admin.Abort(t.Context(), access.System, s.Locks().Holders[0].ID, "")
		assert.NoError(t, err)
		result <- aborted
	}()
	teststack.Eventually(t, "the mutation to be killed", func() bool { return unfinishedMutations(t, env)+unfinishedMutations(t, env.Second) == 0 })
	env.OnCluster(t, "SYSTEM START MERGES", env.Database+".t")
	assert.Equal(t, admin.Released, (<-result).Outcome)
	assert.Equal(t, lockengine.Aborted, s.ending("stuck").Error.Code)
}
