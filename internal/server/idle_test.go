package server_test

import (
	"context"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/tablelock/tablelock/activities"
	"github.com/tablelock/tablelock/api/page"
	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
	"github.com/tablelock/tablelock/worker"
)

// counted puts a proxy in front of env's ClickHouse, and returns its count of requests.
func counted(t *testing.T, env *teststack.Env) *atomic.Int64 {
	t.Helper()
	address, err := url.Parse(env.ClickHouseURL)
	require.NoError(t, err)
	requests, forward := new(atomic.Int64), httputil.NewSingleHostReverseProxy(&url.URL{Scheme: address.Scheme, Host: address.Host})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	address.Host = proxy.Listener.Addr().String()
	env.ClickHouseURL = address.String()
	return requests
}

// openTabs signs in, and returns a function that refreshes each view as its timer would.
func openTabs(t *testing.T, s *servertest.Server, paths ...string) (refresh func()) {
	t.Helper()
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	const header = "Tablelock-Idle-Since"
	browser, idleSince := &http.Client{Jar: jar}, make(map[string]string)
	fetch := func(address string) {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
		require.NoError(t, err)
		req.Header.Set(header, idleSince[address])
		resp, err := browser.Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		_, err = io.Copy(io.Discard, resp.Body)
		require.NoError(t, err)
		if resp.StatusCode != http.StatusNoContent {
			require.Equal(t, http.StatusOK, resp.StatusCode, address)
			idleSince[address] = resp.Header.Get(header)
		}
	}
	link, err := page.SignInLink(t.Context(), s.Service, s.URL, s.AdminToken)
	require.NoError(t, err)
	fetch(link)
	return func() {
		for _, path := range paths {
			fetch(s.URL + path)
		}
	}
}

func TestAnIdleServerAndWorkerSendClickHouseNothing(t *testing.T) {
	t.Parallel()
	for name, cluster := range map[string]string{"one node": "", "a cluster": "replicas"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := teststack.Private(t, devstack.Options{NoPostgres: true, NoTemporal: true, NoClickHouse: cluster == "", Cluster: cluster != ""})
			requests, cfg := counted(t, env), servertest.Config()
			cfg.ClickHouse.Cluster, cfg.Timing.Heartbeat = cluster, 200*time.Millisecond
			s := servertest.StartOn(t, env, cfg)
			plugin, err := worker.NewPlugin(t.Context(), worker.Config{
				DatabaseURL: env.DatabaseURL, ClickHouseURL: env.ClickHouseURL,
				Temporal: &client.Options{HostPort: env.TemporalAddress, Namespace: env.TemporalNamespace},
			})
			require.NoError(t, err)
			defer plugin.Close()
			refresh := openTabs(t, s, "/healthz", "/readyz", "/metrics", "/locks", "/tables", "/table?name=t", "/jobs", "/timeline", "/audit")

			// Every periodic job, and every cache of a route, comes round more than once in this time.
			const silence = 2500 * time.Millisecond
			fallsSilent := func() {
				seen, since := requests.Load(), time.Now()
				teststack.Eventually(t, "ClickHouse is left alone", func() bool {
					refresh()
					if n := requests.Load(); n != seen {
						seen, since = n, time.Now()
					}
					return time.Since(since) > silence
				})
			}
			fallsSilent()
			before := requests.Load()
			require.NoError(t, plugin.Hold(t.Context(), "load", lockengine.Fact("t"), func(ctx context.Context, lease *activities.Lease) error {
				return lease.ClickHouse().Exec(ctx, "SELECT 1")
			}))
			assert.Greater(t, requests.Load(), before)
			fallsSilent()
			assert.Contains(t, get(t, s.URL+"/readyz"), `"clickhouse":true`)
		})
	}
}
