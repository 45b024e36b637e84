package httprelay

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

var errSpoolFull = errors.New("the spool is full")

// body is a request's body. What is read of it ahead of sending is spooled, and read again.
type body struct {
	// reading is held while the client is waited for, and mu never is.
	reading sync.Mutex
	source  io.Reader

	mu    sync.Mutex
	spool relay.Spool
	// end is io.EOF once the client has sent everything, or why it cannot.
	end error
	// sending ends the reading ahead.
	sending bool
}

func newBody(r *http.Request) *body {
	b := &body{source: r.Body}
	if r.Body == http.NoBody {
		b.end = io.EOF
	}
	return b
}

// readAhead reads from the client, and keeps a copy.
func (b *body) readAhead(p []byte) (int, error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.end != nil {
		return 0, b.end
	}
	if b.sending || b.spool.Full() {
		return 0, errSpoolFull
	}
	b.mu.Unlock()
	n, err := b.source.Read(p)
	b.mu.Lock()
	if b.end != nil {
		return 0, b.end
	}
	if _, b.end = b.spool.Write(p[:n]); b.end == nil {
		b.end = err
	}
	return n, b.end
}

// spoolAll reads ahead as far as it may. A client that leaves is noticed only after its body.
func (b *body) spoolAll() {
	if b.received() {
		return
	}
	for buf := make([]byte, 32<<10); ; {
		if _, err := b.readAhead(buf); err != nil {
			return
		}
	}
}

func (b *body) received() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return errors.Is(b.end, io.EOF)
}

// failure returns why the whole body can never be read, if that is known.
func (b *body) failure() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.end == nil || errors.Is(b.end, io.EOF) || errors.Is(b.end, net.ErrClosed) {
		return nil
	}
	if e, ok := errors.AsType[*relay.Exception](b.end); ok {
		return e
	}
	return relay.IncorrectData.Errorf("the request's body cannot be read: %v", b.end)
}

// whole returns the body from its start.
func (b *body) whole() io.ReadCloser {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sending = true
	if !errors.Is(b.end, io.EOF) || b.spool.Len() > relay.SpoolInMemory {
		return io.NopCloser(b)
	}
	// net/http writes such a body together with the headers.
	all := make([]byte, b.spool.Len())
	if _, err := io.ReadFull(&b.spool, all); err != nil {
		b.end = err
		return io.NopCloser(b)
	}
	return io.NopCloser(bytes.NewReader(all))
}

func (b *body) Read(p []byte) (int, error) {
	if n, err := b.readSpool(p); n > 0 || err != nil {
		return n, err
	}
	b.reading.Lock()
	defer b.reading.Unlock()
	if n, err := b.readSpool(p); n > 0 || err != nil {
		return n, err
	}
	n, err := b.source.Read(p)
	if err != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.end = err
	}
	return n, err
}

func (b *body) readSpool(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.spool.Len() > 0 {
		return b.spool.Read(p)
	}
	return 0, b.end
}

// close frees the spool. It guarantees that no more of the body is sent, and that the part sent does not pass for all.
func (b *body) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spool.Reset()
	b.end = net.ErrClosed
}

// readerFunc makes a reader of a method.
type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
