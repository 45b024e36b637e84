package statement

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tablelock/tablelock/lockengine"
)

// Verb is a statement that the proxy answers itself.
type Verb string

// The verbs.
const (
	LockTable    Verb = "LOCK TABLE"
	UnlockTables Verb = "UNLOCK TABLES"
	ShowLocks    Verb = "SHOW LOCKS"
)

const lockSyntax = "LOCK TABLE table [WRITE | READ | APPEND] [SOURCE 'name'] [, …] [NOWAIT | WAIT seconds]"

// maxWaitSeconds is a week.
const maxWaitSeconds = 7 * 24 * 60 * 60

// Command is a parsed Verb. Without a Verb, the statement is ClickHouse's.
type Command struct {
	Verb Verb
	// Request spells its tables as the statement did. It sets no limit on waiting unless the statement does.
	Request lockengine.Request
	// Column is set if the command was sent as SELECT tablelock('…'), which has to answer with a row.
	Column string
	// Format is a bare word from the FORMAT clause, or empty.
	Format string
}

// ParseCommand reads LOCK TABLE, UNLOCK TABLES and SHOW LOCKS, alone or as SELECT tablelock('…').
func ParseCommand(s Sent) (Command, error) {
	if !isCommand(s.SQL) {
		return Command{}, nil
	}
	if s.Partial {
		return Command{}, lockengine.Errorf(lockengine.TooLarge, "the statement is too long for the proxy to read; name fewer tables")
	}
	sql, err := s.substitute(func(tokens, int, string) bool { return true })
	if err != nil {
		return Command{}, err
	}
	p := &commandParser{rest: lex(sql)}
	if p.take("SELECT") {
		p.call()
	} else {
		p.command()
	}
	if p.take("FORMAT") {
		p.Format = p.expect(word, "the name of a format").raw
	}
	if p.end(); p.err != nil {
		return Command{}, p.err
	}
	if p.Verb == LockTable {
		err = p.Request.Validate()
	}
	return p.Command, err
}

func isCommand(sql string) bool {
	l := lexer{sql: sql}
	first, _ := l.next()
	if !first.is("SHOW", "SELECT") {
		return first.is("LOCK", "UNLOCK")
	}
	second, _ := l.next()
	third, _ := l.next()
	return first.is("SHOW") && second.is("LOCKS") || first.is("SELECT") && second.is("tablelock") && third.is("(")
}

// commandParser keeps its first error, and takes nothing more after it.
type commandParser struct {
	Command
	rest tokens
	err  error
}

func (p *commandParser) take(keywords ...string) bool {
	if p.err != nil || !p.rest.get(0).is(keywords...) {
		return false
	}
	p.rest = p.rest[1:]
	return true
}

func (p *commandParser) require(keywords ...string) {
	if !p.take(keywords...) {
		p.fail(keywords[0])
	}
}

func (p *commandParser) expect(kind tokenKind, what string) token {
	t := p.rest.get(0)
	if p.err != nil || t.kind != kind {
		p.fail(what)
		return token{}
	}
	p.rest = p.rest[1:]
	return t
}

func (p *commandParser) fail(expected string) {
	if p.err != nil {
		return
	}
	found := "nothing"
	if len(p.rest) > 0 {
		found = fmt.Sprintf("%.40q", p.rest[0].raw)
	}
	p.err = lockengine.Errorf(lockengine.InvalidSQL, "expected %s, but found %s; write %s, %s or %s", expected, found, lockSyntax, UnlockTables, ShowLocks)
}

func (p *commandParser) end() {
	for p.take(";") {
		continue
	}
	if len(p.rest) > 0 {
		p.fail("the end of the statement")
	}
}

// call reads tablelock('…'), and what drivers add to a SELECT.
func (p *commandParser) call() {
	p.require("tablelock")
	p.require("(")
	sql := p.literal("the statement as a string")
	p.require(")")
	outer := p.rest
	p.rest = lex(sql)
	p.command()
	p.end()
	if p.rest, p.Column = outer, "tablelock"; p.take("AS") {
		p.Column = p.expect(word, "a column name without quotes").raw
	}
	if p.take("LIMIT") {
		p.expect(number, "a number")
	}
}

func (p *commandParser) command() {
	switch {
	case p.take("SHOW"):
		p.Verb = ShowLocks
		p.require("LOCKS")
	case p.take("UNLOCK"):
		p.Verb = UnlockTables
		p.require("TABLES", "TABLE")
	default:
		p.Verb = LockTable
		p.require("LOCK")
		p.require("TABLE", "TABLES")
		for more := true; more; more = p.take(",") {
			p.lock()
		}
		if p.take("NOWAIT") {
			p.Request.NoWait = true
		} else if p.take("WAIT") {
			p.Request = p.Request.Within(p.seconds())
		}
	}
}

func (p *commandParser) lock() {
	l := lockengine.Lock{Kind: lockengine.KindFact, Table: p.identifier()}
	if p.take(".") {
		l.Table += "." + p.identifier()
	}
	switch {
	case p.take("WRITE"):
	case p.take("READ"):
		l.Kind = lockengine.KindRead
	case p.take("APPEND"):
		l.Kind = lockengine.KindAppend
	}
	if p.take("SOURCE") {
		l.Source = p.literal("the source's name as a string")
		switch {
		case p.err != nil:
		case l.Kind == lockengine.KindAppend:
			p.err = lockengine.Errorf(lockengine.Invalid, "an APPEND lock takes no SOURCE, because appends run beside every source")
		case l.Kind == lockengine.KindFact:
			l.Kind = lockengine.KindDimension
			fallthrough
		default:
			p.err = lockengine.CheckName("source", l.Source)
		}
	}
	p.Request.Locks = append(p.Request.Locks, l)
}

func (p *commandParser) identifier() string {
	if t := p.rest.get(0); t.kind == quoted && (t.raw[0] == '`' || t.raw[0] == '"') {
		return p.expect(quoted, "").raw
	}
	return p.expect(word, "a table name").raw
}

func (p *commandParser) seconds() time.Duration {
	digits := p.expect(number, "a number of seconds").raw
	if p.take(".") {
		digits += "." + p.expect(number, "digits").raw
	}
	seconds, err := strconv.ParseFloat(digits, 64)
	if p.err == nil && (err != nil || seconds > maxWaitSeconds) {
		p.err = lockengine.Errorf(lockengine.Invalid, "WAIT takes a number of seconds up to %d, not %.40s", maxWaitSeconds, digits)
	}
	return time.Duration(seconds * float64(time.Second))
}

// literal reads a string as a client spells it. It refuses escapes such as \x41, which it could read differently from ClickHouse.
func (p *commandParser) literal(what string) string {
	t := p.expect(text, what)
	if !strings.HasPrefix(t.raw, "'") {
		return t.value()
	}
	var b strings.Builder
	for s := t.raw[1 : len(t.raw)-1]; s != ""; s = s[1:] {
		c := s[0]
		if c == '\'' || c == '\\' {
			s = s[1:]
			i := strings.IndexByte("'\\`\"ntr", s[0])
			if i < 0 {
				p.err = lockengine.Errorf(lockengine.InvalidSQL, `in %s, a backslash may only stand before a quote, a backslash, n, t or r`, what)
				return ""
			}
			c = "'\\`\"\n\t\r"[i]
		}
		b.WriteByte(c)
	}
	return b.String()
}
