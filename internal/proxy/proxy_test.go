package proxy_test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/proxy/relay/relaytest"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
	"github.com/tablelock/tablelock/worker"
)

// loopbackCertificate returns the files of a certificate for 127.0.0.1 that is its own authority.
func loopbackCertificate(t *testing.T) (config.TLS, tls.Certificate) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	pair, dir := server.TLS.Certificates[0], t.TempDir()
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	require.NoError(t, err)
	files := config.TLS{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	require.NoError(t, os.WriteFile(files.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}), 0o600))
	require.NoError(t, os.WriteFile(files.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	return files, pair
}

// behindTLS stands in for a secure port, which the embedded ClickHouse lacks.
func behindTLS(t *testing.T, address string, config *tls.Config) string {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pipe := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.Copy(to, from)
	}
	go func() {
		for {
			front, err := listener.Accept()
			if err != nil {
				return
			}
			if back, err := net.Dial("tcp", address); err == nil {
				go pipe(back, front)
				go pipe(front, back)
			}
		}
	}()
	return listener.Addr().String()
}

func TestTLSOnBothSides(t *testing.T) {
	t.Parallel()
	files, pair := loopbackCertificate(t)
	var lent atomic.Bool
	env, cfg := teststack.New(t), withProxy()
	own, err := url.Parse(env.ClickHouseURL)
	require.NoError(t, err)
	own.Scheme, own.Host = "https", behindTLS(t, own.Host, &tls.Config{Certificates: []tls.Certificate{pair}})
	own.RawQuery = url.Values{"ca_file": {files.CertFile}, "cert_file": {files.CertFile}, "key_file": {files.KeyFile}}.Encode()
	env.ClickHouseURL, cfg.Proxy.TLS = own.String(), files
	cfg.Proxy.ClickHouseNative = behindTLS(t, env.ClickHouseNativeAddr, &tls.Config{
		Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequestClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			lent.CompareAndSwap(false, len(state.PeerCertificates) > 0)
			return nil
		},
	})
	r := through(t, servertest.StartOn(t, env, cfg))

	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	pemText, err := os.ReadFile(files.CertFile)
	require.NoError(t, err)
	trust.RootCAs.AppendCertsFromPEM(pemText)
	for i, address := range []string{r.overHTTP(), r.native()} {
		opts := options(t, address)
		plain, err := ch.Open(opts)
		require.NoError(t, err)
		assert.Error(t, plain.Ping(t.Context()))
		require.NoError(t, plain.Close())

		opts = options(t, strings.Replace(address, "http:", "https:", 1)+"?secure=true")
		opts.TLS = trust
		conn, err := ch.Open(opts)
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.Exec(t.Context(), "INSERT INTO t SELECT number, 'secure' FROM numbers(10)"))
		var rows uint64
		require.NoError(t, conn.QueryRow(t.Context(), "SELECT count() FROM t").Scan(&rows))
		assert.EqualValues(t, 10*(i+1), rows)
	}
	assert.False(t, lent.Load(), "the proxy showed its own certificate for a client")
}

func awaitWaiters(t *testing.T, c *rest.Client, n int) {
	teststack.Eventually(t, "statements wait", func() bool {
		resp, err := c.ListLocksWithResponse(t.Context(), &rest.ListLocksParams{})
		require.NoError(t, err)
		return len(resp.JSON200.Waiters) == n
	})
}

func TestOnlySoManyStatementsWait(t *testing.T) {
	t.Parallel()
	cfg := withProxy()
	cfg.Proxy.MaxWaiting = 2
	s := servertest.Start(t, cfg)
	r := through(t, s)
	holder := r.bare() + "&session_id=" + newID()
	require.Empty(t, post(holder, "LOCK TABLE t").body)
	answers := make(chan answer, 3)
	for range 3 {
		go func() { answers <- post(r.bare(), "INSERT INTO t VALUES (1, 'waited')") }()
	}
	refused := relaytest.Receive(t, answers)
	assert.Equal(t, http.StatusServiceUnavailable, refused.status)
	assert.Contains(t, refused.body, "2 statements are waiting for locks in this proxy, which is proxy.max_waiting")

	assert.Equal(t, "0\n", post(r.bare(), "SELECT count() FROM t").body)
	assert.Empty(t, post(holder, "UNLOCK TABLES").body)
	for range 2 {
		assert.Equal(t, http.StatusOK, relaytest.Receive(t, answers).status)
	}
	assert.Equal(t, "2\n", post(r.bare(), "SELECT count() FROM t").body)
}

func command(t *testing.T, vars []string, yaml string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), teststack.Binary(t), args...)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), vars...)
	require.NoError(t, os.WriteFile(filepath.Join(cmd.Dir, "tablelock.yaml"), []byte(yaml), 0o600))
	return cmd
}

func TestTheCommandServesAloneAndRefusesWaitersWhenItStops(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, servertest.Config())
	out, err := command(t, s.Env.Vars(), "", "proxy").CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(out), "the proxy has no address")

	cmd := command(t, s.Env.Vars(), `proxy: {http: "127.0.0.1:0", native: "127.0.0.1:0", tables: ["*.t"]}`, "proxy", "--log-level=debug")
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	var listening struct{ HTTP, Native string }
	log := bufio.NewReader(stderr)
	for listening.HTTP == "" {
		line, err := log.ReadBytes('\n')
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(line, &listening), "%s", line)
	}
	logged := relaytest.Later(func() string { text, _ := io.ReadAll(log); return string(text) })

	r, c := newRoute(t, listening.HTTP, listening.Native), s.Client(t, s.AdminToken)
	servertest.Hold(t, c, "nightly", lockengine.Fact(r.database+".t").And(lockengine.Fact(r.database+".other")))
	assert.Empty(t, post(r.bare(), "CREATE TABLE other AS system.one ENGINE = Memory").body, "it is not among proxy.tables")
	overHTTP := relaytest.Later(func() answer { return post(r.bare(), "TRUNCATE t") })
	db := openDB(t, r.native())
	native := relaytest.Later(func() error { _, err := db.Exec("DROP TABLE t"); return err })
	awaitWaiters(t, c, 2)

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	got := relaytest.Receive(t, overHTTP)
	assert.Equal(t, http.StatusServiceUnavailable, got.status)
	assert.Contains(t, got.body, "this proxy is shutting down")
	assert.ErrorContains(t, relaytest.Receive(t, native), "this proxy is shutting down")
	password, _ := r.user.Password()
	assert.NotContains(t, relaytest.Receive(t, logged), password)
	require.NoError(t, cmd.Wait())
	awaitWaiters(t, c, 0)
}

func TestAClickHouseURLThatLeadsToTheProxyIsRefused(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, withProxy())
	r := through(t, s)
	resp, err := http.Get("http://" + r.httpHost + "/ping")
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.NotEmpty(t, resp.Header.Get(clickhouse.ProxyHeader))

	relayed, err := http.NewRequestWithContext(t.Context(), http.MethodGet, r.bare()+"&query=SELECT+1", nil)
	require.NoError(t, err)
	relayed.Header.Set(clickhouse.ProxyHeader, "1")
	resp, err = http.DefaultClient.Do(relayed)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, http.StatusBadRequest, resp.StatusCode, "a proxy that leads to itself would otherwise loop")

	const says = "is a tablelock proxy, where tablelock would wait for its own locks; give CLICKHOUSE_URL the address of ClickHouse itself"
	vars := append(s.Vars(s.AdminToken), "CLICKHOUSE_URL="+r.overHTTP())
	for _, args := range [][]string{{"serve", "--listen=127.0.0.1:0"}, {"proxy"}, {"run", "--table=t", "--", "true"}} {
		out, err := command(t, vars, `proxy: {http: "127.0.0.1:0"}`, args...).CombinedOutput()
		assert.Error(t, err)
		assert.Contains(t, string(out), says, args[0])
	}
	_, err = worker.NewPlugin(t.Context(), worker.Config{
		DatabaseURL: s.Env.DatabaseURL, ClickHouseURL: r.overHTTP(), Temporal: &client.Options{HostPort: s.Env.TemporalAddress},
	})
	assert.ErrorContains(t, err, says)
}
