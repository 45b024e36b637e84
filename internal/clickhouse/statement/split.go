package statement

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
)

// Script is what a file of SQL says to run.
type Script struct {
	Pieces []Piece
	// Skipped are the file's rollback sections that hold more than comments.
	Skipped []change.Skipped

	text string
}

// Piece is one statement of a file, without the comments around it and its semicolon.
type Piece struct {
	SQL string
	// Line is where it starts, counted from 1.
	Line int

	end int
	// heading is the marker of the forward section that it stands in, if any.
	heading string
}

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Split cuts a file into the statements of its forward part, and gives up as soon
// as there are more than limit. The file is UTF-8, or UTF-16 with a byte order
// mark, and any of its line endings is read as "\n".
func Split(file []byte, limit int) (Script, error) {
	decoded, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(file))
	if err != nil {
		return Script{}, lockengine.Errorf(lockengine.Invalid, "the file is not text: %v", err)
	}
	s := Script{text: newlines.Replace(decoded)}
	if err := checkText(s.text); err != nil {
		return Script{}, err
	}
	for part, err := range sections(s.text) {
		if err == nil {
			err = s.add(part, limit)
		}
		if err != nil {
			return Script{}, err
		}
	}
	switch {
	case len(s.Pieces) > 0:
		return s, nil
	case len(s.Skipped) > 0:
		return Script{}, lockengine.Errorf(lockengine.Invalid, "the file holds no SQL statement but in %s, which is never run", s.Skipped[0])
	}
	return Script{}, lockengine.Errorf(lockengine.Invalid, "the file holds no SQL statement")
}

func (s *Script) add(part section, limit int) error {
	sql := s.text[:part.end]
	line, counted := part.line, part.start
	lineOf := func(at int) int {
		line, counted = line+strings.Count(sql[counted:at], "\n"), at
		return line
	}
	l := lexer{sql: sql, at: part.start}
	if part.rollback && l.nextSQL() < len(sql) {
		s.Skipped = append(s.Skipped, change.Skipped{Marker: Shorten(fmt.Sprintf("%.1000s", part.heading)), FirstLine: part.line, LastLine: lineOf(len(strings.TrimRight(sql, " \t\n")))})
	}
	for !part.rollback && l.at < len(sql) && len(s.Pieces) <= limit {
		first, last, rows := l.statement()
		if first.kind == 0 {
			continue
		}
		if last.kind == unclosed {
			return lockengine.Errorf(lockengine.InvalidSQL, "line %d: a quote or comment opens here and is never closed", lineOf(last.at))
		}
		end := last.end()
		if rows {
			var doubt string
			if end, doubt = rowsEnd(sql, first, last); doubt != "" {
				return lockengine.Errorf(lockengine.Invalid, "line %d: %s", lineOf(end), doubt)
			}
			l.at = end
		}
		s.Pieces = append(s.Pieces, Piece{SQL: sql[first.at:end], Line: lineOf(first.at), end: end, heading: part.heading})
	}
	if len(s.Pieces) > limit || len(s.Skipped) > limit {
		return lockengine.Errorf(lockengine.TooLarge, "the file has more than %d statements, which is the limit; split it", limit)
	}
	return nil
}

// Rest returns a file that says what this one does after its piece i.
func (s Script) Rest(i int) string {
	rest := strings.TrimLeft(s.text[s.Pieces[i].end:], "; \t\n")
	if heading := s.Pieces[i].heading; heading != "" && i+1 < len(s.Pieces) {
		return heading + "\n" + rest
	}
	return rest
}

func checkText(sql string) error {
	n := 0
	for line := range strings.Lines(sql) {
		if n++; !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return lockengine.Errorf(lockengine.Invalid, "line %d is not UTF-8 text; save the SQL as UTF-8", n)
		}
	}
	return nil
}

// nextSQL returns where the next token is that is not a semicolon, or the length of the SQL.
func (l *lexer) nextSQL() int {
	for {
		t, ok := l.next()
		if !ok {
			return len(l.sql)
		}
		if !t.is(";") {
			return t.at
		}
	}
}

// statement reads up to a semicolon, and returns the first and last token before
// it. If it stops instead at rows that are not SQL, as those after INSERT …
// FORMAT CSV, it reports so. It keeps no other token, so its length costs no memory.
func (l *lexer) statement() (first, last token, rows bool) {
	var beforeLast token
	depth, head := 0, true
	for {
		t, ok := l.next()
		if !ok || t.is(";") {
			return first, last, false
		}
		if first.kind == 0 {
			first, head = t, t.is("INSERT")
		}
		switch {
		case !head:
		case t.is("("):
			depth++
		case t.is(")"):
			depth--
		case depth > 0:
		case t.is("SELECT", "WITH", "VALUES") && !last.is(".", "INTO", "TABLE"):
			head = false
		case t.kind == word && last.is("FORMAT") && !beforeLast.is(".", "INTO", "TABLE"):
			return first, t, true
		}
		beforeLast, last = last, t
	}
}
