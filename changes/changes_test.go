package changes_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/worker"

	"github.com/tablelock/tablelock/activities"
	"github.com/tablelock/tablelock/changes"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/changetest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

var add = changes.Define("add", "etl", func(ctx context.Context, lease *activities.Lease, n int) error {
	return lease.ClickHouse().Exec(ctx, fmt.Sprintf("ALTER TABLE t UPDATE v = v + %d WHERE 1", n))
})

func TestFunctionRunsAsAChangeOfEachClass(t *testing.T) {
	t.Parallel()
	s := changetest.Start(t, nil)
	s.Worker(func(w worker.Worker) { add.Register(w) })
	ctx, temporal, both := changetest.Context(t), s.Env.Temporal, lockengine.SchemaChange("t", "u")

	c, err := add.Submit(ctx, temporal, changes.Request{Locks: both, Class: changes.TryOnce}, 1)
	require.NoError(t, err)
	assert.Equal(t, changes.Applied, c.Status)
	assert.Equal(t, 3, s.Sum())

	release := s.Hold("nightly", lockengine.Fact("u"))
	for class, want := range map[changes.Class]changes.Status{changes.TryOnce: changes.Busy, changes.NotQueueable: changes.Busy, changes.Queueable: changes.Offered} {
		c, err := add.Submit(ctx, temporal, changes.Request{ID: string(class), Locks: both, Class: class}, 10)
		require.ErrorIs(t, err, lockengine.Busy)
		assert.Equal(t, want, c.Status)
		assert.Contains(t, c.Reason.Message, "nightly")
	}
	c, err = changes.Accept(ctx, temporal, "queueable")
	require.NoError(t, err)
	assert.Equal(t, changes.Queued, c.Status)
	c, err = add.Submit(ctx, temporal, changes.Request{Locks: both, Queue: true}, 100)
	require.NoError(t, err)
	_, err = changes.Cancel(ctx, temporal, c.ID)
	require.NoError(t, err)
	_, err = changes.Wait(ctx, temporal, c.ID)
	require.ErrorIs(t, err, lockengine.Cancelled)

	release()
	c, err = changes.Wait(ctx, temporal, "queueable")
	require.NoError(t, err)
	assert.Equal(t, changes.Applied, c.Status)
	assert.Equal(t, 33, s.Sum())

	s.Record("function", schemachange.WorkflowPrefix+"queueable")
	commands, err := temporal.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{Query: "WorkflowType = '" + schemachange.CommandWorkflow + "'"})
	require.NoError(t, err)
	for _, command := range commands.GetExecutions() {
		s.Record("command", command.GetExecution().GetWorkflowId())
	}
}

func TestFunctionRunsAtMostOnceAndOnlyWithTheRights(t *testing.T) {
	t.Parallel()
	s := changetest.Start(t, nil)
	var calls atomic.Int32
	bad := changes.Define("bad", "etl", func(_ context.Context, _ *activities.Lease, panics bool) error {
		if calls.Add(1); panics {
			panic("no good")
		}
		return errors.New("no good")
	})
	s.Worker(func(w worker.Worker) { bad.Register(w) })
	ctx, temporal, locks := changetest.Context(t), s.Env.Temporal, lockengine.SchemaChange("t")
	for _, panics := range []bool{false, true, true} {
		c, err := bad.Submit(ctx, temporal, changes.Request{ID: fmt.Sprint(panics), Locks: locks}, panics)
		require.ErrorContains(t, err, "no good")
		assert.Equal(t, changes.Failed, c.Status)
		s.AwaitFree()
	}
	_, err := bad.Submit(ctx, temporal, changes.Request{Locks: lockengine.Fact("t")}, false)
	require.ErrorIs(t, err, lockengine.Invalid)

	editor := s.Person("editor@example.com", access.EditWarehouse)
	release := s.Hold("nightly", lockengine.Fact("t"))
	c, err := bad.Submit(ctx, temporal, changes.Request{Locks: locks, Person: editor.Email, Queue: true}, false)
	require.NoError(t, err)
	_, err = s.Service.Directory.SetRoles(ctx, s.Admin, editor.Email, nil)
	require.NoError(t, err)
	release()
	_, err = changes.Wait(ctx, temporal, c.ID)
	require.ErrorIs(t, err, lockengine.Forbidden)
	assert.EqualValues(t, 2, calls.Load())
}

func TestAProgramWithItsOwnDataConverter(t *testing.T) {
	t.Parallel()
	s := changetest.Start(t, nil)
	derive := func(from client.Client, c converter.DataConverter) client.Client {
		derived, err := client.NewClientFromExisting(from, client.Options{Namespace: s.Env.TemporalNamespace, DataConverter: c})
		require.NoError(t, err)
		t.Cleanup(derived.Close)
		return derived
	}
	zlib := converter.NewZlibCodec(converter.ZlibCodecOptions{AlwaysEncode: true})
	own := derive(s.Env.Temporal, converter.NewCodecDataConverter(converter.GetDefaultDataConverter(), zlib))
	s.Env.Temporal = own
	s.Worker(func(w worker.Worker) { add.Register(w) })
	ctx, request := changetest.Context(t), changes.Request{Locks: lockengine.SchemaChange("t")}

	_, err := add.Submit(ctx, own, request, 10)
	require.ErrorIs(t, err, lockengine.Invalid)
	require.ErrorContains(t, err, "NewClientFromExisting")
	_, err = add.Submit(ctx, derive(own, nil), request, 1)
	require.NoError(t, err)
	assert.Equal(t, 3, s.Sum())
}

func TestFunctionWithoutAWorkerFails(t *testing.T) {
	t.Parallel()
	s := changetest.Start(t, func(c *config.Config) { c.Timing.StaleAfter = 3 * time.Second })
	c, err := add.Submit(changetest.Context(t), s.Env.Temporal, changes.Request{Locks: lockengine.SchemaChange("t")}, 1)
	require.ErrorContains(t, err, "no worker on the task queue etl")
	assert.Equal(t, changes.Failed, c.Status)
}

func TestRecordedHistoriesReplay(t *testing.T) {
	t.Parallel()
	replayer := worker.NewWorkflowReplayer()
	schemachange.RegisterWorkflows(replayer)
	changetest.Replay(t, replayer, "function", "command")
}

func TestImportLinksNoServer(t *testing.T) {
	t.Parallel()
	linked, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.Contains(t, string(linked), "tablelock/internal/schemachange\n")
	assert.NotRegexp(t, `tablelock/(api|internal/(cli|dev|server))\b`, string(linked))
}

func TestAFunctionWorksInTheDatabaseThatWasLocked(t *testing.T) {
	t.Parallel()
	s, other := changetest.Start(t, nil), teststack.NewClickHouse(t)
	changetest.Tables(t, other)
	ctx, temporal, request := changetest.Context(t), s.Env.Temporal, changes.Request{Locks: lockengine.SchemaChange("t"), Queue: true}
	servers := s.Env.Database
	s.Env.ClickHouseURL = other.ClickHouseURL
	s.Worker(func(w worker.Worker) { add.Register(w) })
	queue := func(r changes.Request) error {
		release := s.Hold("nightly", lockengine.Fact(servers+".t", other.Database+".t"))
		c, err := add.Submit(ctx, temporal, r, 1)
		require.NoError(t, err)
		require.Equal(t, changes.Queued, c.Status)
		release()
		_, err = changes.Wait(ctx, temporal, c.ID)
		return err
	}

	require.ErrorContains(t, queue(request), "set Request.Database", "the server kept its place on a table that its worker would not change")
	request.Database = servers
	require.NoError(t, queue(request))
	assert.Equal(t, 3, s.Sum())
	assert.Zero(t, other.Count(t, "SELECT sum(v) FROM t"))
}
