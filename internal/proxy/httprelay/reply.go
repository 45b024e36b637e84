package httprelay

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

const (
	// sendTimeout is how long a client may leave its answer unread.
	sendTimeout = 5 * time.Minute
	// drainTimeout is how long a refused client may go on sending.
	drainTimeout = 30 * time.Second

	sessionIsLocked = "373"
)

var copyBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// reply is the answer to one request.
type reply struct {
	// w and control are replaced when a response's head is begun early.
	w       http.ResponseWriter
	control *http.ResponseController
	request *http.Request
	body    *body

	progress       *progress
	begun          bool
	sessionWasBusy bool
}

func newReply(w http.ResponseWriter, r *http.Request, b *body) *reply {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex() // It fails only for HTTP/2, which is not served.
	return &reply{w: w, control: control, request: r, body: b}
}

// copy passes on a response, and calls finish before the client can know that it has ended.
func (r *reply) copy(resp *http.Response, finish func(relay.Outcome)) error {
	buf := copyBuffers.Get().(*[256 << 10]byte)
	defer copyBuffers.Put(buf)
	outcome, code := relay.Succeeded, resp.Header.Get(exceptionHeader)
	if r.sessionWasBusy = code == sessionIsLocked; code != "" {
		outcome = relay.Failed
	} else if resp.StatusCode >= http.StatusInternalServerError {
		outcome = relay.Unknown // It comes from something in front of ClickHouse.
	} else if resp.StatusCode != http.StatusOK {
		outcome = relay.Failed
	}
	for {
		// The head is held back until there is something to go with it, and an error's until its end.
		n, err := resp.Body.Read(buf[:])
		for err == nil && outcome != relay.Succeeded && n < len(buf) {
			var more int
			more, err = resp.Body.Read(buf[n:])
			n += more
		}
		ended := errors.Is(err, io.EOF)
		if ended {
			finish(outcome)
		} else if err != nil && n == 0 {
			return err
		}
		if !r.begun {
			// With a length the answer is complete at once, even if the client is still sending.
			if ended && r.request.Method != http.MethodHead {
				resp.Header.Set("Content-Length", strconv.Itoa(n))
			}
			r.begin(resp)
		}
		_ = r.control.SetWriteDeadline(time.Now().Add(sendTimeout))
		if _, err := r.w.Write(buf[:n]); err != nil || ended {
			return err
		}
		if err := errors.Join(err, r.control.Flush()); err != nil {
			return err
		}
	}
}

func (r *reply) begin(resp *http.Response) {
	shown := r.stopProgress()
	if all := resp.Header[progressHeader]; len(all) > 0 {
		resp.Header[progressHeader] = all[min(shown, len(all)):]
	}
	for _, name := range connectionHeaders {
		delete(resp.Header, name)
	}
	h := r.w.Header()
	for name, values := range resp.Header {
		// Scripts grep for ClickHouse's spelling.
		if rest, ok := strings.CutPrefix(name, clickhouseHeader); ok {
			name = "X-ClickHouse-" + rest
		}
		h[name] = values
	}
	if !r.body.received() {
		h.Set("Connection", "close")
	}
	r.w.WriteHeader(resp.StatusCode)
	r.begun = true
}

// refuse reports an error. Once rows have been sent, it can only cut them short, as ClickHouse does.
func (r *reply) refuse(e *relay.Exception) {
	r.stopProgress()
	if r.begun {
		if early, ok := r.w.(*earlyResponse); ok {
			early.broken = true
			return
		}
		panic(http.ErrAbortHandler)
	}
	text := e.Message + "\n"
	if e.Name != "" {
		text = fmt.Sprintf("Code: %d. DB::Exception: %s. (%s)\n", e.Code, e.Message, e.Name)
	}
	h := r.w.Header()
	h.Set("Content-Type", "text/plain; charset=UTF-8")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Content-Length", strconv.Itoa(len(text)))
	h["X-ClickHouse-Exception-Code"] = []string{strconv.Itoa(e.Code)}
	if e.Status == http.StatusUnauthorized {
		h.Set("WWW-Authenticate", `Basic realm="ClickHouse server HTTP API"`)
	}
	if !r.body.received() {
		h.Set("Connection", "close")
	}
	r.w.WriteHeader(e.Status)
	_, _ = io.WriteString(r.w, text)
}

// close reads what the client is still sending. Most clients look for an answer
// only after that, and would take a reset connection as a reason to send again.
func (r *reply) close() {
	r.stopProgress()
	if early, ok := r.w.(*earlyResponse); ok {
		early.close()
		connectionOf(r.request).server.open.Add(-1)
		return
	}
	if r.body.received() || r.body.failure() != nil {
		return
	}
	r.body.close()
	_ = r.control.Flush()
	_ = r.control.SetReadDeadline(time.Now().Add(drainTimeout))
	r.body.reading.Lock()
	defer r.body.reading.Unlock()
	_, _ = io.Copy(io.Discard, r.request.Body)
}

// Refuse answers a request that is not relayed.
func Refuse(w http.ResponseWriter, r *http.Request, e *relay.Exception) {
	reply := newReply(w, r, newBody(r))
	defer reply.close()
	reply.refuse(e)
}
