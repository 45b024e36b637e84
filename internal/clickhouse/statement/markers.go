package statement

import (
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/lockengine"
)

// effect is what a migration tool's marker means.
type effect int

const (
	none     effect = iota // it changes nothing in ClickHouse
	forward                // the statements to run follow
	rollback               // the statements that undo them follow
	boundary               // a statement ends here, with or without a semicolon
	doubtful               // an ordinary comment that reads like a rollback's heading
	refused                // it cannot be honoured
)

type marker struct {
	// pattern matches the start of a comment line, without its dashes and in any case.
	pattern *regexp.Regexp
	effect  effect
	// why completes "the marker …" for one that is refused.
	why string
}

func mark(e effect, pattern, why string) marker {
	return marker{regexp.MustCompile(`(?i)^(` + pattern + `)`), e, why}
}

const ternSeparator = "---- create above / drop below ----"

// markers are tried in order. The tools find theirs line by line, whatever quote
// or comment is open, and so does sections.
var markers = []marker{
	// goose, sql-migrate, dbmate
	mark(forward, `\+\s*goose\s+up$|\+\s*migrate\s+up(\s|$)|migrate:(up\s|\s*up$)`, ""),
	mark(rollback, `\+\s*(goose|migrate)\s+down\b|migrate:(down\b|\s*down$)`, ""),
	mark(boundary, `\+\s*(goose|migrate)\s+statementend$`, ""),
	mark(none, `\+\s*(goose|migrate)\s+statementbegin$|\+\s*goose\s+(no\s+transaction|envsub\s+off)$`, ""),
	mark(refused, `\+\s*goose\s+envsub\s+on$`, "fills in environment variables"),
	mark(refused, `\+\s*(goose|migrate)\b|migrate:\S|.*\+goose`, "is not one that tablelock knows"),
	// MyBatis Migrations and dbdeploy, Play
	mark(forward, `.*!ups\b`, ""),
	mark(rollback, `//.*@undo\b|.*!downs\b`, ""),
	mark(refused, `(//\s*)?@delimiter\b|atlas:delimiter\b`, "changes what ends a statement"),
	// Bun and go-clickhouse, Drizzle
	mark(boundary, `(bun|migration):split$|>\s*statement-breakpoint$`, ""),
	// Atlas
	mark(refused, `atlas:txtar\b`, "packs several files into one"),
}

// liquibaseMarkers are ordinary words, so they count only in a file with its header. Its rollbacks are comments already.
var liquibaseMarkers = []marker{
	mark(refused, `changeset\s+\S+:.*\s(context|contextFilter|labels|dbms|ignore|endDelimiter|runWith):|precondition[s-]|ignoreLines:|property\s+\w+:`,
		"decides whether or how statements run"),
	mark(boundary, `changeset\s+("[^"]*"|[^\s:]+):\S`, ""),
}

var liquibaseHeader = regexp.MustCompile(`(?i)^\s*--\s*liquibase formatted`)

// rollbackHeading matches a comment that people, and many small tools, put above a rollback.
var rollbackHeading = regexp.MustCompile(
	`(?i)^(--|#|/\*|//)[-#=*/\s]*[+@]?(\w+:|migrat\w+ )?(down|downgrade|rollback|undo|revert)([ _](migration|script|section|sql))?[-#=*/:\s]*$`)

// misplaced finds a rollback's marker where its own tool would overlook it, and run the rollback.
var misplaced = regexp.MustCompile(`(?i)(;\s*--|^\s*(/\*|//))\s*(\+(goose|migrate)\s+down\b|migrate:down\b)`)

func markerOf(line string, known []marker) marker {
	line = strings.TrimSpace(line)
	comment, tern := strings.HasPrefix(line, "--") || strings.HasPrefix(line, "#"), strings.Contains(line, ternSeparator)
	switch {
	case comment && tern:
		return marker{effect: rollback}
	case comment:
		words := strings.Trim(line, "-# \t")
		if i := slices.IndexFunc(known, func(m marker) bool { return m.pattern.MatchString(words) }); i >= 0 {
			return known[i]
		}
	case !strings.Contains(line, "--") && !strings.HasPrefix(line, "/"):
		return marker{}
	case tern, misplaced.MatchString(line):
		return marker{effect: refused, why: "must be a -- comment on a line of its own"}
	}
	if rollbackHeading.MatchString(line) {
		return marker{effect: doubtful}
	}
	return marker{}
}

// section is a stretch of a file between markers. It starts where the line of the marker before it ends.
type section struct {
	start, end, line int
	rollback         bool
	// heading is the last forward or rollback marker.
	heading string
}

const ownTool = "run the file with its own tool under 'tablelock run', as docs/guides/recipes.md shows"

// sections cuts a file at the markers of migration tools.
func sections(sql string) iter.Seq2[section, error] {
	return func(yield func(section, error) bool) {
		refuse := func(line int, format string, args ...any) {
			yield(section{}, lockengine.Errorf(lockengine.UnsupportedStatement, "line %d: "+format, append([]any{line}, args...)...))
		}
		isTern, firstSQL := strings.Contains(sql, ternSeparator), (&lexer{sql: sql}).nextSQL()
		known := markers
		if liquibaseHeader.MatchString(sql) {
			known = slices.Concat(markers, liquibaseMarkers)
		}
		part, n, at := section{line: 1}, 0, 0
		// Only comments stand between the last doubtful heading and commentsUntil.
		commentsUntil := 0
		for line := range strings.Lines(sql) {
			start, m := at, markerOf(line, known)
			n, at = n+1, at+len(line)
			heading := strings.TrimSpace(line)
			if m.effect == doubtful && (isTern || part.heading != "") {
				continue // The file's tool has its own marker for that.
			}
			if m.effect == doubtful && commentsUntil < at {
				commentsUntil = (&lexer{sql: sql, at: at}).nextSQL()
			}
			switch {
			case part.rollback && m.effect != forward:
				continue
			case m.effect == refused:
				refuse(n, "the marker in “%s” %s; take it out, or %s", Shorten(Redact(fmt.Sprintf("%.1000s", heading))), m.why, ownTool)
				return
			case isTern && strings.Contains(line, "{{"):
				refuse(n, "tern fills in the template after {{, and tablelock does not; write its value, or %s", ownTool)
				return
			case m.effect == doubtful && firstSQL < start && commentsUntil < len(sql):
				refuse(n, "the statements after “%s” may be meant to undo those before it; "+
					"to skip them write “-- migrate:down” there, and to run them reword the comment", Shorten(heading))
				return
			case m.effect == forward && part.heading == "" && firstSQL < start:
				refuse(n, "there is SQL before “%s”, which the file's own tool would not run; move it below the marker", Shorten(heading))
				return
			case m.effect == none, m.effect == doubtful:
				continue
			}
			if part.end = start; !yield(part, nil) {
				return
			}
			if m.effect == boundary {
				heading = part.heading
			}
			part = section{start: start + len(strings.TrimSuffix(line, "\n")), line: n, rollback: m.effect == rollback, heading: heading}
		}
		part.end = len(sql)
		yield(part, nil)
	}
}
