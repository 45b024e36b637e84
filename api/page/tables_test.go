package page_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
)

func TestATruncateThatWaitsIsShownAndCanBeWithdrawn(t *testing.T) {
	cfg := calm()
	cfg.Timing.ChangeWait = time.Hour
	w := start(t, cfg)
	sales := w.table("sales")
	holder := w.hold(job("nightly"), lockengine.Fact(sales))
	b := w.open(w.Token(t, "editor@example.com", access.EditWarehouse), "/table?name="+sales)

	b.click("button", "Truncate")
	b.act(find("dialog button", "Truncate"), "e.click(), e.closest('dialog').querySelector('[data-close]').click()")
	b.see("#dialog-content", "Change waiting", "held by job nightly", "Unless you cancel the change, it runs", "Cancel the change")
	b.accessible()
	b.click("dialog button", "Close")
	b.see("#mine", "TRUNCATE TABLE "+sales, "Waiting")
	b.screenshot()
	b.click("#mine button", "Cancel the change")
	b.toast("Change cancelled", "nothing was changed")
	b.gone("#mine")

	b.apply("ALTER TABLE sales DROP COLUMN n")
	b.click("#mine button", "Cancel the change")
	b.see("#editor-result", "cancelled the change while it waited")

	// The first wait ends while its dialog is open.
	b.click("button", "Truncate")
	b.click("dialog button", "Truncate")
	b.see("#dialog-content", "Change waiting")
	w.sql(`UPDATE tablelock.changes SET status = 'offered', offer_expires_at = now() + interval '1 hour' WHERE status = 'waiting'`)
	b.see("#dialog-content", "Change offered", "nothing was changed")
	b.click("dialog button", "Run when free…")
	b.see("#dialog-content", "Table is busy", "TRUNCATE TABLE")
	b.click("dialog button", "Cancel")
	b.toast("Change not queued")

	w.release(holder)
	// It takes its turn behind whatever is left of the three.
	w.hold(job("next"), lockengine.Fact(sales))
	assert.EqualValues(t, 3, w.Env.Count(t, "SELECT count() FROM sales WHERE n = 1"))
}

// failAChange has an editor apply a MODIFY COLUMN whose mutation fails, queue the repair, and kill the mutation.
func (w *world) failAChange(table string) {
	w.t.Helper()
	b := w.open(w.Token(w.t, "editor@example.com", access.EditWarehouse), "/table?name="+table)
	b.apply("ALTER TABLE " + table + " MODIFY COLUMN note UInt32")
	b.see("#editor-result, .toast", "partly applied", "Cannot parse string 'abc'", "stays locked", "submitter, or someone with locks:manage, can use Kill mutation.")
	b.apply("ALTER TABLE " + table + " MODIFY COLUMN note String")
	b.click("dialog button", "Run when free")
	b.see("#dialog-content", "Change queued", "is failing; the lock stays until that succeeds, or its submitter")
	b.plain()
	b.click("dialog button", "Close")
	b.see("#mine", "is partly applied", "Failing: Code: 6", "Queued")
	assert.Equal(w.t, "1", b.value(`String(document.querySelectorAll("#mine .remaining button").length)`), "one button, on any number of replicas")
	b.screenshot()
	b.click("#mine button", "Kill mutation")
	b.click("dialog button", "Kill mutation")
	b.toast("Mutation killed")
	b.see(".toast", "Change applied")
	assert.EqualValues(w.t, 1, w.Env.Count(w.t, "SELECT count() FROM "+table+" WHERE note = 'abc'"))
}

func TestTablesOfEverySort(t *testing.T) {
	w := start(t, calm())
	db, sales := w.Env.Database, w.table("sales")
	w.table("`my table`")
	w.table("`tab\\there`")
	w.Env.Exec(t, "CREATE MATERIALIZED VIEW feeds TO sales AS SELECT * FROM `my table`")
	w.Env.Exec(t, "CREATE TABLE memory (note String) ENGINE = Memory")
	b := w.open(w.AdminToken, "/tables")

	b.fill("[name=q]", "  "+db+".my table ")
	b.gone("tr", sales)
	b.see("tr", db+".`my table`")
	assert.Equal(t, db+".my table", b.value("new URL(location).searchParams.get('q')"))
	b.click("[name=busy]")
	b.see(".empty", "No table matches", "“"+db+".my table”, only busy tables")

	b.visit("/tables?q=" + db + ".tab")
	b.click("td a", "here")
	b.see(".notice", `tab\there`, "control character", "No lock or change can name it")
	b.see("#columns", "id")
	b.lacks("#editor, .heading button")

	b.visit("/table?name=" + db + ".memory")
	b.see("button", "Truncate")
	b.lacks("button", "OPTIMIZE")
	b.visit("/table?name=" + db + ".feeds")
	b.see("#summary", "Keeps its rows in "+sales)
	b.lacks(".heading button")
	b.apply("TRUNCATE feeds")
	b.see("#editor-result", "would remove nothing", sales)

	w.Env.Exec(t, "CREATE TABLE notes ENGINE = MergeTree ORDER BY id AS SELECT 1 AS id, 'abc' AS note")
	w.failAChange(db + ".notes")

	b.visit("/jobs?status=failed")
	b.see("tr", "MODIFY COLUMN note", "Failed")
	b.lacks(".jobs tbody tr + tr")
	b.lacks("tr", "default")
	b.visit("/jobs?load=absent&mine=1")
	b.see(".empty", "No job matches", "the load absent, only mine")
}
