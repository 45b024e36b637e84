package holder

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// renewer renews all of this process's leases with one statement.
type renewer struct {
	mu     sync.Mutex
	leases map[string]*renewal
	now    task.Trigger
}

type renewal struct {
	staleAfter time.Duration
	// sent is when its last successful renewal was sent.
	sent time.Time
	// guard is nil while it waits.
	guard *lease.Guard
}

// keep renews l, which was requested at sent, until the returned function is called.
func (k *renewer) keep(l *lease.Lease, sent time.Time) (stop func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	// Repeating an older request renews nothing.
	k.leases[l.ID] = &renewal{staleAfter: l.StaleAfter, sent: sent.Add(-l.Silence())}
	if l.Silence() > l.StaleAfter/10 {
		k.now.Pull()
	}
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.leases, l.ID)
	}
}

// guard returns the guard of a kept lease that is now held.
func (k *renewer) guard(id string) *lease.Guard {
	k.mu.Lock()
	defer k.mu.Unlock()
	l := k.leases[id]
	l.guard = lease.New(l.sent, l.staleAfter)
	return l.guard
}

// Renew records a heartbeat for a remote lease, and returns it. If it no longer
// waits or holds, the error says why.
func (c *Client) Renew(ctx context.Context, id string) (*lease.Lease, error) {
	l, err := c.DB.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	renewed, err := c.DB.Query.Renew(ctx, []string{id})
	if err != nil {
		return nil, err
	}
	if len(renewed) == 0 {
		if l, err = c.DB.Get(ctx, id); err == nil {
			err = l.Err()
		}
		return l, err
	}
	l.HeartbeatAt = l.Now
	return l, nil
}

// AddSession records a remote holder's session, which it may use only once this has succeeded.
func (c *Client) AddSession(ctx context.Context, id string, s lease.Session) error {
	if err := lockengine.CheckName("session id", s.ID); err != nil {
		return err
	}
	if !slices.Contains(c.Settings().Logins, s.Identity) {
		return lockengine.Errorf(lockengine.Invalid,
			"the server cannot log in as %.60q on the node %.200q, so it could never close this session", s.User, s.Node)
	}
	return c.DB.AddSession(ctx, id, s)
}

func (c *Client) renewAll() (every time.Duration, err error) {
	k := &c.renewer
	every = c.Timing().Heartbeat
	k.mu.Lock()
	leases := maps.Clone(k.leases)
	k.mu.Unlock()
	if len(leases) == 0 {
		return every, nil
	}
	for _, r := range leases {
		every = min(every, r.staleAfter/2) // It may be older than the timing.
	}
	ctx, cancel := context.WithTimeout(c.Tasks, max(every, time.Second))
	defer cancel()
	sent := time.Now()
	renewed, err := c.DB.Query.Renew(ctx, slices.Collect(maps.Keys(leases)))
	if err != nil {
		return every, err
	}
	k.mu.Lock()
	maps.DeleteFunc(leases, func(id string, _ *renewal) bool { return k.leases[id] == nil }) // They have left meanwhile.
	for _, id := range renewed {
		if leases[id] == nil {
			continue
		}
		r := leases[id]
		if r.sent = sent; r.guard != nil {
			r.guard.Renewed(sent)
		}
		delete(leases, id)
	}
	k.mu.Unlock()
	c.watchers.wake("", slices.Collect(maps.Keys(leases))...)
	return every, nil
}
func (c *Client) startRenewing() {
	c.renewer.leases, c.renewer.now = make(map[string]*renewal), task.NewTrigger()
	c.Tasks.Go(func() {
		failing := false
		for pause := time.Duration(0); c.renewer.now.Wait(c.Tasks, pause); {
			began := time.Now()
			every, err := c.renewAll()
			if pause = every - time.Since(began); err != nil {
				// Try often, so that little of stale_after is lost on either side of an outage.
				pause = min(every/5, time.Second)
			}
			if err != nil && !failing && c.Tasks.Err() == nil {
				c.Log.Warn("cannot renew leases", zap.Error(err))
			}
			failing = err != nil
		}
	})
}
