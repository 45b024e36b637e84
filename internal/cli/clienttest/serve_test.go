package clienttest

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// served is a process of the serve command.
type served struct {
	*process
	shell shell
	url   string
}

// serve returns once the server listens, which may be before it is ready.
func (s shell) serve(args ...string) served {
	s.t.Helper()
	p := s.start(append([]string{"serve", "--listen", "127.0.0.1:0"}, args...)...)
	p.awaitText(&p.stderr, `"listening"`)
	return served{p, s, regexp.MustCompile(`"url":"(.*?)"`).FindStringSubmatch(p.stderr.String())[1]}
}

// stop requires a clean shutdown, and returns the log.
func (s served) stop() string {
	s.t.Helper()
	require.NoError(s.t, s.cmd.Process.Signal(syscall.SIGTERM))
	return s.exits(0).stderr.String()
}

func (s served) get(path string) string {
	s.t.Helper()
	resp, err := http.Get(s.url + path)
	require.NoError(s.t, err, "%s", &s.stderr)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(s.t, err)
	return fmt.Sprintf("%d %s", resp.StatusCode, bytes.TrimSpace(body))
}

const allReady = `200 {"ready":true,"postgresql":true,"temporal":true,"clickhouse":true}`

func (s served) awaitReadiness(want string) {
	s.t.Helper()
	teststack.Eventually(s.t, want, func() bool { return s.get("/readyz") == want })
}

func (s served) newToken() string {
	s.t.Helper()
	return strings.TrimSpace(s.shell.run(0, "user", "bootstrap", "ops@example.com"))
}

func (s served) clientWith(token string) *rest.Client {
	s.t.Helper()
	c, err := rest.New(s.url, token, access.API)
	require.NoError(s.t, err)
	return c
}

// load adds a row to the table t under its lock.
func (s served) load() {
	s.t.Helper()
	s.shell.with("PATH="+os.Getenv("PATH"), "TABLELOCK_URL="+s.url, "TABLELOCK_TOKEN="+s.newToken()).run(0, "run", "--table", "t", "-w", "90s", "--",
		"sh", "-c", `curl -fsS "$TABLELOCK_CLICKHOUSE_URL" --data-binary 'INSERT INTO t SELECT 1'`)
}

func TestServeFromAnEmptyDatabaseToAShutdown(t *testing.T) {
	t.Parallel()
	sh := shell{t: t, dir: t.TempDir(), vars: teststack.New(t).Vars()}
	sh.write("tablelock.yaml", "listen: 127.0.0.1:0\n")
	serve := sh.start("serve", "--log-level", "debug")
	serve.awaitText(&serve.stderr, "tablelock user bootstrap")
	client := sh.with("TABLELOCK_URL=" + regexp.MustCompile(`"url":"(.*?)"`).FindStringSubmatch(serve.stderr.String())[1])
	assert.Equal(t, "unauthenticated", client.with("TABLELOCK_TOKEN=guess").refused(77, "locks"))

	token := strings.TrimSpace(sh.run(0, "user", "bootstrap", "ops@example.com"))
	client.with("TABLELOCK_TOKEN="+token).run(0, "locks")
	require.NoError(t, serve.cmd.Process.Signal(syscall.SIGTERM))
	assert.NotContains(t, serve.exits(0).stderr.String(), token)
}

func TestServeRefusesToStartWithTheCause(t *testing.T) {
	t.Parallel()
	sh := shell{t: t, dir: t.TempDir(), vars: teststack.New(t).Vars()}
	sh.write("bad.yaml", "timing:\n  heartbet: 1s\n")
	taken, gone := httptest.NewServer(nil), httptest.NewServer(nil)
	defer taken.Close()
	gone.Close()
	closed := gone.Listener.Addr().String()
	for _, c := range []struct {
		variable, args string
		status         int
		cause          string
	}{
		{"DATABASE_URL=", "", 2, "DATABASE_URL"},
		{"DATABASE_URL=postgres://me:hunter2@" + closed + "x/db", "", 2, "PostgreSQL"},
		{"CLICKHOUSE_URL=", "", 2, "CLICKHOUSE_URL"},
		{"CLICKHOUSE_URL=clickhouse://me:hunter2@" + closed, "", 2, "HTTP"},
		{"TEMPORAL_NAMESPACE=nowhere", "", 1, "nowhere"},
		{"TEMPORAL_API_KEY=hunter2", "", 1, "Temporal"}, // A key turns on TLS, which the test's Temporal lacks.
		{"", "--config bad.yaml", 2, "bad.yaml:2"},
		{"", "--config nothing.yaml", 2, "nothing.yaml"},
		{"", "--log-level loud", 2, "--log-level"},
		{"", "--listen " + taken.Listener.Addr().String(), 1, "--listen"},
	} {
		said := sh.with(c.variable).start(strings.Fields("serve --listen 127.0.0.1:0 " + c.args)...).exits(c.status).stderr.String()
		assert.Contains(t, said, c.cause)
		assert.NotContains(t, said, "hunter2")
	}
}

func TestServeWaitsForAServiceThatIsDown(t *testing.T) {
	t.Parallel()
	mistyped := func(t *testing.T, address string) string {
		return strings.Replace(address, parseURL(t, address).User.String(), "tablelock:hunter2", 1)
	}
	for _, c := range []struct {
		name    string
		private devstack.Options
		// choose returns the service, and a variable that it will refuse.
		choose    func(*testing.T, *teststack.Env) (*devstack.Service, string)
		readiness string
		renewal   error
	}{
		{
			"PostgreSQL", devstack.Options{NoTemporal: true, NoClickHouse: true},
			func(t *testing.T, e *teststack.Env) (*devstack.Service, string) {
				return e.Stack.Postgres, "DATABASE_URL=" + mistyped(t, e.DatabaseURL)
			},
			`503 {"ready":false,"postgresql":false,"temporal":true,"clickhouse":true}`, lockengine.Unavailable,
		},
		{
			"Temporal", devstack.Options{NoPostgres: true, NoClickHouse: true},
			func(_ *testing.T, e *teststack.Env) (*devstack.Service, string) {
				return e.Stack.Temporal, "TEMPORAL_NAMESPACE=nowhere"
			},
			`503 {"ready":false,"postgresql":true,"temporal":false,"clickhouse":true}`, nil,
		},
		{
			"ClickHouse", devstack.Options{NoPostgres: true, NoTemporal: true},
			func(t *testing.T, e *teststack.Env) (*devstack.Service, string) {
				return e.Stack.ClickHouse[0], "CLICKHOUSE_URL=" + mistyped(t, e.ClickHouseURL)
			},
			`503 {"ready":false,"postgresql":true,"temporal":true,"clickhouse":false}`, nil,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			env := teststack.Private(t, c.private)
			env.Exec(t, "CREATE TABLE t (n UInt8) ENGINE = MergeTree ORDER BY n")
			service, wrong := c.choose(t, env)
			before := servertest.StartOn(t, env, servertest.Config())
			lease := servertest.Hold(t, before.Client(t, before.AdminToken), "long load", lockengine.Fact("other"))
			require.NoError(t, before.Close())
			require.NoError(t, service.Kill())

			sh := shell{t: t, dir: t.TempDir(), vars: env.Vars()}
			patient, stopped, mistaken := sh.serve(), sh.serve(), sh.with(wrong).serve()
			for _, s := range []served{patient, stopped, mistaken} {
				s.awaitText(&s.stderr, `"waiting for `+c.name+`","error":"cannot reach `+c.name)
			}
			stopped.stop()
			patient.awaitReadiness(c.readiness)
			assert.Equal(t, "200 ok", patient.get("/healthz"))
			_, err := patient.clientWith(before.AdminToken).RenewLeaseWithResponse(t.Context(), lease.ID, &rest.RenewLeaseParams{})
			require.ErrorIs(t, err, c.renewal)

			require.NoError(t, service.Start(t.Context()))
			variable, _, _ := strings.Cut(wrong, "=")
			assert.Regexp(t, "\ntablelock: .*; check .*"+variable, mistaken.exits(1).stderr.String())
			assert.NotContains(t, mistaken.stderr.String(), "hunter2")
			patient.awaitReadiness(allReady)
			patient.load()
			assert.EqualValues(t, 1, env.Count(t, "SELECT count() FROM t"))
			assert.Contains(t, patient.stop(), c.name+" answers")
		})
	}
}
