package locks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

// stopLeftovers kills what a lease's ending calls for, and says why it spared
// the rest, by query id or key. Work that succeeded is left to finish. Any other
// ending kills statements, but only an abort kills an OPTIMIZE or a mutation.
func (m *Manager) stopLeftovers(ctx context.Context, v *verdict, s clickhouse.Survey) (spared map[string]string, err error) {
	spared = make(map[string]string)
	aborted := v.Outcome == store.Aborted
	for _, st := range v.left.statements {
		switch {
		case v.Outcome == store.Done:
		case st.Optimize && !aborted:
			spared[st.QueryID] = "an OPTIMIZE is left to finish"
		default:
			if err := m.warehouse.KillStatement(ctx, st); err != nil {
				spared[st.QueryID] = "it cannot be killed: " + err.Error()
			}
		}
	}
	if !aborted || m.config == nil || len(v.left.statements)+len(v.left.mutations)+len(v.left.merges) == 0 {
		return spared, nil
	}
	holders, err := m.store.Holders(ctx)
	if err != nil {
		return spared, err
	}
	others := filter(holders, func(h *store.Lease) bool { return h.Outcome != store.Aborted })
	for _, mutation := range v.left.mutations {
		why := m.whyNotOwn(v, mutation, s, holders)
		if why == "" {
			if err := m.warehouse.KillMutation(ctx, mutation); err != nil {
				why = "it cannot be killed: " + err.Error()
			}
		}
		spared[mutation.Key()] = why
	}
	m.breakOffMerges(v, s, others, spared)
	return spared, nil
}

// whyNotOwn says why a mutation is not shown to be the aborted lease's, or "" if it is.
func (m *Manager) whyNotOwn(v *verdict, mutation clickhouse.Mutation, s clickhouse.Survey, holders []*store.Lease) string {
	table := mutation.Table()
	if v.progress.authors[table] == nil {
		v.progress.authors[table] = new(clickhouse.Background[map[string]string])
	}
	search := v.progress.authors[table]
	authors, done := search.Result(time.Now())
	author, known := authors[mutation.Key()]
	if !known {
		if done {
			*search = clickhouse.Background[map[string]string]{} // The mutation is newer than that search.
		}
		all := on([]lockengine.Table{table}, s.Mutations)
		search.Start(m.ctx, func(ctx context.Context) (map[string]string, error) { return m.warehouse.Authors(ctx, table, all) })
		if err := search.Err(); err != nil {
			return fmt.Sprintf("it is not killed, because the query log cannot show who started it (%.300s); %s", err, useKillMutation)
		}
		return "it will be killed if the query log shows that this holder started it"
	}
	i := slices.IndexFunc(holders, func(h *store.Lease) bool { return h.ID == author })
	switch {
	case author == v.ID, i >= 0 && slices.Contains(holders[i].Ancestors, v.ID):
		return ""
	case i >= 0:
		return fmt.Sprint("it is not killed, because it may belong to ", holders[i].Who)
	}
	return "it is not killed, because nothing shows that this holder started it; " + useKillMutation
}

const useKillMutation = "to stop it, use Kill mutation ('tablelock kill-mutation')"

// breakOffMerges stops the parts that an aborted lease's killed mutations and
// OPTIMIZE are still writing. The only way to do that stops the whole table's
// merges, so it is done only when nobody else's work is among them.
func (m *Manager) breakOffMerges(v *verdict, s clickhouse.Survey, others []*store.Lease, spared map[string]string) {
	runs := func(st clickhouse.Statement, merge clickhouse.Merge) bool {
		return st.Optimize && st.Place == merge.Place && slices.Contains(st.Threads, merge.Thread)
	}
	for _, merge := range on(v.Tables(mayWrite), s.Merges) {
		key := merge.Key()
		if i := slices.IndexFunc(v.left.statements, func(st clickhouse.Statement) bool { return runs(st, merge) }); i >= 0 {
			key = v.left.statements[i].QueryID
		} else if !slices.Contains(v.left.merges, merge) {
			continue
		}
		table := []lockengine.Table{merge.Table()}
		foreignOptimize := slices.ContainsFunc(s.Statements, func(st clickhouse.Statement) bool {
			return st.Lease != v.ID && slices.ContainsFunc(on(table, s.Merges), func(o clickhouse.Merge) bool { return runs(st, o) })
		}) || slices.ContainsFunc(others, func(o *store.Lease) bool {
			return slices.Contains(o.Tables(isOptimize), merge.Table())
		})
		switch {
		case foreignOptimize:
			spared[key] = "it is left to finish, because stopping it would cancel someone else's OPTIMIZE"
		case len(on(table, s.Mutations)) > 0:
			spared[key] = "it is left to finish while the table has an unfinished mutation"
		default:
			stop := store.StoppedMerges{Lease: v.ID, Table: merge.Table().String(), Place: merge.Place}
			m.breakOff(stop, merge)
		}
	}
}

// breakOff runs in the background, one at a time per table in all processes,
// because SYSTEM START MERGES undoes any number of STOPs.
func (m *Manager) breakOff(stop store.StoppedMerges, merge clickhouse.Merge) {
	if !m.breaking.TryLock() {
		return
	}
	started := m.background(func() {
		defer m.breaking.Unlock()
		ctx, cancel := context.WithTimeout(m.ctx, 3*callTimeout)
		defer cancel()
		err := m.store.Exclusively(ctx, "merges/"+stop.Table, func() error {
			if err := m.store.StoppingMerges(ctx, stop); err != nil {
				return err
			}
			err := m.warehouse.StopMerges(ctx, stop.Place, merge.Table())
			if clickhouse.Refused(err) {
				return errors.Join(err, m.store.StartedMerges(ctx, stop))
			}
			for deadline := time.Now().Add(5 * time.Second); err == nil && time.Now().Before(deadline) && sleep(ctx, 50*time.Millisecond, nil); {
				s, err := m.warehouse.Survey(ctx, []lockengine.Table{merge.Table()})
				if err != nil || !slices.Contains(keysOf(s.Merges), merge.Key()) {
					break
				}
			}
			return errors.Join(err, m.startMerges(ctx, stop))
		})
		if err != nil {
			m.log.Warn("cannot break off an aborted holder's merge", zap.String("lease", stop.Lease), zap.String("table", stop.Table), zap.Error(err))
			sleep(ctx, time.Second, nil)
		}
	})
	if !started {
		m.breaking.Unlock()
	}
}

func (m *Manager) startMerges(ctx context.Context, stop store.StoppedMerges) error {
	table, err := lockengine.ParseCanonical(stop.Table)
	if err != nil {
		return err
	}
	if err := m.warehouse.StartMerges(ctx, stop.Place, table); err != nil {
		replicas, readErr := m.store.Replicas(ctx)
		if readErr != nil || !slices.Contains(replicas.Gone, stop.Replica) {
			return err
		}
	}
	return m.store.StartedMerges(ctx, stop)
}

// restartMerges finishes the work of a process that died between STOP and START.
func (m *Manager) restartMerges(ctx context.Context) error {
	stopped, err := m.store.StoppedMerges(ctx)
	for _, stop := range stopped {
		err = errors.Join(err, m.store.Exclusively(ctx, "merges/"+stop.Table, func() error { return m.startMerges(ctx, stop) }))
	}
	return err
}
