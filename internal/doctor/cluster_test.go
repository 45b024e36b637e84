package doctor

import (
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// The users have the grants that docs/operations/monitoring.md lists, and no more.
var (
	serverUser = devstack.User{Name: "server", Password: "server-test-password", Grants: []string{
		"GRANT SELECT ON system.*", "GRANT KILL QUERY ON *.*", "GRANT SHOW TABLES, ALTER UPDATE, ALTER DELETE, SYSTEM MERGES ON dwh.*",
		"GRANT CREATE TEMPORARY TABLE, REMOTE ON *.*",
	}}
	workerUser = devstack.User{Name: "worker", Password: "worker-test-password", Grants: []string{"GRANT SELECT, INSERT ON dwh.*"}}
)

func TestGrantsAreCheckedOnEachReplica(t *testing.T) {
	t.Parallel()
	env := teststack.Private(t, devstack.Options{NoPostgres: true, NoTemporal: true, Cluster: true, Users: []devstack.User{serverUser, workerUser}})
	as := func(user devstack.User, on *teststack.Env) string {
		return changeURL(t, on.ClickHouseURL, func(u *url.URL) { u.User, u.Path = url.UserPassword(user.Name, user.Password), "/dwh" })
	}
	for _, node := range []*teststack.Env{env, env.Second} {
		node.Exec(t, "CREATE DATABASE dwh")
		node.Exec(t, "CREATE TABLE dwh.sales (k UInt64) ENGINE = MergeTree ORDER BY k")
		node.Exec(t, "SYSTEM FLUSH LOGS query_log")
	}
	limited, cfg := *env, servertest.Config()
	limited.ClickHouseURL = as(serverUser, env)
	opts := optionsFor(&limited)
	worker := opts
	worker.ClickHouseURL, worker.Worker = as(workerUser, env.Second), true
	cfg.ClickHouse.Writers = []string{as(workerUser, env)}

	alone := deploy(t, &limited, cfg)
	expect(t, Run(t.Context(), worker), "server", Failed, "set clickhouse.cluster")
	require.NoError(t, alone.Close())

	cfg.ClickHouse.Cluster = devstack.ReplicaCluster
	deploy(t, &limited, cfg)
	expectAllToPass(t, Run(t.Context(), opts))
	r := Run(t.Context(), worker)
	expect(t, r, "rights", Skipped, "only a server")
	expect(t, r, "fence", Passed, "")
	expect(t, r, "lock", Passed, "")
	rights := func(opts Options) Report { return only(t, opts, (*doctor).checkRights, teststack.Timeout) }
	expect(t, rights(worker), "", Failed, "GRANT SELECT ON system.*")

	env.Second.Exec(t, "DROP TABLE dwh.sales")
	expect(t, rights(opts), "", Warning, "dwh.sales on "+env.Second.ClickHouseNativeAddr)

	second := env.Stack.ClickHouse[1]
	require.NoError(t, second.Kill())
	expect(t, rights(opts), "", Failed, env.Second.ClickHouseNativeAddr+" does not answer")

	overrides := filepath.Join(env.Stack.Dir(), "clickhouse-2", "users.d")
	require.NoError(t, os.MkdirAll(overrides, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(overrides, "blind.xml"), []byte(`<clickhouse><users><server><grants replace="replace">
		<query>GRANT SELECT ON system.*</query><query>GRANT KILL QUERY ON *.*</query></grants></server></users></clickhouse>`), 0o600))
	require.NoError(t, second.Start(t.Context()))
	address, err := url.Parse(env.Second.ClickHouseURL)
	require.NoError(t, err)
	expect(t, rights(opts), "", Failed, address.Host+" lacks SHOW TABLES ON `dwh`.*")
}
