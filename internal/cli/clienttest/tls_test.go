package clienttest

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/activities"
	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/doctor"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
	"github.com/tablelock/tablelock/worker"
)

const apiKey = "right-api-key"

// loadInPlugin adds a row to the table t under its lock, through a plugin that has only the variables.
func loadInPlugin(t *testing.T, vars []string, c worker.Config) {
	t.Helper()
	for _, v := range vars {
		name, value, _ := strings.Cut(v, "=")
		t.Setenv(name, value)
	}
	ctx, cancel := context.WithTimeout(t.Context(), teststack.Timeout)
	defer cancel()
	plugin, err := worker.NewPlugin(ctx, c)
	require.NoError(t, err)
	defer plugin.Close()
	require.NoError(t, plugin.Hold(ctx, "load", lockengine.Fact("t"), func(ctx context.Context, lease *activities.Lease) error {
		return lease.ClickHouse().Exec(ctx, "INSERT INTO t SELECT 1")
	}))
}

// secured is a deployment whose PostgreSQL and ClickHouse take only TLS.
type secured struct {
	env                  *teststack.Env
	authority            identity
	postgres, clickHouse *url.URL
	// Each of these is the variables for one way to reach Temporal.
	withTLS, mutual, withKey []string
}

func secure(t *testing.T) secured {
	t.Helper()
	s := secured{env: teststack.Private(t, devstack.Options{NoTemporal: true, NoClickHouse: true}), authority: newIdentity(t, nil)}
	s.postgres, s.clickHouse = securePostgres(t, s.env, s.authority), secureClickHouse(t, s.env, s.authority)
	front := func(clients tls.ClientAuthType, key string, vars ...string) []string {
		f := secureTemporal(t, s.env, serverTLS(t, s.authority, clients), key)
		return append(vars, "TEMPORAL_ADDRESS="+f.address, "TEMPORAL_TLS_SERVER_CA_CERT_PATH="+s.authority.certFile)
	}
	s.withTLS = front(tls.NoClientCert, "")
	s.mutual = front(tls.RequireAndVerifyClientCert, "", clientCertificate(newIdentity(t, &s.authority))...)
	s.withKey = front(tls.NoClientCert, apiKey, "TEMPORAL_API_KEY="+apiKey)
	return s
}

func clientCertificate(id identity) []string {
	return []string{"TEMPORAL_TLS_CLIENT_CERT_PATH=" + id.certFile, "TEMPORAL_TLS_CLIENT_KEY_PATH=" + id.keyFile}
}

func (s secured) shell(t *testing.T, vars []string) shell {
	return shell{t: t, dir: t.TempDir(), vars: s.env.Vars()}.with("DATABASE_URL="+s.postgres.String(), "CLICKHOUSE_URL="+s.clickHouse.String()).with(vars...)
}

func TestLocksWorkOverTLS(t *testing.T) {
	s := secure(t)
	for name, temporal := range map[string][]string{"TLS": s.withTLS, "mutual TLS": s.mutual, "API key": s.withKey} {
		t.Run(name, func(t *testing.T) {
			s.env.Exec(t, "CREATE OR REPLACE TABLE t (n UInt8) ENGINE = MergeTree ORDER BY n")
			sh := s.shell(t, temporal)
			server := sh.serve("--log-level", "debug")
			server.awaitReadiness(allReady)
			server.load()
			loadInPlugin(t, sh.vars, worker.Config{})
			assert.EqualValues(t, 2, s.env.Count(t, "SELECT count() FROM t"))

			report := asJSON[doctor.Report](sh, 0, "doctor", "--worker")
			assert.Equal(t, doctor.Passed, checkOf(t, report, "fence").Status)
			s.assertNoSecret(t, server.stop())
		})
	}
}

func (s secured) assertNoSecret(t *testing.T, text string) {
	t.Helper()
	postgres, _ := s.postgres.User.Password()
	clickHouse, _ := s.clickHouse.User.Password()
	for _, secret := range []string{postgres, clickHouse, apiKey, "hunter2", "PRIVATE KEY"} {
		assert.NotContains(t, text, secret)
	}
}

// A takeover waits until Temporal has been seen to be up, by a call that the key must allow.
func TestTakeoverWorksWithAnAPIKey(t *testing.T) {
	env, authority := teststack.New(t), newIdentity(t, nil)
	env.Exec(t, "CREATE TABLE t (n UInt8) ENGINE = MergeTree ORDER BY n")
	front := secureTemporal(t, env, serverTLS(t, authority, tls.NoClientCert), apiKey)
	sh := shell{t: t, dir: t.TempDir(), vars: env.Vars()}.with(
		"TEMPORAL_ADDRESS="+front.address, "TEMPORAL_API_KEY="+apiKey, "TEMPORAL_TLS_SERVER_CA_CERT_PATH="+authority.certFile)
	loadInPlugin(t, sh.vars, worker.Config{Standalone: true})
	require.Empty(t, front.refusedCalls())

	sh.write("tablelock.yaml", "timing: {heartbeat: 500ms, stale_after: 2s, takeover_after: 2s}\n")
	server := sh.serve()
	server.awaitReadiness(allReady)
	c := server.clientWith(server.newToken())
	var lease *rest.Lease
	teststack.Eventually(t, "a lease is held", func() bool {
		// On a slow machine a request may expire first, so each try is for a table of its own.
		resp, err := c.AcquireWithResponse(t.Context(), &rest.AcquireParams{}, rest.AcquireRequest{Job: "silent", Locks: lockengine.Fact(rand.Text()).Locks})
		require.NoError(t, err)
		lease = resp.JSON200
		return lease.State == rest.LeaseStateHeld
	})
	teststack.Eventually(t, "its silent holder is taken over", func() bool {
		resp, err := c.GetLeaseWithResponse(t.Context(), lease.ID)
		require.NoError(t, err)
		return resp.JSON200.Outcome == "taken_over"
	})
	server.stop()
	assert.Empty(t, front.refusedCalls())
}

func TestWrongCredentialsAreNamed(t *testing.T) {
	t.Parallel()
	s, stranger := secure(t), newIdentity(t, nil)
	edited := func(variable string, u *url.URL) func(func(*url.URL, url.Values)) []string {
		return func(edit func(*url.URL, url.Values)) []string {
			changed, params := *u, u.Query()
			edit(&changed, params)
			changed.RawQuery = params.Encode()
			return []string{variable + "=" + changed.String()}
		}
	}
	postgres, clickHouse := edited("DATABASE_URL", s.postgres), edited("CLICKHOUSE_URL", s.clickHouse)
	param := func(name, value string) func(*url.URL, url.Values) {
		return func(_ *url.URL, params url.Values) { params.Set(name, value) }
	}
	host := func(address string) func(*url.URL, url.Values) {
		return func(u *url.URL, _ url.Values) { u.Host = parseURL(t, address).Host }
	}
	password := func(u *url.URL, _ url.Values) { u.User = url.UserPassword(u.User.Username(), "hunter2") }
	database := func(u *url.URL, _ url.Values) { u.Path = "/absent" }
	and := func(vars []string, more ...string) []string { return slices.Concat(vars, more) }

	for _, c := range []struct {
		check, name string
		vars        []string
		status      int
		cause, fix  string
	}{
		{"postgresql", "authority", postgres(param("sslrootcert", stranger.certFile)), 1, "unknown authority", "sslrootcert"},
		{"postgresql", "no authority file", postgres(param("sslrootcert", "absent.pem")), 2, "absent.pem", "sslrootcert"},
		{"postgresql", "no TLS here", postgres(param("sslmode", "disable")), 1, "no encryption", "sslmode"},
		{"postgresql", "no TLS there", postgres(host(teststack.NewPostgres(t).DatabaseURL)), 1, "refused TLS", "sslmode"},
		{"postgresql", "password", postgres(password), 1, "password authentication failed", "DATABASE_URL"},
		{"postgresql", "database", postgres(database), 1, `"absent" does not exist`, "DATABASE_URL"},
		{"clickhouse", "authority", clickHouse(param("ca_file", stranger.certFile)), 1, "unknown authority", "ca_file"},
		{"clickhouse", "no authority file", clickHouse(param("ca_file", "absent.pem")), 2, "absent.pem", "CLICKHOUSE_URL"},
		{"clickhouse", "no TLS there", clickHouse(host(s.env.ClickHouseURL)), 1, "TLS handshake", "secure port"},
		{"clickhouse", "password", clickHouse(password), 1, "Authentication failed", "CLICKHOUSE_URL"},
		{"clickhouse", "database", clickHouse(database), 1, "absent does not exist", "CLICKHOUSE_URL"},
		{"temporal", "authority", and(s.withTLS, "TEMPORAL_TLS_SERVER_CA_CERT_PATH="+stranger.certFile), 1, "unknown authority", "TEMPORAL_TLS_SERVER_CA_CERT_PATH"},
		{"temporal", "name", and(s.withTLS, "TEMPORAL_TLS_SERVER_NAME=other.example"), 1, "other.example", "TEMPORAL_TLS_SERVER_NAME"},
		{"temporal", "no TLS here", and(s.withTLS, "TEMPORAL_TLS=false"), 1, "expects TLS", "TEMPORAL_TLS=true"},
		{"temporal", "no TLS there", []string{"TEMPORAL_API_KEY=" + apiKey}, 1, "no TLS connection", "TEMPORAL_TLS=false"},
		{"temporal", "client certificate", and(s.mutual, clientCertificate(stranger)...), 1, "certificate required", "TEMPORAL_TLS_CLIENT_CERT_PATH"},
		{"temporal", "key", and(s.withKey, "TEMPORAL_API_KEY=hunter2"), 1, "Request unauthorized", "TEMPORAL_API_KEY"},
		{"temporal", "another's namespace", and(s.withKey, "TEMPORAL_NAMESPACE=other"), 1, "Request unauthorized", "TEMPORAL_NAMESPACE"},
	} {
		t.Run(c.check+"/"+c.name, func(t *testing.T) {
			sh := s.shell(t, c.vars)
			said := sh.start("serve", "--listen", "127.0.0.1:0", "--log-level", "debug").exits(c.status).stderr.String()
			_, message, _ := strings.Cut("\n"+said, "\ntablelock: ")
			assert.Contains(t, message, c.cause)
			assert.Contains(t, message, c.fix)

			examined := sh.start("doctor", "--json").exits(1)
			check := checkOf(t, decode[doctor.Report](t, examined.stdout.String()), c.check)
			assert.Equal(t, doctor.Failed, check.Status)
			assert.Contains(t, check.Message, c.cause)
			assert.Contains(t, check.Fix, c.fix)
			s.assertNoSecret(t, said+examined.stdout.String()+examined.stderr.String())
		})
	}
}
