package native

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

const (
	// clientTimeout is ClickHouse's default send_timeout and receive_timeout.
	clientTimeout = 5 * time.Minute
	// shortDrain is how long the rest of malformed input is read and dropped.
	shortDrain = time.Second
)

// session joins a client's connection to one of its own to ClickHouse. One goroutine
// runs readRequests. The other answers the requests in turn, and alone reads from ClickHouse.
type session struct {
	locker                 relay.Locker
	front, back            net.Conn
	fromClient, fromServer *stream
	revision               uint64
	client                 relay.Client
	database               string

	// ctx ends, with the cause, when the client has left or the session has failed.
	ctx context.Context
	end context.CancelCauseFunc
	// stopping ends the session once it is idle.
	stopping context.Context

	requests chan *request
	// last is the latest query. Its data may still be coming.
	last  *request
	fence fence
	// changeable is nil until it is needed, and after a SET.
	changeable map[string]bool
	// unparsed means that the end of the last answer was not seen.
	unparsed bool

	mu   sync.Mutex
	idle bool
}

func (s *session) run(dial func(context.Context) (net.Conn, error)) {
	defer s.front.Close()
	if err := s.handshake(dial); err != nil {
		if s.back != nil {
			_ = s.back.Close()
		}
		s.sayLast(err)
		drain(s.front)
		return
	}
	context.AfterFunc(s.ctx, func() {
		_ = s.back.Close()
		_ = s.front.SetWriteDeadline(time.Now().Add(shortDrain))
	})
	defer context.AfterFunc(s.stopping, s.wake)()
	var reading sync.WaitGroup
	reading.Go(func() { s.end(s.readRequests()) })

	err := s.answerRequests()
	s.end(err)
	s.last.close()
	s.locker.EndSession(s.client)
	s.sayLast(err)
	// Closing with input unread would reset the connection, and the client would lose the error.
	_ = s.front.SetReadDeadline(time.Now().Add(clientTimeout))
	defer context.AfterFunc(s.stopping, func() { _ = s.front.SetReadDeadline(time.Now().Add(shortDrain)) })()
	go s.dropRequests()
	reading.Wait()
	close(s.requests)
	if !errors.Is(s.fromClient.err, os.ErrDeadlineExceeded) {
		drain(s.front)
	}
}

func (s *session) dropRequests() {
	for r := range s.requests {
		r.close()
	}
}

// sayLast sends err if it is meant for the client, and then the end of the stream.
func (s *session) sayLast(err error) {
	if e, ok := errors.AsType[*relay.Exception](err); ok {
		_, _ = s.Write(exceptionPacket(e))
	}
	if half, ok := s.front.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
}

func drain(conn net.Conn) {
	_ = conn.SetReadDeadline(time.Now().Add(shortDrain))
	_, _ = io.Copy(io.Discard, conn)
}

// Write sends to the client, and ends the session if it cannot.
func (s *session) Write(p []byte) (int, error) {
	timeout := clientTimeout
	if s.ctx.Err() != nil {
		timeout = shortDrain
	}
	_ = s.front.SetWriteDeadline(time.Now().Add(timeout))
	n, err := s.front.Write(p)
	if err != nil {
		s.end(err)
	}
	return n, err
}

// answerRequests returns why the session has ended.
func (s *session) answerRequests() error {
	for {
		r, err := s.awaitRequest()
		if err != nil {
			return err
		}
		s.last.close()
		switch r.kind {
		case clientQuery:
			s.last = r
			err = s.answerQuery(r)
		case clientPing:
			err = s.answerPing(r)
		case clientTablesStatus:
			if err = s.lowerFence(); err == nil {
				s.unparsed = true
				_, err = s.back.Write(r.packet)
			}
		}
		if err != nil {
			return err
		}
	}
}

// awaitRequest meanwhile forwards the rest of an unparsed answer, and notices if ClickHouse hangs up.
// A client sends its next request only when it has the whole of the last answer.
func (s *session) awaitRequest() (*request, error) {
	for {
		s.fromServer.copyTo(s)
		s.setIdle(true, s.fence.lowerAt)
		err := os.ErrDeadlineExceeded
		if len(s.requests) == 0 && s.stopping.Err() == nil {
			err = s.fromServer.copyUnparsed()
		}
		s.setIdle(false, time.Time{})
		switch {
		case s.ctx.Err() != nil:
			return nil, context.Cause(s.ctx)
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return nil, err
		case len(s.requests) > 0:
			return <-s.requests, nil
		case s.stopping.Err() != nil:
			return nil, net.ErrClosed
		case s.fence.due():
			s.last.close()
			if err := s.lowerFence(); err != nil {
				return nil, net.ErrClosed // The client is expecting no packet.
			}
		}
	}
}

func (s *session) setIdle(idle bool, until time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = idle
	_ = s.back.SetReadDeadline(until)
}

// wake interrupts awaitRequest's read.
func (s *session) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle {
		_ = s.back.SetReadDeadline(time.Unix(1, 0))
	}
}

func (s *session) answerPing(r *request) error {
	if _, err := s.back.Write(r.packet); err != nil {
		return err
	}
	if s.fromServer.nextPacket() != serverPong {
		return net.ErrClosed
	}
	s.fromServer.byte()
	s.fromServer.copyTo(s)
	return s.fromServer.err
}
