package clienttest

import (
	"encoding/json"
	"os"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
)

type agent struct {
	t *testing.T
	*sdk.ClientSession
}

func (f fixture) agent(token string) agent {
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).
		Connect(f.t.Context(), &sdk.CommandTransport{Command: f.with("TABLELOCK_TOKEN=" + token).command("mcp")}, nil)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = session.Close() }) // The test's context has killed the process.
	return agent{f.t, session}
}

func (a agent) call(tool, arguments string, fails bool) string {
	a.t.Helper()
	result, err := a.CallTool(a.t.Context(), &sdk.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
	require.NoError(a.t, err, tool)
	text, ok := result.Content[0].(*sdk.TextContent)
	require.True(a.t, ok)
	require.Equal(a.t, fails, result.IsError, "%s: %s", tool, text.Text)
	return text.Text
}

func use[T any](a agent, tool, arguments string) T {
	a.t.Helper()
	return decode[T](a.t, a.call(tool, arguments, false))
}

func (a agent) refusal(tool, arguments string) rest.Problem {
	a.t.Helper()
	return decode[rest.Problem](a.t, a.call(tool, arguments, true))
}

func TestAnAgentListsAndAbortsWithItsOwnersRights(t *testing.T) {
	f := setUp(t)
	servertest.Hold(t, f.admin, "nightly", lockengine.Fact("customers"))
	viewer := f.agent(f.TokenWithRoles(t, "viewer@example.com", "observability-viewer"))
	manager := f.agent(f.TokenWithRoles(t, "ops@example.com", "locks-manager"))
	assert.Equal(t, "viewer@example.com", use[rest.Me](viewer, "whoami", `{}`).Email)

	holders := use[rest.LockList](viewer, "list_locks", `{"table": "customers", "limit": 5}`).Holders
	require.Len(t, holders, 1)
	target := `{"lease": "` + holders[0].ID + `", "reason": "stuck"}`
	assert.Equal(t, lockengine.Forbidden, viewer.refusal("abort_holder", target).Code)
	assert.Equal(t, lockengine.Forbidden, manager.refusal("submit_change", `{"sql": "TRUNCATE TABLE customers"}`).Code)
	assert.Equal(t, lockengine.HolderAlive, manager.refusal("release_now", target).Code)
	assert.Equal(t, lockengine.NotFound, manager.refusal("kill_mutation", `{"lease": "`+holders[0].ID+`", "mutation_id": "x"}`).Code)
	assert.Contains(t, manager.call("abort_holder", `{}`, true), "lease")
	assert.Equal(t, rest.ReleasedOutcomeReleased, use[rest.Released](manager, "abort_holder", target).Outcome)

	record := use[rest.AuditList](manager, "list_audit", `{"action": "abort"}`).Records[0]
	assert.Equal(t, []string{"ops@example.com", "mcp", "stuck"}, []string{record.Person, record.Channel, record.Reason})

	docs, err := os.ReadFile("../../../docs/guides/mcp.md")
	require.NoError(t, err)
	for tool, err := range viewer.Tools(t.Context(), nil) {
		require.NoError(t, err)
		assert.Contains(t, string(docs), "`"+tool.Name+"`")
	}
}

func TestAnAgentChangesTablesAndStartsLoads(t *testing.T) {
	f := setUp(t)
	a := f.agent(f.AdminToken)
	lease := servertest.Hold(t, f.admin, "nightly", lockengine.Fact("customers"))
	assert.NotEmpty(t, use[rest.Preview](a, "preview_change", `{"sql": "`+addTier+`"}`).WaitsFor)
	assert.Equal(t, "drop", a.refusal("submit_change", `{"id": "drop", "sql": "DROP TABLE customers"}`).Offer.ID)
	assert.Equal(t, change.Queued, use[rest.Change](a, "accept_change", `{"id": "drop", "deadline": "2100-01-01T00:00:00Z"}`).Status)
	assert.Equal(t, change.Queued, use[rest.Change](a, "decline_change", `{"id": "drop"}`).Status)
	assert.Equal(t, change.Cancelled, use[rest.Change](a, "cancel_change", `{"id": "drop"}`).Status)
	assert.Equal(t, 1, use[rest.BatchResult](a, "run_batch", `{"sql": "`+addTier+`;"}`).Failed)

	assert.Len(t, use[rest.LoadList](a, "list_loads", `{}`).Loads, 2)
	assert.Equal(t, job.Pending, use[rest.Job](a, "start_job", `{"load": "crm", "id": "run"}`).Status)
	use[rest.Job](a, "cancel_job", `{"id": "run"}`)
	assert.Equal(t, job.Cancelled, use[rest.Job](a, "show_job", `{"id": "run", "wait_seconds": 60}`).Status)
	assert.NotEmpty(t, use[rest.JobList](a, "list_jobs", `{}`).Jobs)

	use[rest.Change](a, "submit_change", `{"id": "tier", "queue": true, "sql": "`+addTier+`"}`)
	servertest.Release(t, f.admin, lease.ID)
	assert.Equal(t, change.Applied, use[rest.Change](a, "show_change", `{"id": "tier", "wait_seconds": 60}`).Status)
	assert.Len(t, use[rest.ChangeList](a, "list_changes", `{"status": "applied"}`).Changes, 1)
	assert.Equal(t, change.Applied, use[rest.Change](a, "run_migration", `{"sql": "ALTER TABLE customers ADD COLUMN b UInt8;"}`).Status)
	assert.EqualValues(t, 4, f.columns())
}
