package native

import (
	"io"
	"sync"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// upload takes what a client sends for one statement. It is spooled while the
// statement waits, forwarded once it is sent, and dropped after that.
type upload struct {
	mu    sync.Mutex
	spool relay.Spool
	// decided is closed when the spool's time is over. Then to is where the bytes go, if anywhere.
	decided chan struct{}
	waiting bool
	to      io.Writer
}

func newUpload() *upload { return &upload{decided: make(chan struct{}), waiting: true} }

// Write blocks while the spool is full. It reports no failure of ClickHouse's: the
// reader of the answer does that, and the client must be able to finish writing to hear it.
func (u *upload) Write(p []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.waiting && !u.spool.Full() {
		return u.spool.Write(p)
	}
	if u.waiting {
		u.mu.Unlock()
		<-u.decided
		u.mu.Lock()
	}
	if u.to != nil {
		if _, err := u.to.Write(p); err != nil {
			u.to = nil
		}
	}
	return len(p), nil
}

// send writes start, then the spool without its first skip bytes, and forwards what comes later.
// It calls check between writes, since ClickHouse lists no query that it has only part of.
func (u *upload) send(to io.Writer, check func() error, start []byte, skip int64) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	defer u.stopWaiting()
	if _, err := io.CopyN(io.Discard, &u.spool, skip); err != nil {
		return err
	}
	for chunk := start; ; chunk = chunk[:0] {
		at := len(chunk)
		chunk = append(chunk, make([]byte, min(u.spool.Len(), largeBuffer))...)
		if _, err := io.ReadFull(&u.spool, chunk[at:]); err != nil {
			return err
		}
		if _, err := to.Write(chunk); err != nil {
			return err
		}
		if u.spool.Len() == 0 {
			u.to = to
			return nil
		}
		if err := check(); err != nil {
			return err
		}
	}
}

// drop guarantees that nothing more of this statement reaches ClickHouse.
func (u *upload) drop() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.to = nil
	u.stopWaiting()
}

func (u *upload) stopWaiting() {
	if u.waiting {
		u.waiting = false
		u.spool.Reset()
		close(u.decided)
	}
}

// queryText takes the rest of a Query packet. Nothing can be decided before its end, so it must fit.
type queryText struct{ *relay.Spool }

func (t queryText) Write(p []byte) (int, error) {
	if t.Full() {
		return 0, relay.TooMany.Errorf("the proxy has no room left to keep so long a statement; try again, or send its rows as a batch")
	}
	return t.Spool.Write(p)
}
