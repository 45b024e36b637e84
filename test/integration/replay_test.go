package integration

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/api/temporalproto"
	sdk "go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	le "github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/workflows"
)

var record = flag.String("record", "", "save this version's histories under testdata/histories/`NAME`")

func replay(t *testing.T, path, id string) {
	t.Helper()
	replayer, err := sdk.NewWorkflowReplayerWithOptions(sdk.WorkflowReplayerOptions{DisableDeadlockDetection: true})
	require.NoError(t, err)
	replayer.RegisterWorkflowWithOptions(workflows.TableLock, workflow.RegisterOptions{Name: contract.LockWorkflow})
	replayer.RegisterWorkflow(Load)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	var events history.History
	require.NoError(t, temporalproto.CustomJSONUnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, &events))
	if id == "" {
		id = events.GetEvents()[0].GetWorkflowExecutionStartedEventAttributes().GetWorkflowId()
	}
	require.NoError(t, replayer.ReplayWorkflowHistoryWithOptions(devstack.QuietLogger(), &events,
		sdk.ReplayWorkflowHistoryOptions{OriginalExecution: workflow.Execution{ID: id}}), path)
}

// Histories are never deleted or recorded again: each folder is what a released version left running.
func TestRecordedHistoriesReplay(t *testing.T) {
	paths, err := filepath.Glob("testdata/histories/*/*.json")
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(paths), 5)
	for _, path := range paths {
		replay(t, path, "")
	}
}

// TestTodaysHistoriesReplay takes both workflows down each of their paths. With -record it keeps the histories.
func TestTodaysHistoriesReplay(t *testing.T) {
	r := newRig(t)
	dir := t.TempDir()
	if *record != "" {
		dir = filepath.Join("testdata", "histories", *record)
		require.NoError(t, os.Mkdir(dir, 0o750))
	}
	save := func(name, id, run string) {
		var all history.History
		for events := r.Temporal.GetWorkflowHistory(t.Context(), id, run, false, 0); events.HasNext(); {
			event, err := events.Next()
			require.NoError(t, err)
			all.Events = append(all.Events, event)
		}
		data, err := temporalproto.CustomJSONMarshalOptions{}.Marshal(&all)
		require.NoError(t, err)
		host, err := os.Hostname()
		require.NoError(t, err)
		path := filepath.Join(dir, name+".json")
		require.NoError(t, os.WriteFile(path, bytes.ReplaceAll(data, []byte("@"+host+"@"), []byte("@host@")), 0o600))
		replay(t, path, id)
	}
	e := r.etl(sdk.Options{})
	entered, results := e.blocks("step")
	p := plan{Request: le.Fact("t"), InWorkflow: true, Steps: []string{"step"}}

	owner := r.hold("owner", le.Dimension("t", "CRM"))
	done := e.run("done", p)
	done.waiter()
	owner.nest(le.Dimension("t", "ERP")).finish()
	cancelled := e.run("cancelled", p)
	cancelled.waiter()
	require.NoError(t, r.Temporal.CancelWorkflow(t.Context(), "cancelled", ""))
	require.Error(t, cancelled.end())
	requireCode(t, le.Busy, e.run("busy", plan{Request: le.Fact("t").TryOnce(), InWorkflow: true}).end())
	require.NoError(t, r.Temporal.SignalWorkflow(t.Context(), r.lockWorkflow(), "", contract.BatchSignal, contract.Batch{Ops: []le.Op{{Seq: 1000}}}))
	owner.finish()
	receive(t, entered, "the step")
	results <- nil
	require.NoError(t, done.end())
	aborted := e.run("aborted", p)
	receive(t, entered, "the step")
	r.abort(r.list().Holders[0].ID, admin.Released)
	requireCode(t, le.Aborted, aborted.end())
	r.idle()

	first := r.lockRun()
	r.rollOver()
	save("lock", r.lockWorkflow(), first)
	for _, id := range []string{"done", "cancelled", "busy", "aborted"} {
		save("hold-"+id, id, "")
	}
}
