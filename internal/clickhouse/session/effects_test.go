package session

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
)

func effectsOf(t *testing.T, req *http.Request, body string) lease.Effects {
	t.Helper()
	h, replay := readHead(req)
	sent, err := io.ReadAll(replay)
	require.NoError(t, err)
	require.Equal(t, body, string(sent))
	return h.effects()
}

func TestAStatementsEffectsAreReadFromItsStart(t *testing.T) {
	deleted := lease.Effects{Deleted: true}
	for _, c := range []struct {
		query, body string
		want        lease.Effects
	}{
		{"", "DELETE FROM t WHERE 1", deleted},
		{"", "\ufeff-- select\n# insert\n/* insert */ (delete from t where 1)", deleted},
		{"ALTER TABLE t", "DELETE WHERE 1", deleted},
		{"UPDATE t SET v = 1 WHERE 1", "", deleted},
		{"", "ALTER TABLE t " + strings.Repeat(" ", 2*headLimit) + "DELETE WHERE 1", deleted},
		{"", "OPTIMIZE TABLE t", lease.Effects{Optimized: true}},
		{"", "TRUNCATE t", lease.Effects{}},
		{"", "ALTER TABLE t ADD COLUMN updated Date", lease.Effects{}},
		{"", "SELECT 'DELETE'", lease.Effects{}},
		{"", "INSERT INTO t VALUES ('DELETE')" + strings.Repeat(",('')", headLimit), lease.Effects{}},
		{"INSERT INTO t FORMAT CSV", "DELETE FROM t", lease.Effects{}},
	} {
		req := httptest.NewRequest(http.MethodPost, "/?query="+url.QueryEscape(c.query), iotest.HalfReader(strings.NewReader(c.body)))
		assert.Equal(t, c.want, effectsOf(t, req, c.body), "%s %.60s", c.query, c.body)
	}
}

func TestAnInsertsRowsAreNotWaitedFor(t *testing.T) {
	req := httptest.NewRequest(http.MethodPost, "/", io.MultiReader(strings.NewReader("INSERT INTO t FORMAT CSV\ninsert_deduplicate=1"), iotest.ErrReader(io.ErrNoProgress)))
	h, _ := readHead(req)
	assert.Equal(t, head{keyword: "INSERT", text: []byte("\nINSERT INTO t ")}, h)
}

func TestCompressedStatementsAreRead(t *testing.T) {
	for encoding, compress := range map[string]func(io.Writer) io.WriteCloser{
		"br":  func(w io.Writer) io.WriteCloser { return brotli.NewWriter(w) },
		"lz4": func(w io.Writer) io.WriteCloser { return lz4.NewWriter(w) },
		"zstd": func(w io.Writer) io.WriteCloser {
			encoder, err := zstd.NewWriter(w)
			require.NoError(t, err)
			return encoder
		},
	} {
		for sql, deleted := range map[string]bool{"DELETE FROM t WHERE 1": true, "INSERT INTO t FORMAT Native\n\x01": false} {
			var body bytes.Buffer
			w := compress(&body)
			_, err := io.WriteString(w, sql)
			require.NoError(t, err)
			require.NoError(t, w.Close())
			req := httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body.Bytes()))
			req.Header.Set("Content-Encoding", encoding)
			assert.Equal(t, deleted, effectsOf(t, req, body.String()).Deleted, "%s: %s", encoding, sql)
		}
	}
	req := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("unreadable"))
	req.Header.Set("Content-Encoding", "xz")
	assert.True(t, effectsOf(t, req, "unreadable").Deleted)
}
