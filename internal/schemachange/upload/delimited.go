package upload

import (
	"bytes"
	"fmt"
	"io"
	"slices"
)

// delimitedRows reads CSV and TSV.
type delimitedRows struct {
	in      *input
	options Options
	columns columnSet
	splitter

	// title is the number of the last line above the header, if those lines held text.
	title int
	crlf  bool
	// fields are the header's, without the empty ones at its end. padded counts those too.
	fields []field
	padded int
	// width is the number of cells in the first row, and 0 before it.
	width int
	// allText is set if a row of empty strings would be a row of values.
	allText bool
}

// field is one position in a row.
type field struct {
	// column is nil if the field is skipped, or has no name.
	column *column
	// part is set if the field is one element of a tuple. first marks the first of them.
	part  *dataType
	first bool
}

func newDelimitedRows(in *input, columns columnSet, o Options) (*delimitedRows, error) {
	r := &delimitedRows{in: in, options: o, columns: columns, allText: true}
	header, line, err := r.findHeader()
	if err != nil {
		return nil, err
	}
	r.delimiter, r.padded = header.delimiter, len(header.names)
	if o.Format == TSV && r.delimiter == '\t' {
		r.tsv = &tsvDialect{
			declared: o.Escapes != "", escapes: o.Escapes == "backslash", plain: o.Escapes == "none" || o.Escapes == "" && header.quoted, windows: r.crlf,
		}
	}
	for header.names[len(header.names)-1] == "" {
		header.names = header.names[:len(header.names)-1]
	}
	seen := make(map[*column]bool)
	for _, name := range header.names {
		var f field
		if name != "" {
			if f.column, err = columns.resolve(name, o.SkipUnknownColumns); err != nil {
				return nil, refuseLine(line, "%v", err)
			}
		}
		if f.column != nil {
			if seen[f.column] {
				return nil, refuseLine(line, "the column %s is named twice", f.column.Name)
			}
			seen[f.column], r.allText = true, r.allText && f.column.dataType.text
		}
		r.fields = append(r.fields, f)
	}
	if len(seen) == 0 {
		return nil, refuseLine(line, "the file has no column that the table takes")
	}
	return r, nil
}

func (r *delimitedRows) given() []*column {
	var columns []*column
	for _, f := range r.fields {
		if f.column != nil {
			columns = append(columns, f.column)
		}
	}
	return columns
}

func (r *delimitedRows) next(dst []byte) (_ []byte, line int, err error) {
	for {
		line = r.in.line
		end, problem, err := r.row(r.in, 0)
		switch {
		case err != nil:
			return nil, 0, err
		case problem != nil:
			return nil, 0, refuseLine(line, "%v", problem)
		case end == 0:
			return nil, 0, io.EOF
		}
		if err := r.in.consume(end); err != nil {
			return nil, 0, err
		}
		if !r.isEmptyRow() {
			break
		}
	}
	if err := r.checkWidth(); err != nil {
		return nil, 0, refuseLine(line, "%v", err)
	}
	for i, c := range r.cells {
		if i < len(r.fields) && r.fields[i].column != nil {
			if dst, err = r.appendCell(dst, &r.fields[i], c); err != nil {
				return nil, 0, refuseValue(line, r.fields[i].column.Name, err)
			}
		} else if !c.blank() && !r.options.SkipUnknownColumns {
			return nil, 0, refuseLine(line, "%s is in position %d, where the header has no name; to leave that column out, give --skip-unknown-columns", show(c.text), i+1)
		}
	}
	return dst, line, nil
}

// isEmptyRow reports a row that a spreadsheet wrote for an empty one, and that would be stored as zeros.
func (r *delimitedRows) isEmptyRow() bool {
	return !slices.ContainsFunc(r.cells, func(c cell) bool { return !c.blank() || c.quoted && r.allText })
}

// checkWidth allows separators at the end of a row only if the header or all
// rows have them. In one row alone, they show that a value was split.
func (r *delimitedRows) checkWidth() error {
	n := len(r.cells)
	if r.width == 0 {
		r.width = n
		r.spreadTuples()
	}
	switch extra := r.cells[min(n, r.padded):]; {
	case n < len(r.fields):
		return fmt.Errorf("the row ends after %d of the header's %d values", n, len(r.fields))
	case slices.ContainsFunc(extra, func(c cell) bool { return !c.blank() }), n > r.padded && n != r.width:
		return fmt.Errorf("the row has %d values and the header %d; put quotes around a value that holds %q", n, len(r.fields), r.delimiter)
	case r.width > r.padded && n != r.width:
		return fmt.Errorf("the row has %d values, and the first row has %d; put quotes around a value that holds %q", n, r.width, r.delimiter)
	}
	return nil
}

// spreadTuples follows ClickHouse's CSV, in which a tuple has one name in the header and a cell for each element.
func (r *delimitedRows) spreadTuples() {
	var spread []field
	for _, f := range r.fields {
		if f.column == nil || f.column.dataType.elements == nil {
			spread = append(spread, f)
			continue
		}
		if at := len(spread); at < len(r.cells) && bytes.HasPrefix(r.cells[at].text, []byte("(")) {
			return
		}
		for i, leaf := range f.column.dataType.leaves() {
			spread = append(spread, field{column: f.column, part: leaf, first: i == 0})
		}
	}
	if r.tsv == nil && len(spread) == r.width && r.width > r.padded {
		r.fields, r.padded = spread, r.width
	}
}

func (r *delimitedRows) appendCell(dst []byte, f *field, c cell) (_ []byte, err error) {
	v := value{text: c.text}
	switch {
	case !c.quoted && string(c.text) == `\N`:
		v.form = null
	case c.quoted:
		v.form = quoted
	case r.tsv == nil:
		if len(c.text) == 0 {
			v.form = absent
		}
	case !f.column.dataType.composite && bytes.IndexByte(c.text, '\\') >= 0:
		// ClickHouse does not escape an array a second time.
		if v.text, err = r.tsv.unescape(c.text); err != nil {
			return nil, err
		}
	}
	if f.part == nil {
		return f.column.append(dst, v)
	}
	if f.first {
		dst = append(dst, hasValue)
	}
	if f.part.isEmpty(v) {
		return append(dst, f.part.zero...), nil
	}
	return f.part.append(dst, v)
}
