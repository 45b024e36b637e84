package backend

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/reach"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// Shared lets any number of callers share one query to ClickHouse at a time.
// Each gets the answer of a query that began after its call.
type Shared[T any] struct {
	tasks *task.Group
	query func(context.Context, []lockengine.Table) (T, error)

	mu      sync.Mutex
	next    *round[T]
	running bool
}

type round[T any] struct {
	tables []lockengine.Table
	done   chan struct{}
	answer T
	err    error
}

// Start joins the next query, and returns a function that waits for its answer.
func (s *Shared[T]) Start(tables []lockengine.Table) func(context.Context) (T, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = &round[T]{done: make(chan struct{})}
	}
	r := s.next
	r.tables = append(r.tables, tables...)
	s.running = s.running || s.tasks.Go(s.run)
	return func(ctx context.Context) (none T, err error) {
		select {
		case <-r.done:
			return r.answer, r.err
		case <-s.tasks.Done():
			return none, ErrClosed
		case <-ctx.Done():
			return none, reach.Plain(ctx.Err())
		}
	}
}

func (s *Shared[T]) run() {
	for {
		s.mu.Lock()
		r := s.next
		s.next, s.running = nil, r != nil
		s.mu.Unlock()
		if r == nil {
			return
		}
		r.answer, r.err = s.query(s.tasks, r.tables)
		close(r.done)
	}
}

// unlinkedFor is how long a table is assumed to have no views when it is requested. If that
// is wrong the request only has to queue again: the check after the grant is always fresh.
const unlinkedFor = 5 * time.Second

// unlinked are the tables seen to lead to no other since some time.
type unlinked struct {
	mu     sync.Mutex
	tables map[lockengine.Table]bool
	since  time.Time
}

func (b *Backend) findLinks(ctx context.Context, tables []lockengine.Table) (inspect.Links, error) {
	links, err := b.Warehouse.Links(ctx, tables)
	u := &b.unlinked
	u.mu.Lock()
	defer u.mu.Unlock()
	if time.Since(u.since) > unlinkedFor {
		u.tables, u.since = make(map[lockengine.Table]bool), time.Now()
	}
	for _, t := range tables {
		u.tables[t] = err == nil && len(links[t]) == 0
	}
	return links, err
}

// KnownUnlinked reports whether none of the tables led to another a moment ago.
func (b *Backend) KnownUnlinked(tables []lockengine.Table) bool {
	u := &b.unlinked
	u.mu.Lock()
	defer u.mu.Unlock()
	return time.Since(u.since) <= unlinkedFor && !slices.ContainsFunc(tables, func(t lockengine.Table) bool { return !u.tables[t] })
}
