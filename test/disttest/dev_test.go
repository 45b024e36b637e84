package disttest

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// dev is a running `tablelock dev`.
type dev struct {
	*process
	// vars and env are the env file, as a shell reads it.
	vars []string
	env  map[string]string
}

func devCommand(t *testing.T, dir string, vars ...string) *exec.Cmd {
	t.Helper()
	return tablelock(t, vars, "dev", "--dir", dir, "--listen", "127.0.0.1:0")
}

func startDev(t *testing.T, dir string, vars ...string) *dev {
	t.Helper()
	return ready(t, dir, background(t, devCommand(t, dir, vars...)))
}

func ready(t *testing.T, dir string, p *process) *dev {
	t.Helper()
	p.await(t, "tablelock is ready")
	d := &dev{process: p, env: map[string]string{}}
	shell := exec.Command("sh", "-c", `. "$0" && env`, filepath.Join(dir, "env"))
	shell.Env = []string{}
	d.vars = strings.Split(strings.TrimSpace(output(t, shell)), "\n")
	for _, v := range d.vars {
		name, value, _ := strings.Cut(v, "=")
		d.env[name] = value
	}
	return d
}

func (d *dev) query(t *testing.T, sql string) string {
	t.Helper()
	return fetch(t, d.env["CLICKHOUSE_URL"], sql)
}

// load adds a row under a lock, which takes all three services.
func (d *dev) load(t *testing.T) {
	t.Helper()
	d.query(t, "CREATE TABLE IF NOT EXISTS t (k UInt8) ENGINE = MergeTree ORDER BY k")
	output(t, tablelock(t, d.vars, "run", "--table", "t", "--",
		"sh", "-c", `curl -fsS "$TABLELOCK_CLICKHOUSE_URL" --data-binary 'INSERT INTO t SELECT 1'`))
}

func TestDevKeepsItsDataAndLeavesNoProcess(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "my data")
	envFile := filepath.Join(dir, "env")
	first := startDev(t, dir)
	info, err := os.Stat(envFile)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	assert.Contains(t, fetch(t, first.env["TABLELOCK_PROXY_URL"], "SHOW LOCKS FORMAT CSVWithNames"), `"table"`)
	native, err := url.Parse(first.env["TABLELOCK_PROXY_NATIVE_URL"])
	require.NoError(t, err)
	password, _ := native.User.Password()
	assert.Contains(t, first.query(t, fmt.Sprintf("SELECT 'relayed' FROM remote('%s', system.one, '%s', '%s')", native.Host, native.User.Username(), password)), "relayed")
	assert.NotContains(t, first.log(t), first.env["TABLELOCK_TOKEN"])
	ui := regexp.MustCompile(`Temporal UI +(\S+)`).FindStringSubmatch(first.log(t))
	require.NotNil(t, ui)
	assert.Contains(t, fetch(t, ui[1]+"/api/v1/namespaces", ""), `"default"`)
	first.load(t)
	first.query(t, "SYSTEM FLUSH LOGS query_log")

	refusal, err := devCommand(t, dir).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(refusal), "another stack is running")
	assert.FileExists(t, envFile)

	assert.Zero(t, first.end(t, syscall.SIGINT))
	assert.NoFileExists(t, envFile)

	// From a shell that still has the first run's variables.
	second := startDev(t, dir, first.vars...)
	assert.Equal(t, first.env, second.env)
	second.load(t)
	second.query(t, "SYSTEM FLUSH LOGS query_log")
	assert.NotEqual(t, "0", second.query(t, "SELECT count() FROM system.query_log WHERE query_kind = 'Insert'"))
	for _, service := range []string{"start-dev", "postgres -D", "clickhouse"} {
		require.NotZero(t, second.child(t, service), service)
	}
	second.end(t, syscall.SIGKILL)
	assert.NoFileExists(t, envFile)

	third := startDev(t, dir)
	third.load(t)
	assert.Equal(t, "3", third.query(t, "SELECT count() FROM t"))

	crashed := third.child(t, "tablelock-clickhouse")
	if crashed == 0 {
		crashed = third.child(t, "clickhouse server")
	}
	require.NotZero(t, crashed)
	require.NoError(t, syscall.Kill(crashed, syscall.SIGKILL))
	third.await(t, "ClickHouse stopped by itself")
	teststack.Eventually(t, "ClickHouse is back", func() bool {
		return strings.Contains(fetch(t, third.env["TABLELOCK_URL"]+"/readyz", ""), `"clickhouse":true`) &&
			exec.Command("curl", "-fsS", third.env["CLICKHOUSE_URL"]).Run() == nil
	})
	third.load(t)
}

func TestDevIsNotReadyUntilAGivenServiceIs(t *testing.T) {
	env, dir := teststack.Private(t, devstack.Options{NoPostgres: true, NoClickHouse: true}), t.TempDir()
	require.NoError(t, env.Stack.Temporal.Kill())
	p := background(t, tablelock(t, env.Vars(), "dev", "--dir", dir, "--listen", "127.0.0.1:0", "--log-level", "info"))
	p.await(t, "serving")
	require.NoError(t, env.Stack.Temporal.Start(t.Context()))
	output(t, tablelock(t, ready(t, dir, p).vars, "run", "--table", "t", "--", "true"))
	assert.Regexp(t, `(?s)waiting for Temporal.*Temporal answers.*tablelock is ready`, p.log(t))
}

// openDir returns a folder that every user can enter.
func openDir(t *testing.T, mode os.FileMode) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "tablelock-test-") // the parent of t.TempDir is private
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, mode))
	return dir
}

func TestDevInstallsIntoAnEmptyCacheAndRunsSideBySide(t *testing.T) {
	teststack.Long(t)
	cache := openDir(t, 0o755)
	vars := []string{devstack.CacheVar + "=" + cache, devstack.PinnedVar + "=1"}
	dirA, dirB := t.TempDir(), t.TempDir()
	startingA, startingB := background(t, devCommand(t, dirA, vars...)), background(t, devCommand(t, dirB, vars...))
	a, b := ready(t, dirA, startingA), ready(t, dirB, startingB)
	for _, name := range []string{"temporal", "postgresql", "clickhouse"} {
		assert.Equal(t, 1, strings.Count(a.log(t)+b.log(t), "Installing "+name), name)
	}
	a.load(t)
	a.load(t)
	b.load(t)
	assert.Equal(t, "2", a.query(t, "SELECT count() FROM t"))
	assert.Equal(t, "1", b.query(t, "SELECT count() FROM t"))
	assert.Zero(t, a.end(t, syscall.SIGTERM))
	b.end(t, syscall.SIGKILL)

	// If these tests are not root's, the runs above were an ordinary user's.
	if os.Geteuid() == 0 {
		home := openDir(t, 0o777)
		cmd := devCommand(t, filepath.Join(home, "data"), append(vars, "HOME="+home)...)
		cmd.Dir, cmd.SysProcAttr = home, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		ready(t, filepath.Join(home, "data"), background(t, cmd)).load(t)
	}
}

func TestDevRefusesBadInputBeforeItStartsAnything(t *testing.T) {
	bad := filepath.Join(t.TempDir(), "bad.yaml")
	require.NoError(t, os.WriteFile(bad, []byte("timing:\n  hartbeat: 1s\n"), 0o600))
	for want, args := range map[string][]string{
		`bad.yaml:2: unknown key "hartbeat"`: {"--config", bad},
		"--listen must be a host and port":   {"--listen", "8480"},
		"as the data folder":                 {"--dir", bad},
		"--dir is empty":                     {"--dir", ""},
	} {
		cmd := tablelock(t, nil, append([]string{"dev"}, args...)...)
		out, _ := cmd.CombinedOutput()
		assert.Equal(t, 2, cmd.ProcessState.ExitCode(), want)
		assert.Contains(t, string(out), want)
		assert.NoDirExists(t, filepath.Join(cmd.Dir, ".tablelock"))
	}
}
