// Package tablelocktest lets workflows and activities that take locks run in
// Temporal's test environment, with no services.
//
//	locks := tablelocktest.NewPlugin(nil)
//	env.SetWorkerOptions(worker.Options{Plugins: []worker.Plugin{locks}})
package tablelocktest

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/google/uuid"
	"go.temporal.io/sdk/worker"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/temporal/plugin"
	"github.com/tablelock/tablelock/lockengine"
)

// Plugin stands in for the real one. It checks each request as the real one
// does, and grants it at once unless told to refuse.
type Plugin struct {
	worker.Plugin
	fake *fake
}

// NewPlugin returns a plugin whose leases hand out conn, which may be a mock, or
// nil if the test runs no SQL.
func NewPlugin(conn driver.Conn) *Plugin {
	f := &fake{conn: conn, leases: make(map[string]*lease.Lease), refusals: make(map[string]lockengine.Code)}
	return &Plugin{Plugin: &plugin.Plugin{Locks: f}, fake: f}
}

// Refuse fails every later request for the table with that code, such as [lockengine.Busy].
func (p *Plugin) Refuse(table string, code lockengine.Code) {
	p.fake.mu.Lock()
	defer p.fake.mu.Unlock()
	if t, err := lockengine.ParseTable(table, database); err == nil {
		table = t.String()
	}
	p.fake.refusals[table] = code
}

// HandleHTTP makes handler answer the requests of every lease's HTTPClient. Until then they fail.
func (p *Plugin) HandleHTTP(handler http.Handler) {
	p.fake.mu.Lock()
	defer p.fake.mu.Unlock()
	p.fake.handler = handler
}

// Granted returns the requests granted so far, in order.
func (p *Plugin) Granted() []lockengine.Request {
	return p.fake.requests(func(*lease.Lease) bool { return true })
}

// Held returns the requests that are granted and not yet released.
func (p *Plugin) Held() []lockengine.Request {
	return p.fake.requests(func(l *lease.Lease) bool { return l.State == lease.Held })
}

const database = "default"

// fake implements plugin.Locks in memory.
type fake struct {
	conn driver.Conn

	mu       sync.Mutex
	leases   map[string]*lease.Lease
	granted  []*lease.Lease
	refusals map[string]lockengine.Code
	handler  http.Handler
}

func (f *fake) requests(keep func(*lease.Lease) bool) []lockengine.Request {
	f.mu.Lock()
	defer f.mu.Unlock()
	var requests []lockengine.Request
	for _, l := range f.granted {
		if keep(l) {
			requests = append(requests, l.Request)
		}
	}
	return requests
}

func (*fake) Timing() config.Timing { return config.Default().Timing }

func (f *fake) Request(_ context.Context, a holder.Request) (*lease.Lease, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	l := &lease.Lease{
		ID: cmp.Or(a.ID, uuid.NewString()), State: lease.Held, IsAttempt: a.Attempt, Request: a.Request, Database: database,
		Fence: config.FenceSession, Attempt: max(a.Run.ActivityAttempt, 1), Tokens: make(map[lockengine.QueueKey]uint64),
	}
	if parent := f.leases[a.Parent]; parent != nil {
		if l.Ancestors = append(slices.Clone(parent.Ancestors), parent.ID); a.Attempt {
			l.Request, l.Resources, l.Tokens = parent.Request, parent.Resources, parent.Tokens
		}
	}
	if !a.Attempt {
		var err error
		if l.Resources, err = a.Request.Resources(database); err != nil {
			return nil, err
		}
		for _, r := range l.Resources {
			if code := f.refusals[r.Table]; code != "" {
				return nil, &lockengine.Error{Code: code, Table: r.Table, Message: string(code) + ": the test refuses " + r.Table}
			}
			l.Tokens[r.Queue()] = uint64(len(f.granted)) + 1
		}
		f.granted = append(f.granted, l)
	}
	f.leases[l.ID] = l
	return new(*l), nil
}

func (f *fake) Get(_ context.Context, id string) (*lease.Lease, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if l := f.leases[id]; l != nil {
		return new(*l), nil
	}
	return nil, lockengine.Errorf(lockengine.NotFound, "there is no lease %s", id)
}

func (f *fake) Await(ctx context.Context, id string, _ func(lockengine.Reason)) (*lease.Lease, error) {
	return f.Get(ctx, id)
}

func (f *fake) Withdraw(_ context.Context, id string, outcome lease.Outcome, _ string) (*lease.Lease, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	l := cmp.Or(f.leases[id], &lease.Lease{ID: id})
	l.State, l.Outcome = lease.Ended, outcome
	return new(*l), nil
}

func (f *fake) Hold(ctx context.Context, a holder.Request, _ func(lockengine.Reason), work func(context.Context, *holder.Holding) error) error {
	l, err := f.Request(ctx, a)
	if err != nil {
		return err
	}
	defer func() { _, _ = f.Withdraw(ctx, l.ID, lease.Done, "") }()
	return work(context.WithValue(ctx, plugin.TransportKey{}, f), &holder.Holding{Lease: l, Conn: f.conn})
}

func (f *fake) RoundTrip(req *http.Request) (*http.Response, error) {
	f.mu.Lock()
	handler := f.handler
	f.mu.Unlock()
	if req = req.Clone(req.Context()); req.Body == nil {
		req.Body = http.NoBody // A handler may count on a body.
	}
	defer req.Body.Close()
	if handler == nil {
		return nil, errors.New("a unit test has no ClickHouse; give tablelocktest's plugin a handler with HandleHTTP")
	}
	answer := httptest.NewRecorder()
	handler.ServeHTTP(answer, req)
	return answer.Result(), nil
}
