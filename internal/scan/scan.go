// Package scan finds, in ClickHouse's query log, collisions that have already happened.
//
// It sees each statement once, in the order of their starts, and keeps only what a later statement
// could collide with. The log does not say which statements are one job's, so where a harmless
// reading fits as well as a harmful one, it reports nothing.
package scan

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/querylog"
	"github.com/tablelock/tablelock/lockengine"
)

// Options say what to scan.
type Options struct {
	Since time.Duration
	// Cluster is the one whose replicas are read. The default is the largest that has the account's node, unless OneNode is set.
	Cluster string
	OneNode bool
	// Database, if not empty, keeps the statements that name one of its tables.
	Database string
	// Progress may be nil.
	Progress func(done, total int64)
}

// Run scans the log. It fails if it cannot read it at all.
func Run(ctx context.Context, account *clickhouse.Account, opts Options) (*Report, error) {
	report := &Report{Collisions: []*Collision{}, Gaps: []string{}}
	log, now, err := open(ctx, account, opts, report)
	if err != nil {
		return nil, unreadable(account, err)
	}
	report.Since, report.Cluster, report.Nodes = now.Add(-opts.Since), log.Cluster, log.Nodes
	d := newDetector(report)
	if d.stores, err = log.Stores(ctx); err != nil {
		return nil, unreadable(account, err)
	}
	if len(log.Nodes) > 1 && !log.SeesAllTables(ctx) {
		report.gapf("without SHOW TABLES ON *.*, statements on different replicas are compared only for the tables that the user may see")
	}
	d.mutations = &mutationEnds{log: log, since: report.Since}
	if opts.Progress == nil {
		opts.Progress = func(_, _ int64) {}
	}
	if err := log.Statements(ctx, querylog.Filter{Since: report.Since, Database: opts.Database}, func(s *querylog.Statement) error { return d.see(ctx, s) }, opts.Progress); err != nil {
		return nil, unreadable(account, err)
	}
	for _, node := range log.Nodes {
		if node.Last.Before(report.Since) {
			report.gapf("the query log of %s is empty for this period", node.Name)
		}
	}
	if report.Statements == 0 {
		report.gapf("the query log has no statement that changed a table in this period; try a longer --since, and check that log_queries is on")
	}
	if d.undecided > 0 {
		report.gapf("ClickHouse cannot say whether a mutation had ended when its table was copied (cases: %d); that needs system.part_log, system.mutations and the rights to read them", d.undecided)
	}
	return report, nil
}

func (r *Report) gapf(format string, args ...any) {
	r.Gaps = append(r.Gaps, fmt.Sprintf(format, args...))
}

// open settles for one node if a cluster that was not asked for cannot be read.
func open(ctx context.Context, account *clickhouse.Account, opts Options, report *Report) (*querylog.Log, time.Time, error) {
	if opts.Cluster != "" || opts.OneNode {
		return querylog.Open(ctx, account, opts.Cluster)
	}
	cluster, err := querylog.LargestCluster(ctx, account)
	if err != nil {
		report.gapf("other nodes, if there are any (if not, use --one-node), since system.clusters cannot be read: %s", brief(err))
	}
	log, now, err := querylog.Open(ctx, account, cluster)
	if err != nil && cluster != "" {
		report.gapf("the other nodes of the cluster %s, which cannot be read: %s", cluster, brief(err))
		return querylog.Open(ctx, account, "")
	}
	return log, now, err
}

// unreadable gives a refusal of ClickHouse's the code of unreadable input, so that it is not taken for a collision.
func unreadable(account *clickhouse.Account, err error) error {
	switch {
	case errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, querylog.ErrMissing):
		return lockengine.Errorf(lockengine.Invalid, "%v; turn query_log on, or wait for its first flush, which makes the table", err)
	}
	return lockengine.Errorf(lockengine.Invalid, "cannot read the query log as %s: %s", account, brief(err))
}

// brief cuts ClickHouse's message before the query that it repeats.
func brief(err error) string {
	return fmt.Sprintf("%.400s", strings.Join(strings.Fields(err.Error()), " "))
}

// forgetAfter is the longest pause between two statements of one load.
const forgetAfter = time.Hour

// detector holds what is remembered between statements.
type detector struct {
	*Report
	stores    querylog.Stores
	mutations *mutationEnds
	tables    map[querylog.Store]*table
	// copies are by the table that holds them, and then by their source.
	copies map[lockengine.Table]map[*table]*tableCopy
	// undecided counts the mutations that a copy may or may not have waited for.
	undecided int
}

// table is what is remembered of one store.
type table struct {
	querylog.Store
	used time.Time
	// dropped means that the last that happened to it was DROP TABLE.
	dropped bool
	// running are the inserts that had not ended when the latest statement started.
	running []*querylog.Statement
	// copies are those taken of it.
	copies    []*tableCopy
	mutations []*mutation
	loads
}

func newDetector(report *Report) *detector {
	return &detector{Report: report, tables: make(map[querylog.Store]*table), copies: make(map[lockengine.Table]map[*table]*tableCopy)}
}

// tablesOf returns the stores of those tables that a statement reaches, as of its start.
func (d *detector) tablesOf(s *querylog.Statement, names ...lockengine.Table) (tables []*table) {
	for _, name := range names {
		for _, store := range d.stores.Of(s, name) {
			t := d.tables[store]
			if t == nil {
				t = &table{Store: store}
				d.tables[store] = t
			}
			t.running = slices.DeleteFunc(t.running, func(r *querylog.Statement) bool { return !r.EndsAfter(s.Start) })
			if s.End.After(t.used) {
				t.used = s.End
			}
			tables = append(tables, t)
		}
	}
	return tables
}

func (d *detector) see(ctx context.Context, s *querylog.Statement) error {
	if len(s.Written) == 0 {
		return nil
	}
	const forgetEvery = 50_000
	if d.Statements++; d.Statements%forgetEvery == 0 {
		d.forget(s.Start)
	}
	if s.Inserts && (s.RowsWritten > 0 || s.Clones && !s.Failed) {
		d.seeInsert(s)
	}
	if s.Failed || s.Forwarded {
		return nil
	}
	if s.Inserts && (s.Select != "" || s.Clones) {
		if err := d.seeCopy(ctx, s); err != nil {
			return err
		}
	}
	d.seeRenames(s)
	for _, t := range d.tablesOf(s, s.Written...) {
		if s.Mutates {
			t.noteMutation(s)
		}
		if s.Deletion != nil {
			t.noteDeletion(s)
		}
		if s.Drops || s.Deletion != nil && s.Deletion.Rows == "" {
			d.discardCopiesIn(t.Table)
		}
		if t.dropped = s.Drops; t.dropped {
			t.loads, t.mutations = loads{}, nil
		}
	}
	return nil
}

func (d *detector) seeInsert(s *querylog.Statement) {
	for i, t := range d.tablesOf(s, slices.Concat(s.Written, s.Fed)...) {
		for _, c := range t.copies {
			d.noteMissed(c, s)
		}
		// An insert into a Distributed table is logged for the table behind it too, and is judged once.
		if i == 0 && !s.Forwarded && !s.Clones {
			if c := t.noteInsert(s); c != nil {
				d.add(c, s.Start)
			}
		}
		t.running = append(t.running, s)
	}
}

func (d *detector) seeCopy(ctx context.Context, s *querylog.Statement) error {
	for _, source := range d.tablesOf(s, s.Read...) {
		if !s.Replaces && slices.Contains(s.Written, source.Table) {
			continue
		}
		d.noteCopy(source, s)
		if err := d.checkMutations(ctx, source, s); err != nil {
			return err
		}
	}
	return nil
}

// forget keeps memory from growing with the log, whatever its tables are called.
func (d *detector) forget(now time.Time) {
	for holder, copies := range d.copies {
		for source, c := range copies {
			if now.Sub(c.statement.End) > copyLifetime || source.dropped && now.Sub(source.used) > forgetAfter {
				d.discard(holder, c)
			}
		}
	}
	maps.DeleteFunc(d.tables, func(_ querylog.Store, t *table) bool {
		t.forgetLoads(now)
		return now.Sub(t.used) > mutationLifetime && len(t.copies) == 0 || now.Sub(t.used) > forgetAfter && len(t.copies)+len(t.mutations) == 0
	})
}
