package native

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// maxName bounds every string that is kept, except SQL.
const maxName = 1 << 20

// reader reads the protocol's values. After the first error it returns zeros, so
// a caller checks err at the end, and in any loop whose length the peer chose.
type reader struct {
	buf []byte
	at  int
	err error
	// refill is called when all of buf has been read, and changes buf and at.
	refill func() error
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

func (r *reader) malformed(format string, args ...any) {
	r.fail(relay.IncorrectData.Errorf(format, args...))
}

// ready waits for at least one unread byte.
func (r *reader) ready() bool {
	for r.err == nil && r.at == len(r.buf) {
		r.err = r.refill()
	}
	return r.err == nil
}

// take returns up to n bytes, which are valid until the next read. It returns none only after an error.
func (r *reader) take(n uint64) []byte {
	if !r.ready() {
		return nil
	}
	start := r.at
	r.at += int(min(n, uint64(len(r.buf)-r.at)))
	return r.buf[start:r.at]
}

func (r *reader) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, r.err
	}
	return copy(p, r.take(uint64(len(p)))), r.err
}

func (r *reader) peek() byte {
	if !r.ready() {
		return 0
	}
	return r.buf[r.at]
}

func (r *reader) byte() byte {
	if !r.ready() {
		return 0
	}
	r.at++
	return r.buf[r.at-1]
}

// fixed reads a little-endian number of that many bytes.
func (r *reader) fixed(width int) (n uint64) {
	for i := range width {
		n |= uint64(r.byte()) << (8 * i)
	}
	return n
}

func (r *reader) uvarint() (n uint64) {
	for i := range binary.MaxVarintLen64 {
		b := r.byte()
		n |= uint64(b&0x7f) << (7 * i)
		if b < 0x80 {
			return n
		}
	}
	r.malformed("a number is too long")
	return 0
}

func (r *reader) string() string {
	n := r.uvarint()
	if n > maxName {
		r.malformed("a string has %d bytes, and the limit is %d", n, maxName)
	}
	var text bytes.Buffer
	for uint64(text.Len()) < n && r.err == nil {
		text.Write(r.take(n - uint64(text.Len())))
	}
	return text.String()
}

// maxSkip is far more than ClickHouse takes in one column. A larger size is a mistake, and is not waited for.
const maxSkip = 1 << 36

// skip passes over count values of that width.
func (r *reader) skip(count, width uint64) {
	overflow, n := bits.Mul64(count, width)
	if overflow != 0 || n > maxSkip {
		r.malformed("a block states an impossible size")
	}
	for n > 0 && r.err == nil {
		n -= uint64(len(r.take(n)))
	}
}

func (r *reader) skipStrings(count uint64) {
	for count > 0 && r.err == nil {
		// Most strings have a length of one byte and lie within the buffer.
		buf, at := r.buf, r.at
		for ; count > 0 && at < len(buf) && buf[at] < 0x80 && at+int(buf[at]) < len(buf); count-- {
			at += 1 + int(buf[at])
		}
		if r.at = at; count > 0 {
			r.skip(r.uvarint(), 1)
			count--
		}
	}
}

func (r *reader) skipUvarints(count int) {
	for range count {
		r.uvarint()
	}
}

func appendString(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}
