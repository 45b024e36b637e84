package disttest

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/test/kit/teststack"
)

const module = "github.com/tablelock/tablelock"

// buildExample copies an example into a module of its own, as a user would. It also lists the packages linked.
func buildExample(t *testing.T, name string) (binary, linked string) {
	t.Helper()
	root, err := filepath.Abs(checkout)
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(root, "examples", name))))
	sums, err := os.ReadFile(filepath.Join(root, "go.sum"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "go.sum"), sums, 0o600))
	goTool := func(args ...string) string {
		cmd := command(t, []string{"GOWORK=off"}, "go", args...)
		cmd.Dir = dir
		return output(t, cmd)
	}
	goTool("mod", "init", "example.com/"+name)
	goTool("mod", "edit", "-require="+module+"@v0.0.0", "-replace="+module+"="+root)
	goTool("build", "-mod=mod", "-buildvcs=false", "-ldflags=-s -w", "-o", name, ".")
	return filepath.Join(dir, name), goTool("list", "-mod=mod", "-deps", ".")
}

func TestTheServerMountsInAnotherModulesRouter(t *testing.T) {
	mount, _ := buildExample(t, "mount")
	env := teststack.New(t)
	p := background(t, command(t, env.Vars(), mount, "-listen", "127.0.0.1:0"))
	p.await(t, "serving at")
	address := regexp.MustCompile(`serving at (\S+)`).FindStringSubmatch(p.log(t))[1]
	assert.Equal(t, "a route of your own", fetch(t, address+"/hello", ""))
	assert.Contains(t, fetch(t, address+"/locks", ""), `action="/sign-in"`)

	vars := append(env.Vars(), "TABLELOCK_URL="+address)
	refusal, err := tablelock(t, append(vars, "TABLELOCK_TOKEN=wrong"), "locks", "--json").Output()
	require.Error(t, err)
	assert.Contains(t, string(refusal), "unauthenticated")
	vars = append(vars, "TABLELOCK_TOKEN="+strings.TrimSpace(output(t, tablelock(t, vars, "user", "bootstrap", "admin@example.com"))))
	assert.Contains(t, output(t, tablelock(t, vars, "run", "--table", "t", "--job", "nightly", "--", teststack.Binary(t), "locks")), "nightly")

	watch := background(t, tablelock(t, vars, "locks", "--watch", "--json"))
	watch.await(t, "holders")
	assert.Zero(t, p.end(t, syscall.SIGINT), "a client that watches must not hold up the shutdown")
}

func TestTheExampleRunsFromAnotherModule(t *testing.T) {
	etl, linked := buildExample(t, "etl")
	assert.Contains(t, linked, module+"/worker\n")
	for _, unwanted := range []string{"/api", "/server", "/internal/server", "/internal/cli\n", "/internal/proxy", "/internal/dev"} {
		assert.NotContains(t, linked, module+unwanted)
	}
	env := teststack.New(t)
	d := startDev(t, t.TempDir(), env.Vars()...)
	for _, service := range []string{"start-dev", "postgres", "clickhouse"} {
		assert.Zero(t, d.child(t, service), "dev was given this service, and must not start it")
	}
	assert.Subset(t, d.vars, env.Vars())

	worker := background(t, command(t, d.vars, etl, "worker"))
	var loads []*process
	for _, day := range []string{"2026-01-01", "2026-01-01", "2026-01-02"} {
		loads = append(loads, background(t, command(t, d.vars, etl, "nightly", day)))
	}
	teststack.Eventually(t, "the loads end", func() bool {
		require.True(t, worker.running())
		return !loads[0].running() && !loads[1].running() && !loads[2].running()
	})
	for _, load := range loads {
		require.Zero(t, load.ProcessState.ExitCode())
	}
	query := func(sql string) string {
		return fetch(t, strings.TrimSuffix(env.ClickHouseURL, env.Database)+"?database="+env.Database, sql)
	}
	assert.Equal(t, "CRM\t600\nERP\t400", query("SELECT source, count() FROM customers GROUP BY 1 ORDER BY 1"))
	assert.Equal(t, "2026-01-01\t50000\tDE\n2026-01-02\t50000\tDE",
		query("SELECT day, sum(amount), min(country) FROM daily_sales GROUP BY 1 ORDER BY 1"))
	env.Exec(t, "SYSTEM FLUSH LOGS")
	const inserts = "SELECT count() FROM system.query_log WHERE current_database = currentDatabase() AND query_kind = 'Insert' AND "
	assert.Positive(t, env.Count(t, inserts+"startsWith(query_id, 'tablelock-')"))
	assert.Zero(t, env.Count(t, inserts+"NOT startsWith(query_id, 'tablelock-')"))
	assert.Zero(t, worker.end(t, syscall.SIGINT))
}
