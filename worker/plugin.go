// Package worker is tablelock's Temporal plugin.
//
//	plugin, err := worker.NewPlugin(ctx, worker.Config{})
//	if err != nil { … }
//	defer plugin.Close()
//	w := sdkworker.New(temporalClient, "etl", sdkworker.Options{Plugins: []sdkworker.Plugin{plugin}})
//
// The worker's activities can then call activities.Hold, and its workflows workflows.Hold.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"

	"github.com/google/uuid"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	sdk "go.temporal.io/sdk/worker"
	"go.uber.org/zap"
	"go.uber.org/zap/exp/zapslog"

	"github.com/tablelock/tablelock/activities"
	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/lease/recovery"
	"github.com/tablelock/tablelock/internal/temporal/lockworker"
	"github.com/tablelock/tablelock/internal/temporal/plugin"
	"github.com/tablelock/tablelock/lockengine"
)

// Config says where the services are. The zero value reads them from the
// environment, as the server does.
type Config struct {
	// DatabaseURL is the server's PostgreSQL. It defaults to $DATABASE_URL.
	DatabaseURL string
	// ClickHouseURL is the HTTP address, user and default database of this worker's
	// statements. It defaults to $CLICKHOUSE_URL.
	ClickHouseURL string
	// Temporal is how to reach the server's namespace. It defaults to Temporal's
	// standard variables. Its converters, interceptors and plugins are not used:
	// the server must be able to read what the plugin sends.
	Temporal *client.Options
	// Name and Role describe this process in the Locks view. They default to host:pid and "worker".
	Name, Role string
	// Logger defaults to none.
	Logger *zap.Logger

	// Standalone runs the lock workflows, takeover and deadlock detection in this
	// process, for a deployment without `tablelock serve`. Do not set it beside a
	// server, whose schema changes this process could not run.
	Standalone bool
	// ConfigFile is the tablelock.yaml of a standalone plugin. Others get their
	// timing and fence from the server.
	ConfigFile string
}

// Plugin goes into the Plugins of any number of Temporal workers.
type Plugin struct {
	sdk.Plugin
	locks *holder.Client
	// stops undo NewPlugin, last first.
	stops []func()
	once  sync.Once
}

// NewPlugin connects to PostgreSQL and prepares its schema. ctx bounds only that.
// Close the plugin after its workers have stopped.
func NewPlugin(ctx context.Context, c Config) (_ *Plugin, err error) {
	options := backend.Options{
		DatabaseURL: cmp.Or(c.DatabaseURL, os.Getenv("DATABASE_URL")), ClickHouseURL: cmp.Or(c.ClickHouseURL, os.Getenv("CLICKHOUSE_URL")),
		Name: c.Name, Role: c.Role, Logger: cmp.Or(c.Logger, zap.NewNop()),
	}
	if c.ConfigFile != "" && !c.Standalone {
		return nil, lockengine.Errorf(lockengine.Invalid, "ConfigFile is read only with Standalone; otherwise the server's configuration applies")
	}
	temporal, err := connect(c.Temporal, options.Logger)
	if err != nil {
		return nil, err
	}
	options.Temporal = temporal
	p := &Plugin{stops: []func(){temporal.Close}}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	if c.Standalone {
		err = p.serve(ctx, options, c.ConfigFile)
	} else if p.locks, err = holder.Open(ctx, options); err == nil {
		p.stops = append(p.stops, p.locks.Close)
	}
	if err == nil {
		err = p.locks.ClickHouse().CheckDirect(ctx)
	}
	if err != nil {
		return nil, err
	}
	p.Plugin = &plugin.Plugin{Locks: p.locks}
	return p, nil
}

func connect(given *client.Options, logger *zap.Logger) (client.Client, error) {
	options, err := lockworker.ClientOptions(given)
	if err != nil {
		return nil, err
	}
	options.Logger = log.NewStructuredLogger(slog.New(zapslog.NewHandler(logger.Core())))
	return client.NewLazyClient(options)
}

// serve does a server's part for locks in this process.
func (p *Plugin) serve(ctx context.Context, options backend.Options, configFile string) (err error) {
	cfg := config.Default()
	if configFile != "" {
		if cfg, err = config.Load(configFile); err != nil {
			return err
		}
	}
	supervisor, err := recovery.Open(ctx, options, cfg)
	if err != nil {
		return err
	}
	p.locks, p.stops = supervisor.Client, append(p.stops, supervisor.Close)
	// ClickHouse may also be down for now, which is no reason not to start.
	if err := p.locks.ClickHouse().CheckVersion(ctx); errors.Is(err, clickhouse.ErrTooOld) {
		return lockengine.Errorf(lockengine.Invalid, "%v", err)
	}
	w := lockworker.New(options.Temporal, p.locks, func(err error) { options.Logger.Error("the lock worker has stopped for good", zap.Error(err)) })
	if err := w.Start(); err != nil {
		return fmt.Errorf("starting the lock worker: %w", err)
	}
	p.stops = append(p.stops, w.Stop, supervisor.Start())
	return nil
}

// Hold is activities.Hold for Go code that is not a Temporal activity. job names
// the program to operators.
func (p *Plugin) Hold(ctx context.Context, job string, request lockengine.Request, work func(ctx context.Context, lease *activities.Lease) error) error {
	req := holder.Request{Request: request, Who: lockengine.Who{Job: job}, JobID: uuid.NewString()}
	if outer := plugin.HoldingOf(ctx); outer != nil && outer.Job == job {
		req.JobID = outer.JobID
	}
	return plugin.HoldDirectly(ctx, p.locks, req, nil, func(ctx context.Context, _ *holder.Holding) error {
		lease, err := activities.LeaseFrom(ctx)
		if err != nil {
			return err
		}
		return work(ctx, lease)
	})
}

// Close disconnects. A lease that is still held is left to go stale.
func (p *Plugin) Close() {
	p.once.Do(func() {
		for _, stop := range slices.Backward(p.stops) {
			stop()
		}
	})
}
