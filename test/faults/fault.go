package faults

import (
	"cmp"
	"errors"
	"syscall"
	"time"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/task"
)

// fault breaks something, waits, and mends it.
type fault struct {
	name   string
	strike func(*rig, dice) error
}

// track is a series of faults, dealt like a deck of cards so that each comes up.
type track struct {
	faults []fault
	// share is its part of the run's faults. They are spread over the run's
	// grants, so that a slow machine still gets work done between them.
	share float64
	// every paces it by the clock instead.
	every time.Duration
}

var freezeWorker = fault{"freeze a worker past its lease", func(r *rig, d dice) error {
	return r.freeze(r.victim(d), d.between(3000, 4500))
}}

var workerFaults = []fault{
	freezeWorker,
	{"freeze a worker for about its lease", func(r *rig, d dice) error { return r.freeze(r.victim(d), d.between(1200, 2600)) }},
	{"kill a worker", func(r *rig, d dice) error { return r.restart(syscall.SIGKILL, d.between(0, 1000), r.victim(d)) }},
	{"restart a worker", func(r *rig, d dice) error { return r.restart(syscall.SIGTERM, 0, r.victim(d)) }},
	{"cut a worker's connections", func(r *rig, d dice) error { return r.cut(r.victim(d), d) }},
	{"deliver a worker's statements late", func(r *rig, d dice) error {
		// Only ClickHouse can refuse these: they left a holder whose lease was still good.
		p, delay := r.victim(d), d.between(3000, 4500)
		defer p.links.heal()
		err := errors.Join(p.links.clickHouse.delay(delay), p.links.postgres.reset())
		task.Sleep(r.ctx, delay)
		return err
	}},
	{"kill or freeze `tablelock run`", func(r *rig, d dice) error {
		var p *process
		err := r.await("a command to hold", func() bool {
			var name string
			_ = r.postgres.QueryRow(r.ctx, `SELECT job FROM tablelock.leases WHERE state = 'held' AND process->>'role' = 'run' LIMIT 1`).Scan(&name) // None is no error.
			found, _ := r.commands.Load(name)
			p, _ = found.(*process)
			return p != nil
		})
		switch {
		case err != nil:
		case d.percent(50):
			p.signal(syscall.SIGKILL)
		default:
			err = r.freeze(p, d.between(1200, 4500))
		}
		return err
	}},
	{"abort a holder", (*rig).abort},
}

var serviceFaults = []fault{
	{"kill a server", func(r *rig, d dice) error { return r.restart(syscall.SIGKILL, d.between(0, 2000), pick(d, r.servers)) }},
	{"kill every server", func(r *rig, d dice) error { return r.restart(syscall.SIGKILL, d.between(0, 3000), r.servers...) }},
	{"restart a server", func(r *rig, d dice) error { return r.restart(syscall.SIGTERM, 0, pick(d, r.servers)) }},
	{"freeze a server", func(r *rig, d dice) error { return r.freeze(pick(d, r.servers), d.between(1000, 6000)) }},
	{"cut a server's connections", func(r *rig, d dice) error { return r.cut(pick(d, r.servers), d) }},
	{"restart PostgreSQL", func(r *rig, d dice) error { return r.bounce(r.Stack.Postgres, d) }},
	{"restart Temporal", func(r *rig, d dice) error { return r.bounce(r.Stack.Temporal, d) }},
}

var restartClickHouse = fault{"restart ClickHouse", func(r *rig, d dice) error { return r.bounce(r.Stack.ClickHouse[0], d) }}

// victim is usually a worker that has just read and has yet to write, and
// otherwise any worker, whatever it is doing.
func (r *rig) victim(d dice) *process {
	anyone := pick(d, r.workers)
	if d.percent(20) {
		return anyone
	}
	select {
	case name := <-r.journal.exposed:
		return cmp.Or(r.worker(name), anyone)
	case <-time.After(3 * time.Second):
		return anyone
	}
}

func (r *rig) freeze(p *process, lasting time.Duration) error {
	p.freeze()
	defer p.thaw()
	task.Sleep(r.ctx, lasting)
	return nil
}

func (r *rig) restart(s syscall.Signal, down time.Duration, processes ...*process) (err error) {
	for _, p := range processes {
		p.end(s)
	}
	task.Sleep(r.ctx, down)
	for _, p := range processes {
		err = errors.Join(err, p.start())
	}
	return err
}

// cut breaks one or all of a process's links. Losing only the answers leaves it
// unsure of what it has done.
func (r *rig) cut(p *process, d dice) (err error) {
	defer p.links.heal()
	broken := p.links.all()
	if d.percent(70) {
		broken = []link{pick(d, broken)}
	}
	for _, k := range broken {
		if how := pick(d, []string{"reset", "upstream", "downstream"}); how == "reset" {
			err = errors.Join(err, k.reset())
		} else {
			err = errors.Join(err, k.swallow(how))
		}
	}
	task.Sleep(r.ctx, d.between(500, 4000))
	return err
}

// bounce crashes a service, or less often shuts it down, and starts it again.
func (r *rig) bounce(s *devstack.Service, d dice) error {
	stop := s.Kill
	if d.percent(25) {
		stop = s.Stop
	}
	_ = stop() // One that was slow to stop has been killed, which serves as well.
	task.Sleep(r.ctx, d.between(0, 2000))
	return s.Start(r.ctx)
}
