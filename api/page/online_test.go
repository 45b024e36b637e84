package page_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tablelock/tablelock/internal/model/access"
)

func TestARebuildIsPlannedFollowedAndSwapped(t *testing.T) {
	w := start(t, calm())
	sales := w.table("sales")
	b := w.open(w.Token(t, "editor@example.com", access.EditWarehouse), "/table?name="+sales)

	b.fill("#sql", "ALTER TABLE sales ADD COLUMN note String;\nRENAME TABLE sales TO old_sales")
	b.click("#preview")
	b.see("#editor-result", "took no lock")

	b.click("button", "Rebuild")
	b.fill("dialog [name=order_by]", "missing")
	b.click("dialog [name=hold_swap]")
	b.click("dialog button", "Show the plan")
	b.see("dialog .form-error", "missing")
	const key = "(n, id, toString(id) = '<b>')"
	b.fill("dialog [name=order_by]", key)
	b.click("dialog button", "Show the plan")
	b.click("dialog button", "Back")
	b.see("#dialog-content", "Rebuild this table")
	b.click("dialog button", "Show the plan")
	b.see("#dialog-content", "took no lock", "ORDER BY "+key, "needed", "until someone asks for the swap")
	b.accessible()
	b.click("dialog [name=force]")
	b.click("dialog button", "Start anyway")

	b.see("#online", "Ready to swap", "3 of 3 rows")
	b.click("#online button", "Pause")
	b.see("#online .badge", "Paused")
	b.lacks("#online button", "Swap")
	b.click("#online button", "Resume")
	b.see("#online button", "Swap")
	b.plain()
	b.accessible()
	b.click("#online button", "Cancel")
	b.see("#dialog-content", "Cancel this rebuild?", "keeps its definition")
	b.click("dialog button", "Close")
	b.click("#online button", "Swap")
	b.click("dialog button", "Swap")
	b.toast("Change applied", sales)
	b.see("#online", "Applied", "Copied 3 rows", "Open the old table")
	b.see("#columns", "n Sort key")
	assert.EqualValues(t, 3, w.Env.Count(t, "SELECT count() FROM sales"))
}
