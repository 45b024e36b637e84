package admin

import (
	"cmp"
	"context"
	"slices"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/lockengine"
)

// DeclareGone stops waiting for a replica that cannot be reached or cannot replicate, until it works again.
func (a Admin) DeclareGone(ctx context.Context, by access.Actor, replica, reason string) error {
	record := &access.AuditRecord{Actor: by, Action: ActionDeclareGone, Target: replica, Reason: reason}
	err := checkReason(record)
	if err == nil {
		err = a.checkUnreachable(ctx, replica)
	}
	if err != nil {
		return a.refused(ctx, record, err)
	}
	record.Outcome = "gone"
	return a.DB.Transact(ctx, func(q *query.Queries) error {
		return cmp.Or(q.DeclareGone(ctx, replica), postgres.WriteAudit(ctx, q, record))
	})
}

func (a Admin) checkUnreachable(ctx context.Context, replica string) error {
	holders, err := a.DB.Holders(ctx)
	if err != nil {
		return err
	}
	for _, l := range holders {
		if slices.ContainsFunc(l.Waits, func(w lease.Wait) bool { return w.Kind == lease.WaitReplica && w.Replica == replica }) {
			return nil
		}
	}
	if health, err := a.Warehouse.Health(ctx); err == nil && health.Absent[replica] != "" {
		return nil
	}
	return lockengine.Errorf(lockengine.NotFound, "no replica called %.200q is unreachable; 'tablelock locks' names those that a release waits for", replica)
}
