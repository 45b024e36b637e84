// Package task runs background work: goroutines that end with their owner,
// periodic chores, and retries.
package task

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"

	"github.com/tablelock/tablelock/lockengine"
)

// Sleep waits for d, or until ctx ends. It reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool { return Trigger(nil).Wait(ctx, d) }

// Trigger wakes a loop early. Pulls that arrive while the loop is busy count as one.
type Trigger chan struct{}

// NewTrigger returns a trigger that has not been pulled.
func NewTrigger() Trigger { return make(Trigger, 1) }

// Pull never blocks.
func (t Trigger) Pull() {
	select {
	case t <- struct{}{}:
	default:
	}
}

// Wait is Sleep that also ends when the trigger is pulled.
func (t Trigger) Wait(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	case <-t:
	}
	return ctx.Err() == nil
}

// Group is a context for goroutines. Close ends it, and waits for them.
type Group struct {
	context.Context
	cancel  context.CancelFunc
	closing sync.RWMutex
	running sync.WaitGroup
}

// NewGroup returns a group that has the values of ctx, and outlives it.
func NewGroup(ctx context.Context) *Group {
	g := new(Group)
	g.Context, g.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return g
}

// Go runs f in a goroutine, unless Close has begun.
func (g *Group) Go(f func()) (started bool) {
	g.closing.RLock()
	defer g.closing.RUnlock()
	if g.Err() != nil {
		return false
	}
	g.running.Go(f)
	return true
}

// Close may be called again.
func (g *Group) Close() {
	g.closing.Lock()
	g.cancel()
	g.closing.Unlock()
	g.running.Wait()
}

// Chore is work that a server repeats.
type Chore struct {
	// Name completes "cannot …" in the log.
	Name  string
	Every time.Duration
	// Early may be nil.
	Early Trigger
	Run   func(context.Context) error
}

// Repeat runs each chore in a goroutine until the group closes. It logs when one starts and stops failing.
func (g *Group) Repeat(log *zap.Logger, chores ...Chore) {
	for _, c := range chores {
		g.Go(func() {
			for failing := false; g.Err() == nil; c.Early.Wait(g, c.Every) {
				ctx, cancel := context.WithTimeout(g, time.Minute)
				err := c.Run(ctx)
				cancel()
				switch {
				case g.Err() != nil:
				case err != nil && !failing:
					log.Warn("cannot "+c.Name, zap.Error(err))
				case err == nil && failing:
					log.Info("can " + c.Name + " again")
				}
				failing = err != nil
			}
		})
	}
}

// Retry calls f until it succeeds, again refuses its error, or ctx ends. It returns f's last error.
func Retry(ctx context.Context, pause time.Duration, again func(error) bool, f func() error) (err error) {
	_, _ = backoff.Retry(ctx, func() (struct{}, error) { // Its own error would hide f's once ctx has ended.
		if err = f(); err != nil && !again(err) {
			return struct{}{}, backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(pause)), backoff.WithMaxElapsedTime(0))
	return err
}

// ThroughOutage retries f while its error has the code unavailable.
func ThroughOutage(ctx context.Context, f func() error) error {
	return Retry(ctx, 250*time.Millisecond, func(err error) bool { return errors.Is(err, lockengine.Unavailable) }, f)
}
