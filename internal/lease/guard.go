package lease

import (
	"context"
	"sync"
	"time"

	"github.com/tablelock/tablelock/lockengine"
)

// Guard is a holder's own judgement of whether it may still write. Once it has
// said no, it never says yes again.
type Guard struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	lifetime time.Duration

	mu      sync.Mutex
	renewed time.Time
	timer   *time.Timer
}

// New returns a guard for a lease whose last successful renewal was sent at
// sent. Counting from the sending, not the answer, keeps the holder's deadline
// ahead of the server's however slow the network is. The margin covers a
// holder's clock that runs slow.
func New(sent time.Time, staleAfter time.Duration) *Guard {
	g := &Guard{lifetime: staleAfter - staleAfter/20, renewed: sent}
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	g.mu.Lock()
	defer g.mu.Unlock()
	g.timer = time.AfterFunc(g.left(), g.expire)
	return g
}

// Renewed records a successful renewal that was sent at sent.
func (g *Guard) Renewed(sent time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if sent.After(g.renewed) && g.ctx.Err() == nil {
		g.renewed = sent
		g.timer.Reset(g.left())
	}
}

// Stop ends the lease for this process, with that cause. The first cause stays.
func (g *Guard) Stop(cause error) {
	g.cancel(cause)
	g.timer.Stop()
}

// Context ends when the holder must stop. Its cause says why.
func (g *Guard) Context() context.Context { return g.ctx }

// Err returns why the holder must stop, or nil. It reads the clock itself,
// because a process that has just thawed may get here before the timer fires.
func (g *Guard) Err() error {
	g.expire()
	return context.Cause(g.ctx)
}

func (g *Guard) expire() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.left() <= 0 {
		g.cancel(lockengine.Errorf(lockengine.LeaseLost,
			"the lease was lost: it could not be renewed for %s, so its work was stopped", g.lifetime.Round(time.Millisecond)))
	}
}

// left trusts whichever clock says less: the monotonic one stands still while a
// machine is suspended.
func (g *Guard) left() time.Duration {
	now := time.Now()
	return g.lifetime - max(now.Sub(g.renewed), now.Round(0).Sub(g.renewed.Round(0)))
}
