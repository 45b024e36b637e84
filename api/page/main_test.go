package page_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/api/page"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

// world is a server on real services, whose holders are put into each state at will.
type world struct {
	*servertest.Server
	t testing.TB
}

// calm is a configuration in which no lease changes state by the passing of time.
func calm() config.Config {
	cfg := servertest.Config()
	cfg.Timing.StaleAfter, cfg.Timing.TakeoverAfter = time.Hour, 2*time.Hour
	return cfg
}

func start(t *testing.T, cfg config.Config) *world {
	t.Helper()
	useBrowser(t)
	return &world{servertest.Start(t, cfg), t}
}

// open signs a new tab in by a link, and goes to path.
func (w *world) open(token, path string) *tab {
	w.t.Helper()
	link, err := page.SignInLink(w.t.Context(), w.Service, "", token)
	require.NoError(w.t, err)
	b := newTab(w.t, w.URL)
	b.visit(link)
	if b.value("location.pathname + location.search") != path {
		b.visit(path)
	}
	return b
}

// table makes a table with three rows, and returns its full name.
func (w *world) table(name string) string {
	w.t.Helper()
	w.Env.Exec(w.t, "CREATE TABLE "+name+" (id UInt32, n UInt32 COMMENT 'A number') ENGINE = MergeTree ORDER BY id")
	w.Env.Exec(w.t, "INSERT INTO "+name+" SELECT number, 1 FROM numbers(3)")
	return w.Env.Database + "." + name
}

// ask makes a request for a process elsewhere, which sends no heartbeats and acknowledges nothing.
func (w *world) ask(who lockengine.Who, request lockengine.Request) string {
	w.t.Helper()
	id := uuid.NewString()
	_, err := w.Service.Holder.Request(w.t.Context(), holder.Request{
		ID: id, JobID: id, Who: who, Request: request, Remote: &holder.Remote{Process: lease.Process{Name: "etl-1:77", Role: "run", Version: "v1.2.3"}},
	})
	require.NoError(w.t, err)
	return id
}

func job(name string) lockengine.Who { return lockengine.Who{Job: name} }

func (w *world) hold(who lockengine.Who, request lockengine.Request) string {
	w.t.Helper()
	id := w.ask(who, request)
	_, err := w.Service.Holder.Await(w.t.Context(), id, nil)
	require.NoError(w.t, err)
	return id
}

func (w *world) release(id string) {
	w.t.Helper()
	_, err := w.Service.Holder.Release(w.t.Context(), id, lease.Done, "")
	require.NoError(w.t, err)
	_, err = w.Service.Holder.AwaitEnd(w.t.Context(), id)
	require.NoError(w.t, err)
}

// work holds a lease in this process. It runs each statement that is sent to it, and ends when the channel is closed.
func (w *world) work(who lockengine.Who, request lockengine.Request) (string, chan<- string) {
	w.t.Helper()
	id, statements := uuid.NewString(), make(chan string, 1)
	var running sync.WaitGroup
	w.t.Cleanup(running.Wait)
	running.Go(func() {
		// The tests read how it ended from the page.
		_ = w.Service.Holder.Hold(w.t.Context(), holder.Request{ID: id, JobID: id, Who: who, Request: request}, nil, func(ctx context.Context, h *holder.Holding) error {
			for {
				select {
				case <-ctx.Done():
					return ctx.Err()
				case sql, more := <-statements:
					if !more {
						return nil
					}
					if err := h.Conn.Exec(ctx, sql); err != nil {
						return err
					}
				}
			}
		})
	})
	teststack.Eventually(w.t, "it holds", func() bool {
		l, err := w.Service.Holder.Get(w.t.Context(), id)
		return err == nil && l.State == lease.Held
	})
	return id, statements
}

const slowStatement = "SELECT sum(sleepEachRow(0.1)) FROM numbers(6000) SETTINGS max_block_size = 1"

// awaitStatement returns once the lease's statement shows in ClickHouse.
func (w *world) awaitStatement(id string) {
	w.t.Helper()
	teststack.Eventually(w.t, "its statement runs", func() bool {
		list, err := w.Service.Admin.List(w.t.Context(), admin.Filter{Text: id})
		return err == nil && list.Holders[0].Statements != nil && list.Holders[0].Statements.Count > 0
	})
}

func (w *world) sql(sql string, args ...any) {
	w.t.Helper()
	_, err := w.Service.Holder.DB.Pool().Exec(w.t.Context(), sql, args...)
	require.NoError(w.t, err)
}

// silence makes a lease's last report old enough to be Stale, and too young to be taken over.
func (w *world) silence(id string) {
	w.t.Helper()
	w.sql(`UPDATE tablelock.leases SET heartbeat_at = now() - interval '70 minutes' WHERE id = $1`, id)
}

func (w *world) lease(id string) *lease.Lease {
	w.t.Helper()
	l, err := w.Service.Holder.Get(w.t.Context(), id)
	require.NoError(w.t, err)
	return l
}

func row(id string) string { return "#holder-" + id }
