package auth

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/lockengine"
)

// User is a person, or a program's account.
type User struct {
	Email       string
	CreatedAt   time.Time
	Roles       []string
	Permissions []access.Permission
}

func userOf(u query.UsersRow) User {
	return User{Email: u.Email, CreatedAt: u.CreatedAt, Roles: u.Roles, Permissions: permissionsOf(u.Permissions)}
}

func findUser(ctx context.Context, q *query.Queries, email string) (User, error) {
	users, err := q.Users(ctx, email, "", 1)
	if len(users) == 0 || users[0].Email != email {
		return User{}, cmp.Or(err, errNoUser(email))
	}
	return userOf(users[0]), nil
}

// AddUser adds a user with the given roles.
func (d *Directory) AddUser(ctx context.Context, by access.Principal, email string, roles []string) (User, error) {
	return d.editUser(ctx, by, "user_add", email, roles, func(q *query.Queries, email string) error {
		added, err := q.InsertUser(ctx, email)
		if err == nil && len(added) == 0 {
			return lockengine.Errorf(lockengine.Conflict, "%s is already a user; 'tablelock user set-roles' changes their roles", email)
		}
		return err
	})
}

// SetRoles replaces a user's roles.
func (d *Directory) SetRoles(ctx context.Context, by access.Principal, email string, roles []string) (User, error) {
	return d.editUser(ctx, by, "user_set_roles", email, roles, func(q *query.Queries, email string) error {
		_, err := findUser(ctx, q, email)
		return cmp.Or(err, q.RevokeRoles(ctx, email))
	})
}

// editUser gives roles to the user that prepare leaves without any.
func (d *Directory) editUser(ctx context.Context, by access.Principal, action, email string, roles []string,
	prepare func(q *query.Queries, email string) error,
) (user User, err error) {
	err = d.editFor(ctx, by, action, email, func(q *query.Queries, email string) (string, error) {
		if err := prepare(q, email); err != nil {
			return "", err
		}
		if err := grantRoles(ctx, q, email, roles); err != nil {
			return "", err
		}
		user, err = findUser(ctx, q, email)
		return fmt.Sprint("roles ", user.Roles), err
	})
	return user, err
}

// editFor is an admin's edit whose target is a person. change gets their address as it is stored.
func (d *Directory) editFor(ctx context.Context, by access.Principal, action, email string, change func(q *query.Queries, email string) (detail string, err error)) error {
	email, malformed := parseEmail(email)
	return d.asAdmin(ctx, by, action, email, func() error {
		if malformed != nil {
			return malformed
		}
		return d.edit(ctx, by.Actor(), action, func(q *query.Queries) (edited, error) {
			detail, err := change(q, email)
			return edited{email, detail}, err
		})
	})
}

func grantRoles(ctx context.Context, q *query.Queries, email string, roles []string) error {
	all, err := q.Roles(ctx, "", 0)
	if err != nil {
		return err
	}
	var known []string
	for _, role := range all {
		known = append(known, role.Name)
	}
	for _, role := range roles {
		if !slices.Contains(known, role) {
			return lockengine.Errorf(lockengine.Invalid, "there is no role %.80q; the roles are %s", role, strings.Join(known, ", "))
		}
	}
	return q.GrantRoles(ctx, email, roles)
}

// RemoveUser removes a user and their tokens.
func (d *Directory) RemoveUser(ctx context.Context, by access.Principal, email string) error {
	return d.editFor(ctx, by, "user_remove", email, func(q *query.Queries, email string) (string, error) {
		removed, err := q.DeleteUser(ctx, email)
		if err == nil && len(removed) == 0 {
			err = errNoUser(email)
		}
		return "", err
	})
}

// Users lists the users who have a role, or all if role is empty, by email.
func (d *Directory) Users(ctx context.Context, by access.Principal, role string, page Paging) (users []User, next string, err error) {
	if err := by.Require(access.Admin); err != nil {
		return nil, "", err
	}
	rows, err := d.db.Query.Users(ctx, page.After, role, page.fetch()+1)
	for _, row := range rows {
		if row.Email != page.After {
			users = append(users, userOf(row))
		}
	}
	users, next = cut(users, page, func(u User) string { return u.Email })
	return users, next, err
}

// Bootstrap makes email a user with every permission and returns a new token
// of theirs. It asks for no permission: whoever can reach the database could
// do the same by hand. It makes the first admin, and lets in an admin who has
// lost every token.
func (d *Directory) Bootstrap(ctx context.Context, email string) (secret string, err error) {
	if email, err = parseEmail(email); err != nil {
		return "", err
	}
	err = d.edit(ctx, access.System, "bootstrap", func(q *query.Queries) (edited, error) {
		if _, err := q.InsertUser(ctx, email); err != nil {
			return edited{}, err
		}
		if err := grantRoles(ctx, q, email, []string{AdminRole}); err != nil {
			return edited{}, err
		}
		var token Token
		token, secret, err = insertToken(ctx, q, NewToken{Email: email, Name: "bootstrap"})
		return edited{email, "role " + AdminRole + ", token " + token.ID}, err
	})
	return secret, err
}

func errNoUser(email string) error {
	return lockengine.Errorf(lockengine.NotFound, "%s is not a user; 'tablelock user add' adds one", email)
}
