package api_test

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestBadCredentialsLeaveConnectionsForRenewals(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, table, method, path string }{
		{"lease", "tokens", http.MethodPost, rest.BasePath + "/leases/" + uuid.NewString() + "/renew"},
		{"sign-in", "tokens", http.MethodPost, "/sign-in"},
		{"view", "sign_ins", http.MethodGet, "/locks"},
		{"link", "sign_ins", http.MethodGet, "/sign-in/link?code=X"},
		{"sign-out", "sign_ins", http.MethodPost, "/sign-out"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := setUp(t)
			ctx, cancel := context.WithTimeout(t.Context(), teststack.Timeout)
			defer cancel()
			// The test renews it, so that every look-up that gets stuck is a stranger's.
			lease := f.ask(f.admin, rest.AcquireRequest{Job: "load", Locks: lockengine.Fact("t").Locks}, isHeld)
			address, err := url.Parse(f.URL)
			require.NoError(t, err)

			// While the table is locked, each look-up that reaches PostgreSQL keeps its connection.
			conn, err := pgx.Connect(ctx, f.Env.DatabaseURL)
			require.NoError(t, err)
			defer conn.Close(ctx)
			require.NoError(t, second(conn.Exec(ctx, `BEGIN; LOCK TABLE tablelock.`+c.table)))
			var calls sync.WaitGroup
			for range 40 {
				calls.Go(func() {
					token := "tlk_" + rand.Text()
					req, _ := http.NewRequestWithContext(ctx, c.method, f.URL+c.path, strings.NewReader("token="+token))
					req.Header.Set("Authorization", "Bearer "+token)
					req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
					req.AddCookie(&http.Cookie{Name: "tablelock_" + address.Port(), Value: rand.Text()})
					if resp, err := http.DefaultTransport.RoundTrip(req); ctx.Err() == nil && assert.NoError(t, err) {
						assert.NotEqual(t, http.StatusOK, resp.StatusCode)
						assert.NoError(t, resp.Body.Close())
					}
				})
			}
			renewAndCountStuck := func() (n int) {
				require.NoError(t, second(f.Service.Holder.Renew(ctx, lease.ID)))
				require.NoError(t, conn.QueryRow(ctx, `SELECT count(*) FROM pg_locks WHERE NOT granted AND locktype = 'relation'
					AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`).Scan(&n))
				return n
			}
			teststack.Eventually(t, "look-ups are stuck", func() bool { return renewAndCountStuck() >= 2 })
			for range 50 {
				require.LessOrEqual(t, renewAndCountStuck(), 2)
			}
			if c.table != "tokens" {
				assert.Equal(t, http.StatusOK, f.send(f.AdminToken, http.MethodPost, "/leases/"+lease.ID+"/renew", "").status)
			}
			require.NoError(t, second(conn.Exec(ctx, `COMMIT`)))
			calls.Wait()
		})
	}
}
