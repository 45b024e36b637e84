package integration

import (
	"context"
	"sync/atomic"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/lockengine"
)

// job is a live holder whose work lasts until the test finishes it.
type job struct {
	r       *rig
	id      string
	cancel  context.CancelFunc
	reason  atomic.Pointer[lockengine.Reason]
	holding atomic.Pointer[holder.Holding]
	result  chan error
	done    chan struct{}
	err     error
}

func (r *rig) start(name string, request lockengine.Request) *job {
	r.t.Helper()
	return r.startOn(r.client, holder.Request{Request: request, Who: lockengine.Who{Job: name, Step: "load"}})
}

// nest makes a request inside j.
func (j *job) nest(request lockengine.Request) *job {
	j.r.t.Helper()
	return j.r.startOn(j.r.client, holder.Request{Request: request, Parent: j.id, Who: lockengine.Who{Job: j.held().Job, Step: "nested"}})
}

// startOn returns once the request is stored, so calls arrive in order.
func (r *rig) startOn(m *holder.Client, ask holder.Request) *job {
	r.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	j := &job{r: r, id: uuid.NewString(), cancel: cancel, result: make(chan error, 1), done: make(chan struct{})}
	ask.ID = j.id
	go func() {
		defer close(j.done)
		j.err = m.Hold(ctx, ask, func(reason lockengine.Reason) { j.reason.Store(&reason) }, func(ctx context.Context, h *holder.Holding) error {
			j.holding.Store(h)
			select {
			case err := <-j.result:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	}()
	r.t.Cleanup(func() {
		cancel()
		<-j.done
	})
	r.eventually("the request to be stored", func() bool {
		_, err := m.Get(ctx, j.id)
		return err == nil || j.over()
	})
	return j
}

func (j *job) over() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

func (j *job) held() *holder.Holding {
	j.r.t.Helper()
	j.r.eventually("a grant", func() bool {
		if j.over() && j.holding.Load() == nil {
			require.FailNow(j.r.t, "it ended without a grant", "%v", j.err)
		}
		return j.holding.Load() != nil
	})
	return j.holding.Load()
}

// waits requires that the job is told this reason, and has not been granted.
func (j *job) waits(code lockengine.ReasonCode) lockengine.Reason {
	j.r.t.Helper()
	var reason *lockengine.Reason
	j.r.eventually("the reason "+string(code), func() bool {
		require.Nil(j.r.t, j.holding.Load(), "it was granted")
		if j.over() {
			require.FailNow(j.r.t, "it ended", "%v", j.err)
		}
		reason = j.reason.Load()
		return reason != nil && reason.Code == code
	})
	return *reason
}

func (j *job) exec(sql string) {
	j.r.t.Helper()
	require.NoError(j.r.t, j.held().Conn.Exec(j.r.t.Context(), sql))
}

func (j *job) finish() {
	j.r.t.Helper()
	j.held()
	j.result <- nil
	require.NoError(j.r.t, j.end())
}

// end waits for Hold to return.
func (j *job) end() error {
	j.r.t.Helper()
	receive(j.r.t, j.done, "the job to end")
	return j.err
}

func (j *job) token() uint64 {
	h := j.held()
	return h.Tokens[h.Queues[0]]
}

// zombie is a holder that never renews, and never notices: a process frozen just
// after its own last check. Only ClickHouse can stop its writes.
type zombie struct {
	r    *rig
	id   string
	conn driver.Conn
}

func (r *rig) zombie(request lockengine.Request) *zombie {
	r.t.Helper()
	return r.zombieAt(r.ClickHouseURL, request)
}

func (r *rig) zombieAt(address string, request lockengine.Request) *zombie {
	r.t.Helper()
	ctx := r.t.Context()
	account, err := clickhouse.ParseAccount(address)
	require.NoError(r.t, err)
	login, err := account.Identify(ctx)
	require.NoError(r.t, err)
	l, err := r.client.Request(ctx, holder.Request{Request: request, Who: lockengine.Who{Job: "zombie"},
		Remote: &holder.Remote{Writer: &login.Identity, Process: lease.Process{Name: "etl-7", Role: "worker"}}})
	require.NoError(r.t, err)
	l, err = r.client.Await(ctx, l.ID, nil)
	require.NoError(r.t, err)
	g := lease.New(time.Now(), time.Hour)
	r.t.Cleanup(func() { g.Stop(context.Canceled) })
	options := session.FenceOptions{Account: account, Login: login, Lease: l.ID, Guard: g}
	if l.Fence == config.FenceSession {
		options.Record = func(ctx context.Context, s lease.Session) error { return r.client.AddSession(ctx, l.ID, s) }
	}
	conn, err := session.NewFence(options).Open()
	require.NoError(r.t, err)
	return &zombie{r: r, id: l.ID, conn: conn}
}

// goStale shortens one lease, so that it is stale but far from its takeover.
func (r *rig) goStale(id string) {
	r.sql(`UPDATE tablelock.leases SET stale_after = '1 ms', takeover_after = '1 hour' WHERE id = $1`, id)
}

// runOut shortens one lease, so that it is taken over now.
func (r *rig) runOut(id string) {
	r.sql(`UPDATE tablelock.leases SET stale_after = '1 ms', takeover_after = '2 ms' WHERE id = $1`, id)
}

// endless is a statement that inserts a row every tenth of a second for minutes.
func endless(table string) string {
	return "INSERT INTO " + table + " SELECT number, 'CRM', sleepEachRow(0.1) FROM numbers(6000)" +
		" SETTINGS max_block_size = 1, min_insert_block_size_rows = 1, min_insert_block_size_bytes = 1"
}

// runInBackground starts a statement and returns once ClickHouse lists it.
func (r *rig) runInBackground(conn driver.Conn, lease, sql string) <-chan error {
	r.t.Helper()
	before := r.statements(lease)
	result := make(chan error, 1)
	go func() { result <- conn.Exec(r.t.Context(), sql) }()
	r.eventually("the statement to be listed", func() bool {
		select {
		case err := <-result:
			require.FailNow(r.t, "the statement ended", "%v", err)
		default:
		}
		return r.Count(r.t, "SELECT count() FROM system.processes WHERE startsWith(query_id, ?) AND query_kind != 'Select'", "tablelock-"+lease) > before
	})
	return result
}

// withSession sends statements through a session, as a holder's own requests are.
func withSession(ctx context.Context, id string) context.Context {
	return ch.Context(ctx, ch.WithSettings(ch.Settings{"session_id": id, "session_check": 1}))
}
