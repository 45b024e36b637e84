package statement

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

// Storage says where a table keeps its rows. It is the zero value for a table that does not exist.
type Storage struct {
	// Engine is the table's own, or that of a materialized view's inner table.
	Engine string
	// Target is the TO table of a materialized view that has one.
	Target lockengine.Table
}

// StorageOf looks a table up.
func (c Classifier) StorageOf(ctx context.Context, t lockengine.Table) (Storage, error) {
	rows, err := clickhouse.Query[struct{ Engine, Definition string }](ctx, c.ClickHouse, fmt.Sprintf(
		"SELECT engine, create_table_query AS definition FROM system.tables WHERE database = %s AND name = %s", clickhouse.Quote(t.Database), clickhouse.Quote(t.Name)))
	if err != nil {
		return Storage{}, unavailable(err)
	}
	if len(rows) == 0 {
		return Storage{}, nil
	}
	s := Storage{Engine: rows[0].Engine}
	if s.Engine != "MaterializedView" {
		return s, nil
	}
	_, rest, err := table(skip(lex(rows[0].Definition), "CREATE MATERIALIZED VIEW"), t.Database)
	query, _ := rest.after("AS")
	head := rest[:len(rest)-len(query)]
	if inner, ok := head.after("ENGINE ="); ok {
		s.Engine = inner.get(0).value()
	} else if to, ok := head.after("TO"); ok {
		s.Target, _, err = table(to, t.Database)
	}
	return s, err
}

// Merges reports whether the table has parts for OPTIMIZE to merge.
func (s Storage) Merges() bool { return strings.HasSuffix(s.Engine, "MergeTree") }

// Truncates reports whether TRUNCATE is known to remove the table's rows, and no other table's.
func (s Storage) Truncates() bool {
	return s.Merges() || slices.Contains([]string{"Memory", "Log", "TinyLog", "StripeLog", "Set", "Join", "EmbeddedRocksDB", "KeeperMap"}, s.Engine)
}

// CheckTruncate refuses a TRUNCATE that ClickHouse would accept while it leaves every row in place.
func (c Classifier) CheckTruncate(ctx context.Context, p Plan) error {
	if !p.Truncates {
		return nil
	}
	for _, t := range p.Writes {
		switch s, err := c.StorageOf(ctx, t); {
		case err != nil:
			return err
		case s.Target != lockengine.Table{}:
			return unsupported("TRUNCATE would remove nothing: the materialized view %s keeps its rows in %s; truncate that table instead", t, s.Target)
		case s.Engine == "Distributed":
			return unsupported("TRUNCATE would remove no stored row: the Distributed table %s keeps them in the tables of its shards; truncate those instead, ON CLUSTER", t)
		}
	}
	return nil
}
