package doctor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/querylog"
	"github.com/tablelock/tablelock/lockengine"
)

// Writer is a ClickHouse user and client that changed a managed table without its lock.
type Writer struct {
	Table  string `json:"table"`
	User   string `json:"user"`
	Client string `json:"client"`
	// Job is set if the writer held a lease, but not one for writing this table.
	Job        string    `json:"job,omitempty"`
	Statements int       `json:"statements"`
	Last       time.Time `json:"last"`
	// QueryID finds the last statement in system.query_log. Its text may hold secrets, so it is not shown.
	QueryID string `json:"query_id"`
}

func (d *doctor) checkWriters(ctx context.Context) Check {
	const again = "run the command again, with a longer --timeout or a shorter --since"
	managed, err := d.managed(ctx)
	if err != nil {
		return fail("cannot list the managed tables: %v", err).fix(again)
	}
	if len(managed) == 0 {
		return Check{Status: Skipped, Message: "no table has been locked yet"}
	}
	var all []querylog.Writer
	log, now, err := querylog.Open(ctx, d.locks.ClickHouse(), d.settings.Cluster)
	if err == nil {
		all, err = log.Writers(ctx, now.Add(-d.Since), managed)
	}
	if errors.Is(err, querylog.ErrMissing) {
		return warn("%v", err).fix("turn query_log on; if it is on, run SYSTEM FLUSH LOGS, since the first flush makes the table")
	} else if err != nil {
		return warn("cannot read system.query_log: %v", err).fix("%s, or use a shorter --since", d.grant([]string{"SELECT ON system.query_log"}))
	}
	if d.report.Writers, err = d.unlocked(ctx, all); err != nil {
		return fail("cannot look up the writers' leases: %v", err).fix(again)
	}
	if len(d.report.Writers) == 0 {
		return pass("in the last %s nobody changed a managed table without its lock", d.Since)
	}
	var tables []string
	for _, w := range d.report.Writers {
		tables = append(tables, w.Table)
	}
	return fail("in the last %s, changed without a lock: %s", d.Since, some(slices.Compact(tables))).
		fix("point those writers at the proxy, or run them under 'tablelock run' or the Go plugin, on the connection that it gives, and submit DDL with 'tablelock change'")
}

func (d *doctor) unlocked(ctx context.Context, all []querylog.Writer) ([]Writer, error) {
	var ids []string
	for _, w := range all {
		ids = append(ids, w.Lease)
	}
	leases, err := d.locks.DB.GetAll(ctx, slices.Compact(slices.Sorted(slices.Values(ids))))
	if err != nil {
		return []Writer{}, err
	}
	jobs, mayWrite := make(map[string]string), make(map[string][]lockengine.Table)
	for _, l := range leases {
		jobs[l.ID] = cmp.Or(l.Job, l.Label, l.ID)
		mayWrite[l.ID] = l.Tables(func(k lockengine.Kind) bool { return k != lockengine.KindRead })
	}
	found := make(map[Writer]Writer)
	for _, w := range all {
		// A lease that is not in the history has been pruned, or belongs to another deployment.
		if pruned := w.Lease != "" && jobs[w.Lease] == ""; pruned || slices.Contains(mayWrite[w.Lease], w.Table) {
			continue
		}
		key := Writer{Table: w.Table.String(), User: w.User, Client: w.Client, Job: jobs[w.Lease]}
		sum := cmp.Or(found[key], key)
		if sum.Statements += w.Count; w.Last.After(sum.Last) {
			sum.Last, sum.QueryID = w.Last, w.QueryID
		}
		found[key] = sum
	}
	writers := slices.AppendSeq([]Writer{}, maps.Values(found))
	slices.SortFunc(writers, func(a, b Writer) int { return cmp.Or(cmp.Compare(a.Table, b.Table), b.Last.Compare(a.Last)) })
	return writers, nil
}
