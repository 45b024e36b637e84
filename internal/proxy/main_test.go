package proxy_test

import (
	"crypto/rand"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

func withProxy() config.Config {
	cfg := servertest.Config()
	cfg.Proxy.HTTP, cfg.Proxy.Native = "127.0.0.1:0", "127.0.0.1:0"
	return cfg
}

// route is a way to a database that has a table t.
type route struct {
	user               *url.Userinfo
	httpHost, nativeAt string
	database           string
}

func (r route) address(scheme, host string) string {
	return (&url.URL{Scheme: scheme, User: r.user, Host: host, Path: "/" + r.database}).String()
}

func (r route) overHTTP() string { return r.address("http", r.httpHost) }
func (r route) native() string   { return r.address("clickhouse", r.nativeAt) }

// bare is the address for a client that takes no database from a path.
func (r route) bare() string {
	return (&url.URL{Scheme: "http", User: r.user, Host: r.httpHost, Path: "/", RawQuery: "database=" + r.database}).String()
}

func newRoute(t *testing.T, httpHost, nativeAt string) route {
	env := teststack.NewClickHouse(t)
	env.Exec(t, "CREATE TABLE t (n UInt64, s String) ENGINE = MergeTree ORDER BY n")
	u, err := url.Parse(env.ClickHouseURL)
	require.NoError(t, err)
	if httpHost == "" {
		httpHost, nativeAt = u.Host, env.ClickHouseNativeAddr
	}
	return route{u.User, httpHost, nativeAt, env.Database}
}

func through(t *testing.T, s *servertest.Server) route {
	return newRoute(t, s.Proxy.HTTP, s.Proxy.Native)
}

func newID() string { return strings.ToLower(rand.Text()) }

type answer struct {
	status int
	header http.Header
	body   string
	err    error
}

func post(address, sql string) answer {
	resp, err := http.Post(address, "", strings.NewReader(sql))
	if err != nil {
		return answer{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, string(body), err}
}
