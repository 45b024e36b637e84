package page_test

import (
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
)

// enterDoesNothing presses Enter in each of the open dialog's fields and on its confirming button.
func (b *tab) enterDoesNothing() {
	b.t.Helper()
	b.value(`window.submits = 0; document.addEventListener("submit", () => submits++, true); ""`)
	for _, control := range []string{"dialog input:not([type=hidden])", "dialog button[type=submit]"} {
		if b.value("String(!!"+find(control)+")") == "true" {
			b.focus(control)
			b.press(kb.Enter)
		}
	}
	b.see("dialog[open]", "Enter does not confirm")
	assert.Equal(b.t, "0", b.value("String(submits)"))
}

func TestAbort(t *testing.T) {
	w := start(t, calm())
	id, statements := w.work(lockengine.Who{Job: "nightly", Step: "load"}, lockengine.Fact("sales"))
	statements <- slowStatement
	w.awaitStatement(id)
	ended, demoted := w.hold(job("quick"), lockengine.Fact("stock")), w.hold(job("safe"), lockengine.Fact("orders"))
	b := w.open(w.Token(t, "ops@example.com", access.LocksManage), "/locks")

	b.click(row(id)+" button", "Abort")
	b.see("#dialog-content", "nightly · load", ".sales", "partly applied")
	b.enterDoesNothing()
	b.accessible()
	b.fill("dialog [name=reason]", "stuck <since> noon")
	b.focus("dialog button", "Abort holder & release")
	b.press(" ")
	b.toast("Aborted and released", "nightly")
	b.gone(row(id) + ", dialog[open]")
	assert.Equal(t, lease.Aborted, w.lease(id).Outcome)
	b.see("#holders :focus")

	b.click(row(ended)+" button", "Abort")
	b.see("#dialog-content", "quick")
	w.release(ended)
	b.click("dialog button", "Abort holder & release")
	b.toast("Not aborted", "Job quick on", "already been released")

	b.click(row(demoted)+" button", "Abort")
	b.see("#dialog-content", "safe")
	_, err := w.Service.Directory.SetRoles(t.Context(), w.Admin, "ops@example.com", []string{"observability-viewer"})
	require.NoError(t, err)
	b.click("dialog button", "Abort holder & release")
	b.toast("Not aborted", "lacks the permission locks:manage")
	b.gone("button", "Abort")

	b.visit("/job?id=" + id)
	b.see("#steps", "Aborted by ops@example.com · stuck <since> noon")
	admin := w.open(w.AdminToken, "/audit")
	admin.see("tr", "ops@example.com via page Abort job nightly", id, "stuck <since> noon Released")
	admin.see("tr", "Abort job safe on "+w.Env.Database+".orders Lease "+demoted, "Forbidden")
	admin.accessible()
	admin.fill("[name=q]", "noon")
	admin.gone("tr", demoted)
	admin.see("tr", id)
}

func TestAbortThatLeavesItReleasing(t *testing.T) {
	cfg := calm()
	cfg.Timing.AbortWait = time.Second
	w := start(t, cfg)
	// Neither acknowledges, so neither lock can pass on.
	id, beaten := w.hold(job("deaf"), lockengine.Fact("sales")), w.hold(job("other"), lockengine.Fact("stock"))
	b := w.open(w.AdminToken, "/locks")
	b.click(row(id)+" button", "Abort")
	// The outcome is told even if the dialog is closed before it is known.
	b.act(find("dialog button", "Abort holder & release"), "e.click(), e.closest('dialog').close()")
	b.see(".toast", "Aborted, still releasing", "deaf")
	b.see(row(id), "Releasing waits for its process to stop")
	b.lacks(row(id) + " .buttons button")

	b.click(row(beaten)+" button", "Abort")
	b.see("#dialog-content", "other")
	_, err := w.Service.Abort(t.Context(), w.Admin, beaten, "")
	require.NoError(t, err)
	b.click("dialog button", "Abort holder & release")
	b.toast("Not aborted", "already Releasing.")

	// Neither the toast nor the audit log goes on saying so once the lock has passed on.
	audit := w.open(w.AdminToken, "/audit?outcome=still_releasing")
	audit.see("tr", "job deaf", "Still releasing")
	w.release(id)
	b.toast("Aborted and released", "deaf")
	audit.fill("[name=outcome]", "released")
	audit.gone("tr", "job other")
	audit.see("tr", "job deaf", "Released")

	// A stale holder's mutation outlives Release now, until a person kills it.
	table := w.table("orders")
	stale := w.hold(job("dead"), lockengine.Fact(table))
	w.Env.Exec(t, "ALTER TABLE orders UPDATE n = throwIf(n = 1, 'cannot rewrite') WHERE 1")
	w.silence(stale)
	b.click("#refresh")
	b.click(row(stale)+" button", "Release now")
	b.click("dialog button", "Release now")
	b.toast("Still releasing", "dead")
	b.see(row(stale), "Releasing waits for 1 mutation, failing", "parts to do: 1", "UPDATE n = throwIf", "Failing:", "cannot rewrite")
	b.tip(row(stale)+" .badge", "passes on as soon as")
	b.accessible()
	b.click(row(stale)+" button", "Kill mutation")
	b.see("#dialog-content", table, "stays partly applied")
	b.enterDoesNothing()
	b.click("dialog button", "Kill mutation")
	b.toast("Mutation killed")
	b.gone(row(stale))
}

func TestReleaseNow(t *testing.T) {
	w := start(t, calm())
	dead, waking, ended := w.hold(job("dead"), lockengine.Fact("a")), w.hold(job("waking"), lockengine.Fact("b")), w.hold(job("ended"), lockengine.Fact("c"))
	for _, id := range []string{dead, waking, ended} {
		w.silence(id)
	}
	// Every report of this one is too old at once, so it is Stale and can still send a statement.
	writing, statements := w.work(job("writing"), lockengine.Fact("d"))
	w.sql(`UPDATE tablelock.leases SET stale_after = '0' WHERE id = $1`, writing)
	b := w.open(w.AdminToken, "/locks")
	release := func(id, name string, meanwhile func()) {
		b.click(row(id)+" button", "Release now")
		b.see("dialog[open]", "Release this lock now?", name, "fenced")
		meanwhile()
		b.click("dialog button", "Release now")
	}

	release(dead, "dead", b.enterDoesNothing)
	b.toast("Released", "dead")
	b.gone(row(dead))
	assert.Equal(t, lease.ReleasedNow, w.lease(dead).Outcome)

	release(waking, "waking", func() {
		_, err := w.Service.Holder.Renew(t.Context(), waking)
		require.NoError(t, err)
	})
	b.toast("Not released", "holder is alive", "etl-1:77 (run) last reported", "Abort")

	release(writing, "writing", func() {
		statements <- slowStatement
		w.awaitStatement(writing)
	})
	b.toast("Not released", "statements running in ClickHouse: 1", "Abort")
	b.gone(row(writing)+" button", "Release now")

	release(ended, "ended", func() { w.release(ended) })
	b.toast("Not released", "already been released")
}
