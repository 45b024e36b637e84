package page_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
)

func (b *tab) apply(sql string) {
	b.t.Helper()
	b.fill("#sql", sql)
	b.click("#apply")
}

func (b *tab) editorHolds(text string) {
	b.t.Helper()
	b.until("document.getElementById('sql').value === " + quote(text))
}

func TestQueuedChangeIsApplied(t *testing.T) {
	cfg := calm()
	cfg.Timing.LongWait = 1
	w := start(t, cfg)
	sales := w.table("sales")
	w.table("stock")
	holder := w.hold(lockengine.Who{Job: "nightly", Step: "load"}, lockengine.Fact(sales))
	b := w.open(w.Token(t, "editor@example.com", access.EditWarehouse), "/table?name="+sales)
	b.see("#columns", "id Sort key UInt32", "n A number UInt32")

	const queued, unsent = "ALTER TABLE sales ADD COLUMN note String;\n", "-- later\nALTER TABLE sales DROP COLUMN n"
	b.fill("#sql", queued)
	b.click("#preview")
	b.see("#editor-result", "X "+sales, "It would wait", "nightly", "Only the syntax, the permissions and the locks were checked")

	b.apply("ALTER TABLE stock ADD COLUMN free UInt8;\n" + queued + unsent)
	b.see("#dialog-content", "Table is busy", sales, "held by job nightly, step load", "Loads that start later will wait", "It runs once", "This offer ends at")
	b.editorHolds(queued + unsent)
	b.see("dialog button:focus", "Cancel")
	b.enterDoesNothing()
	b.accessible()
	b.fill("dialog select", "1h")
	b.click("dialog button", "Run when free")
	b.see("#dialog-content", "Change queued", "note", sales, "Queued Long wait", "held by job nightly", "Gives up at", "Job")
	b.editorHolds(unsent)
	b.enterDoesNothing()

	b.press(kb.Escape)
	b.see("#log tr", "schema change", "Pending", "held by job nightly")
	b.accessible()
	b.lacks("#columns", "note")
	w.release(holder)
	b.toast("Change applied", sales)
	b.see("#columns", "note String")
	b.editorHolds(unsent)
}

func TestTheEditorSkipsARollbackSection(t *testing.T) {
	w := start(t, calm())
	b := w.open(w.AdminToken, "/table?name="+w.table("sales"))
	const rollback = "-- +goose Down\nALTER TABLE sales DROP COLUMN note;"
	b.apply("-- +goose Up\nALTER TABLE sales ADD COLUMN note String;\n" + rollback)
	b.see("#editor-result", "Applied 1 statement. Skipped the rollback section after “-- +goose Down”.")
	b.editorHolds(rollback)
	b.click("#apply")
	b.see("main", "which is never run")
	b.see("#columns", "note String")
}

func TestQueuedChangeFailsOrIsCancelled(t *testing.T) {
	w := start(t, calm())
	sales := w.table("sales")
	holder := w.hold(job("nightly"), lockengine.Fact(sales))
	b := w.open(w.AdminToken, "/table?name="+sales)
	const bad = "ALTER TABLE sales DROP COLUMN missing"

	b.apply(bad)
	b.click("dialog button", "Cancel")
	b.gone("dialog[open]")
	b.editorHolds(bad)

	b.click("#apply")
	b.see("#dialog-content", "Run when free")
	w.sql(`UPDATE tablelock.changes SET offer_expires_at = now() WHERE status = 'offered'`)
	b.click("dialog button", "Run when free")
	b.see(".toast", "Not queued", "expired")
	b.plain()
	b.toast("Not queued")
	b.editorHolds(bad)

	b.click("button", "Truncate")
	b.see("#dialog-content", "Every row of "+sales)
	b.enterDoesNothing()
	b.click("dialog button", "Truncate")
	b.click("dialog button", "Run when free")
	b.click("dialog button", "Cancel the change")
	b.toast("Change cancelled", sales)
	b.gone("dialog[open]")
	b.editorHolds(bad)

	b.apply("RENAME TABLE sales TO renamed")
	b.see("#dialog-content", "Table is busy", "cannot be queued")
	b.lacks("dialog button", "Run when free")
	b.click("dialog button", "Cancel")

	b.apply(bad)
	b.click("dialog button", "Run when free")
	b.see("#dialog-content", "Change queued")
	watching := w.open(w.AdminToken, "/users")
	watching.until("sessionStorage.length")
	w.release(holder)
	b.see("#dialog-content", "Change failed", "missing")
	b.lacks("dialog button", "Cancel the change")
	watching.see(".toast", "Change failed", sales, "missing")
	watching.click(".toast a", "Open the job")
	watching.see("main", "Failed", "schema change", bad)
	watching.visit("/jobs?status=failed")
	watching.see("tr", "DROP COLUMN missing")
	watching.lacks(".jobs tbody tr + tr")
	assert.EqualValues(t, 3, w.Env.Count(t, "SELECT count() FROM sales"))
}

func TestChangesOnAFreeTable(t *testing.T) {
	cfg := calm()
	cfg.Timing.ChangeWait = cfg.Timing.AbortWait // A slow grant must not look like a busy table.
	w := start(t, cfg)
	sales := w.table("sales")
	b := w.open(w.AdminToken, "/tables?q="+sales)
	b.see("tr", sales, "Free MergeTree 3")
	b.accessible()
	b.click("a", sales)

	b.apply("ALTER TABLE sales ADD COLUMN a UInt8; ALTER TABLE sales DROP COLUMN missing; ALTER TABLE sales ADD COLUMN b UInt8")
	b.see("#editor-result", "Applied 1 statement", "missing")
	b.editorHolds("ALTER TABLE sales DROP COLUMN missing; ALTER TABLE sales ADD COLUMN b UInt8")
	b.apply("ALTER TABLE sales ADD COLUMN 'b")
	b.see("#editor", "never closed")
	b.lacks("#editor", "Applied 1 statement")

	// After a lost answer, a statement that is sent again is not applied twice, and another is applied.
	const increment = "ALTER TABLE sales UPDATE n = n + 1 WHERE 1"
	b.value(`addEventListener("htmx:beforeSwap", e => (e.preventDefault(), e.stopPropagation(), window.lost = true), {capture: true, once: true}); ""`)
	b.apply(increment)
	b.until("window.lost")
	b.apply("ALTER TABLE sales ADD COLUMN c UInt8; " + increment)
	b.see("#editor-result", "Applied 2 statements")
	assert.EqualValues(t, 3, w.Env.Count(t, "SELECT count() FROM sales WHERE n = 2 AND c = 0"))

	b.click("button", "OPTIMIZE")
	b.click("dialog button", "OPTIMIZE")
	b.toast("Change applied", "OPTIMIZE")
	b.gone("dialog[open]")
	var maintenance bool
	require.NoError(t, w.Service.Holder.DB.Pool().QueryRow(t.Context(), `SELECT bool_and(maintenance) FROM tablelock.leases WHERE class = 'optimize' AND NOT is_attempt`).Scan(&maintenance))
	assert.True(t, maintenance)

	b.click("button", "Truncate")
	b.click("dialog button", "Truncate")
	b.see("#summary", "Rows 0")
}

func TestLoadsStartedByHand(t *testing.T) {
	file := filepath.Join(t.TempDir(), "load.sql")
	require.NoError(t, os.WriteFile(file, []byte("INSERT INTO sales SELECT 9, 9"), 0o600))
	cfg := calm()
	cfg.TemporalUIURL = "http://127.0.0.1/temporal"
	cfg.Loads = []config.LoadJob{{Name: "refill", Kind: "fact", Table: "sales", SQLFile: file}}
	w := start(t, cfg)
	sales := w.table("sales")
	holder := w.hold(job("nightly"), lockengine.Fact(sales))
	b := w.open(w.AdminToken, "/table?name="+sales)

	b.click("#loads button", "Start")
	b.see("#log tr", "refill", "Pending")
	b.see("#log .chip", "held by job nightly")
	b.click("#log tr:has(.chip) button", "Cancel")
	b.see("#dialog-content", "Cancel this job?", "refill")
	b.click("dialog button", "Cancel the job")
	b.see("#log tr", "refill", "Cancelled")

	b.click("#loads a", "refill")
	b.see("a", "Load refill")
	b.lacks("tr", "nightly fact")
	b.accessible()
	b.click("td a", "refill")
	b.click("button", "Start again")
	b.see(".notice", "held by job nightly")
	b.see("#steps", "Pending")
	b.see("a[href^='http://127.0.0.1/temporal/namespaces/']", "Open in Temporal")
	b.accessible()
	w.release(holder)
	b.toast("Job completed", "refill")
	b.see("#summary", "Completed")
	assert.EqualValues(t, 4, w.Env.Count(t, "SELECT count() FROM sales"))

	w.sql(`UPDATE tablelock.leases SET asked_at = asked_at - interval '10 minutes', granted_at = granted_at - interval '10 minutes' WHERE id = $1`, holder)
	w.sql(`UPDATE tablelock.leases SET asked_at = asked_at - interval '5 minutes' WHERE id <> $1 AND outcome = 'done' AND NOT is_attempt`, holder)
	b.see("#blockers", "nightly", sales)
	b.accessible()
	b.click("nav a", "Timeline")
	b.see("#picture", sales, "2 holds")
	b.see("#table-costs", sales)
	b.see("#step-costs", "nightly on "+sales)
	b.accessible()
	b.click("a", "Earlier")
	b.see(".empty", "No locks in this period")
}
