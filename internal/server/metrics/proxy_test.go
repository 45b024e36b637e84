package metrics_test

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/tablelock/tablelock/internal/server"
	"github.com/tablelock/tablelock/test/kit/servertest"
)

func TestALoneProxyIsReadyAndCountsItsStatements(t *testing.T) {
	t.Parallel()
	s, cfg := servertest.Start(t, servertest.Config()), servertest.Config()
	s.Env.Exec(t, "CREATE TABLE sales (k UInt8) ENGINE = Memory")
	cfg.Listen, cfg.Proxy.HTTP = "127.0.0.1:0", "127.0.0.1:0"
	lone, err := server.Start(t.Context(), server.Options{
		OnlyProxy: true, Monitored: true, Config: cfg, DatabaseURL: s.Env.DatabaseURL, ClickHouseURL: s.Env.ClickHouseURL,
		Temporal: client.Options{HostPort: s.Env.TemporalAddress, Namespace: s.Env.TemporalNamespace},
	})
	require.NoError(t, err)
	defer lone.Close()
	<-lone.Started()
	ready, err := http.Get(lone.URL + "/readyz")
	require.NoError(t, err)
	defer ready.Body.Close()
	assert.Equal(t, http.StatusOK, ready.StatusCode)

	address, err := url.Parse(s.Env.ClickHouseURL)
	require.NoError(t, err)
	address.Host, address.Path = lone.Proxy.HTTP, "/"
	send := func(session, sql string) (status int) {
		query := url.Values{"database": {s.Env.Database}, "session_id": {s.Env.Database + session}}
		req, _ := http.NewRequestWithContext(context.Background(), http.MethodPost, address.String()+"?"+query.Encode(), strings.NewReader(sql))
		resp, err := http.DefaultClient.Do(req)
		if !assert.NoError(t, err) {
			return 0
		}
		defer resp.Body.Close()
		return resp.StatusCode
	}
	require.Equal(t, http.StatusOK, send("a", "LOCK TABLE sales"))
	require.Equal(t, http.StatusServiceUnavailable, send("b", "LOCK TABLE sales NOWAIT"))
	inserted := make(chan int)
	go func() { inserted <- send("b", "INSERT INTO sales VALUES (1)") }()
	proxy := &servertest.Server{Server: lone}
	await(t, proxy, series{"proxy_waiting_statements": 1})
	require.Equal(t, http.StatusOK, send("a", "UNLOCK TABLES"))
	require.Equal(t, http.StatusOK, <-inserted)
	await(t, proxy, series{
		"proxy_waiting_statements": 0, "proxy_wait_seconds_count": 1, `proxy_wait_seconds_bucket{le="1"}`: 0,
		`proxy_statements_total{outcome="passed",protocol="http"}`: 2,
		`proxy_statements_total{outcome="busy",protocol="http"}`:   1,
		`proxy_statements_total{outcome="locked",protocol="http"}`: 1,
	})
}
