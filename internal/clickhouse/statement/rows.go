package statement

import (
	"regexp"
	"strings"
)

var (
	jsonFormat    = regexp.MustCompile(`(?i)^(nd)?json`)
	mayEnd        = regexp.MustCompile(`;(\s+--.*)?$`)
	statementLine = regexp.MustCompile(`(?i)^\s*(--|(INSERT\s+INTO|DELETE\s+FROM|UPDATE\s.*\sSET|TRUNCATE|GRANT|REVOKE|` +
		`(ALTER|CREATE|DROP|OPTIMIZE|RENAME|EXCHANGE|ATTACH|DETACH)\s+(TABLES?|VIEW|MATERIALIZED|DICTIONARY|INDEX|ROW|OR))\s)`)
)

// rowsEnd returns where the rows end that follow an INSERT's format. If that is
// in doubt, it returns where the doubt arises, and what it is.
func rowsEnd(sql string, insert, format token) (end int, doubt string) {
	if jsonFormat.MatchString(format.raw) {
		return jsonEnd(sql, format.end())
	}
	// With another delimiter, a semicolon after a quote may well separate values.
	csv := strings.HasPrefix(strings.ToUpper(format.raw), "CSV")
	commas := csv && !strings.Contains(sql[insert.at:format.at], "format_csv_delimiter")
	end = format.end()
	at := len(sql) - len(strings.TrimLeft(sql[end:], " \t\n"))
	var last string
	var field csvField
	for line := range strings.Lines(sql[at:]) {
		bare := strings.Trim(line, " \t\n")
		if !field.open && (bare == "" || bare == ";") {
			if bare == ";" {
				return end, ""
			}
			break
		}
		if !field.open && strings.Contains(last, ";") && mayEnd.MatchString(last) && statementLine.MatchString(line) {
			break
		}
		if csv {
			field.follow(line)
		}
		if commas && !field.open && field.quoted && strings.HasSuffix(bare, `";`) {
			return at + strings.LastIndexByte(line, ';'), ""
		}
		last, end, at = bare, at+len(strings.TrimSuffix(line, "\n")), at+len(line)
	}
	switch {
	case field.open:
		return format.at, "a quote opens in the rows of this INSERT and is never closed"
	case mayEnd.MatchString(last):
		return end, "the semicolon after this row may end the INSERT or belong to the last value; " +
			"end the rows with a semicolon on a line of its own"
	}
	return end, ""
}

// csvField is the last field of the CSV read so far.
type csvField struct {
	// quoted is set if it began with a quote, and open while that is not closed.
	begun, quoted, open bool
}

func (f *csvField) follow(line string) {
	if !f.open {
		*f = csvField{}
	}
	for _, c := range []byte(line) {
		switch {
		case c == '"' && (!f.begun || f.quoted):
			f.begun, f.quoted, f.open = true, true, !f.open
		case f.open, c == ' ':
		case c == ',':
			*f = csvField{}
		default:
			f.begun = true
		}
	}
}

// jsonEnd returns the end of the objects and arrays that follow one another from at.
func jsonEnd(sql string, at int) (end int, doubt string) {
	end = at
	for depth := 0; at < len(sql); at++ {
		switch c := sql[at]; {
		case c == '{', c == '[':
			depth++
		case depth == 0 && !strings.ContainsRune(", \t\r\n", rune(c)):
			return end, ""
		case depth == 0:
		case c == '"':
			_, n := scanQuoted(sql[at:], text)
			at += n - 1
		case c == '}', c == ']':
			if depth--; depth == 0 {
				end = at + 1
			}
		}
		if depth > 0 && at+1 == len(sql) {
			return len(sql) - len(strings.TrimLeft(sql[end:], ", \t\r\n")), "a row of JSON opens here and is never closed"
		}
	}
	return end, ""
}
