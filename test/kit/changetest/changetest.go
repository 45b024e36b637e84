// Package changetest is what the tests of changes and jobs share.
package changetest

import (
	"bytes"
	"context"
	"flag"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/api/temporalproto"
	"go.temporal.io/sdk/client"
	sdk "go.temporal.io/sdk/worker"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
	"github.com/tablelock/tablelock/worker"
)

// Server is a server whose database has the tables t and u, with the columns k and v and three rows in t.
type Server struct {
	*servertest.Server
	t *testing.T
}

// Start starts a server. configure may be nil.
func Start(t *testing.T, configure func(*config.Config)) *Server {
	t.Helper()
	env := teststack.New(t)
	Tables(t, env)
	return StartOn(t, env, configure)
}

// Tables makes the tables t and u.
func Tables(t *testing.T, env *teststack.Env) {
	t.Helper()
	env.Exec(t, "CREATE TABLE t (k Int32, v Int32) ENGINE = MergeTree ORDER BY k")
	env.Exec(t, "CREATE TABLE u AS t")
	env.Exec(t, "INSERT INTO t SELECT number, 0 FROM numbers(3)")
}

// StartOn starts a server on services that have their tables already.
func StartOn(t *testing.T, env *teststack.Env, configure func(*config.Config)) *Server {
	t.Helper()
	cfg := servertest.Config()
	if configure != nil {
		configure(&cfg)
	}
	return &Server{servertest.StartOn(t, env, cfg), t}
}

// Table returns a table's full name.
func (s *Server) Table(name string) string { return s.Env.Database + "." + name }

// Sum adds up v in t.
func (s *Server) Sum() int {
	return int(s.Env.Count(s.t, "SELECT toUInt64(sum(v)) FROM t"))
}

// Person adds a user with those permissions.
func (s *Server) Person(email string, permissions ...access.Permission) access.Principal {
	p, err := s.Service.Directory.Authenticate(s.t.Context(), s.Token(s.t, email, permissions...), access.API)
	require.NoError(s.t, err)
	return p
}

// Hold holds locks as a job of that name, until the returned function is called.
func (s *Server) Hold(job string, request lockengine.Request) (release func()) {
	held, release := s.Ask(job, request)
	select {
	case <-held:
	case <-Context(s.t).Done():
		require.FailNow(s.t, job+" was not granted")
	}
	return release
}

// Ask is Hold that returns once the request is in the queue. held is closed at its grant.
func (s *Server) Ask(job string, request lockengine.Request) (held <-chan struct{}, release func()) {
	ctx, finish := context.WithCancel(context.Background())
	ask, granted := holder.Request{ID: uuid.NewString(), Request: request, Who: lockengine.Who{Job: job}, JobID: uuid.NewString()}, make(chan struct{})
	_, err := s.Service.Holder.Request(ctx, ask)
	require.NoError(s.t, err)
	var holding sync.WaitGroup
	holding.Go(func() {
		_ = s.Service.Holder.Hold(ctx, ask, nil, func(ctx context.Context, _ *holder.Holding) error { // A test sees a failure as a grant that never comes.
			close(granted)
			<-ctx.Done()
			return nil
		})
	})
	release = func() { finish(); holding.Wait() }
	s.t.Cleanup(release)
	return granted, release
}

// Locks lists the holders and waiters.
func (s *Server) Locks() admin.Listing {
	list, err := s.Service.Admin.List(s.t.Context(), admin.Filter{})
	require.NoError(s.t, err)
	return list
}

// AwaitFree waits until nobody holds or waits.
func (s *Server) AwaitFree() {
	teststack.Eventually(s.t, "nobody holds or waits", func() bool {
		list := s.Locks()
		return len(list.Holders)+len(list.Waiters) == 0
	})
}

// Worker starts a user's worker of the task queue "etl", with the plugin.
func (s *Server) Worker(register func(sdk.Worker)) {
	plugin, err := worker.NewPlugin(s.t.Context(), worker.Config{
		DatabaseURL: s.Env.DatabaseURL, ClickHouseURL: s.Env.ClickHouseURL,
		Temporal: &client.Options{HostPort: s.Env.TemporalAddress, Namespace: s.Env.TemporalNamespace},
	})
	require.NoError(s.t, err)
	s.t.Cleanup(plugin.Close)
	w := sdk.New(s.Env.Temporal, "etl", sdk.Options{Plugins: []sdk.Plugin{plugin}})
	register(w)
	require.NoError(s.t, w.Start())
	s.t.Cleanup(w.Stop)
}

// Context ends when a test has waited too long.
func Context(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), teststack.Timeout)
	t.Cleanup(cancel)
	return ctx
}

// History waits for a workflow to close, and returns its history.
func (s *Server) History(workflowID string) *history.History {
	teststack.Eventually(s.t, workflowID+" closes", func() bool {
		described, err := s.Env.Temporal.DescribeWorkflow(s.t.Context(), workflowID, "")
		return err == nil && described.RawResponse.GetWorkflowExecutionInfo().GetCloseTime() != nil
	})
	h := new(history.History)
	for events := s.Env.Temporal.GetWorkflowHistory(s.t.Context(), workflowID, "", false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		require.NoError(s.t, err)
		h.Events = append(h.Events, event)
	}
	return h
}

var record = flag.Bool("record", false, "write the workflow histories that testdata lacks")

// Record saves a workflow's history for Replay, with -record. A history that is
// there stays: released workflows must keep replaying.
func (s *Server) Record(name, workflowID string) {
	path := filepath.Join("testdata", name+".json")
	if _, err := os.Stat(path); !*record || err == nil {
		return
	}
	text, err := temporalproto.CustomJSONMarshalOptions{}.Marshal(s.History(workflowID))
	require.NoError(s.t, err)
	host, err := os.Hostname()
	require.NoError(s.t, err)
	require.NoError(s.t, os.MkdirAll("testdata", 0o750))
	require.NoError(s.t, os.WriteFile(path, append(bytes.ReplaceAll(text, []byte(host), []byte("host")), '\n'), 0o600))
}

// Replay replays the recorded histories, and checks that the named ones are among them.
func Replay(t *testing.T, replayer sdk.WorkflowReplayer, names ...string) {
	t.Helper()
	paths, err := filepath.Glob("testdata/*.json")
	require.NoError(t, err)
	for _, name := range names {
		require.Contains(t, paths, filepath.Join("testdata", name+".json"))
	}
	for _, path := range paths {
		require.NoError(t, replayer.ReplayWorkflowHistoryFromJSONFile(devstack.QuietLogger(), path), path)
	}
}
