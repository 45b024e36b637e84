package api_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
)

func TestBadInputIsRefusedWithItsCause(t *testing.T) {
	f := setUp(t)
	const good = `{"locks": [{"kind": "fact", "table": "t"}]`
	var many []string
	for i := range lockengine.MaxTables + 1 {
		many = append(many, fmt.Sprintf(`{"kind": "fact", "table": "t%d"}`, i))
	}
	for _, c := range []struct {
		request, body string
		status        int
		cause         string
		headers       []string
	}{
		{"POST /leases", ``, 400, "the body is missing", nil},
		{"POST /leases", good, 400, "not JSON", nil},
		{"POST /leases", good + `} {}`, 400, "not JSON", nil},
		{"POST /leases", strings.Repeat("[", 100_000), 400, "not JSON", nil},
		{"POST /leases", `null`, 400, "the body is refused", nil},
		{"POST /leases", `{}`, 400, `"locks"`, nil},
		{"POST /leases", `{"locks": []}`, 400, "names no table", nil},
		{"POST /leases", good + `, "wiat_seconds": 1}`, 400, "wiat_seconds", nil},
		{"POST /leases", good + `, "Job": "x"}`, 400, "Job", nil},
		{"POST /leases", good + `, "wait_seconds": -1}`, 400, "/wait_seconds", nil},
		{"POST /leases", good + `, "wait_seconds": 1e300}`, 400, "/wait_seconds", nil},
		{"POST /leases", good + `, "job": "a\u0000b"}`, 400, "NUL", nil},
		{"POST /leases", good + `, "unique": true}`, 400, "job", nil},
		{"POST /leases", good + `, "parent": "nothing"}`, 404, "no lease", nil},
		{"POST /leases", `{"locks": [{"kind": "fact", "table": 7}]}`, 400, "/locks/0/table", nil},
		{"POST /leases", `{"locks": [{"kind": "fact", "table": "t", "mode": "X"}]}`, 400, "mode", nil},
		{"POST /leases", `{"locks": [{"kind": "fakt", "table": "t"}]}`, 400, "unknown kind", nil},
		{"POST /leases", `{"locks": [{"kind": "dimension", "table": "t"}]}`, 400, "needs a source", nil},
		{"POST /leases", `{"locks": [{"kind": "fact", "table": "a.b.c"}]}`, 400, "a.b.c", nil},
		{"POST /leases", "{\"locks\": [{\"kind\": \"fact\", \"table\": \"caf\xe9\"}]}", 400, "UTF-8", nil},
		{"POST /leases", `{"locks": [` + strings.Join(many, ",") + `]}`, 400, "limit", nil},
		{"POST /leases", good + strings.Repeat(" ", 4<<20) + `}`, 413, "4 MiB", nil},
		{"POST /batches", strings.Repeat(" ", 16<<20+1), 413, "16 MiB", nil},
		{"POST /leases", good + `}`, 415, "Content-Type", []string{"Content-Type", "application/x-www-form-urlencoded"}},
		{"POST /leases", good + `}`, 400, "Idempotency-Key", []string{"Idempotency-Key", strings.Repeat("k", 201)}},
		{"POST /leases?poll_seconds=NaN", good + `}`, 400, "poll_seconds", nil},
		{"POST /changes", `{"sql": "TRUNCATE t", "deadline": "soon"}`, 400, "deadline", nil},
		{"POST /uploads?table=t&format=xml", "x", 400, "format", nil},
		{"GET /locks?limit=0", ``, 400, "limit", nil},
		{"GET /locks?limit=many", ``, 400, "limit", nil},
		{"GET /locks?tabel=t", ``, 400, "tabel", nil},
		{"GET /locks?search=%00", ``, 400, "NUL", nil},
		{"GET /locks?search=%zz", ``, 400, "malformed", nil},
		{"GET /locks?table=a.b.c", ``, 400, "a.b.c", nil},
		{"GET /locks?cursor=nonsense", ``, 400, "cursor", nil},
		{"GET /audit?cursor=nonsense", ``, 400, "cursor", nil},
		{"GET /jobs?cursor=nonsense", ``, 400, "cursor", nil},
		{"GET /changes?cursor=nonsense", ``, 400, "cursor", nil},
		{"GET /changes?status=aplied", ``, 400, "status", nil},
		{"GET /leases/%ff", ``, 400, "UTF-8", nil},
		{"GET /events", ``, 400, "Last-Event-ID", []string{"Last-Event-ID", "x"}},
		{"GET /me", ``, 400, rest.ChannelHeader, []string{rest.ChannelHeader, "system"}},
		{"GET /nothing", ``, 404, "no such route", nil},
		{"DELETE /locks", ``, 405, "GET", nil},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		a := f.send(f.AdminToken, method, path, c.body, c.headers...)
		assert.Equal(t, c.status, a.status, "%s %.80s: %s", c.request, c.body, a.body)
		assert.Contains(t, a.problem.Detail, c.cause, "%s %.80s", c.request, c.body)
		assert.Less(t, len(a.body), 1000)
	}
	assert.Equal(t, &rest.LockList{Holders: []rest.Holder{}, Waiters: []rest.Waiter{}}, f.locks())
}

func TestOddButValidInputWorks(t *testing.T) {
	f := setUp(t)
	a := f.send(f.AdminToken, http.MethodPost, "/leases", "\ufeff"+`{"job": "a\\u0000", "locks": [{"kind": "fact", "table": "t"}]}`+"\r\n",
		"Content-Type", "Application/JSON; charset=utf-8", "Authorization", "bearer  "+f.AdminToken)
	assert.Equal(t, http.StatusOK, a.status, a.body)

	for _, email := range []string{"a+b@example.com", "a/b@example.com", "a%41@example.com", "a%/?#@example.com", "ü@example.com"} {
		require.NoError(t, second(f.admin.AddUserWithResponse(t.Context(), rest.NewUser{Email: email})), email)
		require.NoError(t, second(f.admin.RemoveUserWithResponse(t.Context(), email)), email)
	}
}

func TestSecretsReachNoLogAndNoError(t *testing.T) {
	f := setUp(t)
	address, err := url.Parse(f.Env.ClickHouseURL)
	require.NoError(t, err)
	password, _ := address.User.Password()
	require.NotEmpty(t, password)
	token := f.Token(t, "etl@example.com", access.EditWarehouse)
	servertest.Release(t, f.client(token), servertest.Hold(t, f.client(token), "load", lockengine.Fact("t")).ID)

	var said strings.Builder
	for _, a := range []answer{
		f.send(token+"A", http.MethodGet, "/me", ""),
		f.send("", http.MethodGet, "/me?token="+token, "", "Authorization", "Basic "+token),
		f.send(token, http.MethodGet, "/me?token="+token, ""),
		f.send(token, http.MethodGet, "/me?"+token, ""),
		f.send(token, http.MethodGet, "/"+token, ""),
		f.send(f.AdminToken, http.MethodDelete, "/tokens/"+token, ""),
		f.send(f.AdminToken, http.MethodPost, "/locks/"+token+"/abort", ""),
		f.send(f.AdminToken, http.MethodPost, "/tokens", `{"email": "`+token+`"}`),
		f.send(f.AdminToken, http.MethodPost, "/tokens", `{"email": ["`+token+`"]}`),
	} {
		assert.GreaterOrEqual(t, a.status, http.StatusBadRequest)
		said.WriteString(a.body)
	}
	said.WriteString(f.send(f.AdminToken, http.MethodGet, "/tokens", "").body + f.send(f.AdminToken, http.MethodGet, "/audit", "").body)
	require.Contains(t, f.Log(), "DELETE /api/v1/tokens/{id}")
	for _, secret := range []string{token, f.AdminToken, password} {
		assert.NotContains(t, said.String()+f.Log(), secret)
	}
}

func TestListsHavePages(t *testing.T) {
	f, ctx := setUp(t), t.Context()
	for i := range 4 {
		f.Token(t, fmt.Sprintf("user%d@example.com", i), access.LocksView)
		servertest.Hold(t, f.admin, fmt.Sprint("holder-", i), lockengine.Fact(fmt.Sprint("t", i)))
		f.queue(f.admin, fmt.Sprint("waiter-", i), lockengine.Fact(fmt.Sprint("t", i%2)))
	}
	type item struct{ ID, Email, Name json.RawMessage }
	type page struct {
		Users, Roles, Tokens, Records, Holders, Waiters, Jobs []item
		NextCursor                                            string `json:"next_cursor"`
	}
	read := func(path string) (items []item, next string) {
		var p page
		require.NoError(t, json.Unmarshal([]byte(f.send(f.AdminToken, http.MethodGet, path, "").body), &p))
		return slices.Concat(p.Users, p.Roles, p.Tokens, p.Records, p.Holders, p.Waiters, p.Jobs), p.NextCursor
	}
	for _, path := range []string{"/users", "/roles", "/tokens", "/audit", "/locks", "/jobs"} {
		want, next := read(path)
		require.Empty(t, next)
		require.Greater(t, len(want), 3, path)
		got, next := read(path + "?limit=3")
		require.Len(t, got, 3, path)
		for next != "" {
			var more []item
			more, next = read(path + "?limit=3&cursor=" + url.QueryEscape(next))
			got = append(got, more...)
		}
		assert.Equal(t, want, got, path)
	}

	byTable, err := f.admin.ListLocksWithResponse(ctx, &rest.ListLocksParams{Table: new("`t1`")})
	require.NoError(t, err)
	require.Len(t, byTable.JSON200.Holders, 1)
	assert.Equal(t, "holder-1", byTable.JSON200.Holders[0].Job)
	assert.Len(t, byTable.JSON200.Waiters, 2)
	byText, err := f.admin.ListLocksWithResponse(ctx, &rest.ListLocksParams{Search: new("HOLDER-3")})
	require.NoError(t, err)
	assert.Len(t, byText.JSON200.Holders, 1)
	assert.Empty(t, byText.JSON200.Waiters)
	byWaiter, err := f.admin.ListLocksWithResponse(ctx, &rest.ListLocksParams{Search: new(" waiter-3  `.t1` ")})
	require.NoError(t, err)
	assert.Len(t, byWaiter.JSON200.Waiters, 1)
	require.Len(t, byWaiter.JSON200.Holders, 1)
	assert.Equal(t, "holder-1", byWaiter.JSON200.Holders[0].Job)
}
