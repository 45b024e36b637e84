// Package httprelay relays ClickHouse's HTTP protocol, and takes the locks for each statement.
package httprelay

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// spoolAfter is how long a statement waits before its body is spooled. Most never wait.
const spoolAfter = 50 * time.Millisecond

// Relay is the handler of a Server.
type Relay struct {
	Locker relay.Locker
	// ClickHouse is given requests that name no host.
	ClickHouse http.RoundTripper
}

// exchange is one request and its answer.
type exchange struct {
	Relay
	request *http.Request
	params  url.Values
	body    *body
	reply   *reply
}

var errClientLeft = relay.Cancelled.Errorf("the client left before the statement was sent")

func (rl Relay) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	params, malformed := Params(r)
	if malformed != nil {
		Refuse(w, r, malformed)
		return
	}
	if r.Header.Get(certificateHeader) == "on" {
		Refuse(w, r, relay.AuthenticationFailed.Errorf("a client's certificate does not reach ClickHouse through the proxy; log in with a password"))
		return
	}
	x := &exchange{Relay: rl, request: r, params: params, body: newBody(r)}
	defer x.body.close()
	x.reply = newReply(w, r, x.body)
	defer x.reply.close()
	st := x.readStatement()
	if err := x.body.failure(); err != nil {
		x.reply.refuse(relay.Refusal(err))
		return
	}
	x.reply.showProgress(params)
	client := x.client()
	permit, err := x.begin(client, st)
	if err != nil {
		x.reply.refuse(relay.Refusal(err))
		return
	}
	if client.Session != "" && isTrue(params.Get("close_session")) {
		done := permit.Done
		permit.Done = func(o relay.Outcome) {
			if done != nil {
				done(o)
			}
			if o != relay.NotSent && !x.reply.sessionWasBusy {
				rl.Locker.EndSession(client)
			}
		}
	}
	x.forward(&permit, statement.OnlyReads(st.SQL))
}

func (x *exchange) readStatement() relay.Statement {
	control, waited := x.reply.control, false
	ahead := readerFunc(func(p []byte) (int, error) {
		if !x.body.received() {
			_ = control.SetReadDeadline(time.Now().Add(clientTimeout))
			waited = true
		}
		return x.body.readAhead(p)
	})
	st := readStatement(x.request, x.params, ahead)
	// A small body is read whole, so that a slow client holds no lock while it sends.
	if size := x.request.ContentLength; size > 0 && size <= relay.SpoolInMemory && !x.body.received() {
		_, _ = io.Copy(io.Discard, ahead) // The body keeps the error.
	}
	if waited {
		_ = control.SetReadDeadline(time.Time{})
	}
	return st
}

func (x *exchange) begin(client relay.Client, st relay.Statement) (relay.Permit, error) {
	if st.SQL == "" && !st.Partial {
		return relay.Permit{}, nil // It asks for a page, such as /ping.
	}
	defer time.AfterFunc(spoolAfter, x.body.spoolAll).Stop()
	return x.Locker.Begin(x.request.Context(), client, st)
}

// forward sends the statement at most once, and passes on its answer.
func (x *exchange) forward(permit *relay.Permit, reads bool) {
	defer permit.Finish(relay.Unknown)
	ctx := x.request.Context()
	// ClickHouse finishes a write whose client has left, and the locker has to learn when.
	if permit.Done != nil && !reads {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, breakOff := context.WithCancelCause(ctx)
	defer breakOff(nil)
	permit.OnLoss(breakOff)
	defer context.AfterFunc(connectionOf(x.request).server.stopped, func() { breakOff(relay.ErrStopped) })()
	if reads {
		x.reply.onGone(func() { breakOff(errClientLeft) })
	}

	var sent atomic.Bool
	// Connecting can take long, so the last check comes after it.
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		if err := x.lastCheck(permit, reads); err != nil {
			breakOff(err)
			_ = info.Conn.Close()
			return
		}
		sent.Store(true)
		x.reply.watch(info.Conn)
	}}
	resp, err := x.ClickHouse.RoundTrip(x.outgoing(permit).WithContext(httptrace.WithClientTrace(ctx, trace)))
	if err == nil {
		defer resp.Body.Close()
		if err = x.reply.copy(resp, permit.Finish); err == nil {
			return
		}
	}
	err = cmp.Or(x.body.failure(), context.Cause(ctx), err)
	breakOff(err)
	if !sent.Load() {
		permit.Finish(relay.NotSent)
		x.reply.refuse(relay.Refusal(err))
		return
	}
	permit.Finish(relay.Unknown)
	x.reply.refuse(relay.Failure(err))
}

func (x *exchange) lastCheck(permit *relay.Permit, reads bool) error {
	if x.request.Context().Err() != nil || !reads && relay.HungUp(connectionOf(x.request).Conn) {
		return errClientLeft
	}
	return cmp.Or(x.body.failure(), permit.Err())
}

// outgoing returns a request that net/http cannot send a second time, unless its method only reads.
func (x *exchange) outgoing(permit *relay.Permit) *http.Request {
	in := x.request
	out := &http.Request{Method: in.Method, Header: x.headers(), ContentLength: in.ContentLength}
	changes := make(url.Values)
	for name, value := range permit.Settings {
		changes.Set(name, value)
	}
	if permit.HTTPSession != "" {
		changes["session_timeout"], changes["close_session"] = nil, nil
		changes.Set("session_id", permit.HTTPSession)
		changes.Set("session_check", "1")
	}
	if permit.SQL != "" {
		changes["query"], changes["decompress"] = nil, nil
		out.Header.Del("Content-Encoding")
		out.Header.Del("Content-Type")
		out.Method, out.Body, out.ContentLength = http.MethodPost, io.NopCloser(strings.NewReader(permit.SQL)), int64(len(permit.SQL))
	} else if in.Body != http.NoBody {
		out.Body = x.body.whole()
	}
	out.URL = &url.URL{Path: in.URL.Path, RawPath: in.URL.RawPath, RawQuery: withParams(rawParams(in), changes)}
	return out
}

// connectionHeaders are about one connection, and are not passed to the next.
var connectionHeaders = []string{"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "Te", "Trailer", "Upgrade", "Expect"}

// headers returns those of the client that ClickHouse gets.
func (x *exchange) headers() http.Header {
	h := x.request.Header.Clone()
	for _, name := range connectionHeaders {
		delete(h, name)
	}
	// With either of these, net/http would send a POST again after a failure.
	delete(h, "Idempotency-Key")
	delete(h, "X-Idempotency-Key")
	if _, ok := h["User-Agent"]; !ok {
		h["User-Agent"] = []string{""}
	}
	// ClickHouse believes the last address, if it is set to believe any.
	if host, _, err := net.SplitHostPort(x.request.RemoteAddr); err == nil {
		h[forwardedHeader] = []string{strings.Join(append(h[forwardedHeader], host), ", ")}
	}
	return h
}
