package auth

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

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

// Token describes a token. Its secret is shown once, when it is made.
type Token struct {
	ID        string
	Email     string
	Name      string
	CreatedAt time.Time
	ExpiresAt *time.Time
	// LastUsedAt is right to within a minute.
	LastUsedAt *time.Time
	RevokedAt  *time.Time
}

const tokenColumns = `id, email, name, created_at, expires_at, last_used_at, revoked_at`

// NewToken is a token to be made.
type NewToken struct {
	Email string
	// Name says what the token is for. It may be empty.
	Name string
	// ExpiresAt is nil for a token that lasts until it is revoked.
	ExpiresAt *time.Time
}

// CreateToken makes a token for a user, and returns it with its secret.
func (d *Directory) CreateToken(ctx context.Context, by Principal, want NewToken) (token Token, secret string, err error) {
	if err := by.Require(Admin); err != nil {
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
	err = d.edit(ctx, by.Actor(), "token_create", func(tx pgx.Tx) (edited, error) {
		token, secret, err = insertToken(ctx, tx, want)
		return edited{want.Email, "token " + token.ID}, err
	})
	return token, secret, err
}

func insertToken(ctx context.Context, tx pgx.Tx, want NewToken) (Token, string, error) {
	secret := tokenPrefix + rand.Text()
	hash := sha256.Sum256([]byte(secret))
	rows, _ := tx.Query(ctx, `
		INSERT INTO tablelock.tokens (id, hash, email, name, expires_at)
		SELECT $1, $2, email, $4, $5 FROM tablelock.users WHERE email = $3
		RETURNING `+tokenColumns, uuid.Must(uuid.NewV7()).String(), hash[:], want.Email, want.Name, want.ExpiresAt)
	token, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[Token])
	if errors.Is(err, pgx.ErrNoRows) {
		return Token{}, "", errNoUser(want.Email)
	}
	return token, secret, err
}

// RevokeToken ends a token. Revoking it again changes nothing.
func (d *Directory) RevokeToken(ctx context.Context, by Principal, id string) (token Token, err error) {
	if err := by.Require(Admin); err != nil {
		return Token{}, err
	}
	// The id is not repeated, because people pass the secret by mistake.
	missing := lockengine.Errorf(lockengine.NotFound, "no token has that id; 'tablelock token list' shows the ids")
	if uuid.Validate(id) != nil {
		return Token{}, missing
	}
	err = d.edit(ctx, by.Actor(), "token_revoke", func(tx pgx.Tx) (edited, error) {
		rows, _ := tx.Query(ctx, `
			UPDATE tablelock.tokens SET revoked_at = coalesce(revoked_at, now()) WHERE id = $1 RETURNING `+tokenColumns, id)
		token, err = pgx.CollectOneRow(rows, pgx.RowToStructByPos[Token])
		if errors.Is(err, pgx.ErrNoRows) {
			return edited{}, missing
		}
		return edited{token.Email, "token " + id}, err
	})
	return token, err
}

// Tokens lists the tokens of one person, or of everyone if email is empty,
// oldest first.
func (d *Directory) Tokens(ctx context.Context, by Principal, email string, page Paging) (tokens []Token, next string, err error) {
	if err := by.Require(Admin); err != nil {
		return nil, "", err
	}
	rows, _ := d.pool.Query(ctx, `
		SELECT `+tokenColumns+` FROM tablelock.tokens
		WHERE ($1 = '' OR email = $1) AND id > $2 ORDER BY id LIMIT $3`, FoldEmail(email), page.After, page.fetch())
	if tokens, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Token]); err != nil {
		return nil, "", fmt.Errorf("list tokens: %w", err)
	}
	tokens, next = cut(tokens, page, func(t Token) string { return t.ID })
	return tokens, next, nil
}
