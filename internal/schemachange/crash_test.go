package schemachange_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange"
	serverpkg "github.com/tablelock/tablelock/internal/server"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/changetest"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// doomedVariable makes the test binary a server, which a test then kills.
const doomedVariable = "TABLELOCK_TEST_DOOMED_SERVER"

func TestMain(m *testing.M) {
	if os.Getenv(doomedVariable) == "" {
		teststack.Main(m)
		return
	}
	cfg := servertest.Config()
	quickTakeover(&cfg)
	cfg.Listen = "127.0.0.1:0"
	if _, err := serverpkg.Start(context.Background(), serverpkg.Options{
		Config: cfg, DatabaseURL: os.Getenv("DATABASE_URL"), ClickHouseURL: os.Getenv("CLICKHOUSE_URL"),
		Temporal: client.Options{HostPort: os.Getenv("TEMPORAL_ADDRESS"), Namespace: os.Getenv("TEMPORAL_NAMESPACE")},
	}); err != nil {
		panic(err)
	}
	_, _ = io.Copy(io.Discard, os.Stdin) // It ends with the test, should that fail first.
}

func quickTakeover(c *config.Config) {
	c.Timing.StaleAfter, c.Timing.TakeoverAfter = 12*time.Second, 13*time.Second
}

// point is a moment in applying a change, told by the request that ClickHouse is about to get.
type point struct {
	// next is part of that request's body, and after is part of an earlier one's.
	next, after string
	// delivered lets ClickHouse have the request before the server is killed.
	delivered bool
}

// killAt runs a server in a process of its own, and kills it at a point.
func killAt(t *testing.T, env *teststack.Env, at point) {
	address, err := url.Parse(env.ClickHouseURL)
	require.NoError(t, err)
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: address.Scheme, Host: address.Host})
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	var armed atomic.Bool
	reached, killed := make(chan struct{}, 100), make(chan struct{})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		request := r.URL.RawQuery + " " + string(body)
		if !armed.Load() && at.after != "" || !strings.Contains(request, at.next) {
			armed.CompareAndSwap(false, at.after != "" && strings.Contains(request, at.after))
			forward.ServeHTTP(w, r)
			return
		}
		if at.delivered {
			forward.ServeHTTP(httptest.NewRecorder(), r)
		}
		reached <- struct{}{}
		<-killed
	}))
	defer proxy.Close()
	defer close(killed)

	self, err := os.Executable()
	require.NoError(t, err)
	doomed := exec.CommandContext(t.Context(), self)
	address.Host = proxy.Listener.Addr().String()
	doomed.Env = append(append(os.Environ(), env.Vars()...), doomedVariable+"=1", "CLICKHOUSE_URL="+address.String())
	doomed.Stderr = os.Stderr
	_, err = doomed.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, doomed.Start())
	select {
	case <-reached:
	case <-changetest.Context(t).Done():
		t.Error("the server never reached the point")
	}
	require.NoError(t, doomed.Process.Kill())
	require.Error(t, doomed.Wait())
}

func TestServerKilledAtEachPointNeverAppliesTwice(t *testing.T) {
	t.Parallel()
	// The cases mostly wait for a takeover, so they all run at once, whatever -parallel says.
	var cases sync.WaitGroup
	defer cases.Wait()
	for name, c := range map[string]struct {
		at      point
		status  change.Status
		applied int
	}{
		"granted":                 {point{next: "system.mutations"}, change.Applied, 1},
		"holding, not yet marked": {point{next: " SELECT 1", delivered: true}, change.Applied, 1},
		"marked, not yet sent":    {point{next: increment}, change.Failed, 0},
		"sent, not yet answered":  {point{next: increment, delivered: true}, change.Failed, 1},
		"awaiting its mutation":   {point{after: increment, next: "system.mutations"}, change.Failed, 1},
		"recorded, not released":  {point{after: increment, next: "close_session"}, change.Applied, 1},
	} {
		test := func(t *testing.T) {
			env := teststack.New(t)
			changetest.Tables(t, env)
			// The change is queued behind a mutation that nobody owns, which needs no process to stay in the way.
			first := wrap(t, changetest.StartOn(t, env, quickTakeover))
			env.Exec(t, "SYSTEM STOP MERGES t")
			env.Exec(t, "ALTER TABLE t UPDATE v = v WHERE 1")
			first.queue(first.Admin, "c", increment)
			require.NoError(t, first.Close())
			env.Exec(t, "SYSTEM START MERGES t")

			killAt(t, env, c.at)

			s := wrap(t, changetest.StartOn(t, env, quickTakeover))
			ended := s.reach("c", c.status)
			if c.status == change.Failed {
				assert.Equal(t, lockengine.Interrupted, ended.Error.Code)
				assert.Regexp(t, "died.*partly applied.*check", ended.Error.Message)
			}
			s.History(schemachange.WorkflowPrefix + "c")
			s.AwaitFree()
			assert.Equal(t, 3*c.applied, s.Sum())
		}
		cases.Go(func() { t.Run(name, test) })
	}
}

func TestResetWorkflowDoesNotSendAgain(t *testing.T) {
	s := start(t, nil)
	release := s.Hold("nightly", lockengine.Fact("t"))
	s.queue(s.Admin, "c", increment)
	release()
	const id = schemachange.WorkflowPrefix + "c"
	first := s.Env.Temporal.GetWorkflow(t.Context(), id, "").GetRunID()
	resets := 0
	for _, e := range s.History(id).GetEvents() {
		if e.GetEventType() != enums.EVENT_TYPE_WORKFLOW_TASK_COMPLETED {
			continue
		}
		_, err := s.Env.Temporal.ResetWorkflowExecution(t.Context(), &workflowservice.ResetWorkflowExecutionRequest{
			Namespace: s.Env.TemporalNamespace, WorkflowTaskFinishEventId: e.GetEventId(), Reason: "test",
			WorkflowExecution: &common.WorkflowExecution{WorkflowId: id, RunId: first},
		})
		require.NoError(t, err)
		s.History(id)
		resets++
	}
	assert.Greater(t, resets, 4)
	s.AwaitFree()
	assert.Equal(t, 3, s.Sum())
}

func TestOffersAndPlacesSurviveARestartOfEverything(t *testing.T) {
	t.Parallel()
	env := teststack.Private(t, devstack.Options{})
	changetest.Tables(t, env)
	s := wrap(t, changetest.StartOn(t, env, nil))
	holder := holder.Request{Request: lockengine.Fact("t"), Who: lockengine.Who{Job: "nightly"}, Remote: &holder.Remote{}}
	lease, err := s.Server.Service.Holder.Request(t.Context(), holder)
	require.NoError(t, err)
	_, err = s.Server.Service.Holder.Await(changetest.Context(t), lease.ID, nil)
	require.NoError(t, err)
	require.NotNil(t, s.offer("third", "ALTER TABLE t UPDATE v = v * 10 + 3 WHERE 1").Offer)
	s.queue(s.Admin, "first", "ALTER TABLE t UPDATE v = v * 10 + 1 WHERE 1")
	s.queue(s.Admin, "second", "ALTER TABLE t UPDATE v = v * 10 + 2 WHERE 1")
	places := func() (ids []string) {
		for _, w := range s.Locks().Waiters {
			ids = append(ids, w.ID)
		}
		return ids
	}
	before := places()

	require.NoError(t, s.Close())
	for _, service := range []*devstack.Service{env.Stack.Temporal, env.Stack.Postgres, env.Stack.ClickHouse[0]} {
		require.NoError(t, service.Kill())
		require.NoError(t, service.Start(changetest.Context(t)))
	}
	teststack.Eventually(t, "Temporal answers", func() bool {
		_, err := env.Temporal.DescribeWorkflow(t.Context(), schemachange.WorkflowPrefix+"first", "")
		return err == nil
	})
	s = wrap(t, changetest.StartOn(t, env, nil))
	assert.Equal(t, before, places())
	_, err = s.Accept(t.Context(), s.Admin, "third", time.Time{})
	require.NoError(t, err)
	_, err = s.Server.Service.Holder.Release(t.Context(), lease.ID, "done", "")
	require.NoError(t, err)
	s.reach("third", change.Applied)
	assert.Equal(t, 3*123, s.Sum())
}
