// Package auth keeps the users, roles, tokens and browser sign-ins, and says who
// is calling. Nothing is cached, so a change of rights applies to the next request.
package auth

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/mail"
	"strings"
	"unicode"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

// Directory holds the users, roles and tokens. Its methods that take a
// Principal check that person's permission themselves.
type Directory struct {
	db       *postgres.DB
	throttle *throttle
}

// New returns the directory in a database.
func New(db *postgres.DB) *Directory {
	return &Directory{db: db, throttle: newThrottle(db.MaxConnections())}
}

func hashOf(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

// Authenticate returns the owner of a token. An unknown, revoked or expired
// token is unauthenticated.
func (d *Directory) Authenticate(ctx context.Context, token string, channel access.Channel) (access.Principal, error) {
	if !tokenPattern.MatchString(token) {
		return access.Principal{}, errBadToken()
	}
	return d.throttled(ctx, token, func() (access.Principal, error) { return d.tokenOwner(ctx, hashOf(token), "", channel) })
}

// TokenOwner is Authenticate for a caller that has seen the token before and kept only its id.
func (d *Directory) TokenOwner(ctx context.Context, tokenID string, channel access.Channel) (access.Principal, error) {
	return d.tokenOwner(ctx, nil, tokenID, channel)
}

func (d *Directory) tokenOwner(ctx context.Context, hash []byte, id string, channel access.Channel) (access.Principal, error) {
	t, err := d.db.Query.ValidToken(ctx, hash, id)
	if errors.Is(err, lockengine.NotFound) {
		err = errBadToken()
	}
	if err != nil {
		return access.Principal{}, err
	}
	// Writing once a minute keeps a busy token's requests from queueing on its row.
	if t.Unmarked {
		_ = d.db.Query.MarkTokenUsed(ctx, t.ID) // The token is good either way, and the next request tries again.
	}
	return access.Principal{Email: t.Email, Roles: t.Roles, Permissions: permissionsOf(t.Permissions), Channel: channel, TokenID: t.ID}, nil
}

func permissionsOf(names []string) []access.Permission {
	permissions := make([]access.Permission, len(names))
	for i, name := range names {
		permissions[i] = access.Permission(name)
	}
	return permissions
}

func errBadToken() error {
	return lockengine.Errorf(lockengine.Unauthenticated,
		"the token is unknown, revoked or expired; an admin can make one with 'tablelock token create EMAIL'")
}

// Lookup returns a person's present rights. Someone who is not a user, or is
// one no longer, is forbidden.
func (d *Directory) Lookup(ctx context.Context, email string, channel access.Channel) (access.Principal, error) {
	email, err := parseEmail(email)
	if err != nil {
		return access.Principal{}, err
	}
	user, err := findUser(ctx, d.db.Query, email)
	if errors.Is(err, lockengine.NotFound) {
		err = lockengine.Errorf(lockengine.Forbidden, "%s is not a user; an admin can add them with 'tablelock user add'", email)
	}
	return access.Principal{Email: user.Email, Roles: user.Roles, Permissions: user.Permissions, Channel: channel}, err
}

const maxEmailBytes = 254

// parseEmail returns the spelling under which a person is stored.
func parseEmail(text string) (string, error) {
	// The text is not repeated: it may be a token pasted in the wrong place.
	if address, err := mail.ParseAddress(text); err != nil || address.Address != text || len(text) > maxEmailBytes ||
		strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return "", lockengine.Errorf(lockengine.Invalid,
			"a user is named by a plain email address of up to %d bytes, such as ops@example.com", maxEmailBytes)
	}
	return access.FoldEmail(text), nil
}
