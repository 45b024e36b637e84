package online

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/clickhouse/querylog"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/lockengine"
)

// recent is how far back the query log is read for writers that take no lock.
const recent = 15 * time.Minute

// surroundings adds what depends on the source, and what would make it unwise to start. dropped are the columns that go.
func (p Planner) surroundings(ctx context.Context, plan *Plan, dropped []string) error {
	source := plan.layout.Source
	around, err := p.Locks.Warehouse.NeighboursOf(ctx, source)
	if err != nil {
		return err
	}
	plan.Dependents, plan.Obstacles, plan.hasViews = []string{}, []string{}, len(around.Views) > 0
	depends := func(f inspect.TableFacts, how string) {
		plan.Dependents = append(plan.Dependents, sentence(f.Describe()+" "+how))
	}
	for _, f := range around.Views {
		if i := slices.IndexFunc(dropped, func(column string) bool { return statement.Names(f.Select, column) }); i >= 0 {
			return refuse("%s uses the column %s, so every insert would fail without it; change that view first", f.Describe(), dropped[i])
		}
		depends(f, "gets each insert, and none of the copied rows")
	}
	written := slices.Clone(plan.Tables)
	for _, f := range around.Feeders {
		depends(f, "feeds it")
		if written = append(written, f.Table()); f.InsertsByItself() {
			plan.Obstacles = append(plan.Obstacles, sentence(fmt.Sprintf("%s feeds %s and takes no lock, so rows could be lost or doubled; stop it first", f.Describe(), source)))
		}
	}
	for _, f := range around.Readers {
		if depends(f, "reads it"); f.Engine == "Merge" {
			plan.warn("The Merge table %s will show rows twice if its pattern also matches the names that begin with _tablelock_ or _old_.", f.Table())
		}
	}
	if policies, _ := ask[struct{ Name string }](ctx, p, "SELECT short_name AS name FROM system.row_policies WHERE "+isTable("table", source)); len(policies) > 0 {
		plan.warn("Row policies stay with the name %s. They do not cover the working tables or the old table, for someone who may read its whole database.", source)
	}
	if plan.BytesNeeded > plan.BytesFree {
		plan.Obstacles = append(plan.Obstacles, fmt.Sprintf("The copy needs about %s on each replica, and only %s is free.",
			humanize.IBytes(uint64(plan.BytesNeeded)), humanize.IBytes(uint64(plan.BytesFree)))) //nolint:gosec // Sizes are not negative.
	}
	unlocked, err := UnlockedInserts(ctx, p.Locks, written)
	if plan.Obstacles = append(plan.Obstacles, unlocked...); err != nil {
		plan.warn("The query log could not be read, so writers that take no lock were not looked for: %s.", clickhouse.Cause(err.Error()))
	}
	return p.checkGrants(ctx, source)
}

// checkGrants asks for the one grant that nothing else of tablelock's needs.
func (p Planner) checkGrants(ctx context.Context, source lockengine.Table) error {
	const grant = "ALLOW SQL SECURITY NONE ON *.*"
	granted, err := p.Locks.ClickHouse().Granted(ctx, grant)
	if err == nil && !granted {
		return lockengine.Errorf(lockengine.Forbidden,
			"the server's ClickHouse user lacks the grant %s. Without it, a row policy could hide new rows of %s from the copy. Nothing was changed", grant, source)
	}
	return err
}

// UnlockedInserts returns a sentence for each of the tables that the query log shows recent inserts into without a lock.
func UnlockedInserts(ctx context.Context, locks *holder.Client, tables []lockengine.Table) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, clickhouse.QueryTimeout)
	defer cancel()
	locks.Warehouse.FlushLogs(ctx)
	log, now, err := querylog.Open(ctx, locks.ClickHouse(), locks.Settings().Cluster)
	if err != nil {
		return nil, err
	}
	writers, err := log.Untagged(ctx, now.Add(-recent), tables)
	var found []string
	for len(writers) > 0 {
		table, last, count := writers[0].Table, writers[0], 0
		for ; len(writers) > 0 && writers[0].Table == table; writers = writers[1:] {
			if count += writers[0].Count; writers[0].Last.After(last.Last) {
				last = writers[0]
			}
		}
		found = append(found, fmt.Sprintf("In the last %d minutes, %s got %s that took no lock, the last from the user %s at %s. "+
			"Such an insert can be lost while the table is swapped; point its writer at tablelock's proxy.",
			int(recent.Minutes()), table, english.Plural(count, "insert", ""), last.User, last.Last.UTC().Format(time.DateTime+" MST")))
	}
	return found, err
}

func sentence(s string) string { return strings.ToUpper(s[:1]) + s[1:] + "." }
