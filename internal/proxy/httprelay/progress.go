package httprelay

import (
	"bufio"
	"cmp"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"
)

// progress serves a client that has asked for progress headers, often so that a long statement does
// not trip its read timeout. It passes them on as they come, which net/http cannot. While there are none
// to pass on, it sends interim responses. They have the status 100, the only one that Python's client skips.
type progress struct {
	lines   chan string
	stop    chan struct{}
	stopped chan struct{}
	// gone is called if the client cannot be written to.
	gone atomic.Pointer[func()]

	// These two may be read after stopped.
	early *earlyResponse
	shown int
}

func (r *reply) showProgress(params url.Values) {
	if !isTrue(params.Get("send_progress_in_http_headers")) || !r.request.ProtoAtLeast(1, 1) {
		return
	}
	ms, _ := strconv.ParseInt(params.Get("http_headers_progress_interval_ms"), 10, 32)
	r.progress = &progress{lines: make(chan string, 64), stop: make(chan struct{}), stopped: make(chan struct{})}
	go r.progress.run(r.w, r.body, max(time.Duration(ms)*time.Millisecond, time.Second))
}

func (p *progress) run(w http.ResponseWriter, b *body, every time.Duration) {
	defer close(p.stopped)
	interim := time.NewTicker(every)
	defer interim.Stop()
	for {
		select {
		case <-p.stop:
			return
		case <-interim.C:
			if p.early == nil {
				w.WriteHeader(http.StatusContinue)
			}
		case line := <-p.lines:
			p.shown++
			// Taking over the connection would end the reading of the body.
			if p.early == nil && b.received() {
				p.early = beginEarly(w)
			}
			if p.early == nil {
				continue
			}
			if gone := p.gone.Load(); p.early.writeLine(line) != nil && gone != nil {
				(*gone)()
			}
		}
	}
}

// watch passes on the progress headers that come over a connection to ClickHouse.
func (r *reply) watch(conn net.Conn) {
	if tapped, ok := conn.(*tappedConn); ok && r.progress != nil {
		tapped.tap.Store(&headTap{lines: r.progress.lines})
	}
}

// onGone stands in for the request's context, which no longer watches a connection that was taken over.
func (r *reply) onGone(f func()) {
	if r.progress != nil {
		r.progress.gone.Store(&f)
	}
}

// stopProgress returns how many of the response's progress headers have been dealt with.
func (r *reply) stopProgress() int {
	p := r.progress
	if p == nil {
		return 0
	}
	close(p.stop)
	<-p.stopped
	if r.progress = nil; p.early == nil {
		return 0
	}
	r.w, r.control = p.early, http.NewResponseController(p.early)
	return p.shown
}

// earlyResponse is a response whose status went out before its headers were known. As from
// ClickHouse, the status is 200, and an error shows in the header X-ClickHouse-Exception-Code.
type earlyResponse struct {
	conn   net.Conn
	out    *bufio.Writer
	header http.Header
	chunks io.WriteCloser
	// broken leaves the body without its end.
	broken bool
}

func beginEarly(w http.ResponseWriter) *earlyResponse {
	header := w.Header().Clone()
	conn, buffers, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil
	}
	_, _ = buffers.WriteString("HTTP/1.1 200 OK\r\n")
	return &earlyResponse{conn: conn, out: buffers.Writer, header: header, chunks: httputil.NewChunkedWriter(buffers)}
}

func (e *earlyResponse) writeLine(line string) error {
	_, err := e.out.WriteString(line)
	return cmp.Or(err, e.SetWriteDeadline(time.Now().Add(sendTimeout)), e.FlushError())
}

func (e *earlyResponse) Header() http.Header { return e.header }

func (e *earlyResponse) WriteHeader(int) {
	e.header.Del("Content-Length")
	e.header.Set("Transfer-Encoding", "chunked")
	e.header.Set("Connection", "close")
	_ = e.header.Write(e.out)
	_, _ = e.out.WriteString("\r\n")
}

func (e *earlyResponse) Write(p []byte) (int, error)        { return e.chunks.Write(p) }
func (e *earlyResponse) FlushError() error                  { return e.out.Flush() }
func (e *earlyResponse) SetWriteDeadline(t time.Time) error { return e.conn.SetWriteDeadline(t) }

func (e *earlyResponse) close() {
	if !e.broken {
		_ = e.chunks.Close()
		_ = e.writeLine("\r\n")
	}
	_ = e.conn.Close()
}
