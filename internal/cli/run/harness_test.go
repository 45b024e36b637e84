package run_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

// bench runs the built binary against a server, with a table named t.
type bench struct {
	*servertest.Server
	t      *testing.T
	client *rest.Client
	vars   []string
}

func newBench(t *testing.T) *bench {
	t.Helper()
	return benchOn(t, teststack.New(t), servertest.Config())
}

// quickTakeover is as short as a loaded machine allows.
func quickTakeover() config.Config {
	cfg := servertest.Config()
	cfg.Timing.Heartbeat, cfg.Timing.StaleAfter, cfg.Timing.TakeoverAfter = 500*time.Millisecond, 6*time.Second, 7*time.Second
	return cfg
}

func benchOn(t *testing.T, env *teststack.Env, cfg config.Config) *bench {
	t.Helper()
	binary := teststack.Binary(t)
	s := servertest.StartOn(t, env, cfg)
	env.Exec(t, "CREATE TABLE t (n UInt64) ENGINE = MergeTree ORDER BY n")
	return &bench{Server: s, t: t, client: s.Client(t, s.AdminToken), vars: slices.Concat(os.Environ(), s.Vars(s.AdminToken),
		[]string{"PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH"), "TABLELOCK_LEASE=", "no_proxy=*"})}
}

// with returns a bench whose commands get these variables too.
func (b *bench) with(vars ...string) *bench {
	c := *b
	c.vars = slices.Concat(b.vars, vars)
	return &c
}

// in returns the bench for a subtest.
func (b *bench) in(t *testing.T) *bench {
	c := *b
	c.t = t
	return &c
}

// process is a running "tablelock run". Its output goes to files, so that
// waiting for it does not wait for what its command leaves behind.
type process struct {
	*bench
	cmd   *exec.Cmd
	stdin io.WriteCloser
	dir   string
	ended chan struct{}
}

// start runs a command under the flags, which are split at spaces. It stays for
// its release, so that on a slow machine too the locks are free once it has ended.
func (b *bench) start(flags string, command ...string) *process {
	b.t.Helper()
	p := &process{bench: b, dir: b.t.TempDir(), ended: make(chan struct{})}
	p.cmd = exec.Command(teststack.Binary(b.t), slices.Concat([]string{"run", "--release-wait=80s"}, strings.Fields(flags), []string{"--"}, command)...)
	create := func(name string) *os.File {
		f, err := os.Create(filepath.Join(p.dir, name))
		require.NoError(b.t, err)
		b.t.Cleanup(func() { _ = f.Close() })
		return f
	}
	// A session of its own keeps it from the terminal of whoever runs the tests.
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = b.vars, create("out"), create("err"), &syscall.SysProcAttr{Setsid: true}
	var err error
	p.stdin, err = p.cmd.StdinPipe()
	require.NoError(b.t, err)
	require.NoError(b.t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.ended)
	}()
	b.t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		<-p.ended
		if b.t.Failed() {
			b.t.Logf("run %s\nstdout:\n%s\nstderr:\n%s", flags, p.stdout(), p.stderr())
		}
	})
	return p
}

// sh runs a script, in which "sql STATEMENT" goes through the gateway.
func (b *bench) sh(flags, script string) *process {
	b.t.Helper()
	return b.start(flags, "sh", "-c", `sql() { curl -sS --fail-with-body "$TABLELOCK_CLICKHOUSE_URL" --data-binary "$1"; }; `+script)
}

// hold returns a holder that has printed its variables, and ends when it reads a line.
func (b *bench) hold(flags string) *process {
	b.t.Helper()
	return b.sh(flags, "env | grep ^TABLELOCK_; echo ready; read line").printed("ready")
}

func (p *process) read(name string) string {
	data, err := os.ReadFile(filepath.Join(p.dir, name))
	require.NoError(p.t, err)
	return string(data)
}

func (p *process) stdout() string { return p.read("out") }
func (p *process) stderr() string { return p.read("err") }

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

func (p *process) await(file, text string) *process {
	p.t.Helper()
	teststack.Eventually(p.t, fmt.Sprintf("%q on std%s", text, file), func() bool {
		running := p.running()
		found := strings.Contains(p.read(file), text)
		require.True(p.t, found || running, "it ended without %q", text)
		return found
	})
	return p
}

func (p *process) printed(text string) *process { p.t.Helper(); return p.await("out", text) }
func (p *process) said(text string) *process    { p.t.Helper(); return p.await("err", text) }

// value returns what the command printed as name=value.
func (p *process) value(name string) string {
	p.t.Helper()
	_, after, _ := strings.Cut("\n"+p.printed(name+"=").stdout(), "\n"+name+"=")
	value, _, _ := strings.Cut(after, "\n")
	return value
}

func (p *process) number(name string) int {
	p.t.Helper()
	n, err := strconv.Atoi(p.value(name))
	require.NoError(p.t, err)
	return n
}

func (p *process) proceed() *process {
	p.t.Helper()
	_, err := io.WriteString(p.stdin, "go\n")
	require.NoError(p.t, err)
	return p
}

func (p *process) signal(sig syscall.Signal) *process {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(sig))
	return p
}

func (p *process) exits(status int) *process {
	p.t.Helper()
	teststack.Eventually(p.t, "tablelock ends", func() bool { return !p.running() })
	require.Equal(p.t, status, p.cmd.ProcessState.ExitCode())
	return p
}

func (p *process) lease() *rest.Lease {
	p.t.Helper()
	resp, err := p.client.GetLeaseWithResponse(p.t.Context(), p.value("TABLELOCK_LEASE"))
	require.NoError(p.t, err)
	return resp.JSON200
}

// resources lists the lease's resources as "mode name", without the test's database.
func (p *process) resources() []string {
	p.t.Helper()
	var all []string
	for _, r := range p.lease().Resources {
		all = append(all, string(r.Mode)+" "+strings.ReplaceAll(r.String(), p.Env.Database+".", ""))
	}
	return all
}

func (b *bench) locks() *rest.LockList {
	b.t.Helper()
	resp, err := b.client.ListLocksWithResponse(b.t.Context(), &rest.ListLocksParams{})
	require.NoError(b.t, err)
	return resp.JSON200
}

func (b *bench) abort(lease, reason string) {
	b.t.Helper()
	resp, err := b.client.AbortHolderWithResponse(b.t.Context(), lease, rest.ActionRequest{Reason: reason})
	require.NoError(b.t, err)
	require.Equal(b.t, rest.ReleasedOutcomeReleased, resp.JSON200.Outcome)
}

func (b *bench) rows() int { return int(b.Env.Count(b.t, "SELECT count() FROM t")) }

// statements counts the running statements of the test's database whose text has the marker.
func (b *bench) statements(marker string) int {
	return int(b.Env.Count(b.t, `SELECT count() FROM system.processes
		WHERE current_database = currentDatabase() AND startsWith(query_id, 'tablelock-') AND position(query, ?) > 0`, marker))
}

// stateOf returns the first letter of a process's state, which is Z or nothing once it has ended.
func stateOf(pid int) string {
	out, _ := exec.Command("ps", "-o", "stat=", "-p", strconv.Itoa(pid)).Output()
	return fmt.Sprintf("%.1s", strings.TrimSpace(string(out)))
}

func awaitEnd(t *testing.T, pid int) {
	t.Helper()
	require.NotEmpty(t, stateOf(os.Getpid()), "ps is needed")
	teststack.Eventually(t, "the process ends", func() bool { return strings.Trim(stateOf(pid), "Z") == "" })
}
