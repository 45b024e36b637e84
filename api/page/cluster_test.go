package page_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/testcluster"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestKillMutationAndDeclareGoneOnReplicas(t *testing.T) {
	useBrowser(t)
	env, cfg := teststack.NewClusterToBreak(t), calm()
	cfg.ClickHouse.Cluster = testcluster.Name
	env.OnCluster(t, "CREATE TABLE notes", "(id UInt32, note String) ENGINE = "+teststack.Replicated+" ORDER BY id")
	env.Exec(t, "INSERT INTO notes VALUES (1, 'abc')")
	env.Second.Exec(t, "SYSTEM SYNC REPLICA notes")
	w := &world{servertest.StartOn(t, env, cfg), t}

	w.failAChange(env.Database + ".notes")
	for _, replica := range []*teststack.Env{env, env.Second} {
		assert.Zero(t, replica.Count(t, "SELECT count() FROM system.mutations WHERE database = currentDatabase() AND NOT is_done"))
		assert.EqualValues(t, 1, replica.Count(t, "SELECT count() FROM notes WHERE note = 'abc'"))
	}

	id := w.hold(job("load"), lockengine.Fact("notes"))
	require.NoError(t, env.Cluster.Replica(1).Kill())
	env.Exec(t, "INSERT INTO notes VALUES (2, 'new')")
	_, err := w.Service.Holder.Release(t.Context(), id, lease.Done, "")
	require.NoError(t, err)
	b := w.open(w.AdminToken, "/locks")
	b.see(row(id), "Releasing", "does not answer")
	b.plain()
	b.screenshot()
	b.click(row(id)+" button", "Declare gone")
	b.see("#dialog-content", env.Second.ClickHouseNativeAddr, "may still be writing")
	b.click("dialog button", "Declare gone")
	b.toast("Replica declared gone")
	b.gone(row(id))
	b.visit("/audit")
	b.see("tr", "admin@example.com", "Declare gone "+env.Second.ClickHouseNativeAddr, "Gone")
	b.see("tr", "editor@example.com", "Kill mutation", "MODIFY COLUMN", "Killed")
}
