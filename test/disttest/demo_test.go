package disttest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/demo"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func assertEmpty(t *testing.T, dir string) {
	t.Helper()
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestTheInstalledCommandRunsTheDemo(t *testing.T) {
	temp := openDir(t, 0o755)
	// The demo's data is throwaway, so it must never go to services that the shell names.
	cmd := tablelock(t, []string{"TMPDIR=" + temp, "DATABASE_URL=unusable", "CLICKHOUSE_URL=unusable", "TEMPORAL_NAMESPACE=absent"}, "demo", "--json")
	var report demo.Report
	require.NoError(t, json.Unmarshal([]byte(output(t, cmd)), &report))
	assert.True(t, report.OK)

	type wait struct {
		job, blocker string
		reason       lockengine.ReasonCode
	}
	want := []struct {
		unlocked demo.Outcome
		wait     wait
	}{
		{demo.Outcome{Expected: 5600, Rows: 800, Lost: 4800}, wait{"append", "rebuild", lockengine.HeldByChange}},
		{demo.Outcome{Expected: 120_000, Rows: 220_000, Doubled: 100_000}, wait{"crm-by-hand", "crm-nightly", lockengine.HeldByStep}},
		{demo.Outcome{Expected: 375_000, Rows: 1_000_000, Undeleted: 625_000}, wait{"publish", "clean", lockengine.Releasing}},
		{unlocked: demo.Outcome{Expected: 400, Rows: 800, Doubled: 400}},
		{demo.Outcome{Expected: 5600, Rows: 800, Lost: 4800}, wait{"stream", "rebuild", lockengine.HeldByChange}},
	}
	require.Len(t, report.Collisions, len(want))
	for i, c := range report.Collisions {
		var waits []wait
		for _, a := range c.Locked.Timeline {
			if a.WaitedFor != "" {
				waits = append(waits, wait{a.Job, a.WaitedFor, a.Reason})
			}
		}
		// On a slow machine, the killed worker's lock can be taken over before the retry asks for it.
		if c.Name == "killed-client" {
			assert.True(t, c.Locked.Timeline[0].Killed)
		} else {
			assert.Equal(t, []wait{want[i].wait}, waits, c.Name)
		}
		c.Unlocked.Timeline, c.Locked.Timeline = nil, nil
		assert.Equal(t, want[i].unlocked, c.Unlocked, c.Name)
		assert.Equal(t, demo.Outcome{Expected: c.Unlocked.Expected, Rows: c.Unlocked.Expected}, c.Locked, c.Name)
	}
	damage, scanned := map[string]uint64{}, map[string]uint64{}
	for _, c := range report.Collisions {
		damage[strings.ReplaceAll(c.Name, "-", "_")+"_without_locks"] = c.Unlocked.Lost + c.Unlocked.Doubled + c.Unlocked.Undeleted
	}
	for _, c := range report.Scan {
		database, _, _ := strings.Cut(c.Table, ".")
		scanned[database] += c.Rows
	}
	assert.Equal(t, damage, scanned, "the scan counts each unlocked run's damage, and finds none in a locked run")
	assertEmpty(t, cmd.Dir)
	assertEmpty(t, temp)
}

func TestAKilledDemoLeavesNothing(t *testing.T) {
	temp := openDir(t, 0o755)
	p := background(t, tablelock(t, []string{"TMPDIR=" + temp}, "demo"))
	p.await(t, "Running five collisions")
	folders, err := filepath.Glob(filepath.Join(temp, "tablelock-*"))
	require.NoError(t, err)
	require.Len(t, folders, 1)
	p.end(t, syscall.SIGKILL)
	assertEmpty(t, temp)
}

func TestVersion(t *testing.T) {
	var got struct{ Version, Platform string }
	require.NoError(t, json.Unmarshal([]byte(output(t, command(t, nil, teststack.Binary(t), "version", "--json"))), &got))
	assert.Regexp(t, `^(devel|v\d+\..*)$`, got.Version)
	assert.Equal(t, runtime.GOOS+"/"+runtime.GOARCH, got.Platform)
}

func TestCompletion(t *testing.T) {
	assert.Contains(t, output(t, tablelock(t, nil, "completion", "zsh")), "#compdef tablelock")
	assert.Contains(t, output(t, tablelock(t, nil, "__complete", "change", "su")), "submit\t")
	for _, args := range [][]string{{"completion"}, {"completion", "bsah"}} {
		cmd := tablelock(t, nil, args...)
		out, _ := cmd.Output()
		assert.Equal(t, 2, cmd.ProcessState.ExitCode())
		assert.Empty(t, out)
	}
}
