package ops

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

// Table is a ClickHouse table and how it is being used.
type Table struct {
	lockengine.Table
	// Engine is empty if the table does not exist.
	Engine, Comment string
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
}

// Tables lists the tables by name: all of them for someone who may view locks,
// and otherwise those that the person may edit.
func (o *Ops) Tables(ctx context.Context, p auth.Principal) ([]Table, error) {
	if err := p.RequireEditAny(); err != nil && !p.Can(auth.LocksView) {
		return nil, err
	}
	uses, err := o.uses(ctx, "")
	if err != nil {
		return nil, err
	}
	found, err := o.findTables(ctx, `database NOT IN ('system', 'information_schema', 'INFORMATION_SCHEMA') AND NOT is_temporary`)
	var tables []Table
	for _, t := range found {
		if t = o.place(p, t, uses); t.CanEdit || p.Can(auth.LocksView) {
			tables = append(tables, t)
		}
	}
	return tables, err
}

// Table describes one table, which need not exist.
func (o *Ops) Table(ctx context.Context, p auth.Principal, name string) (d TableDetail, err error) {
	if d.Table.Table, err = lockengine.ParseTable(name, o.Config.DefaultDatabase); err != nil {
		return TableDetail{}, err
	}
	if _, err := p.RequireTable(&o.Config, d.Table.Table); err != nil && !p.Can(auth.LocksView) {
		return TableDetail{}, err
	}
	uses, err := o.uses(ctx, lineOf(d.Table.Table))
	if err != nil {
		return TableDetail{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	database, table := clickhouse.Quote(d.Database), clickhouse.Quote(d.Name)
	found, err := o.findTables(ctx, `database = `+database+` AND name = `+table)
	if len(found) > 0 {
		d.Table = found[0]
		d.Columns, err = clickhouse.Query[Column](ctx, o.Manager.ClickHouse(), `
			SELECT name, type, trim(default_kind || ' ' || default_expression) AS "default", comment, toBool(is_in_sorting_key) AS is_key
			FROM system.columns WHERE database = `+database+` AND table = `+table+` ORDER BY position`)
	}
	if err != nil {
		d.Unknown = err.Error()
	}
	d.Table = o.place(p, d.Table, uses)
	return d, nil
}

func lineOf(t lockengine.Table) lockengine.LineKey {
	return lockengine.Resource{Table: t.String()}.Line()
}

func (o *Ops) place(p auth.Principal, t Table, uses map[lockengine.LineKey]Use) Table {
	owner, _ := o.Config.WorkflowOf(t.Database, t.Name)
	t.Area, t.Workflow, t.Use = o.Config.AreaOf(t.Database, t.Name), owner.Name, uses[lineOf(t.Table)]
	_, refused := p.RequireTable(&o.Config, t.Table)
	t.CanEdit = refused == nil
	return t
}

func (o *Ops) findTables(ctx context.Context, where string) ([]Table, error) {
	rows, err := clickhouse.Query[struct {
		Database string   `json:"database"`
		Name     string   `json:"name"`
		Engine   string   `json:"engine"`
		Comment  string   `json:"comment"`
		Rows     *float64 `json:"rows"`
		Bytes    *float64 `json:"bytes"`
	}](ctx, o.Manager.ClickHouse(), `
		SELECT database, name, engine, comment, toFloat64(total_rows) AS rows, toFloat64(total_bytes) AS bytes
		FROM system.tables WHERE `+where+` ORDER BY database, name`)
	if refused, ok := errors.AsType[*clickhouse.Exception](err); ok {
		err = lockengine.Errorf(lockengine.Unavailable, "ClickHouse cannot list its tables: %v", refused)
	}
	tables := make([]Table, len(rows))
	for i, r := range rows {
		tables[i] = Table{Table: lockengine.Table{Database: r.Database, Name: r.Name}, Engine: r.Engine, Comment: r.Comment, Rows: r.Rows, Bytes: r.Bytes}
	}
	return tables, err
}

// uses counts the live leases of each line, or of only one.
func (o *Ops) uses(ctx context.Context, only lockengine.LineKey) (map[lockengine.LineKey]Use, error) {
	rows, _ := o.Manager.Store().Pool().Query(ctx, `
		SELECT line, count(*) FILTER (WHERE state IN ('held', 'releasing')), count(*) FILTER (WHERE state = 'releasing'),
			count(*) FILTER (WHERE state = 'held' AND life = 'renewal' AND heartbeat_at <= now() - stale_after),
			count(*) FILTER (WHERE state IN ('waiting', 'granted'))
		FROM tablelock.leases, unnest(lines) AS line WHERE state <> 'ended' AND NOT is_attempt AND $1 IN ('', line) GROUP BY line`, only)
	uses := make(map[lockengine.LineKey]Use)
	var line lockengine.LineKey
	var u Use
	_, err := pgx.ForEachRow(rows, []any{&line, &u.Holders, &u.Releasing, &u.Stale, &u.Waiters}, func() error {
		uses[line] = u
		return nil
	})
	return uses, err
}

// History returns the leases that were live in a period, newest first.
func (o *Ops) History(ctx context.Context, p auth.Principal, f store.HistoryFilter) ([]*store.Lease, error) {
	if err := p.Require(auth.LocksView); err != nil {
		return nil, err
	}
	return o.Manager.Store().History(ctx, f)
}
