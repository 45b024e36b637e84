package auth

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/mail"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tablelock/tablelock/lockengine"
)

// Directory holds the users, roles and tokens. Its methods that take a
// Principal check that person's permission themselves.
type Directory struct {
	pool     *pgxpool.Pool
	throttle *throttle
}

// New returns the directory in a migrated database.
func New(pool *pgxpool.Pool) *Directory {
	return &Directory{pool: pool, throttle: newThrottle(pool.Config().MaxConns)}
}

// rightsOfU selects the roles and the permissions of the user u.
const rightsOfU = `
	ARRAY(SELECT role FROM tablelock.user_roles WHERE email = u.email ORDER BY role),
	ARRAY(SELECT DISTINCT unnest(r.permissions) FROM tablelock.user_roles ur
	      JOIN tablelock.roles r ON r.name = ur.role WHERE ur.email = u.email ORDER BY 1)`

// Authenticate returns the owner of a token. An unknown, revoked or expired
// token is unauthenticated.
func (d *Directory) Authenticate(ctx context.Context, token string, channel Channel) (Principal, error) {
	if !tokenPattern.MatchString(token) {
		return Principal{}, errBadToken()
	}
	hash := sha256.Sum256([]byte(token))
	return d.Throttle(ctx, token, func() (Principal, error) { return d.tokenOwner(ctx, `hash = $1`, hash[:], channel) })
}

// TokenOwner is Authenticate for a caller that has seen the token before and
// kept only its id, as a browser's sign-in does.
func (d *Directory) TokenOwner(ctx context.Context, tokenID string, channel Channel) (Principal, error) {
	return d.tokenOwner(ctx, `id = $1`, []byte(tokenID), channel)
}

func (d *Directory) tokenOwner(ctx context.Context, match string, key []byte, channel Channel) (Principal, error) {
	p := Principal{Channel: channel}
	var markUsed bool
	err := d.pool.QueryRow(ctx, `
		SELECT u.id, u.email, coalesce(u.last_used_at < now() - interval '1 minute', true),`+rightsOfU+`
		FROM tablelock.tokens u
		WHERE `+match+` AND revoked_at IS NULL AND (expires_at IS NULL OR expires_at > now())`, key,
	).Scan(&p.TokenID, &p.Email, &markUsed, &p.Roles, &p.Permissions)
	if errors.Is(err, pgx.ErrNoRows) {
		return Principal{}, errBadToken()
	}
	if err != nil {
		return Principal{}, fmt.Errorf("check the token: %w", err)
	}
	// Writing once a minute keeps a busy token's requests from queueing on its row.
	if markUsed {
		// The token is good either way, and the next request tries again.
		_, _ = d.pool.Exec(ctx, `UPDATE tablelock.tokens SET last_used_at = now() WHERE id = $1`, p.TokenID)
	}
	return p, nil
}

func errBadToken() error {
	return lockengine.Errorf(lockengine.Unauthenticated,
		"the token is unknown, revoked or expired; an admin can make one with 'tablelock token create EMAIL'")
}

// Lookup returns a person's present rights. Someone who is not a user, or is
// one no longer, is forbidden.
func (d *Directory) Lookup(ctx context.Context, email string, channel Channel) (Principal, error) {
	email, err := parseEmail(email)
	if err != nil {
		return Principal{}, err
	}
	p := Principal{Email: email, Channel: channel}
	err = d.pool.QueryRow(ctx, `SELECT`+rightsOfU+` FROM tablelock.users u WHERE email = $1`, email).
		Scan(&p.Roles, &p.Permissions)
	if errors.Is(err, pgx.ErrNoRows) {
		return Principal{}, lockengine.Errorf(lockengine.Forbidden,
			"%s is not a user; an admin can add them with 'tablelock user add'", email)
	}
	if err != nil {
		return Principal{}, fmt.Errorf("look up %s: %w", email, err)
	}
	return p, nil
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
	return FoldEmail(text), nil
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
