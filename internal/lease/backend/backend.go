// Package backend connects one process to PostgreSQL, ClickHouse and Temporal, and
// keeps the settings that the server shares. It holds nothing that matters in
// memory, so any process can continue what another began.
package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"go.temporal.io/sdk/client"
	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/buildinfo"
	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// CallTimeout bounds one call to a service that may hang instead of failing.
const CallTimeout = 10 * time.Second

// ErrClosed ends a wait that the backend's Close cut short.
var ErrClosed = lockengine.Errorf(lockengine.Unavailable, "this tablelock process is shutting down")

// Options says where the services are.
type Options struct {
	DatabaseURL, ClickHouseURL string
	// Temporal must use the default data converter. The caller closes it.
	Temporal client.Client
	Logger   *zap.Logger
	// Name and Role describe this process to operators. Name defaults to host:pid.
	Name, Role string
}

// Backend is one process's connections. It is safe for concurrent use.
type Backend struct {
	DB        *postgres.DB
	Warehouse *inspect.Warehouse
	Temporal  client.Client
	Log       *zap.Logger
	Process   lease.Process
	// Tasks ends at Close.
	Tasks *task.Group

	Links                 Shared[inspect.Links]
	Mutations, Statements Shared[inspect.Findings]

	signals   *signaller
	unlinked  unlinked
	settings  atomic.Pointer[lease.Settings]
	discovery discovery
}

// Open connects to PostgreSQL. ClickHouse and Temporal may be down: requests then wait
// or fail, and say why. writers are further ClickHouse addresses whose sessions can be closed.
// The caller must set the settings before use.
func Open(ctx context.Context, opts Options, writers ...string) (*Backend, error) {
	warehouse, err := openWarehouse(opts.ClickHouseURL, writers)
	if err != nil {
		return nil, err
	}
	db, err := postgres.Open(ctx, opts.DatabaseURL)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	b := &Backend{
		DB: db, Warehouse: warehouse, Temporal: opts.Temporal, Log: cmp.Or(opts.Logger, zap.NewNop()), Tasks: task.NewGroup(ctx),
		Process: lease.Process{Name: cmp.Or(opts.Name, fmt.Sprintf("%s:%d", host, os.Getpid())), Role: cmp.Or(opts.Role, "worker"), Version: buildinfo.Version()},
	}
	b.Links.tasks, b.Mutations.tasks, b.Statements.tasks = b.Tasks, b.Tasks, b.Tasks
	b.Links.query, b.Mutations.query, b.Statements.query = b.findLinks, warehouse.Mutations, warehouse.Check
	b.signals = newSignaller(b)
	db.OnOutgoing = b.signals.send
	return b, nil
}

func openWarehouse(address string, writers []string) (*inspect.Warehouse, error) {
	if address == "" {
		return nil, lockengine.Errorf(lockengine.Invalid, "no ClickHouse address is set; set CLICKHOUSE_URL")
	}
	own, err := clickhouse.ParseAccount(address)
	if err != nil {
		return nil, err
	}
	accounts := make([]*clickhouse.Account, len(writers))
	for i, writer := range writers {
		if accounts[i], err = clickhouse.ParseAccount(writer); err != nil {
			return nil, fmt.Errorf("clickhouse.writers, entry %d: %w", i+1, err)
		}
	}
	return inspect.NewWarehouse(own, accounts), nil
}

// Close stops the background work. Leases still held are left to go stale.
func (b *Backend) Close() {
	b.signals.flush(time.Second)
	b.Tasks.Close()
	b.DB.Close()
	b.ClickHouse().Close()
}

// ClickHouse returns the process's own ClickHouse account.
func (b *Backend) ClickHouse() *clickhouse.Account { return b.Warehouse.Account() }

// LogOf returns a logger whose lines carry the lease, its job and its table.
func (b *Backend) LogOf(l *lease.Lease) *zap.Logger {
	table := ""
	if len(l.Resources) > 0 {
		table = l.Resources[0].Queue().String()
	}
	return b.Log.WithLazy(zap.String("lease", l.ID), zap.String("job", l.Job), zap.String("step", l.Step), zap.String("table", table))
}

// WithoutGone leaves out of a check the replicas that were declared gone. If they cannot be read, none counts as gone.
func (b *Backend) WithoutGone(ctx context.Context, found inspect.Findings) inspect.Findings {
	if !found.OfCluster() {
		return found
	}
	replicas, _ := b.DB.Replicas(ctx)
	return found.Without(replicas.Gone)
}

// BlindSpot says what a check could not see of the tables, or nil.
func (b *Backend) BlindSpot(ctx context.Context, tables []lockengine.Table, found inspect.Findings) error {
	if spots := b.WithoutGone(ctx, found).BlindSpots(tables); len(spots) > 0 {
		return errors.New(spots[0].Message)
	}
	return nil
}
