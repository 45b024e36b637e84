package integration

import (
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
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/lease/recovery"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/temporal/lockworker"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

var operator = access.Actor{Person: "ops@example.com", Channel: "api"}

// rig is a server's and a worker's client on one test's services.
type rig struct {
	*teststack.Env
	t          *testing.T
	config     config.Config
	serverURL  string // ClickHouse, as the server reaches it
	server     admin.Admin
	stopServer func()
	client     *holder.Client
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
	r.client = r.open(r.ClickHouseURL)
	return r
}

func (r *rig) options(clickHouseURL string) backend.Options {
	return backend.Options{DatabaseURL: r.DatabaseURL, ClickHouseURL: clickHouseURL, Temporal: r.Temporal, Logger: zaptest.NewLogger(r.t, zaptest.Level(zap.InfoLevel))}
}

func (r *rig) open(clickHouseURL string) *holder.Client {
	r.t.Helper()
	m, err := holder.Open(r.t.Context(), r.options(clickHouseURL))
	require.NoError(r.t, err)
	r.t.Cleanup(m.Close)
	return m
}

func (r *rig) startServer() (admin.Admin, func()) {
	r.t.Helper()
	supervisor, err := recovery.Open(r.t.Context(), r.options(r.serverURL), r.config)
	require.NoError(r.t, err)
	m := supervisor.Client
	r.t.Cleanup(m.Close)
	w := lockworker.New(r.Temporal, m, nil)
	require.NoError(r.t, w.Start())
	stopChores := supervisor.Start()
	stop := sync.OnceFunc(func() {
		stopChores()
		w.Stop()
		m.Close()
	})
	r.t.Cleanup(stop)
	return admin.Admin{Client: m}, stop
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

func (r *rig) list() admin.Listing {
	r.t.Helper()
	var list admin.Listing
	r.eventually("a listing", func() bool {
		var err error
		list, err = admin.Admin{Client: r.client}.List(r.t.Context(), admin.Filter{})
		return err == nil
	})
	return list
}

func (r *rig) lease(id string) *lease.Lease {
	r.t.Helper()
	var l *lease.Lease
	r.eventually("the lease "+id, func() bool {
		l, _ = r.client.Get(r.t.Context(), id)
		return l != nil
	})
	return l
}

// releasing waits until the lease is Releasing with a wait of that kind whose message has the text.
func (r *rig) releasing(id string, kind lease.WaitKind, text string) lease.Wait {
	r.t.Helper()
	return r.releasingFor(id, text, func(w lease.Wait) bool { return w.Kind == kind })
}

func (r *rig) releasingFor(id, text string, fits func(lease.Wait) bool) lease.Wait {
	r.t.Helper()
	var found lease.Wait
	var waits []lease.Wait
	r.eventually(fmt.Sprintf("Releasing with %q", text), func() bool {
		l := r.lease(id)
		require.NotEqual(r.t, lease.Ended, l.State, "the lock passed on")
		if !slices.Equal(l.Waits, waits) {
			waits = l.Waits
			r.t.Logf("it waits for %v", waits)
		}
		i := slices.IndexFunc(l.Waits, func(w lease.Wait) bool { return fits(w) && strings.Contains(w.Message, text) })
		if i >= 0 {
			found = l.Waits[i]
		}
		return i >= 0
	})
	return found
}

func (r *rig) ended(id string) *lease.Lease {
	r.t.Helper()
	var waits []lease.Wait
	r.eventually("the lease to end", func() bool {
		l := r.lease(id)
		if !slices.Equal(l.Waits, waits) {
			waits = l.Waits
			r.t.Logf("it waits for %v", waits)
		}
		return l.State == lease.Ended
	})
	return r.lease(id)
}

// idle waits until nothing holds, waits or is on its way.
func (r *rig) idle() {
	r.t.Helper()
	r.eventually("no lock to be left", func() bool {
		var n int
		err := r.client.DB.Pool().QueryRow(r.t.Context(), `SELECT (SELECT count(*) FROM tablelock.leases WHERE state <> 'ended')
			+ (SELECT count(*) FROM tablelock.entries) + (SELECT count(*) FROM tablelock.outbox)`).Scan(&n)
		return err == nil && n == 0
	})
}

// decided waits until every operation so far has been published.
func (r *rig) decided() {
	r.t.Helper()
	r.eventually("the outbox to empty", func() bool {
		var n int
		return r.client.DB.Pool().QueryRow(r.t.Context(), `SELECT count(*) FROM tablelock.outbox`).Scan(&n) == nil && n == 0
	})
}

func (r *rig) sql(statement string, args ...any) {
	r.t.Helper()
	_, err := r.client.DB.Pool().Exec(r.t.Context(), statement, args...)
	require.NoError(r.t, err)
}

// audited returns "action outcome person" for each record, oldest first.
func (r *rig) audited() []string {
	r.t.Helper()
	records, err := r.client.DB.ListAudit(r.t.Context(), access.AuditFilter{})
	require.NoError(r.t, err)
	var queues []string
	for _, record := range slices.Backward(records) {
		queues = append(queues, record.Action+" "+record.Outcome+" "+record.Person)
	}
	return queues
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
