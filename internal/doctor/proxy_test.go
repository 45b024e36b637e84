package doctor

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func withProxy() config.Config {
	cfg := servertest.Config()
	cfg.Proxy.HTTP, cfg.Proxy.Native = "127.0.0.1:0", "127.0.0.1:0"
	return cfg
}

func TestTheProxyIsProvedByALockThroughIt(t *testing.T) {
	t.Parallel()
	env := teststack.New(t)
	s := deploy(t, env, withProxy())
	at := func(account, scheme, host string) string {
		u, err := url.Parse(account)
		require.NoError(t, err)
		u.Scheme, u.Host = scheme, host
		return u.String()
	}
	run := func(overHTTP, native string) Report {
		opts := optionsFor(env)
		opts.Worker, opts.ProxyURL, opts.ProxyNativeURL = true, overHTTP, native
		return Run(t.Context(), opts)
	}

	r := run(at(env.ClickHouseURL, "http", s.Proxy.HTTP), at(env.ClickHouseURL, "clickhouse", s.Proxy.Native))
	expect(t, r, "proxy_http", Passed, s.Proxy.HTTP)
	expect(t, r, "proxy_native", Passed, s.Proxy.Native)

	r = run(at(env.ClickHouseURLAs(t, teststack.Writer), "http", s.Proxy.HTTP), at(env.ClickHouseURL, "clickhouse", env.ClickHouseNativeAddr))
	expect(t, r, "proxy_http", Warning, "clickhouse.writers")
	expect(t, r, "proxy_native", Failed, "not at ClickHouse")

	other := deploy(t, teststack.New(t), withProxy())
	r = run(at(env.ClickHouseURL, "http", other.Proxy.HTTP), "")
	expect(t, r, "proxy_http", Failed, "knows nothing of")
}
