package auth

import (
	"context"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/lockengine"
)

// edited is what an edit tells the audit log.
type edited struct{ target, detail string }

// edit applies a change and writes its audit record in one transaction. It
// refuses a change that would leave no admin where there was one.
func (d *Directory) edit(ctx context.Context, by access.Actor, action string, change func(*query.Queries) (edited, error)) error {
	return d.db.Transact(ctx, func(q *query.Queries) error {
		// Without the lock, two admins could each remove the other, both seeing that one remains.
		if err := q.LockAccess(ctx); err != nil {
			return err
		}
		before, err := q.HasAdmin(ctx)
		if err != nil {
			return err
		}
		what, err := change(q)
		if err != nil {
			return err
		}
		if after, err := q.HasAdmin(ctx); err != nil {
			return err
		} else if before && !after {
			return lockengine.Errorf(lockengine.Conflict, "that would leave no admin; first give someone else a role with the permission admin")
		}
		return postgres.WriteAudit(ctx, q, &access.AuditRecord{Actor: by, Action: action, Target: what.target, Outcome: "done", Detail: what.detail})
	})
}

// HasAdmin reports whether anyone can manage users yet.
func (d *Directory) HasAdmin(ctx context.Context) (bool, error) { return d.db.Query.HasAdmin(ctx) }
