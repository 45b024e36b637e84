package teststack_test

import (
	"context"
	"net/url"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

func double(_ workflow.Context, n int) (int, error) { return 2 * n, nil }

func postgres(t *testing.T, env *teststack.Env) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), env.DatabaseURL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func TestEachEnvIsFreshAndReady(t *testing.T) {
	for range 2 {
		env := teststack.New(t)
		env.Exec(t, "CREATE TABLE t ENGINE = MergeTree ORDER BY k AS SELECT toInt8(number) AS k FROM numbers(3)")
		assert.EqualValues(t, 2, env.Count(t, "SELECT max(k) FROM t"))
		_, err := postgres(t, env).Exec(t.Context(), "CREATE TABLE t (k int)")
		require.NoError(t, err)

		run, err := env.Temporal.ExecuteWorkflow(t.Context(),
			client.StartWorkflowOptions{ID: "same", TaskQueue: "q", WorkflowExecutionErrorWhenAlreadyStarted: true}, double, 21)
		require.NoError(t, err)
		w := worker.New(env.Temporal, "q", worker.Options{})
		w.RegisterWorkflow(double)
		require.NoError(t, w.Start())
		var got int
		require.NoError(t, run.Get(t.Context(), &got))
		assert.Equal(t, 42, got)
		w.Stop()
	}
}

func execAt(t *testing.T, address, sql string) error {
	t.Helper()
	opts, err := clickhouse.ParseDSN(address)
	require.NoError(t, err)
	conn, err := clickhouse.Open(opts)
	require.NoError(t, err)
	defer conn.Close()
	return conn.Exec(t.Context(), sql)
}

func TestUsersHaveTheirRights(t *testing.T) {
	env := teststack.NewClickHouse(t)
	env.Exec(t, "CREATE TABLE t (k UInt8, v UInt8) ENGINE = MergeTree ORDER BY k")
	require.NoError(t, execAt(t, env.ClickHouseURLAs(t, teststack.Writer), "INSERT INTO t SELECT 1, 1"))
	require.NoError(t, execAt(t, env.ClickHouseURLAs(t, teststack.Reader), "SELECT * FROM t"))
	require.ErrorContains(t, execAt(t, env.ClickHouseURLAs(t, teststack.Reader), "INSERT INTO t SELECT 1, 1"), "Not enough privileges")

	env.Exec(t, "SYSTEM STOP MERGES t")
	env.Exec(t, "ALTER TABLE t UPDATE v = 2 WHERE 1")
	const mutations = " FROM system.mutations WHERE database = currentDatabase() AND NOT is_done"
	assert.EqualValues(t, 1, env.Count(t, "SELECT count()"+mutations))
	require.NoError(t, execAt(t, env.ClickHouseURLAs(t, teststack.BlindMonitor), "SELECT throwIf(count() > 0)"+mutations))

	env.Exec(t, "SYSTEM FLUSH LOGS")
	assert.Positive(t, env.Count(t, "SELECT count() FROM system.query_log WHERE current_database = currentDatabase() AND user = 'writer'"))
}

func TestClickHouseDataNeedsAPassword(t *testing.T) {
	env := teststack.NewClickHouse(t)
	u, err := url.Parse(env.ClickHouseURL)
	require.NoError(t, err)
	env.Exec(t, "CREATE TABLE t (k UInt8) ENGINE = Memory")
	for user, refusal := range map[string]string{"default": "Not enough privileges", u.User.Username(): "Authentication failed"} {
		read := "SELECT * FROM " + env.Database + ".t"
		require.ErrorContains(t, execAt(t, "http://"+user+"@"+u.Host, read), refusal)
		require.ErrorContains(t, execAt(t, "clickhouse://"+user+"@"+env.ClickHouseNativeAddr, read), refusal)
	}
	require.NoError(t, execAt(t, "clickhouse://"+u.User.String()+"@"+env.ClickHouseNativeAddr, "SELECT 1"))
}

func TestServicesKeepDataThroughStopsAndKills(t *testing.T) {
	env := teststack.Private(t, devstack.Options{})
	env.Exec(t, "CREATE TABLE t ENGINE = MergeTree ORDER BY k AS SELECT number AS k FROM numbers(3)")
	_, err := postgres(t, env).Exec(t.Context(), "CREATE TABLE t AS SELECT 7 AS k")
	require.NoError(t, err)
	_, err = env.Temporal.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{ID: "kept", TaskQueue: "q"}, double, 1)
	require.NoError(t, err)

	for _, end := range []func(*devstack.Service) error{(*devstack.Service).Stop, (*devstack.Service).Kill} {
		services := []*devstack.Service{env.Stack.Postgres, env.Stack.Temporal, env.Stack.ClickHouse[0]}
		for _, service := range services {
			require.NoError(t, end(service))
		}
		require.Error(t, env.ClickHouse.Exec(t.Context(), "SELECT 1"))
		for _, service := range services {
			require.NoError(t, service.Start(t.Context()))
		}
		assert.EqualValues(t, 3, env.Count(t, "SELECT count() FROM t"))
		var k int
		require.NoError(t, postgres(t, env).QueryRow(t.Context(), "SELECT k FROM t").Scan(&k))
		assert.Equal(t, 7, k)
		teststack.Eventually(t, "the workflow to be found", func() bool {
			_, err := env.Temporal.DescribeWorkflow(t.Context(), "kept", "")
			return err == nil
		})
	}
	assert.Empty(t, env.Stack.Died())
}

func TestTwoProcessesFormClusters(t *testing.T) {
	env := teststack.Private(t, devstack.Options{Cluster: true, NoPostgres: true, NoTemporal: true})
	for _, node := range []*teststack.Env{env, env.Second} {
		node.Exec(t, "CREATE TABLE local (k UInt64) ENGINE = MergeTree ORDER BY k")
	}
	env.Exec(t, "CREATE TABLE spread AS local ENGINE = Distributed(shards, currentDatabase(), local, k)")
	env.Exec(t, "INSERT INTO spread SETTINGS distributed_foreground_insert = 1 SELECT number FROM numbers(10)")
	assert.EqualValues(t, 5, env.Second.Count(t, "SELECT count() FROM local"))
	everywhere := "SELECT count() FROM clusterAllReplicas(replicas, " + env.Database + ".local)"
	assert.EqualValues(t, 10, env.Count(t, everywhere))

	require.NoError(t, env.Stack.ClickHouse[1].Kill())
	require.Error(t, env.ClickHouse.Exec(t.Context(), everywhere))
}
