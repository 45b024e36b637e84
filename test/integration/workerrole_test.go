package integration

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	sdk "go.temporal.io/sdk/worker"

	"github.com/tablelock/tablelock/activities"
	"github.com/tablelock/tablelock/changes"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/internal/server"
	le "github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func connectTo(t *testing.T, databaseURL string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), databaseURL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// role is a PostgreSQL role that can log in. Roles are shared by all databases, so each has a name of its own.
type role struct {
	name, url string
	owner     *pgx.Conn
}

func newRole(t *testing.T, databaseURL string) role {
	t.Helper()
	r := role{name: "worker_" + strings.ToLower(rand.Text()), owner: connectTo(t, databaseURL)}
	_, err := r.owner.Exec(t.Context(), "CREATE ROLE "+r.name+" LOGIN PASSWORD 'secret'; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	require.NoError(t, err)
	address, err := url.Parse(databaseURL)
	require.NoError(t, err)
	address.User = url.UserPassword(r.name, "secret")
	r.url = address.String()
	return r
}

// limit runs the script that is shipped.
func (r role) limit(t *testing.T) error {
	t.Helper()
	script, err := os.ReadFile("../../deploy/worker-role.sql")
	require.NoError(t, err)
	_, err = r.owner.Exec(t.Context(), strings.ReplaceAll(string(script), "tablelock_worker", r.name))
	if err != nil {
		_, _ = r.owner.Exec(t.Context(), "ROLLBACK")
	}
	return err
}

// asWorker returns env with the address of a limited role.
func asWorker(t *testing.T, env *teststack.Env) *teststack.Env {
	t.Helper()
	r := newRole(t, env.DatabaseURL)
	require.NoError(t, r.limit(t))
	require.NoError(t, r.limit(t), "it is run again after each upgrade")
	limited := *env
	limited.DatabaseURL = r.url
	return &limited
}

func TestTheWorkerRoleIsEnoughForAProxy(t *testing.T) {
	r := newRig(t)
	r.table("t", 0)
	cfg := servertest.Config()
	cfg.Proxy.HTTP = "127.0.0.1:0"
	s, err := server.Start(t.Context(), server.Options{
		OnlyProxy: true, Config: cfg, DatabaseURL: asWorker(t, r.Env).DatabaseURL, ClickHouseURL: r.ClickHouseURL,
		Temporal: client.Options{HostPort: r.TemporalAddress, Namespace: r.TemporalNamespace},
	})
	require.NoError(t, err)
	defer s.Close()
	options, err := clickhouse.ParseDSN(r.ClickHouseURL)
	require.NoError(t, err)
	options.Addr, options.Settings["session_id"] = []string{s.Proxy.HTTP}, rand.Text()
	conn, err := clickhouse.Open(options)
	require.NoError(t, err)
	defer conn.Close()
	const insert = "INSERT INTO t SELECT 1, 'CRM', 0"
	for _, sql := range []string{insert, "LOCK TABLE t", "TRUNCATE t", insert, "UNLOCK TABLES", "SHOW LOCKS", "OPTIMIZE TABLE t"} {
		require.NoError(t, conn.Exec(t.Context(), sql), sql)
	}
	assert.EqualValues(t, 1, r.Count(t, "SELECT count() FROM t"))
}

func TestTheWorkerRoleIsEnoughForSteps(t *testing.T) {
	r := newRig(t)
	r.table("t", 10)
	r.table("u", 0)
	r.Exec(t, "CREATE MATERIALIZED VIEW v TO u AS SELECT * FROM t")
	limited := *r
	limited.Env = asWorker(t, r.Env)
	e := limited.etl(sdk.Options{})
	e.on("write", func(ctx context.Context, lease *activities.Lease) error {
		if err := lease.ClickHouse().Exec(ctx, bump); err != nil {
			return err
		}
		return activities.Hold(ctx, le.Fact("u"), func(ctx context.Context, nested *activities.Lease) error {
			return nested.ClickHouse().Exec(ctx, "INSERT INTO u VALUES (1, 'CRM', 0)")
		})
	})
	entered, _ := e.blocks("block")
	for _, inWorkflow := range []bool{false, true} {
		p := plan{Request: le.Fact("t"), InWorkflow: inWorkflow, Steps: []string{"write"}, Attempts: 1}
		first := r.hold("first", le.Fact("t"))
		run := e.run(fmt.Sprint("waits-", inWorkflow), p)
		run.waiter()
		p.Request = le.Fact("t").TryOnce()
		requireCode(t, le.Busy, e.run(fmt.Sprint("busy-", inWorkflow), p).end())
		first.finish()
		require.NoError(t, run.end())

		p.Request, p.Steps = le.Fact("t"), []string{"block"}
		run = e.run(fmt.Sprint("aborted-", inWorkflow), p)
		r.abort(receive(t, entered, "the step").ID(), admin.Released)
		require.Error(t, run.end())
	}
	assert.EqualValues(t, 20, r.Count(t, "SELECT sum(v) FROM t"))
	assert.EqualValues(t, 2, r.rows("u"))

	// A server would cover for a worker that could not finish its own release.
	worker := limited.open(r.ClickHouseURL)
	last := r.startOn(worker, holder.Request{Request: le.Fact("t")})
	last.exec("INSERT INTO t VALUES (1, 'CRM', 0)")
	r.Exec(t, "SYSTEM STOP MERGES t")
	last.exec(bump)
	renewed, err := worker.DB.Query.Renew(t.Context(), []string{last.id})
	require.NoError(t, err)
	assert.Len(t, renewed, 1)
	r.stopServer()
	r.Exec(t, "SYSTEM START MERGES t")
	r.eventually("the mutation", func() bool { return r.mutations("t") == 0 })
	last.finish()
	r.eventually("the worker to release", func() bool {
		l, err := worker.Release(t.Context(), last.id, lease.Done, "")
		require.NoError(t, err)
		return l.State == lease.Ended
	})
	_, err = worker.DB.Replicas(t.Context())
	require.NoError(t, err)
}

func TestTheWorkerRoleRunsFunctionsAndCanForgeNothing(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, servertest.Config())
	ctx, cancel := context.WithTimeout(t.Context(), teststack.Timeout)
	defer cancel()
	r := &rig{Env: asWorker(t, s.Env), t: t, client: s.Service.Holder}
	r.table("t", 3)
	add := changes.Define("add", "functions", func(ctx context.Context, lease *activities.Lease, n int) error {
		return lease.ClickHouse().Exec(ctx, fmt.Sprintf("ALTER TABLE t UPDATE v = v + %d WHERE 1", n))
	})
	w := sdk.New(r.Temporal, "functions", sdk.Options{Plugins: []sdk.Plugin{r.etl(sdk.Options{}).plugin}})
	add.Register(w)
	require.NoError(t, w.Start())
	defer w.Stop()
	editor, err := s.Service.Directory.Authenticate(ctx, s.Token(t, "editor@example.com", access.EditWarehouse), access.API)
	require.NoError(t, err)
	request := changes.Request{Locks: le.SchemaChange("t"), Person: editor.Email, Queue: true}
	_, err = add.Submit(ctx, r.Temporal, request, 1)
	require.NoError(t, err)

	nightly := r.hold("nightly", le.Fact("t"))
	function, err := add.Submit(ctx, r.Temporal, request, 10)
	require.NoError(t, err)
	sql, err := s.Service.Changes.Submit(ctx, editor, schemachange.Submission{SQL: "ALTER TABLE t UPDATE v = v + 100 WHERE 1", Options: schemachange.Options{Queue: true}})
	require.NoError(t, err)

	conn := connectTo(t, r.DatabaseURL)
	for _, statement := range []string{
		`SELECT hash FROM tablelock.tokens`,
		`INSERT INTO tablelock.tokens (id, hash, email, name) VALUES ('x', 'x', 'admin@example.com', '')`,
		`UPDATE tablelock.tokens SET hash = 'x'`,
		`INSERT INTO tablelock.sign_ins VALUES ('x', true, 'admin@example.com', NULL, now())`,
		`INSERT INTO tablelock.users VALUES ('x@example.com')`,
		`INSERT INTO tablelock.user_roles VALUES ('editor@example.com', 'tablelock-admin')`,
		`UPDATE tablelock.roles SET permissions = '{admin}'`,
		`INSERT INTO tablelock.audit DEFAULT VALUES`,
		`DELETE FROM tablelock.audit`,
		`INSERT INTO tablelock.changes DEFAULT VALUES`,
		`UPDATE tablelock.changes SET kind = 'sql' WHERE kind = 'function'`,
		`UPDATE tablelock.changes SET work = '{"sql": ["DROP TABLE t"]}' WHERE kind = 'function'`,
		`UPDATE tablelock.changes SET work = work || '{"SQL": ["DROP TABLE t"]}' WHERE kind = 'function'`,
		`INSERT INTO tablelock.load_runs DEFAULT VALUES`,
		`INSERT INTO tablelock.load_sources VALUES ('a', 'b', 'c')`,
		`UPDATE tablelock.settings SET value = '{}'`,
		`INSERT INTO tablelock.gone VALUES ('x')`,
		`CREATE TABLE tablelock.x ()`,
	} {
		_, err := conn.Exec(ctx, statement)
		var refusal *pgconn.PgError
		require.ErrorAs(t, err, &refusal, statement)
		assert.Equal(t, "42501", refusal.Code, statement)
	}
	for _, statement := range []string{`SELECT work FROM tablelock.changes WHERE id = $1`, `UPDATE tablelock.changes SET person = '' WHERE id = $1`} {
		tag, err := conn.Exec(ctx, statement, sql.ID)
		require.NoError(t, err)
		assert.Zero(t, tag.RowsAffected(), statement)
	}

	nightly.finish()
	_, err = changes.Wait(ctx, r.Temporal, function.ID)
	require.NoError(t, err)
	_, err = s.Service.Changes.Wait(ctx, editor, sql.ID)
	require.NoError(t, err)
	assert.EqualValues(t, 333, r.Count(t, "SELECT sum(v) FROM t"))
	told, err := s.Service.LatestEvent(ctx, editor)
	require.NoError(t, err)
	assert.EqualValues(t, 3, told)
}

func TestTheWorkerRoleIsRefusedToARoleThatCouldEscapeIt(t *testing.T) {
	t.Parallel()
	env := teststack.NewPostgres(t)
	db, err := postgres.Open(t.Context(), env.DatabaseURL)
	require.NoError(t, err)
	db.Close()
	for grant, refusal := range map[string]string{
		"ALTER ROLE %s BYPASSRLS":             "rights from elsewhere",
		"GRANT pg_write_all_data TO %s":       "rights from elsewhere",
		"GRANT CREATE ON SCHEMA public TO %s": "can create objects",
	} {
		r := newRole(t, env.DatabaseURL)
		_, err := r.owner.Exec(t.Context(), fmt.Sprintf(grant, r.name))
		require.NoError(t, err)
		require.ErrorContains(t, r.limit(t), refusal, grant)
	}
}

func TestAWorkerThatIsNewerThanTheSchemaSaysSo(t *testing.T) {
	t.Parallel()
	env := teststack.NewPostgres(t)
	db, err := postgres.Open(t.Context(), env.DatabaseURL)
	require.NoError(t, err)
	defer db.Close()
	limited := asWorker(t, env)
	require.NoError(t, db.Exec(t.Context(), `DELETE FROM tablelock.migrations WHERE version_id = (SELECT max(version_id) FROM tablelock.migrations)`))
	_, err = postgres.Open(t.Context(), limited.DatabaseURL)
	require.ErrorContains(t, err, "start or upgrade 'tablelock serve' first")
}
