package online

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
)

// Planner works out what a rebuild or backfill would do. It changes nothing.
type Planner struct {
	Locks *holder.Client
	// Classifier's database completes the submitter's table names.
	Classifier statement.Classifier
	// Permit refuses tables that the submitter may not use. It is asked before anything is said of them.
	Permit func(...lockengine.Table) error
}

// Plan is a change.Plan, with what it takes to carry that out.
type Plan struct {
	change.Plan
	Kind     change.Kind
	Label    string
	Warnings []string
	// Tables are those that it holds, and Reads the others whose permission it needs.
	Tables, Reads []lockengine.Table
	Request       lockengine.Request

	layout layout
	// create makes the working tables, in the submitter's database.
	create   []string
	database string
	// rowBytes estimates the memory that one row takes.
	rowBytes int64
	hasViews bool
}

// Plan refuses what cannot be done exactly, and lists what would only be unwise as obstacles.
func (p Planner) Plan(ctx context.Context, id string, asked change.Online) (plan *Plan, err error) {
	plan = &Plan{layout: layout{Key: keyOf(id), Forced: asked.Force}, database: p.Classifier.ClickHouse.Database()}
	switch {
	case (asked.Rebuild == nil) == (asked.Backfill == ""):
		err = lockengine.Errorf(lockengine.Invalid, "give either a table to rebuild, or the SQL of a view to backfill")
	case asked.Rebuild != nil:
		err = p.rebuild(ctx, plan, *asked.Rebuild)
	default:
		err = p.backfill(ctx, plan, asked.Backfill)
	}
	if refusal, ok := errors.AsType[*clickhouse.Exception](err); ok && passes(err) {
		err = lockengine.Errorf(lockengine.Unavailable, "ClickHouse could not be asked, so nothing was changed; try again: %s", clickhouse.Cause(refusal.Message))
	} else if ok {
		err = lockengine.Errorf(lockengine.InvalidSQL, "%s", statement.Scrub(clickhouse.Cause(refusal.Message), asked.Backfill))
	}
	plan.Label = statement.Shorten(plan.Label)
	return plan, err
}

// Refusal is nil if it may start.
func (p *Plan) Refusal() error {
	if len(p.Obstacles) == 0 || p.layout.Forced {
		return nil
	}
	return lockengine.Errorf(lockengine.Conflict, "%s Nothing was changed. To start all the same, use --force", strings.Join(p.Obstacles, " "))
}

// from fills in what follows from the source alone.
func (p *Plan) from(source *table, cluster string) {
	l := &p.layout
	l.Source, l.Replicas, l.SourceReplicated = source.name, source.replicas, source.Engine.Replicated
	if l.KeepsAllRows = !source.Engine.Collapses() && source.TTL == ""; source.replicas > 1 && !source.inReplicatedDatabase {
		l.Cluster = cluster
	}
	// Sparse and LowCardinality columns take more in memory than their files say.
	p.rowBytes = max(source.Uncompressed/max(source.Rows, 1), 8*int64(len(source.columns)))
	// Merges need room beside the copy.
	p.Rows, p.BytesNeeded, p.BytesFree = source.Rows, source.Bytes+source.Bytes/5, source.free
}

func (p Planner) rebuild(ctx context.Context, plan *Plan, asked change.Rebuild) error {
	name, err := lockengine.ParseTable(asked.Table, plan.database)
	if err == nil {
		err = p.Permit(name)
	}
	if err != nil {
		return err
	}
	if asked == (change.Rebuild{Table: asked.Table, HoldSwap: asked.HoldSwap}) {
		return lockengine.Errorf(lockengine.Invalid, "say what is to change: a sorting key, a partition key, an engine, or a table whose definition it is to take")
	}
	source, err := p.locate(ctx, name)
	if err != nil {
		return err
	}
	plan.from(source, p.Locks.Settings().Cluster)
	plan.Kind, plan.Label, plan.Tables, plan.Request = change.KindRebuild, "Rebuild "+name.String(), []lockengine.Table{name}, lockengine.Rebuild(name.String())
	wanted, err := p.wanted(ctx, plan, source, asked)
	if err != nil {
		return err
	}
	l := &plan.layout
	l.CopyReplicated, l.Ordered, l.OwnEmptyParts = wanted.Engine.Replicated, wanted.Engine.Collapses(), wanted.Setting(removeEmptyParts)
	var dropped []string
	for _, c := range source.stored() {
		switch i := slices.IndexFunc(wanted.columns, func(w tableColumn) bool { return w.Name == c.Name }); {
		case i < 0:
			dropped = append(dropped, c.Name)
			plan.warn("The new definition has no column %s. Its values stay only in the old table, and inserts that name it will fail after the swap.", c.Name)
		case !wanted.columns[i].isStored():
			plan.warn("The new definition does not store the column %s. Its values stay only in the old table.", c.Name)
		case wanted.columns[i].Type == c.Type:
			l.Columns = append(l.Columns, column{Name: c.Name, Type: c.Type})
		default:
			l.Columns = append(l.Columns, column{Name: c.Name, Type: c.Type, NewType: wanted.columns[i].Type})
		}
	}
	if len(l.Columns) == 0 {
		return refuse("the new definition stores none of the columns of %s", name)
	}
	plan.warnOfCollapsing(source.Definition, wanted.Definition)
	plan.Definition, plan.create = "CREATE TABLE "+name.String()+" "+statement.Redact(wanted.String()), l.creations(source, wanted.Definition)
	plan.Steps = []string{
		"Make the new table beside the old one, which stays open to reads and inserts.",
		"Pause inserts for a moment, take a snapshot, and begin to capture new rows.",
		"Copy the snapshot in pieces, and check each piece's row count and checksum.",
		"Copy the captured rows until the new table is current.",
		"Pause inserts and reads for a moment, copy the last rows, and exchange the tables.",
		"Keep the old table under a new name, and drop the working tables.",
	}
	if asked.HoldSwap {
		plan.Steps = slices.Insert(plan.Steps, 4, "Keep it current until someone asks for the swap.")
	}
	return p.surroundings(ctx, plan, dropped)
}

// wanted returns the source as it is to be. It stays as replicated as it is.
func (p Planner) wanted(ctx context.Context, plan *Plan, source *table, asked change.Rebuild) (*table, error) {
	wanted := new(*source)
	if asked.Like != "" {
		name, err := lockengine.ParseTable(asked.Like, plan.database)
		if err == nil {
			err = p.Permit(name)
		}
		if err == nil {
			wanted, err = p.describe(ctx, name)
		}
		if err != nil {
			return nil, err
		}
		if wanted.Rows > 0 {
			return nil, refuse("%s has %d rows, which the rebuild would not take; name an empty table", name, wanted.Rows)
		}
		plan.Reads = append(plan.Reads, name)
	}
	wanted.Engine.Replicated, wanted.Engine.Path, wanted.Engine.Replica = source.Engine.Replicated, source.Engine.Path, source.Engine.Replica
	hadPrimaryKey := wanted.PrimaryKey != ""
	definition, reads, err := p.Classifier.Redefine(ctx, source.name, wanted.Definition,
		statement.Redefinition{OrderBy: asked.OrderBy, PartitionBy: asked.PartitionBy, Engine: asked.Engine})
	if err == nil {
		err = p.Permit(reads...)
	}
	if err != nil {
		return nil, err
	}
	if hadPrimaryKey && definition.PrimaryKey == "" {
		plan.warn("The primary key %s does not begin the new sorting key, so the sorting key becomes the primary key.", wanted.PrimaryKey)
	}
	definition.Engine = beside(definition.Engine, source)
	wanted.Definition, plan.Reads = definition, append(plan.Reads, reads...)
	// This finds a mistyped column now. ClickHouse checks the rest when it makes the table.
	_, err = ask[struct{}](ctx, p, fmt.Sprintf("DESCRIBE (SELECT %s FROM %s)", statement.KeySelect(definition.OrderBy, definition.PartitionBy), wanted.name.SQL()))
	return wanted, err
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

func (p *Plan) warnOfCollapsing(old, wanted statement.Definition) {
	const storedOrder = " Among the rows already there, which is the later one follows how they are stored, not when they were inserted."
	sameRule := old.Engine.Name == wanted.Engine.Name && old.Engine.Arguments == wanted.Engine.Arguments
	switch was, will := old.Engine.Collapses(), wanted.Engine.Collapses(); {
	case !was && will:
		p.warn("Rows will begin to collapse: %s combines those of a partition that have the same %s."+storedOrder, wanted.Engine.Name, wanted.OrderBy)
	case was && !will:
		p.warn("Rows will cease to collapse. Those that %s has not merged yet stay as they are.", old.Engine.Name)
	case was && (!sameRule || !statement.SameKey(old.OrderBy, wanted.OrderBy) || !statement.SameKey(old.PartitionBy, wanted.PartitionBy)):
		p.warn("The engine, the sorting key and the partition key decide which rows collapse. Some may begin to, and others cease to." + storedOrder)
	}
}
