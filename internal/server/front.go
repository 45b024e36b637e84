package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
)

// grace is how long calls in progress get to finish at shutdown. It leaves the
// rest time within the 30 seconds that orchestrators usually allow.
const grace = 20 * time.Second

// front answers the health routes from the first moment, and the others once they exist.
type front struct {
	mux *http.ServeMux
	// A mounted server has neither of these two.
	web      *http.Server
	listener net.Listener
	log      *zap.Logger
	routes   atomic.Pointer[http.ServeMux]
}

func (s *Server) listen(ctx context.Context, opts Options) (_ *front, err error) {
	f := &front{log: s.log, mux: http.NewServeMux()}
	f.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	f.mux.Handle("GET /readyz", &readiness{server: s, front: f})
	f.mux.Handle("GET /metrics", promhttp.HandlerFor(s.metrics, promhttp.HandlerOpts{}))
	f.mux.HandleFunc("/", f.route)
	if opts.Mounted {
		return f, nil
	}
	if f.web, err = newHTTPServer(opts.Config.TLS, s.log); err != nil {
		return nil, err
	}
	if f.listener, s.URL, err = bind(ctx, opts.Config); err != nil {
		return nil, err
	}
	f.web.Handler = f.mux

	serve := f.web.Serve
	if f.web.TLSConfig != nil {
		serve = func(l net.Listener) error { return f.web.ServeTLS(l, "", "") }
	}
	go func() {
		if err := serve(f.listener); !errors.Is(err, http.ErrServerClosed) {
			s.fail(fmt.Errorf("the listener stopped: %w", err))
		}
	}()
	s.log.Info("listening", zap.String("url", s.URL))
	return f, nil
}

// Handler serves every route.
func (s *Server) Handler() http.Handler { return s.front.mux }

// Drain ends long polls and event streams, and fails the readiness check.
func (s *Server) Drain() { s.stopServing() }

func (f *front) route(w http.ResponseWriter, r *http.Request) {
	if routes := f.routes.Load(); routes != nil {
		routes.ServeHTTP(w, r)
		return
	}
	const status = http.StatusServiceUnavailable
	w.Header().Set("Content-Type", rest.ProblemType)
	w.Header().Set("Retry-After", "1")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(rest.Problem{ // fails only when the client has left
		Status: status, Title: http.StatusText(status), Code: lockengine.Unavailable, Detail: "the server is starting, and waits for PostgreSQL; try again",
	})
}

func (f *front) shutDown() {
	f.log.Info("shutting down")
	if f.web == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	if err := f.web.Shutdown(ctx); err != nil {
		f.log.Warn("cutting off calls that are still in progress", zap.Error(errors.Join(err, f.web.Close())))
	}
	_ = f.listener.Close() // Shutdown has closed it, unless serving had yet to begin.
}
