package upload

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// value is a cell of CSV or TSV, or a value in JSON or in one of ClickHouse's literals, such as [1,'a'].
type value struct {
	text []byte
	form form
}

type form uint8

const (
	bare      form = iota // a cell without quotes
	literal               // a number or word in JSON or between brackets
	quoted                // text has lost its quotes and escapes
	bracketed             // text is a whole array, tuple or object
	null
	absent
)

func isSpace(c byte) bool  { return c == ' ' || c == '\t' || c == '\n' || c == '\r' }
func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }

func trim(text []byte) []byte { return bytes.TrimSpace(text) }

func skipSpace(text []byte) []byte {
	for len(text) > 0 && isSpace(text[0]) {
		text = text[1:]
	}
	return text
}

// stringEnd returns the offset after the string that opens at text[i], or -1.
func stringEnd(text []byte, i int) int {
	for quote := text[i]; ; {
		n := bytes.IndexByte(text[i+1:], quote)
		if n < 0 {
			return -1
		}
		if i += 1 + n; text[i-1] == '\\' && endsInEscape(text[:i]) {
			continue
		}
		// SQL may double a quote in place of an escape.
		if i++; quote == '"' || i == len(text) || text[i] != quote {
			return i
		}
	}
}

// bracketEnd returns the offset after the bracket that closes the one at the start of text, or -1.
func bracketEnd(text []byte) int {
	for i, depth := 0, 0; i < len(text); i++ {
		switch text[i] {
		case '"', '\'', '`':
			if i = stringEnd(text, i) - 1; i < 0 {
				return -1
			}
		case '[', '{', '(':
			depth++
		case ']', '}', ')':
			if depth--; depth == 0 {
				return i + 1
			}
		}
	}
	return -1
}

// list reads the items between a pair of brackets. One reader serves JSON and
// ClickHouse's literals, because a cell or a JSON string may hold either.
type list struct {
	rest    []byte
	closer  byte
	started bool
	// lastLength is how much text the last value took.
	lastLength int
}

// openList fails unless text starts with one of the openers.
func openList(text []byte, openers string) (list, bool) {
	if len(text) == 0 || strings.IndexByte(openers, text[0]) < 0 {
		return list{}, false
	}
	closer := text[0] + 2 // ] and } come two after their openers.
	if text[0] == '(' {
		closer = ')'
	}
	return list{rest: text[1:], closer: closer}, true
}

// errCutShort means that the text ends before its closing bracket.
var errCutShort = errors.New("a quote or bracket is never closed")

// next returns the next item, or false after the last. key is set only in an object or map.
func (l *list) next() (key, item value, ok bool, err error) {
	if l.rest = skipSpace(l.rest); len(l.rest) > 0 && l.rest[0] == l.closer {
		l.rest = l.rest[1:]
		return key, item, false, nil
	}
	if l.started {
		if err := l.expect(','); err != nil {
			return key, item, false, err
		}
	}
	if l.started = true; l.closer == '}' {
		if key, err = l.value(); err == nil {
			err = l.expect(':')
		}
	}
	if err == nil {
		item, err = l.value()
	}
	return key, item, err == nil, err
}

func (l *list) expect(c byte) error {
	if l.rest = skipSpace(l.rest); len(l.rest) == 0 {
		return errCutShort
	}
	if l.rest[0] != c {
		return fmt.Errorf("%q is expected before %s", c, l.upcoming())
	}
	l.rest = l.rest[1:]
	return nil
}

func (l *list) upcoming() string {
	line, _, _ := bytes.Cut(l.rest[:min(len(l.rest), 400)], []byte("\n"))
	return show(trim(line))
}

func (l *list) value() (v value, err error) {
	text := skipSpace(l.rest)
	if l.rest = text; len(text) == 0 {
		return v, errCutShort
	}
	end := 0
	switch text[0] {
	case '"':
		if n := bytes.IndexByte(text[1:], '"'); n >= 0 && bytes.IndexByte(text[:n+1], '\\') < 0 {
			v, end = value{text[1 : n+1], quoted}, n+2
			break
		}
		fallthrough
	case '\'':
		if end = stringEnd(text, 0); end > 0 {
			v.form = quoted
			v.text, err = unquote(text[:end])
		}
	case '[', '{', '(':
		if end = bracketEnd(text); end > 0 {
			v = value{text[:end], bracketed}
		}
	default:
		for end < len(text) && (isDigit(text[end]) || isLetter(text[end]) || text[end] == '.' || text[end] == '-' || text[end] == '+') {
			end++
		}
		switch v = (value{text[:end], literal}); {
		case end == len(text):
			end = -1
		case end == 0, isLetter(text[0]) && !isKeyword(v.text):
			return v, fmt.Errorf("a value is expected at %s; text needs quotes", l.upcoming())
		case text[0]|0x20 == 'n' && (bytes.EqualFold(v.text, []byte("null")) || bytes.EqualFold(v.text, []byte("none"))):
			v.form = null
		}
	}
	if end < 0 {
		return v, errCutShort
	}
	l.rest, l.lastLength = text[end:], end
	return v, err
}

// isKeyword takes Python's words too: it is what writes most lists into cells.
func isKeyword(word []byte) bool {
	for _, keyword := range [...]string{"null", "true", "false", "nan", "inf", "infinity", "none"} {
		if bytes.EqualFold(word, []byte(keyword)) {
			return true
		}
	}
	return false
}

// unquote returns what a string of JSON or SQL, or a name in backticks, stands for.
func unquote(source []byte) ([]byte, error) {
	text := source[1 : len(source)-1]
	switch quote := source[:1]; {
	case bytes.IndexByte(text, '\\') < 0 && bytes.IndexByte(text, quote[0]) < 0:
		return text, nil
	case quote[0] == '"':
		decoded, err := jsontext.AppendUnquote(nil, source)
		if err != nil {
			return nil, fmt.Errorf("%s is not a JSON string: %w", show(source), err)
		}
		return decoded, nil
	default:
		var escaped []byte
		for i := 0; i < len(text); i++ {
			if text[i] == '\\' || text[i] == quote[0] {
				escaped, i = append(escaped, '\\'), i+1
			}
			escaped = append(escaped, text[i])
		}
		decoded, _ := unescape(escaped)
		return decoded, nil
	}
}
