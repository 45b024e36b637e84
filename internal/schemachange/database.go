package schemachange

import (
	"cmp"
	"context"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/lockengine"
)

// database returns the one that a submitter chose, or else the server's.
func (s *Service) database(chosen string) string {
	return cmp.Or(chosen, s.locks.ClickHouse().Database())
}

// inDatabase returns the content of a change's fingerprint. The same SQL in another database is another change.
func (s *Service) inDatabase(chosen string, content ...string) []string {
	if s.database(chosen) == s.database("") {
		return content
	}
	return append([]string{"in", chosen}, content...)
}

// classifierIn returns a classifier for the database that a submitter chose.
// ClickHouse runs nothing in one that is missing, so that is refused at once.
func (s *Service) classifierIn(ctx context.Context, chosen string) (statement.Classifier, error) {
	c := s.classifier
	if s.database(chosen) == s.database("") {
		return c, nil
	}
	if err := lockengine.CheckName("database", chosen); err != nil {
		return c, err
	}
	found, err := c.ClickHouse.Column(ctx, "SELECT name FROM system.databases WHERE name = "+clickhouse.Quote(chosen))
	if err != nil {
		return c, lockengine.Errorf(lockengine.Unavailable, "ClickHouse could not list its databases, so nothing was changed; try again: %v", err)
	}
	if len(found) == 0 {
		return c, lockengine.Errorf(lockengine.Invalid,
			"ClickHouse has no database %q that the server's user can see; create it, or choose another than that of CLICKHOUSE_URL with --database", chosen)
	}
	c.ClickHouse = c.ClickHouse.In(chosen)
	return c, nil
}
