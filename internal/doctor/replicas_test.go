package doctor

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/testcluster"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestReplicatedTablesNeedTheirCluster(t *testing.T) {
	env, cfg := teststack.NewClusterToBreak(t), servertest.Config() // The check covers other tests' tables too.
	env.OnCluster(t, "CREATE TABLE sales", "(k UInt64) ENGINE = "+teststack.Replicated+" ORDER BY k")
	replicas := func() Report { return only(t, optionsFor(env), (*doctor).checkReplicas, teststack.Timeout) }
	alone := deploy(t, env, cfg)
	expect(t, replicas(), "", Failed, "set clickhouse.cluster")
	require.NoError(t, alone.Close())

	cfg.ClickHouse.Cluster = testcluster.Name
	deploy(t, env, cfg)
	expect(t, replicas(), "", Passed, "")

	narrow := optionsFor(env)
	user, address := env.User(t, "", "SHOW TABLES, KILL QUERY, CREATE TEMPORARY TABLE, REMOTE ON *.*", "SELECT ON system.*")
	env.Exec(t, "REVOKE SELECT ON system.asynchronous_inserts FROM "+user)
	narrow.ClickHouseURL = address
	expect(t, only(t, narrow, (*doctor).checkRights, teststack.Timeout), "", Failed, "GRANT SELECT ON system.asynchronous_inserts")

	require.NoError(t, env.Cluster.Link(1).Kill())
	expect(t, replicas(), "", Failed, env.Second.ClickHouseNativeAddr+" has lost ZooKeeper")
}
