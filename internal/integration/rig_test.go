package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/locks"
	"github.com/tablelock/tablelock/internal/lockworker"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/internal/teststack"
	"github.com/tablelock/tablelock/lockengine"
)

func TestMain(m *testing.M) { teststack.Main(m) }

var operator = store.Actor{Person: "ops@example.com", Channel: "api"}

// rig is a server and a worker process's manager on one test's services.
type rig struct {
	*teststack.Env
	t          *testing.T
	config     config.Config
	serverURL  string // ClickHouse, as the server reaches it
	server     *locks.Manager
	stopServer func()
	client     *locks.Manager
}

// newRig makes the test parallel. Its leases last long enough for a starved
// machine; tests that need a stale one shorten that lease alone.
func newRig(t *testing.T, adjust ...func(*rig)) *rig {
	t.Helper()
	t.Parallel()
	return rigOn(t, teststack.New(t), adjust...)
}

func rigOn(t *testing.T, env *teststack.Env, adjust ...func(*rig)) *rig {
	t.Helper()
	r := &rig{Env: env, t: t, config: config.Default(), serverURL: env.ClickHouseURL}
	r.config.Timing.Heartbeat, r.config.Timing.AbortWait = 300*time.Millisecond, teststack.Timeout
	for _, f := range adjust {
		f(r)
	}
	r.server, r.stopServer = r.startServer()
	r.client = r.open(r.ClickHouseURL, nil)
	return r
}

func (r *rig) open(clickHouseURL string, cfg *config.Config) *locks.Manager {
	r.t.Helper()
	m, err := locks.Open(r.t.Context(), locks.Options{
		DatabaseURL: r.DatabaseURL, ClickHouseURL: clickHouseURL, Temporal: r.Temporal, Config: cfg,
		Logger: zaptest.NewLogger(r.t, zaptest.Level(zap.InfoLevel)),
	})
	require.NoError(r.t, err)
	r.t.Cleanup(m.Close)
	return m
}

func (r *rig) startServer() (*locks.Manager, func()) {
	r.t.Helper()
	m := r.open(r.serverURL, new(r.config))
	w := lockworker.New(r.Temporal, m, nil)
	require.NoError(r.t, w.Start())
	ctx, cancel := context.WithCancel(context.Background())
	var supervisor sync.WaitGroup
	supervisor.Go(func() { m.Supervise(ctx) })
	stop := sync.OnceFunc(func() {
		cancel()
		supervisor.Wait()
		w.Stop()
		m.Close()
	})
	r.t.Cleanup(stop)
	return m, stop
}

func (r *rig) eventually(what string, condition func() bool) {
	r.t.Helper()
	teststack.Eventually(r.t, what, condition)
}

// table creates a table of n rows (k, source, v) and returns its full name.
func (r *rig) table(name string, n int) string {
	r.t.Helper()
	r.Exec(r.t, "CREATE TABLE "+name+" (k UInt64, source String, v UInt64) ENGINE = MergeTree ORDER BY k")
	if n > 0 {
		r.Exec(r.t, fmt.Sprintf("INSERT INTO %s SELECT number, 'CRM', 0 FROM numbers(%d)", name, n))
	}
	return r.Database + "." + name
}

func (r *rig) rows(table string) uint64 { return r.Count(r.t, "SELECT count() FROM "+table) }

func (r *rig) mutations(name string) uint64 {
	return r.Count(r.t, "SELECT count() FROM system.mutations WHERE database = ? AND table = ? AND NOT is_done", r.Database, name)
}

func (r *rig) statements(lease string) uint64 {
	return r.Count(r.t, "SELECT count() FROM system.processes WHERE startsWith(query_id, ?)", "tablelock-"+lease)
}

func (r *rig) list() locks.Listing {
	r.t.Helper()
	var list locks.Listing
	r.eventually("a listing", func() bool {
		var err error
		list, err = r.client.List(r.t.Context(), locks.Filter{})
		return err == nil
	})
	return list
}

func (r *rig) lease(id string) *store.Lease {
	r.t.Helper()
	var l *store.Lease
	r.eventually("the lease "+id, func() bool {
		l, _ = r.client.Get(r.t.Context(), id)
		return l != nil
	})
	return l
}

// releasing waits until the lease is Releasing with a wait of that kind whose message has the text.
func (r *rig) releasing(id string, kind store.WaitKind, text string) store.Wait {
	r.t.Helper()
	return r.releasingFor(id, text, func(w store.Wait) bool { return w.Kind == kind })
}

func (r *rig) releasingFor(id, text string, fits func(store.Wait) bool) store.Wait {
	r.t.Helper()
	var found store.Wait
	var waits []store.Wait
	r.eventually(fmt.Sprintf("Releasing with %q", text), func() bool {
		l := r.lease(id)
		require.NotEqual(r.t, store.Ended, l.State, "the lock passed on")
		if !slices.Equal(l.Waits, waits) {
			waits = l.Waits
			r.t.Logf("it waits for %v", waits)
		}
		i := slices.IndexFunc(l.Waits, func(w store.Wait) bool { return fits(w) && strings.Contains(w.Message, text) })
		if i >= 0 {
			found = l.Waits[i]
		}
		return i >= 0
	})
	return found
}

func (r *rig) ended(id string) *store.Lease {
	r.t.Helper()
	var waits []store.Wait
	r.eventually("the lease to end", func() bool {
		l := r.lease(id)
		if !slices.Equal(l.Waits, waits) {
			waits = l.Waits
			r.t.Logf("it waits for %v", waits)
		}
		return l.State == store.Ended
	})
	return r.lease(id)
}

// idle waits until nothing holds, waits or is on its way.
func (r *rig) idle() {
	r.t.Helper()
	r.eventually("no lock to be left", func() bool {
		var n int
		err := r.client.Store().Pool().QueryRow(r.t.Context(), `SELECT (SELECT count(*) FROM tablelock.leases WHERE state <> 'ended')
			+ (SELECT count(*) FROM tablelock.entries) + (SELECT count(*) FROM tablelock.outbox)`).Scan(&n)
		return err == nil && n == 0
	})
}

// decided waits until every operation so far has been published.
func (r *rig) decided() {
	r.t.Helper()
	r.eventually("the outbox to empty", func() bool {
		var n int
		return r.client.Store().Pool().QueryRow(r.t.Context(), `SELECT count(*) FROM tablelock.outbox`).Scan(&n) == nil && n == 0
	})
}

func (r *rig) sql(statement string, args ...any) {
	r.t.Helper()
	_, err := r.client.Store().Pool().Exec(r.t.Context(), statement, args...)
	require.NoError(r.t, err)
}

// audited returns "action outcome person" for each record, oldest first.
func (r *rig) audited() []string {
	r.t.Helper()
	records, err := r.client.Store().ListAudit(r.t.Context(), store.AuditFilter{})
	require.NoError(r.t, err)
	var lines []string
	for _, record := range slices.Backward(records) {
		lines = append(lines, record.Action+" "+record.Outcome+" "+record.Person)
	}
	return lines
}

func requireCode(t *testing.T, code lockengine.Code, err error) {
	t.Helper()
	require.Equal(t, code, lockengine.CodeOf(err), "the error was: %v", err)
}

// receive fails the test if nothing arrives in time.
func receive[T any](t *testing.T, c <-chan T, what string) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(teststack.Timeout):
		t.Fatalf("timed out waiting for %s", what)
		panic("unreachable")
	}
}
