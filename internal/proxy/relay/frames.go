package relay

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// The layout of a frame's header. Its size counts from the method on.
const (
	methodAt     = 16
	sizeAt       = 17
	plainSizeAt  = 21
	frameHeader  = 25
	methodNone   = 0x02
	methodLZ4    = 0x82
	methodZSTD   = 0x90
	maxLZ4Growth = 255
)

var (
	framesPool  = sync.Pool{New: func() any { return new(Frames) }}
	zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
	})
)

// Frames decompresses ClickHouse's own compressed format. It leaves the checksums to whoever
// uses the data: ch-go's reader always checks them, and an HTTP client may omit them.
type Frames struct {
	source     io.Reader
	limit      int
	header     [frameHeader]byte
	compressed bytes.Buffer
	plain      []byte
	unread     []byte
}

// NewFrames reads frames of up to limit bytes, and never reads ahead. Close returns its buffers.
func NewFrames(source io.Reader, limit int) *Frames {
	f := framesPool.Get().(*Frames)
	f.source, f.limit = source, limit
	return f
}

// Close ends the use of f and of the slices that it returned.
func (f *Frames) Close() {
	f.source, f.unread = nil, nil
	framesPool.Put(f)
}

// Next returns the content of the next frame, which is valid until the next call.
func (f *Frames) Next() ([]byte, error) {
	if _, err := io.ReadFull(f.source, f.header[:]); err != nil {
		return nil, err
	}
	size := int64(binary.LittleEndian.Uint32(f.header[sizeAt:])) - (frameHeader - methodAt)
	plainSize := int64(binary.LittleEndian.Uint32(f.header[plainSizeAt:]))
	method := f.header[methodAt]
	switch {
	case method != methodNone && method != methodLZ4 && method != methodZSTD:
		return nil, NotImplemented.Errorf("compression method %#x is not supported; use LZ4 or ZSTD", method)
	case max(size, plainSize) > int64(f.limit):
		return nil, IncorrectData.Errorf("a compressed frame has %d bytes, and the limit is %d; send smaller blocks", max(size, plainSize), f.limit)
	case size < 0, method == methodLZ4 && plainSize > size*maxLZ4Growth:
		return nil, IncorrectData.Errorf("a compressed frame states impossible sizes")
	}
	// The buffer grows as the bytes come, whatever the header claims.
	f.compressed.Reset()
	if n, err := f.compressed.ReadFrom(io.LimitReader(f.source, size)); err != nil {
		return nil, err
	} else if n < size {
		return nil, io.ErrUnexpectedEOF
	}
	plain, err := f.decompress(method, int(plainSize))
	if err != nil || len(plain) != int(plainSize) {
		return nil, IncorrectData.Errorf("a compressed frame is corrupt")
	}
	return plain, nil
}

func (f *Frames) decompress(method byte, size int) ([]byte, error) {
	if method == methodNone {
		return f.compressed.Bytes(), nil
	}
	f.plain = slices.Grow(f.plain[:0], size)
	if method == methodLZ4 {
		n, err := lz4.UncompressBlock(f.compressed.Bytes(), f.plain[:size])
		return f.plain[:n], err
	}
	decoder, err := zstdDecoder()
	if err != nil {
		return nil, err
	}
	return decoder.DecodeAll(f.compressed.Bytes(), f.plain)
}

func (f *Frames) Read(p []byte) (n int, err error) {
	for len(f.unread) == 0 && err == nil {
		f.unread, err = f.Next()
	}
	n = copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, err
}
