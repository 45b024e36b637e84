package devstack

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/task"
)

// onlyOnPath makes these shell scripts the only programs that can be found.
func onlyOnPath(t *testing.T, scripts map[string]string) {
	t.Helper()
	bin := t.TempDir()
	for name, body := range scripts {
		require.NoError(t, os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\n"+body+"\n"), 0o755))
	}
	t.Setenv("PATH", bin)
	t.Setenv(CacheVar, t.TempDir())
	t.Setenv(PinnedVar, "")
}

// signalWriter closes its channel when it is told that an install is being waited for.
type signalWriter chan struct{}

func (w signalWriter) Write(p []byte) (int, error) {
	if strings.HasPrefix(string(p), "Waiting") {
		close(w)
	}
	return len(p), nil
}

func TestASecondInstallWaitsForTheFirst(t *testing.T) {
	t.Setenv(CacheVar, t.TempDir())
	var fills atomic.Int32
	waiting := make(signalWriter)
	var wg sync.WaitGroup
	for range 2 {
		wg.Go(func() {
			dir, err := install(t.Context(), waiting, "tool", func(in installation) error {
				fills.Add(1)
				<-waiting
				return os.MkdirAll(filepath.Join(in.dir, "bin"), 0o755)
			})
			assert.NoError(t, err)
			assert.DirExists(t, filepath.Join(dir, "bin"))
		})
	}
	wg.Wait()
	assert.EqualValues(t, 1, fills.Load())
}

func TestAnUnfinishedInstallStartsAfresh(t *testing.T) {
	cache := t.TempDir()
	t.Setenv(CacheVar, cache)
	require.NoError(t, os.MkdirAll(filepath.Join(cache, "tool", "half"), 0o755))
	_, err := install(t.Context(), io.Discard, "tool", func(installation) error { return errors.New("no network") })
	require.ErrorContains(t, err, "cannot install tool: no network")
	dir, err := install(t.Context(), io.Discard, "tool", func(in installation) error { return os.Mkdir(in.dir, 0o755) })
	require.NoError(t, err)
	assert.NoDirExists(t, filepath.Join(dir, "half"))
}

func TestAnArchiveWithAnotherHashIsRefused(t *testing.T) {
	onlyOnPath(t, map[string]string{"npm": `echo other > "$5/engine.tgz"`})
	pkg := enginePackages["linux/amd64"]
	_, err := pkg.install(t.Context(), io.Discard)
	require.ErrorContains(t, err, "the archive is not the pinned one")
	assert.NoDirExists(t, filepath.Join(os.Getenv(CacheVar), "clickhouse-"+engineVersion))
}

func TestMissingToolsNameTheirFix(t *testing.T) {
	onlyOnPath(t, map[string]string{"apt-get": ""})
	t.Setenv(PinnedVar, "1")
	_, err := Start(t.Context(), Options{NoTemporal: true})
	require.Error(t, err)
	assert.Regexp(t, `PostgreSQL: .*none of micromamba, mamba and conda is on PATH; to fix that, run: (sudo )?(apt-get install -y|brew install) postgresql`, err.Error())
	assert.Regexp(t, `ClickHouse: .*npm is not on PATH; to fix that, run: (sudo )?(apt-get install -y npm|brew install node)`, err.Error())
}

func TestAFailedInstallerIsQuoted(t *testing.T) {
	onlyOnPath(t, map[string]string{"micromamba": "echo nothing provides it >&2; exit 1"})
	_, err := Start(t.Context(), Options{NoPostgres: true, NoClickHouse: true})
	require.ErrorContains(t, err, "nothing provides it")
	require.ErrorContains(t, err, "to fix that, run: go install")
}

func TestAnInstalledProgramIsUsedOnlyIfNewEnough(t *testing.T) {
	s := &Stack{opts: Options{Progress: io.Discard}}
	onlyOnPath(t, map[string]string{"temporal": "echo temporal version 1.12.0", "micromamba": "exit 1"})
	path, err := s.findTemporal(t.Context())
	require.NoError(t, err)
	assert.Equal(t, firstOnPath("temporal"), path)

	onlyOnPath(t, map[string]string{"temporal": "echo temporal version 0.13.0", "micromamba": "exit 1"})
	_, err = s.findTemporal(t.Context())
	require.ErrorContains(t, err, "cannot install temporal-"+temporalVersion)
}

func TestCancellingEndsTheInstaller(t *testing.T) {
	onlyOnPath(t, map[string]string{"micromamba": `: > "$TABLELOCK_CACHE_DIR/started"; /bin/sleep 600`})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		for !exists(filepath.Join(os.Getenv(CacheVar), "started")) && task.Sleep(ctx, pollEvery) {
		}
	}()
	_, err := CondaEnv(ctx, io.Discard, "tool", "tool=1")
	require.ErrorIs(t, err, context.Canceled)
}
