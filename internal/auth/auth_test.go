package auth_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

type fixture struct {
	*auth.Directory
	db    *postgres.DB
	admin access.Principal
}

func setUp(t *testing.T) fixture {
	t.Helper()
	t.Parallel()
	db, err := postgres.Open(t.Context(), teststack.NewPostgres(t).DatabaseURL)
	require.NoError(t, err)
	t.Cleanup(db.Close)
	f := fixture{Directory: auth.New(db), db: db}
	secret, err := f.Bootstrap(t.Context(), "Admin@Example.com")
	require.NoError(t, err)
	f.admin, err = f.Authenticate(t.Context(), secret, access.CLI)
	require.NoError(t, err)
	return f
}

func second[T any](_ T, err error) error { return err }

func TestPresetsAllowWhatTheyPromise(t *testing.T) {
	f := setUp(t)
	assert.Equal(t, "admin@example.com", f.admin.Email)
	for role, want := range map[string][]access.Permission{
		"locks-manager":        {access.LocksView, access.LocksManage},
		"observability-admin":  {access.LocksView, access.LocksManage},
		"observability-viewer": {access.LocksView},
		auth.AdminRole:         access.Permissions(),
	} {
		user, err := f.AddUser(t.Context(), f.admin, role+"@example.com", []string{role, role})
		require.NoError(t, err)
		assert.ElementsMatch(t, want, user.Permissions, role)
		require.ErrorIs(t, second(f.SetPermissions(t.Context(), f.admin, role, want[:1])), lockengine.Conflict)
		require.ErrorIs(t, f.RemoveRole(t.Context(), f.admin, role), lockengine.Conflict)
	}
}

func TestOnlyManageIncludesAnotherPermission(t *testing.T) {
	for _, have := range access.Permissions() {
		p := access.Principal{Permissions: []access.Permission{have}}
		for _, want := range access.Permissions() {
			assert.Equal(t, have == want || have == access.LocksManage && want == access.LocksView, p.Can(want), "%s for %s", have, want)
		}
	}
}

func TestChangedRightsApplyToTheNextLookUp(t *testing.T) {
	f, ctx := setUp(t), t.Context()
	const email = "etl@example.com"
	require.NoError(t, second(f.AddRole(ctx, f.admin, "loader", []access.Permission{access.EditLake})))
	require.NoError(t, second(f.AddUser(ctx, f.admin, email, []string{"loader"})))
	token, secret, err := f.CreateToken(ctx, f.admin, auth.NewToken{Email: email})
	require.NoError(t, err)
	expect := func(want ...access.Permission) {
		t.Helper()
		for _, look := range []func() (access.Principal, error){
			func() (access.Principal, error) { return f.Authenticate(ctx, secret, access.API) },
			func() (access.Principal, error) { return f.TokenOwner(ctx, token.ID, access.Page) },
			func() (access.Principal, error) { return f.Lookup(ctx, "ETL@example.com", access.API) },
		} {
			p, err := look()
			require.NoError(t, err)
			assert.ElementsMatch(t, want, p.Permissions)
		}
	}
	expect(access.EditLake)
	require.NoError(t, second(f.SetPermissions(ctx, f.admin, "loader", []access.Permission{access.EditWarehouse})))
	expect(access.EditWarehouse)
	require.ErrorIs(t, f.RemoveRole(ctx, f.admin, "loader"), lockengine.Conflict)
	require.ErrorIs(t, second(f.SetRoles(ctx, f.admin, email, []string{"misspelt"})), lockengine.Invalid)
	expect(access.EditWarehouse)
	require.NoError(t, second(f.SetRoles(ctx, f.admin, email, nil)))
	expect()
	require.NoError(t, f.RemoveRole(ctx, f.admin, "loader"))

	require.NoError(t, f.RemoveUser(ctx, f.admin, email))
	require.ErrorIs(t, second(f.Lookup(ctx, email, access.API)), lockengine.Forbidden)
	require.NoError(t, second(f.AddUser(ctx, f.admin, email, nil)))
	require.ErrorIs(t, second(f.Authenticate(ctx, secret, access.API)), lockengine.Unauthenticated, "an old token stays dead")
}

func TestRevokedAndExpiredTokensFail(t *testing.T) {
	f, ctx := setUp(t), t.Context()
	revoked, revokedSecret, err := f.CreateToken(ctx, f.admin, auth.NewToken{Email: f.admin.Email})
	require.NoError(t, err)
	expiring, expiringSecret, err := f.CreateToken(ctx, f.admin, auth.NewToken{Email: f.admin.Email, ExpiresAt: new(time.Now().Add(time.Hour))})
	require.NoError(t, err)
	for _, secret := range []string{revokedSecret, expiringSecret} {
		require.NoError(t, second(f.Authenticate(ctx, secret, access.API)))
	}
	require.NoError(t, second(f.RevokeToken(ctx, f.admin, revoked.ID)))
	require.NoError(t, second(f.db.Pool().Exec(ctx, `UPDATE tablelock.tokens SET expires_at = now() WHERE id = $1`, expiring.ID)))
	for _, secret := range []string{revokedSecret, expiringSecret, "", "tlk_\x00", "tlk_" + strings.Repeat("A", 26)} {
		require.ErrorIs(t, second(f.Authenticate(ctx, secret, access.API)), lockengine.Unauthenticated)
	}
	require.ErrorIs(t, second(f.TokenOwner(ctx, revoked.ID, access.Page)), lockengine.Unauthenticated)

	var stored string
	require.NoError(t, f.db.Pool().QueryRow(ctx, `
		SELECT (SELECT string_agg(t::text || encode(hash, 'escape'), '') FROM tablelock.tokens t) || (SELECT string_agg(a::text, '') FROM tablelock.audit a)`,
	).Scan(&stored))
	assert.Contains(t, stored, revoked.ID)
	assert.NotContains(t, stored, revokedSecret)
}

func TestTheLastAdminStays(t *testing.T) {
	f, ctx := setUp(t), t.Context()
	require.ErrorIs(t, f.RemoveUser(ctx, f.admin, f.admin.Email), lockengine.Conflict)
	require.ErrorIs(t, second(f.SetRoles(ctx, f.admin, f.admin.Email, []string{"locks-manager"})), lockengine.Conflict)
	require.NoError(t, second(f.AddRole(ctx, f.admin, "boss", []access.Permission{access.Admin})))
	require.NoError(t, second(f.SetRoles(ctx, f.admin, f.admin.Email, []string{"boss"})))
	require.ErrorIs(t, second(f.SetPermissions(ctx, f.admin, "boss", []access.Permission{access.LocksView})), lockengine.Conflict)

	emails := []string{f.admin.Email}
	for i := range 7 {
		emails = append(emails, fmt.Sprintf("admin%d@example.com", i))
		require.NoError(t, second(f.AddUser(ctx, f.admin, emails[i+1], []string{"boss"})))
	}
	var wg sync.WaitGroup
	for _, email := range emails {
		wg.Go(func() {
			if err := f.RemoveUser(ctx, f.admin, email); err != nil {
				assert.ErrorIs(t, err, lockengine.Conflict)
			}
		})
	}
	wg.Wait()
	left, _, err := f.Users(ctx, f.admin, "boss", auth.Paging{})
	require.NoError(t, err)
	assert.Len(t, left, 1)
}

func TestNoEditHappensWithoutItsRecord(t *testing.T) {
	f, ctx := setUp(t), t.Context()
	require.NoError(t, second(f.AddUser(ctx, f.admin, "ops@example.com", []string{"locks-manager"})))
	records, err := f.db.ListAudit(ctx, access.AuditFilter{})
	require.NoError(t, err)
	require.Len(t, records, 2)
	assert.Equal(t, access.AuditRecord{
		ID: records[0].ID, At: records[0].At, Actor: access.Actor{Person: f.admin.Email, Channel: "cli"},
		Action: "user_add", Target: "ops@example.com", Outcome: "done", Detail: "roles [locks-manager]",
	}, records[0])
	assert.Equal(t, access.System, records[1].Actor)

	require.NoError(t, second(f.db.Pool().Exec(ctx, `ALTER TABLE tablelock.audit ADD CHECK (false) NOT VALID`)))
	require.Error(t, f.RemoveUser(ctx, f.admin, "ops@example.com"))
	require.NoError(t, second(f.Lookup(ctx, "ops@example.com", access.API)))
}

func TestBadNamesAreRefused(t *testing.T) {
	f, ctx := setUp(t), t.Context()
	for _, email := range []string{"", "ops", "Ops <ops@example.com>", " ops@example.com", "a\x00@example.com", "a\u202e@example.com", strings.Repeat("a", 250) + "@example.com"} {
		require.ErrorIs(t, second(f.AddUser(ctx, f.admin, email, nil)), lockengine.Invalid, "%q", email)
	}
	for _, name := range []string{"", "-x", "a b", "a/b", strings.Repeat("a", 65)} {
		require.ErrorIs(t, second(f.AddRole(ctx, f.admin, name, access.Permissions())), lockengine.Invalid, "%q", name)
	}
	require.ErrorIs(t, second(f.AddRole(ctx, f.admin, "x", []access.Permission{"edit:all"})), lockengine.Invalid)
	require.ErrorIs(t, second(f.AddUser(ctx, f.admin, "ADMIN@example.com", nil)), lockengine.Conflict)
	require.ErrorIs(t, second(f.SetRoles(ctx, f.admin, "nobody@example.com", nil)), lockengine.NotFound)
}

func TestRefusedEditsAreRecordedWithoutSecrets(t *testing.T) {
	f, ctx := setUp(t), t.Context()
	token, secret, err := f.CreateToken(ctx, f.admin, auth.NewToken{Email: f.admin.Email})
	require.NoError(t, err)
	stranger, view := access.Principal{Email: "stranger@example.com"}, []access.Permission{access.LocksView}
	for want, edit := range map[string]func() error{
		"stranger user_add a@example.com forbidden":         func() error { return second(f.AddUser(ctx, stranger, "A@example.com", nil)) },
		"stranger user_set_roles a@example.com forbidden":   func() error { return second(f.SetRoles(ctx, stranger, "a@example.com", nil)) },
		"stranger role_add r forbidden":                     func() error { return second(f.AddRole(ctx, stranger, "r", view)) },
		"stranger token_revoke admin@example.com forbidden": func() error { return second(f.RevokeToken(ctx, stranger, token.ID)) },
		"admin user_remove admin@example.com conflict":      func() error { return f.RemoveUser(ctx, f.admin, f.admin.Email) },
		"admin role_set locks-manager conflict":             func() error { return second(f.SetPermissions(ctx, f.admin, "locks-manager", view)) },
		"admin role_remove [HIDDEN] not_found":              func() error { return f.RemoveRole(ctx, f.admin, secret) },
		"admin token_revoke a token not_found":              func() error { return second(f.RevokeToken(ctx, f.admin, secret)) },
		"admin token_create  invalid": func() error {
			_, _, err := f.CreateToken(ctx, f.admin, auth.NewToken{Email: secret})
			return err
		},
	} {
		require.Error(t, edit())
		records, err := f.db.ListAudit(ctx, access.AuditFilter{Limit: 1})
		require.NoError(t, err)
		r := records[0]
		assert.Equal(t, want, strings.Join([]string{strings.TrimSuffix(r.Person, "@example.com"), r.Action, r.Target, r.Outcome}, " "))
		assert.NotContains(t, r.Detail, secret)
	}
}
