package clickhouse

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

func TestASessionDoesNotInheritTheSettingsThatOpenedIt(t *testing.T) {
	account, err := ParseAccount(teststack.NewClickHouse(t).ClickHouseURL)
	require.NoError(t, err)
	login, err := account.Identify(t.Context())
	require.NoError(t, err)
	session, err := account.openSession(t.Context(), login, "lease")
	require.NoError(t, err)
	logged, err := account.post(t.Context(), "SELECT getSetting('log_queries')", session.params())
	require.NoError(t, err)
	require.Equal(t, "true\n", logged)

	require.NoError(t, account.closeSession(t.Context(), session))
	require.True(t, hasCode(account.touch(t.Context(), session, nil), codeSessionNotFound))
	require.NoError(t, account.closeSession(t.Context(), session))
	session.Node = "another node"
	require.ErrorContains(t, account.closeSession(t.Context(), session), "now reaches the node")
}
