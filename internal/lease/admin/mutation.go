package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/release"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

// KillMutation kills a mutation that a Releasing lease waits for, on every
// replica. table may be empty where the id alone tells.
func (a Admin) KillMutation(ctx context.Context, by access.Actor, id, table, mutation, reason string) error {
	return a.kill(ctx, &access.AuditRecord{Actor: by, Action: ActionKillMutation, Target: id, Reason: reason}, table, mutation, false)
}

// KillFailingMutation is KillMutation, but refuses one that is not failing. A mutation has no
// author, so one that is merely slow may be the work of someone who took no lock.
func (a Admin) KillFailingMutation(ctx context.Context, by access.Actor, id, table, mutation, reason string) error {
	return a.kill(ctx, &access.AuditRecord{Actor: by, Action: ActionKillMutation, Target: id, Reason: reason}, table, mutation, true)
}

func (a Admin) kill(ctx context.Context, record *access.AuditRecord, table, mutation string, onlyFailing bool) error {
	doomed, err := a.awaitedMutation(ctx, record, table, mutation)
	if err == nil && onlyFailing && !slices.ContainsFunc(doomed, inspect.Mutation.IsFailing) {
		err = lockengine.Errorf(lockengine.Forbidden, "the mutation %s is not failing, so only someone with %s can kill it", mutation, access.LocksManage)
	}
	if err != nil {
		return a.refused(ctx, record, err)
	}
	record.Outcome, record.Detail = "sent", fmt.Sprintf("the mutation %s of %s: %s", mutation, doomed[0].Table(), doomed[0].Command)
	if err := postgres.WriteAudit(ctx, a.DB.Query, record); err != nil {
		return err
	}
	for _, replica := range doomed {
		err = errors.Join(err, a.Warehouse.KillMutation(ctx, replica))
	}
	if err != nil {
		a.setOutcome(ctx, record, string(lockengine.Failed))
		return lockengine.Errorf(lockengine.Failed, "cannot kill the mutation %s: %v", mutation, err)
	}
	a.setOutcome(ctx, record, "killed")
	return nil
}

func (a Admin) awaitedMutation(ctx context.Context, record *access.AuditRecord, table, mutation string) ([]inspect.Mutation, error) {
	if err := checkReason(record); err != nil {
		return nil, err
	}
	l, err := a.DB.Get(ctx, record.Target)
	if err != nil {
		return nil, err
	}
	record.Detail = l.Describe()
	tables := l.Tables(lease.MayWrite)
	if table != "" {
		named, err := lockengine.ParseTable(table, l.Database)
		if err != nil {
			return nil, err
		}
		tables = inspect.Filter(tables, func(t lockengine.Table) bool { return t == named })
	}
	found, err := a.Mutations.Start(tables)(ctx)
	if err != nil {
		return nil, lockengine.Errorf(lockengine.Unavailable, "cannot look up the mutation: %v", err)
	}
	doomed := inspect.Filter(inspect.OnTables(tables, release.MutationsOf(l, found)), func(m inspect.Mutation) bool { return m.ID == mutation })
	switch {
	case l.State != lease.Releasing || len(doomed) == 0:
		return nil, lockengine.Errorf(lockengine.NotFound, "%s is not Releasing and waiting for a mutation %.60q", l.Describe(), mutation)
	case slices.ContainsFunc(doomed, func(m inspect.Mutation) bool { return m.Table() != doomed[0].Table() }):
		return nil, lockengine.Errorf(lockengine.Invalid, "several of the lease's tables have a mutation %q; name the table", mutation)
	}
	return doomed, nil
}
