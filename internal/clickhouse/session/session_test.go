package session

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

func TestASessionDoesNotInheritTheSettingsThatOpenedIt(t *testing.T) {
	account, err := clickhouse.ParseAccount(teststack.NewClickHouse(t).ClickHouseURL)
	require.NoError(t, err)
	login, err := account.Identify(t.Context())
	require.NoError(t, err)
	session, err := Open(t.Context(), account, login, "lease")
	require.NoError(t, err)
	logged, err := account.Post(t.Context(), "SELECT getSetting('log_queries')", sessionParams(session))
	require.NoError(t, err)
	require.Equal(t, "true\n", logged)

	require.NoError(t, Close(t.Context(), account, session))
	require.True(t, clickhouse.HasCode(touch(t.Context(), account, session, nil), clickhouse.CodeSessionNotFound))
	require.NoError(t, Close(t.Context(), account, session))
	session.Node = "another node"
	require.ErrorContains(t, Close(t.Context(), account, session), "now reaches the node")
}
