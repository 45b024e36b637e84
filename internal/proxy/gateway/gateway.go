// Package gateway lets any ClickHouse HTTP client write under a lease. It is the
// proxy's HTTP relay on the loopback interface, in front of the holder's fence.
package gateway

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync/atomic"
	"time"

	"github.com/tablelock/tablelock/internal/proxy/httprelay"
	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// user is only a label: the password alone admits a client.
const user = "tablelock"

// Options describes a gateway.
type Options struct {
	// Fence takes every admitted request. It adds the real address and credentials.
	Fence http.RoundTripper
	// AnyUser admits the processes of other users too, if they know the password.
	AnyUser  bool
	Coverage Coverage
}

// Gateway is a running proxy.
type Gateway struct {
	relay    httprelay.Relay
	address  string
	password string
	server   *httprelay.Server
	inFlight atomic.Int64
}

// strangerKey marks the context of a connection that another user opened.
type strangerKey struct{}

// Start listens on a free loopback port, with a new password.
func Start(opts Options) (*Gateway, error) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("starting the ClickHouse gateway: %w", err)
	}
	g := &Gateway{
		relay:   httprelay.Relay{Locker: newChecker(opts.Coverage), ClickHouse: fenced{opts.Fence}},
		address: listener.Addr().String(), password: rand.Text(),
	}
	g.server = httprelay.NewServer(http.HandlerFunc(g.serve), math.MaxInt)
	// A password on a command line, as curl's is, can be read by every user of
	// the machine. So where the kernel says who is calling, that is checked too.
	if !opts.AnyUser && canTellOwners(listener.Addr()) {
		withConnection := g.server.ConnContext
		g.server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
			uid, err := socketOwner(conn.RemoteAddr(), conn.LocalAddr())
			return context.WithValue(withConnection(ctx, conn), strangerKey{}, err != nil || uid != os.Geteuid() && uid != 0)
		}
	}
	go func() { _ = g.server.Serve(listener) }() // It ends only when it is closed.
	return g, nil
}

// URL is the gateway's address with its credentials. It has no path, so that a
// script can append either "/?query=" or "?query=".
func (g *Gateway) URL() *url.URL {
	return &url.URL{Scheme: "http", User: url.UserPassword(user, g.password), Host: g.address}
}

// InFlight is the number of admitted requests that have not ended.
func (g *Gateway) InFlight() int { return int(g.inFlight.Load()) }

// Drain takes no more requests, and waits until those in flight, or ctx, have ended.
func (g *Gateway) Drain(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Shutdown alone would also wait for connections that never sent a request.
	go func() { _ = g.server.Shutdown(ctx) }()
	for g.InFlight() > 0 && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
}

// Close breaks off every connection.
func (g *Gateway) Close() { _ = g.server.Close() }

func (g *Gateway) serve(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/ping" {
		_, _ = io.WriteString(w, "Ok.\n")
		return
	}
	params, _ := httprelay.Params(r) // The relay refuses malformed ones.
	stranger, _ := r.Context().Value(strangerKey{}).(bool)
	switch {
	case !g.knowsPassword(r, params):
		httprelay.Refuse(w, r, relay.AuthenticationFailed.Errorf(
			"wrong or missing password; use TABLELOCK_CLICKHOUSE_URL whole, or TABLELOCK_CLICKHOUSE_USER and TABLELOCK_CLICKHOUSE_PASSWORD"))
	case stranger:
		httprelay.Refuse(w, r, relay.AuthenticationFailed.Errorf(
			"the connection comes from another user of this machine; to allow that, give 'tablelock run' the flag --gateway-any-user"))
	default:
		g.inFlight.Add(1)
		defer g.inFlight.Add(-1)
		g.relay.ServeHTTP(w, r)
	}
}

func (g *Gateway) knowsPassword(r *http.Request, params url.Values) bool {
	_, basic, _ := r.BasicAuth()
	for _, given := range []string{basic, r.Header.Get("X-ClickHouse-Key"), params.Get("password")} {
		if subtle.ConstantTimeCompare([]byte(given), []byte(g.password)) == 1 {
			return true
		}
	}
	return false
}
