package clienttest

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// recipe returns the first shell example under a heading of the recipes.
func recipe(t *testing.T, heading string) string {
	t.Helper()
	docs, err := os.ReadFile("../../../docs/guides/recipes.md")
	require.NoError(t, err)
	_, rest, found := strings.Cut(string(docs), "### "+heading+"\n\n```sh\n")
	require.True(t, found, heading)
	script, _, _ := strings.Cut(rest, "```")
	return script
}

func TestThreeRunnersOfAMigrationToolApplyEachFileOnce(t *testing.T) {
	t.Parallel()
	// The insert is slow, so that runners without a lock would all find it pending.
	const insert, update = "INSERT INTO customers (id) SELECT 1 + sleep(0.5);\n", "ALTER TABLE customers UPDATE name = name || 'x' WHERE 1;\n"
	const up, down = "-- +goose Up\n", "-- +goose Down\nDROP TABLE customers;\n"
	for name, tool := range map[string]struct {
		command, tags string
		files         map[string]string
	}{
		"goose": {
			"github.com/pressly/goose/v3/cmd/goose@v3.30.2", "no_mssql,no_azuresql,no_mysql,no_postgres,no_sqlite3,no_libsql,no_vertica,no_ydb",
			map[string]string{"1_insert.sql": up + insert + down, "2_update.sql": up + update + down},
		},
		"golang-migrate": {
			"github.com/golang-migrate/migrate/v4/cmd/migrate@v4.20.1", "clickhouse",
			map[string]string{"1_insert.up.sql": insert, "2_update.up.sql": update},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			bin, err := devstack.GoProgram(t.Context(), t.Output(), name, tool.command, tool.tags)
			require.NoError(t, err)
			require.NoError(t, os.Mkdir(filepath.Join(f.dir, "migrations"), 0o700))
			for file, sql := range tool.files {
				f.write("migrations/"+file, sql)
			}
			user := parseURL(t, f.Env.ClickHouseURL).User
			password, _ := user.Password()
			native := url.Values{"database": {f.Env.Database}, "username": {user.Username()}, "password": {password}}
			vars := f.with("MIGRATE_URL=clickhouse://"+f.Env.ClickHouseNativeAddr+"?"+native.Encode(),
				"PATH="+strings.Join([]string{bin, filepath.Dir(teststack.Binary(t)), os.Getenv("PATH")}, ":")).vars

			load := servertest.Hold(t, f.admin, "nightly", lockengine.Fact("customers"))
			var runners []*process
			for range 3 {
				p := &process{t: t, cmd: exec.CommandContext(t.Context(), "sh", "-c", "exec "+recipe(t, name))}
				p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = f.dir, vars, &p.stdout, &p.stderr
				require.NoError(t, p.cmd.Start())
				runners = append(runners, p)
			}
			for _, p := range runners {
				p.awaitText(&p.stderr, "nightly")
			}
			servertest.Release(t, f.admin, load.ID)
			for _, p := range runners {
				p.exits(0)
			}
			assert.EqualValues(t, 1, f.Env.Count(t, "SELECT count() FROM customers"))
			assert.EqualValues(t, 1, f.Env.Count(t, "SELECT count() FROM customers WHERE name = 'x'"))
		})
	}
}

func TestADbtModelMayReadASystemTable(t *testing.T) {
	f := setUp(t)
	manifest := f.write("manifest.json", `{
		"nodes": {"m": {"resource_type": "model", "name": "m", "schema": "dwh", "depends_on": {"nodes": ["s"]}}},
		"sources": {"s": {"resource_type": "source", "name": "query_log", "source_name": "logs", "schema": "logs", "database": "system"}}}`)
	f.run(0, "run", "--dbt-manifest", manifest, "--", "/bin/sh", "-c", ":")
	locks := f.run(0, "run", "--dbt-manifest", manifest, "--dry-run")
	assert.Contains(t, locks, "dwh.m")
	assert.NotContains(t, locks, "query_log")
}
