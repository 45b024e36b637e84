package page_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

func TestAnOpenViewOfTablesRestsUntilALockIsTaken(t *testing.T) {
	w := start(t, calm())
	name := w.table("sales")
	b := w.open(w.AdminToken, "/table?name="+name)
	b.see("#live", "A number")
	w.Env.Exec(t, "ALTER TABLE sales COMMENT COLUMN n 'Changed'")
	b.until(`performance.getEntriesByType("resource").some(r => r.initiatorType == "fetch" && r.responseStatus == 204)`)
	b.see("#live", "A number")

	w.release(w.hold(job("nightly"), lockengine.Fact(name)))
	b.see("#live", "Changed")
}

func TestAHolderThatCannotBeCheckedSaysWhyAndCanBeAborted(t *testing.T) {
	w := start(t, calm())
	id := w.hold(job("nightly"), lockengine.Fact("sales"))
	require.NoError(t, w.Service.Holder.DB.ExplainHold(t.Context(), id, []lease.Wait{{Kind: lease.WaitCheck, Message: "the namespace is unreadable"}}))
	b := w.open(w.AdminToken, "/locks")
	b.see(row(id), "Held", "its workflow cannot be checked", "The namespace is unreadable", "Abort")
}
