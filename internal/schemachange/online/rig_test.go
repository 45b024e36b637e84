package online_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/test/kit/changetest"
	"github.com/tablelock/tablelock/test/kit/testcluster"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// rig is a server with a proxy, whose statements a test can stop on their way to ClickHouse.
type rig struct {
	*changetest.Server
	*schemachange.Service
	*teststack.Env
	*trap
	t     *testing.T
	proxy string
}

func start(t *testing.T) *rig {
	t.Parallel()
	return startOn(t, teststack.New(t), 400)
}

func startOn(t *testing.T, env *teststack.Env, pieceRows int, configure ...func(*config.Config)) *rig {
	r := &rig{Env: env, trap: newTrap(t, env), t: t}
	r.Server = changetest.StartOn(t, r.env, func(c *config.Config) {
		if c.Proxy.HTTP, c.Changes.PieceRows = "127.0.0.1:0", pieceRows; env.Second != nil {
			c.ClickHouse.Cluster = testcluster.Name
		}
		for _, f := range configure {
			f(c)
		}
	})
	r.Service, r.proxy = r.Server.Service.Changes, r.Proxy.HTTP
	return r
}

func (r *rig) exec(statements ...string) {
	r.t.Helper()
	for _, sql := range statements {
		r.Exec(r.t, sql)
	}
}

// locked sends a statement through the proxy.
func (r *rig) locked(sql string) error {
	own, err := url.Parse(r.ClickHouseURL)
	if err != nil {
		return err
	}
	to := url.URL{Scheme: "http", Host: r.proxy, User: own.User, RawQuery: "async_insert=0&max_partitions_per_insert_block=0&database=" + r.Database}
	ctx, cancel := context.WithTimeout(context.Background(), teststack.Timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, to.String(), strings.NewReader(sql))
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", sql, answer)
	}
	return err
}

func (r *rig) text(sql string) (s string) {
	r.t.Helper()
	require.NoError(r.t, r.ClickHouse.QueryRow(r.t.Context(), sql).Scan(&s), sql)
	return s
}

// same checks that a query gives, on each replica, the rows that another gives on the first.
func (r *rig) same(want, got string) {
	r.t.Helper()
	tally := func(replica *teststack.Env, sql string) (t struct{ Rows, Checksum uint64 }) {
		sql = "SELECT count(), sum(cityHash64(toString(tuple(*)))) FROM (" + sql + ")"
		require.NoError(r.t, replica.ClickHouse.QueryRow(r.t.Context(), sql).Scan(&t.Rows, &t.Checksum), sql)
		return t
	}
	wanted := tally(r.Env, want)
	require.Positive(r.t, wanted.Rows, want)
	require.Equal(r.t, wanted, tally(r.Env, got), got)
	if r.Second != nil {
		for table := range strings.FieldsSeq(r.text("SELECT arrayStringConcat(groupArray(table), ' ') FROM system.replicas WHERE database = currentDatabase()")) {
			r.Second.Exec(r.t, "SYSTEM SYNC REPLICA `"+table+"` LIGHTWEIGHT")
		}
		require.Equal(r.t, wanted, tally(r.Second, got), "on the second replica: %s", got)
	}
}

func (r *rig) begin(asked change.Online) string {
	r.t.Helper()
	c, err := r.SubmitOnline(r.t.Context(), r.Admin, schemachange.OnlineSubmission{Online: asked})
	require.NoError(r.t, err)
	return c.ID
}

func (r *rig) rebuild(asked change.Rebuild) string {
	r.t.Helper()
	return r.begin(change.Online{Rebuild: &asked})
}

func (r *rig) await(id, what string, condition func(change.Change) bool) (c change.Change) {
	r.t.Helper()
	defer func() {
		if r.t.Failed() {
			r.t.Logf("the change is %s: %+v; %v; %v", c.Status, c.Progress, c.Reason, c.Error)
		}
	}()
	teststack.Eventually(r.t, what, func() bool {
		var err error
		if c, err = r.Show(r.t.Context(), r.Admin, id); err != nil || condition(c) {
			return err == nil
		}
		require.False(r.t, c.Status.Ended(), "it has ended")
		return false
	})
	return c
}

func (r *rig) phase(id string, phase change.Phase) change.Change {
	r.t.Helper()
	return r.await(id, string(phase), func(c change.Change) bool { return c.Progress != nil && c.Progress.Phase == phase })
}

func (r *rig) says(id, text string) {
	r.t.Helper()
	r.await(id, text, func(c change.Change) bool { return c.Reason != nil && strings.Contains(c.Reason.Message, text) })
}

// ends also checks that nothing of the change is left.
func (r *rig) ends(id string, status change.Status) change.Change {
	r.t.Helper()
	c := r.await(id, string(status), func(c change.Change) bool { return c.Status == status })
	for _, replica := range []*teststack.Env{r.Env, r.Second} {
		if replica != nil {
			assert.Zero(r.t, replica.Count(r.t, "SELECT count() FROM system.tables WHERE database = currentDatabase() AND startsWith(name, '_tablelock_')"))
		}
	}
	return c
}

func (r *rig) steer(do func(context.Context, access.Principal, string) (change.Change, error), id string) {
	r.t.Helper()
	_, err := do(r.t.Context(), r.Admin, id)
	require.NoError(r.t, err)
}

// writer inserts one batch after another through the proxy.
type writer struct {
	r *rig
	// batch has the table as %[1]s, and the batch's number as %[2]d.
	batch string
	acked atomic.Int64
	// unsure are the batches whose insert failed. They and sent are for after stop.
	unsure map[int]error
	sent   int
	stop   func()
}

// write returns once the first batch is in.
func (r *rig) write(table, batch string) *writer {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	w := &writer{r: r, batch: batch, unsure: map[int]error{}, stop: func() { cancel(); running.Wait() }}
	r.t.Cleanup(w.stop)
	every := 100 * time.Millisecond
	if r.Second != nil {
		every *= 5 // Each insert costs both replicas and ZooKeeper.
	}
	running.Go(func() {
		for pace := time.Tick(every); ctx.Err() == nil; <-pace {
			if err := r.locked(fmt.Sprintf(batch, table, w.sent)); err != nil {
				w.unsure[w.sent] = err
			} else {
				w.acked.Add(1)
			}
			w.sent++
		}
	})
	w.more()
	return w
}

// more waits for a batch that was sent after the call.
func (w *writer) more() {
	w.r.t.Helper()
	had := w.acked.Load()
	teststack.Eventually(w.r.t, "inserts go on", func() bool { return w.acked.Load() > had+1 })
}

// finish stops the writer, none of whose inserts may have failed, and feeds the table ref the same batches.
func (w *writer) finish() {
	w.r.t.Helper()
	w.more()
	w.stop()
	require.Empty(w.r.t, w.unsure)
	for i := range w.sent {
		w.r.exec(fmt.Sprintf(w.batch, "ref", i))
	}
}

// point is a moment of a change, told by the statement that it sends.
type point struct {
	sql string
	// delivered lets ClickHouse run the statement first.
	delivered bool
}

// trap stands between a server and ClickHouse.
type trap struct {
	t *testing.T
	// env is the test's, with the trap as its ClickHouse.
	env     *teststack.Env
	mu      sync.Mutex
	points  []point
	stopped chan chan<- bool
}

func newTrap(t *testing.T, env *teststack.Env) *trap {
	address, err := url.Parse(env.ClickHouseURL)
	require.NoError(t, err)
	p := &trap{t: t, env: new(*env), stopped: make(chan chan<- bool, 1)}
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: address.Scheme, Host: address.Host})
	forward.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		at, caught := p.catch(body)
		if !caught {
			forward.ServeHTTP(w, r)
			return
		}
		if at.delivered {
			forward.ServeHTTP(httptest.NewRecorder(), r)
		}
		pass := make(chan bool, 1)
		p.stopped <- pass
		select {
		case passes := <-pass:
			if passes && !at.delivered {
				forward.ServeHTTP(w, r)
				return
			}
		case <-t.Context().Done():
		}
		panic(http.ErrAbortHandler)
	}))
	t.Cleanup(server.Close)
	address.Host = server.Listener.Addr().String()
	p.env.ClickHouseURL = address.String()
	return p
}

func (p *trap) catch(sql []byte) (at point, caught bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if caught = len(p.points) > 0 && regexp.MustCompile(p.points[0].sql).Match(sql); caught {
		at, p.points = p.points[0], p.points[1:]
	}
	return at, caught
}

// set names the points to stop at, in order.
func (p *trap) set(points ...point) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.points = points
}

// reach waits for the next point. Its statement then passes, or has its connection cut.
func (p *trap) reach() (pass, cut func()) {
	p.t.Helper()
	select {
	case verdict := <-p.stopped:
		return func() { verdict <- true }, func() { verdict <- false }
	case <-changetest.Context(p.t).Done():
		p.mu.Lock()
		defer p.mu.Unlock()
		require.FailNow(p.t, "never reached", "%+v", p.points)
		return nil, nil
	}
}
