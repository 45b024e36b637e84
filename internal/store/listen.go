package store

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// Subscribe calls fn with the payload of each NOTIFY on the channel, until the
// returned function is called. fn must not block. It also gets an empty payload
// whenever notifications may have been missed, the start included.
func (s *Store) Subscribe(channel string, fn func(payload string)) (cancel func()) {
	l, sub := s.listener, &subscription{channel, fn}
	l.mu.Lock()
	defer l.mu.Unlock()
	known := slices.Contains(l.channels(), channel)
	l.subscriptions[sub] = true
	if !known && l.interrupt != nil {
		l.interrupt()
	}
	l.start.Do(func() { l.done.Go(l.run) })
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.subscriptions, sub)
	}
}

type subscription struct {
	channel string
	fn      func(string)
}

// listener shares one connection among all subscriptions.
type listener struct {
	config *pgx.ConnConfig
	ctx    context.Context
	stop   context.CancelFunc
	start  sync.Once
	done   sync.WaitGroup

	mu            sync.Mutex
	subscriptions map[*subscription]bool
	interrupt     context.CancelFunc
}

func newListener(config *pgx.ConnConfig) *listener {
	l := &listener{config: config, subscriptions: make(map[*subscription]bool)}
	l.ctx, l.stop = context.WithCancel(context.Background())
	return l
}

func (l *listener) close() {
	l.stop()
	l.done.Wait()
}

func (l *listener) reconnect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.interrupt != nil {
		l.interrupt()
	}
}

func (l *listener) channels() []string {
	var names []string
	for sub := range l.subscriptions {
		names = append(names, sub.channel)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func (l *listener) run() {
	for l.ctx.Err() == nil {
		ctx, interrupt := context.WithCancel(l.ctx)
		l.mu.Lock()
		l.interrupt = interrupt
		channels := l.channels()
		l.mu.Unlock()
		l.listen(ctx, channels)
		select {
		case <-ctx.Done():
		case <-time.After(200 * time.Millisecond):
		}
		interrupt()
	}
}

// listen returns when the connection fails. Subscribers poll as well, so the cause is theirs to report.
func (l *listener) listen(ctx context.Context, channels []string) {
	conn, err := pgx.ConnectConfig(ctx, l.config)
	if err != nil {
		return
	}
	defer func() { _ = conn.Close(ctx) }()
	for _, channel := range channels {
		if _, err := conn.Exec(ctx, "LISTEN "+pgx.Identifier{channel}.Sanitize()); err != nil {
			return
		}
		l.deliver(channel, "")
	}
	for {
		n, err := conn.WaitForNotification(ctx)
		if err != nil {
			return
		}
		l.deliver(n.Channel, n.Payload)
	}
}

func (l *listener) deliver(channel, payload string) {
	l.mu.Lock()
	subscriptions := slices.Collect(maps.Keys(l.subscriptions))
	l.mu.Unlock()
	for _, sub := range subscriptions {
		if sub.channel == channel {
			sub.fn(payload)
		}
	}
}
