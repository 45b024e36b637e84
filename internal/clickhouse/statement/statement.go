// Package statement reads ClickHouse SQL: it splits files, and works out what
// one statement locks and who may run it.
//
// ClickHouse's own parser validates a statement and rewrites it in one spelling.
// The tables that it writes are read off that spelling, in which each has a
// fixed place. The tables and functions in its expressions come from the
// server's syntax tree. Whatever fits neither is refused: no lock is guessed.
package statement

import (
	"context"
	"slices"
	"strings"
	"unicode"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
)

// MaxBytes limits one statement.
const MaxBytes = 1 << 20

// Plan is what a statement needs. It holds no password.
type Plan struct {
	// Label says what the statement does, without any of its values.
	Label string
	Class change.Class
	// Writes and Reads are the tables whose edit permission it needs. None is in both.
	Writes, Reads []lockengine.Table
	// Request holds its locks. A table that it only mentions, as a view does, has none.
	Request lockengine.Request
	// Grant is set for GRANT and REVOKE, which also need the admin permission.
	Grant bool
	// Truncates is set for a lone TRUNCATE.
	Truncates bool
	// Replaces are the tables whose rows it swaps for others, so that an insert beside it can be lost.
	Replaces []lockengine.Table
	// Mutates lists, for each statement of a migration, the tables in which it can start a mutation.
	// It has nil for one that passes its change on to tables that it does not name.
	Mutates [][]lockengine.Table

	links  links
	models []lockengine.Table
}

// Classifier classifies statements with one ClickHouse server. It runs none of them.
type Classifier struct {
	ClickHouse *clickhouse.Account
	// Allow names the table functions, engines and dictionary sources that may
	// reach files or other hosts, in any case.
	Allow []string
}

// CheckSize refuses a statement over MaxBytes. Reading one costs many times its size, so check first.
func CheckSize(sql string) error {
	if len(sql) > MaxBytes {
		return lockengine.Errorf(lockengine.TooLarge, "the statement has %d bytes; the limit is %d, so upload rows as a file instead", len(sql), MaxBytes)
	}
	return nil
}

// Classify returns the plan of one statement, or refuses it as invalid_sql,
// unsupported_statement or forbidden.
func (c Classifier) Classify(ctx context.Context, sql string) (Plan, error) {
	if err := CheckSize(sql); err != nil {
		return Plan{}, err
	}
	if err := checkText(sql); err != nil {
		return Plan{}, err
	}
	l := lexer{sql: sql}
	first, last, rows := l.statement()
	given := lex(sql[:last.end()])
	// Rows of text are sent as they are, to their last character. Those of JSON have an end of their own.
	if rows && jsonFormat.MatchString(last.raw) {
		var doubt string
		if l.at, doubt = rowsEnd(sql, first, last); doubt != "" {
			return Plan{}, lockengine.Errorf(lockengine.InvalidSQL, "%s", strings.Replace(doubt, " here", "", 1))
		}
	} else if rows {
		l.at = len(sql)
	}
	if l.nextSQL() < len(sql) {
		return Plan{}, unsupported("one change is one statement; run several as a batch or a migration")
	}
	if len(given) == 0 {
		return Plan{}, lockengine.Errorf(lockengine.InvalidSQL, "the SQL holds no statement")
	}
	a := &analysis{Classifier: c, ctx: ctx, class: change.Queueable, kind: lockengine.KindSchemaChange, database: c.ClickHouse.Database()}
	a.scope = a.database
	// The parser passes over an INSERT's rows, and they may be longer than it accepts.
	head := sql
	if a.rowsAt = valuesStart(given); a.rowsAt > 0 {
		head = sql[:given[a.rowsAt-1].end()]
	} else if rows {
		head = sql[:given[len(given)-1].end()]
	}
	ts, err := a.format(head)
	if err != nil {
		return Plan{}, err
	}
	if head != sql && !ts.get(len(ts)-2).is("FORMAT") {
		return Plan{}, unsupported("it is not certain where the rows of this INSERT begin")
	}
	if err := a.statement(ts, given); err != nil {
		return Plan{}, err
	}
	if err := a.forwarded(); err != nil {
		return Plan{}, err
	}
	plan := a.plan()
	return plan, plan.Request.Validate()
}

// analysis gathers the facts about one statement.
type analysis struct {
	Classifier
	ctx context.Context //nolint:containedctx // it lives for one call

	// client is set for a statement that runs as the proxy's client, whose own grants decide what it may reach.
	client *Scope
	// database completes table names that have none.
	database string
	// whole is the statement in ClickHouse's spelling, and given as it was written.
	whole, given tokens
	// rowsAt is the index in given of what follows an INSERT's VALUES, or 0.
	rowsAt int

	label string
	class change.Class
	// kind is the lock on the tables in writes.
	kind   lockengine.Kind
	writes []lockengine.Table
	reads  []lockengine.Table
	// mentions need permission but no lock.
	mentions []lockengine.Table
	// models lend their engine to the table that it creates. They are also in mentions.
	models []lockengine.Table
	// plain are the tables in writes that keep their own rows, so that reading them needs no further lock.
	plain []lockengine.Table
	links links
	// extra are locks beyond those of writes and reads.
	extra lockengine.Request
	grant bool
	// selects is set once a SELECT has been seen.
	selects bool
	// onlyMutates is set if it only rewrites rows that are already there, and updatesOrDeletes if it does so by UPDATE and DELETE alone.
	onlyMutates, updatesOrDeletes bool

	// scope is the database in which ClickHouse looks for the tables that
	// expressions name without one. It is empty where that is not certain.
	scope string
	// defined holds the functions that users have made on the server, once fetched.
	defined map[string]string
	visited map[string]bool
}

func (a *analysis) plan() Plan {
	p := Plan{Label: Shorten(a.label), Class: a.class, Grant: a.grant, Writes: distinct(a.writes, nil), links: a.links, models: a.models}
	p.links.reads, p.Truncates = len(a.reads) > 0, a.whole.starts("TRUNCATE")
	p.Reads = distinct(slices.Concat(a.reads, a.mentions), p.Writes)
	if slices.ContainsFunc([]string{"EXCHANGE", "RENAME", "REPLACE TABLE", "CREATE OR REPLACE TABLE"}, a.whole.starts) ||
		a.whole.has("REPLACE PARTITION") || a.whole.has("( REPLACE PARTITION") {
		p.Replaces = p.Writes
	}
	if len(p.Writes) > 1 && p.Class == change.Queueable {
		p.Class = change.NotQueueable
	}
	for _, t := range p.Writes {
		p.Request.Locks = append(p.Request.Locks, lockengine.Lock{Kind: a.kind, Table: t.String()})
	}
	p.Request = p.Request.And(a.extra)
	for _, t := range distinct(a.reads, a.plain) {
		if !t.IsSystem() {
			p.Request.Locks = append(p.Request.Locks, lockengine.Lock{Kind: lockengine.KindRead, Table: t.String()})
		}
	}
	// A change to a plain table reaches none of its views, unless it inserts rows. A fact lock marks that.
	p.Request.NoViews = !a.links.forwards && !takes(p.Request, lockengine.KindFact) && !takes(p.Request, lockengine.KindRead)
	// A table that passes the change on may be a Buffer, which also writes the rows that it holds.
	p.Request.BesideAppends = a.onlyMutates && !a.links.forwards
	return p
}

func takes(r lockengine.Request, kind lockengine.Kind) bool {
	return slices.ContainsFunc(r.Locks, func(l lockengine.Lock) bool { return l.Kind == kind })
}

func distinct[T comparable](items, except []T) []T {
	var kept []T
	seen := make(map[T]bool)
	for _, item := range except {
		seen[item] = true
	}
	for _, item := range items {
		if !seen[item] {
			kept, seen[item] = append(kept, item), true
		}
	}
	return kept
}

// Shorten makes text fit to be a label: one line of at most 160 characters.
func Shorten(text string) string {
	const limit = 160
	runes := []rune(strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || unicode.IsControl(r) }), " "))
	if len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return string(runes)
}

func unsupported(format string, args ...any) error {
	return lockengine.Errorf(lockengine.UnsupportedStatement, format, args...)
}

// outside refuses something that reaches files or other hosts, unless it is allowed.
func (a *analysis) outside(what, name string) error {
	if a.client != nil || slices.ContainsFunc(a.Allow, func(allowed string) bool { return strings.EqualFold(allowed, name) }) {
		return nil
	}
	return unsupported("the %s %s can reach files or other hosts; to permit it, add %s to changes.allow in tablelock.yaml", what, name, name)
}

// table reads "name" or "database.name" from the start of ts, and returns what follows.
func table(ts tokens, database string) (lockengine.Table, tokens, error) {
	t, n := lockengine.Table{Database: database, Name: ts.get(0).value()}, 1
	if ts.get(1).is(".") {
		t, n = lockengine.Table{Database: t.Name, Name: ts.get(2).value()}, 3
	}
	switch {
	case !ts.get(0).isName() || !ts.get(n-1).isName() || ts.get(n).is("*", "."):
		return t, nil, unsupported("the statement does not name each table that it changes; patterns and parameters cannot be locked")
	case t.Database == "":
		return t, nil, unsupported("ClickHouse may look for the table %s in more than one database here; write database.%[1]s", t.Name)
	}
	return t, ts[n:], nil
}

// write reads the name of a table that the statement changes.
func (a *analysis) write(ts tokens) (tokens, error) {
	t, rest, err := table(ts, a.database)
	a.writes = append(a.writes, t)
	return rest, err
}
