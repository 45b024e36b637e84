package run

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"
)

const shell = "/bin/sh"

// Command is a program that was found, with its arguments.
type Command struct {
	path string
	args []string
}

// StartError says that a command cannot be run.
type StartError struct {
	name  string
	cause error
}

func (e *StartError) Error() string { return fmt.Sprintf("cannot run %q: %v", e.name, e.cause) }

// Status is what a shell exits with: 127 if there is no such command, and otherwise 126.
func (e *StartError) Status() int {
	if errors.Is(e.cause, exec.ErrNotFound) || errors.Is(e.cause, fs.ErrNotExist) {
		return 127
	}
	return 126
}

// startError drops the layers of err that only repeat the name.
func startError(name string, err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return &StartError{name: name, cause: err}
}

// Find looks a command up as a shell does, so that a misspelt one fails before
// it waits for a lock. Its error is a *StartError.
func Find(args []string) (Command, error) {
	path, err := exec.LookPath(args[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return Command{}, startError(args[0], err)
	}
	return Command{path: path, args: args}, nil
}

// Exec replaces this process with the command, for work that needs no lease.
// It returns only a *StartError.
func (c Command) Exec() error {
	return startError(c.args[0], syscall.Exec(c.path, c.args, os.Environ()))
}

// exit is how a command ended.
type exit struct {
	code   int
	signal syscall.Signal
	// asked is set if a person or a scheduler told it to end.
	asked bool
}

func (e exit) status() int {
	if e.signal != 0 {
		return 128 + int(e.signal)
	}
	return e.code
}

func (e exit) String() string {
	if e.signal != 0 {
		return fmt.Sprintf("the command was ended by signal %d (%s)", e.signal, e.signal)
	}
	return fmt.Sprintf("the command exited with status %d", e.code)
}

// child is a running command. It leads a process group of its own.
type child struct {
	pid     int
	stopped chan syscall.Signal
	// ended is closed once exit is set.
	ended chan struct{}
	exit  exit
}

func (c Command) start(env []string, t *terminal) (*child, error) {
	attr := &syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}, Sys: t.processGroup()}
	pid, err := syscall.ForkExec(c.path, c.args, attr)
	if errors.Is(err, syscall.ENOEXEC) {
		// A script without a #! line is the shell's, as for execvp.
		pid, err = syscall.ForkExec(shell, slices.Concat([]string{"sh", c.path}, c.args[1:]), attr)
	}
	t.started()
	if err != nil {
		t.takeBack(false)
		return nil, startError(c.args[0], err)
	}
	started := &child{pid: pid, stopped: make(chan syscall.Signal, 1), ended: make(chan struct{})}
	go started.reap()
	return started, nil
}

// reap waits for every child of this process, since as a container's first
// process it inherits orphans, and their zombies would keep the group alive.
func (c *child) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.ECHILD):
			return
		case pid != c.pid:
		case status.Stopped():
			select {
			case c.stopped <- status.StopSignal():
			default:
			}
		case status.Signaled():
			c.exit.signal = status.Signal()
			close(c.ended)
		default:
			c.exit.code = status.ExitStatus()
			close(c.ended)
		}
	}
}

// signalGroup reports whether anything was left to signal.
func (c *child) signalGroup(sig syscall.Signal) bool { return syscall.Kill(-c.pid, sig) == nil }

// stop ends the whole group: TERM, and KILL for what is left after grace.
func (c *child) stop(grace time.Duration) {
	c.signalGroup(syscall.SIGTERM)
	c.signalGroup(syscall.SIGCONT)
	if !c.goneWithin(grace) {
		c.signalGroup(syscall.SIGKILL)
		c.goneWithin(time.Second)
	}
}

func (c *child) goneWithin(d time.Duration) bool {
	for deadline := time.Now().Add(d); c.signalGroup(0); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// watchdogScript reads a process group, and ends it if its input closes before
// a second line comes.
const watchdogScript = `read -r group || exit
read -r dismissed && exit
kill -TERM "-$group"; kill -CONT "-$group"
left=$1
while [ "$left" -gt 0 ]; do sleep 1; kill -0 "-$group" || exit; left=$((left - 1)); done
kill -KILL "-$group"`

// watchdog ends the command's group if this process is killed. It is a shell in
// a session of its own, so that killing tablelock's group, or everything named
// tablelock, spares it. A nil watchdog does nothing.
type watchdog struct {
	input    *os.File
	watching bool
}

func startWatchdog(grace time.Duration) (*watchdog, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	cmd := exec.Command(shell, "-c", watchdogScript, "watchdog", fmt.Sprintf("%.0f", grace.Seconds()))
	cmd.Stdin, cmd.Dir, cmd.Env = r, "/", []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		_ = w.Close()
		return nil, err
	}
	return &watchdog{input: w}, nil
}

func (d *watchdog) watch(c *child) {
	if d != nil {
		_, err := fmt.Fprintln(d.input, c.pid)
		d.watching = err == nil
	}
}

func (d *watchdog) dismiss() {
	if d == nil {
		return
	}
	if d.watching {
		_, _ = fmt.Fprintln(d.input)
	}
	_ = d.input.Close()
}
