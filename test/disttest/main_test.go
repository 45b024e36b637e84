package disttest

import (
	"bytes"
	"io"
	"net/http"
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

	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

const checkout = "../.."

// command returns a command that runs in an empty folder, and is given no service but those in vars.
func command(t *testing.T, vars []string, name string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Dir = t.TempDir()
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "DATABASE_URL=") || strings.HasPrefix(v, "CLICKHOUSE_URL=") || strings.HasPrefix(v, "TEMPORAL_")
	}), vars...)
	return cmd
}

func tablelock(t *testing.T, vars []string, args ...string) *exec.Cmd {
	t.Helper()
	return command(t, vars, teststack.Binary(t), args...)
}

// output runs a command that must succeed, and returns its stdout.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s\n%s", cmd, out, &stderr)
	return string(out)
}

// process is a command in the background. The test's end kills it.
type process struct {
	*exec.Cmd
	logPath string
	ended   chan struct{}
}

func background(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{Cmd: cmd, logPath: filepath.Join(t.TempDir(), "log"), ended: make(chan struct{})}
	log, err := os.Create(p.logPath)
	require.NoError(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // ProcessState has the result
		close(p.ended)
	}()
	t.Cleanup(func() {
		if p.running() {
			p.end(t, syscall.SIGKILL)
		}
		if t.Failed() {
			t.Logf("%s:\n%s", cmd, p.log(t))
		}
	})
	return p
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

func (p *process) log(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile(p.logPath)
	require.NoError(t, err)
	return string(data)
}

// await waits for a line of output. It allows for installs, which Eventually's limit does not.
func (p *process) await(t *testing.T, text string) {
	t.Helper()
	deadline := time.Now().Add(10 * time.Minute)
	for {
		running := p.running()
		if strings.Contains(p.log(t), text) {
			return
		}
		require.True(t, running && time.Now().Before(deadline), "it never printed %q", text)
		time.Sleep(100 * time.Millisecond)
	}
}

// end signals the process, and waits until neither it nor anything that it started is left.
func (p *process) end(t *testing.T, signal syscall.Signal) (status int) {
	t.Helper()
	family := p.descendants(t)
	require.NoError(t, p.Process.Signal(signal))
	teststack.Eventually(t, "every process has gone", func() bool {
		return !p.running() && !slices.ContainsFunc(processes(t), func(live entry) bool {
			return slices.ContainsFunc(family, func(e entry) bool { return e.pid == live.pid })
		})
	})
	return p.ProcessState.ExitCode()
}

type entry struct {
	pid, parent int
	args        string
}

func processes(t *testing.T) []entry {
	t.Helper()
	var live []entry
	for line := range strings.Lines(output(t, exec.Command("ps", "-A", "-o", "pid=,ppid=,state=,args="))) {
		fields := strings.Fields(line)
		pid, err := strconv.Atoi(fields[0])
		require.NoError(t, err)
		parent, err := strconv.Atoi(fields[1])
		require.NoError(t, err)
		if zombie := fields[2][0] == 'Z'; !zombie {
			live = append(live, entry{pid, parent, strings.Join(fields[3:], " ")})
		}
	}
	return live
}

func (p *process) descendants(t *testing.T) []entry {
	t.Helper()
	all, family := processes(t), []entry{{pid: p.Process.Pid}}
	for i := 0; i < len(family); i++ {
		for _, e := range all {
			if e.parent == family[i].pid {
				family = append(family, e)
			}
		}
	}
	return family[1:]
}

// child returns the id of the descendant whose command line has that text, or 0.
func (p *process) child(t *testing.T, text string) int {
	t.Helper()
	for _, e := range p.descendants(t) {
		if strings.Contains(e.args, text) {
			return e.pid
		}
	}
	return 0
}

// fetch GETs an address, or POSTs body to it, and returns the answer.
func fetch(t *testing.T, address, body string) string {
	t.Helper()
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	req, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(body))
	require.NoError(t, err)
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, resp.StatusCode, "%s", answer)
	return strings.TrimSpace(string(answer))
}
