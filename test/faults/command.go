package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"

	"github.com/tablelock/tablelock/internal/cli"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// commandArgument tells the command of `tablelock run` from that process, whose role it inherits.
const commandArgument = "visit"

// runCommand runs a job of one part under `tablelock run`, over a worker's connections.
// As that never reruns its command, the job is tried once.
func (r *rig) runCommand(j job, beside *process, result chan<- lockengine.Code) {
	p := &process{rig: r, role: role{Name: j.ID, Command: &j}, env: slices.Concat(beside.env, beside.server.vars(r.token)), ends: true}
	if err := p.start(); err != nil {
		r.fail(err)
		return
	}
	r.commands.Store(j.ID, p)
	defer r.commands.Delete(j.ID)
	l := p.life.Load()
	select {
	case <-l.over:
		code := lockengine.Code("")
		if l.status != 0 {
			code = lockengine.Code(fmt.Sprint("exit ", l.status))
			task.Sleep(r.ctx, retryPause)
		}
		result <- code
	case <-r.ctx.Done():
		p.kill()
	}
}

// command is `tablelock run`, or the command that it starts.
func (r role) command() (status int) {
	j, p := *r.Command, r.Command.Parts[0]
	if !slices.Contains(os.Args, commandArgument) {
		self, err := os.Executable()
		if err != nil {
			panic(err)
		}
		lock := j.request().Locks[0]
		spec := string(lock.Kind) + ":" + lock.Table
		if lock.Source != "" {
			spec += ":" + lock.Source
		}
		return cli.Main([]string{"run", "--job", j.ID, "--lock", spec, "--", self, commandArgument})
	}
	// It ignores the request to stop, as a careless command would.
	signal.Ignore(syscall.SIGTERM)
	token, tokenErr := strconv.ParseUint(os.Getenv("TABLELOCK_FENCING_TOKEN"), 10, 64)
	fenced, fencedErr := connect(os.Getenv("TABLELOCK_CLICKHOUSE_URL"))
	plain, plainErr := connect(os.Getenv("CLICKHOUSE_URL"))
	err := errors.Join(tokenErr, fencedErr, plainErr)
	if err == nil {
		l := &loader{name: r.Name, plain: plain}
		l.lastID.Store(r.FirstID)
		err = l.visit(context.Background(), grant{lease: os.Getenv("TABLELOCK_LEASE"), token: token, conn: fenced}, j, p)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, j.ID, err)
		return 1
	}
	return 0
}
