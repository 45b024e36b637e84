package online

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
)

const removeEmptyParts = "remove_empty_parts"

// local returns a definition for a table on one node whose parts stay as they are.
func local(d statement.Definition) statement.Definition {
	d.Engine = statement.Engine{Name: d.Engine.Name, Arguments: d.Engine.Arguments}
	return d.With(
		statement.Setting{Name: "max_bytes_to_merge_at_max_space_in_pool", Value: "0"},
		statement.Setting{Name: "max_bytes_to_merge_at_min_space_in_pool", Value: "0"},
		statement.Setting{Name: "min_age_to_force_merge_seconds", Value: "0"},
		statement.Setting{Name: "non_replicated_deduplication_window", Value: "0"},
		statement.Setting{Name: "old_parts_lifetime", Value: "0"},
	)
}

// linked returns a definition for links to a table's parts, which no TTL may drop or move.
func linked(d statement.Definition) statement.Definition {
	d.TTL = ""
	return local(d)
}

// A replicated table drops an attached part whose bytes it has seen before. A UUID makes each part's differ.
var uniqueParts = statement.Setting{Name: "assign_part_uuids", Value: "1"}

var pathSuffix = regexp.MustCompile(`(_tablelock_\w{8})?/*'$`)

// beside returns the engine with a ZooKeeper path that no other table has, or had in an earlier attempt.
func beside(e statement.Engine, source *table) statement.Engine {
	switch {
	case source.inReplicatedDatabase:
		e.Path, e.Replica = "", ""
	case e.Path != "" && (source.replicas == 1 || !strings.Contains(e.Path, "{uuid}")):
		e.Path = pathSuffix.ReplaceAllLiteralString(e.Path, "") + "_tablelock_" + strings.ToLower(rand.Text()[:8]) + "'"
	}
	return e
}

// captureOf takes any row that the source does, so that it fails no insert. It drops the retried inserts that the source drops.
func captureOf(source *table) statement.Definition {
	var columns []string
	for _, c := range source.stored() {
		columns = append(columns, quoteName(c.Name)+" "+c.Type)
	}
	d := statement.Definition{Columns: strings.Join(columns, ", "), Engine: beside(source.Engine, source), OrderBy: "tuple()"}
	d.Engine.Name, d.Engine.Arguments = "MergeTree", ""
	d.Settings = slices.DeleteFunc(slices.Clone(source.Settings), func(s statement.Setting) bool {
		return !strings.Contains(s.Name, "deduplication_window") && s.Name != "storage_policy" && s.Name != "disk" && !strings.HasPrefix(s.Name, "fsync")
	})
	return d.With(
		statement.Setting{Name: "enable_block_number_column", Value: "1"},
		// A piece reads the block numbers of each part that it touches.
		statement.Setting{Name: "max_bytes_to_merge_at_max_space_in_pool", Value: "268435456"},
		statement.Setting{Name: "parts_to_delay_insert", Value: "100000"},
		statement.Setting{Name: "parts_to_throw_insert", Value: "100000"},
	)
}

// feedOf has the source's columns as a view sees them.
func feedOf(source *table) string {
	var columns []string
	for _, c := range source.columns {
		switch column := quoteName(c.Name) + " " + c.Type; c.Kind {
		case "EPHEMERAL":
		case "MATERIALIZED":
			columns = append(columns, fmt.Sprintf("%s MATERIALIZED defaultValueOfTypeName(%s)", column, clickhouse.Quote(c.Type)))
		case "ALIAS":
			columns = append(columns, column+" ALIAS "+c.Expression)
		default:
			columns = append(columns, column)
		}
	}
	return "(" + strings.Join(columns, ", ") + ") ENGINE = Null"
}

// creations returns the statements that make the tables which both sorts of change need.
func (l *layout) creations(source *table, wanted statement.Definition) []string {
	// The last block number tells whether a piece was attached, so no merge may take that away.
	kept := wanted.With(statement.Setting{Name: removeEmptyParts, Value: "0"})
	if l.View != nil {
		kept = kept.With(uniqueParts)
	}
	return []string{
		"CREATE TABLE " + l.sql(staging) + " " + local(wanted).With(uniqueParts).String(),
		"CREATE TABLE " + l.sql(snapshot) + " " + linked(source.Definition).String(),
		"CREATE TABLE " + l.everywhere(l.working(theCopy)) + " " + kept.String(),
		"CREATE TABLE " + l.everywhere(l.working(capture)) + " " + captureOf(source).String(),
	}
}

// createCaptureView needs SQL SECURITY NONE, or a row policy on the source would hide rows from it.
func (l *layout) createCaptureView() string {
	return fmt.Sprintf("CREATE MATERIALIZED VIEW IF NOT EXISTS %s TO %s SQL SECURITY NONE AS SELECT %s FROM %s",
		l.everywhere(l.working(captureView)), l.sql(capture), l.columnList(), l.Source.SQL())
}

func (l *layout) columnList() string {
	var names []string
	for _, c := range l.Columns {
		names = append(names, quoteName(c.Name))
	}
	return strings.Join(names, ", ")
}
