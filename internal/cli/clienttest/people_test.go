package clienttest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
)

func TestAnAdminGivesAndTakesRights(t *testing.T) {
	f := setUp(t)
	f.run(0, "role", "add", "loader", "edit:warehouse")
	f.run(0, "user", "add", "etl@example.com", "--role", "loader")
	token := f.run(0, "token", "create", "etl@example.com", "--expires-in", "1h")
	require.Regexp(t, `^tlk_\w+\n$`, token)
	etl := f.with("TABLELOCK_TOKEN=" + token)

	assert.Equal(t, []access.Permission{access.EditWarehouse}, asJSON[rest.Me](etl, 0, "user", "me").Permissions)
	assert.Equal(t, "forbidden", etl.refused(77, "locks"))
	f.run(0, "role", "set", "loader", "locks:view")
	assert.JSONEq(t, `{"holders": [], "waiters": []}`, etl.run(0, "locks", "--json"))
	assert.Equal(t, "conflict", f.refused(1, "role", "remove", "loader"))
	f.run(0, "user", "set-roles", "etl@example.com")
	assert.Equal(t, "forbidden", etl.refused(77, "locks"))
	f.run(0, "role", "remove", "loader")
	assert.NotContains(t, f.run(0, "role", "list"), "loader")

	tokens := asJSON[rest.TokenList](f.shell, 0, "token", "list", "etl@example.com").Tokens
	require.Len(t, tokens, 1)
	assert.NotZero(t, tokens[0].ExpiresAt)
	f.run(0, "token", "revoke", tokens[0].ID)
	assert.Equal(t, "unauthenticated", etl.refused(77, "user", "me"))
	f.run(0, "user", "remove", "etl@example.com")

	newest := asJSON[rest.AuditList](f.shell, 0, "audit", "--limit", "1").Records
	require.Len(t, newest, 1)
	assert.Equal(t, "user_remove cli", newest[0].Action+" "+newest[0].Channel)
	refused := asJSON[rest.AuditList](f.shell, 0, "audit", "--outcome", "conflict").Records
	require.Len(t, refused, 1)
	assert.Equal(t, "role_remove loader", refused[0].Action+" "+refused[0].Target)

	own := asJSON[rest.TokenList](f.shell, 0, "token", "list", "--search", " BOOT admin ").Tokens
	require.Len(t, own, 1)
	warnings := asJSON[rest.Token](f.shell, 0, "token", "revoke", own[0].ID).Warnings
	require.Len(t, warnings, 2)
	assert.Contains(t, warnings[0], "the token that you are using")
	assert.Contains(t, warnings[1], "last working token of any admin")
}

func TestListsFollowTheirPages(t *testing.T) {
	f := setUp(t)
	_, err := f.Service.Holder.DB.Pool().Exec(t.Context(),
		`INSERT INTO tablelock.users (email) SELECT 'user' || n || '@example.com' FROM generate_series(1, 2500) n`)
	require.NoError(t, err)
	assert.Len(t, asJSON[rest.UserList](f.shell, 0, "user", "list").Users, 2501)
}

func TestMistakesNameTheirCause(t *testing.T) {
	f := setUp(t)
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") }))
	defer other.Close()
	gone := httptest.NewServer(nil)
	gone.Close()
	for _, c := range []struct {
		variable, args string
		status         int
		cause          string
	}{
		{"TABLELOCK_URL=", "locks", 2, "TABLELOCK_URL is not set"},
		{"TABLELOCK_URL=localhost", "locks", 2, "TABLELOCK_URL"},
		{"TABLELOCK_URL=http://me:hunter2@" + other.Listener.Addr().String(), "locks", 2, "no user, password"},
		{"TABLELOCK_URL=" + other.URL, "locks", 1, "not as a tablelock server does"},
		{"TABLELOCK_URL=" + gone.URL, "locks", 1, "cannot reach"},
		{"TABLELOCK_TOKEN=", "locks", 77, "TABLELOCK_TOKEN is not set"},
		{"TABLELOCK_TOKEN=hunter2", "locks", 77, "unknown"},
		{"TABLELOCK_TOKEN=hunter2\nx", "locks", 77, "control character"},
		{"", "abort", 2, "accepts 1 arg"},
		{"", "abort nothing", 1, "no lease"},
		{"", "user add ops", 2, "email"},
		{"", "user add ops@example.com --role boss", 2, "locks-manager"},
		{"", "role add x edit:all", 2, "edit:warehouse"},
		{"", "token create nobody@example.com", 1, "not a user"},
		{"", "change submit", 2, "sql"},
		{"", "change submit --sql x --deadline soon", 2, "such as 2h"},
		{"", "change batch nothing.sql", 2, "nothing.sql"},
		{"", "change migrate .", 2, "folder"},
		{"", "change upload customers crm.sql", 2, "--format"},
		{"", "job start nothing", 1, "nothing"},
	} {
		p := f.with(c.variable).start(append(strings.Fields(c.args), "--json")...).exits(c.status)
		assert.Contains(t, decode[rest.Problem](t, p.stdout.String()).Detail, c.cause)
		assert.Contains(t, p.stderr.String(), c.cause)
		assert.NotContains(t, p.stdout.String()+p.stderr.String(), "hunter2")
	}
}
