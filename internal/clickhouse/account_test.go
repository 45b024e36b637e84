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
