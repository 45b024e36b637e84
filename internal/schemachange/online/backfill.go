package online

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
)

// backfill plans to make the view last. Were it made first, its target would
// get new rows before old ones, and an old row could replace a new one.
func (p Planner) backfill(ctx context.Context, plan *Plan, sql string) error {
	v, err := p.Classifier.ReadView(ctx, sql)
	if err != nil {
		return err
	}
	if plan.Tables = []lockengine.Table{v.Name, v.Source}; v.Target != (lockengine.Table{}) {
		plan.Tables = []lockengine.Table{v.Target, v.Source, v.Name}
	}
	if err := p.Permit(slices.Concat(plan.Tables, v.Others)...); err != nil {
		return err
	}
	switch missing, err := p.Locks.Warehouse.Missing(ctx, []lockengine.Table{v.Name}); {
	case err != nil:
		return err
	case len(missing) == 0:
		return lockengine.Errorf(lockengine.Conflict, "%s exists already. A backfill makes the view itself, so that no row is missed or doubled; drop it, or choose another name", v.Name)
	case v.Source == v.Target:
		return refuse("the view would write to its own source, %s", v.Source)
	}
	source, err := p.locate(ctx, v.Source)
	if err != nil {
		return err
	}
	plan.from(source, p.Locks.Settings().Cluster)
	wanted, err := p.target(ctx, plan, source, &v)
	if err != nil {
		return err
	}
	plan.Kind, plan.Label, plan.Reads = change.KindBackfill, fmt.Sprintf("Backfill %s from %s", v.Name, v.Source), v.Others
	for _, t := range plan.Tables {
		plan.Request = plan.Request.And(lockengine.Rebuild(t.String()))
	}
	for _, t := range slices.DeleteFunc(slices.Clone(v.Others), lockengine.Table.IsSystem) {
		plan.Request = plan.Request.And(lockengine.Read(t.String()))
	}
	l := &plan.layout
	l.CopyReplicated, l.Ordered = wanted.Engine.Replicated, wanted.Engine.Collapses()
	l.View = &view{Name: v.Name, Target: v.Target, Database: plan.database,
		Create: "CREATE MATERIALIZED VIEW IF NOT EXISTS " + l.everywhere(v.Name) + " " + v.Rest()}
	for _, c := range source.stored() {
		l.Columns = append(l.Columns, column{Name: c.Name, Type: c.Type})
	}
	wanted.Engine = beside(wanted.Engine, source)
	plan.create = append(l.creations(source, wanted),
		"CREATE TABLE "+l.sql(before)+" "+linked(wanted).String(),
		"CREATE TABLE "+l.sql(feed)+" "+feedOf(source),
		fmt.Sprintf("CREATE MATERIALIZED VIEW %s TO %s AS %s", l.sql(feedView), l.sql(staging), v.QueryOn(l.working(feed))))
	if source.Engine.Collapses() {
		plan.warn("%s collapses rows, so the view gets the old rows as they are stored now, which may be fewer than were inserted.", v.Source)
	}
	plan.Definition = statement.Redact("CREATE MATERIALIZED VIEW " + v.Name.String() + " " + v.Rest())
	plan.Steps = []string{
		"Make a working table like the view's target.",
		"Pause inserts for a moment, take a snapshot of the source, and begin to capture new rows.",
		"Run the view's query on the snapshot in pieces, into the working table.",
		"Do the same for the captured rows until it is current.",
		"Pause inserts for a moment, make the view, and attach the working table's parts to its target.",
		"Drop the working tables.",
	}
	return p.surroundings(ctx, plan, nil)
}

// target returns the definition of the table that a view writes to. It completes the columns of a view's own table.
func (p Planner) target(ctx context.Context, plan *Plan, source *table, v *statement.View) (d statement.Definition, _ error) {
	selected, err := ask[tableColumn](ctx, p, "DESCRIBE ("+v.Query()+")")
	if err != nil {
		return d, err
	}
	if v.Target == (lockengine.Table{}) {
		if v.Inner.Columns == "" {
			var columns []string
			for _, c := range selected {
				columns = append(columns, quoteName(c.Name)+" "+c.Type)
			}
			v.Inner.Columns = strings.Join(columns, ", ")
		}
		if source.replicas > 1 && !v.Inner.Engine.Replicated {
			return d, refuse("%s is replicated, so each replica's view would get only some of its rows; give the view a Replicated engine", v.Source)
		}
		return v.Inner, nil
	}
	target, err := p.locate(ctx, v.Target)
	if err != nil {
		return d, err
	}
	if target.replicas != source.replicas || target.inReplicatedDatabase != source.inReplicatedDatabase {
		return d, refuse("%s and %s are not replicated alike", v.Source, v.Target)
	}
	around, err := p.Locks.Warehouse.NeighboursOf(ctx, v.Target)
	if len(around.Views) > 0 {
		return d, refuse("%s would miss the old rows, which are attached to %s and not inserted; fill the target first, and then backfill that view", around.Views[0].Describe(), v.Target)
	}
	if plan.BytesFree = target.free; target.Rows > 0 {
		plan.warn("%s has %d rows already. They stay, and the view's rows are added to them.", v.Target, target.Rows)
	}
	return target.Definition, err
}
