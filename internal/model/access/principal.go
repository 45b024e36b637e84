// Package access has the plain types for who is calling, what they may do, and the audit log of what they did.
package access

import (
	"slices"
	"strings"
	"unicode"

	"github.com/tablelock/tablelock/lockengine"
)

// Permission is one thing that a role allows.
type Permission string

// The permissions. LocksManage includes LocksView; no other includes another.
const (
	LocksView     Permission = "locks:view"
	LocksManage   Permission = "locks:manage"
	EditLake      Permission = "edit:lake"
	EditWarehouse Permission = "edit:warehouse"
	EditWriteback Permission = "edit:writeback"
	Admin         Permission = "admin"
)

const editPrefix = "edit:"

// Permissions returns every permission.
func Permissions() []Permission {
	return []Permission{LocksView, LocksManage, EditLake, EditWarehouse, EditWriteback, Admin}
}

// Edit returns the permission to work on the tables of an area.
func Edit(area string) Permission { return Permission(editPrefix + area) }

// Channel is the way by which a person reached the server. The audit log
// records it. It grants nothing.
type Channel string

// The channels.
const (
	API  Channel = "api"
	CLI  Channel = "cli"
	Page Channel = "page"
	MCP  Channel = "mcp"
)

// Principal is a person with the rights that they had when it was looked up.
// The zero Principal may do nothing.
type Principal struct {
	// Email identifies the person. It is as FoldEmail spells it.
	Email       string
	Roles       []string
	Permissions []Permission
	Channel     Channel
	// TokenID names the token that was shown, if one was. It is not secret.
	TokenID string
}

// Can reports whether the person has the permission.
func (p Principal) Can(permission Permission) bool {
	return slices.Contains(p.Permissions, permission) ||
		permission == LocksView && slices.Contains(p.Permissions, LocksManage)
}

// CanEditAny reports whether the person may work on the tables of some area.
func (p Principal) CanEditAny() bool {
	return slices.ContainsFunc(p.Permissions, func(permission Permission) bool {
		return strings.HasPrefix(string(permission), editPrefix)
	})
}

// Require returns a forbidden error unless the person has the permission.
func (p Principal) Require(permission Permission) error {
	if p.Can(permission) {
		return nil
	}
	return lockengine.Errorf(lockengine.Forbidden,
		"%s lacks the permission %s; ask an admin for a role that has it", p.Email, permission)
}

// RequireEdit returns a forbidden error unless the person may work on table,
// which is in area.
func (p Principal) RequireEdit(area, table string) error {
	if p.Can(Edit(area)) {
		return nil
	}
	err := lockengine.Errorf(lockengine.Forbidden,
		"%s lacks the permission %s, which %s needs; ask an admin for a role that has it", p.Email, Edit(area), table)
	err.Table = table
	return err
}

// RequireEditAny returns a forbidden error unless the person may work on the
// tables of some area.
func (p Principal) RequireEditAny() error {
	if p.CanEditAny() {
		return nil
	}
	return lockengine.Errorf(lockengine.Forbidden,
		"%s has no edit permission; ask an admin for a role with %s, %s or %s", p.Email, EditLake, EditWarehouse, EditWriteback)
}

// FoldEmail puts an address in lower case. It leaves alone a character that is not
// the capital of its own lower case, such as İ or the Kelvin sign. Those would
// become i and k, and so let one person's address pass for another's.
func FoldEmail(address string) string {
	return strings.Map(func(r rune) rune {
		if lower := unicode.ToLower(r); unicode.ToUpper(lower) == r {
			return lower
		}
		return r
	}, address)
}
