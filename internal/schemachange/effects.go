package schemachange

import (
	"context"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

// brief is how long an ordinary change waits for its replicas.
const brief = 2 * time.Second

// awaitEffects waits until every replica has what a change has sent, and has finished
// its mutations. It returns locks.ErrHandedOver if a server's workflow is to wait instead.
func (a *applier) awaitEffects(ctx context.Context, h *holder.Holding, r *record, tables []lockengine.Table, done *progress) error {
	// It started only when the tables that it holds outright had no mutation, so those are its own.
	outright := h.Tables(func(k lockengine.Kind) bool { return k == lockengine.KindSchemaChange })
	replication, began, said := a.locks.Replicating(h, tables), time.Now(), ""
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		lacking, unfinished, err := replication.Check(ctx)
		if err != nil {
			return lockengine.Errorf(lockengine.Failed, "%s", statement.Scrub(err.Error(), done.sent))
		}
		unfinished = slices.DeleteFunc(unfinished, func(m inspect.Mutation) bool { return !slices.Contains(outright, m.Table()) })
		if i := slices.IndexFunc(unfinished, inspect.Mutation.IsFailing); i >= 0 {
			m := unfinished[i]
			return failingMutation(h, m.Table().String(), m.ID, statement.Scrub(m.Failure, done.sent))
		}
		if err := a.account(ctx, done, unfinished, lacking == ""); err != nil {
			return err
		}
		slow := time.Since(began) > brief
		if slow && lacking != said {
			if said = lacking; a.explainWait(ctx, r.ID, lacking) != nil {
				said = "" // It is only for show, and is tried again.
			}
		}
		switch {
		case lacking == "" && len(done.mutations) == 0:
			return nil
		case slow && done.impatient:
			return holder.ErrHandedOver
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-done.stopping:
			return holder.ErrHandedOver
		case <-time.After(pause):
		}
	}
}

// failingMutation is the error of a change whose mutation fails, and is retried by ClickHouse for ever.
func failingMutation(h *holder.Holding, table, id, cause string) error {
	return lockengine.Errorf(lockengine.Failed, "the change is partly applied: its mutation %s is failing, and %s stays locked until that succeeds or is killed. "+
		"The change's submitter, or someone with %s, can use Kill mutation ('tablelock kill-mutation %s %[1]s'). "+
		"That undoes nothing: a new column type, and the parts already rewritten, stay until another change repairs them. ClickHouse says: %[5]s",
		id, table, access.LocksManage, h.ID, cause)
}

// account adds the unfinished mutations to those that a change waits for. If the list is
// complete, it drops those that have finished, and fails if one has gone without finishing.
func (a *applier) account(ctx context.Context, done *progress, unfinished []inspect.Mutation, complete bool) error {
	for _, m := range done.mutations {
		if slices.ContainsFunc(unfinished, func(u inspect.Mutation) bool { return u.Key() == m.Key() }) {
			continue
		}
		if complete {
			switch finished, err := a.locks.Warehouse.Finished(ctx, m); {
			case err != nil:
			case finished:
				continue
			default:
				return lockengine.Errorf(lockengine.Failed,
					"its mutation %s of %s was killed before it had finished, so it may be partly applied; check the table", m.ID, m.Table())
			}
		}
		unfinished = append(unfinished, m)
	}
	done.mutations = unfinished
	return nil
}

// explainWait shows what a running change's replicas lack, or nothing.
func (a *applier) explainWait(ctx context.Context, id, lacking string) error {
	_, err := a.edit(ctx, id, func(r *record) {
		if r.Reason = nil; lacking != "" {
			r.Reason = &lockengine.Reason{Code: lockengine.Releasing, Message: "sent, but not yet on every replica: " + postgres.Storable(lacking)}
		}
	})
	return err
}
