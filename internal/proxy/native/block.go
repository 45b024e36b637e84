package native

import (
	"strconv"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// The limits of a block. A compressed frame is the only part of one that is held in memory.
const (
	maxFrame   = 256 << 20
	maxColumns = 1 << 20
	maxRows    = 1 << 32
)

// skipData passes over the body of a packet that holds a block. Blocks have no length, so every column is walked.
func (r *reader) skipData(revision uint64, compressed bool) {
	r.skipStrings(1) // The name of an external table.
	if !compressed {
		r.skipBlock(revision)
		return
	}
	frames := relay.NewFrames(r, maxFrame)
	defer frames.Close()
	var plain reader
	plain.refill = func() (err error) {
		plain.buf, err = frames.Next()
		plain.at = 0
		return err
	}
	if plain.skipBlock(revision); plain.at < len(plain.buf) {
		plain.malformed("a compressed frame goes on after its block")
	}
	r.fail(plain.err)
}

func (r *reader) skipBlock(revision uint64) {
	r.block(revision, func(_, typeName string, rows uint64) {
		if rows > 0 {
			r.skipColumn(typeName, rows)
		}
	})
}

// block reads a block, and has each column's values read by the caller.
func (r *reader) block(revision uint64, values func(name, typeName string, rows uint64)) {
	for field := r.uvarint(); field != 0; field = r.uvarint() {
		switch field {
		case 1: // is_overflows
			r.skip(1, 1)
		case 2: // bucket_num
			r.skip(1, 4)
		default:
			r.malformed("a block has the unknown field %d", field)
		}
	}
	columns, rows := r.uvarint(), r.uvarint()
	if columns > maxColumns || rows > maxRows {
		r.malformed("a block states %d columns and %d rows", columns, rows)
	}
	for ; columns > 0 && r.err == nil; columns-- {
		name, typeName := r.string(), r.string()
		if revision >= withCustomSerialization && r.byte() != 0 {
			r.fail(relay.NotImplemented.Errorf("column %.100q has a custom serialization, which protocol revision %d lacks", name, revision))
		}
		values(name, typeName, rows)
	}
}

// result is the answer to one of the proxy's own queries.
type result struct {
	columns []string
	rows    [][]string
}

// maxResultRows bounds a result, whatever the client's session has made of the query.
const maxResultRows = 1 << 20

// readData adds the rows of an uncompressed Data packet.
func (res *result) readData(r *reader, revision uint64) {
	r.skipStrings(1)
	first := len(res.rows)
	r.block(revision, func(name, typeName string, rows uint64) {
		if rows == 0 {
			res.columns = append(res.columns, name)
		} else if typeName != "String" && typeName != "UInt8" || rows > uint64(maxResultRows-first) {
			r.malformed("the proxy's own query returned %d rows of type %.100s", rows, typeName)
		}
		for i := first; uint64(i-first) < rows && r.err == nil; i++ {
			if i == len(res.rows) {
				res.rows = append(res.rows, nil)
			}
			if typeName == "String" {
				res.rows[i] = append(res.rows[i], r.string())
			} else {
				res.rows[i] = append(res.rows[i], strconv.Itoa(int(r.byte())))
			}
		}
	})
}
