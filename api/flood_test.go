package api_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestBusyClientsSharingATokenAreNoFlood(t *testing.T) {
	f := setUp(t)
	var wg sync.WaitGroup
	for i := range 32 {
		wg.Go(func() {
			for range 3 {
				a := f.send(f.AdminToken, http.MethodPost, "/leases", fmt.Sprintf(`{"locks": [{"kind": "dimension", "table": "t", "source": "s%d"}]}`, i))
				var lease rest.Lease
				assert.Equal(t, http.StatusOK, a.status, a.body)
				assert.NoError(t, json.Unmarshal([]byte(a.body), &lease))
				assert.Equal(t, http.StatusOK, f.send(f.AdminToken, http.MethodGet, "/locks", "").status)
				assert.Equal(t, http.StatusOK, f.send(f.AdminToken, http.MethodPost, "/leases/"+lease.ID+"/release", "").status)
			}
		})
	}
	wg.Wait()
}

func TestAFloodIsRefusedAtOnceAndRenewalsGetThrough(t *testing.T) {
	f, ctx := setUp(t), t.Context()
	lease := servertest.Hold(t, f.admin, "load", lockengine.Fact("t"))
	other := f.Token(t, "other@example.com", access.LocksView)

	// While the audit table is locked, each call that gets in stays in progress.
	conn, err := pgx.Connect(ctx, f.Env.DatabaseURL)
	require.NoError(t, err)
	defer conn.Close(ctx)
	require.NoError(t, second(conn.Exec(ctx, `BEGIN; LOCK TABLE tablelock.audit`)))

	const limit, calls = 64, 100
	answers := make(chan answer, calls)
	for range calls {
		go func() { answers <- f.send(f.AdminToken, http.MethodGet, "/audit", "") }()
	}
	for range calls - limit {
		a := <-answers
		require.Equal(t, lockengine.RateLimited, a.problem.Code)
		assert.Contains(t, a.problem.Detail, "64 calls in progress")
		assert.Equal(t, "1", a.header.Get("Retry-After"))
	}
	assert.Equal(t, http.StatusOK, f.send(f.AdminToken, http.MethodPost, "/leases/"+lease.ID+"/renew", "").status)

	patient := make(chan error, 1)
	go func() { patient <- second(f.admin.GetMeWithResponse(ctx)) }()
	require.NoError(t, second(conn.Exec(ctx, `COMMIT`)))
	for range limit {
		assert.Equal(t, http.StatusOK, (<-answers).status)
	}
	require.NoError(t, <-patient)
	assert.Equal(t, http.StatusOK, f.send(other, http.MethodGet, "/locks", "").status)
}

func TestBadTokensAreLimitedWithoutLockingOutGoodOnes(t *testing.T) {
	f := setUp(t)
	lease := servertest.Hold(t, f.admin, "load", lockengine.Fact("t"))
	_, unseen, err := f.Service.Directory.CreateToken(t.Context(), f.Admin, auth.NewToken{Email: servertest.AdminEmail})
	require.NoError(t, err)
	teststack.Eventually(t, "bad tokens are limited", func() bool {
		for range 200 {
			a := f.send("tlk_"+rand.Text(), http.MethodGet, "/me", "")
			if a.status == http.StatusTooManyRequests {
				return assert.Contains(t, a.problem.Detail, "bad tokens")
			}
			require.Equal(t, http.StatusUnauthorized, a.status)
		}
		return false
	})
	assert.Equal(t, http.StatusOK, f.send(f.AdminToken, http.MethodGet, "/me", "").status)
	assert.Equal(t, http.StatusOK, f.send(unseen, http.MethodPost, "/leases/"+lease.ID+"/renew", "").status)
}
