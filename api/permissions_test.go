package api_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// example is one operation, called with the document's own examples.
type example struct {
	id, method, path, contentType, body string
	needs                               []string
}

func examples(t *testing.T) []example {
	t.Helper()
	spec, err := closedDocument()
	require.NoError(t, err)
	var all []example
	for pattern, item := range spec.Paths.Map() {
		for method, op := range item.Operations() {
			e, query := example{id: op.OperationID, method: method, path: pattern}, url.Values{}
			needs, err := json.Marshal(op.Extensions["x-permission"])
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(needs, &e.needs))
			require.NotEmpty(t, e.needs, "%s has no x-permission", e.id)
			for _, p := range slices.Concat(item.Parameters, op.Parameters) {
				if text := fmt.Sprint(p.Value.Example); p.Value.In == openapi3.ParameterInPath {
					e.path = strings.Replace(e.path, "{"+p.Value.Name+"}", text, 1)
				} else if p.Value.Required {
					query.Set(p.Value.Name, text)
				}
			}
			e.path += "?" + query.Encode()
			if op.RequestBody != nil {
				for contentType, media := range op.RequestBody.Value.Content {
					e.contentType, e.body = contentType, fmt.Sprint(media.Example)
					if contentType != rest.BytesType {
						body, err := json.Marshal(media.Example)
						require.NoError(t, err)
						e.body = string(body)
					}
				}
			}
			all = append(all, e)
		}
	}
	return all
}

func (e example) allows(permissions []access.Permission) bool {
	return slices.ContainsFunc(e.needs, func(need string) bool {
		switch p := (access.Principal{Permissions: permissions}); need {
		case "any":
			return true
		case "edit:any":
			return p.CanEditAny()
		case "edit":
			return p.Can(access.EditWarehouse) // The examples' tables are there.
		default:
			return p.Can(access.Permission(need))
		}
	})
}

// withLoad starts a server that has the table customers, and a load that adds a row to it.
func withLoad(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	env, cfg := teststack.New(t), servertest.Config()
	env.Exec(t, "CREATE TABLE customers (id UInt64, name String) ENGINE = MergeTree ORDER BY id")
	file := filepath.Join(t.TempDir(), "load.sql")
	require.NoError(t, os.WriteFile(file, []byte("INSERT INTO customers (id) SELECT 7"), 0o600))
	cfg.Loads = []config.LoadJob{{Name: "customers-crm", Kind: "dimension", Table: "customers", Source: "CRM", SQLFile: file}}
	return on(t, servertest.StartOn(t, env, cfg))
}

func TestTheDocumentIsValidAndServedWithoutAToken(t *testing.T) {
	f := setUp(t)
	for _, path := range []string{"/openapi.yaml", "/openapi.json"} {
		a := f.send("", http.MethodGet, path, "")
		require.Equal(t, http.StatusOK, a.status)
		spec, err := openapi3.NewLoader().LoadFromData([]byte(a.body))
		require.NoError(t, err)
		require.NoError(t, spec.Validate(t.Context()))
	}
}

func TestEveryRouteAgainstEveryRole(t *testing.T) {
	f := withLoad(t)
	roles := map[string][]access.Permission{
		"locks-manager":        {access.LocksView, access.LocksManage},
		"observability-admin":  {access.LocksView, access.LocksManage},
		"observability-viewer": {access.LocksView},
		auth.AdminRole:         access.Permissions(),
	}
	tokens := map[string]string{}
	for role := range roles {
		tokens[role] = f.TokenWithRoles(t, role+"@example.com", role)
	}
	roles["no role"], tokens["no role"] = nil, f.Token(t, "nobody@example.com")
	for i, p := range access.Permissions() {
		roles[string(p)], tokens[string(p)] = []access.Permission{p}, f.Token(t, fmt.Sprintf("only%d@example.com", i), p)
	}
	revoked := f.TokenWithRoles(t, "revoked@example.com", auth.AdminRole)
	require.NoError(t, f.Service.Directory.RemoveUser(t.Context(), f.Admin, "revoked@example.com"))

	for _, e := range examples(t) {
		call := func(token string) answer {
			local := strings.NewReplacer("dwh.", f.Env.Database+".")
			return f.send(token, e.method, local.Replace(e.path), local.Replace(e.body), "Content-Type", e.contentType)
		}
		for _, token := range []string{"", revoked} {
			assert.Equal(t, lockengine.Unauthenticated, call(token).problem.Code, e.id)
		}
		for _, role := range slices.Sorted(maps.Keys(roles)) {
			a := call(tokens[role])
			assert.Less(t, a.status, http.StatusInternalServerError, "%s as %s: %s", e.id, role, a.body)
			assert.NotContains(t, []int{http.StatusBadRequest, http.StatusUnauthorized}, a.status, "%s as %s: %s", e.id, role, a.body)
			forbidden := a.status == http.StatusForbidden
			if (e.id == "runBatch" || e.id == "dryRunBatch") && a.status == http.StatusOK {
				forbidden = strings.Contains(a.body, `"forbidden"`)
			}
			assert.Equal(t, !e.allows(roles[role]), forbidden, "%s as %s: %s", e.id, role, a.body)
			if e.id == "acquire" && a.status == http.StatusOK {
				var lease rest.Lease
				require.NoError(t, json.Unmarshal([]byte(a.body), &lease))
				servertest.Release(t, f.client(tokens[role]), lease.ID)
			}
		}
	}
}

// Routes that any editor may call must keep strangers from what others own.
func TestEveryOpenRouteGuardsOtherPeoplesThings(t *testing.T) {
	f, ctx := withLoad(t), t.Context()
	owner := f.user("owner@example.com", access.EditWarehouse)
	lease := servertest.Hold(t, owner, "secret-job", lockengine.Fact("customers"))
	require.NoError(t, second(owner.SubmitChangeWithResponse(ctx, rest.ChangeRequest{ID: "secret-change", SQL: "TRUNCATE TABLE customers", Queue: true})))
	require.NoError(t, second(owner.StartJobWithResponse(ctx, rest.JobRequest{ID: "secret-run", Load: "customers-crm"})))
	stranger := f.Token(t, "stranger@example.com", access.EditLake, access.Admin)

	for _, e := range examples(t) {
		if !e.allows([]access.Permission{access.EditLake}) {
			continue
		}
		parts := strings.Split(strings.TrimSuffix(e.path, "?"), "/")
		if len(parts) == 2 {
			a := f.send(stranger, e.method, e.path, e.body)
			assert.Equal(t, http.StatusOK, a.status, "%s: %s", e.id, a.body)
			assert.NotContains(t, a.body, "customers", e.id)
			continue
		}
		parts[2] = map[string]string{"leases": lease.ID, "changes": "secret-change", "jobs": "secret-run"}[parts[1]]
		require.NotEmpty(t, parts[2], "this test has nothing for %s to refuse", e.id)
		path := strings.Join(parts, "/")
		assert.Contains(t, []int{http.StatusForbidden, http.StatusNotFound}, f.send(stranger, e.method, path, e.body).status, e.id)
		if parts[1] == "leases" && e.method != http.MethodGet {
			assert.Equal(t, http.StatusForbidden, f.send(f.AdminToken, e.method, path, e.body).status, "%s, even with every permission", e.id)
		}
	}
	_, err := f.admin.AcquireWithResponse(ctx, &rest.AcquireParams{}, rest.AcquireRequest{Locks: lockengine.Fact("customers").Locks, Parent: lease.ID})
	require.ErrorIs(t, err, lockengine.Forbidden)

	teststack.Eventually(t, "the change and the job wait", func() bool { return len(f.locks().Waiters) == 2 })
	require.Equal(t, rest.HolderStateHeld, f.locks().Holders[0].State)
}

func TestALockNeedsTheAreaOfEveryTableItNames(t *testing.T) {
	t.Parallel()
	cfg := servertest.Config()
	cfg.Areas.Lake = []string{"lake.*"}
	f := on(t, servertest.Start(t, cfg))
	lake := f.user("lake@example.com", access.EditLake)
	for _, request := range []lockengine.Request{
		lockengine.Fact("dwh.t"),
		lockengine.Fact("lake.t").And(lockengine.Read("dwh.t")),
		lockengine.History("lake.t", "CRM", "dwh.t"),
		lockengine.Fact("`dwh`.`t`"),
		{Locks: []lockengine.Lock{{Kind: lockengine.KindTest, Transformation: "x", Table: "dwh.t"}}},
	} {
		_, err := lake.AcquireWithResponse(t.Context(), &rest.AcquireParams{}, rest.AcquireRequest{Locks: request.Locks})
		require.ErrorIs(t, err, lockengine.Forbidden)
		assert.ErrorContains(t, err, "edit:warehouse, which dwh.t needs")
	}
	assert.Empty(t, f.locks().Holders)
	servertest.Hold(t, lake, "sync", lockengine.LakeSync("`lake`.t").And(lockengine.Test("x")))
}
