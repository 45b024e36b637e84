package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/search"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// tokenPrefix lets secret scanners recognise a token.
	tokenPrefix  = "tlk_"
	maxTokenName = 100
)

var tokenPattern = regexp.MustCompile(tokenPrefix + `[A-Z2-7]{26}`)

// ContainsToken reports whether text has something shaped like a token in it.
func ContainsToken(text string) bool { return tokenPattern.MatchString(text) }

// Token describes a token. Its secret is shown once, when it is made. LastUsedAt is right to within a minute.
type Token = query.TokensRow

// NewToken is a token to be made.
type NewToken struct {
	Email string
	// Name says what the token is for. It may be empty.
	Name string
	// ExpiresAt is nil for a token that lasts until it is revoked.
	ExpiresAt *time.Time
}

// CreateToken makes a token for a user, and returns it with its secret.
func (d *Directory) CreateToken(ctx context.Context, by access.Principal, want NewToken) (token Token, secret string, err error) {
	err = d.editFor(ctx, by, "token_create", want.Email, func(q *query.Queries, email string) (string, error) {
		if !utf8.ValidString(want.Name) || utf8.RuneCountInString(want.Name) > maxTokenName || strings.ContainsFunc(want.Name, unicode.IsControl) {
			return "", lockengine.Errorf(lockengine.Invalid, "a token's name is one line of up to %d characters", maxTokenName)
		}
		if want.ExpiresAt != nil && !want.ExpiresAt.After(time.Now()) {
			return "", lockengine.Errorf(lockengine.Invalid, "the token's expiry is in the past")
		}
		want.Email = email
		token, secret, err = insertToken(ctx, q, want)
		return "token " + token.ID, err
	})
	return token, secret, err
}

func insertToken(ctx context.Context, q *query.Queries, want NewToken) (Token, string, error) {
	if _, err := findUser(ctx, q, want.Email); err != nil {
		return Token{}, "", err
	}
	secret := tokenPrefix + rand.Text()
	token, err := q.InsertToken(ctx, query.InsertTokenParams{
		ID: uuid.Must(uuid.NewV7()).String(), Hash: hashOf(secret), Email: want.Email, Name: want.Name, ExpiresAt: want.ExpiresAt,
	})
	return Token(token), secret, err
}

// errNoToken does not repeat the id, because people pass the secret by mistake.
func errNoToken() error {
	return lockengine.Errorf(lockengine.NotFound, "no token has that id; 'tablelock token list' shows the ids")
}

// Revocation is a token, and who is shut out without it.
type Revocation struct {
	Token
	// Warnings is empty for a token that no longer worked.
	Warnings []string
}

func revocationOf(ctx context.Context, q *query.Queries, by access.Principal, id string) (Revocation, error) {
	if uuid.Validate(id) != nil {
		return Revocation{}, errNoToken()
	}
	tokens, err := q.Tokens(ctx, query.TokensParams{ID: id, Most: 1})
	if len(tokens) == 0 {
		return Revocation{}, cmp.Or(err, errNoToken())
	}
	r := Revocation{Token: tokens[0]}
	switch {
	case r.RevokedAt != nil, r.ExpiresAt != nil && r.ExpiresAt.Before(time.Now()):
	case id == by.TokenID:
		r.Warnings = append(r.Warnings, "This is the token that you are using. Without it you are signed out.")
	case r.Email == by.Email:
		r.Warnings = append(r.Warnings, "This is one of your own tokens.")
	}
	admins, err := q.AdminTokens(ctx)
	if slices.Equal(admins, []string{id}) {
		r.Warnings = append(r.Warnings, "It is the last working token of any admin. Unless an admin can use single sign-on, "+
			"only tablelock user bootstrap, run with the database's address, can then make another.")
	}
	return r, err
}

// PreviewRevocation says what RevokeToken would do, and changes nothing.
func (d *Directory) PreviewRevocation(ctx context.Context, by access.Principal, id string) (Revocation, error) {
	if err := by.Require(access.Admin); err != nil {
		return Revocation{}, err
	}
	return revocationOf(ctx, d.db.Query, by, id)
}

// RevokeToken ends a token. Revoking it again changes nothing. Even the last
// admin's last token is revoked, with a warning: it may have leaked.
func (d *Directory) RevokeToken(ctx context.Context, by access.Principal, id string) (r Revocation, err error) {
	const action = "token_revoke"
	target := "a token"
	if found, err := revocationOf(ctx, d.db.Query, by, id); err == nil {
		target = found.Email
	}
	err = d.asAdmin(ctx, by, action, target, func() error {
		return d.edit(ctx, by.Actor(), action, func(q *query.Queries) (_ edited, err error) {
			if r, err = revocationOf(ctx, q, by, id); err != nil {
				return edited{}, err
			}
			revoked, err := q.RevokeToken(ctx, id)
			r.Token = Token(revoked)
			return edited{r.Email, "token " + id}, err
		})
	})
	return r, err
}

// TokenFilter picks tokens. Empty fields match everything.
type TokenFilter struct {
	Email string
	// Text has words to find in the owner's address, the name and the id.
	Text string
}

// Tokens lists tokens, newest first.
func (d *Directory) Tokens(ctx context.Context, by access.Principal, f TokenFilter, page Paging) (tokens []Token, next string, err error) {
	if err := by.Require(access.Admin); err != nil {
		return nil, "", err
	}
	tokens, err = d.db.Query.Tokens(ctx, query.TokensParams{
		Email: access.FoldEmail(strings.TrimSpace(f.Email)), Words: search.Words(postgres.Storable(f.Text)), Before: page.After, Most: page.fetch(),
	})
	tokens, next = cut(tokens, page, func(t Token) string { return t.ID })
	return tokens, next, err
}
