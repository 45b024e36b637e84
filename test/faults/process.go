package faults

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// process is a server, a worker or a proxy, through all its lives.
type process struct {
	rig   *rig
	role  role
	links links
	env   []string
	life  atomic.Pointer[life]
	// server is the one that a worker's commands and changes go to.
	server *process
	// entrance is where a proxy listens.
	entrance entrance
	// ends is set if it may end by itself.
	ends bool
}

// life is one run of a process.
type life struct {
	*os.Process
	// over closes when it has ended and all its news is in the journal.
	over      chan struct{}
	status    int
	dismissed atomic.Bool

	mu    sync.Mutex
	stdin io.Writer
}

// idsPerLife is more than the visits that one life can make.
const idsPerLife = 1_000_000

// start does not wait for the process to be ready. Orders queue up until it is.
func (p *process) start() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	r := p.role
	r.FirstID = p.rig.lives.Add(1) * idsPerLife
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	name := r.Name
	if r.Command != nil {
		name = "commands"
	}
	log, err := os.OpenFile(filepath.Join(p.rig.dir, name+".log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = slices.Concat(p.env, []string{roleVar + "=" + string(text)}), log
	// If the harness dies, the system ends the frozen members of a group that it orphans.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	l := &life{over: make(chan struct{})}
	if l.stdin, err = cmd.StdinPipe(); err != nil {
		return err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	l.Process = cmd.Process
	p.life.Store(l)
	go func() {
		defer close(l.over)
		p.rig.journal.read(stdout)
		err := cmd.Wait()
		if l.status = cmd.ProcessState.ExitCode(); !l.dismissed.Load() && !p.ends {
			p.rig.fail(fmt.Errorf("%s ended by itself (%w); see %s", r.Name, err, log.Name()))
		}
	}()
	return nil
}

// signal fails only for a process that has ended, which is reported where that is seen.
func (p *process) signal(s syscall.Signal) { _ = p.life.Load().Signal(s) }

func (p *process) freeze() { p.signal(syscall.SIGSTOP) }
func (p *process) thaw()   { p.signal(syscall.SIGCONT) }
func (p *process) kill()   { p.end(syscall.SIGKILL) }

// end sends a signal and waits. As an orchestrator would, it kills a process that lingers.
func (p *process) end(s syscall.Signal) {
	l := p.life.Load()
	if l == nil {
		return
	}
	l.dismissed.Store(true)
	p.signal(s)
	defer time.AfterFunc(30*time.Second, func() { _ = l.Kill() }).Stop()
	<-l.over
}

// send is lost on a life that has ended.
func (l *life) send(o order) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = json.NewEncoder(l.stdin).Encode(o)
}
