// Package server assembles a tablelock server: the API, the page, the lock
// worker, recovery and the proxy. Any number may run at once against the same services.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"go.temporal.io/sdk/client"
	temporallog "go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.uber.org/zap"
	"go.uber.org/zap/exp/zapslog"

	"github.com/tablelock/tablelock/api"
	"github.com/tablelock/tablelock/api/page"
	"github.com/tablelock/tablelock/internal/buildinfo"
	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/recovery"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/proxy"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/internal/server/metrics"
	"github.com/tablelock/tablelock/internal/service"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/internal/temporal/lockworker"
	"github.com/tablelock/tablelock/lockengine"
)

// Options says what to serve, and where the services are.
type Options struct {
	// Config.Listen may have port 0.
	Config                     config.Config
	DatabaseURL, ClickHouseURL string
	Temporal                   client.Options
	// OnlyProxy leaves out everything but the proxy, and so the Server's URL and Service.
	OnlyProxy bool
	// Monitored makes a lone proxy answer the health routes and /metrics at Config.Listen.
	Monitored bool
	// Log may be nil.
	Log *zap.Logger
	// Mounted is for a server inside another program, which serves Handler itself.
	Mounted bool
}

// Server is a running server.
type Server struct {
	// URL is where this machine reaches it, with no final slash.
	URL      string
	Service  *service.Service
	Temporal client.Client
	// Proxy is nil unless it is configured.
	Proxy *proxy.Proxy

	log        *zap.Logger
	clickHouse *clickhouse.Account
	front      *front
	db         *postgres.DB
	metrics    *prometheus.Registry
	started    chan struct{}
	starting   sync.WaitGroup
	// stops undo the start, last first.
	stops   []func()
	closing sync.Once
	// serving ends as the shutdown begins.
	serving     context.Context
	stopServing context.CancelFunc
	// life ends only when a part of the server fails, with that cause.
	life context.Context
	fail context.CancelCauseFunc
}

// Start returns once the API answers, which takes PostgreSQL, and answers the
// health routes while it waits. Temporal and ClickHouse may come later. A service
// that refuses its settings fails the start or, if it comes later, the server.
// ctx bounds only the start: the server runs until Close.
func Start(ctx context.Context, opts Options) (*Server, error) {
	s := &Server{log: cmp.Or(opts.Log, zap.NewNop()), metrics: metrics.NewRegistry(), started: make(chan struct{})}
	s.life, s.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	s.serving, s.stopServing = context.WithCancel(s.life)
	if err := s.start(ctx, opts); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.log.Info("serving", zap.String("url", s.URL), zap.String("version", buildinfo.Version()))
	return s, nil
}

func (s *Server) start(ctx context.Context, opts Options) (err error) {
	if err := s.makeClients(opts); err != nil {
		return err
	}
	// A second server started by mistake must fail before it shares its timing with the first.
	if !opts.OnlyProxy || opts.Monitored {
		if s.front, err = s.listen(ctx, opts); err != nil {
			return err
		}
	}
	if opts.Config.Proxy.Enabled() {
		if err := s.listenProxy(ctx, opts.Config); err != nil {
			return err
		}
	}
	startup := s.newStartup(opts)
	if err := startup.until(ctx, startup.serving); err != nil {
		return err
	}
	if startup.complete() {
		close(s.started)
		return nil
	}
	s.starting.Go(func() {
		if err := startup.until(s.serving, startup.complete); err == nil {
			close(s.started)
		} else if s.serving.Err() == nil {
			s.fail(err)
		}
	})
	return nil
}

// makeClients connects to nothing.
func (s *Server) makeClients(opts Options) (err error) {
	if s.clickHouse, err = clickhouse.ParseAccount(opts.ClickHouseURL); err != nil {
		return fmt.Errorf("CLICKHOUSE_URL: %w", err)
	}
	s.atClose(s.clickHouse.Close)
	// The SDK reports each worker's start and stop, which is noise beside the server's own lines.
	opts.Temporal.Logger = temporallog.NewStructuredLogger(slog.New(zapslog.NewHandler(
		s.log.WithOptions(zap.IncreaseLevel(max(s.log.Level(), zap.WarnLevel))).Core(), zapslog.WithName("temporal"))))
	if s.Temporal, err = client.NewLazyClient(opts.Temporal); err != nil {
		return lockengine.Errorf(lockengine.Invalid, "cannot use Temporal's settings: %v", err)
	}
	s.atClose(s.Temporal.Close)
	return nil
}

// open starts all that needs only PostgreSQL, so that holders can renew and
// release at a server that has restarted during another service's outage.
func (s *Server) open(ctx context.Context, opts Options) error {
	cfg := opts.Config
	cfg.DefaultDatabase = s.clickHouse.Database()
	supervisor, err := recovery.Open(ctx, backend.Options{
		DatabaseURL: opts.DatabaseURL, ClickHouseURL: opts.ClickHouseURL, Temporal: s.Temporal, Logger: s.log, Role: "server",
	}, cfg)
	if err != nil {
		return err
	}
	s.atClose(supervisor.Close)
	s.db = supervisor.DB
	s.Service = service.New(supervisor.Client, cfg, cmp.Or(opts.Temporal.Namespace, client.DefaultNamespace))
	handler, err := api.New(s.serving, s.Service, s.log)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle(rest.BasePath+"/", handler)
	mux.Handle("/", page.New(s.serving, s.Service, s.log))
	s.metrics.MustRegister(metrics.Locks(s.serving, s.Service.Admin, s.log))
	s.front.routes.Store(mux)
	s.atClose(supervisor.Start())
	return nil
}

// limitWorkflowCache bounds the server's memory in a warehouse of many tables. A
// table that has dropped out costs one replay of its history when next used.
var limitWorkflowCache = sync.OnceFunc(func() { worker.SetStickyWorkflowCacheSize(3000) })

// work starts the lock worker, and the chores that restart lost workflows.
func (s *Server) work() error {
	limitWorkflowCache()
	w := lockworker.New(s.Temporal, s.Service.Holder, s.fail)
	s.Service.Changes.Register(w)
	s.Service.Loads.Register(w)
	if err := w.Start(); err != nil {
		// Temporal has just accepted these settings, so it must have gone away again.
		return lockengine.Errorf(lockengine.Unavailable, "cannot start the lock worker: %v", err)
	}
	s.atClose(w.Stop)
	chores, every := task.NewGroup(s.life), s.Service.Config.Timing.Heartbeat
	chores.Repeat(s.log,
		task.Chore{Name: "revive the workflows of changes", Every: every, Run: s.Service.Changes.Revive},
		task.Chore{Name: "revive the workflows of loads", Every: every, Run: s.Service.Loads.Revive})
	s.atClose(chores.Close)
	return nil
}

func (s *Server) atClose(stop func()) { s.stops = append(s.stops, stop) }

// Started is closed once every service has answered, and every part runs.
func (s *Server) Started() <-chan struct{} { return s.started }

// Failed is closed when a part of the server has stopped for good. Close then returns the cause.
func (s *Server) Failed() <-chan struct{} { return s.life.Done() }

// Close shuts the server down. Holders and waiters keep their leases, and go on
// at another server, or at this one when it is back. It may be called again.
func (s *Server) Close() error {
	s.closing.Do(func() {
		s.stopServing()
		s.starting.Wait()
		var listeners sync.WaitGroup
		if s.front != nil {
			listeners.Go(s.front.shutDown)
		}
		if s.Proxy != nil {
			listeners.Go(s.Proxy.Close)
		}
		listeners.Wait()
		for _, stop := range slices.Backward(s.stops) {
			stop()
		}
	})
	return context.Cause(s.life)
}
