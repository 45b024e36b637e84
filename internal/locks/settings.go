package locks

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

// refreshSettings reads the server's settings or, in a server, shares them.
func (m *Manager) refreshSettings(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*callTimeout)
	defer cancel()
	shared, err := m.store.Settings(ctx)
	if err != nil {
		return err
	}
	if shared == nil {
		shared = &store.Settings{Timing: config.Default().Timing, Fence: config.FenceSession}
	}
	if m.config != nil {
		return m.shareSettings(ctx, *shared)
	}
	m.warehouse.SetCluster(shared.Cluster)
	if shared.Cluster != "" {
		_ = m.discover(ctx) // A replica that cannot be reached now is tried again at the next refresh.
	}
	m.settings.Store(shared)
	return nil
}

// shareSettings keeps what was known of ClickHouse while it cannot be asked.
func (m *Manager) shareSettings(ctx context.Context, s store.Settings) error {
	s.Timing, s.Fence, s.Cluster, s.Version = m.config.Timing, m.config.ClickHouse.Fence, m.config.ClickHouse.Cluster, m.process.Version
	s.AwaitsReplicas = s.Cluster != ""
	m.warehouse.SetCluster(s.Cluster)
	if err := m.discover(ctx); err != nil && ctx.Err() == nil {
		m.log.Warn("cannot reach all of ClickHouse", zap.Error(err))
	}
	if login, err := m.warehouse.Login(ctx); err == nil {
		s.Node, s.Logins = login.Node, m.warehouse.Identities()
		slices.SortFunc(s.Logins, func(a, b clickhouse.Identity) int {
			return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.User, b.User))
		})
	}
	m.settings.Store(&s)
	if err := m.store.NameReplicas(ctx, m.warehouse.Replicas()); err != nil {
		return err
	}
	return m.store.ShareSettings(ctx, s)
}

// discovery says when ClickHouse's nodes and users have to be looked for again.
type discovery struct {
	// current is set while the last search was complete, and no holder has met an unknown node since.
	current  atomic.Bool
	activity store.Activity
	wanted   nudge
}

// discover leaves an idle ClickHouse alone, so that a service which sleeps when idle can do so.
func (m *Manager) discover(ctx context.Context) error {
	d := &m.discovery
	if used := m.inUse(ctx, &d.activity); d.current.Swap(true) && !used {
		return nil
	}
	err := m.warehouse.Discover(ctx)
	// A worker can do without, and may lack the grants for good.
	if err != nil && m.config != nil {
		d.current.Store(false)
	}
	return err
}

// inUse reports whether any lease has been live since the call that left seen.
func (m *Manager) inUse(ctx context.Context, seen *store.Activity) bool {
	now, err := m.store.Activity(ctx)
	if err != nil {
		return false
	}
	ended := !now.LastEnd.Equal(seen.LastEnd)
	*seen = now
	return now.Live || ended
}

// discoverOnDemand lets a server notice that an idle ClickHouse has moved to another host.
func (m *Manager) discoverOnDemand() {
	m.discovery.wanted = newNudge()
	m.store.Subscribe(store.DiscoverChannel, func(node string) {
		if node != "" {
			m.discovery.current.Store(false)
			m.discovery.wanted.send()
		}
	})
}

func (m *Manager) followSettings() {
	changed := newNudge()
	m.store.Subscribe(store.SettingsChannel, func(string) { changed.send() })
	m.background(func() {
		for sleep(m.ctx, m.Timing().Heartbeat, changed) {
			// The settings last read stay in force, and renewals report an outage.
			before := m.Timing()
			if m.refreshSettings(m.ctx) == nil && m.Timing() != before {
				m.keeper.now.send()
			}
		}
	})
}

// fenceFor says how a holder that writes as that identity can be fenced.
func (m *Manager) fenceFor(ctx context.Context, writer clickhouse.Identity) (string, error) {
	s := m.settings.Load()
	switch {
	case s.Node != "" && s.Cluster == "" && writer.Node != s.Node:
		_ = m.store.Exec(ctx, `SELECT pg_notify($1, left($2, 1000))`, store.DiscoverChannel, store.Storable(writer.Node)) // The next try sends it again.
		return "", lockengine.Errorf(lockengine.Unavailable,
			"this holder would write to the ClickHouse node %s, but tablelock watches only %s and could not tell when it has finished; "+
				"give both the same CLICKHOUSE_URL host, or set clickhouse.cluster", writer.Node, s.Node)
	case s.Fence == config.FenceSession && (s.Node == "" || slices.Contains(s.Logins, writer)):
		return config.FenceSession, nil
	}
	return config.FenceClient, nil
}

// ownFence is fenceFor this process's account.
func (m *Manager) ownFence(ctx context.Context) (string, error) {
	login, err := m.warehouse.Login(ctx)
	if err != nil {
		return "", err
	}
	if fence, err := m.fenceFor(ctx, login.Identity); err == nil {
		return fence, nil
	}
	// ClickHouse may have moved to another host since this process last asked.
	if login, err = m.warehouse.Identify(ctx); err != nil {
		return "", err
	}
	return m.fenceFor(ctx, login.Identity)
}
