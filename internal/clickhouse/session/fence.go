// Package session is how a holder reaches ClickHouse: every statement is tagged with
// its lease, and sent inside an HTTP session that the release can close.
package session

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
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
)

// FenceOptions describes the holder that a Fence serves.
type FenceOptions struct {
	Account *clickhouse.Account
	// Login is the account's, from Identify.
	Login clickhouse.Login
	Lease string
	Guard *lease.Guard
	// Record stores a session with the lease, and must fail unless the lease is
	// still held. It is nil for a client-fenced lease, which uses no sessions.
	Record func(context.Context, lease.Session) error
	// Recorded are sessions that were opened at OpenedAt, and then stored as Record would have.
	Recorded []lease.Session
	OpenedAt time.Time
	// RecordEffects, if not nil, stores its effects, for nested leases and for its release.
	RecordEffects func(context.Context, lease.Effects) error
	// Deleted, if not nil, asks whether a lease that is nested with this one has recorded a delete.
	Deleted func(context.Context) (bool, error)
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
		f.sessions = &sessionPool{FenceOptions: opts, named: make(map[string]*pooledSession)}
		for _, s := range opts.Recorded {
			f.sessions.idle = append(f.sessions.idle, &pooledSession{Session: s, usedAt: opts.OpenedAt})
		}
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
	resp, err := f.Account.RoundTrip(f.rewrite(req, params, ownID))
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
	maps.Copy(params, sessionParams(s.Session))
	return func(clean bool) { f.sessions.giveBack(s, clean, closing) }, nil
}

func (f *Fence) rewrite(out *http.Request, params url.Values, ownID string) *http.Request {
	tag := lease.Tag(f.Lease)
	out.Header.Del(queryIDHeader)
	// SQL can override log_comment but not the query id, and only log_comment
	// follows a statement into the queue of ON CLUSTER work.
	params.Set("query_id", tag+"-"+cmp.Or(ownID, strings.ToLower(rand.Text())))
	maps.Copy(params, f.Login.Permitted(url.Values{
		"log_comment": {strings.TrimSpace(tag + " " + cmp.Or(params.Get("log_comment"), f.Account.Settings.Get("log_comment")))},
		// Otherwise an insert could return while its rows are still on their way. A table's own async_insert beats the first.
		"async_insert": {"0"}, "wait_for_async_insert": {"1"}, "distributed_foreground_insert": {"1"},
	}))
	out.URL.RawQuery = params.Encode()
	return out
}

// responseBody frees the request's session as soon as the response has ended.
type responseBody struct {
	io.ReadCloser
	guard  *lease.Guard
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
