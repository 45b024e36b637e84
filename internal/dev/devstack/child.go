package devstack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// taskVar turns a run of the current binary into one of this package's children.
const taskVar = "TABLELOCK_DEVSTACK_TASK"

// assignment is the work of a child. Exactly one field is set.
type assignment struct {
	// Guard runs a program and ends it when the parent goes.
	Guard *program `json:"guard,omitempty"`
	// Engine runs the embedded ClickHouse.
	Engine *engine `json:"engine,omitempty"`
	// Remove deletes a folder once the parent and its services have gone.
	Remove string `json:"remove,omitempty"`
	// Retract deletes a file as soon as the parent has gone.
	Retract string `json:"retract,omitempty"`
}

// program is a command line to run under a guard.
type program struct {
	Args []string `json:"args"`
	Dir  string   `json:"dir"`
	Env  []string `json:"-"`
	// Task, if set, runs the current binary in place of Args.
	Task *assignment `json:"task,omitempty"`
	// Owner, if set, is the user to run as.
	Owner *owner `json:"owner,omitempty"`
	// Crash ends the program at once, with whatever it started.
	Crash syscall.Signal `json:"crash"`
}

// crashGrace is how long a program has to obey its crash signal.
const crashGrace = 5 * time.Second

// The task runs in init because the main goroutine is still on the main thread
// there, which ClickHouse and the parent-death signal both rely on, and because
// no main function has to know about it.
func init() {
	text, ok := os.LookupEnv(taskVar)
	if !ok {
		return
	}
	if err := runTask(text); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runTask(text string) error {
	var t assignment
	if err := errors.Join(json.Unmarshal([]byte(text), &t), os.Unsetenv(taskVar)); err != nil {
		return fmt.Errorf("%s: %w", taskVar, err)
	}
	switch {
	case t.Guard != nil:
		return guard(*t.Guard)
	case t.Engine != nil:
		return t.Engine.run()
	}
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return err
	}
	if t.Retract != "" {
		return os.RemoveAll(t.Retract)
	}
	return removeWhenFree(t.Remove)
}

func (t assignment) command(env []string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	// The name that ps shows.
	cmd.Args[0] = "tablelock-guard"
	if t.Engine != nil {
		cmd.Args = []string{"tablelock-clickhouse", t.Engine.Dir}
	}
	cmd.Env = slices.Concat(env, []string{taskVar + "=" + string(text)})
	return cmd, nil
}

// guard runs p. Each byte on stdin is a signal to pass on. The end of stdin
// means that the parent has gone, which the system reports even after kill -9.
func guard(p program) error {
	const inheritedLock = 3
	syscall.CloseOnExec(inheritedLock)
	var cmd *exec.Cmd
	var err error
	if p.Task == nil {
		cmd = exec.Command(p.Args[0], p.Args[1:]...)
	} else if cmd, err = p.Task.command(os.Environ()); err != nil {
		return err
	}
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.Dir, os.Stdout, os.Stderr
	if cmd.SysProcAttr, err = p.attributes(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	// Sending fails only when the program has already ended.
	send := func(signal syscall.Signal) { _ = syscall.Kill(-cmd.Process.Pid, signal) }
	go func() {
		for b := make([]byte, 1); ; {
			if _, err := os.Stdin.Read(b); err != nil {
				break
			}
			send(syscall.Signal(b[0]))
		}
		send(p.Crash)
		send(syscall.SIGCONT)
		time.Sleep(crashGrace)
		send(syscall.SIGKILL)
	}()
	return cmd.Wait()
}

func removeWhenFree(dir string) error {
	held, err := lock(context.Background(), filepath.Join(dir, lockFile), func() {})
	if err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(dir), held.Close())
}

// child is the parent's end of a task.
type child struct {
	stdin io.WriteCloser
	done  chan struct{}
	err   error // set before done closes
}

// startChild starts t. Its output goes to log, and it keeps held open; either may be nil.
func startChild(t assignment, env []string, log, held *os.File) (*child, error) {
	cmd, err := t.command(env)
	if err != nil {
		return nil, err
	}
	if log != nil {
		cmd.Stdout, cmd.Stderr = log, log
	}
	if held != nil {
		cmd.ExtraFiles = []*os.File{held}
	}
	// A session of its own keeps Ctrl-C, and a kill of the parent's group, from the child.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	c := &child{done: make(chan struct{})}
	if c.stdin, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		c.err = cmd.Wait()
		close(c.done)
	}()
	return c, nil
}

func (c *child) signal(signal syscall.Signal) error {
	_, err := c.stdin.Write([]byte{byte(signal)})
	return err
}

// abandon acts as if this process had died, and waits for the child.
func (c *child) abandon() error {
	_ = c.stdin.Close() // already closed if the child has ended
	<-c.done
	return c.err
}

// start runs p under a guard, appending its output to the file at logPath.
func (p program) start(logPath string, held *os.File) (*child, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if p.Env == nil {
		p.Env = os.Environ()
	}
	if p.Crash == 0 {
		p.Crash = syscall.SIGKILL
	}
	return startChild(assignment{Guard: &p}, p.Env, log, held)
}

// run is start for a program that ends by itself.
func (p program) run(ctx context.Context, logPath string, held *os.File) error {
	c, err := p.start(logPath, held)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		_ = c.abandon() // it was killed, which says nothing new
		return ctx.Err()
	case <-c.done:
	}
	if c.err != nil {
		return fmt.Errorf("%s failed%s", filepath.Base(p.Args[0]), tail(logPath))
	}
	return nil
}
