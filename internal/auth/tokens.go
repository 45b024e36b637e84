package auth

import (
	"context"
	"crypto/rand"
	"errors"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/model/access"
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
	if err := by.Require(access.Admin); err != nil {
		return Token{}, "", err
	}
	if want.Email, err = parseEmail(want.Email); err != nil {
		return Token{}, "", err
	}
	if !utf8.ValidString(want.Name) || utf8.RuneCountInString(want.Name) > maxTokenName || strings.ContainsFunc(want.Name, unicode.IsControl) {
		return Token{}, "", lockengine.Errorf(lockengine.Invalid, "a token's name is one line of up to %d characters", maxTokenName)
	}
	if want.ExpiresAt != nil && !want.ExpiresAt.After(time.Now()) {
		return Token{}, "", lockengine.Errorf(lockengine.Invalid, "the token's expiry is in the past")
	}
	err = d.edit(ctx, by.Actor(), "token_create", func(q *query.Queries) (edited, error) {
		token, secret, err = insertToken(ctx, q, want)
		return edited{want.Email, "token " + token.ID}, err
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

// RevokeToken ends a token. Revoking it again changes nothing.
func (d *Directory) RevokeToken(ctx context.Context, by access.Principal, id string) (token Token, err error) {
	if err := by.Require(access.Admin); err != nil {
		return Token{}, err
	}
	// The id is not repeated, because people pass the secret by mistake.
	missing := lockengine.Errorf(lockengine.NotFound, "no token has that id; 'tablelock token list' shows the ids")
	if uuid.Validate(id) != nil {
		return Token{}, missing
	}
	err = d.edit(ctx, by.Actor(), "token_revoke", func(q *query.Queries) (edited, error) {
		revoked, err := q.RevokeToken(ctx, id)
		if token = Token(revoked); errors.Is(err, lockengine.NotFound) {
			return edited{}, missing
		}
		return edited{token.Email, "token " + id}, err
	})
	return token, err
}

// Tokens lists the tokens of one person, or of everyone if email is empty,
// oldest first.
func (d *Directory) Tokens(ctx context.Context, by access.Principal, email string, page Paging) (tokens []Token, next string, err error) {
	if err := by.Require(access.Admin); err != nil {
		return nil, "", err
	}
	tokens, err = d.db.Query.Tokens(ctx, access.FoldEmail(email), page.After, page.fetch())
	tokens, next = cut(tokens, page, func(t Token) string { return t.ID })
	return tokens, next, err
}
