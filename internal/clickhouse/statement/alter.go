package statement

import (
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
)

// plainCommands change only the table that ALTER names. For those on a named
// part of it, the label gives the name.
var (
	namedCommands = []string{
		"ADD COLUMN", "DROP COLUMN", "MODIFY COLUMN", "RENAME COLUMN", "CLEAR COLUMN", "MATERIALIZE COLUMN", "COMMENT COLUMN",
		"ADD INDEX", "DROP INDEX", "CLEAR INDEX", "MATERIALIZE INDEX",
		"ADD PROJECTION", "DROP PROJECTION", "CLEAR PROJECTION", "MATERIALIZE PROJECTION",
		"ADD CONSTRAINT", "DROP CONSTRAINT", "MODIFY CONSTRAINT", "MODIFY SETTING", "RESET SETTING",
	}
	plainCommands = []string{
		"ADD STATISTICS", "DROP STATISTICS", "MODIFY STATISTICS", "CLEAR STATISTICS", "MATERIALIZE STATISTICS",
		"MODIFY ORDER BY", "MODIFY SAMPLE BY", "REMOVE SAMPLE BY", "MODIFY TTL", "REMOVE TTL", "MATERIALIZE TTL",
		"MODIFY COMMENT", "MODIFY REFRESH", "MODIFY QUERY", "UPDATE", "DELETE", "APPLY DELETED MASK", "APPLY PATCHES", "REWRITE PARTS",
		"DROP PARTITION", "DROP PART", "DETACH PARTITION", "DETACH PART", "DROP DETACHED PARTITION", "DROP DETACHED PART",
		"ATTACH PARTITION", "ATTACH PART", "REPLACE PARTITION", "MOVE PARTITION", "MOVE PART", "FORGET PARTITION",
	}
	// mutatingCommands leave the table's definition, and any rows that arrive later, as they are.
	mutatingCommands = []string{"UPDATE", "DELETE", "MATERIALIZE", "APPLY", "REWRITE PARTS"}
)

func (a *analysis) alter(verb string, ts tokens) error {
	rest, err := a.subject(verb, ts)
	if err != nil {
		return err
	}
	a.scope = a.writes[0].Database
	var labels []string
	commentsOnly, query, mutates, updatesOrDeletes := true, false, true, true
	for ; rest.starts("("); rest = skip(rest[rest.closing(0)+1:], ",") {
		command := rest.inside(0)
		label, err := a.command(command)
		if err != nil {
			return err
		}
		labels = append(labels, label)
		commentsOnly = commentsOnly && isComment(command)
		mutates = mutates && slices.ContainsFunc(mutatingCommands, command.starts)
		updatesOrDeletes = updatesOrDeletes && command.get(0).is("UPDATE", "DELETE")
		query = query || command.starts("MODIFY QUERY")
	}
	if rest = skipFormat(rest); len(labels) == 0 || len(rest) > 0 && !rest.starts("SETTINGS") {
		return unsupported("this form of ALTER TABLE is not known to tablelock; leave out anything after its commands but FORMAT and SETTINGS")
	}
	a.label += " " + strings.Join(labels, ", ")
	a.onlyMutates, a.updatesOrDeletes = mutates, updatesOrDeletes
	if commentsOnly {
		a.kind = lockengine.KindMetadata
	}
	if query {
		a.class = change.NotQueueable
		if a.scope != a.database {
			a.scope = ""
		}
		return a.viewSources()
	}
	return a.expressions()
}

// command takes in the other table that a command may name, and returns the command's label.
func (a *analysis) command(ts tokens) (string, error) {
	if i := slices.IndexFunc(namedCommands, ts.starts); i >= 0 {
		return namedCommands[i] + " " + skip(ts[2:], "IF NOT EXISTS", "IF EXISTS").get(0).value(), nil
	}
	i := slices.IndexFunc(plainCommands, ts.starts)
	if i < 0 || ts.has("TO SHARD") {
		return "", unsupported("ALTER TABLE … %s is not a change that tablelock can lock for; run it under 'tablelock run --kind schema-change'", keywordsOf(ts, 2))
	}
	label := plainCommands[i]
	if target, ok := ts.after("TO TABLE"); ok && ts.starts("MOVE") {
		a.class = change.NotQueueable
		_, err := a.write(target)
		return label + " TO TABLE " + a.writes[len(a.writes)-1].String(), err
	}
	if source, ok := ts.after("FROM"); ok && (ts.starts("ATTACH") || ts.starts("REPLACE")) {
		a.class = change.NotQueueable
		t, _, err := table(source, a.database)
		a.reads = append(a.reads, t)
		return label + " FROM " + t.String(), err
	}
	return label, nil
}

func isComment(command tokens) bool {
	if command.starts("MODIFY COLUMN") {
		rest := skip(command[2:], "IF EXISTS")[1:]
		return len(rest) == 2 && (rest.starts("COMMENT") && rest[1].kind == text || rest.starts("REMOVE COMMENT"))
	}
	return command.starts("COMMENT COLUMN") || command.starts("MODIFY COMMENT")
}
