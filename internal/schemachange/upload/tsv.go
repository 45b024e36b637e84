package upload

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// tsvDialect tells the two kinds of TSV apart. ClickHouse writes backslash
// escapes and no quotes. A spreadsheet writes quotes as in CSV, and its
// backslashes are text. Unless the user says which it is, the first cell that
// only one of them would write decides, and a cell that contradicts it is refused.
type tsvDialect struct {
	// escapes is set once the file has had an escape, and plain once it has had what only a spreadsheet writes.
	escapes, plain bool
	// declared is set if the user chose.
	declared bool
	// windows is set if the header ends in CR LF, which ClickHouse's does not.
	windows bool
}

const escapesAdvice = "give --escapes none if backslashes are text, as in a spreadsheet's file, or --escapes backslash if they are escapes"

// longestSpreadsheetCell is how far a closing quote is looked for. Spreadsheets allow 50,000 characters at most.
const longestSpreadsheetCell = 1 << 20

func (s *splitter) tsvCell(text []byte, eof bool) (cell, int, error) {
	d := s.tsv
	if d.declared && d.escapes {
		end := s.cellEnd(text, 0)
		for end < len(text) && endsInEscape(text[:end]) {
			end = s.cellEnd(text, end+1)
		}
		return cell{text: text[:end]}, end, nil
	}
	if len(text) > 0 && text[0] == '"' {
		c, end, err := s.quotedCell(text, 0, eof)
		switch {
		case errors.Is(err, errMore) && len(text) < longestSpreadsheetCell, d.plain && (err == nil || d.declared):
			return c, end, err
		case err != nil, !d.windows && !bytes.ContainsAny(c.text, "\"\t\r\n,;"):
			// A spreadsheet had no reason to quote this, so the quotes are text.
		case d.escapes, !d.windows && bytes.ContainsRune(c.text, '\t') && bytes.ContainsRune(c.text, '\n'):
			// The second may as well be two rows, each with a quote in it.
			return cell{}, 0, fmt.Errorf("the quotes of %s may be a spreadsheet's or part of the value; %s", show(text[:end]), escapesAdvice)
		default:
			d.plain = end < len(text) || eof
			return c, end, nil
		}
	}
	end := s.cellEnd(text, 0)
	return cell{text: text[:end]}, end, nil //nolint:nilerr // Quotes that do not pair up are text.
}

func endsInEscape(text []byte) bool {
	return (len(text)-len(bytes.TrimRight(text, `\`)))%2 == 1
}

// unescape returns what a cell with a backslash stands for.
func (d *tsvDialect) unescape(text []byte) ([]byte, error) {
	if d.plain {
		return text, nil
	}
	decoded, usual := unescape(text)
	switch {
	case d.declared:
	case !usual && !d.escapes:
		d.plain = true
		return text, nil
	case !usual, !d.escapes && (d.windows || isWindowsPath(text)):
		return nil, fmt.Errorf("%s can be read in two ways; %s", show(text), escapesAdvice)
	}
	d.escapes = true
	return decoded, nil
}

func isWindowsPath(text []byte) bool {
	return len(text) > 3 && isLetter(text[0]) && text[1] == ':' && text[2] == '\\' && text[3] != '\\'
}

// unescape undoes ClickHouse's escapes. usual is false if text has a backslash that begins none.
func unescape(text []byte) (decoded []byte, usual bool) {
	const escaped, meant = "bfrnt0av'\"`\\\n\t", "\b\f\r\n\t\x00\a\v'\"`\\\n\t"
	decoded, usual = make([]byte, 0, len(text)), true
	for {
		before, after, found := bytes.Cut(text, []byte(`\`))
		if decoded = append(decoded, before...); !found {
			return decoded, usual
		}
		if len(after) == 0 {
			return append(decoded, '\\'), false
		}
		if i := strings.IndexByte(escaped, after[0]); i >= 0 {
			decoded, text = append(decoded, meant[i]), after[1:]
		} else if code, err := strconv.ParseUint(string(after[1:min(3, len(after))]), 16, 8); after[0] == 'x' && len(after) >= 3 && err == nil {
			decoded, text = append(decoded, byte(code)), after[3:]
		} else {
			decoded, text, usual = append(decoded, '\\'), after, false
		}
	}
}
