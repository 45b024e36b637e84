package server_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

// issue writes a new self-signed certificate, and returns a transport that trusts only that one.
func issue(t *testing.T, files config.TLS) *http.Transport {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
	require.NoError(t, os.WriteFile(files.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	require.NoError(t, os.WriteFile(files.CertFile, certPEM, 0o600))
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(certPEM))
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true, DisableKeepAlives: true}
}

func TestTLSFollowsItsCertificate(t *testing.T) {
	t.Parallel()
	cfg, dir := servertest.Config(), t.TempDir()
	cfg.TLS = config.TLS{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	first := issue(t, cfg.TLS)
	s := servertest.Start(t, cfg)
	client := func(transport http.RoundTripper) *rest.Client {
		c, err := rest.NewWithTransport(s.URL, s.AdminToken, access.API, transport)
		require.NoError(t, err)
		return c
	}
	servertest.Release(t, client(first), servertest.Hold(t, client(first), "load", lockengine.Fact("t")).ID)

	resp, err := client(issue(t, cfg.TLS)).GetMeWithResponse(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "HTTP/2.0", resp.HTTPResponse.Proto)
	_, err = client(first.Clone()).GetMeWithResponse(t.Context())
	require.ErrorContains(t, err, "certificate")
}

func get(t *testing.T, url string) string {
	t.Helper()
	resp, err := http.Get(url)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return fmt.Sprintf("%d %s", resp.StatusCode, bytes.TrimSpace(body))
}

func TestOutagesShowInReadinessAndAsUnavailable(t *testing.T) {
	t.Parallel()
	env, ctx := teststack.Private(t, devstack.Options{NoTemporal: true}), t.Context()
	cfg := servertest.Config()
	cfg.Timing.StaleAfter, cfg.Timing.TakeoverAfter = time.Hour, 2*time.Hour
	s := servertest.StartOn(t, env, cfg)
	c := s.Client(t, s.AdminToken)
	becomes := func(want string) {
		t.Helper()
		teststack.Eventually(t, want, func() bool { return get(t, s.URL+"/readyz") == want })
	}
	becomes(`200 {"ready":true,"postgresql":true,"temporal":true,"clickhouse":true}`)
	lease := servertest.Hold(t, c, "load", lockengine.Fact("t"))

	require.NoError(t, env.Stack.ClickHouse[0].Kill())
	becomes(`200 {"ready":true,"postgresql":true,"temporal":true,"clickhouse":false}`)
	list, err := c.ListLocksWithResponse(ctx, &rest.ListLocksParams{})
	require.NoError(t, err)
	assert.Nil(t, list.JSON200.Holders[0].Statements)
	assert.NotEmpty(t, list.JSON200.StatementsError)

	require.NoError(t, env.Stack.Postgres.Stop())
	for range 20 { // Each connection of the pool fails in its own way.
		_, err = c.RenewLeaseWithResponse(ctx, lease.ID, &rest.RenewLeaseParams{})
		require.ErrorIs(t, err, lockengine.Unavailable, "an outage must never look like a bad token or a lost lease")
	}
	becomes(`503 {"ready":false,"postgresql":false,"temporal":true,"clickhouse":false}`)
	assert.Equal(t, "200 ok", get(t, s.URL+"/healthz"))

	require.NoError(t, env.Stack.Postgres.Start(ctx))
	becomes(`200 {"ready":true,"postgresql":true,"temporal":true,"clickhouse":false}`)
	_, err = c.RenewLeaseWithResponse(ctx, lease.ID, &rest.RenewLeaseParams{})
	require.NoError(t, err)
}
