package clickhouse

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/lockengine"
)

func TestAddressesAreReadInEachUsualForm(t *testing.T) {
	for _, address := range []string{
		"http://etl:p%40ss@ch:8123/dwh?max_threads=2",
		"http://ch:8123/?user=etl&password=p%40ss&database=dwh&max_threads=2",
		"http://ch:8123/dwh/?username=etl&password=p%40ss&max_threads=2",
	} {
		a, err := ParseAccount(address)
		require.NoError(t, err)
		assert.Equal(t, []string{"http://etl@ch:8123", "p@ss", "dwh", "max_threads=2"}, []string{a.String(), a.password, a.Database(), a.Settings.Encode()})
	}
}

func TestABadAddressIsRefusedWithoutItsPassword(t *testing.T) {
	for _, address := range []string{"clickhouse://etl:secret@ch:9000", "etl:secret@ch:8123", "http://etl:secret%@ch", "https://etl:secret@ch?ca_file=missing.pem"} {
		_, err := ParseAccount(address)
		require.ErrorIs(t, err, lockengine.Invalid, address)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestTLSTrustsOnlyTheNamedAuthority(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, _, _ := r.BasicAuth()
		fmt.Fprintf(w, `{"node": "n", "user": %q}`, user)
	}))
	defer server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))

	a, err := ParseAccount(server.URL + "?user=etl&ca_file=" + url.QueryEscape(authority))
	require.NoError(t, err)
	login, err := a.Identify(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "etl", login.User)

	a, err = ParseAccount(server.URL)
	require.NoError(t, err)
	_, err = a.Identify(t.Context())
	require.ErrorContains(t, err, "certificate")
}

func TestTargetsAreReadFromClickHousesSpelling(t *testing.T) {
	for want, f := range map[string]inspect.TableFacts{
		"dwh.daily":        {Engine: "MaterializedView", Definition: "CREATE MATERIALIZED VIEW db.v TO dwh.daily (`k` UInt8) AS SELECT 1"},
		"`a b`.`c\\`d`":    {Engine: "MaterializedView", Definition: "CREATE MATERIALIZED VIEW db.`v TO x.y` TO `a b`.`c\\`d` AS SELECT 1"},
		"dwh.hourly":       {Engine: "MaterializedView", Definition: "CREATE MATERIALIZED VIEW db.v REFRESH EVERY 1 HOUR APPEND TO dwh.hourly (`k` UInt8) AS SELECT 1"},
		"db.`.inner_id.1`": {Engine: "MaterializedView", UUID: "1", Definition: "CREATE MATERIALIZED VIEW db.v (`k` UInt8) ENGINE = Memory AS SELECT ' TO x.y'"},
		"dwh.`o'brien`":    {Engine: "Distributed", EngineFull: `Distributed('{cluster}', 'dwh', 'o\'brien', rand())`},
		"db.local":         {Engine: "Distributed", EngineFull: `Distributed(main, '', local)`},
	} {
		f.Database = "db"
		behind, _, err := f.Behind(t.Context(), nil)
		require.NoError(t, err)
		require.Len(t, behind, 1, want)
		assert.Equal(t, want, behind[0].String())
	}
	behind, _, err := inspect.TableFacts{Engine: "Buffer", EngineFull: "Buffer('', '', 1, 10, 100, 1, 100, 1, 100)"}.Behind(t.Context(), nil)
	require.NoError(t, err)
	assert.Empty(t, behind)
}
