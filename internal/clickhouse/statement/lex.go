package statement

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind int

const (
	word     tokenKind = iota + 1 // a keyword or an unquoted name
	quoted                        // a name in backticks or double quotes
	text                          // a string literal
	number                        // digits, with any letters that follow them
	symbol                        // one character of punctuation
	unclosed                      // a quote or comment that runs to the end
)

// token is a piece of SQL other than space or a comment.
type token struct {
	kind tokenKind
	raw  string
	at   int // offset in the SQL
	// spaced is set if space or a comment stands before the token.
	spaced bool
}

func (t token) end() int { return t.at + len(t.raw) }

// is reports whether the token is one of these keywords or symbols, in any case.
func (t token) is(texts ...string) bool {
	for _, s := range texts {
		if (t.kind == word || t.kind == symbol) && strings.EqualFold(t.raw, s) {
			return true
		}
	}
	return false
}

func (t token) isName() bool { return t.kind == word || t.kind == quoted }

// unescaper undoes the escapes that ClickHouse writes when it formats a statement.
var unescaper = strings.NewReplacer(`\\`, `\`, `\'`, `'`, "\\`", "`", `\"`, `"`,
	`\n`, "\n", `\t`, "\t", `\r`, "\r", `\b`, "\b", `\f`, "\f", `\0`, "\x00")

// value is the name or string that the token stands for. It is exact for SQL
// that ClickHouse has formatted.
func (t token) value() string {
	if t.kind != quoted && t.kind != text {
		return t.raw
	}
	_, width := utf8.DecodeRuneInString(t.raw)
	if tag := heredocTag.FindString(t.raw); tag != "" {
		return t.raw[len(tag) : len(t.raw)-len(tag)]
	}
	return unescaper.Replace(t.raw[width : len(t.raw)-width])
}

var (
	heredocTag    = regexp.MustCompile(`^\$\w*\$`)
	numberPattern = regexp.MustCompile(`^\d\w*`)
)

// lexer finds strings, names and comments where ClickHouse's own lexer does.
type lexer struct {
	sql string
	at  int
	// strayTags counts the words like $a$ that opened no heredoc.
	strayTags int
}

// maxStrayTags bounds the searches to the end of the SQL, which each such word costs.
const maxStrayTags = 100

func lex(sql string) tokens {
	var all tokens
	for l := (lexer{sql: sql}); ; {
		t, ok := l.next()
		if !ok {
			return all
		}
		all = append(all, t)
	}
}

func (l *lexer) next() (token, bool) {
	for start := l.at; l.at < len(l.sql); {
		kind, n := scan(l.sql[l.at:])
		if kind == word && l.sql[l.at] == '$' && heredocTag.MatchString(l.sql[l.at:]) {
			if l.strayTags++; l.strayTags > maxStrayTags {
				kind, n = unclosed, len(l.sql)-l.at
			}
		}
		l.at += n
		if kind != 0 {
			return token{kind, l.sql[l.at-n : l.at], l.at - n, l.at-n > start}, true
		}
	}
	return token{}, false
}

// scan returns the kind and length of what s starts with. Space and comments have no kind.
func scan(s string) (tokenKind, int) {
	r, width := utf8.DecodeRuneInString(s)
	switch {
	case unicode.IsSpace(r), strings.ContainsRune("\u180e\u200b\u200c\u200d\u2060\ufeff", r):
		return 0, width
	case strings.HasPrefix(s, "--"), strings.HasPrefix(s, "//"), strings.HasPrefix(s, "# "), strings.HasPrefix(s, "#!"):
		line, _, _ := strings.Cut(s, "\n")
		return 0, len(line)
	case strings.HasPrefix(s, "/*"):
		return scanComment(s)
	case r == '\'':
		return scanQuoted(s, text)
	case r == '"', r == '`':
		return scanQuoted(s, quoted)
	case r == '‘':
		return scanUntil(s, width, "’", text)
	case r == '“':
		return scanUntil(s, width, "”", quoted)
	case '0' <= r && r <= '9':
		return number, len(numberPattern.FindString(s))
	case r == '$':
		if tag := heredocTag.FindString(s); tag != "" && strings.Contains(s[len(tag):], tag) {
			return scanUntil(s, len(tag), tag, text)
		}
		if len(s) == 1 || s[1] == '$' || !inWord(s[1]) {
			return symbol, 1
		}
	case !inWord(s[0]):
		return symbol, width
	}
	n := 1
	for n < len(s) && inWord(s[n]) {
		n++
	}
	return word, n
}

func inWord(c byte) bool {
	return c == '_' || c == '$' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}

func scanUntil(s string, from int, closing string, kind tokenKind) (tokenKind, int) {
	if i := strings.Index(s[from:], closing); i >= 0 {
		return kind, from + i + len(closing)
	}
	return unclosed, len(s)
}

func scanQuoted(s string, kind tokenKind) (tokenKind, int) {
	for i := 1; i < len(s); i++ {
		switch {
		case s[i] == '\\', s[i] == s[0] && i+1 < len(s) && s[i+1] == s[0]:
			i++
		case s[i] == s[0]:
			return kind, i + 1
		}
	}
	return unclosed, len(s)
}

func scanComment(s string) (tokenKind, int) {
	depth := 0
	for i := 0; i+1 < len(s); i++ {
		switch s[i : i+2] {
		case "/*":
			depth, i = depth+1, i+1
		case "*/":
			if depth, i = depth-1, i+1; depth == 0 {
				return 0, i + 1
			}
		}
	}
	return unclosed, len(s)
}

type tokens []token

// get returns token i, or the zero token past either end.
func (ts tokens) get(i int) token {
	if i < 0 || i >= len(ts) {
		return token{}
	}
	return ts[i]
}

// closing returns the index of the parenthesis that closes the one at i, or len(ts).
func (ts tokens) closing(i int) int {
	for depth := 0; i < len(ts); i++ {
		if ts[i].is("(") {
			depth++
		} else if ts[i].is(")") {
			if depth--; depth == 0 {
				break
			}
		}
	}
	return i
}

// inside returns what stands in the parentheses that open at i.
func (ts tokens) inside(i int) tokens {
	if !ts.get(i).is("(") {
		return nil
	}
	return ts[i+1 : ts.closing(i)]
}

// list splits at the commas outside parentheses.
func (ts tokens) list() []tokens {
	var items []tokens
	start := 0
	for i := 0; i < len(ts); i++ {
		if ts[i].is("(") {
			i = ts.closing(i)
		} else if ts[i].is(",") {
			items, start = append(items, ts[start:i]), i+1
		}
	}
	if start < len(ts) {
		items = append(items, ts[start:])
	}
	return items
}

// starts reports whether ts begins with these keywords. It tells case, because
// a formatted statement has its keywords in upper case and its names as given.
func (ts tokens) starts(keywords string) bool {
	for i, keyword := range strings.Fields(keywords) {
		if ts.get(i).raw != keyword {
			return false
		}
	}
	return true
}

// after returns what follows the first keywords outside parentheses.
func (ts tokens) after(keywords string) (tokens, bool) {
	for i := 0; i < len(ts); i++ {
		if ts[i:].starts(keywords) && !ts.get(i-1).is(".") {
			return ts[i+len(strings.Fields(keywords)):], true
		}
		if ts[i].is("(") {
			i = ts.closing(i)
		}
	}
	return nil, false
}

func (ts tokens) has(keywords string) bool {
	_, ok := ts.after(keywords)
	return ok
}

// String joins the tokens, with one space where they stood apart.
func (ts tokens) String() string {
	var b strings.Builder
	for i, t := range ts {
		if i > 0 && t.spaced {
			b.WriteByte(' ')
		}
		b.WriteString(t.raw)
	}
	return b.String()
}
