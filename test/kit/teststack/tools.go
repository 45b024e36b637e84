package teststack

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/devstack"
)

// BinaryVar names a tablelock binary that is already built from this source.
const BinaryVar = "TABLELOCK_TEST_BINARY"

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv(BinaryVar); path != "" {
		return path, nil
	}
	dir, err := os.MkdirTemp("", "tablelock-binary-")
	if err != nil {
		return "", err
	}
	atExit(func() error { return os.RemoveAll(dir) })
	path := filepath.Join(dir, "tablelock")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "github.com/tablelock/tablelock/cmd/tablelock")
	build.Dir = packageDir
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	// Some tests run it as another user.
	return path, os.Chmod(dir, 0o755)
})

// packageDir is inside the module, wherever a test changes directory to later.
var packageDir, _ = os.Getwd()

// Binary returns the path of the tablelock command, built once per test binary.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	require.NoError(t, err)
	return path
}

// CondaEnv returns a cached conda environment with these conda-forge packages.
// Pin them, as in "python=3.12.8". Its programs are in bin.
func CondaEnv(t testing.TB, name string, specs ...string) string {
	t.Helper()
	dir, err := devstack.CondaEnv(t.Context(), t.Output(), name, specs...)
	require.NoError(t, err)
	return dir
}

// NPM returns a cached folder whose node_modules has these packages. Pin them,
// as in "left-pad@1.3.0". Their install scripts are not run.
func NPM(t testing.TB, name string, packages ...string) string {
	t.Helper()
	dir, err := devstack.NPM(t.Context(), t.Output(), name, packages...)
	require.NoError(t, err)
	return dir
}
