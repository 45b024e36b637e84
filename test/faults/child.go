package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/tablelock/tablelock/internal/cli"
	"github.com/tablelock/tablelock/internal/task"
)

// roleVar turns a run of the current binary into a server, a proxy, a worker or `tablelock run`.
const roleVar = "TABLELOCK_FAULTS_ROLE"

type role struct {
	Name string
	// Config and Listen are a server's file and address.
	Config, Listen string
	// Proxy makes it a proxy, with Config.
	Proxy bool
	// Command is the job of a process that is `tablelock run`.
	Command *job
	// FirstID begins a range of visit ids that no other process has.
	FirstID uint64
}

// RunChild does a server's or a worker's work and exits, if this process was
// started as one. Call it first in main or TestMain.
func RunChild() {
	text, ok := os.LookupEnv(roleVar)
	if !ok {
		return
	}
	var r role
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		panic(err)
	}
	if r.Command != nil {
		os.Exit(r.command())
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	start := r.work
	if r.Config != "" {
		start = r.serve
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin) // It ends when the harness has gone, however it went.
			os.Exit(0)
		}()
	}
	// A worker's start fails while a service is down, and an orchestrator would try again.
	for err := start(ctx); err != nil && task.Sleep(ctx, 500*time.Millisecond); err = start(ctx) {
		fmt.Fprintln(os.Stderr, "starting again after:", err)
	}
	stop()
	os.Exit(0)
}

func (r role) serve(context.Context) error {
	command := []string{"serve", "--listen", r.Listen}
	if r.Proxy {
		command = []string{"proxy"}
	}
	if status := cli.Main(append(command, "--config", r.Config, "--log-format", "text")); status != 0 {
		return fmt.Errorf("exit status %d", status)
	}
	return nil
}
