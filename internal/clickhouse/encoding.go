package clickhouse

import (
	"compress/bzip2"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// MaxWindow bounds the memory that decompressing the start of a request's body takes.
const MaxWindow = 32 << 20

// Decompressed reads a body with that Content-Encoding. Of ClickHouse's encodings it lacks xz and snappy.
func Decompressed(encoding string, r io.Reader) (io.Reader, error) {
	switch strings.ToLower(encoding) {
	case "", "identity", "none":
		return r, nil
	case "gzip", "gz":
		return gzip.NewReader(r)
	case "deflate":
		return zlib.NewReader(r)
	case "br", "brotli":
		return brotli.NewReader(r), nil
	case "lz4":
		return lz4.NewReader(r), nil
	case "bz2":
		return bzip2.NewReader(r), nil
	case "zstd", "zst":
		// With one thread it starts no goroutine, and so needs no closing.
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(MaxWindow))
	}
	return nil, errors.ErrUnsupported
}
