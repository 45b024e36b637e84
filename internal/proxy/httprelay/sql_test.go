package httprelay

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go/compress"
	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// form is one way to send a statement.
type form struct {
	name, params, contentType, encoding string
	body                                []byte
}

func encoded(encoding string, data []byte) []byte {
	var out bytes.Buffer
	var w io.WriteCloser
	switch encoding {
	case "gzip":
		w = gzip.NewWriter(&out)
	case "deflate":
		w = zlib.NewWriter(&out)
	case "br":
		w = brotli.NewWriterLevel(&out, 1)
	case "lz4":
		w = lz4.NewWriter(&out)
	case "zstd":
		w, _ = zstd.NewWriter(&out)
	}
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

func framed(method compress.Method, pieces ...string) (frames []byte) {
	w := compress.NewWriter(compress.LevelZero, method)
	for _, piece := range pieces {
		_ = w.Compress([]byte(piece))
		frames = append(frames, w.Data...)
	}
	return frames
}

// forms returns the ways to send an INSERT INTO t of one number a line.
func forms(rows string) []form {
	const head = "INSERT INTO t FORMAT TSV"
	all := []form{
		{name: "plain", body: []byte(head + "\n" + rows)},
		{name: "URL", params: "query=" + url.QueryEscape(head) + "&query=ignored", body: []byte(rows)},
		{name: "URL and body", params: "query=INSERT+INTO", body: []byte("t FORMAT TSV\n" + rows)},
		{name: "LZ4 frames", params: "decompress=1", body: framed(compress.LZ4, head[:10], head[10:]+"\n"+rows)},
		{name: "ZSTD frames in gzip", params: "decompress=1", encoding: "gzip", body: encoded("gzip", framed(compress.ZSTD, head+"\n", rows))},
	}
	for _, encoding := range []string{"gzip", "deflate", "br", "lz4", "zstd"} {
		all = append(all, form{name: encoding, encoding: encoding, body: encoded(encoding, []byte(head+"\n"+rows))})
	}
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	_ = w.WriteField("query", " INTO {into:Identifier}")
	file, _ := w.CreateFormFile("query", "rows")
	_, _ = io.WriteString(file, rows)
	_ = w.WriteField("query", " SELECT * FROM query")
	_ = w.WriteField("param_into", "t")
	_ = w.Close()
	return append(all, form{name: "multipart", params: "query=INSERT&query_structure=n+UInt64", contentType: w.FormDataContentType(), body: body.Bytes()})
}

func (f form) request(address string) *http.Request {
	r, err := http.NewRequest(http.MethodPost, address+"&"+f.params, bytes.NewReader(f.body))
	if err != nil {
		return nil
	}
	for name, value := range map[string]string{"Content-Type": f.contentType, "Content-Encoding": f.encoding} {
		if value != "" {
			r.Header.Set(name, value)
		}
	}
	return r
}

func statementOf(r *http.Request) relay.Statement {
	params, _ := Params(r)
	return readStatement(r, params, r.Body)
}

func TestWhatCannotBeReadIsPartial(t *testing.T) {
	whole := forms("1\n")
	multi := whole[len(whole)-1]
	multi.body = multi.body[:len(multi.body)-30]
	for _, f := range []form{
		{name: "unknown encoding", encoding: "xz", body: []byte("x")},
		{name: "corrupt", encoding: "gzip", body: []byte("DROP TABLE t")},
		{name: "no frames", params: "decompress=1", body: []byte(strings.Repeat("DROP TABLE t", 9))},
		{name: "endless", encoding: "zstd", body: encoded("zstd", make([]byte, 8<<20))},
		multi,
	} {
		assert.True(t, statementOf(f.request("/?")).Partial, f.name)
	}
	assert.False(t, statementOf(form{params: "query=INSERT+INTO+t+FORMAT+CSV", encoding: "xz", body: []byte("x")}.request("/?")).Partial)
	assert.True(t, statementOf(httptest.NewRequest(http.MethodPost, "/load", nil)).Partial)
	assert.False(t, statementOf(httptest.NewRequest(http.MethodGet, "/play", nil)).Partial)
}

func FuzzReadStatement(f *testing.F) {
	for _, each := range forms("1\n2\n") {
		f.Add(each.params, each.contentType, each.encoding, each.body)
	}
	f.Fuzz(func(t *testing.T, params, contentType, encoding string, body []byte) {
		r := form{params: params, contentType: contentType, encoding: encoding, body: body}.request("/?")
		if r == nil {
			return
		}
		before, malformed := Params(r)
		if malformed != nil {
			return
		}
		require.LessOrEqual(t, len(statementOf(r).SQL), relay.MaxSQL+len(params))

		after, err := url.ParseQuery(withParams(rawParams(r), url.Values{"log_comment": {"tag"}, "query": nil}))
		require.NoError(t, err)
		before.Set("log_comment", "tag")
		before.Del("query")
		require.Equal(t, before, after)
	})
}
