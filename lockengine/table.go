package lockengine

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits on one request.
const (
	MaxTables    = 1000 // tables
	MaxParts     = 100  // sources and histories of one table
	MaxNameBytes = 1000 // length of a table, source, transformation, job or step name
)

// Table is a ClickHouse table. It is case-sensitive and need not exist.
type Table struct {
	Database string
	Name     string
}

// ParseTable reads "database.name", or "name" in the default database. Either
// half may be quoted as in ClickHouse, with backticks or double quotes, and must
// be if it holds a dot, a comma, an asterisk or one of those quotes.
func ParseTable(text, defaultDatabase string) (Table, error) {
	if err := CheckName("table name", text); err != nil {
		return Table{}, err
	}
	return parseTable(text, defaultDatabase)
}

// ParseCanonical reads back what [Table.String] wrote, which quoting may have
// made longer than a caller's own spelling is allowed to be.
func ParseCanonical(text string) (Table, error) { return parseTable(text, "") }

func parseTable(text, defaultDatabase string) (Table, error) {
	var halves []string
	for rest := strings.TrimSpace(text); ; rest = rest[1:] {
		half, after, fault := cutIdentifier(rest)
		if fault == "" && len(halves) == 2 {
			fault = "it has more than one dot; write database.name, with backticks around a name that holds a dot"
		}
		if fault != "" {
			return Table{}, Errorf(Invalid, "table name %q is malformed: %s", text, fault)
		}
		halves = append(halves, half)
		if rest = after; rest == "" {
			break
		}
	}
	if len(halves) == 2 {
		return Table{halves[0], halves[1]}, nil
	}
	if defaultDatabase == "" {
		return Table{}, Errorf(Invalid, "table name %q has no database; write database.name", text)
	}
	return Table{defaultDatabase, halves[0]}, nil
}

// cutIdentifier reads one half of a name. What is left is empty or starts with a dot.
func cutIdentifier(s string) (name, rest, fault string) {
	if s != "" && (s[0] == '`' || s[0] == '"') {
		name, rest, fault = cutQuoted(s)
	} else {
		name, _, _ = strings.Cut(s, ".")
		rest = s[len(name):]
		switch {
		case strings.ContainsAny(name, "`\""):
			fault = "a quote stands inside an unquoted name"
		case strings.ContainsAny(name, ",*"):
			fault = "lists and patterns are not table names; name each table, or put backticks around a name that holds ',' or '*'"
		case name != strings.TrimSpace(name):
			fault = "a space stands beside the dot"
		}
	}
	if fault == "" && name == "" {
		fault = "the database or the name is empty"
	}
	return name, rest, fault
}

func cutQuoted(s string) (name, rest, fault string) {
	quote := s[0]
	var b strings.Builder
	for i := 1; i < len(s); i++ {
		c, more := s[i], i+1 < len(s)
		switch {
		case c == '\\':
			// ClickHouse gives other escapes meanings, such as \x41 for A. Reading
			// one differently would lock a different table than the one written.
			if !more || !strings.ContainsRune("\\`\"'", rune(s[i+1])) {
				return "", "", "a backslash may only stand before a quote or another backslash"
			}
			i++
		case c == quote && more && s[i+1] == quote:
			i++
		case c == quote && more && s[i+1] != '.':
			return "", "", "text follows the closing quote"
		case c == quote:
			return b.String(), s[i+1:], ""
		}
		b.WriteByte(s[i])
	}
	return "", "", "a quote is not closed"
}

// String returns the one spelling that tablelock uses for the table. It is
// valid ClickHouse SQL, and ParseTable reads it back.
func (t Table) String() string { return quoteIfNeeded(t.Database) + "." + quoteIfNeeded(t.Name) }

// IsSystem reports whether the table is in one of ClickHouse's own databases.
func (t Table) IsSystem() bool {
	return strings.EqualFold(t.Database, "system") || strings.EqualFold(t.Database, "information_schema")
}

// SQL returns the table with both halves quoted, safe in any statement.
func (t Table) SQL() string { return quote(t.Database) + "." + quote(t.Name) }

var quoteEscaper = strings.NewReplacer(`\`, `\\`, "`", "\\`")

func quote(name string) string { return "`" + quoteEscaper.Replace(name) + "`" }

func quoteIfNeeded(name string) string {
	for i, r := range name {
		letter := r == '_' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
		if digit := '0' <= r && r <= '9'; !letter && (!digit || i == 0) {
			return quote(name)
		}
	}
	return name
}

// CheckName refuses text that cannot be stored or shown as a name. The error
// calls it what.
func CheckName(what, text string) error {
	switch {
	case strings.TrimSpace(text) == "":
		return Errorf(Invalid, "the %s is empty", what)
	case len(text) > MaxNameBytes:
		return Errorf(Invalid, "the %s %.40q… has %d bytes; the limit is %d", what, text, len(text), MaxNameBytes)
	case !utf8.ValidString(text):
		return Errorf(Invalid, "the %s %q is not valid UTF-8", what, text)
	case strings.ContainsFunc(text, unicode.IsControl):
		return Errorf(Invalid, "the %s %q holds a control character", what, text)
	}
	return nil
}
