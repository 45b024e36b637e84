package upload

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
)

// jsonRows reads one object for each row. As in ClickHouse, an object may span
// lines, and the objects may have commas between them or an array around them.
type jsonRows struct {
	in      *input
	options Options
	columns columnSet
	inserts []*column
	// values has an entry for each column of the table, at the column's position.
	values []value
	// skipped is set if the object had an unknown key.
	skipped bool
	inArray bool
	// layout is that of the last object, and keys holds its text.
	layout []member
	keys   []byte
}

// member is one value's place in an object.
type member struct {
	// before is the text since the value before, such as ,"name":
	before []byte
	// column is nil if the value is skipped.
	column *column
}

func newJSONRows(in *input, columns columnSet, o Options) (*jsonRows, error) {
	r := &jsonRows{in: in, options: o, columns: columns, values: make([]value, len(columns.all))}
	r.inserts = filter(columns.all, (*column).insertable)
	if len(in.text) == 0 && !in.eof {
		if err := in.more(); err != nil {
			return nil, err
		}
	}
	if len(in.text) == 0 {
		return nil, errEmpty
	}
	return r, nil
}

func (r *jsonRows) given() []*column { return r.inserts }

// findObject consumes what stands before the next object.
func (r *jsonRows) findObject() error {
	for in := r.in; ; {
		if bytes.HasPrefix(in.text, []byte("\n{")) {
			in.text, in.line = in.text[1:], in.line+1
			return nil
		}
		rest := bytes.TrimLeft(in.text, " \t\r\n,")
		// A CR stays until it is known whether LF follows, so that the two count as one line break.
		if len(rest) == 0 && !in.eof && bytes.HasSuffix(in.text, []byte("\r")) {
			rest = in.text[len(in.text)-1:]
		}
		err := in.consume(len(in.text) - len(rest))
		switch {
		case err != nil:
		case len(rest) == 0 && in.eof && r.inArray:
			return refuseLine(in.line, "the file ends before its array does")
		case len(rest) == 0 && in.eof:
			return io.EOF
		case len(rest) == 0, rest[0] == '\r':
			err = in.more()
		case rest[0] == '{':
			return nil
		case rest[0] == '[' && !r.inArray, rest[0] == ']' && r.inArray:
			r.inArray, err = !r.inArray, in.consume(1)
		default:
			return refuseLine(in.line, "a JSON object is expected at %s", (&list{rest: rest}).upcoming())
		}
		if err != nil {
			return err
		}
	}
}

func (r *jsonRows) next(dst []byte) (_ []byte, line int, err error) {
	for empty := true; empty; {
		if err := r.findObject(); err != nil {
			return nil, 0, err
		}
		line = r.in.line
		end, problem := r.readObject()
		for ; errors.Is(problem, errCutShort) && !r.in.eof; end, problem = r.readObject() {
			if err := r.in.more(); err != nil {
				return nil, 0, err
			}
		}
		if problem != nil {
			return nil, 0, refuseLine(line, "%v", problem)
		}
		if err := r.in.consume(end); err != nil {
			return nil, 0, err
		}
		if empty = !slices.ContainsFunc(r.values, func(v value) bool { return v.form != absent }); empty && r.skipped {
			return nil, 0, refuseLine(line, "the row has no column of the table, which has %s", r.columns)
		}
	}
	for _, c := range r.inserts {
		if dst, err = c.append(dst, r.values[c.position]); err != nil {
			return nil, 0, refuseValue(line, c.Name, err)
		}
	}
	return dst, line, nil
}

// readObject fills values, and returns the object's length.
func (r *jsonRows) readObject() (int, error) {
	if n, ok := r.readLikeLast(); ok {
		return n, nil
	}
	r.skipped = false
	for i := range r.values {
		r.values[i].form = absent
	}
	r.layout, r.keys = r.layout[:0], r.keys[:0]
	object, _ := openList(r.in.text, "{")
	for from := 0; ; from = len(r.in.text) - len(object.rest) {
		key, v, ok, err := object.next()
		if err != nil {
			r.layout = r.layout[:0]
			return 0, err
		}
		if !ok {
			return len(r.in.text) - len(object.rest), nil
		}
		c := r.columns.exact[string(key.text)]
		if c == nil || !c.insertable() {
			if c, err = r.columns.resolve(string(key.text), r.options.SkipUnknownColumns); err != nil {
				return 0, err
			}
		}
		r.remember(r.in.text[from:len(r.in.text)-len(object.rest)-object.lastLength], c)
		switch {
		case c == nil:
			r.skipped = true
		case r.values[c.position].form != absent:
			return 0, fmt.Errorf("the column %s is given twice", c.Name)
		default:
			r.values[c.position] = v
		}
	}
}

func (r *jsonRows) remember(before []byte, c *column) {
	if len(r.layout) < maxCells {
		r.keys = append(r.keys, before...)
		r.layout = append(r.layout, member{r.keys[len(r.keys)-len(before):], c})
	}
}

// readLikeLast is a faster readObject for an object that differs from the last only in its values, as most do.
func (r *jsonRows) readLikeLast() (n int, ok bool) {
	object := list{rest: r.in.text}
	for _, m := range r.layout {
		if object.rest, ok = bytes.CutPrefix(object.rest, m.before); !ok {
			return 0, false
		}
		v, err := object.value()
		if err != nil {
			return 0, false
		}
		if m.column != nil {
			r.values[m.column.position] = v
		}
	}
	return len(r.in.text) - len(object.rest) + 1, ok && len(r.layout) < maxCells && bytes.HasPrefix(object.rest, []byte("}"))
}
