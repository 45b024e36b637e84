// Package typescript_test runs the TypeScript example beside a Go workflow.
package typescript_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	sdkworker "go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
	"github.com/tablelock/tablelock/worker"
	"github.com/tablelock/tablelock/workflows"
)

func TestMain(m *testing.M) { teststack.Main(m) }

// startTypeScript runs a copy of the example, on the packages that its package.json pins.
func startTypeScript(t *testing.T, env *teststack.Env) {
	t.Helper()
	data, err := os.ReadFile("package.json")
	require.NoError(t, err)
	var manifest struct{ Dependencies map[string]string }
	require.NoError(t, json.Unmarshal(data, &manifest))
	var packages []string
	for name, version := range manifest.Dependencies {
		packages = append(packages, name+"@"+version)
	}
	slices.Sort(packages)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(dir, "src"), os.DirFS("src")))
	require.NoError(t, os.Symlink(filepath.Join(teststack.NPM(t, "typescript-example", packages...), "node_modules"), filepath.Join(dir, "node_modules")))

	var output bytes.Buffer
	node := exec.CommandContext(t.Context(), "node", "--require", "tsx/cjs", "src/worker.ts")
	node.Dir, node.Env, node.Stdout, node.Stderr = dir, append(os.Environ(), env.Vars()...), &output, &output
	require.NoError(t, node.Start())
	t.Cleanup(func() {
		if _ = node.Wait(); t.Failed() {
			t.Log(output.String())
		}
	})
}

func holdUntilTold(ctx workflow.Context, table string) error {
	return workflows.Hold(ctx, lockengine.Fact(table), func(ctx workflow.Context) error {
		workflow.GetSignalChannel(ctx, "done").Receive(ctx, nil)
		return nil
	})
}

func startGo(t *testing.T, env *teststack.Env) {
	t.Helper()
	options := client.Options{HostPort: env.TemporalAddress, Namespace: env.TemporalNamespace}
	plugin, err := worker.NewPlugin(t.Context(), worker.Config{DatabaseURL: env.DatabaseURL, ClickHouseURL: env.ClickHouseURL, Temporal: &options})
	require.NoError(t, err)
	t.Cleanup(plugin.Close)
	w := sdkworker.New(env.Temporal, "go", sdkworker.Options{Plugins: []sdkworker.Plugin{plugin}})
	w.RegisterWorkflow(holdUntilTold)
	require.NoError(t, w.Start())
	t.Cleanup(w.Stop)
}

func TestTypeScriptAndGoWorkflowsTakeTurns(t *testing.T) {
	s := servertest.Start(t, servertest.Config())
	env, api, ctx := s.Env, s.Client(t, s.AdminToken), t.Context()
	table := env.Database + ".t"
	env.Exec(t, "CREATE TABLE t (n UInt64) ENGINE = MergeTree ORDER BY n")
	startTypeScript(t, env)
	startGo(t, env)

	inGo := func(id string) client.WorkflowRun {
		run, err := env.Temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: id, TaskQueue: "go"}, holdUntilTold, table)
		require.NoError(t, err)
		return run
	}
	inTypeScript := func(id, sql string) client.WorkflowRun {
		run, err := env.Temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: id, TaskQueue: "typescript-example"}, "load", table, []string{sql})
		require.NoError(t, err)
		return run
	}
	line := func(holder string, waiters ...string) (lease string) {
		teststack.Eventually(t, holder+" holds, and the rest wait", func() bool {
			resp, err := api.ListLocksWithResponse(ctx, &rest.ListLocksParams{})
			require.NoError(t, err)
			list := resp.JSON200
			if len(list.Holders) != 1 || list.Holders[0].Job != holder {
				return false
			}
			lease = list.Holders[0].ID
			return slices.EqualFunc(list.Waiters, waiters, func(w rest.Waiter, job string) bool { return w.Job == job && w.Position > 0 })
		})
		return lease
	}
	finish := func(run client.WorkflowRun) {
		require.NoError(t, env.Temporal.SignalWorkflow(ctx, run.GetID(), "", "done", nil))
		require.NoError(t, run.Get(ctx, nil))
	}
	rows := func() uint64 { return env.Count(t, "SELECT count() FROM t") }

	first := inGo("go-1")
	line("go-1")
	second := inTypeScript("ts-1", "INSERT INTO t VALUES (1)")
	line("go-1", "ts-1")
	third := inGo("go-2")
	line("go-1", "ts-1", "go-2")
	assert.Zero(t, rows())
	finish(first)
	line("go-2")
	assert.EqualValues(t, 1, rows())
	require.NoError(t, second.Get(ctx, nil))

	// An abort finds the TypeScript holder's statement by its tag, and the Go waiter follows.
	endless := inTypeScript("ts-2", "SELECT sum(sleepEachRow(0.1)) FROM numbers(100000) SETTINGS max_block_size = 1")
	line("go-2", "ts-2")
	finish(third)
	last := inGo("go-3")
	lease := line("ts-2", "go-3")
	statements := func() uint64 {
		return env.Count(t, "SELECT count() FROM system.processes WHERE Settings['log_comment'] = ?", "tablelock-"+lease)
	}
	teststack.Eventually(t, "the statement runs", func() bool { return statements() == 1 })
	_, err := api.AbortHolderWithResponse(ctx, lease, rest.ActionRequest{Reason: "wrong day"})
	require.NoError(t, err)
	line("go-3")
	assert.Zero(t, statements())
	require.Error(t, endless.Get(ctx, nil))
	finish(last)
}
