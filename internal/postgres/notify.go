package postgres

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgxlisten"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// The channels of NOTIFY, each with what its payload names.
const (
	ChangeChannel   = "tablelock_changes"        // a change whose status has changed
	LoadChannel     = "tablelock_load_runs"      // a run of a load that has ended
	EventChannel    = "tablelock_events"         // a person who has a new event
	SettingsChannel = "tablelock_settings"       // nothing: the server's settings have changed
	DiscoverChannel = "tablelock_discover"       // a holder's node that the settings do not know
	batchChannel    = "tablelock_batches"        // the hash of a queue whose expected batch is numbered
	leaseChannel    = "tablelock_leases"         // id:state for each lease that changed, between commas, or id:word:batch for a Next
	sessionChannel  = "tablelock_proxy_sessions" // key:change for a proxy's session that was saved or deleted
)

// listener shares one connection among all subscriptions.
type listener struct {
	config    *pgx.ConnConfig
	tasks     *task.Group
	start     sync.Once
	reconnect task.Trigger

	mu            sync.Mutex
	subscriptions map[*func(payload string)]string
}

func newListener(config *pgx.ConnConfig) *listener {
	return &listener{config: config, tasks: task.NewGroup(context.Background()), reconnect: task.NewTrigger(), subscriptions: make(map[*func(string)]string)}
}

// run logs no failure. Subscribers poll as well, so the cause is theirs to report.
func (l *listener) run() {
	conn := pgxlisten.Listener{
		Connect: func(ctx context.Context) (*pgx.Conn, error) { return pgx.ConnectConfig(ctx, l.config) }, ReconnectDelay: 200 * time.Millisecond,
	}
	for _, channel := range []string{ChangeChannel, LoadChannel, EventChannel, SettingsChannel, DiscoverChannel, batchChannel, leaseChannel, sessionChannel} {
		conn.Handle(channel, l)
	}
	for live := true; live; {
		listening := task.NewGroup(l.tasks)
		listening.Go(func() { _ = conn.Listen(listening) })
		live = l.reconnect.Wait(l.tasks, math.MaxInt64)
		listening.Close()
	}
}

func (l *listener) HandleBacklog(ctx context.Context, channel string, conn *pgx.Conn) error {
	return l.HandleNotification(ctx, &pgconn.Notification{Channel: channel}, conn)
}

func (l *listener) HandleNotification(_ context.Context, n *pgconn.Notification, _ *pgx.Conn) error {
	l.mu.Lock()
	subscriptions := maps.Clone(l.subscriptions)
	l.mu.Unlock()
	for fn, channel := range subscriptions {
		if channel == n.Channel {
			(*fn)(n.Payload)
		}
	}
	return nil
}

// Subscribe calls fn with the payload of each notification on the channel, until the
// returned function is called. fn must not block. It also gets an empty payload
// whenever notifications may have been missed.
func (s *DB) Subscribe(channel string, fn func(payload string)) (cancel func()) {
	l := s.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	l.subscriptions[&fn] = channel
	l.start.Do(func() { l.tasks.Go(l.run) })
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.subscriptions, &fn)
	}
}

// Watch calls check now, after each notification on the channel that names key, and
// on a slow poll, until it is done, fails or ctx ends. It rides out outages.
func (s *DB) Watch(ctx context.Context, channel, key string, check func() (done bool, err error)) error {
	notified := task.NewTrigger()
	defer s.Subscribe(channel, func(payload string) {
		if payload == key || payload == "" {
			notified.Pull()
		}
	})()
	for {
		if done, err := check(); ctx.Err() == nil && (done || err != nil && !errors.Is(err, lockengine.Unavailable)) {
			return err
		}
		if !notified.Wait(ctx, 2*time.Second) {
			return ctx.Err()
		}
	}
}

// announce has the transaction notify everyone of a lease's new state.
func (t *txn) announce(l *lease.Lease) { t.changed = append(t.changed, l.ID+":"+string(l.State)) }

func (t *txn) notifyChanged() {
	const perPayload = 160 // at most 47 bytes each, of 8,000
	for leases := range slices.Chunk(t.changed, perPayload) {
		t.write(t.Notify(t.ctx, leaseChannel, strings.Join(leases, ",")))
	}
}

// Next says that a batch which should grant a lease has been numbered.
type Next struct {
	Lease string
	Batch int64
	// Unmutated adds that the queue's table had no mutation when the holder before was found quiet.
	Unmutated bool
}

// These are a Next's words, as released workers read them.
const nextWord, nextUnmutatedWord = "likely", "calm"

func (t *txn) notifyNextHolder(key lockengine.QueueKey) {
	word := nextWord
	if slices.ContainsFunc(t.unmutated, func(table lockengine.Table) bool { return table.String() == key.Table() }) {
		word = nextUnmutatedWord
	}
	t.write(t.NotifyNextHolder(t.ctx, word, queueHash(key)))
}

// FollowLeases calls changed with each lease's new state, next with each Next,
// and missed whenever notifications may have been lost. None may block.
func (s *DB) FollowLeases(changed func(id string, state lease.State), next func(Next), missed func()) {
	s.Subscribe(leaseChannel, func(payload string) {
		if payload == "" {
			missed()
		}
		for item := range strings.SplitSeq(payload, ",") {
			switch parts := strings.Split(item, ":"); len(parts) {
			case 2:
				changed(parts[0], lease.State(parts[1]))
			case 3:
				if batch, err := strconv.ParseInt(parts[2], 10, 64); err == nil {
					next(Next{parts[0], batch, parts[1] == nextUnmutatedWord})
				}
			}
		}
	})
}
