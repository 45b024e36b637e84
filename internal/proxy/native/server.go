// Package native relays ClickHouse's native protocol, and takes the locks for each statement.
// Every client has a connection of its own to ClickHouse, on which it logs in as itself.
package native

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// Options describes a Server.
type Options struct {
	Locker relay.Locker
	// Dial connects to ClickHouse's native port.
	Dial           func(context.Context) (net.Conn, error)
	MaxConnections int
}

// Server is a running relay.
type Server struct {
	opts     Options
	listener net.Listener
	slots    chan struct{}
	running  sync.WaitGroup

	stopping, closed context.Context
	stop, close      context.CancelFunc
}

// Serve relays the listener's connections until Shutdown.
func Serve(listener net.Listener, opts Options) *Server {
	s := &Server{opts: opts, listener: listener, slots: make(chan struct{}, opts.MaxConnections)}
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.closed, s.close = context.WithCancel(context.Background())
	s.running.Go(s.accept)
	return s
}

// Connections is the number of clients that are connected.
func (s *Server) Connections() int { return len(s.slots) }

// Shutdown closes each connection when its statement has ended, or when ctx does.
func (s *Server) Shutdown(ctx context.Context) {
	_ = s.listener.Close()
	s.stop()
	defer s.close()
	defer context.AfterFunc(ctx, s.close)()
	s.running.Wait()
}

func (s *Server) accept() {
	for {
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // The process may be out of file descriptors.
			continue
		}
		s.running.Go(func() { s.serve(conn) })
	}
}

func (s *Server) serve(conn net.Conn) {
	session := &session{locker: s.opts.Locker, front: conn, fromClient: newStream(conn), stopping: s.stopping, requests: make(chan *request, 1)}
	session.ctx, session.end = context.WithCancelCause(context.Background())
	defer session.end(nil)
	defer context.AfterFunc(s.closed, func() {
		session.end(relay.Failure(relay.ErrStopped))
		time.AfterFunc(shortDrain, func() { _ = conn.Close() })
	})()
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
		session.run(s.opts.Dial)
	default:
		defer conn.Close()
		_ = conn.SetReadDeadline(time.Now().Add(shortDrain))
		session.sayLast(relay.TooMany.Errorf("the proxy has %d native connections, which is its limit", cap(s.slots)))
		drain(conn)
	}
}
