// Package locks carries a lease from its request to its release, and recovers
// those whose holders fail. It keeps nothing that matters in memory, so any
// process can continue what another began. It does no authorization.
package locks

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/sdk/client"
	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/buildinfo"
	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

// Options says where the services are.
type Options struct {
	DatabaseURL, ClickHouseURL string
	// Temporal must use the default data converter. The caller closes it.
	Temporal client.Client
	Logger   *zap.Logger
	// Name and Role describe this process to operators. Name defaults to host:pid.
	Name, Role string
	// Config makes this process a server: it shares the configuration's timing and
	// fence with the others, and must run Supervise. Without it the process takes
	// them from the server.
	Config *config.Config
}

// Manager is one process's access to the locks. It is safe for concurrent use.
type Manager struct {
	store     *store.Store
	warehouse *clickhouse.Warehouse
	temporal  client.Client
	log       *zap.Logger
	process   store.Process
	config    *config.Config
	settings  atomic.Pointer[store.Settings]

	// ctx ends at Close, which waits for everything started with background.
	ctx     context.Context
	cancel  context.CancelFunc
	closing sync.RWMutex
	tasks   sync.WaitGroup

	sender    sender
	watchers  watchers
	keeper    keeper
	drainer   drainer
	looks     looks
	untold    nudge
	returns   returns
	discovery discovery
	// breaking is held while merges are stopped for an abort.
	breaking sync.Mutex
}

// Open connects to PostgreSQL. ClickHouse and Temporal may be down: requests
// then wait or fail, and say why.
func Open(ctx context.Context, opts Options) (*Manager, error) {
	warehouse, err := openWarehouse(opts)
	if err != nil {
		return nil, err
	}
	db, err := store.Open(ctx, opts.DatabaseURL)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	m := &Manager{
		store: db, warehouse: warehouse, temporal: opts.Temporal, log: cmp.Or(opts.Logger, zap.NewNop()), config: opts.Config,
		process: store.Process{
			Name: cmp.Or(opts.Name, fmt.Sprintf("%s:%d", host, os.Getpid())), Role: cmp.Or(opts.Role, "worker"), Version: buildinfo.Version(),
		},
	}
	m.ctx, m.cancel = context.WithCancel(context.WithoutCancel(ctx))
	m.untold = newNudge()
	m.initLooks()
	m.initSender()
	if err := m.refreshSettings(ctx); err != nil {
		m.Close()
		return nil, err
	}
	m.startWatching()
	m.startRenewing()
	m.startDraining()
	if m.config == nil {
		m.followSettings()
	} else {
		m.discoverOnDemand()
	}
	return m, nil
}

func openWarehouse(opts Options) (*clickhouse.Warehouse, error) {
	if opts.ClickHouseURL == "" {
		return nil, lockengine.Errorf(lockengine.Invalid, "no ClickHouse address is set; set CLICKHOUSE_URL")
	}
	own, err := clickhouse.ParseAccount(opts.ClickHouseURL)
	if err != nil {
		return nil, err
	}
	var writers []*clickhouse.Account
	if opts.Config != nil {
		for i, address := range opts.Config.ClickHouse.Writers {
			writer, err := clickhouse.ParseAccount(address)
			if err != nil {
				return nil, fmt.Errorf("clickhouse.writers, entry %d: %w", i+1, err)
			}
			writers = append(writers, writer)
		}
	}
	return clickhouse.NewWarehouse(own, writers), nil
}

// Close stops the background work. Leases still held are left to go stale.
func (m *Manager) Close() {
	m.sender.settle(time.Second)
	m.closing.Lock()
	m.cancel()
	m.closing.Unlock()
	m.tasks.Wait()
	m.store.Close()
	m.warehouse.Account().Close()
}

// Store returns the manager's store.
func (m *Manager) Store() *store.Store { return m.store }

// Warehouse returns the ClickHouse that the manager watches.
func (m *Manager) Warehouse() *clickhouse.Warehouse { return m.warehouse }

// ClickHouse returns the process's own ClickHouse account.
func (m *Manager) ClickHouse() *clickhouse.Account { return m.warehouse.Account() }

// Timing returns the timing now in force.
func (m *Manager) Timing() config.Timing { return m.settings.Load().Timing }

// Get returns a lease, live or ended.
func (m *Manager) Get(ctx context.Context, id string) (*store.Lease, error) {
	return m.store.Get(ctx, id)
}

// background runs fn in a goroutine that Close waits for, unless Close has begun.
func (m *Manager) background(fn func()) (started bool) {
	m.closing.RLock()
	defer m.closing.RUnlock()
	if m.ctx.Err() != nil {
		return false
	}
	m.tasks.Go(fn)
	return true
}

// callTimeout bounds one call to a service that may hang instead of failing.
const callTimeout = 10 * time.Second

// nudge wakes a loop. Nudges that arrive while it is busy count as one.
type nudge chan struct{}

func newNudge() nudge { return make(nudge, 1) }

func (n nudge) send() {
	select {
	case n <- struct{}{}:
	default:
	}
}

// sleep waits for d or a nudge, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration, early nudge) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	case <-early:
	}
	return ctx.Err() == nil
}

// logOf returns a logger whose lines carry the lease, its job and its table.
func (m *Manager) logOf(l *store.Lease) *zap.Logger {
	table := ""
	if len(l.Resources) > 0 {
		table = l.Resources[0].Line().String()
	}
	return m.log.WithLazy(zap.String("lease", l.ID), zap.String("job", l.Job), zap.String("step", l.Step), zap.String("table", table))
}
