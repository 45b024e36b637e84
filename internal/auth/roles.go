package auth

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/lockengine"
)

// AdminRole is the preset role that has every permission.
const AdminRole = "tablelock-admin"

// Role is a named set of permissions. A preset comes with tablelock, and cannot be changed or removed.
type Role = query.Role

var roleName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)

func checkRoleName(name string) error {
	if roleName.MatchString(name) {
		return nil
	}
	return lockengine.Errorf(lockengine.Invalid,
		"a role's name is 1 to 64 letters, digits, '-', '_' and '.', and begins with a letter or digit")
}

func newRole(name string, permissions []access.Permission) (Role, error) {
	if err := checkRoleName(name); err != nil {
		return Role{}, err
	}
	if len(permissions) == 0 {
		return Role{}, lockengine.Errorf(lockengine.Invalid, "a role needs at least one of the permissions %v", access.Permissions())
	}
	for _, p := range permissions {
		if !slices.Contains(access.Permissions(), p) {
			return Role{}, lockengine.Errorf(lockengine.Invalid, "there is no permission %.80q; the permissions are %v", p, access.Permissions())
		}
	}
	return Role{Name: name, Permissions: slices.Compact(slices.Sorted(slices.Values(permissions)))}, nil
}

// AddRole defines a role.
func (d *Directory) AddRole(ctx context.Context, by access.Principal, name string, permissions []access.Permission) (Role, error) {
	return d.editRole(ctx, by, "role_add", name, permissions, func(q *query.Queries, role Role) error {
		added, err := q.InsertRole(ctx, name, role.Permissions)
		if err == nil && len(added) == 0 {
			return lockengine.Errorf(lockengine.Conflict, "the role %s exists; 'tablelock role set' changes its permissions", name)
		}
		return err
	})
}

// SetPermissions replaces the permissions of a role that is not a preset.
func (d *Directory) SetPermissions(ctx context.Context, by access.Principal, name string, permissions []access.Permission) (Role, error) {
	return d.editRole(ctx, by, "role_set", name, permissions, func(q *query.Queries, role Role) error {
		if err := requireCustom(ctx, q, name); err != nil {
			return err
		}
		return q.SetPermissions(ctx, name, role.Permissions)
	})
}

func (d *Directory) editRole(ctx context.Context, by access.Principal, action, name string, permissions []access.Permission,
	write func(*query.Queries, Role) error,
) (role Role, err error) {
	err = d.asAdmin(ctx, by, action, name, func() (err error) {
		if role, err = newRole(name, permissions); err != nil {
			return err
		}
		return d.edit(ctx, by.Actor(), action, func(q *query.Queries) (edited, error) {
			return edited{name, fmt.Sprint("permissions ", role.Permissions)}, write(q, role)
		})
	})
	return role, err
}

// RemoveRole removes a role that is not a preset and that nobody has.
func (d *Directory) RemoveRole(ctx context.Context, by access.Principal, name string) error {
	const action = "role_remove"
	return d.asAdmin(ctx, by, action, name, func() error {
		if err := checkRoleName(name); err != nil {
			return err
		}
		return d.edit(ctx, by.Actor(), action, func(q *query.Queries) (edited, error) {
			if err := requireCustom(ctx, q, name); err != nil {
				return edited{}, err
			}
			removed, err := q.DeleteUnusedRole(ctx, name)
			if err == nil && len(removed) == 0 {
				err = lockengine.Errorf(lockengine.Conflict,
					"the role %s is in use; 'tablelock user list --role %[1]s' shows who has it", name)
			}
			return edited{target: name}, err
		})
	})
}

func requireCustom(ctx context.Context, q *query.Queries, name string) error {
	preset, err := q.IsPresetRole(ctx, name)
	switch {
	case errors.Is(err, lockengine.NotFound):
		return lockengine.Errorf(lockengine.NotFound, "there is no role %s; 'tablelock role list' shows the roles", name)
	case preset:
		return lockengine.Errorf(lockengine.Conflict, "%s is a preset and stays as it is; 'tablelock role add' defines another role", name)
	}
	return err
}

// Roles lists the roles by name.
func (d *Directory) Roles(ctx context.Context, by access.Principal, page Paging) (roles []Role, next string, err error) {
	if err := by.Require(access.Admin); err != nil {
		return nil, "", err
	}
	roles, err = d.db.Query.Roles(ctx, page.After, page.fetch())
	roles, next = cut(roles, page, func(r Role) string { return r.Name })
	return roles, next, err
}
