package session

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
)

// EffectsOf returns those of a statement.
func EffectsOf(sql string) lease.Effects {
	h := head{text: []byte(sql + "\n")}
	h.parse()
	return h.effects()
}

// headLimit is ClickHouse's default max_query_size. Only an INSERT's rows come after it.
const headLimit = 256 << 10

// The patterns err towards a delete: that only turns deduplication off, while a missed one loses rows.
var (
	firstWord = regexp.MustCompile(`^(?:\s|\x{FEFF}|\(|--.*\n|#.*\n|/\*(?s:.*?)\*/)*(\w+)\W`)
	// TRUNCATE and the commands on partitions make ClickHouse forget their inserts by themselves.
	deleting        = regexp.MustCompile(`(?i)\b(DELETE|UPDATE|CLEAR|DEDUPLICATE)\b`)
	rowsOrSelect    = regexp.MustCompile(`(?i)\bSELECT\b|(\bVALUES\s*\(|\bFORMAT\s+\w+\s)`)
	dedupSetting    = regexp.MustCompile(`(?i)\b(insert_deduplicat\w+|deduplicate_insert\w*|(insert_select|async_insert)_deduplicate)\W?\s*=`)
	harmlessStarter = regexp.MustCompile(`^(SELECT|SHOW|DESC|DESCRIBE|EXISTS|EXPLAIN|CHECK|USE|SYSTEM|KILL)$`)
)

// head is a statement without its rows.
type head struct {
	// keyword is its first word, in upper case.
	keyword string
	text    []byte
	// partial means that the rest could not be read.
	partial bool
}

// parse reports whether the text so far is all that is needed.
func (h *head) parse() (complete bool) {
	m := firstWord.FindSubmatch(h.text)
	if m == nil {
		return false
	}
	if h.keyword = strings.ToUpper(string(m[1])); h.keyword != "INSERT" {
		return harmlessStarter.MatchString(h.keyword)
	}
	at := rowsOrSelect.FindSubmatchIndex(h.text)
	if at == nil || at[2] < 0 {
		return false
	}
	h.text = h.text[:at[0]]
	return true
}

func (h head) effects() lease.Effects {
	if h.keyword == "INSERT" || h.keyword == "WITH" || h.keyword == "SET" || harmlessStarter.MatchString(h.keyword) {
		return lease.Effects{}
	}
	return lease.Effects{Deleted: h.partial || deleting.Match(h.text), Optimized: h.keyword == "OPTIMIZE"}
}

// readHead reads the start of a request's statement, which is its parameter query
// followed by its body. It returns a body that gives the same bytes again.
func readHead(req *http.Request) (h head, body io.ReadCloser) {
	params := req.URL.Query()
	if h.text = []byte(params.Get("query") + "\n"); h.parse() || req.Body == nil || req.Body == http.NoBody {
		return h, req.Body
	}
	var taken bytes.Buffer
	body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(&taken, req.Body), req.Body}
	if params.Get("decompress") == "1" || strings.HasPrefix(req.Header.Get("Content-Type"), "multipart/") {
		h.partial = !params.Has("query")
		return h, body
	}
	text, err := clickhouse.Decompressed(req.Header.Get("Content-Encoding"), io.TeeReader(io.LimitReader(req.Body, maxCompressedHead), &taken))
	// Reading twice as much each time keeps the parsing linear.
	for size := 512; err == nil && len(h.text) < headLimit; size = len(h.text) {
		chunk := make([]byte, size)
		var n int
		n, err = text.Read(chunk)
		if h.text = append(h.text, chunk[:n]...); errors.Is(err, io.EOF) {
			h.text = append(h.text, '\n')
		}
		if h.parse() {
			return h, body
		}
	}
	h.partial = !errors.Is(err, io.EOF)
	return h, body
}

// maxCompressedHead has room for the largest block of any of the encodings.
const maxCompressedHead = 8 << 20
