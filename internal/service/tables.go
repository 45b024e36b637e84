package service

import (
	"context"
	"errors"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
)

// Table is a ClickHouse table and how it is being used.
type Table struct {
	lockengine.Table
	// Engine is empty if the table does not exist.
	Engine, Comment string
	// SortingKey and PartitionKey are empty if it has none.
	SortingKey, PartitionKey string
	// Rows and Bytes are nil for an engine that does not keep count.
	Rows, Bytes    *float64
	Area, Workflow string
	// CanEdit is for the person who asked.
	CanEdit bool
	Use     Use
}

// Use counts the leases on a table. It names nobody, so the table's editors may see it.
type Use struct {
	// Holders includes the Releasing and the Stale.
	Holders, Releasing, Stale, Waiters int
}

// Column is a column of a table.
type Column struct {
	Name    string `json:"name"`
	Type    string `json:"type"`
	Default string `json:"default"`
	Comment string `json:"comment"`
	IsKey   bool   `json:"is_key"`
}

// TableDetail is a table with its columns.
type TableDetail struct {
	Table
	Columns []Column
	// Unknown says why ClickHouse could not be asked. Its locks are known even then.
	Unknown string
	// CanTruncate and CanOptimize say that the person may, and that it has an effect on such a table.
	CanTruncate, CanOptimize bool
	// CanCopy says that the person may edit it, and that it is a table that a rebuild or backfill can copy.
	CanCopy bool
	// Target is the table in which a materialized view keeps its rows, if it names one.
	Target string
	// Unlockable says why no request can name the table.
	Unlockable string
}

// Tables lists the tables by name: all of them for someone who may view locks,
// and otherwise those that the person may edit.
func (s *Service) Tables(ctx context.Context, p access.Principal) ([]Table, error) {
	if err := p.RequireViewOrEdit(); err != nil {
		return nil, err
	}
	uses, err := s.uses(ctx, "")
	if err != nil {
		return nil, err
	}
	found, err := s.findTables(ctx, `database NOT IN ('system', 'information_schema', 'INFORMATION_SCHEMA') AND NOT is_temporary`)
	var tables []Table
	for _, t := range found {
		if t = s.describe(p, t, uses); t.CanEdit || p.Can(access.LocksView) {
			tables = append(tables, t)
		}
	}
	return tables, err
}

// Table describes one table, which need not exist.
func (s *Service) Table(ctx context.Context, p access.Principal, name string) (d TableDetail, err error) {
	if d.Table.Table, err = lockengine.ParseTable(name, s.Config.DefaultDatabase); err != nil {
		// ClickHouse allows names that a request may not have, and Tables lists them.
		listed, malformed := lockengine.ParseCanonical(name)
		if malformed != nil {
			return TableDetail{}, err
		}
		d.Table.Table, d.Unlockable = listed, err.Error()
	}
	if _, err := p.RequireTable(&s.Config, d.Table.Table); err != nil && !p.Can(access.LocksView) {
		return TableDetail{}, err
	}
	uses, err := s.uses(ctx, queueOf(d.Table.Table))
	if err != nil {
		return TableDetail{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	database, table := clickhouse.Quote(d.Database), clickhouse.Quote(d.Name)
	found, err := s.findTables(ctx, `database = `+database+` AND name = `+table)
	if len(found) > 0 {
		d.Table = found[0]
		d.Columns, err = clickhouse.Query[Column](ctx, s.Holder.ClickHouse(), `
			SELECT name, type, trim(default_kind || ' ' || default_expression) AS "default", comment, toBool(is_in_sorting_key) AS is_key
			FROM system.columns WHERE database = `+database+` AND table = `+table+` ORDER BY position`)
	}
	storage := statement.Storage{Engine: d.Engine}
	if err == nil && d.Engine == "MaterializedView" {
		storage, err = statement.Classifier{ClickHouse: s.Holder.ClickHouse()}.StorageOf(ctx, d.Table.Table)
	}
	if err != nil {
		d.Unknown = err.Error()
	}
	if storage.Target != (lockengine.Table{}) {
		d.Target = storage.Target.String()
	}
	d.Table = s.describe(p, d.Table, uses)
	d.CanEdit = d.CanEdit && d.Unlockable == ""
	d.CanTruncate, d.CanOptimize = d.CanEdit && storage.Truncates(), d.CanEdit && storage.Merges()
	d.CanCopy = d.CanOptimize && d.Engine != "MaterializedView" && !lease.IsWorking(d.Table.Table)
	return d, nil
}

func queueOf(t lockengine.Table) lockengine.QueueKey {
	return lockengine.Resource{Table: t.String()}.Queue()
}

func (s *Service) describe(p access.Principal, t Table, uses map[lockengine.QueueKey]Use) Table {
	owner, _ := s.Config.WorkflowOf(t.Database, t.Name)
	t.Area, t.Workflow, t.Use = s.Config.AreaOf(t.Database, t.Name), owner.Name, uses[queueOf(t.Table)]
	_, refused := p.RequireTable(&s.Config, t.Table)
	t.CanEdit = refused == nil
	return t
}

func (s *Service) findTables(ctx context.Context, where string) ([]Table, error) {
	rows, err := clickhouse.Query[struct {
		Database     string   `json:"database"`
		Name         string   `json:"name"`
		Engine       string   `json:"engine"`
		Comment      string   `json:"comment"`
		SortingKey   string   `json:"sorting_key"`
		PartitionKey string   `json:"partition_key"`
		Rows         *float64 `json:"rows"`
		Bytes        *float64 `json:"bytes"`
	}](ctx, s.Holder.ClickHouse(), `
		SELECT database, name, engine, comment, sorting_key, partition_key, toFloat64(total_rows) AS rows, toFloat64(total_bytes) AS bytes
		FROM system.tables WHERE `+where+` ORDER BY database, name`)
	if refused, ok := errors.AsType[*clickhouse.Exception](err); ok {
		err = lockengine.Errorf(lockengine.Unavailable, "ClickHouse cannot list its tables: %v", refused)
	}
	tables := make([]Table, len(rows))
	for i, r := range rows {
		tables[i] = Table{
			Table: lockengine.Table{Database: r.Database, Name: r.Name}, Engine: r.Engine, Comment: r.Comment,
			SortingKey: r.SortingKey, PartitionKey: r.PartitionKey, Rows: r.Rows, Bytes: r.Bytes,
		}
	}
	return tables, err
}

// uses counts the live leases of each queue, or of only one.
func (s *Service) uses(ctx context.Context, only lockengine.QueueKey) (map[lockengine.QueueKey]Use, error) {
	rows, err := s.Holder.DB.Query.TableUses(ctx, string(only))
	uses := make(map[lockengine.QueueKey]Use)
	for _, u := range rows {
		uses[lockengine.QueueKey(u.Queue)] = Use{Holders: u.Holders, Releasing: u.Releasing, Stale: u.Stale, Waiters: u.Waiters}
	}
	return uses, err
}
