package upload

import (
	"bytes"
	"errors"
)

// cell is one field of CSV or TSV, without its quotes.
type cell struct {
	text   []byte
	quoted bool
}

func (c cell) blank() bool { return len(trim(c.text)) == 0 }

// splitter cuts rows of CSV or TSV into cells. encoding/csv would not do: it
// hides whether a cell was quoted, and rewrites the line breaks in one.
type splitter struct {
	delimiter byte
	// tsv is nil for CSV.
	tsv *tsvDialect

	cells []cell
	// unquoted holds the text of the cells that had doubled quotes.
	unquoted []byte
}

var (
	errOpenQuote  = errors.New("a quote is never closed")
	errAfterQuote = errors.New(`text follows a closing quote; write a quote within quotes as ""`)
)

// row reads the row at an offset of the input into cells, and returns the offset after it.
// problem is a fault of that row, and err one of reading.
func (s *splitter) row(in *input, start int) (end int, problem, err error) {
	for {
		n, problem := s.split(in.text[start:], in.eof)
		if !errors.Is(problem, errMore) {
			return start + n, problem, nil
		}
		if err := in.more(); err != nil {
			return 0, nil, err
		}
	}
}

func (s *splitter) split(text []byte, eof bool) (int, error) {
	s.cells, s.unquoted = s.cells[:0], s.unquoted[:0]
	if n, ok := s.splitPlain(text); ok {
		return n, nil
	}
	s.cells = s.cells[:0]
	for i := 0; ; i++ {
		c, n, err := s.cell(text[i:], eof)
		if err != nil {
			return 0, err
		}
		if len(s.cells) == maxCells {
			return 0, errTooWide
		}
		s.cells = append(s.cells, c)
		if i += n; i == len(text) || text[i] != s.delimiter {
			return pastBreak(text, i, eof)
		}
	}
}

// splitPlain is a faster split for a short line without quotes or backslashes, as most are.
func (s *splitter) splitPlain(text []byte) (n int, ok bool) {
	n = bytes.IndexByte(text[:min(len(text), maxCells)], '\n')
	if n < 0 {
		return 0, false
	}
	line := bytes.TrimSuffix(text[:n], []byte("\r"))
	if bytes.IndexByte(line, '"') >= 0 || bytes.IndexByte(line, '\r') >= 0 || s.tsv != nil && bytes.IndexByte(line, '\\') >= 0 {
		return 0, false
	}
	for {
		end := bytes.IndexByte(line, s.delimiter)
		if end < 0 {
			s.cells = append(s.cells, s.bareCell(line))
			return n + 1, true
		}
		s.cells, line = append(s.cells, s.bareCell(line[:end])), line[end+1:]
	}
}

// bareCell drops the spaces around a cell of CSV.
func (s *splitter) bareCell(text []byte) cell {
	if s.tsv == nil && len(text) > 0 && (text[0] <= ' ' || text[len(text)-1] <= ' ') {
		text = bytes.Trim(text, " \t")
	}
	return cell{text: text}
}

// maxCells keeps a row of nothing but delimiters from taking far more memory than its text.
const maxCells = 100_000

var errTooWide = errors.New("the row is over the limit of 100,000 values")

func (s *splitter) ends(c byte) bool { return c == s.delimiter || c == '\n' || c == '\r' }

// cell returns the cell that text starts with, and the offset of what ends it.
func (s *splitter) cell(text []byte, eof bool) (cell, int, error) {
	if s.tsv != nil {
		return s.tsvCell(text, eof)
	}
	start := s.pastSpaces(text, 0)
	if start < len(text) && text[start] == '"' {
		return s.quotedCell(text, start, eof)
	}
	end := s.cellEnd(text, start)
	return s.bareCell(text[start:end]), end, nil
}

func (s *splitter) cellEnd(text []byte, i int) int {
	for i < len(text) && !s.ends(text[i]) {
		i++
	}
	return i
}

func (s *splitter) pastSpaces(text []byte, i int) int {
	for i < len(text) && (text[i] == ' ' || text[i] == '\t') && text[i] != s.delimiter {
		i++
	}
	return i
}

func (s *splitter) quotedCell(text []byte, open int, eof bool) (cell, int, error) {
	from, kept := open+1, len(s.unquoted)
	for {
		n := bytes.IndexByte(text[from:], '"')
		quote := from + n
		switch {
		case !eof && (n < 0 || quote+1 == len(text)):
			return cell{}, 0, errMore
		case n < 0:
			return cell{}, 0, errOpenQuote
		case quote+1 < len(text) && text[quote+1] == '"':
			s.unquoted, from = append(s.unquoted, text[from:quote+1]...), quote+2
			continue
		}
		c := cell{text: text[from:quote], quoted: true}
		if from > open+1 {
			s.unquoted = append(s.unquoted, c.text...)
			c.text = s.unquoted[kept:]
		}
		end := s.pastSpaces(text, quote+1)
		if end < len(text) && !s.ends(text[end]) {
			return cell{}, 0, errAfterQuote
		}
		return c, end, nil
	}
}
