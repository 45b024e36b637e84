package online_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/test/kit/changetest"
	"github.com/tablelock/tablelock/test/kit/testcluster"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// replicated is plain for two replicas.
func (r *rig) replicated() {
	r.OnCluster(r.t, "CREATE TABLE t", plainColumns+" ENGINE = ReplicatedMergeTree('/tablelock/{database}/t', '{replica}') PARTITION BY id % 2 ORDER BY id")
	r.exec("CREATE TABLE ref " + plainColumns + " ENGINE = Memory")
	r.fill("INSERT INTO %s SELECT number, number %% 7, -number FROM numbers(1000)")
}

// onCluster is a rig with the tables of replicated.
func onCluster(t *testing.T) *rig {
	r := startOn(t, teststack.NewCluster(t), 1000)
	r.replicated()
	return r
}

// inReplicatedDatabase is plain for a Replicated database.
func inReplicatedDatabase(t *testing.T) *rig {
	env := teststack.NewCluster(t)
	env.UseReplicatedDatabase(t)
	r := startOn(t, env, 1000)
	r.exec("CREATE TABLE t "+plainColumns+" ENGINE = ReplicatedMergeTree PARTITION BY id % 2 ORDER BY id", "CREATE TABLE ref AS t ENGINE = Memory")
	r.fill("INSERT INTO %s SELECT number, number %% 7, -number FROM numbers(1000)")
	return r
}

func onEachKindOfReplicas(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	t.Run("on a cluster", func(t *testing.T) {
		t.Parallel()
		test(t, onCluster(t))
	})
	t.Run("in a Replicated database", func(t *testing.T) {
		teststack.Long(t)
		t.Parallel()
		test(t, inReplicatedDatabase(t))
	})
}

func TestTheSwapWaitsForAReplicaThatLags(t *testing.T) {
	onEachKindOfReplicas(t, func(t *testing.T, r *rig) {
		w := r.write("t", batch)
		r.set(point{sql: "INSERT INTO \\S+_staging"})
		id := r.rebuild(change.Rebuild{Table: "t", OrderBy: "(k, id)"})
		pass, _ := r.reach()
		copied := r.text("SELECT name FROM system.tables WHERE database = currentDatabase() AND endsWith(name, '_copy')")
		r.Second.Exec(t, "SYSTEM STOP FETCHES "+copied)
		// The rebuild works on the first replica, and must not miss what the second takes.
		r.Second.Exec(t, "INSERT INTO t VALUES (5000, 1, 1)")
		r.exec("INSERT INTO ref VALUES (5000, 1, 1)")
		pass()

		r.says(id, "waiting for the replicas")
		w.more()
		assert.NotContains(t, r.definition("t"), "(k, id)")
		r.Second.Exec(t, "SYSTEM START FETCHES "+copied)
		r.ends(id, change.Applied)

		w.finish()
		r.same("SELECT * FROM ref", "SELECT * FROM t")
		assert.EqualValues(t, 1, r.Second.Count(t, "SELECT sorting_key = 'k, id' FROM system.tables WHERE database = currentDatabase() AND name = 't'"))
	})
}

func TestABackfillFillsEveryReplica(t *testing.T) {
	test := func(t *testing.T, r *rig) {
		// Each piece gives the same part, which a replicated table would take for a duplicate.
		r.backfill(r.write("t", batch), "CREATE MATERIALIZED VIEW mv ENGINE = ReplicatedSummingMergeTree ORDER BY one AS SELECT 1 AS one, count() AS n FROM t")
		r.same("SELECT count() FROM ref", "SELECT sum(n) FROM mv")
	}
	t.Parallel()
	t.Run("in a Replicated database", func(t *testing.T) { test(t, inReplicatedDatabase(t)) })
	t.Run("on a cluster", func(t *testing.T) {
		teststack.Long(t)
		test(t, onCluster(t))
	})
}

func TestRowsSentThroughADistributedTableAreKept(t *testing.T) {
	teststack.Long(t)
	t.Parallel()
	r := onCluster(t)
	r.exec("CREATE TABLE front AS t ENGINE = Distributed(" + testcluster.Name + ", currentDatabase(), t)")
	_, err := r.DryRunOnline(t.Context(), r.Admin, change.Online{Rebuild: &change.Rebuild{Table: "front", OrderBy: "k"}})
	require.ErrorContains(t, err, "name the table behind it")

	r.live(r.write("front", batch), change.Rebuild{Table: "t", OrderBy: "(k, id)"})

	r.exec("SYSTEM FLUSH DISTRIBUTED front")
	r.same("SELECT * FROM ref", "SELECT * FROM t")
}

func TestTheDocumentedGrantsAreEnough(t *testing.T) {
	teststack.Long(t)
	t.Parallel()
	env := teststack.NewCluster(t)
	_, env.ClickHouseURL = env.User(t, "", slices.Concat(
		changetest.DocumentedGrants(t, env.Database, "../../../docs/operations/monitoring.md"),
		changetest.DocumentedGrants(t, env.Database, "../../../docs/reference/online-changes.md"))...)
	r := startOn(t, env, 1000)
	r.replicated()
	r.backfill(r.write("t", batch), "CREATE MATERIALIZED VIEW mv ENGINE = ReplicatedMergeTree ORDER BY id AS SELECT * FROM t")
	r.ends(r.begin(resort), change.Applied)
	r.same("SELECT * FROM ref", "SELECT * FROM t")
	r.same("SELECT * FROM ref", "SELECT * FROM mv")
}

func TestSeveralShardsAreRefused(t *testing.T) {
	t.Parallel()
	r := startOn(t, teststack.NewCluster(t), 1000)
	r.OnCluster(t, "CREATE TABLE t", plainColumns+" ENGINE = ReplicatedMergeTree('/tablelock/{database}/{replica}/t', '{replica}') ORDER BY id")
	r.refuses(change.Online{Rebuild: &change.Rebuild{Table: "t", OrderBy: "k"}, Force: true}, "Only one shard")
}
