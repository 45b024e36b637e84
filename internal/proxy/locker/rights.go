package locker

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/lockengine"
)

// access is what a lock's holder must be allowed to do with its table.
type access int

const (
	seeing access = iota
	reading
	inserting
	writing
)

// privileges has those that give each access. One is enough, and the usual ones come first.
var privileges = map[access][]string{
	seeing:    {"SHOW TABLES"},
	reading:   {"SELECT", "dictGet"},
	inserting: {"INSERT"},
	writing: {
		"INSERT", "ALTER DELETE", "ALTER UPDATE", "CREATE TABLE", "DROP TABLE", "TRUNCATE", "OPTIMIZE",
		"CREATE VIEW", "DROP VIEW", "CREATE DICTIONARY", "DROP DICTIONARY", "UNDROP TABLE",
		"ALTER ADD COLUMN", "ALTER DROP COLUMN", "ALTER MODIFY COLUMN", "ALTER RENAME COLUMN", "ALTER CLEAR COLUMN",
		"ALTER COMMENT COLUMN", "ALTER MATERIALIZE COLUMN", "ALTER MODIFY COMMENT", "ALTER ORDER BY", "ALTER SAMPLE BY",
		"ALTER ADD INDEX", "ALTER DROP INDEX", "ALTER MATERIALIZE INDEX", "ALTER CLEAR INDEX",
		"ALTER PROJECTION", "ALTER STATISTICS", "ALTER CONSTRAINT", "ALTER TTL", "ALTER MATERIALIZE TTL", "ALTER SETTINGS",
		"ALTER MOVE PARTITION", "ALTER FETCH PARTITION", "ALTER FREEZE PARTITION", "ALTER VIEW MODIFY QUERY", "ALTER VIEW MODIFY REFRESH",
		"CREATE ROW POLICY", "ALTER ROW POLICY", "DROP ROW POLICY",
	},
}

// byColumn has the privileges that may be granted on only some of a table's columns.
var byColumn = map[access][]string{reading: {"SELECT"}, inserting: {"INSERT"}, writing: {"INSERT", "ALTER UPDATE"}}

func accessFor(kind lockengine.Kind) access {
	switch kind {
	case lockengine.KindRead:
		return reading
	case lockengine.KindAppend:
		return inserting
	}
	return writing
}

type grantKey struct {
	login  [32]byte
	access access
	table  string
}

var errDenied = errors.New("not granted")

// may reports whether ClickHouse has said, at or after since, that the client has that access to a table.
func (c *call) may(a access, table string, since time.Time) (bool, error) {
	if a >= inserting && c.readOnly() {
		return false, nil
	}
	_, err := c.granted.get(grantKey{c.client.Login, a, table}, since, func() (struct{}, error) {
		t, err := lockengine.ParseCanonical(table)
		if err == nil {
			err = c.checkGrants(privileges[a], t.SQL())
		}
		if errors.Is(err, errDenied) && len(byColumn[a]) > 0 {
			err = c.checkColumns(byColumn[a], t)
		}
		return struct{}{}, err
	})
	if errors.Is(err, errDenied) {
		return false, nil
	}
	return err == nil, err
}

func (c *call) readOnly() bool {
	given := c.statement.Settings["readonly"]
	return c.statement.ReadOnly || c.profile.readonly != "0" || given == "1" || given == "2"
}

// checkGrants returns errDenied unless the client has one of the privileges.
func (c *call) checkGrants(privileges []string, on string) error {
	for _, privilege := range privileges {
		if row, err := c.queryRow("CHECK GRANT "+privilege+" ON "+on, 1); err != nil || row[0] == "1" {
			return err
		}
	}
	return errDenied
}

// checkColumns relies on system.columns, which shows a user only the columns on which it has some right.
func (c *call) checkColumns(privileges []string, t lockengine.Table) error {
	const mostColumns = 100
	columns, err := c.client.Query(c.ctx, fmt.Sprintf("SELECT name FROM system.columns WHERE database = %s AND table = %s LIMIT %d",
		clickhouse.Quote(t.Database), clickhouse.Quote(t.Name), mostColumns))
	if err != nil {
		return err
	}
	var each []string
	for _, privilege := range privileges {
		for _, column := range columns {
			each = append(each, privilege+"("+quoteName(column[0])+")")
		}
	}
	return c.checkGrants(each, t.SQL())
}

func quoteName(name string) string {
	return strings.TrimPrefix(lockengine.Table{Name: name}.SQL(), "``.")
}

// authorize returns the locks to take for a statement, or errDenied if the client may not write one of its
// tables. It leaves out a read that is not granted: either ClickHouse refuses the statement, or the name is no table.
func (c *call) authorize(needs statement.Needs, locks []lockengine.Lock) ([]lockengine.Lock, error) {
	if c.readOnly() {
		return nil, errDenied
	}
	if needs.Database != "" {
		return locks, c.checkGrants([]string{"DROP DATABASE", "TRUNCATE"}, quoteName(needs.Database)+".*")
	}
	var kept []lockengine.Lock
	for _, l := range locks {
		a := accessFor(l.Kind)
		if slices.Contains(needs.Sources, l.Table) {
			a = reading
		}
		switch ok, err := c.may(a, l.Table, c.began); {
		case err != nil:
			return nil, err
		case ok:
			kept = append(kept, l)
		case l.Kind != lockengine.KindRead:
			return nil, errDenied
		}
	}
	return kept, nil
}

// refusedByClickHouse sends a statement without a lock, so that the client gets ClickHouse's own error.
// It is sent read-only, and so cannot write even if ClickHouse would have accepted it.
func (c *call) refusedByClickHouse() relay.Permit {
	readonly := "2"
	if c.profile.readonly == "1" || c.statement.Settings["readonly"] == "1" {
		readonly = "1"
	}
	return relay.Permit{Settings: map[string]string{"readonly": readonly}}
}
