package run

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// terminal does for the command what a shell does for a job. The command has a
// process group of its own, so that all of it can be stopped, and only one group
// at a time may read the terminal and get its Ctrl-C and Ctrl-Z.
type terminal struct {
	// fd is the controlling terminal, or -1 if there is none.
	fd int
	// wanted means that the command gets the terminal whenever this process has
	// it. In a pipeline that waits until the command tries to use it, because a
	// pager beside this process may need it too.
	wanted bool
	// lent is set while the command has the terminal, and everLent from then on.
	lent, everLent bool
	// forwarded is set while a stop that this process passed on takes effect.
	forwarded bool
	modes     *term.State
}

func openTerminal() *terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return &terminal{fd: -1}
	}
	return &terminal{fd: fd, wanted: term.IsTerminal(0) && term.IsTerminal(1)}
}

func (t *terminal) inForeground() bool {
	group, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	return err == nil && group == syscall.Getpgrp()
}

// processGroup returns how to start the command.
func (t *terminal) processGroup() *syscall.SysProcAttr {
	if !t.wanted || !t.inForeground() {
		return &syscall.SysProcAttr{Setpgid: true}
	}
	t.lend()
	return &syscall.SysProcAttr{Foreground: true, Ctty: t.fd}
}

func (t *terminal) lend() {
	if !t.everLent {
		t.modes, _ = term.GetState(t.fd)
	}
	t.lent, t.everLent = true, true
}

// started lets this process write to the terminal, and take it back, from the
// background. Done any earlier, the command would inherit the setting.
func (t *terminal) started() { signal.Ignore(syscall.SIGTTOU) }

// catchStops sends Ctrl-Z to signals, for as long as the command is not the one to get it.
func (t *terminal) catchStops(signals chan<- os.Signal) {
	if t.fd >= 0 {
		signal.Notify(signals, syscall.SIGTSTP)
	}
}

// takeBack ends the loan. A command that was killed had no chance to undo raw
// mode, so then the modes are reset.
func (t *terminal) takeBack(killed bool) {
	if !t.lent {
		return
	}
	t.lent = false
	// Both fail only if the terminal has gone.
	_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, syscall.Getpgrp())
	if killed && t.modes != nil {
		_ = term.Restore(t.fd, t.modes)
	}
}

// suspend passes on a Ctrl-Z that reached this process's group.
func (t *terminal) suspend(c *child) {
	t.forwarded = true
	c.signalGroup(syscall.SIGTSTP)
}

// childStopped stops this process too, so that its shell gets the prompt back,
// unless the command only stopped for want of a terminal that it can have.
func (t *terminal) childStopped(c *child, sig syscall.Signal, warn func()) {
	if t.fd < 0 {
		return
	}
	needsTerminal := sig == syscall.SIGTTIN || sig == syscall.SIGTTOU
	t.wanted = t.wanted || needsTerminal
	switch {
	case needsTerminal && t.inForeground(), sig == syscall.SIGTSTP && !underJobControl():
		t.resume(c)
	case underJobControl():
		t.takeBack(false)
		warn()
		if t.forwarded {
			stopSelf(os.Getpid())
		} else {
			stopSelf(0) // The script or pipeline around this process missed the Ctrl-Z.
		}
	}
}

func (t *terminal) resume(c *child) {
	t.forwarded = false
	if t.wanted && t.inForeground() {
		t.lend()
		_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, c.pid)
	}
	c.signalGroup(syscall.SIGCONT)
}

// underJobControl reports whether a shell could continue this process. Under
// "ssh -t" or "docker run -it" none could.
func underJobControl() bool {
	session, err := unix.Getsid(0)
	return err == nil && session != syscall.Getpgrp()
}

// stopSelf stops this process, given its id, or its group, given 0.
func stopSelf(target int) {
	if underJobControl() {
		_ = syscall.Kill(target, syscall.SIGSTOP)
	}
}

// interruptCaller ends this process by SIGINT after a Ctrl-C. A shell shows the
// same status 130, but only this makes it leave its loop or script.
func (t *terminal) interruptCaller() {
	session, _ := unix.Getsid(0)
	if !term.IsTerminal(0) || !t.inForeground() || session == os.Getpid() {
		return
	}
	target := os.Getpid()
	if t.everLent {
		target = 0 // Only the command's group saw the key.
	}
	signal.Reset(syscall.SIGINT)
	_ = syscall.Kill(target, syscall.SIGINT)
	time.Sleep(time.Second) // Another thread takes the signal.
}
