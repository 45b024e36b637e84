package auth

import (
	"cmp"
	"context"
	"fmt"
	"slices"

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

// asAdmin runs an edit for a person, if they are an admin. It audits a refusal, as edit does a success.
func (d *Directory) asAdmin(ctx context.Context, by access.Principal, action, target string, edit func() error) error {
	err := by.Require(access.Admin)
	if err == nil {
		err = edit()
	}
	code := lockengine.CodeOf(err)
	if !slices.Contains([]lockengine.Code{lockengine.Forbidden, lockengine.Invalid, lockengine.Conflict, lockengine.NotFound}, code) {
		return err
	}
	// People pass a secret in place of a name or an id by mistake.
	shown := func(text string) string {
		return fmt.Sprintf("%.1000s", tokenPattern.ReplaceAllString(text, "[HIDDEN]"))
	}
	record := &access.AuditRecord{Actor: by.Actor(), Action: action, Target: shown(target), Outcome: string(code), Detail: shown(err.Error())}
	return cmp.Or(postgres.WriteAudit(context.WithoutCancel(ctx), d.db.Query, record), err)
}

// HasAdmin reports whether anyone can manage users yet.
func (d *Directory) HasAdmin(ctx context.Context) (bool, error) { return d.db.Query.HasAdmin(ctx) }
