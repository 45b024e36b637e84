package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/sdk/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"
	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	le "github.com/tablelock/tablelock/lockengine"
)

// lockWorkflow is the id of the lock workflow of the table t.
func (r *rig) lockWorkflow() string { return "tablelock/table/" + r.Database + ".t" }

func (r *rig) describeLock() *workflowservice.DescribeWorkflowExecutionResponse {
	r.t.Helper()
	described, err := r.Temporal.DescribeWorkflow(r.t.Context(), r.lockWorkflow(), "")
	require.NoError(r.t, err)
	return described.RawResponse
}

func (r *rig) lockRun() string {
	return r.describeLock().GetWorkflowExecutionInfo().GetExecution().GetRunId()
}

func (r *rig) rollOver() {
	r.t.Helper()
	before := r.lockRun()
	require.NoError(r.t, r.Temporal.SignalWorkflow(r.t.Context(), r.lockWorkflow(), "", contract.RolloverSignal, nil))
	r.eventually("a new run", func() bool { return r.lockRun() != before })
}

// queue is a holder with two waiters behind it, to be checked after some upset.
type queue struct {
	r    *rig
	jobs []*job
}

func (r *rig) queue() queue {
	r.t.Helper()
	l := queue{r: r, jobs: []*job{r.hold("first", le.Fact("t")), r.start("second", le.Fact("t")), r.start("third", le.Fact("t"))}}
	r.decided()
	return l
}

// requireIntact adds a newcomer, and requires that all four hold alone, in order, with rising tokens.
func (l queue) requireIntact() {
	l.r.t.Helper()
	jobs := slices.Concat(l.jobs, []*job{l.r.start("newcomer", le.Fact("t"))})
	for i, j := range jobs {
		require.Equal(l.r.t, jobs[0].token()+uint64(i), j.token())
		l.r.decided()
		holders := l.r.list().Holders
		require.Len(l.r.t, holders, 1)
		require.Equal(l.r.t, j.id, holders[0].ID)
		j.finish()
	}
	l.r.idle()
}

func TestTheLineSurvivesWhatHappensToItsWorkflow(t *testing.T) {
	t.Parallel()
	for name, upset := range map[string]func(*rig){
		"continue as new": (*rig).rollOver,
		"terminate": func(r *rig) {
			require.NoError(r.t, r.Temporal.TerminateWorkflow(r.t.Context(), r.lockWorkflow(), "", "test"))
		},
		"cancel":                func(r *rig) { require.NoError(r.t, r.Temporal.CancelWorkflow(r.t.Context(), r.lockWorkflow(), "")) },
		"reset to the start":    func(r *rig) { r.reset(0) },
		"reset to an old grant": func(r *rig) { r.reset(1) },
		"restart the lock worker": func(r *rig) {
			r.stopServer()
			r.startServer()
		},
		"two servers": func(r *rig) { r.startServer() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.start("earlier", le.Fact("t")).finish()
			queue := r.queue()
			upset(r)
			queue.requireIntact()
		})
	}
}

// reset returns the lock workflow to its nth workflow task, and has the signals since applied again.
func (r *rig) reset(n int) {
	r.t.Helper()
	var tasks []int64
	for events := r.Temporal.GetWorkflowHistory(r.t.Context(), r.lockWorkflow(), "", false, 0); events.HasNext(); {
		event, err := events.Next()
		require.NoError(r.t, err)
		if event.GetEventType() == enums.EVENT_TYPE_WORKFLOW_TASK_COMPLETED {
			tasks = append(tasks, event.GetEventId())
		}
	}
	_, err := r.Temporal.ResetWorkflowExecution(r.t.Context(), &workflowservice.ResetWorkflowExecutionRequest{
		Namespace: r.TemporalNamespace, WorkflowExecution: &common.WorkflowExecution{WorkflowId: r.lockWorkflow()}, WorkflowTaskFinishEventId: tasks[n], Reason: "test",
	})
	require.NoError(r.t, err)
}

func TestNoSignalCanWedgeOrFoolALockWorkflow(t *testing.T) {
	r := newRig(t)
	queue := r.queue()
	loaded, err := r.client.DB.Load(t.Context(), le.QueueKey("table/"+r.Database+".t"))
	require.NoError(t, err)
	next := loaded.Line.Version + 1
	raw := func(encoding, data string) converter.RawValue {
		return converter.NewRawValue(&common.Payload{Metadata: map[string][]byte{"encoding": []byte(encoding)}, Data: []byte(data)})
	}
	batch := func(ops ...le.Op) converter.RawValue {
		data, err := json.Marshal(contract.Batch{Ops: ops})
		require.NoError(t, err)
		return raw("json/plain", string(data))
	}
	for _, payload := range []converter.RawValue{
		raw("binary/null", ""), raw("binary/encrypted", "\x00\xff"), raw("json/plain", "{"), raw("json/plain", `"text"`), raw("json/plain", `{"ops":[null]}`),
		raw("json/plain", `{"ops":[{"seq":-1}]}`), batch(le.Op{Seq: next}), batch(le.Op{Seq: 1 << 63, Release: "x"}),
		batch(le.Op{Seq: next, Release: queue.jobs[0].id}),
		batch(le.Op{Seq: next, Acquire: &le.Entry{Lease: "ghost", Parts: []le.Part{{Mode: "?"}}}}),
		batch(le.Op{Seq: next, Move: &le.Move{Lease: queue.jobs[2].id, Past: []string{queue.jobs[1].id}}}),
		batch(le.Op{Seq: next, Acquire: &le.Entry{Lease: "a\x00b"}}),
		batch(make([]le.Op, 100_000)...), raw("json/plain", `{"releasing":"`+queue.jobs[0].id+`"}`),
	} {
		for _, name := range []string{contract.ReleaseSignal, "no such signal"} {
			require.NoError(t, r.Temporal.SignalWorkflow(t.Context(), r.lockWorkflow(), "", name, payload))
		}
		// Each is handled alone, so that one cannot hide behind another's reload.
		r.eventually("the signal to be handled", func() bool { return r.describeLock().GetPendingWorkflowTask() == nil })
	}
	queue.requireIntact()
}

func TestSteadyTrafficThroughTenRollovers(t *testing.T) {
	r := newRig(t)
	r.start("first", le.Fact("t")).finish()
	type grant struct{ asked, token uint64 }
	var (
		mu      sync.Mutex
		grants  []grant
		clients errgroup.Group
		asking  sync.Mutex
	)
	stop, stopped := context.WithCancel(t.Context())
	for range 5 {
		clients.Go(func() error {
			for stop.Err() == nil {
				// One at a time, so that the order of asking is known.
				asking.Lock()
				l, err := r.client.Request(t.Context(), holder.Request{Request: le.Fact("t"), Remote: &holder.Remote{}})
				asking.Unlock()
				if err == nil {
					l, err = r.client.Await(t.Context(), l.ID, nil)
				}
				if err != nil {
					return err
				}
				mu.Lock()
				grants = append(grants, grant{uint64(l.Number), l.Tokens[l.Queues[0]]}) // It is positive.
				mu.Unlock()
				if _, err := r.client.Release(t.Context(), l.ID, "done", ""); err != nil {
					return err
				}
			}
			return nil
		})
	}
	count := func() int {
		mu.Lock()
		defer mu.Unlock()
		return len(grants)
	}
	for range 10 {
		before := count()
		r.eventually("traffic", func() bool { return count() > before+2 })
		r.rollOver()
	}
	stopped()
	require.NoError(t, clients.Wait())
	for i, g := range grants {
		require.Equal(t, grant{uint64(i) + 2, uint64(i) + 2}, g)
	}
	r.idle()
}

func TestALockWorkflowRollsOverByItselfEvenOnSignalsItDoesNotRead(t *testing.T) {
	r := newRig(t)
	queue := r.queue()
	first := r.lockRun()
	for sent := 0; r.lockRun() == first; sent += 50 {
		require.Less(t, sent, 5000)
		var err error
		for range 50 {
			err = errors.Join(err, r.Temporal.SignalWorkflow(t.Context(), r.lockWorkflow(), "", "noise", nil))
		}
		require.NoError(t, err)
	}
	queue.requireIntact()
}

func TestTheTemporalUIShowsHoldersAndWaitersAndHeartbeatsAddNoEvents(t *testing.T) {
	r := newRig(t)
	queue := r.queue()
	reason := queue.jobs[1].waits(le.HeldByStep)
	answer, err := r.Temporal.QueryWorkflow(t.Context(), r.lockWorkflow(), "", "__temporal_workflow_metadata")
	require.NoError(t, err)
	var metadata *sdk.WorkflowMetadata
	require.NoError(t, answer.Get(&metadata))
	assert.Contains(t, metadata.GetCurrentDetails(), "X by job first, step load, token 1: held since")
	assert.Contains(t, metadata.GetCurrentDetails(), fmt.Sprintf("1. X for job second, step load\n         held_by_step: %s\n", reason.Message))

	r.eventually("the workflow to rest", func() bool { return r.describeLock().GetPendingWorkflowTask() == nil })
	events := r.describeLock().GetWorkflowExecutionInfo().GetHistoryLength()
	for range 3 {
		last := r.lease(queue.jobs[0].id).HeartbeatAt
		r.eventually("a heartbeat", func() bool { return r.lease(queue.jobs[0].id).HeartbeatAt.After(last) })
	}
	assert.Equal(t, events, r.describeLock().GetWorkflowExecutionInfo().GetHistoryLength())
}
