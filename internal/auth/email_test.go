package auth_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
)

func TestAnAddressMatchesOnlyItsOwnLettersInAnotherCase(t *testing.T) {
	f, ctx := setUp(t), t.Context()
	const stored = "kim.åßω@example.com"
	require.NoError(t, second(f.AddUser(ctx, f.admin, stored, nil)))
	require.NoError(t, second3(f.CreateToken(ctx, f.admin, auth.NewToken{Email: stored})))
	finds := func(email string) bool {
		p, err := f.Lookup(ctx, email, access.Page)
		if err != nil {
			require.ErrorIs(t, err, lockengine.Forbidden)
		}
		tokens, _, err := f.Tokens(ctx, f.admin, auth.TokenFilter{Email: email}, auth.Paging{})
		require.NoError(t, err)
		assert.Equal(t, p.Email == stored, len(tokens) == 1, "the tokens of %s", email)
		return p.Email == stored
	}
	assert.True(t, finds("KIM.ÅßΩ@Example.COM"))
	for name, email := range map[string]string{
		"the Kelvin sign": "\u212Aim.åßω@example.com", "a dotted I": "k\u0130m.åßω@example.com", "the Angstrom sign": "kim.\u212Bßω@example.com",
		"a capital sharp s": "kim.å\u1E9Eω@example.com", "the Ohm sign": "kim.åß\u2126@example.com",
	} {
		assert.False(t, finds(email), name)
		require.NoError(t, second(f.AddUser(ctx, f.admin, email, nil)), "with %s it is another person's", name)
	}
}

func second3[A, B any](_ A, _ B, err error) error { return err }
