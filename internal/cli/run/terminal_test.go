package run_test

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/test/kit/teststack"
)

const ctrlC, ctrlZ = "\x03", "\x1a"

// console is a program on a pseudo-terminal. The terminal echoes what is typed,
// so the tests wait for text that only a running command can put together.
type console struct {
	t    *testing.T
	file *os.File

	mu     sync.Mutex
	screen []byte
	seen   int
}

func (b *bench) console(program string, args ...string) *console {
	b.t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Env = b.with("PS1=prompt>", "TERM=dumb", "HISTFILE=", "LC_ALL=C").vars
	file, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 50, Cols: 500})
	require.NoError(b.t, err)
	c := &console{t: b.t, file: file}
	go func() { _, _ = io.Copy(c, file) }()
	b.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		_ = file.Close()
		if b.t.Failed() {
			b.t.Log(c.text())
		}
	})
	return c
}

func (b *bench) bash() *console {
	return b.console("bash", "--norc", "--noprofile", "-i").shows("prompt>")
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.screen = append(c.screen, p...)
	return len(p), nil
}

func (c *console) text() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return string(c.screen)
}

func (c *console) types(keys string) *console {
	c.t.Helper()
	_, err := c.file.WriteString(keys)
	require.NoError(c.t, err)
	return c
}

// shows waits for text after whatever was last waited for.
func (c *console) shows(text string) *console {
	c.t.Helper()
	teststack.Eventually(c.t, text+" on the terminal", func() bool {
		at := strings.Index(c.text()[c.seen:], text)
		if at >= 0 {
			c.seen += at + len(text)
		}
		return at >= 0
	})
	return c
}

// reader prints "up 2", and then each line that it reads in upper case.
const reader = `tablelock run --table t -- sh -c 'echo up $((1+1)); while read line; do echo "$line" | tr a-z A-Z; done'`

func TestTheCommandCanUseTheTerminalAndBeSuspended(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	for _, line := range []string{reader, reader + " | cat"} {
		c := b.bash().types(line + "\n").shows("up 2").types("one\n").shows("ONE")
		c.types(ctrlZ).shows("suspended").shows("Stopped").shows("prompt>")
		c.types("fg\n").shows("tablelock run").types("two\n").shows("TWO")
		c.types(ctrlC).shows("prompt>").types("echo status ${PIPESTATUS[0]}\n").shows("status 130")
		assert.Empty(t, b.locks().Holders)
	}
}

func TestAPipelinesOtherCommandsKeepTheTerminal(t *testing.T) {
	t.Parallel()
	c := newBench(t).bash().types(`tablelock run --table t -- sh -c 'echo up; exec sleep 600' | sh -c 'read up; echo $up 2; head -1 /dev/tty | tr a-z A-Z; cat'` + "\n")
	c.shows("up 2").types("one\n").shows("ONE")
	c.types(ctrlZ).shows("Stopped").shows("prompt>").types("kill %1; wait; echo ended $((1+1))\n").shows("ended 2")
}

func TestCtrlCEndsTheScriptAroundTheWrapper(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	c := b.with("READER=" + reader).bash().types(`bash -c "$READER; echo went on \$((1+1))"` + "\n")
	c.shows("up 2").types(ctrlC).shows("prompt>")
	assert.NotContains(t, c.text(), "went on 2")
}

func TestCtrlZDoesNotHangWhereNoShellCouldResume(t *testing.T) {
	t.Parallel()
	newBench(t).console("sh", "-c", "exec "+reader).shows("up 2").types(ctrlZ).shows("^Z").types("one\n").shows("ONE")
}

func TestAnAbortedCommandLeavesTheTerminalUsable(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	c := b.console("sh", "-c", `before=$(stty -g); tablelock run --table t -- sh -c 'stty raw -echo; echo up; sleep 600'
		echo status $?; [ "$(stty -g)" = "$before" ] && echo restored; head -1 | tr a-z A-Z`).shows("up")
	b.abort(b.locks().Holders[0].ID, "")
	c.shows("status 79").shows("restored").types("one\n").shows("ONE")
}
