package auth

import (
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
)

// rememberFor is how long an unused secret still skips the queue.
const rememberFor = 10 * time.Minute

// throttle keeps strangers from using up the connections that renewals need.
// What it remembers decides only who queues, never who is let in.
type throttle struct {
	unknown *semaphore.Weighted

	mu sync.Mutex
	// valid has the secrets that were accepted when last checked, and when that was.
	valid map[[sha256.Size]byte]time.Time
	swept time.Time
}

func newThrottle(connections int) *throttle {
	return &throttle{unknown: semaphore.NewWeighted(max(1, int64(connections)/6)), valid: make(map[[sha256.Size]byte]time.Time)}
}

// throttled runs lookUp, which checks a secret that anyone could have sent. Unless
// that secret was valid the last time, it queues for one of a few connections.
// None is refused, so a holder can still renew at a server that has never seen its token.
func (d *Directory) throttled(ctx context.Context, secret string, lookUp func() (access.Principal, error)) (access.Principal, error) {
	t, hash := d.throttle, sha256.Sum256([]byte(secret))
	if !t.knows(hash) {
		if err := t.unknown.Acquire(ctx, 1); err != nil {
			return access.Principal{}, lockengine.Errorf(lockengine.Unavailable, "the server could not check the token or sign-in in time; try again")
		}
		defer t.unknown.Release(1)
	}
	p, err := lookUp()
	// An outage says nothing about the secret.
	if err == nil || errors.Is(err, lockengine.Unauthenticated) {
		t.record(hash, p.Email != "")
	}
	return p, err
}

func (t *throttle) knows(hash [sha256.Size]byte) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, known := t.valid[hash]
	return known
}

func (t *throttle) record(hash [sha256.Size]byte, valid bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if delete(t.valid, hash); valid {
		t.valid[hash] = now
	}
	if now.Sub(t.swept) > rememberFor {
		t.swept = now
		maps.DeleteFunc(t.valid, func(_ [sha256.Size]byte, used time.Time) bool { return now.Sub(used) > rememberFor })
	}
}
