// Package gateway lets any ClickHouse HTTP client write under a lease. It is a
// streaming proxy on the loopback interface, in front of the holder's fence.
package gateway

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tablelock/tablelock/lockengine"
)

const (
	// user is only a label: the password alone admits a client.
	user = "tablelock"
	// maxHeaderBytes leaves room for a URL of ClickHouse's own limit, 1 MiB.
	maxHeaderBytes = 4 << 20
)

// The terminal belongs to the command, and clients are told of every failure.
var silent = log.New(io.Discard, "", 0)

// Options describes a gateway.
type Options struct {
	// Fence takes every admitted request. It adds the real address and credentials.
	Fence http.RoundTripper
	// AnyUser admits the processes of other users too, if they know the password.
	AnyUser bool
}

// Gateway is a running proxy.
type Gateway struct {
	fence    http.RoundTripper
	address  string
	password string
	server   *http.Server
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
	g := &Gateway{fence: opts.Fence, address: listener.Addr().String(), password: rand.Text()}
	g.server = &http.Server{
		Handler:           http.HandlerFunc(g.serve),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          silent,
	}
	// A password on a command line, as curl's is, can be read by every user of
	// the machine. So where the kernel says who is calling, that is checked too.
	if !opts.AnyUser && canTellOwners(listener.Addr()) {
		g.server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
			uid, err := socketOwner(conn.RemoteAddr(), conn.LocalAddr())
			return context.WithValue(ctx, strangerKey{}, err != nil || uid != os.Geteuid() && uid != 0)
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
	// ClickHouse takes a bare semicolon as text, where Go would drop the parameter.
	params, err := url.ParseQuery(strings.ReplaceAll(r.URL.RawQuery, ";", "%3B"))
	stranger, _ := r.Context().Value(strangerKey{}).(bool)
	switch {
	case !g.knowsPassword(r, params):
		authenticationFailed.send(w, "wrong or missing password; use TABLELOCK_CLICKHOUSE_URL whole, or TABLELOCK_CLICKHOUSE_USER and TABLELOCK_CLICKHOUSE_PASSWORD")
	case stranger:
		authenticationFailed.send(w, "the connection comes from another user of this machine; to allow that, give 'tablelock run' the flag --gateway-any-user")
	case err != nil:
		badArguments.send(w, "the URL's parameters are malformed: "+err.Error())
	default:
		g.inFlight.Add(1)
		defer g.inFlight.Add(-1)
		g.forward(w, r, params)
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

// refusal is one of ClickHouse's own errors. Clients parse that shape, and show
// its message where they would hide any other.
type refusal struct {
	status int
	code   int
	name   string
}

var (
	badArguments         = refusal{http.StatusBadRequest, 36, "BAD_ARGUMENTS"}
	networkError         = refusal{http.StatusBadGateway, 210, "NETWORK_ERROR"}
	accessDenied         = refusal{http.StatusForbidden, 497, "ACCESS_DENIED"}
	authenticationFailed = refusal{http.StatusForbidden, 516, "AUTHENTICATION_FAILED"}
)

func (r refusal) send(w http.ResponseWriter, message string) {
	h := w.Header()
	h.Set("Content-Type", "text/plain; charset=UTF-8")
	h.Set("Connection", "close") // The request's body may be unread.
	h["X-ClickHouse-Exception-Code"] = []string{fmt.Sprint(r.code)}
	w.WriteHeader(r.status)
	_, _ = fmt.Fprintf(w, "Code: %d. DB::Exception: tablelock: %s. (%s)\n", r.code, strings.TrimSuffix(message, "."), r.name)
}

// refuse answers a request that the fence did not get through.
func refuse(w http.ResponseWriter, _ *http.Request, err error) {
	switch {
	case lockengine.CodeOf(err) == "":
		networkError.send(w, "no answer from ClickHouse: "+err.Error())
	case errors.Is(err, lockengine.Unavailable):
		networkError.send(w, err.Error())
	default:
		accessDenied.send(w, fmt.Sprintf("%s: %v", lockengine.CodeOf(err), err))
	}
}
