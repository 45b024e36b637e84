package clienttest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
)

func TestARebuildFromItsPlanToItsSwap(t *testing.T) {
	f := setUp(t)
	f.Env.Exec(t, "INSERT INTO customers SELECT number, toString(number) FROM numbers(1500)")
	const unlocked = "took no lock"
	rebuild := func(flags ...string) []string {
		return append([]string{"change", "rebuild", "customers", "--order-by", "(name, id)"}, flags...)
	}
	assert.Equal(t, "invalid", f.refused(2, rebuild("--engine", "")...))
	assert.Regexp(t, `(?s)Rows: +1,500\n.*ORDER BY \(name, id\).*Steps:.*Obstacles:.*`+unlocked, f.run(1, rebuild("--dry-run")...))
	assert.Equal(t, "conflict", f.refused(1, rebuild()...))

	waiting := f.start(rebuild("--force", "--hold-swap", "--wait", "--json", "--id", "by-name")...)
	waiting.awaitText(&waiting.stderr, "ready to swap: 1,500 of 1,500 rows (100%)")
	assert.Regexp(t, `(?s)^tablelock: warning: .*`+unlocked+`.*'tablelock change swap by-name'`, waiting.stderr.String())
	assert.NotContains(t, waiting.stderr.String(), "\r", "only a terminal gets a bar")
	assert.Regexp(t, `Progress: +paused`, f.run(0, "change", "pause", "by-name"))
	assert.Contains(t, f.run(0, "change", "list"), "running (paused, 100%)")
	assert.False(t, asJSON[rest.Change](f.shell, 0, "change", "resume", "by-name").Progress.Paused)
	assert.Regexp(t, `(?s)Status: +applied.*Old table:.*Note: +Copied 1,500 rows`, f.run(0, "change", "swap", "by-name", "--wait"))
	old := decode[rest.Change](t, waiting.exits(0).stdout.String()).Progress.OldTable
	assert.EqualValues(t, 1, f.Env.Count(t, "SELECT count() FROM system.tables WHERE database = currentDatabase() AND name = 'customers' AND sorting_key = 'name, id'"))

	// The warning comes before the work, so even a change that stays busy has it.
	lease := servertest.Hold(t, f.admin, "nightly", lockengine.Fact("customers"))
	back := []string{"change", "submit", "--sql", "EXCHANGE TABLES customers AND " + old}
	assert.Contains(t, f.start(back...).exits(75).stderr.String(), unlocked)
	servertest.Release(t, f.admin, lease.ID)
	exchanged := f.start(back...).exits(0)
	assert.Equal(t, 1, strings.Count(exchanged.stderr.String()+exchanged.stdout.String(), unlocked))
}

func TestAnAgentBackfillsAViewAndSteersARebuild(t *testing.T) {
	f := setUp(t)
	f.Env.Exec(t, "CREATE TABLE names (name String) ENGINE = MergeTree ORDER BY name")
	f.run(0, "job", "start", "crm", "--wait")
	a, stranger := f.agent(f.AdminToken), f.agent(f.Token(t, "stranger@example.com", access.EditWarehouse, access.LocksView))

	const view = `"sql": "CREATE MATERIALIZED VIEW names_mv TO names AS SELECT toString(id) AS name FROM customers"`
	preview := a.call("preview_backfill", `{`+view+`}`, false)
	assert.Contains(t, preview, `"obstacles":[]`)
	assert.EqualValues(t, 1, decode[rest.Preview](t, preview).Plan.Rows)
	assert.Equal(t, change.KindBackfill, use[rest.Change](a, "submit_backfill", `{"id": "names", `+view+`}`).Online)
	assert.Equal(t, change.KindSQL, use[rest.ChangeList](a, "list_changes", `{}`).Changes[0].Kind, "the released document has no other kind for it")
	require.Equal(t, change.Applied, use[rest.Change](a, "show_change", `{"id": "names", "wait_seconds": 60}`).Status)
	assert.EqualValues(t, 1, f.Env.Count(t, "SELECT count() FROM names WHERE name = '7'"))
	assert.Equal(t, lockengine.AlreadyEnded, a.refusal("pause_change", `{"id": "names"}`).Code)

	const rebuild, id = `"table": "customers", "partition_by": "id % 2", "hold_swap": true`, `{"id": "halves"}`
	assert.Contains(t, use[rest.Preview](a, "preview_rebuild", `{`+rebuild+`}`).Plan.Dependents[0], "names_mv")
	assert.Equal(t, "halves", use[rest.Change](a, "submit_rebuild", `{"id": "halves", `+rebuild+`}`).ID)
	for _, tool := range []string{"pause_change", "resume_change", "swap_change"} {
		assert.Equal(t, lockengine.Forbidden, stranger.refusal(tool, id).Code, tool)
	}
	use[rest.Change](a, "pause_change", id)
	assert.Equal(t, lockengine.Conflict, a.refusal("swap_change", id).Code)
	use[rest.Change](a, "resume_change", id)
	assert.True(t, use[rest.Job](a, "show_job", id).CanCancel)
	use[rest.Change](a, "cancel_change", id)
	assert.Equal(t, change.Cancelled, use[rest.Change](a, "show_change", `{"id": "halves", "wait_seconds": 60}`).Status)
}
