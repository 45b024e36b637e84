package relay

import (
	"errors"
	"io"

	"github.com/tablelock/tablelock/internal/clickhouse/statement"
)

// MaxSQL is how much of a statement is read, an INSERT's rows aside. It is four
// times ClickHouse's default max_query_size.
const MaxSQL = 1 << 20

// ReadSQL reads a statement up to its rows, and perhaps a little further. It never
// waits for more than that, since a client may send its rows slowly.
func ReadSQL(r io.Reader) (sql string, partial bool) {
	text := make([]byte, 0, 1024)
	for scanned := 0; len(text) < MaxSQL; {
		if len(text) == cap(text) {
			text = append(make([]byte, 0, 2*len(text)), text...)
		}
		n, err := r.Read(text[len(text):cap(text)])
		text = text[:len(text)+n]
		// Scanning a long text only when it has grown by a quarter keeps the work linear.
		if err == nil && len(text) > 4096 && len(text) < min(scanned+scanned/4, MaxSQL) {
			continue
		}
		sql, scanned = string(text), len(text)
		if end := statement.RowsStart(sql); end > 0 {
			return sql[:end], false
		}
		if err != nil {
			return sql, !errors.Is(err, io.EOF)
		}
	}
	return sql, true
}
