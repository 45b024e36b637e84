package auth

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/lockengine"
)

// SignInLifetime is how long a browser's sign-in lasts, and how long a link stays usable.
const SignInLifetime = 24 * time.Hour

// AddSignIn returns the secret of a new sign-in, or of a link that can be exchanged for one.
// It names a person and holds no rights: those are read for each request.
func (d *Directory) AddSignIn(ctx context.Context, p access.Principal, isLink bool) (secret string, err error) {
	secret = rand.Text()
	return secret, d.db.Query.InsertSignIn(ctx, query.InsertSignInParams{Hash: hashOf(secret), IsLink: isLink, Email: p.Email, TokenID: p.TokenID, Lifetime: SignInLifetime})
}

// SignedIn returns the person whose browser holds secret.
func (d *Directory) SignedIn(ctx context.Context, secret string) (access.Principal, error) {
	return d.throttled(ctx, secret, func() (access.Principal, error) {
		row, err := d.db.Query.SignIn(ctx, hashOf(secret))
		return d.signInOwner(ctx, row, err)
	})
}

// RedeemLink uses up a link.
func (d *Directory) RedeemLink(ctx context.Context, secret string) (access.Principal, error) {
	return d.throttled(ctx, secret, func() (access.Principal, error) {
		row, err := d.db.Query.RedeemLink(ctx, hashOf(secret))
		return d.signInOwner(ctx, query.SignInRow(row), err)
	})
}

func (d *Directory) signInOwner(ctx context.Context, row query.SignInRow, err error) (access.Principal, error) {
	switch {
	case errors.Is(err, lockengine.NotFound):
		return access.Principal{}, lockengine.Errorf(lockengine.Unauthenticated, "you are not signed in")
	case err != nil:
		return access.Principal{}, err
	case row.TokenID != "":
		return d.TokenOwner(ctx, row.TokenID, access.Page)
	}
	return d.Lookup(ctx, row.Email, access.Page)
}

// SignOut ends a sign-in.
func (d *Directory) SignOut(ctx context.Context, secret string) error {
	_, err := d.throttled(ctx, secret, func() (nobody access.Principal, _ error) { return nobody, d.db.Query.DeleteSignIn(ctx, hashOf(secret)) })
	return err
}
