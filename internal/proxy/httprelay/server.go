package httprelay

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

const (
	// maxHeaderBytes leaves room for a URL of ClickHouse's own limit, 1 MiB.
	maxHeaderBytes = 2 << 20
	// clientTimeout is ClickHouse's default http_receive_timeout.
	clientTimeout = 30 * time.Second
)

type connKey struct{}

// connection is what a request's context says of the connection that it came on.
type connection struct {
	net.Conn
	server *Server
	excess bool
}

// Server is an HTTP server with the relay's limits. A Relay must be served by one.
type Server struct {
	http.Server
	open, requests atomic.Int64
	// stopped breaks off every statement, whether its client has left or not.
	stopped context.Context
	stop    context.CancelFunc
}

// NewServer returns a server that turns away the connections beyond maxConnections.
func NewServer(handler http.Handler, maxConnections int) *Server {
	s := &Server{Server: http.Server{
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: clientTimeout,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          log.New(io.Discard, "", 0), // Clients are told of every failure.
	}}
	s.stopped, s.stop = context.WithCancel(context.Background())
	s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		defer s.requests.Add(-1)
		if connectionOf(r).excess {
			Refuse(w, r, relay.TooMany.Errorf("the proxy has %d HTTP connections, which is its limit", maxConnections))
			return
		}
		handler.ServeHTTP(w, r)
	})
	s.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		excess := s.open.Add(1) > int64(maxConnections)
		if excess {
			time.AfterFunc(time.Second, func() { _ = conn.Close() })
		}
		return context.WithValue(ctx, connKey{}, connection{conn, s, excess})
	}
	s.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			s.open.Add(-1)
		}
	}
	return s
}

// Stop takes no more requests, and waits for those that it has. When ctx ends it breaks them off.
func (s *Server) Stop(ctx context.Context) {
	_ = s.Shutdown(ctx)
	s.awaitRequests(ctx) // Shutdown does not wait for a connection that was hijacked.
	s.stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	s.awaitRequests(ctx)
	_ = s.Close()
}

func (s *Server) awaitRequests(ctx context.Context) {
	for s.requests.Load() > 0 && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
}

// Connections is the number of clients that are connected.
func (s *Server) Connections() int { return int(s.open.Load()) }

func connectionOf(r *http.Request) connection {
	c, _ := r.Context().Value(connKey{}).(connection)
	return c
}
