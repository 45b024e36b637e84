package clickhouse

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/tablelock/tablelock/internal/guard"
)

const tagPrefix = "tablelock-"

// Tag marks a lease's statements, as the start of their query_id and log_comment.
func Tag(lease string) string { return tagPrefix + lease }

// FenceOptions describes the holder that a Fence serves.
type FenceOptions struct {
	Account *Account
	// Login is the account's, from Identify.
	Login Login
	Lease string
	Guard *guard.Guard
	// Record stores a session with the lease, and must fail unless the lease is
	// still held. It is nil for a client-fenced lease, which uses no sessions.
	Record func(context.Context, Session) error
	// Spare, if not nil, becomes the first session.
	Spare *Spare
	// Recorded are the sessions that the lease was admitted with.
	Recorded []Session
	// RecordEffects, if not nil, stores its effects, for nested leases and for its release.
	RecordEffects func(context.Context, Effects) error
}

// Fence is the http.RoundTripper through which a holder reaches ClickHouse. It
// sends every request to its account's address, as that user, tagged with the
// lease and inside a recorded session. Once the guard has stopped, it refuses
// new requests with the guard's error and breaks off those in flight.
type Fence struct {
	FenceOptions
	sessions *sessionPool
	history  history
}

// NewFence returns a fence that lives until its guard stops.
func NewFence(opts FenceOptions) *Fence {
	f := &Fence{FenceOptions: opts, history: history{ownDedup: make(map[string]bool)}}
	if opts.Record != nil {
		f.sessions = newSessionPool(opts)
	}
	return f
}

const queryIDHeader = "X-ClickHouse-Query-Id"

// RoundTrip implements http.RoundTripper. The caller must close the response's body.
func (f *Fence) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	unlink := context.AfterFunc(f.Guard.Context(), cancel)
	params := req.URL.Query()
	ownID := cmp.Or(params.Get("query_id"), req.Header.Get(queryIDHeader))
	req = req.Clone(ctx)
	giveBack, err := f.prepare(ctx, req, params)
	finish := func(clean bool) {
		giveBack(clean)
		unlink()
		cancel()
	}
	// Checked last, so that as little time as possible lies between it and the write.
	if err = cmp.Or(f.Guard.Err(), err); err != nil {
		finish(false)
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	resp, err := f.Account.transport.RoundTrip(f.rewrite(req, params, ownID))
	if err != nil {
		finish(false)
		return nil, cmp.Or(f.Guard.Err(), err)
	}
	if ownID != "" {
		resp.Header.Set(queryIDHeader, ownID)
	}
	ok := resp.StatusCode == http.StatusOK
	resp.Body = &responseBody{ReadCloser: resp.Body, guard: f.Guard, finish: func(complete bool) { finish(ok && complete) }}
	return resp, nil
}

// prepare notes the statement, and swaps the client's session parameters for those of a recorded session.
func (f *Fence) prepare(ctx context.Context, req *http.Request, params url.Values) (giveBack func(clean bool), err error) {
	giveBack = func(bool) {}
	if err := f.Guard.Err(); err != nil {
		return giveBack, err
	}
	if err := f.noteStatement(ctx, req, params); err != nil || f.sessions == nil {
		return giveBack, err
	}
	name := params.Get("session_id")
	closing := params.Get("close_session") == "1" || params.Get("close_session") == "true"
	s, err := f.sessions.take(ctx, name, name != "" && params.Get("session_check") == "1")
	if err != nil {
		return giveBack, err
	}
	params.Del("close_session")
	params.Del("session_timeout")
	maps.Copy(params, s.params())
	return func(clean bool) { f.sessions.giveBack(s, clean, closing) }, nil
}

func (f *Fence) rewrite(out *http.Request, params url.Values, ownID string) *http.Request {
	a, tag := f.Account, Tag(f.Lease)
	for _, name := range []string{"X-ClickHouse-User", "X-ClickHouse-Key", "X-ClickHouse-SSL-Certificate-Auth", queryIDHeader} {
		out.Header.Del(name)
	}
	out.SetBasicAuth(a.user, a.password)
	params.Del("user")
	params.Del("password")
	if a.database != "" && !params.Has("database") && out.Header.Get("X-ClickHouse-Database") == "" {
		params.Set("database", a.database)
	}
	for name, values := range a.settings {
		if !params.Has(name) {
			params[name] = values
		}
	}
	// SQL can override log_comment but not the query id, and only log_comment
	// follows a statement into the queue of ON CLUSTER work.
	params.Set("query_id", tag+"-"+cmp.Or(ownID, strings.ToLower(rand.Text())))
	maps.Copy(params, f.Login.Permitted(url.Values{
		"log_comment": {strings.TrimSpace(tag + " " + params.Get("log_comment"))},
		// Otherwise an insert could return while its rows are still on their way. A table's own async_insert beats the first.
		"async_insert": {"0"}, "wait_for_async_insert": {"1"}, "distributed_foreground_insert": {"1"},
	}))
	out.URL = &url.URL{Scheme: a.scheme, Host: a.host, Path: out.URL.Path, RawQuery: params.Encode()}
	out.Host, out.RequestURI = "", ""
	return out
}

// responseBody frees the request's session as soon as the response has ended.
type responseBody struct {
	io.ReadCloser
	guard  *guard.Guard
	once   sync.Once
	finish func(complete bool)
}

func (b *responseBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		b.once.Do(func() { b.finish(true) })
	} else if err != nil {
		err = cmp.Or(b.guard.Err(), err)
	}
	return n, err
}

func (b *responseBody) Close() error {
	defer b.once.Do(func() { b.finish(false) })
	return b.ReadCloser.Close()
}
