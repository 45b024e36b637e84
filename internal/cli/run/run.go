// Package run runs a command under a lease that a tablelock server grants.
//
// It takes over the process's signals and children, so a process runs it once.
package run

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/remote"
	"github.com/tablelock/tablelock/internal/proxy/gateway"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// defaultGrace and shortestGrace bound the time between TERM and KILL.
	defaultGrace  = 10 * time.Second
	shortestGrace = 2 * time.Second
)

// Options describes one run.
type Options struct {
	Client  *rest.Client
	Request rest.AcquireRequest
	Command Command
	// ClickHouse is where the gateway leads. Without it there is no gateway.
	ClickHouse *Upstream
	// GatewayAnyUser admits other users of the machine who know the password.
	GatewayAnyUser bool
	// Strict makes the gateway refuse a write that the locks do not cover.
	Strict bool
	// KillAfter is the time between TERM and KILL. Nil fits it to the lease.
	KillAfter *time.Duration
	// ReleaseWait is how long to stay for the locks to pass on.
	ReleaseWait time.Duration
	// Say prints one line of progress.
	Say func(format string, args ...any)
}

// Run waits for the locks, runs the command once, and releases them. It returns
// the status that a shell would give the command, or 128 plus the signal that
// ended the wait. The error says why the command did not run or was stopped.
func Run(ctx context.Context, opts Options) (status int, err error) {
	r := &run{Options: opts, lease: &remote.Lease{Client: opts.Client, Say: opts.Say}, signals: catchSignals(), terminal: openTerminal()}
	if ctx.Err() != nil {
		return exit{signal: syscall.SIGINT}.status(), nil //nolint:nilerr // An interrupt has a status, not an error.
	}
	// From here on signals are read one by one, and most are the command's.
	end, err := r.execute(context.WithoutCancel(ctx))
	if err == nil && end.signal == syscall.SIGINT {
		r.terminal.interruptCaller()
	}
	return end.status(), err
}

type run struct {
	Options
	lease    *remote.Lease
	signals  chan os.Signal
	terminal *terminal
	login    clickhouse.Login
	gateway  *gateway.Gateway
}

func (r *run) execute(ctx context.Context) (exit, error) {
	var err error
	if sig := r.interruptibly(ctx, func(ctx context.Context) { err = r.acquire(ctx) }); sig != 0 {
		r.lease.Withdraw(ctx, "interrupted while waiting")
		return exit{signal: sig}, nil
	}
	if err != nil {
		// The request may have been granted unseen, and would keep others waiting until a takeover.
		if r.lease.ID != "" || remote.IsOutage(err) {
			r.lease.Withdraw(ctx, clipped(err))
		}
		return exit{}, err
	}
	stopRenewing := r.lease.KeepAlive(ctx)
	end, err := r.work(ctx)
	// Releasing tells the server that this process can write no more, so the fence shuts first.
	r.lease.Guard.Stop(lockengine.Errorf(lockengine.LeaseLost, "the command has ended, and its lease with it"))
	stopRenewing()
	if r.gateway != nil {
		r.gateway.Close()
	}
	outcome := rest.ReleaseRequest{Outcome: rest.ReleaseRequestOutcomeFailed}
	switch {
	case err != nil:
		outcome.Error = clipped(err)
		if remote.IsLoss(err) {
			outcome.Outcome = rest.ReleaseRequestOutcomeLost
		}
	case end.status() == 0:
		outcome.Outcome = rest.ReleaseRequestOutcomeSucceeded
	case end.asked:
		outcome = rest.ReleaseRequest{Outcome: rest.ReleaseRequestOutcomeCancelled, Error: end.String()}
	default:
		outcome.Error = end.String()
	}
	r.interruptibly(ctx, func(ctx context.Context) {
		if lost := r.lease.Release(ctx, outcome, r.ReleaseWait); err == nil {
			err = lost
		}
	})
	return end, err
}

// clipped is a message that the server will not refuse as too long.
func clipped(err error) string { return fmt.Sprintf("%.1000s", err) }

func (r *run) acquire(ctx context.Context) (err error) {
	if r.ClickHouse != nil {
		if r.login, err = r.ClickHouse.identify(ctx); err != nil {
			return err
		}
		r.Request.Clickhouse = &rest.Identity{Node: r.login.Node, User: r.login.User}
	}
	err = r.lease.Acquire(ctx, r.Request)
	if r.Request.Parent != "" && r.lease.ID == "" && (remote.IsLoss(err) || errors.Is(err, lockengine.NotFound)) {
		return fmt.Errorf("cannot nest in the lease in %s: %w", LeaseVar, err)
	}
	return err
}

// work runs the command, and returns when the lease is no longer needed.
func (r *run) work(ctx context.Context) (end exit, err error) {
	if r.ClickHouse != nil {
		opts := session.FenceOptions{
			Account: r.ClickHouse.account, Login: r.login, Lease: r.lease.ID, Guard: r.lease.Guard,
			RecordEffects: r.lease.RecordEffects, Deleted: r.lease.AskDeleted,
		}
		if r.lease.Fence == rest.FenceSession {
			opts.Record = r.lease.Record
		}
		fence := session.NewFence(opts)
		fence.Inherit(lease.Effects{Deleted: r.lease.Deleted})
		coverage := gateway.Coverage{
			Account: r.ClickHouse.account, Strict: r.Strict, Warn: r.Say,
			Held: sync.OnceValue(func() []lockengine.Resource { return r.heldResources(ctx) }),
		}
		if r.gateway, err = gateway.Start(gateway.Options{Fence: fence, AnyUser: r.GatewayAnyUser, Coverage: coverage}); err != nil {
			return exit{}, err
		}
	}
	dog, err := startWatchdog(r.grace())
	if err != nil {
		r.Say("the command will outlive tablelock if tablelock is killed: %v", err)
	}
	defer dog.dismiss()
	env := r.environment()
	if err := r.lease.Guard.Err(); err != nil {
		return exit{}, err
	}
	child, err := r.Command.start(env, r.terminal)
	if err != nil {
		return exit{}, err
	}
	dog.watch(child)
	r.terminal.catchStops(r.signals)
	if end = r.supervise(child); end.status() == 0 && r.lease.Guard.Err() == nil {
		end = r.drain(ctx)
	}
	if err = r.lease.Guard.Err(); err != nil || end.status() != 0 {
		child.stop(r.grace())
	}
	r.terminal.takeBack(err != nil || end.signal != 0)
	return end, err
}

// heldResources includes those of the runs around this one, as far as they can be read.
func (r *run) heldResources(ctx context.Context) []lockengine.Resource {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	held := slices.Clone(r.lease.Resources)
	for outer := r.lease.Parent; outer != ""; {
		resp, err := r.Client.GetLeaseWithResponse(ctx, outer)
		if err != nil {
			break
		}
		held, outer = append(held, resp.JSON200.Resources...), resp.JSON200.Parent
	}
	return held
}

// supervise passes signals on until the command ends or the lease is lost.
func (r *run) supervise(child *child) exit {
	asked := false
	for {
		select {
		case <-child.ended:
			end := child.exit
			end.asked = asked || end.signal == syscall.SIGINT
			return end
		case <-r.lease.Guard.Context().Done():
			return exit{}
		case sig := <-child.stopped:
			r.terminal.childStopped(child, sig, func() {
				r.Say("suspended; the lease is lost unless you resume within %s", time.Until(r.lease.StaleAt()).Truncate(time.Second))
			})
		case caught := <-r.signals:
			switch sig := caught.(syscall.Signal); sig {
			case syscall.SIGCONT:
				// A command whose lease ran out meanwhile wakes only to be stopped.
				if r.lease.Guard.Err() == nil {
					r.terminal.resume(child)
				}
			case syscall.SIGTSTP:
				r.terminal.suspend(child)
			case syscall.SIGWINCH:
				child.signalGroup(sig)
			case syscall.SIGUSR1, syscall.SIGUSR2:
				// These would kill the command's children, which do not expect them.
				_ = syscall.Kill(child.pid, sig)
			default:
				asked = true
				child.signalGroup(sig)
				child.signalGroup(syscall.SIGCONT)
			}
		}
	}
}

// drain lets requests that outlive a successful command finish, so that an
// upload in the background is not cut in half.
func (r *run) drain(ctx context.Context) exit {
	if r.gateway == nil {
		return exit{}
	}
	r.terminal.takeBack(false)
	notice := time.AfterFunc(time.Second, func() {
		r.Say("the command has ended; waiting for its requests to ClickHouse (%d)", r.gateway.InFlight())
	})
	defer notice.Stop()
	sig := r.interruptibly(ctx, r.gateway.Drain)
	return exit{signal: sig, asked: sig != 0}
}

// grace is the time between TERM and KILL. By default it ends before the lease
// turns stale, since a command that bypasses the gateway can write until then.
func (r *run) grace() time.Duration {
	if r.KillAfter != nil {
		return *r.KillAfter
	}
	return min(defaultGrace, max(shortestGrace, time.Until(r.lease.StaleAt())))
}

// catchSignals leaves alone what the caller ignores, as under nohup, so that
// the command inherits that.
func catchSignals() chan os.Signal {
	signals := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{
		syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH, syscall.SIGCONT,
	} {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	// A closed stderr must not end a holder.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return signals
}

// interruptibly runs f, and cancels it on a signal that asks this process to
// end. It returns that signal, or 0.
func (r *run) interruptibly(ctx context.Context, f func(context.Context)) syscall.Signal {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	done := make(chan struct{})
	go func() {
		defer close(done)
		f(ctx)
	}()
	for {
		select {
		case <-done:
			return 0
		case caught := <-r.signals:
			switch sig := caught.(syscall.Signal); sig {
			case syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT:
				cancel(errors.New(sig.String()))
				<-done
				return sig
			case syscall.SIGTSTP:
				stopSelf(os.Getpid())
			}
		}
	}
}
