package locks

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

// KillMutation kills a mutation that a Releasing lease waits for, on every
// replica. table may be empty where the id alone tells.
func (m *Manager) KillMutation(ctx context.Context, by store.Actor, id, table, mutation, reason string) error {
	record := &store.AuditRecord{Actor: by, Action: ActionKillMutation, Target: id, Reason: reason}
	doomed, err := m.awaitedMutation(ctx, record, table, mutation)
	if err != nil {
		return m.refused(ctx, record, err)
	}
	record.Outcome, record.Detail = "sent", fmt.Sprintf("the mutation %s of %s: %s", mutation, doomed[0].Table(), doomed[0].Command)
	if err := m.store.Audit(ctx, record); err != nil {
		return err
	}
	for _, replica := range doomed {
		err = errors.Join(err, m.warehouse.KillMutation(ctx, replica))
	}
	if err != nil {
		m.settle(ctx, record, string(lockengine.Failed))
		return lockengine.Errorf(lockengine.Failed, "cannot kill the mutation %s: %v", mutation, err)
	}
	m.settle(ctx, record, "killed")
	return nil
}

func (m *Manager) awaitedMutation(ctx context.Context, record *store.AuditRecord, table, mutation string) ([]clickhouse.Mutation, error) {
	if err := checkReason(record); err != nil {
		return nil, err
	}
	l, err := m.store.Get(ctx, record.Target)
	if err != nil {
		return nil, err
	}
	tables := l.Tables(mayWrite)
	if table != "" {
		named, err := lockengine.ParseTable(table, l.Database)
		if err != nil {
			return nil, err
		}
		tables = filter(tables, func(t lockengine.Table) bool { return t == named })
	}
	survey, err := m.looks.mutations.start(tables)(ctx)
	if err != nil {
		return nil, lockengine.Errorf(lockengine.Unavailable, "cannot look up the mutation: %v", err)
	}
	doomed := filter(on(tables, leftoversOf(l, survey).mutations), func(m clickhouse.Mutation) bool { return m.ID == mutation })
	switch {
	case l.State != store.Releasing || len(doomed) == 0:
		return nil, lockengine.Errorf(lockengine.NotFound, "the lease %s is not Releasing and waiting for a mutation %.60q", l.ID, mutation)
	case slices.ContainsFunc(doomed, func(m clickhouse.Mutation) bool { return m.Table() != doomed[0].Table() }):
		return nil, lockengine.Errorf(lockengine.Invalid, "several of the lease's tables have a mutation %q; name the table", mutation)
	}
	return doomed, nil
}
