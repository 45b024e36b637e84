package page_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
)

// signInElsewhere replaces the browser's cookie, as signing in from another tab does.
func (b *tab) signInElsewhere(token string) {
	b.t.Helper()
	b.value(`fetch("/sign-in", {method: "POST", body: new URLSearchParams({token: ` + quote(token) + `})}).then(r => r.text())`)
}

func TestATabActsOnlyAsThePersonThatItNames(t *testing.T) {
	w := start(t, calm())
	id, _ := w.work(job("nightly"), lockengine.Fact("sales"))
	ops := w.Token(t, "ops@example.com", access.LocksManage)
	b := w.open(ops, "/locks")
	b.click(row(id)+" button", "Abort")
	b.fill("dialog [name=reason]", "typed with care")

	b.signInElsewhere(w.AdminToken)
	b.click("dialog button", "Abort holder & release")
	b.see(".toast", "opened as ops@example.com", "signed in as admin@example.com", "Nothing was done", "Reload")
	b.see("#failure a", "Reload")
	assert.Equal(t, lease.Held, w.lease(id).State)

	w.sql(`DELETE FROM tablelock.sign_ins`)
	b.click("dialog button", "Abort holder & release")
	b.see(".toast", "sign-in has ended")
	b.inSight(".toast a[href='/sign-in'][target=_blank]", "Sign in")
	b.accessible()

	b.signInElsewhere(ops)
	b.click("dialog button", "Abort holder & release")
	b.toast("Aborted and released")
	b.gone("#failure, .toast.bad")
	ended := w.lease(id)
	assert.Equal(t, []string{"ops@example.com", "typed with care"}, []string{ended.EndedBy, ended.EndReason})

	b.signInElsewhere(w.AdminToken)
	b.click("#refresh")
	b.click("#failure a", "Reload")
	b.see(".account", "admin@example.com")
}
