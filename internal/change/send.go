package change

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clock"
	"github.com/tablelock/tablelock/internal/locks"
	"github.com/tablelock/tablelock/internal/statement"
	"github.com/tablelock/tablelock/internal/turn"
	"github.com/tablelock/tablelock/lockengine"
)

// send runs statements in order, each once the mutations of the one before have finished.
func (a *applier) send(ctx context.Context, h *locks.Holding, r *record, w work, done *progress) error {
	// Mutations are polled for: a request kept open for hours would be cut by a proxy, and its outcome lost.
	settings := url.Values{"mutations_sync": {"0"}, "lightweight_deletes_sync": {"0"}}
	if r.Database != "" {
		settings.Set("database", r.Database)
	}
	held := changedTables(h)
	for i, sql := range w.SQL {
		// Checking every table after every statement would cost their product. The last check covers them all.
		tables := held
		if i < len(w.Mutates) && w.Mutates[i] != nil && i+1 < len(w.SQL) {
			tables = slices.DeleteFunc(w.Mutates[i], func(t lockengine.Table) bool { return !slices.Contains(held, t) })
		}
		written, err := turn.Send(ctx, h, settings, sql, nil)
		if err == nil {
			err = a.awaitMutations(ctx, tables, sql)
		}
		if err != nil {
			return err
		}
		if done.statements, done.rows = i+1, done.rows+written; done.statements == len(w.SQL) {
			break
		}
		if err := a.throughOutage(ctx, func(ctx context.Context) error { return a.countApplied(ctx, r.ID, i+1) }); err != nil {
			return err
		}
	}
	return nil
}

func changedTables(h *locks.Holding) []lockengine.Table {
	return h.Tables(func(k lockengine.Kind) bool { return k == lockengine.KindSchemaChange })
}

// awaitMutations waits for the mutations on tables that a change holds
// outright. It started only when those had none, so they are its own.
func (a *applier) awaitMutations(ctx context.Context, tables []lockengine.Table, sql string) error {
	var seen []clickhouse.Mutation
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		unfinished, err := a.mutations(ctx, tables, seen)
		if lockengine.CodeOf(err) == lockengine.Failed || err == nil && len(unfinished) == 0 {
			return err
		}
		if err == nil {
			seen = unfinished
		}
		// Stopping merges breaks off a part, which ClickHouse notes as a failure and then does again.
		if i := slices.IndexFunc(unfinished, func(m clickhouse.Mutation) bool {
			return m.Failure != "" && !strings.Contains(m.Failure, "Cancelled mutating parts")
		}); i >= 0 {
			m := unfinished[i]
			return lockengine.Errorf(lockengine.Failed, "its mutation %s of %s is failing: %s. Parts that it has rewritten stay so. "+
				"ClickHouse keeps retrying it, and the table stays locked until it succeeds or is killed, which the Locks view offers",
				m.ID, m.Table(), statement.Scrub(m.Failure, sql))
		}
		if !clock.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

// mutations returns the unfinished ones. It fails with the code failed if one of
// those seen before was killed, and otherwise if the answer is incomplete.
func (a *applier) mutations(ctx context.Context, tables []lockengine.Table, seen []clickhouse.Mutation) ([]clickhouse.Mutation, error) {
	survey, err := a.locks.Warehouse().Mutations(ctx, tables)
	if err != nil {
		return nil, err
	}
	if err := a.locks.BlindSpot(ctx, tables, survey); err != nil {
		return nil, err
	}
	unfinished := slices.DeleteFunc(survey.Mutations, func(m clickhouse.Mutation) bool { return !slices.Contains(tables, m.Table()) })
	for _, m := range seen {
		if slices.ContainsFunc(unfinished, func(u clickhouse.Mutation) bool { return u.Key() == m.Key() }) {
			continue
		}
		finished, err := a.locks.Warehouse().Finished(ctx, m)
		if err != nil {
			return nil, err
		}
		if !finished {
			return nil, lockengine.Errorf(lockengine.Failed,
				"its mutation %s of %s was killed before it had finished, so it may be partly applied; check the table", m.ID, m.Table())
		}
	}
	return unfinished, nil
}
