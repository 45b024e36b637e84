package page

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/model/access"
)

const (
	recordsPerPage = 100
	// mostRoles is how many roles a user's form offers.
	mostRoles = 1000
)

func (c *call) audit() error {
	before, _ := strconv.ParseInt(c.get("cursor"), 10, 64) // Anything else is the newest.
	records, err := c.service.Audit(c.ctx, c.who, access.AuditFilter{
		Person: c.get("person"), Action: c.get("action"), Outcome: c.get("outcome"), Text: c.get("q"), Before: before, Limit: recordsPerPage + 1,
	})
	var actions, outcomes []string
	if err == nil && !c.isRefresh() { // A refresh leaves the filter's fields alone.
		actions, outcomes, err = c.service.AuditChoices(c.ctx, c.who)
	}
	if err != nil {
		return err
	}
	var next string
	if len(records) > recordsPerPage {
		records = records[:recordsPerPage]
		next = strconv.FormatInt(records[recordsPerPage-1].ID, 10)
	}
	return c.show(view{"Audit", "Audit log", true}, c.auditView(records, next, actions, outcomes))
}

// auditTarget puts the words that a person can read before an id.
func auditTarget(r access.AuditRecord) (name, detail string) {
	if r.Detail == "" || !generatedID.MatchString(r.Target) {
		return r.Target, forPage(r.Detail)
	}
	kind, _, _ := strings.Cut(r.Action, "_")
	if kind != "change" && kind != "job" {
		kind = "lease"
	}
	return r.Detail, capital(kind) + " " + r.Target
}

var generatedID = regexp.MustCompile(`^[0-9a-f]{8}-[0-9a-f]{4}-`)

// auditTone tells what took effect from the codes of refusals.
func auditTone(outcome string) tone {
	switch outcome {
	case "released", "done", "killed", "gone", "taken_over":
		return good
	case "still_releasing", "sent":
		return active
	}
	return warn
}

func (c *call) paging() auth.Paging {
	return auth.Paging{After: c.get("cursor"), Limit: recordsPerPage}
}

func (c *call) users() error {
	users, next, err := c.service.Directory.Users(c.ctx, c.who, "", c.paging())
	if err != nil {
		return err
	}
	return c.show(view{section: "Access", title: "Users"}, c.usersView(users, next))
}

// askUser adds a user, or changes the roles of the one that is named.
func (c *call) askUser() error {
	roles, _, err := c.service.Directory.Roles(c.ctx, c.who, auth.Paging{Limit: mostRoles})
	var user access.Principal
	if err == nil && c.get("email") != "" {
		user, err = c.service.Directory.Lookup(c.ctx, c.get("email"), access.Page)
	}
	if err != nil {
		return err
	}
	return c.open(userDialog(user, roles))
}

func (c *call) saveUser() error {
	save, title := c.service.Directory.AddUser, "User added"
	if c.get("exists") != "" {
		save, title = c.service.Directory.SetRoles, "Roles changed"
	}
	user, err := save(c.ctx, c.who, c.get("email"), c.r.Form["role"])
	return c.saved(title, user.Email, err)
}

func (c *call) saved(title, subject string, err error) error {
	if err != nil {
		return c.correct(err)
	}
	return c.tell(toast{tone: good, title: title, subject: subject})
}

func (c *call) askRemoveUser() error {
	var warnings []string
	if c.get("email") == c.who.Email {
		warnings = []string{"This is you. You are signed out, and cannot sign in again."}
	}
	return c.open(removeDialog(c.here(), "Remove user", c.get("email"), "Their tokens and sign-ins end at once, and their queued changes will fail.", warnings...))
}

func (c *call) removeUser() error {
	return c.saved("User removed", c.get("email"), c.service.Directory.RemoveUser(c.ctx, c.who, c.get("email")))
}

func (c *call) roles() error {
	roles, next, err := c.service.Directory.Roles(c.ctx, c.who, c.paging())
	if err != nil {
		return err
	}
	return c.show(view{section: "Access", title: "Roles"}, c.rolesView(roles, next))
}

// askRole adds a role, or changes the permissions of the one that is named.
func (c *call) askRole() error {
	roles, _, err := c.service.Directory.Roles(c.ctx, c.who, auth.Paging{Limit: mostRoles})
	if err != nil {
		return err
	}
	var role auth.Role
	if i := slices.IndexFunc(roles, func(r auth.Role) bool { return r.Name == c.get("name") }); i >= 0 {
		role = roles[i]
	}
	return c.open(roleDialog(role))
}

func (c *call) saveRole() error {
	save, title := c.service.Directory.AddRole, "Role added"
	if c.get("exists") != "" {
		save, title = c.service.Directory.SetPermissions, "Permissions changed"
	}
	var permissions []access.Permission
	for _, p := range c.r.Form["permission"] {
		permissions = append(permissions, access.Permission(p))
	}
	role, err := save(c.ctx, c.who, c.get("name"), permissions)
	return c.saved(title, role.Name, err)
}

func (c *call) askRemoveRole() error {
	return c.open(removeDialog(c.here(), "Remove role", c.get("name"), "A role can be removed once nobody has it."))
}

func (c *call) removeRole() error {
	return c.saved("Role removed", c.get("name"), c.service.Directory.RemoveRole(c.ctx, c.who, c.get("name")))
}

var permissionHelp = map[access.Permission]string{
	access.LocksView:     "See every holder, waiter and job",
	access.LocksManage:   "That, and abort, release, cancel anyone's change, read the audit log",
	access.EditLake:      "Lock, load and change the lake's tables",
	access.EditWarehouse: "Lock, load and change the warehouse's tables",
	access.EditWriteback: "Lock, load and change the writeback tables",
	access.Admin:         "Manage users, roles and tokens",
}

func (c *call) tokens() error {
	tokens, next, err := c.service.Directory.Tokens(c.ctx, c.who, auth.TokenFilter{Email: c.get("email"), Text: c.get("q")}, c.paging())
	if err != nil {
		return err
	}
	return c.show(view{section: "Access", title: "Tokens"}, c.tokensView(tokens, next))
}

func (c *call) askToken() error { return c.open(tokenDialog(c.get("email"))) }

func (c *call) createToken() error {
	want := auth.NewToken{Email: c.get("email"), Name: c.get("name")}
	if life, err := time.ParseDuration(c.get("life")); err == nil {
		want.ExpiresAt = new(time.Now().Add(life))
	}
	token, secret, err := c.service.Directory.CreateToken(c.ctx, c.who, want)
	if err != nil {
		return c.correct(err)
	}
	return c.open(secretDialog(token, secret))
}

func (c *call) askRevokeToken() error {
	token, err := c.service.Directory.PreviewRevocation(c.ctx, c.who, c.get("id"))
	if err != nil {
		return err
	}
	return c.open(removeDialog(c.here(), "Revoke token", joined(token.Email, token.Name),
		"It stops working at once, with the sign-ins made with it. A command that holds a lock with it cannot renew, and stops.", token.Warnings...))
}

func (c *call) revokeToken() error {
	token, err := c.service.Directory.RevokeToken(c.ctx, c.who, c.get("id"))
	return c.saved("Token revoked", joined(token.Email, token.Name), err)
}
