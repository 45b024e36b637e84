package clienttest

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/model/history"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestHistoryAndJobsSayWhoWaitedForWhom(t *testing.T) {
	f := setUp(t)
	f.run(0, "change", "submit", "--sql", "TRUNCATE TABLE customers")
	// The load conflicts with no holder. It stands behind a request that waits for another table.
	export := servertest.Hold(t, f.admin, "export", lockengine.Fact("orders"))
	both := f.start("run", "--job", "both", "--step", "both", "--table", "customers", "--table", "orders", "--", "/bin/sh", "-c", ":")
	both.awaitText(&both.stderr, "export")
	load := asJSON[rest.Job](f.shell, 0, "job", "start", "crm")
	var live history.Record
	teststack.Eventually(t, "the load has waited for a second", func() bool {
		live = asJSON[rest.HistoryList](f.shell, 0, "history", "--limit", "1").Requests[0]
		return live.JobID == load.ID && live.WaitSeconds > 1.5
	})
	assert.Equal(t, "waiting", live.State)
	servertest.Release(t, f.admin, export.ID)
	both.exits(0)

	orders := f.Env.Database + ".orders"
	behindBoth := func(blockers []history.Blocker) {
		t.Helper()
		i := slices.IndexFunc(blockers, func(b history.Blocker) bool { return b.Holder != nil && b.Holder.Job == "export" })
		require.GreaterOrEqual(t, i, 0, "%+v", blockers)
		assert.Equal(t, []string{orders, "both"}, []string{blockers[i].Table, blockers[i].Behind.Job})
		assert.Greater(t, blockers[i].Seconds, 1.0)
	}
	behindBoth(live.Blockers)
	ended := asJSON[rest.Job](f.shell, 0, "job", "show", load.ID, "--wait")
	behindBoth(ended.Blockers)
	behindBoth(ended.Steps[0].Blockers)
	assert.Regexp(t, `export \(behind both\) +`+orders+` +\d`, f.run(0, "job", "show", load.ID))

	jobs := asJSON[rest.JobList](f.shell, 0, "job", "list", "--table", "customers").Jobs
	require.Len(t, jobs, 3)
	behindBoth(jobs[0].Blockers)
	assert.Equal(t, []string{"change", "completed"}, []string{string(jobs[2].Kind), string(jobs[2].Status)}, "a change that ran at once")
	assert.Equal(t, job.Completed, asJSON[rest.Job](f.shell, 0, "job", "show", jobs[2].ID).Steps[0].Status)

	names := func(args ...string) (names []string) {
		for _, r := range asJSON[rest.HistoryList](f.shell, 0, append([]string{"history"}, args...)...).Requests {
			names = append(names, r.Job+string(r.Class))
		}
		return names
	}
	assert.Equal(t, []string{live.Job, "both", "change"}, names("--table", "customers", "--since", "1d"))
	assert.Equal(t, []string{"both"}, names("--job", "both"))
	assert.Equal(t, []string{"export"}, names("--at", export.GrantedAt.Add(time.Microsecond).Format(time.RFC3339Nano)))
	assert.Regexp(t, orders+` \+1 +X +both +admin@example.com .* succeeded +export on `+orders, f.run(0, "history", "--table", "orders"))
	assert.Contains(t, f.run(0, "history", "--table", "unused"), "No request matches")
	assert.Regexp(t, `(?s)WAITING\n`+orders+` +2 .*\nexport +2 `, f.run(0, "history", "--costs", "--table", "customers"))
	assert.Equal(t, "invalid", f.refused(2, "history", "--table", "a.b.c"))

	viewer := f.agent(f.TokenWithRoles(t, "viewer@example.com", "observability-viewer"))
	first := use[rest.HistoryList](viewer, "list_history", `{"limit": 3, "from": "2020-01-01T00:00:00Z"}`)
	behindBoth(first.Requests[0].Blockers)
	last := use[rest.HistoryList](viewer, "list_history", `{"cursor": "`+first.NextCursor+`"}`)
	require.Len(t, last.Requests, 1)
	assert.Equal(t, lockengine.ClassChange, last.Requests[0].Class)
	assert.Equal(t, "export", use[rest.WaitCosts](viewer, "list_wait_costs", `{"table": "orders"}`).Steps[0].Name)
	assert.Equal(t, lockengine.Invalid, viewer.refusal("list_history", `{"from": "2021-01-01T00:00:00Z", "to": "2020-01-01T00:00:00Z"}`).Code)
}

func TestHistoryListsTheProxysSessions(t *testing.T) {
	f := setUp(t, func(c *config.Config) { c.Proxy.HTTP = "127.0.0.1:0" })
	address := parseURL(t, f.Env.ClickHouseURL)
	address.Host, address.Path, address.RawQuery = f.Proxy.HTTP, "/", "session_id=s&database="+f.Env.Database
	send := func(sql string) {
		resp, err := http.Post(address.String(), "text/plain", strings.NewReader(sql))
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		require.Equal(t, http.StatusOK, resp.StatusCode, sql)
	}
	send("LOCK TABLE customers")
	load := asJSON[rest.Job](f.shell, 0, "job", "start", "crm")
	teststack.Eventually(t, "the load has a blocker", func() bool {
		return slices.ContainsFunc(asJSON[rest.Job](f.shell, 0, "job", "show", load.ID).Blockers, func(b history.Blocker) bool { return b.Holder != nil && b.Seconds > 1 })
	})
	send("UNLOCK TABLES")
	f.run(0, "job", "show", load.ID, "--wait")
	send("INSERT INTO customers (id) VALUES (1)")
	assert.Regexp(t, `inserts by .* \(proxy\) .*\n.* crm .* sql-.* / LOCK TABLE from .*\n.* sql-.* / LOCK TABLE from .* \(proxy\) .* succeeded`, f.run(0, "history", "--table", "customers"))
}
