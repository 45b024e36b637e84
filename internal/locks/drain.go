package locks

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

// drainer takes Releasing leases to their end: fence, then quiet, then pass on.
// Every step may be repeated, by any process. Each round fences first and then
// looks at ClickHouse once for all its leases.
type drainer struct {
	mu     sync.Mutex
	leases map[string]*draining
	added  nudge
}

type draining struct {
	since, due time.Time
	// closed are the ids of its sessions that are known to be closed.
	closed map[string]bool
	// stopped is the lease as its holder has just left it, which spares the first round a read.
	stopped *store.Lease
	// delivery begins once it is fenced and its statements have ended.
	delivery *clickhouse.Delivery
	// mutating means that the last check found a mutation, or a part of one.
	mutating bool
	// authors are those of an aborted lease's mutations, by table.
	authors map[lockengine.Table]*clickhouse.Background[map[string]string]
}

// drainEvery is the pause between looks at a lease that is slow to go quiet.
const drainEvery = 250 * time.Millisecond

func (d *drainer) add(ids ...string) { d.addStopped(store.Stopped{Releasing: ids}) }

func (d *drainer) addStopped(s store.Stopped) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, id := range s.Releasing {
		if d.leases[id] == nil {
			d.leases[id] = &draining{since: time.Now(), closed: make(map[string]bool), authors: make(map[lockengine.Table]*clickhouse.Background[map[string]string])}
			if s.Changed && s.ID == id && s.Outcome == store.Done {
				d.leases[id].stopped = s.Lease
			}
			d.added.send()
		}
	}
}

func (d *drainer) drop(ids ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, id := range ids {
		delete(d.leases, id)
	}
}

// take returns the leases that are due, and how long until the next is. A lease
// is looked at often at first, and then on a beat that all of them share.
func (d *drainer) take(keepFor time.Duration) (due map[string]*draining, next time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	due, next = make(map[string]*draining), time.Hour
	now := time.Now()
	for id, lease := range d.leases {
		age := now.Sub(lease.since)
		if keepFor > 0 && age > keepFor {
			delete(d.leases, id)
			continue
		}
		if !lease.due.After(now) {
			due[id], lease.due = lease, now.Truncate(drainEvery).Add(drainEvery)
			if age < drainEvery {
				lease.due = now.Add(drainEvery / 10)
			}
		}
		next = min(next, lease.due.Sub(now))
	}
	return due, next
}

func (m *Manager) startDraining() {
	d := &m.drainer
	d.leases, d.added = make(map[string]*draining), newNudge()
	// A worker tries only while its caller lingers. The server has the rights and the time for the rest.
	keepFor := Linger
	if m.config != nil {
		keepFor = 0
	}
	m.background(func() {
		for next := time.Hour; sleep(m.ctx, next, d.added); {
			var due map[string]*draining
			if due, next = d.take(keepFor); len(due) == 0 {
				continue
			}
			if err := m.drainRound(due); err != nil && m.ctx.Err() == nil && lockengine.CodeOf(err) != lockengine.Unavailable {
				m.log.Error("cannot release", zap.Error(err))
			}
		}
	})
}

// verdict is what one round found out about one lease.
type verdict struct {
	*store.Lease
	progress *draining
	waits    []store.Wait
	// fenced means that it can start nothing new.
	fenced bool
	left   leftovers
}

func (m *Manager) drainRound(due map[string]*draining) error {
	ctx, cancel := context.WithTimeout(m.ctx, 6*callTimeout)
	defer cancel()
	verdicts, err := m.stillReleasing(ctx, due)
	if err != nil || len(verdicts) == 0 {
		return err
	}
	replicas := m.knownReplicas(ctx)
	var fences errgroup.Group
	fences.SetLimit(16)
	var tables []lockengine.Table
	for _, v := range verdicts {
		tables = append(tables, v.Tables(mayWrite)...)
		fences.Go(func() error {
			v.waits = m.fence(ctx, v.Lease, v.progress, replicas)
			v.fenced = len(v.waits) == 0
			return nil
		})
	}
	_ = fences.Wait()

	began := time.Now()
	survey, surveyErr := m.warehouse.Survey(ctx, tables)
	survey = withoutGone(survey, replicas)
	var quiet []string
	for _, v := range verdicts {
		if surveyErr != nil {
			v.waits = append(v.waits, store.Wait{Kind: store.WaitCheck, Message: "cannot check ClickHouse: " + surveyErr.Error()})
		} else if err := m.judge(ctx, v, survey); err != nil {
			return err
		}
		if len(v.waits) == 0 {
			quiet = append(quiet, v.ID)
		}
	}
	var calm []lockengine.Table
	if len(quiet) > 0 && time.Since(began) < earlyLookLasts {
		calm = filter(tables, func(t lockengine.Table) bool {
			return survey.Hidden[t] == nil && len(on([]lockengine.Table{t}, survey.Mutations)) == 0
		})
	}
	return m.conclude(ctx, verdicts, quiet, calm)
}

func (m *Manager) stillReleasing(ctx context.Context, due map[string]*draining) ([]*verdict, error) {
	var ids []string
	var verdicts []*verdict
	for id, d := range due {
		if d.stopped == nil {
			ids = append(ids, id)
		} else {
			verdicts, d.stopped = append(verdicts, &verdict{Lease: d.stopped, progress: d}), nil
		}
	}
	if len(ids) == 0 {
		return verdicts, nil
	}
	leases, err := m.store.GetAll(ctx, ids)
	if err != nil {
		return nil, err
	}
	for _, l := range leases {
		if l.State == store.Releasing {
			verdicts = append(verdicts, &verdict{Lease: l, progress: due[l.ID]})
			ids = slices.DeleteFunc(ids, func(id string) bool { return id == l.ID })
		}
	}
	m.drainer.drop(ids...)
	return verdicts, nil
}

// conclude passes on the quiet leases' locks, and records why the others must wait.
func (m *Manager) conclude(ctx context.Context, verdicts []*verdict, quiet []string, calm []lockengine.Table) (err error) {
	var ended []string
	if len(quiet) > 0 {
		if ended, err = m.store.Finish(ctx, quiet, calm); err != nil {
			return err
		}
		m.drainer.drop(ended...)
	}
	for _, v := range verdicts {
		if slices.Contains(ended, v.ID) {
			m.logOf(v.Lease).Debug("released", zap.String("outcome", string(v.Outcome)))
			continue
		}
		if len(v.waits) == 0 {
			v.waits = []store.Wait{{Kind: store.WaitChild, Message: "work nested in it has not ended yet"}}
		}
		// A worker may see less than the server does, so only the server's view is shown.
		if m.config != nil && !reflect.DeepEqual(v.waits, v.Waits) {
			err = errors.Join(err, m.store.SetWaits(ctx, v.ID, v.waits))
		}
	}
	return err
}

// awaitedWord says if a lease's process must still confirm that it has stopped. No session
// fences a client-fenced holder, nor the command of `tablelock run` on a connection of its own.
func awaitedWord(l *store.Lease) []store.Wait {
	// It stops by itself within stale_after of its last renewal. A run's lease may never have renewed.
	since := l.HeartbeatAt
	if l.Life == store.ByRun {
		since = *l.ReleasingAt
	}
	until, what := since.Add(l.StaleAfter), "is client-fenced and has not confirmed that it stopped"
	switch {
	case l.Passive || l.Acknowledged || !l.Now.Before(until):
		return nil
	case l.Fence == config.FenceClient:
	case l.Process.Role == store.RoleRun:
		what = "has not confirmed that its command has stopped"
	default:
		return nil
	}
	return []store.Wait{{Kind: store.WaitAcknowledgement, Message: fmt.Sprintf(
		"its process %s %s; it must have by %s", l.Process.Name, what, until.UTC().Format(time.DateTime+" MST"))}}
}

// fence closes what a lease could still write through, and returns what is left open.
func (m *Manager) fence(ctx context.Context, l *store.Lease, d *draining, replicas func() store.Replicas) []store.Wait {
	waits := awaitedWord(l)
	for _, s := range l.Sessions {
		if d.closed[s.ID] {
			continue
		}
		err := m.warehouse.CloseSession(ctx, s)
		if d.closed[s.ID] = err == nil; err == nil {
			continue
		}
		wait := store.Wait{Kind: store.WaitSession, Message: "a request is still in flight on one of its sessions"}
		if !errors.Is(err, clickhouse.ErrSessionBusy) {
			name := s.Node
			if known := replicas().Names[s.Node]; known != "" {
				name = known
			}
			if slices.Contains(replicas().Gone, name) {
				continue
			}
			wait = store.Wait{Kind: store.WaitReplica, Replica: name, Message: fmt.Sprintf("its session on %s cannot be closed: %v", name, err)}
		}
		if !slices.ContainsFunc(waits, func(w store.Wait) bool { return w.Kind == wait.Kind && w.Replica == wait.Replica }) {
			waits = append(waits, wait)
		}
	}
	return waits
}
