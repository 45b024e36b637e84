// Package clienttest runs the built program's client commands against a real server.
package clienttest

import (
	"bytes"
	"encoding/json"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

// shell runs commands with one set of variables, in a folder of its own.
type shell struct {
	t    *testing.T
	dir  string
	vars []string
}

type fixture struct {
	shell
	*servertest.Server
	admin *rest.Client
}

// setUp starts a server that has the table customers, and loads that add a row to it or fail.
func setUp(t *testing.T, adjust ...func(*config.Config)) fixture {
	t.Helper()
	t.Parallel()
	sh, env, cfg := shell{t: t, dir: t.TempDir()}, teststack.New(t), servertest.Config()
	env.Exec(t, "CREATE TABLE customers (id UInt64, name String) ENGINE = MergeTree ORDER BY id")
	cfg.Loads = []config.LoadJob{
		{Name: "crm", Kind: "dimension", Table: "customers", Source: "CRM", SQLFile: sh.write("crm.sql", "INSERT INTO customers (id) SELECT 7")},
		{Name: "broken", Kind: "fact", Table: "customers", SQLFile: sh.write("broken.sql", "INSERT INTO customers (id) SELECT throwIf(1, 'no rows today')")},
	}
	for _, f := range adjust {
		f(&cfg)
	}
	s := servertest.StartOn(t, env, cfg)
	sh.vars = s.Vars(s.AdminToken)
	return fixture{sh, s, s.Client(t, s.AdminToken)}
}

func (s shell) with(vars ...string) shell {
	s.vars = slices.Concat(s.vars, vars)
	return s
}

func (s shell) write(name, content string) string {
	path := filepath.Join(s.dir, name)
	require.NoError(s.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (s shell) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.t.Context(), teststack.Binary(s.t), args...)
	cmd.Dir, cmd.Env = s.dir, append([]string{"HOME=" + s.dir}, s.vars...)
	return cmd
}

// output can be read while a process writes it.
type output struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.data.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.data.String()
}

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
}

func (s shell) start(args ...string) *process {
	p := &process{t: s.t, cmd: s.command(args...)}
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	require.NoError(s.t, p.cmd.Start())
	return p
}

func (p *process) awaitText(in *output, text string) {
	p.t.Helper()
	teststack.Eventually(p.t, "the command prints "+text, func() bool { return strings.Contains(in.String(), text) })
}

// exits waits for the process, and requires that status.
func (p *process) exits(status int) *process {
	p.t.Helper()
	_ = p.cmd.Wait() // The status says it all.
	require.Equal(p.t, status, p.cmd.ProcessState.ExitCode(), "%q\nstdout: %s\nstderr: %s", p.cmd.Args[1:], &p.stdout, &p.stderr)
	return p
}

// run requires that status, and returns stdout.
func (s shell) run(status int, args ...string) string {
	s.t.Helper()
	return s.start(args...).exits(status).stdout.String()
}

func parseURL(t *testing.T, address string) *url.URL {
	t.Helper()
	u, err := url.Parse(address)
	require.NoError(t, err)
	return u
}

// decode requires that the text is exactly one JSON value.
func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &v), text)
	return v
}

func asJSON[T any](s shell, status int, args ...string) T {
	s.t.Helper()
	return decode[T](s.t, s.run(status, append(args, "--json")...))
}

// refused requires that status, and returns the code in the JSON.
func (s shell) refused(status int, args ...string) string {
	s.t.Helper()
	return string(asJSON[rest.Problem](s, status, args...).Code)
}
