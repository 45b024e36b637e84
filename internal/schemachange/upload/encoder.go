package upload

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/tablelock/tablelock/lockengine"
)

// rowReader turns the rows of a file into RowBinaryWithDefaults.
type rowReader interface {
	// given returns the columns that each row has, in order.
	given() []*column
	// next appends a row, and returns the line that it starts on. After the last it returns io.EOF.
	next(dst []byte) (_ []byte, line int, err error)
}

// encoder converts one file.
type encoder struct {
	options Options
	table   *table
	file    io.Reader
	limit   int64

	in     *input
	reader rowReader

	rows  int64
	notes []string
	// digest identifies the rows that were written.
	digest string
}

// open reads up to the first row, and returns the columns that the rows have.
// Reading stops when ctx ends, even if the sender has stalled.
func (e *encoder) open(ctx context.Context) (_ []*column, err error) {
	received, receive := io.Pipe()
	context.AfterFunc(ctx, func() { _ = receive.CloseWithError(context.Cause(ctx)) })
	go func() {
		n, err := io.CopyBuffer(receive, io.LimitReader(e.file, e.limit+1), make([]byte, 256<<10))
		if n > e.limit {
			err = ErrTooLarge
		} else if err != nil {
			err = lockengine.Errorf(lockengine.Interrupted, "the file did not arrive whole: %v", err)
		}
		_ = receive.CloseWithError(err)
	}()
	e.in = newInput(received)
	if err := e.in.skipLines(e.options.SkipLines); err != nil {
		return nil, err
	}
	columns := newColumnSet(e.table.columns)
	if e.options.Format == JSONLines {
		e.reader, err = newJSONRows(e.in, columns, e.options)
	} else {
		var rows *delimitedRows
		if rows, err = newDelimitedRows(e.in, columns, e.options); err == nil && rows.title > 0 {
			e.notes = append(e.notes, fmt.Sprintf("the text above the column names on line %d was taken for a title", rows.title+1))
		}
		e.reader = rows
	}
	if err != nil {
		return nil, err
	}
	return e.reader.given(), nil
}

// writeTo writes whole rows only. With lines, each ends with its line's number, as a UInt64.
func (e *encoder) writeTo(w io.Writer, lines bool) error {
	hash := sha256.New()
	fmt.Fprint(hash, nameList(e.reader.given()))
	out := bufio.NewWriterSize(io.MultiWriter(hash, w), 256<<10)
	// ClickHouse gives up on a request that is silent for long, so a slow file's rows are not held back.
	e.in.beforeRead = out.Flush
	var row []byte
	for size := int64(0); ; e.rows++ {
		var line int
		var err error
		if row, line, err = e.reader.next(row[:0]); err == nil {
			if size += int64(len(row)); size > e.limit {
				err = ErrTooLarge
			}
		}
		if errors.Is(err, io.EOF) {
			err = out.Flush()
			e.digest = fmt.Sprintf("%x", hash.Sum(nil))
			return err
		}
		if err != nil {
			_ = out.Flush() // Only so that the last row is whole.
			return err
		}
		if lines {
			row = binary.LittleEndian.AppendUint64(append(row, hasValue), uint64(line))
		}
		if _, err := out.Write(row); err != nil {
			return err
		}
	}
}
