package statement

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const hidden = "[HIDDEN]"

var (
	// secretCalls take addresses, passwords or keys wherever they stand.
	secretCalls = regexp.MustCompile(`(?i)^(disk|url(Cluster)?|remote(Secure)?|(s3|gcs|oss|cosn|azure|hdfs|iceberg|deltaLake|hudi|paimon)\w*|` +
		`mysql|postgresql|mongodb|redis|[jo]dbc|ytsaurus|arrowFlight|hasColumnInTable|hmac|(try)?(aes_)?(en|de)crypt\w*)$`)
	secretNames = regexp.MustCompile(`(?i)password|passwd|secret|token$|credential|(access|account|api|private|encryption)_?key|connection_string`)
)

// secrets returns the indexes of the tokens that may be passwords. It needs no
// valid SQL, since a syntax error quotes the text around it.
func (ts tokens) secrets() []int {
	var found []int
	// Every string is secret before the index all. Before source, most are.
	all, source, identified := 0, 0, false
	for i, t := range ts {
		before, call := ts.get(i-1), t.isName() && ts.get(i+1).is("(")
		if before.is("=") {
			before = ts.get(i - 2)
		}
		literal := t.kind == text || t.kind == unclosed
		identified = identified || t.is("IDENTIFIED")
		switch {
		case before.is("(") && lookupCall.MatchString(ts.get(i-2).raw): // a table's name
		case call && t.is("SOURCE"):
			if i >= source {
				source = ts.closing(i + 1)
			}
		case call && (secretCalls.MatchString(t.value()) || before.is("ENGINE") && !localEngine(t.value())):
			if i >= all {
				all = ts.closing(i + 1)
			}
		case literal && (i < all || before.is("BY") && identified || before.isName() && secretNames.MatchString(before.raw)),
			t.kind == quoted && i < all && t.raw[0] != '`',
			literal && i < source && !before.is("DB", "TABLE", "HOST", "USER", "FORMAT", "QUERY", "WHERE", "INVALIDATE_QUERY", "UPDATE_FIELD"),
			t.kind != symbol && i < source && before.is("PASSWORD"):
			found = append(found, i)
		case literal && i < source && before.is("QUERY", "WHERE", "INVALIDATE_QUERY") && len(lex(t.inner()).secrets()) > 0:
			found = append(found, i)
		}
	}
	return found
}

func (t token) inner() string {
	if t.kind == unclosed {
		return t.raw[1:]
	}
	return t.value()
}

// Redact returns sql with its passwords, keys and outside addresses hidden.
func Redact(sql string) string {
	ts := lex(sql)
	var b strings.Builder
	from := 0
	for _, i := range ts.secrets() {
		b.WriteString(sql[from:ts[i].at] + "'" + hidden + "'")
		from = ts[i].end()
	}
	return b.String() + sql[from:]
}

// Scrub hides, in a message about sql, whatever Redact hides in sql itself.
func Scrub(message, sql string) string {
	ts := lex(sql)
	var values []string
	for _, i := range ts.secrets() {
		value := ts[i].inner()
		values = append(values, value, strings.Trim(ts[i].raw, `'"`), strings.ReplaceAll(value, "''", "'"))
		if u, err := url.Parse(value); err == nil {
			password, _ := u.User.Password()
			values = append(values, password, u.RawQuery)
		}
	}
	slices.SortFunc(values, func(a, b string) int { return len(b) - len(a) })
	for _, value := range values {
		if value == "" {
			continue
		}
		// A short value is hidden only where it stands alone, or a user named "e" would blot out the message.
		if len(value) >= 6 {
			message = strings.ReplaceAll(message, value, hidden)
		} else if alone, err := regexp.Compile(`(^|\W)` + regexp.QuoteMeta(value) + `(\W|$)`); err == nil {
			message = alone.ReplaceAllString(message, "${1}"+hidden+"${2}")
		}
	}
	return message
}
