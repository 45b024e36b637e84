package httprelay

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// Transport is a Relay's way to one ClickHouse. It adds no credentials.
type Transport struct {
	address string
	pool    *http.Transport
}

// NewTransport reaches a host and port, with TLS unless config is nil.
func NewTransport(address string, config *tls.Config) *Transport {
	return &Transport{address: address, pool: &http.Transport{
		// TLS lies below the tap, so net/http is told of none.
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			conn, err := relay.Dial(ctx, address, config)
			if err != nil {
				return nil, err
			}
			return &tappedConn{Conn: conn}, nil
		},
		MaxIdleConnsPerHost: 256,
		// Below ClickHouse's shortest default keep-alive (3 s), so that a statement
		// is never written to a connection that the server is closing.
		IdleConnTimeout:    2 * time.Second,
		DisableCompression: true,
		// That is seven hours of progress headers, at ClickHouse's default of ten a second.
		MaxResponseHeaderBytes: 64 << 20,
	}}
}

// RoundTrip implements http.RoundTripper, but writes the address into the request.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	req.URL.Scheme, req.URL.Host = "http", t.address
	return t.pool.RoundTrip(req)
}

// Close closes idle connections.
func (t *Transport) Close() { t.pool.CloseIdleConnections() }

// tappedConn shows a response's head to a tap while it is still coming.
type tappedConn struct {
	net.Conn
	tap atomic.Pointer[headTap]
}

func (c *tappedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if tap := c.tap.Load(); tap != nil && !tap.read(p[:n]) {
		c.tap.CompareAndSwap(tap, nil)
	}
	return n, err
}

// ReadFrom sends a long body of known length in larger pieces than net/http's.
// That saves about a sixth of the relay's processor time on a bulk insert.
func (c *tappedConn) ReadFrom(r io.Reader) (int64, error) {
	to := struct{ io.Writer }{c.Conn}
	if body, ok := r.(*io.LimitedReader); !ok || body.N < 4<<20 {
		return io.Copy(to, r)
	}
	buf := copyBuffers.Get().(*[256 << 10]byte)
	defer copyBuffers.Put(buf)
	return io.CopyBuffer(to, r, buf[:])
}

// headTap picks the progress headers out of a head.
type headTap struct {
	lines   chan<- string
	pending []byte
}

// read reports whether the head goes on. Lines that come with its end are left to net/http.
func (t *headTap) read(p []byte) bool {
	t.pending = append(t.pending, p...)
	if bytes.HasPrefix(t.pending, []byte("\r\n")) || bytes.Contains(t.pending, []byte("\n\r\n")) {
		return false
	}
	complete := bytes.LastIndexByte(t.pending, '\n') + 1
	for line := range strings.Lines(string(t.pending[:complete])) {
		if name, _, _ := strings.Cut(line, ":"); !strings.EqualFold(name, progressHeader) {
			continue
		}
		select {
		case t.lines <- line:
		default: // A client that lags misses nothing: each header holds the totals.
		}
	}
	t.pending = t.pending[complete:]
	return true
}
