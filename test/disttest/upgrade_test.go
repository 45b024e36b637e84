package disttest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/test/kit/testcluster"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func configFile(t *testing.T, cluster string) string {
	path := filepath.Join(t.TempDir(), "tablelock.yaml")
	require.NoError(t, os.WriteFile(path, []byte("timing: {change_wait: 100ms, heartbeat: 1s}\nclickhouse: {cluster: '"+cluster+"'}\n"), 0o600))
	return path
}

func (r release) cli(t *testing.T, vars []string, args ...string) string {
	t.Helper()
	return output(t, command(t, vars, r.program("tablelock"), args...))
}

// serve starts a server, and returns its host and port.
func serve(t *testing.T, binary string, env *teststack.Env, address, cluster string) (*process, string) {
	p := background(t, command(t, env.Vars(), binary, "serve", "--listen", address, "--config", configFile(t, cluster)))
	p.await(t, `"serving"`)
	return p, regexp.MustCompile(`"serving","url":"http://([^"]+)`).FindStringSubmatch(p.log(t))[1]
}

func clientVars(t *testing.T, binary string, env *teststack.Env, address string) []string {
	token := output(t, command(t, env.Vars(), binary, "user", "bootstrap", "admin@example.com"))
	return append(env.Vars(), "TABLELOCK_URL=http://"+address, "TABLELOCK_TOKEN="+strings.TrimSpace(token))
}

// acrossUpgrade has the released CLI hold two locks, and queue a change behind
// them, while upgrade replaces the server. All three must then finish, in order.
func (r release) acrossUpgrade(t *testing.T, vars []string, query func(string) string, upgrade func()) {
	query("CREATE TABLE t (source String, changed UInt8) ENGINE = MergeTree ORDER BY source")
	proceed := filepath.Join(t.TempDir(), "proceed")
	const load = `echo holding; while [ ! -e "$0" ]; do sleep 0.1; done; curl -fsS "$TABLELOCK_CLICKHOUSE_URL" --data-binary "INSERT INTO t SELECT '$1', 0"`
	var holders []*process
	for _, source := range []string{"CRM", "ERP"} {
		holders = append(holders, background(t, command(t, vars, r.program("tablelock"),
			"run", "--kind", "dimension", "--table", "t", "--source", source, "--", "sh", "-c", load, proceed, source)))
		holders[len(holders)-1].await(t, "holding")
	}
	r.cli(t, vars, "change", "submit", "--id", "c", "--queue", "--sql", "ALTER TABLE t UPDATE changed = changed + 1 WHERE 1")

	upgrade()
	assert.Len(t, regexp.MustCompile(`"state": ?"held"`).FindAllString(r.cli(t, vars, "locks", "--json"), -1), 2)
	status := func() string {
		var change struct{ Status string }
		require.NoError(t, json.Unmarshal([]byte(r.cli(t, vars, "change", "show", "c", "--json")), &change))
		return change.Status
	}
	assert.Equal(t, "queued", status())
	require.NoError(t, os.WriteFile(proceed, nil, 0o600))
	for _, holder := range holders {
		teststack.Eventually(t, "the holder ends", func() bool { return !holder.running() })
		require.Zero(t, holder.ProcessState.ExitCode())
	}
	teststack.Eventually(t, "the change is applied", func() bool { return status() == "applied" })
	assert.Equal(t, "CRM\t1\nERP\t1", query("SELECT * FROM t ORDER BY source"))
}

// runWorker has the released example take locks in activities and in a workflow, twice at once.
func (r release) runWorker(t *testing.T, env *teststack.Env, vars []string) {
	worker := background(t, command(t, vars, r.program("etl"), "worker"))
	nightly := func() *process { return background(t, command(t, vars, r.program("etl"), "nightly", "2026-01-01")) }
	for _, load := range []*process{nightly(), nightly()} {
		teststack.Eventually(t, "the load ends", func() bool {
			require.True(t, worker.running())
			return !load.running()
		})
		require.Zero(t, load.ProcessState.ExitCode())
	}
	assert.EqualValues(t, 50000, env.Count(t, "SELECT sum(amount) FROM daily_sales"))
	r.cli(t, vars, "run", "--table", "daily_sales", "-w", teststack.Timeout.String(), "--", "true")
}

func (r release) testDevFolder(t *testing.T) {
	dir := t.TempDir()
	old := ready(t, dir, background(t, command(t, nil, r.program("tablelock"), "dev", "--dir", dir, "--listen", "127.0.0.1:0", "--config", configFile(t, ""))))
	r.acrossUpgrade(t, old.vars, func(sql string) string { return old.query(t, sql) }, func() {
		require.Zero(t, old.end(t, syscall.SIGINT))
		now := startDev(t, dir)
		for name, value := range old.env {
			assert.Equal(t, strings.TrimSuffix(value, "/"), now.env[name], name)
		}
	})
}

func (r release) testDatabase(t *testing.T) {
	env := teststack.New(t)
	old, address := serve(t, r.program("tablelock"), env, "127.0.0.1:0", "")
	vars := clientVars(t, r.program("tablelock"), env, address)
	query := func(sql string) string {
		return fetch(t, strings.TrimSuffix(env.ClickHouseURL, env.Database)+"?database="+env.Database, sql)
	}
	r.acrossUpgrade(t, vars, query, func() {
		require.Zero(t, old.end(t, syscall.SIGINT))
		serve(t, teststack.Binary(t), env, address, "")
	})
	r.runWorker(t, env, vars)
}

// On replicas, a trigger refuses the released worker's own releases, so its locks pass on only if the server takes over.
func (r release) testReplicas(t *testing.T) {
	env := teststack.NewCluster(t)
	env.OnCluster(t, "CREATE TABLE daily_sales", "(day Date, country String, amount UInt64) ENGINE = "+teststack.Replicated+" PARTITION BY day ORDER BY country")
	env.Exec(t, "CREATE TABLE daily_sales_staging AS daily_sales ENGINE = MergeTree PARTITION BY day ORDER BY country")
	_, address := serve(t, teststack.Binary(t), env, "127.0.0.1:0", testcluster.Name)
	db, err := pgx.Connect(t.Context(), env.DatabaseURL)
	require.NoError(t, err)
	defer db.Close(t.Context())
	teststack.Eventually(t, "the trigger is on", func() (on bool) {
		require.NoError(t, db.QueryRow(t.Context(), `SELECT EXISTS (SELECT FROM tablelock.settings WHERE value @> '{"awaits_replicas": true}')`).Scan(&on))
		return on
	})
	r.runWorker(t, env, clientVars(t, teststack.Binary(t), env, address))
	assert.EqualValues(t, 50000, env.Second.Count(t, "SELECT sum(amount) FROM daily_sales"))
}
