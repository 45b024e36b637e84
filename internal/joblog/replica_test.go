package joblog_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/test/kit/changetest"
	"github.com/tablelock/tablelock/test/kit/testcluster"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestALoadBehindABalancerKeepsItsSessionAndCanRunTwice(t *testing.T) {
	t.Parallel()
	env := teststack.NewCluster(t)
	env.OnCluster(t, "CREATE TABLE t", "(k Int32, v Int32) ENGINE = "+teststack.Replicated+" ORDER BY k")
	file := filepath.Join(t.TempDir(), "load.sql")
	require.NoError(t, os.WriteFile(file, []byte(`
		CREATE TEMPORARY TABLE staged AS SELECT toInt32(number) AS k FROM numbers(3);
		SET param_v = 2;
		DELETE FROM t WHERE 1;
		INSERT INTO t SELECT k, {v:Int32} FROM staged ORDER BY ALL;`), 0o600))
	balanced := *env
	balanced.ClickHouseURL = env.Balancer(t)
	started := changetest.StartOn(t, &balanced, func(c *config.Config) {
		c.ClickHouse.Cluster, c.ClickHouse.Fence = testcluster.Name, config.FenceClient
		c.Loads = []config.LoadJob{{Name: "load", Kind: "fact", Table: "t", SQLFile: file}}
	})
	s := server{started, started.Service.Jobs, t}
	for _, id := range []string{"first", "second"} {
		s.begin(id, "load")
		s.ends(id, job.Completed)
		s.AwaitFree()
		assert.Equal(t, 6, s.Sum())
		assert.EqualValues(t, 6, env.Second.Count(t, "SELECT sum(v) FROM t"))
	}
}
