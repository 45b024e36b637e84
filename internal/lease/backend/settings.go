package backend

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

// Settings returns those now in force.
func (b *Backend) Settings() *lease.Settings { return b.settings.Load() }

// SetSettings puts settings in force in this process.
func (b *Backend) SetSettings(s lease.Settings) { b.settings.Store(&s) }

// Timing returns the timing now in force.
func (b *Backend) Timing() config.Timing { return b.Settings().Timing }

// StoredSettings returns what a server shared last, or the defaults if none has run yet.
func (b *Backend) StoredSettings(ctx context.Context) (lease.Settings, error) {
	s, err := b.DB.Query.Settings(ctx)
	if errors.Is(err, lockengine.NotFound) {
		return lease.Settings{Timing: config.Default().Timing, Fence: config.FenceSession}, nil
	}
	return s, err
}

// discovery says when ClickHouse's nodes and users have to be searched for again.
type discovery struct {
	current atomic.Bool
	usage   Usage
}

// Discover finds the nodes and users whose sessions this process can close. It leaves
// an idle ClickHouse alone, so that a service which sleeps when idle can do so.
func (b *Backend) Discover(ctx context.Context) error {
	if used := b.discovery.usage.SinceLastCall(ctx, b.DB); b.discovery.current.Swap(true) && !used {
		return nil
	}
	return b.Warehouse.Discover(ctx)
}

// Rediscover makes the next Discover search even if ClickHouse is idle.
func (b *Backend) Rediscover() { b.discovery.current.Store(false) }

// Usage tells a periodic chore whether anyone uses tablelock.
type Usage struct{ lastEnd time.Time }

// SinceLastCall reports whether any lease has been live since the call before.
func (u *Usage) SinceLastCall(ctx context.Context, db *postgres.DB) bool {
	now, err := db.Query.Activity(ctx)
	if err != nil {
		return false
	}
	ended := !now.LastEnd.Equal(u.lastEnd)
	u.lastEnd = now.LastEnd
	return now.Live || ended
}
