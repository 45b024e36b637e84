package release

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// killStatements kills what a lease's ending calls for, and says why it spared the
// rest, by query id. Work that succeeded is left to finish, and only an abort kills an OPTIMIZE.
func (r *Releaser) killStatements(ctx context.Context, rel *release) (spared map[string]string) {
	spared = make(map[string]string)
	for _, st := range rel.left.statements {
		switch {
		case rel.Outcome == lease.Done:
		case st.Optimize && rel.Outcome != lease.Aborted:
			spared[st.QueryID] = "an OPTIMIZE is left to finish"
		default:
			if err := r.Warehouse.KillStatement(ctx, st); err != nil {
				spared[st.QueryID] = "it cannot be killed: " + err.Error()
			}
		}
	}
	return spared
}

// killAborted kills the mutations and merges that are shown to be an aborted lease's, and adds the others to spared.
func (r *Releaser) killAborted(ctx context.Context, rel *release, spared map[string]string) error {
	if rel.Outcome != lease.Aborted || rel.left.isEmpty() {
		return nil
	}
	holders, err := r.DB.Holders(ctx)
	if err != nil {
		return err
	}
	for _, mutation := range rel.left.mutations {
		why := r.whyNotOwn(rel, mutation, holders)
		if why == "" {
			if err := r.Warehouse.KillMutation(ctx, mutation); err != nil {
				why = "it cannot be killed: " + err.Error()
			}
		}
		spared[mutation.Key()] = why
	}
	r.breakOffMerges(rel, inspect.Filter(holders, func(h *lease.Lease) bool { return h.Outcome != lease.Aborted }), spared)
	return nil
}

const useKillMutation = "to stop it, use Kill mutation ('tablelock kill-mutation')"

// whyNotOwn says why a mutation is not shown to be the aborted lease's, or "" if it is.
func (r *Releaser) whyNotOwn(rel *release, mutation inspect.Mutation, holders []*lease.Lease) string {
	table := mutation.Table()
	if rel.authors[table] == nil {
		rel.authors[table] = new(task.Slow[map[string]string])
	}
	search := rel.authors[table]
	last := search.Last()
	author, known := last.Value[mutation.Key()]
	if !known {
		all := inspect.OnTables([]lockengine.Table{table}, rel.found.Mutations)
		search.Start(r.Tasks, func(ctx context.Context) (map[string]string, error) { return r.Warehouse.Authors(ctx, table, all) })
		if err := last.Err; err != nil {
			return fmt.Sprintf("it is not killed, because the query log cannot show who started it (%.300s); %s", err, useKillMutation)
		}
		return "it will be killed if the query log shows that this holder started it"
	}
	i := slices.IndexFunc(holders, func(h *lease.Lease) bool { return h.ID == author })
	switch {
	case author == rel.ID, i >= 0 && slices.Contains(holders[i].Ancestors, rel.ID):
		return ""
	case i >= 0:
		return fmt.Sprint("it is not killed, because it may belong to ", holders[i].Who)
	}
	return "it is not killed, because nothing shows that this holder started it; " + useKillMutation
}

// breakOffMerges stops the parts that an aborted lease's killed mutations and
// OPTIMIZE are still writing. The only way to do that stops the whole table's
// merges, so it is done only when nobody else's work is among them.
func (r *Releaser) breakOffMerges(rel *release, others []*lease.Lease, spared map[string]string) {
	runs := func(st inspect.Statement, merge inspect.Merge) bool {
		return st.Optimize && st.Location == merge.Location && slices.Contains(st.Threads, merge.Thread)
	}
	for _, merge := range inspect.OnTables(rel.Tables(lease.MayWrite), rel.found.Merges) {
		key := merge.Key()
		if i := slices.IndexFunc(rel.left.statements, func(st inspect.Statement) bool { return runs(st, merge) }); i >= 0 {
			key = rel.left.statements[i].QueryID
		} else if !slices.Contains(rel.left.merges, merge) {
			continue
		}
		table := []lockengine.Table{merge.Table()}
		foreignOptimize := slices.ContainsFunc(rel.found.Statements, func(st inspect.Statement) bool {
			return st.Lease != rel.ID && slices.ContainsFunc(inspect.OnTables(table, rel.found.Merges), func(o inspect.Merge) bool { return runs(st, o) })
		}) || slices.ContainsFunc(others, func(o *lease.Lease) bool {
			return slices.Contains(o.Tables(lease.IsOptimize), merge.Table())
		})
		switch {
		case foreignOptimize:
			spared[key] = "it is left to finish, because stopping it would cancel someone else's OPTIMIZE"
		case len(inspect.OnTables(table, rel.found.Mutations)) > 0:
			spared[key] = "it is left to finish while the table has an unfinished mutation"
		default:
			stop := query.StoppedMerges{Lease: rel.ID, TableName: merge.Table().String(), Replica: merge.Replica, Node: merge.Node}
			r.breakOff(stop, merge)
		}
	}
}

// breakOff runs in the background, one at a time per table in all processes,
// because SYSTEM START MERGES undoes any number of STOPs.
func (r *Releaser) breakOff(stop query.StoppedMerges, merge inspect.Merge) {
	if !r.stoppingMerges.TryLock() {
		return
	}
	started := r.Tasks.Go(func() {
		defer r.stoppingMerges.Unlock()
		ctx, cancel := context.WithTimeout(r.Tasks, 3*backend.CallTimeout)
		defer cancel()
		err := r.DB.Exclusively(ctx, "merges/"+stop.TableName, func() error {
			if err := r.DB.Query.AddStoppedMerges(ctx, query.AddStoppedMergesParams(stop)); err != nil {
				return err
			}
			err := r.Warehouse.StopMerges(ctx, merge.Location, merge.Table())
			if inspect.Refused(err) {
				return errors.Join(err, r.DB.Query.RemoveStoppedMerges(ctx, query.RemoveStoppedMergesParams(stop)))
			}
			for deadline := time.Now().Add(5 * time.Second); err == nil && time.Now().Before(deadline) && task.Sleep(ctx, 50*time.Millisecond); {
				now, err := r.Warehouse.Check(ctx, []lockengine.Table{merge.Table()})
				if err != nil || !slices.Contains(inspect.KeysOf(now.Merges), merge.Key()) {
					break
				}
			}
			return errors.Join(err, r.startMerges(ctx, stop))
		})
		if err != nil {
			r.Log.Warn("cannot break off an aborted holder's merge", zap.String("lease", stop.Lease), zap.String("table", stop.TableName), zap.Error(err))
			task.Sleep(ctx, time.Second)
		}
	})
	if !started {
		r.stoppingMerges.Unlock()
	}
}

func (r *Releaser) startMerges(ctx context.Context, stop query.StoppedMerges) error {
	table, err := lockengine.ParseCanonical(stop.TableName)
	if err != nil {
		return err
	}
	if err := r.Warehouse.StartMerges(ctx, inspect.Location{Replica: stop.Replica, Node: stop.Node}, table); err != nil {
		replicas, readErr := r.DB.Replicas(ctx)
		if readErr != nil || !slices.Contains(replicas.Gone, stop.Replica) {
			return err
		}
	}
	return r.DB.Query.RemoveStoppedMerges(ctx, query.RemoveStoppedMergesParams(stop))
}

// RestartMerges finishes the work of a process that died between STOP and START.
func (r *Releaser) RestartMerges(ctx context.Context) error {
	stopped, err := r.DB.Query.StoppedMerges(ctx)
	for _, stop := range stopped {
		err = errors.Join(err, r.DB.Exclusively(ctx, "merges/"+stop.TableName, func() error { return r.startMerges(ctx, stop) }))
	}
	return err
}
