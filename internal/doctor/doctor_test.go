package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/tablelock/tablelock/internal/buildinfo"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/lease/recovery"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

func optionsFor(env *teststack.Env) Options {
	return Options{
		DatabaseURL: env.DatabaseURL, ClickHouseURL: env.ClickHouseURL, Since: time.Hour, Timeout: teststack.Timeout, Version: buildinfo.Version(),
		Temporal: client.Options{HostPort: env.TemporalAddress, Namespace: env.TemporalNamespace},
	}
}

// deploy starts a server, and locks the tables once so that they are managed and a worker has polled.
func deploy(t *testing.T, env *teststack.Env, cfg config.Config, tables ...string) *servertest.Server {
	t.Helper()
	s := servertest.StartOn(t, env, cfg)
	hold(t, s, lockengine.Fact(append(tables, "sales")...))
	return s
}

// hold runs statements under a lock, and waits for its release.
func hold(t *testing.T, s *servertest.Server, request lockengine.Request, statements ...string) {
	t.Helper()
	ask := holder.Request{Request: request, Who: lockengine.Who{Job: "nightly"}}
	require.NoError(t, s.Service.Holder.Hold(t.Context(), ask, nil, func(ctx context.Context, h *holder.Holding) error {
		ask.ID = h.ID
		for _, sql := range statements {
			require.NoError(t, h.Conn.Exec(ctx, sql))
		}
		return nil
	}))
	_, err := s.Service.Holder.AwaitEnd(t.Context(), ask.ID)
	require.NoError(t, err)
}

// expect checks one result, whose message or fix must have the text.
func expect(t *testing.T, r Report, name string, status Status, text string) {
	t.Helper()
	c := r.Checks[slices.IndexFunc(r.Checks, func(c Check) bool { return c.Name == name })]
	assert.Equal(t, status, c.Status, "%+v", c)
	assert.Contains(t, c.Message+"\n"+c.Fix, text)
	assert.Equal(t, status == Failed || status == Warning, c.Fix != "", "%+v", c)
	if status == Failed {
		assert.False(t, r.OK)
	}
}

func expectAllToPass(t *testing.T, r Report) {
	t.Helper()
	for _, c := range r.Checks {
		expect(t, r, c.Name, Passed, "")
	}
	assert.True(t, r.OK)
}

// briefly is the patience for a check that can only wait in vain.
const briefly = 2 * time.Second

// only makes one check, whose name in the report is "".
func only(t *testing.T, opts Options, check func(*doctor, context.Context) Check, patience time.Duration) Report {
	t.Helper()
	d := &doctor{Options: opts}
	defer d.close()
	for _, premise := range []func(context.Context) Check{d.checkTemporal, d.checkClickHouse, d.checkServer} {
		require.Empty(t, premise(t.Context()).Fix)
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	return Report{Checks: []Check{check(d, ctx)}}
}

func changeURL(t *testing.T, address string, change func(*url.URL)) string {
	t.Helper()
	u, err := url.Parse(address)
	require.NoError(t, err)
	change(u)
	return u.String()
}

// dropping returns the address of ClickHouse behind a proxy that drops those parameters.
func dropping(t *testing.T, address string, parameters ...string) string {
	t.Helper()
	return changeURL(t, address, func(u *url.URL) {
		target := &url.URL{Scheme: u.Scheme, Host: u.Host}
		proxy := httptest.NewServer(&httputil.ReverseProxy{
			Rewrite: func(r *httputil.ProxyRequest) {
				r.SetURL(target)
				query := r.Out.URL.Query()
				for _, name := range parameters {
					query.Del(name)
				}
				r.Out.URL.RawQuery = query.Encode()
			},
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
		})
		t.Cleanup(proxy.Close)
		u.Host = proxy.Listener.Addr().String()
	})
}

func TestASoundDeploymentPassesAndIsLeftAsItWas(t *testing.T) {
	t.Parallel()
	env := teststack.New(t)
	s := deploy(t, env, servertest.Config())
	env.Exec(t, "SYSTEM FLUSH LOGS query_log")
	expectAllToPass(t, Run(t.Context(), optionsFor(env)))

	var leases, others int
	require.NoError(t, s.Service.Holder.DB.Pool().QueryRow(t.Context(), `SELECT (SELECT count(*) FROM tablelock.leases),
		(SELECT count(*) FROM tablelock.entries) + (SELECT count(*) FROM tablelock.outbox) + (SELECT count(*) FROM tablelock.audit WHERE at > (SELECT min(asked_at) FROM tablelock.leases))`).Scan(&leases, &others))
	assert.Equal(t, 1, leases, "only the deployment's own lease is in the history")
	assert.Zero(t, others)
	assert.Zero(t, env.Count(t, "SELECT count() FROM system.tables WHERE database = currentDatabase()"))
	assert.Zero(t, env.Count(t, "SELECT count() FROM system.processes WHERE current_database = currentDatabase() AND startsWith(query_id, 'tablelock-')"))
}

func TestWrongAddressesFailWithoutShowingPasswords(t *testing.T) {
	t.Parallel()
	env := teststack.New(t)
	const password = "wrong-Passw0rd"
	opts := optionsFor(env)
	mistype := func(u *url.URL) { u.User = url.UserPassword(u.User.Username(), password) }
	opts.DatabaseURL, opts.ClickHouseURL = changeURL(t, opts.DatabaseURL, mistype), changeURL(t, opts.ClickHouseURL, mistype)
	opts.Temporal.Namespace = "absent"
	refused := Run(t.Context(), opts)
	expect(t, refused, "postgresql", Failed, "password authentication failed")
	expect(t, refused, "clickhouse", Failed, "Authentication failed")
	expect(t, refused, "temporal", Failed, "has no namespace absent")
	expect(t, refused, "lock", Skipped, "")

	stranger := httptest.NewServer(http.NotFoundHandler())
	defer stranger.Close()
	opts.DatabaseURL, opts.ClickHouseURL = "postgres://u:"+password+"@%zz", "clickhouse://u:"+password+"@"+env.ClickHouseNativeAddr
	opts.Temporal.HostPort, opts.Timeout = stranger.Listener.Addr().String(), briefly
	malformed := Run(t.Context(), opts)
	expect(t, malformed, "postgresql", Failed, "malformed")
	expect(t, malformed, "clickhouse", Failed, "must be an HTTP one")
	expect(t, malformed, "temporal", Failed, "TEMPORAL_ADDRESS")

	text, err := json.Marshal([]Report{refused, malformed})
	require.NoError(t, err)
	assert.NotContains(t, string(text), password)
}

func TestServicesWithNoServerFailAndGetNoSchema(t *testing.T) {
	t.Parallel()
	env := teststack.New(t)
	r := Run(t.Context(), optionsFor(env))
	expect(t, r, "postgresql", Failed, "has no schema tablelock")
	expect(t, r, "lock_worker", Failed, "nobody is polling")
	conn, err := pgx.Connect(t.Context(), env.DatabaseURL)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	var created bool
	require.NoError(t, conn.QueryRow(t.Context(), `SELECT to_regnamespace('tablelock') IS NOT NULL`).Scan(&created))
	assert.False(t, created)

	// A worker makes the schema too.
	db, err := postgres.Open(t.Context(), env.DatabaseURL)
	require.NoError(t, err)
	db.Close()
	expect(t, Run(t.Context(), optionsFor(env)), "server", Failed, "no server has shared its settings")
}

func TestAStoppedServerGrantsNoLock(t *testing.T) {
	t.Parallel()
	env := teststack.New(t)
	require.NoError(t, deploy(t, env, servertest.Config()).Close())
	expect(t, only(t, optionsFor(env), (*doctor).checkLock, briefly), "", Failed, "a free lock was not granted")
}

func TestAProxyThatDropsParametersIsFound(t *testing.T) {
	t.Parallel()
	env := teststack.New(t)
	deploy(t, env, servertest.Config())
	opts := optionsFor(env)
	opts.ClickHouseURL = dropping(t, env.ClickHouseURL, "session_check")
	expect(t, Run(t.Context(), opts), "fence", Failed, "ran a statement in a session that had been closed")
	opts.ClickHouseURL = dropping(t, env.ClickHouseURL, "query_id", "log_comment")
	expect(t, only(t, opts, (*doctor).checkTag, briefly), "", Failed, "was not seen")
}

func TestAUserThatTheServerDoesNotKnowIsCheckedAsItsRoleNeeds(t *testing.T) {
	t.Parallel()
	env := teststack.New(t)
	deploy(t, env, servertest.Config())
	opts := optionsFor(env)
	opts.ClickHouseURL = env.ClickHouseURLAs(t, teststack.BlindMonitor)
	r := Run(t.Context(), opts)
	expect(t, r, "rights", Failed, fmt.Sprintf("GRANT SHOW TABLES ON `%s`.* TO `blind_monitor`", env.Database))
	expect(t, r, "fence", Warning, "clickhouse.writers")

	opts.ClickHouseURL = env.ClickHouseURLAs(t, teststack.Reader)
	expect(t, Run(t.Context(), opts), "rights", Failed, "GRANT KILL QUERY ON *.* TO `reader`")
}

func TestTheClientFenceIsAWarning(t *testing.T) {
	t.Parallel()
	env, cfg := teststack.New(t), servertest.Config()
	cfg.ClickHouse.Fence = config.FenceClient
	deploy(t, env, cfg)
	r := Run(t.Context(), optionsFor(env))
	expect(t, r, "fence", Warning, "can still land")
	assert.True(t, r.OK)
}

func TestAProcessTwoReleasesOldFails(t *testing.T) {
	t.Parallel()
	env := teststack.New(t)
	opts := optionsFor(env)
	// With no chores running, nothing shares the real version again.
	m, err := recovery.Open(t.Context(), backend.Options{DatabaseURL: env.DatabaseURL, ClickHouseURL: env.ClickHouseURL, Temporal: env.Temporal}, config.Default())
	require.NoError(t, err)
	defer m.Close()
	_, err = m.DB.Pool().Exec(t.Context(), `UPDATE tablelock.settings SET value = value || '{"version": "v1.4.0"}'`)
	require.NoError(t, err)
	join := func(name, version string) {
		_, err := m.Request(t.Context(), holder.Request{Request: lockengine.Fact("sales"), Remote: &holder.Remote{Process: lease.Process{Name: name, Version: version}}})
		require.NoError(t, err)
	}
	join("etl-1", "v1.3.9")
	expect(t, Run(t.Context(), opts), "versions", Warning, "this command")
	opts.Version = "v1.5.0"
	expect(t, Run(t.Context(), opts), "versions", Passed, "v1.4.0")
	join("etl-2", "v1.2.0")
	expect(t, Run(t.Context(), opts), "versions", Failed, "server's v1.4.0: etl-2 (v1.2.0)\n")
}

func TestOnlyWritesWithoutTheirLockAreListed(t *testing.T) {
	t.Parallel()
	env := teststack.New(t)
	const odd = "`it's ON 100%`"
	for _, table := range []string{"sales", "stock", "lookup", "scratch", odd} {
		env.Exec(t, "CREATE TABLE "+table+" (k UInt64) ENGINE = MergeTree ORDER BY k")
	}
	env.Exec(t, "INSERT INTO sales SELECT 1")
	s := deploy(t, env, servertest.Config(), "stock", "lookup", odd)
	hold(t, s, lockengine.Fact("sales"), "INSERT INTO sales SELECT * FROM lookup")
	env.Exec(t, "INSERT INTO scratch SELECT * FROM lookup")
	env.Exec(t, "SYSTEM FLUSH LOGS query_log")
	expect(t, Run(t.Context(), optionsFor(env)), "unlocked_writers", Passed, "nobody")

	env.Exec(t, "INSERT INTO sales SELECT * FROM lookup")
	env.Exec(t, "ALTER TABLE sales DELETE WHERE k = 7")
	env.Exec(t, "TRUNCATE TABLE "+odd)
	hold(t, s, lockengine.Read("stock"), "INSERT INTO stock SELECT 1")
	env.Exec(t, "SYSTEM FLUSH LOGS query_log")
	r := Run(t.Context(), optionsFor(env))
	expect(t, r, "unlocked_writers", Failed, env.Database+".sales")
	var got []string
	for _, w := range r.Writers {
		got = append(got, fmt.Sprintf("%s by %s in job %q: %d", w.Table[len(env.Database)+1:], w.User, w.Job, w.Statements))
		assert.Positive(t, env.Count(t, "SELECT count() FROM system.query_log WHERE query_id = ? AND event_time = ?", w.QueryID, w.Last))
	}
	assert.Equal(t, []string{odd + ` by tablelock in job "": 1`, `sales by tablelock in job "": 2`, `stock by tablelock in job "nightly": 1`}, got)
}
