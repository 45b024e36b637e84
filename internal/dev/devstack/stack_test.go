package devstack

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/lockengine"
)

func empty(dir string) Options {
	return Options{Dir: dir, NoTemporal: true, NoPostgres: true, NoClickHouse: true}
}

func TestAFolderThatCannotBeReadIsLeftAlone(t *testing.T) {
	for content, want := range map[string]string{
		`{"format": 2, "ports": []}`: "has format 2, and this tablelock reads format 1",
		`{"format": 1, "postg`:       "is damaged",
		`{"name": "something else"}`: "is not tablelock's",
	} {
		path := filepath.Join(t.TempDir(), stateFile)
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := Start(t.Context(), empty(filepath.Dir(path)))
		require.ErrorIs(t, err, lockengine.Invalid)
		require.ErrorContains(t, err, want)
		after, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, content, string(after))
	}
}

func TestAFolderHoldsOneStackAtATime(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first, err := Start(t.Context(), empty(dir))
	require.NoError(t, err)
	_, err = Start(t.Context(), empty(dir))
	require.ErrorContains(t, err, "another stack is running in "+dir)
	require.NoError(t, first.Close())
	second, err := Start(t.Context(), empty(dir))
	require.NoError(t, err)
	require.NoError(t, second.Close())
}

func TestAThrowawayFolderGoes(t *testing.T) {
	s, err := Start(t.Context(), empty(""))
	require.NoError(t, err)
	require.DirExists(t, s.Dir())
	require.NoError(t, s.Close())
	assert.NoDirExists(t, s.Dir())
}

func TestAPortInUseIsPassedOver(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", address(0))
	require.NoError(t, err)
	defer taken.Close()
	opts := empty("")
	opts.StandardPorts = true
	s, err := Start(t.Context(), opts)
	require.NoError(t, err)
	defer s.Close()

	standard := taken.Addr().(*net.TCPAddr).Port
	first, err := s.port("a", standard)
	require.NoError(t, err)
	assert.NotEqual(t, standard, first)
	second, err := s.port("b", first)
	require.NoError(t, err)
	assert.NotEqual(t, first, second, "a reserved port is not free, though nothing listens on it yet")
}

// As root, PostgreSQL runs as a user who cannot enter the private parent folder.
func TestDataSurvivesInAPrivateFolderWithAnAwkwardName(t *testing.T) {
	t.Parallel()
	parent := t.TempDir()
	require.NoError(t, os.Chmod(parent, 0o700))
	opts := Options{Dir: filepath.Join(parent, "it's <dätä> & more"), NoTemporal: true}
	var before Addresses
	for _, sql := range []string{"CREATE TABLE kept (k int)", "SELECT k FROM kept"} {
		s, err := Start(t.Context(), opts)
		require.NoError(t, err)
		conn, err := pgx.Connect(t.Context(), s.DatabaseURL)
		require.NoError(t, err)
		_, err = conn.Exec(t.Context(), sql)
		require.NoError(t, err)
		require.NoError(t, conn.Close(t.Context()))
		if before.DatabaseURL != "" {
			assert.Equal(t, before, s.Addresses)
		}
		before = s.Addresses

		_, err = pgx.Connect(t.Context(), strings.Replace(s.DatabaseURL, s.folder.PostgresPassword, "wrong", 1))
		require.ErrorContains(t, err, "password authentication failed")
		require.NoError(t, s.Close())
	}
}

func TestAServiceThatDiesIsReported(t *testing.T) {
	t.Parallel()
	s, err := Start(t.Context(), Options{NoTemporal: true, NoPostgres: true})
	require.NoError(t, err)
	defer s.Close()
	require.NoError(t, s.ClickHouse[0].running.signal(syscall.SIGKILL))
	require.ErrorContains(t, <-s.Died(), "ClickHouse stopped by itself")
}

// clickhouse-connect reads whatever follows the port as a database, even a lone slash.
func TestClickHousesAddressEndsAtItsPort(t *testing.T) {
	t.Parallel()
	opts := empty("")
	opts.NoClickHouse = false
	s, err := Start(t.Context(), opts)
	require.NoError(t, err)
	defer s.Close()
	assert.Regexp(t, `:\d+$`, s.ClickHouseNodes[0].URL)
}
