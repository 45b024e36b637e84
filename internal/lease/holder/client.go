// Package holder takes a lease from its request to its release, for whoever does
// the work: it requests, waits, makes the last checks, renews, and stops. It does no authorization.
package holder

import (
	"context"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/release"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/task"
)

// Client is one process's access to the locks. It is safe for concurrent use.
type Client struct {
	*backend.Backend
	Releaser *release.Releaser

	watchers watchers
	renewer  renewer
}

// New returns a client on a backend whose settings are set. Closing either closes both.
func New(b *backend.Backend, releaser *release.Releaser) *Client {
	c := &Client{Backend: b, Releaser: releaser}
	c.startWatching()
	c.startRenewing()
	return c
}

// Open returns a worker's client, which takes its timing and fence from the server.
// writers are as for backend.Open.
func Open(ctx context.Context, opts backend.Options, writers ...string) (*Client, error) {
	b, err := backend.Open(ctx, opts, writers...)
	if err != nil {
		return nil, err
	}
	if err := readSettings(ctx, b); err != nil {
		b.Close()
		return nil, err
	}
	c, changed := New(b, release.ForWorker(b)), task.NewTrigger()
	b.DB.Subscribe(postgres.SettingsChannel, func(string) { changed.Pull() })
	b.Tasks.Go(func() {
		for changed.Wait(b.Tasks, b.Timing().Heartbeat) {
			// The settings last read stay in force, and renewals report an outage.
			if before := b.Timing(); readSettings(b.Tasks, b) == nil && b.Timing() != before {
				c.renewer.now.Pull()
			}
		}
	})
	return c, nil
}

func readSettings(ctx context.Context, b *backend.Backend) error {
	ctx, cancel := context.WithTimeout(ctx, 3*backend.CallTimeout)
	defer cancel()
	s, err := b.StoredSettings(ctx)
	if err != nil {
		return err
	}
	if b.Warehouse.SetCluster(s.Cluster); s.Cluster != "" {
		_ = b.Discover(ctx) // A worker can do without, and may lack the grants for good.
	}
	b.SetSettings(s)
	return nil
}

// Get returns a lease, live or ended.
func (c *Client) Get(ctx context.Context, id string) (*lease.Lease, error) {
	return c.DB.Get(ctx, id)
}
