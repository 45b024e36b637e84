package upload

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tablelock/tablelock/lockengine"
)

// maxRowBytes bounds the memory that an upload takes.
const maxRowBytes = 32 << 20

// errMore is a scanner's answer when the text that it was given ends too soon.
var errMore = errors.New("more text is needed")

// input is a window on a file's text.
type input struct {
	// source decodes arrived, a few kilobytes at a time.
	source  io.Reader
	arrived *bufio.Reader
	buf     []byte
	// text is the part of buf that has not been consumed. It starts on line.
	text []byte
	line int
	eof  bool
	// beforeRead runs whenever reading may block.
	beforeRead func() error
}

func newInput(file io.Reader) *input {
	arrived := bufio.NewReaderSize(file, 256<<10)
	return &input{
		arrived: arrived, source: transform.NewReader(arrived, unicode.BOMOverride(transform.Nop)),
		buf: make([]byte, 256<<10), line: 1, beforeRead: func() error { return nil },
	}
}

// more extends text, or sets eof. It at least doubles text, so that a long row is scanned only a few times.
func (in *input) more() error {
	have := len(in.text)
	if have > maxRowBytes {
		return refuseLine(in.line, "the row is over the limit of %d MiB; is a quote or bracket left open?", maxRowBytes>>20)
	}
	if in.arrived.Buffered() == 0 {
		if err := in.beforeRead(); err != nil {
			return err
		}
	}
	want := min(max(2*have, 1), maxRowBytes+1)
	if want > len(in.buf) {
		in.buf = make([]byte, want)
	}
	copy(in.buf, in.text)
	// io.ReadAtLeast would report the file's end as it reports a body that was cut short.
	for n := have; !in.eof && (n < want || n < len(in.buf) && in.arrived.Buffered() > 0); {
		read, err := in.source.Read(in.buf[n:])
		if in.eof = errors.Is(err, io.EOF); err != nil && !in.eof {
			return err
		}
		n += read
		in.text = in.buf[:n]
	}
	return nil
}

// consume moves past n bytes, which must be UTF-8.
func (in *input) consume(n int) error {
	passed := in.text[:n]
	if !utf8.Valid(passed) {
		for i := 0; ; {
			r, size := utf8.DecodeRune(passed[i:])
			if r == utf8.RuneError && size == 1 {
				return notText(in.line + lineBreaks(passed[:i]))
			}
			i += size
		}
	}
	in.text, in.line = in.text[n:], in.line+lineBreaks(passed)
	return nil
}

func notText(line int) error {
	return refuseLine(line, "the file is not UTF-8 text; save it as UTF-8")
}

func lineBreaks(text []byte) int {
	n := bytes.Count(text, []byte("\n"))
	if bytes.IndexByte(text, '\r') >= 0 {
		n += bytes.Count(text, []byte("\r")) - bytes.Count(text, []byte("\r\n"))
	}
	return n
}

// pastBreak returns the offset after the line break, or the end of the file, at i.
func pastBreak(text []byte, i int, eof bool) (int, error) {
	switch {
	case !eof && (i == len(text) || i+1 == len(text) && text[i] == '\r'):
		return 0, errMore
	case bytes.HasPrefix(text[i:], []byte("\r\n")):
		return i + 2, nil
	}
	return min(i+1, len(text)), nil
}

// lineEnd returns the offset after the line that starts at an offset in text.
func (in *input) lineEnd(start int) (int, error) {
	for {
		i := len(in.text)
		if at := bytes.IndexAny(in.text[start:], "\r\n"); at >= 0 {
			i = start + at
		}
		if end, err := pastBreak(in.text, i, in.eof); err == nil {
			return end, nil
		}
		if err := in.more(); err != nil {
			return 0, err
		}
	}
}

func (in *input) skipLines(n int) error {
	for ; n > 0 && (!in.eof || len(in.text) > 0); n-- {
		end, err := in.lineEnd(0)
		if err != nil {
			return err
		}
		in.text, in.line = in.text[end:], in.line+1
	}
	return nil
}

func refuseLine(line int, format string, args ...any) error {
	return lockengine.Errorf(lockengine.Failed, "line %d: %s", line, fmt.Sprintf(format, args...))
}

func refuseValue(line int, column string, problem error) error {
	return lockengine.Errorf(lockengine.Failed, "line %d, column %s: %v", line, column, problem)
}

// show quotes text for a message, cut short if it is long.
func show(text []byte) string {
	const runes = 80
	if utf8.RuneCount(text) > runes {
		return fmt.Sprintf("%#.*q…", runes, text)
	}
	return fmt.Sprintf("%#q", text)
}
