package upload

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// computed reports a column whose stored values may come from a function, such as now().
func (c *column) computed() bool { return strings.Contains(c.Default, "(") && c.DefaultKind != "ALIAS" }

func (s *stage) check(ctx context.Context) (string, error) {
	if err := s.try(ctx); err != nil {
		return "", err
	}
	computed := filter(s.table.columns, (*column).computed)
	if len(computed) == 0 {
		return "", nil
	}
	digest, err := s.texts(ctx, fmt.Sprintf("SELECT toString(sum(cityHash64(formatRow('RowBinary', %s)))) FROM %s", nameList(computed), s.name))
	return strings.Join(digest, ""), err
}

// try evaluates what an insert of the rows would, and follows them to the tables that they reach.
func (s *stage) try(ctx context.Context) error {
	if err := s.checkConstraints(ctx); err != nil {
		return err
	}
	if err := s.checkKeys(ctx); err != nil {
		return err
	}
	if s.table.behind != nil {
		if err := s.passOn(ctx, s.table.behind, func(rows string) string { return "SELECT * FROM (" + rows + ")" }); err != nil {
			return err
		}
	}
	// A profile may tell ClickHouse to go on when a view fails.
	if len(s.table.views) == 0 || s.isSet(ctx, "materialized_views_ignore_errors") {
		return nil
	}
	for _, view := range s.table.views {
		// The rows take the table's name, which the view's query may put before a column's.
		err := s.passOn(ctx, view.behind, func(rows string) string {
			return fmt.Sprintf("WITH %s AS (SELECT * EXCEPT %s FROM (%s)) SELECT * FROM (%s)", quoteName(s.table.Name), lineColumn, rows, unqualify(view.Select, s.table.Table))
		})
		if err == nil && s.unchecked {
			// It may be that the view fails whatever it is given.
			if _, broken := s.texts(ctx, "DESCRIBE ("+view.Select+")"); !hasCode(broken, overLimit) {
				err = broken
			}
		}
		if lockengine.CodeOf(err) == lockengine.Failed {
			return lockengine.Errorf(lockengine.Failed, "the materialized view %s fails: %s", view, queued.Cause(err, lockengine.Failed).Message)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) isSet(ctx context.Context, setting string) bool {
	value, _ := s.texts(ctx, "SELECT toString(toUInt8(getSetting("+clickhouse.Quote(setting)+")))") // The next statement reports an outage.
	return slices.Equal(value, []string{"1"})
}

// passOn stages and tries what the next table would receive. query makes that from a SELECT of these rows.
// A step that cannot be tried is left to the real insert: only a fault of the rows may refuse them.
func (s *stage) passOn(ctx context.Context, to *table, query func(rows string) string) error {
	skip := func(err error) error {
		if s.unchecked = true; lockengine.CodeOf(err) == lockengine.Failed {
			return nil
		}
		return err
	}
	if to == nil || len(to.columns) == 0 {
		return skip(nil)
	}
	next, err := newStage(ctx, s.connection, to)
	if err != nil {
		return skip(err)
	}
	defer next.discard(ctx)
	passed := filter(s.table.columns, func(c *column) bool { return c.DefaultKind != "EPHEMERAL" })
	rows := fmt.Sprintf("SELECT %s, %s FROM %s", lineColumn, nameList(passed), s.name)
	names, err := s.texts(ctx, "DESCRIBE ("+query(rows)+")")
	if err != nil {
		return skip(err)
	}
	columns := nameList(filter(to.columns, func(c *column) bool { return c.insertable() && slices.Contains(names, c.Name) }))
	if slices.Contains(names, lineColumn) {
		columns += ", " + lineColumn
	}
	insert := func(rows string) error {
		return s.exec(ctx, nil, fmt.Sprintf("INSERT INTO %s (%s) SELECT %[2]s FROM (%s)", next.name, columns, query(rows)), nil)
	}
	if err := insert(rows); err != nil {
		// If it fails without any rows too, they are not the cause.
		if lockengine.CodeOf(err) != lockengine.Failed || hasCode(err, overLimit) || insert(rows+" LIMIT 0") != nil {
			return skip(err)
		}
		return err
	}
	err = next.try(ctx)
	s.unchecked = s.unchecked || next.unchecked
	return err
}

// sqlName matches a name, with the one after it if a dot follows. It matches strings too, so that their text is passed over.
var sqlName = regexp.MustCompile(`'(?:[^'\\]|\\.)*'|(\w+|` + "`(?:[^`\\\\]|\\\\.)*`" + `)(?:\.(\w+|` + "`(?:[^`\\\\]|\\\\.)*`" + `))?`)

// unqualify drops the database from each mention of a table in formatted SQL.
func unqualify(sql string, t lockengine.Table) string {
	return sqlName.ReplaceAllStringFunc(sql, func(text string) string {
		m := sqlName.FindStringSubmatch(text)
		database, _ := cutName(m[1])
		if name, _ := cutName(m[2]); database == t.Database && name == t.Name {
			return m[2]
		}
		return text
	})
}

func (s *stage) checkConstraints(ctx context.Context) error {
	_, definitions := arguments(s.table.Definition)
	for _, definition := range definitions {
		definition, isConstraint := strings.CutPrefix(definition, "CONSTRAINT ")
		name, rest := cutName(definition)
		condition, isCheck := strings.CutPrefix(rest, "CHECK ")
		if !isConstraint || !isCheck {
			continue
		}
		// The line, and then each column that the condition names, with its value.
		parts := []string{fmt.Sprintf("if(%s > 0, concat('line ', toString(%[1]s)), 'a row')", lineColumn)}
		for _, c := range filter(s.table.columns, func(c *column) bool { return mentions(condition, c.Name) }) {
			parts = append(parts, fmt.Sprintf("%s, ifNull(leftUTF8(toString(%s), 80), 'NULL'), '`'", clickhouse.Quote(", column "+c.Name+": `"), quoteName(c.Name)))
		}
		broken, err := s.texts(ctx, fmt.Sprintf("SELECT concat(%s, '') FROM %s WHERE NOT ifNull(%s, 0) ORDER BY %s LIMIT 1", strings.Join(parts, ", "), s.name, condition, lineColumn))
		if err != nil {
			return err
		}
		if len(broken) > 0 {
			return lockengine.Errorf(lockengine.Failed, "%s breaks the constraint %s of %s, CHECK %s", broken[0], name, s.table, condition)
		}
	}
	return nil
}

func mentions(sql, column string) bool {
	return slices.ContainsFunc(sqlName.FindAllStringSubmatch(sql, -1), func(m []string) bool {
		name, _ := cutName(m[1])
		return name == column
	})
}

// descending matches the direction in a sorting key.
var descending = regexp.MustCompile(` DESC(,|$)`)

// checkKeys evaluates the table's keys, and applies the limit on the partitions of one block.
// Each part of the stage was one block, of the size that a direct insert has.
func (s *stage) checkKeys(ctx context.Context) error {
	t := s.table
	if strings.Contains(t.SortingKey, "(") {
		if _, err := s.texts(ctx, fmt.Sprintf("SELECT toString(count()) FROM %s WHERE NOT ignore(%s)", s.name, descending.ReplaceAllString(t.SortingKey, "$1"))); err != nil {
			return err
		}
	}
	if t.PartitionKey == "" {
		return nil
	}
	const limit = "getSetting('max_partitions_per_insert_block')"
	over, err := s.texts(ctx, fmt.Sprintf(`SELECT concat(toString(uniqExact(tuple(%s)) AS _upload_count), ' partitions of ', %s, ' at once, and max_partitions_per_insert_block is ', toString(%s))
		FROM %s GROUP BY _part HAVING _upload_count > %[3]s AND %[3]s > 0 AND getSetting('throw_on_max_partitions_per_insert_block') LIMIT 1`,
		t.PartitionKey, clickhouse.Quote(t.String()), limit, s.name))
	if len(over) > 0 {
		return lockengine.Errorf(lockengine.Failed, "the rows fall into %s; split the file by %s", over[0], t.PartitionKey)
	}
	return err
}
