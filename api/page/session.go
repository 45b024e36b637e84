package page

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/ops"
	"github.com/tablelock/tablelock/lockengine"
)

// signInLife is how long a sign-in lasts, and how long a link stays usable.
const signInLife = 24 * time.Hour

// SignInLink returns an address under baseURL that signs a browser in once, as
// the owner of token. It does not contain the token.
func SignInLink(ctx context.Context, o *ops.Ops, baseURL, token string) (string, error) {
	p, err := o.Directory.Authenticate(ctx, token, auth.Page)
	if err != nil {
		return "", err
	}
	secret, err := sessions{o}.add(ctx, p, true)
	if err != nil {
		return "", err
	}
	return baseURL + "/sign-in/link?code=" + secret, nil
}

// sessions keeps sign-ins in PostgreSQL, so that any server knows them. A
// sign-in names a person and holds no rights: those are read for each request.
type sessions struct{ ops *ops.Ops }

func hashOf(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

func (s sessions) add(ctx context.Context, p auth.Principal, isLink bool) (secret string, err error) {
	secret = rand.Text()
	_, err = s.ops.Manager.Store().Pool().Exec(ctx, `
		WITH pruned AS (DELETE FROM tablelock.sign_ins WHERE expires_at < now())
		INSERT INTO tablelock.sign_ins (hash, is_link, email, token_id, expires_at)
		VALUES ($1, $2, $3, nullif($4, ''), now() + $5::interval)`, hashOf(secret), isLink, p.Email, p.TokenID, signInLife)
	if err != nil {
		return "", fmt.Errorf("record the sign-in: %w", err)
	}
	return secret, nil
}

// find returns the person whose browser holds secret.
func (s sessions) find(ctx context.Context, secret string) (auth.Principal, error) {
	return s.owner(ctx, secret, `
		SELECT email, coalesce(token_id, '') FROM tablelock.sign_ins WHERE hash = $1 AND NOT is_link AND expires_at > now()`)
}

// redeem uses up a link.
func (s sessions) redeem(ctx context.Context, secret string) (auth.Principal, error) {
	return s.owner(ctx, secret, `
		DELETE FROM tablelock.sign_ins WHERE hash = $1 AND is_link AND expires_at > now() RETURNING email, coalesce(token_id, '')`)
}

func (s sessions) owner(ctx context.Context, secret, sql string) (auth.Principal, error) {
	return s.ops.Directory.Throttle(ctx, secret, func() (auth.Principal, error) { return s.lookUp(ctx, secret, sql) })
}

func (s sessions) lookUp(ctx context.Context, secret, sql string) (auth.Principal, error) {
	var email, tokenID string
	switch err := s.ops.Manager.Store().Pool().QueryRow(ctx, sql, hashOf(secret)).Scan(&email, &tokenID); {
	case errors.Is(err, pgx.ErrNoRows):
		return auth.Principal{}, lockengine.Errorf(lockengine.Unauthenticated, "you are not signed in")
	case err != nil:
		return auth.Principal{}, fmt.Errorf("check the sign-in: %w", err)
	case tokenID != "":
		return s.ops.Directory.TokenOwner(ctx, tokenID, auth.Page)
	}
	return s.ops.Directory.Lookup(ctx, email, auth.Page)
}

func (s sessions) remove(ctx context.Context, secret string) error {
	_, err := s.ops.Directory.Throttle(ctx, secret, func() (nobody auth.Principal, err error) {
		_, err = s.ops.Manager.Store().Pool().Exec(ctx, `DELETE FROM tablelock.sign_ins WHERE hash = $1`, hashOf(secret))
		return nobody, err
	})
	return err
}
