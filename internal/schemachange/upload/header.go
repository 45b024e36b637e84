package upload

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"

	"github.com/tablelock/tablelock/lockengine"
)

// titleLines is how many lines with text may stand above a header.
const titleLines = 20

// headerLine is a line of the file, read as a header with one delimiter.
type headerLine struct {
	start, end int
	delimiter  byte
	names      []string
	quoted     bool
	// filled counts the names that are not empty, and known those that the table has.
	filled, known int
}

func (r *delimitedRows) readAsHeader(start int, delimiter byte) (headerLine, error) {
	s := splitter{delimiter: delimiter}
	end, problem, err := s.row(r.in, start)
	h := headerLine{start: start, end: end, delimiter: delimiter, quoted: true}
	if problem != nil || err != nil {
		return h, err
	}
	for _, c := range s.cells {
		name := string(c.text)
		if r.columns.find(name) == nil {
			name = strings.Trim(strings.TrimSpace(name), "\ufeff")
		}
		if unescaped, _ := unescape(c.text); r.options.Format == TSV && r.columns.find(string(unescaped)) != nil {
			name = string(unescaped)
		}
		if h.names = append(h.names, name); name != "" {
			h.filled, h.quoted = h.filled+1, h.quoted && c.quoted
		}
		if r.columns.find(name) != nil {
			h.known++
		}
	}
	return h, nil
}

// bestReading tries each delimiter on a line, and keeps the one that gives the most columns of the table.
func (r *delimitedRows) bestReading(start int) (best headerLine, err error) {
	delimiters := ",;\t|"
	if r.options.Delimiter != "" {
		delimiters = r.options.Delimiter
	} else if r.options.Format == TSV {
		delimiters = "\t,;|"
	}
	for i := range len(delimiters) {
		h, err := r.readAsHeader(start, delimiters[i])
		if err != nil {
			return h, err
		}
		if i == 0 || h.known > best.known {
			best = h
		}
	}
	return best, nil
}

// findHeader consumes the file up to its first row. Lines above the header are
// taken for a title only if they have fewer values than it, so that no row is dropped as one.
func (r *delimitedRows) findHeader() (header headerLine, line int, err error) {
	in := r.in
	var above []headerLine
	for start := 0; len(above) <= titleLines && (header.known == 0 || header.known < header.filled); {
		next, err := in.lineEnd(start)
		if err != nil {
			return header, 0, err
		}
		if next == start {
			break
		}
		if !utf8.Valid(in.text[start:next]) || len(above) == 0 && bytes.IndexByte(in.text[start:next], 0) >= 0 {
			return header, 0, notText(in.line + lineBreaks(in.text[:start]))
		}
		if len(bytes.Trim(in.text[start:next], " \t\r\n,;|\""+r.options.Delimiter)) > 0 {
			h, err := r.bestReading(start)
			if err != nil {
				return header, 0, err
			}
			if above = append(above, h); h.known > header.known && (header.known == 0 || h.filled > header.filled) {
				header = h
			}
		}
		start = next
	}
	lineOf := func(h headerLine) int { return in.line + lineBreaks(in.text[:h.start]) }
	if len(above) == 0 {
		return header, 0, errEmpty
	}
	if header.known == 0 {
		first, _, _ := bytes.Cut(in.text[above[0].start:], []byte("\n"))
		return header, 0, refuseLine(lineOf(above[0]), "%s names no column of the table, which has %s. A file begins with a line of column names. "+
			"If they are separated by something else, give the delimiter with --delimiter; if a long title comes first, give --skip-lines", show(trim(first)), r.columns)
	}
	line = lineOf(header)
	for _, title := range above[:slices.IndexFunc(above, func(h headerLine) bool { return h.start == header.start })] {
		if title, err = r.readAsHeader(title.start, header.delimiter); err != nil {
			return header, 0, err
		}
		if title.filled >= header.filled {
			return header, 0, refuseLine(lineOf(title), "this may be a title or a row, as the column names are on line %d; to ignore what is above them, give --skip-lines %d", line, line-1)
		}
		r.title = line - 1
	}
	r.crlf = bytes.HasSuffix(in.text[:header.end], []byte("\r\n"))
	return header, line, in.consume(header.end)
}

var errEmpty = lockengine.Errorf(lockengine.Failed, "the file is empty")

// columnSet finds a table's columns by the names that a file gives them.
type columnSet struct {
	all   []*column
	exact map[string]*column
	// folded has nil for a name that several columns share but for its case.
	folded map[string]*column
}

func newColumnSet(columns []*column) columnSet {
	s := columnSet{all: columns, exact: make(map[string]*column), folded: make(map[string]*column)}
	for _, c := range columns {
		s.exact[c.Name] = c
		lower := strings.ToLower(c.Name)
		if _, shared := s.folded[lower]; shared {
			c = nil
		}
		s.folded[lower] = c
	}
	return s
}

func (s columnSet) find(name string) *column {
	if c := s.exact[name]; c != nil {
		return c
	}
	return s.folded[strings.ToLower(strings.TrimSpace(name))]
}

// resolve returns the column that takes a name's values. It is nil if they are to be skipped.
func (s columnSet) resolve(name string, skipUnknown bool) (*column, error) {
	const advice = "to leave it out, give --skip-unknown-columns"
	c := s.find(name)
	switch {
	case c != nil && c.insertable():
		return c, nil
	case skipUnknown:
		return nil, nil
	case c != nil:
		return nil, fmt.Errorf("the column %s is %s, so ClickHouse computes it; %s", c.Name, c.DefaultKind, advice)
	}
	if i := slices.IndexFunc(s.all, func(c *column) bool {
		return len(name) < 100 && levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(c.Name)) <= min(2, len(c.Name)/2)
	}); i >= 0 {
		return nil, fmt.Errorf("the table has no column %s; did you mean %s? Rename it or, %s", show([]byte(name)), s.all[i].Name, advice)
	}
	return nil, fmt.Errorf("the table has no column %s, only %s; %s", show([]byte(name)), s, advice)
}

func (s columnSet) String() string {
	const most = 12
	var names []string
	for _, c := range s.all[:min(most, len(s.all))] {
		names = append(names, c.Name)
	}
	if len(s.all) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(s.all)-most)
	}
	return strings.Join(names, ", ")
}
