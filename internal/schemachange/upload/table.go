package upload

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/lockengine"
)

// table is what ClickHouse says of a table that an upload's rows reach.
type table struct {
	lockengine.Table `json:"-"`
	Engine           string   `json:"engine"`
	EngineFull       string   `json:"engine_full"`
	Definition       string   `json:"create_table_query"`
	Select           string   `json:"as_select"`
	PartitionKey     string   `json:"partition_key"`
	SortingKey       string   `json:"sorting_key"`
	ViewDatabases    []string `json:"dependencies_database"`
	ViewNames        []string `json:"dependencies_table"`

	columns []*column
	// views are the materialized views that read it.
	views []*table
	// behind is where a view, or a Distributed, Buffer or Alias table, keeps its rows.
	// It has no columns if it is not on this node.
	behind *table
	// cluster is set for the table behind a Distributed one.
	cluster string
}

// describe follows the rows of a table to the end of each chain. path holds the tables that lead to it.
func describe(ctx context.Context, w *inspect.Warehouse, name lockengine.Table, path []lockengine.Table) (*table, error) {
	found, err := clickhouse.Query[*table](ctx, w.Account(), `
		SELECT engine, engine_full, create_table_query, as_select, partition_key, sorting_key, dependencies_database, dependencies_table
		FROM system.tables WHERE `+rowsOf(name, "name"))
	if err != nil || len(found) == 0 || slices.Contains(path, name) {
		return &table{Table: name}, err
	}
	t := found[0]
	t.Table, path = name, append(slices.Clip(path), name)
	if t.columns, err = clickhouse.Query[*column](ctx, w.Account(),
		"SELECT name, type, default_kind, default_expression FROM system.columns WHERE "+rowsOf(name, "table")+" ORDER BY position"); err != nil {
		return nil, err
	}
	for i := range min(len(t.ViewDatabases), len(t.ViewNames)) {
		view, err := describe(ctx, w, lockengine.Table{Database: t.ViewDatabases[i], Name: t.ViewNames[i]}, path)
		if err != nil {
			return nil, err
		}
		if view.Engine == "MaterializedView" {
			t.views = append(t.views, view)
		}
	}
	behind, cluster, err := t.findBehind(ctx, w)
	if err != nil || behind.Name == "" {
		return t, err
	}
	if t.behind, err = describe(ctx, w, behind, path); err != nil {
		return nil, err
	}
	t.behind.cluster = cluster
	return t, nil
}

// rowsOf is the condition for a table's rows in a system table, whose column for the name varies.
func rowsOf(t lockengine.Table, nameColumn string) string {
	return fmt.Sprintf("database = %s AND %s = %s", clickhouse.Quote(t.Database), nameColumn, clickhouse.Quote(t.Name))
}

func (t *table) findBehind(ctx context.Context, w *inspect.Warehouse) (behind lockengine.Table, cluster string, err error) {
	_, args := arguments(t.EngineFull)
	for i := range args {
		args[i], _ = cutName(args[i])
	}
	switch {
	case t.Engine == "MaterializedView":
		links, err := w.Links(ctx, []lockengine.Table{t.Table})
		if len(links[t.Table]) > 0 {
			behind = links[t.Table][0].To
		}
		return behind, "", err
	case t.Engine == "Distributed" && len(args) >= 3:
		cluster, behind = args[0], lockengine.Table{Database: args[1], Name: args[2]}
	case (t.Engine == "Buffer" || t.Engine == "Alias") && len(args) >= 2:
		behind = lockengine.Table{Database: args[0], Name: args[1]}
	case t.Engine == "Alias" && len(args) == 1:
		behind.Name = args[0]
	}
	if behind.Database == "" {
		behind.Database = t.Database
	}
	return behind, cluster, nil
}

// reached returns the table and every one that its rows go on to.
func (t *table) reached() []*table {
	all := []*table{t}
	if t.behind != nil {
		all = append(all, t.behind.reached()...)
	}
	for _, view := range t.views {
		all = append(all, view.reached()...)
	}
	return all
}

// system returns one of the system tables, of the nodes that hold the table.
func (t *table) system(name string) string {
	if t.cluster == "" {
		return "system." + name
	}
	return fmt.Sprintf("clusterAllReplicas(%s, system.%s)", clickhouse.Quote(t.cluster), name)
}

// column is a row of system.columns.
type column struct {
	Name        string `json:"name"`
	Type        string `json:"type"`
	DefaultKind string `json:"default_kind"`
	Default     string `json:"default_expression"`

	position int
	dataType *dataType
	// fromText is set for a type unknown here. It is the function with which ClickHouse converts the text in carrier.
	fromText string
}

func (c *column) insertable() bool {
	return c.DefaultKind != "MATERIALIZED" && c.DefaultKind != "ALIAS"
}

func (c *column) carrier() string { return fmt.Sprintf("_upload_text_%d", c.position) }

// bracketedType matches the types whose text TSV does not escape.
var bracketedType = regexp.MustCompile(`^(Array|Map|Tuple|Nested|QBit)\(`)

// prepare gives each column its way of writing values. staged says whether ClickHouse can convert text.
func (t *table) prepare(s *syntax, staged bool) {
	for i, c := range t.columns {
		if c.position, c.dataType = i, s.parseType(c.Type); c.dataType != nil {
			continue
		}
		c.dataType = &dataType{encode: func([]byte, value) ([]byte, error) {
			return nil, fmt.Errorf("cannot be read as %s without a temporary table in ClickHouse", c.Type)
		}}
		if !staged || !c.insertable() {
			continue
		}
		c.fromText = "CAST"
		c.dataType = nullable(&dataType{encode: encodeString, composite: bracketedType.MatchString(c.Type)})
		if s.Format == JSONLines && strings.Contains(c.Type, "Dynamic") {
			c.fromText = "JSONExtract"
			c.dataType = nullable(&dataType{encode: encodeAsJSON, text: true})
		}
	}
}

// In RowBinaryWithDefaults, one of these bytes comes before each value.
const (
	hasValue   = 0
	useDefault = 1
)

// append writes a value. An empty one gets the column's default, and so does a NULL that only a DEFAULT can stand in for.
func (c *column) append(dst []byte, v value) ([]byte, error) {
	t := c.dataType
	if t.usual != nil && v.form != null && v.form != absent {
		if encoded, ok := t.usual(append(dst, hasValue), v.text); ok {
			return encoded, nil
		}
	}
	switch {
	case !t.isEmpty(v) && (v.form != null || t.nullable || c.Default == ""):
		return t.append(append(dst, hasValue), v)
	case c.Default != "" || t.zero == nil:
		return append(dst, useDefault), nil
	}
	// Left to itself, ClickHouse would give an Enum the number 0, which it may not have.
	return append(append(dst, hasValue), t.zero...), nil
}

// quoteName returns a name as SQL.
func quoteName(name string) string {
	return strings.TrimPrefix(lockengine.Table{Name: name}.SQL(), "``.")
}

// nameList returns the columns' names as SQL.
func nameList(columns []*column) string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = quoteName(c.Name)
	}
	return strings.Join(names, ", ")
}

func filter(columns []*column, keep func(*column) bool) []*column {
	return slices.DeleteFunc(slices.Clone(columns), func(c *column) bool { return !keep(c) })
}
