// Package server runs `tablelock serve` inside your own program, as an [http.Handler].
//
//	locks, err := server.Start(ctx, server.Config{})
//	if err != nil { … }
//	defer locks.Close()
//	router.Mount("/", locks)
//
// examples/mount is a complete program.
package server

import (
	"cmp"
	"context"
	"net/http"
	"os"

	"github.com/go-chi/chi/v5"
	"go.temporal.io/sdk/client"
	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/server"
	"github.com/tablelock/tablelock/internal/temporal/lockworker"
)

// Config says where the services are. The zero value reads them from the environment.
type Config struct {
	// DatabaseURL and ClickHouseURL default to $DATABASE_URL and $CLICKHOUSE_URL.
	DatabaseURL, ClickHouseURL string
	// Temporal defaults to Temporal's standard variables. Its converters,
	// interceptors and plugins are not used.
	Temporal *client.Options
	// ConfigFile is an optional tablelock.yaml. Its listen and tls are not used.
	ConfigFile string
	// Logger defaults to none.
	Logger *zap.Logger
}

// Server serves the API under /api/v1, the page, /healthz, /readyz and /metrics.
// It checks its own tokens and sessions. The page's links are absolute, so mount
// it at the root, where it gets the paths that your own routes do not take.
type Server struct{ running *server.Server }

// Start starts the lock worker and recovery, and returns once PostgreSQL has
// answered. ctx bounds only that wait.
func Start(ctx context.Context, c Config) (_ *Server, err error) {
	opts := server.Options{
		Config: config.Default(), Log: c.Logger, Mounted: true,
		DatabaseURL: cmp.Or(c.DatabaseURL, os.Getenv("DATABASE_URL")), ClickHouseURL: cmp.Or(c.ClickHouseURL, os.Getenv("CLICKHOUSE_URL")),
	}
	if c.ConfigFile != "" {
		if opts.Config, err = config.Load(c.ConfigFile); err != nil {
			return nil, err
		}
	}
	if opts.Temporal, err = lockworker.ClientOptions(c.Temporal); err != nil {
		return nil, err
	}
	running, err := server.Start(ctx, opts)
	if err != nil {
		return nil, err
	}
	return &Server{running}, nil
}

// ServeHTTP implements [http.Handler].
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The API finds a route's permission by its chi pattern, which an outer router would change.
	s.running.Handler().ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), chi.RouteCtxKey, nil)))
}

// Drain ends long polls and event streams, which [http.Server.Shutdown] would
// otherwise wait for. Pass it to [http.Server.RegisterOnShutdown].
func (s *Server) Drain() { s.running.Drain() }

// Failed is closed when a part of the server has stopped for good. Close then returns the cause.
func (s *Server) Failed() <-chan struct{} { return s.running.Failed() }

// Close stops the server. Call it after your HTTP server has shut down. Holders
// and waiters keep their leases.
func (s *Server) Close() error { return s.running.Close() }
