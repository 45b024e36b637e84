// Package release passes a lock on once its holder has stopped. It fences the holder,
// checks ClickHouse, and ends the lease when nothing of the holder is left. Whether
// that is so, and if not why the lease is still Releasing, is the pure function decide.
package release

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// HolderWait is how long a holder that has finished waits for its locks to pass on.
	// Waiting longer could time out a step that succeeded, and make it run twice.
	HolderWait = 2 * time.Second
	// CheckEvery is the pause between checks for a lease that is slow to go quiet.
	CheckEvery = 250 * time.Millisecond
)

// Releaser takes Releasing leases to their end. Every step may be repeated, by any
// process. Each round fences first, and then checks ClickHouse once for all its leases.
type Releaser struct {
	*backend.Backend
	// Unnotified is pulled when a lease has been ended from outside, and its run must be told.
	Unnotified task.Trigger

	// patience is how long it keeps at one lease, and notQuiet what it does for one that must wait.
	patience time.Duration
	notQuiet func(context.Context, *release) error
	// stoppingMerges is held while merges are stopped for an abort.
	stoppingMerges sync.Mutex

	mu       sync.Mutex
	releases map[string]*release
	added    task.Trigger
}

// release is what a process remembers of one Releasing lease.
type release struct {
	// Lease is as last read. fresh means that it need not be read for the next round.
	*lease.Lease
	fresh      bool
	since, due time.Time
	// closed are the ids of its sessions that are known to be closed.
	closed map[string]bool
	// unfenced is what it could still write through, and found what ClickHouse showed, in this round.
	unfenced []lease.Wait
	found    inspect.Findings
	decision
	commands commands
	// authors are those of an aborted lease's mutations, by table.
	authors map[lockengine.Table]*task.Slow[map[string]string]
}

// ForWorker returns a releaser that tries only while the holder waits. The server has the rights and the time for the rest.
func ForWorker(b *backend.Backend) *Releaser {
	r := &Releaser{Backend: b, patience: HolderWait}
	r.notQuiet = func(ctx context.Context, rel *release) error {
		r.killStatements(ctx, rel)
		return nil
	}
	return r.start()
}

// ForServer returns a releaser that never gives up. It also kills what an aborted holder
// left, and records what each lease waits for: a worker may see less than it does.
func ForServer(b *backend.Backend) *Releaser {
	r := &Releaser{Backend: b, patience: math.MaxInt64}
	r.notQuiet = func(ctx context.Context, rel *release) error {
		spared := r.killStatements(ctx, rel)
		err := r.killAborted(ctx, rel, spared)
		waits := rel.waits(spared)
		if len(waits) == 0 {
			waits = []lease.Wait{{Kind: lease.WaitChild, Message: "work nested in it has not ended yet"}}
		}
		if err != nil || reflect.DeepEqual(waits, rel.Waits) {
			return err
		}
		return r.DB.SetWaits(ctx, rel.ID, waits)
	}
	return r.start()
}

func (r *Releaser) start() *Releaser {
	r.releases, r.added, r.Unnotified = make(map[string]*release), task.NewTrigger(), task.NewTrigger()
	r.Tasks.Go(func() {
		for next := time.Hour; r.added.Wait(r.Tasks, next); {
			var due map[string]*release
			if due, next = r.takeDue(); len(due) == 0 {
				continue
			}
			if err := r.round(due); err != nil && r.Tasks.Err() == nil && !errors.Is(err, lockengine.Unavailable) {
				r.Log.Error("cannot release", zap.Error(err))
			}
		}
	})
	return r
}

// Stop ends a lease, and begins to release whatever that left Releasing.
func (r *Releaser) Stop(ctx context.Context, id string, e postgres.Ending) (postgres.Stopped, error) {
	stopped, err := r.DB.Stop(ctx, id, e)
	if err != nil {
		return stopped, err
	}
	if stopped.Changed && !e.ByHolder {
		r.Unnotified.Pull()
	}
	if stopped.Changed && stopped.Outcome == lease.Done && stopped.State == lease.Releasing {
		r.add(stopped.Lease, id)
	}
	r.add(nil, stopped.Releasing...)
	return stopped, nil
}

// AdoptAbandoned begins to release the leases that their own process will not see through.
func (r *Releaser) AdoptAbandoned(ctx context.Context) error {
	ids, err := r.DB.Query.AbandonedReleases(ctx, 500*time.Millisecond)
	r.add(nil, ids...)
	return err
}

func (r *Releaser) add(known *lease.Lease, ids ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range ids {
		if r.releases[id] == nil {
			r.releases[id] = &release{
				Lease: known, fresh: known != nil, since: time.Now(), closed: make(map[string]bool), authors: make(map[lockengine.Table]*task.Slow[map[string]string]),
			}
			r.added.Pull()
		}
	}
}

func (r *Releaser) drop(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.releases, id)
}

// takeDue returns the leases to check now, and how long until the next is due. A lease
// is checked often at first, and then on a beat that all of them share.
func (r *Releaser) takeDue() (due map[string]*release, next time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	due, next = make(map[string]*release), time.Hour
	now := time.Now()
	for id, rel := range r.releases {
		age := now.Sub(rel.since)
		if age > r.patience {
			delete(r.releases, id)
			continue
		}
		if !rel.due.After(now) {
			due[id], rel.due = rel, now.Truncate(CheckEvery).Add(CheckEvery)
			if age < CheckEvery {
				rel.due = now.Add(CheckEvery / 10)
			}
		}
		next = min(next, rel.due.Sub(now))
	}
	return due, next
}

func (r *Releaser) round(due map[string]*release) error {
	ctx, cancel := context.WithTimeout(r.Tasks, 6*backend.CallTimeout)
	defer cancel()
	if err := r.reread(ctx, due); err != nil || len(due) == 0 {
		return err
	}
	var fences errgroup.Group
	fences.SetLimit(16)
	var tables []lockengine.Table
	for _, rel := range due {
		tables = append(tables, rel.Tables(lease.MayWrite)...)
		fences.Go(func() error {
			rel.unfenced = r.closeSessions(ctx, rel)
			return nil
		})
	}
	_ = fences.Wait()

	found, checkErr := r.Warehouse.Check(ctx, tables)
	found = r.WithoutGone(ctx, found)
	var quiet []string
	for id, rel := range due {
		rel.found, rel.decision = found, decide(rel.Lease, rel.unfenced, rel.progress, check{Findings: found, err: checkErr, ran: rel.commands.outcomes()})
		rel.commands.run(r.Tasks, r.Warehouse, found, rel.command)
		if rel.record != nil {
			if err := r.DB.SetRemaining(ctx, rel.Lease, *rel.record); err != nil {
				return err
			}
		}
		if rel.passesOn() {
			quiet = append(quiet, id)
		}
	}
	unmutated := inspect.Filter(tables, func(t lockengine.Table) bool { return checkErr == nil && found.ShowsNoMutation(t) })
	return r.finish(ctx, due, quiet, unmutated)
}

// reread drops from due the leases that are no longer Releasing.
func (r *Releaser) reread(ctx context.Context, due map[string]*release) error {
	var ids []string
	for id, rel := range due {
		if !rel.fresh {
			ids, rel.Lease = append(ids, id), nil
		}
		rel.fresh = false
	}
	if len(ids) == 0 {
		return nil
	}
	leases, err := r.DB.GetAll(ctx, ids)
	if err != nil {
		return err
	}
	for _, l := range leases {
		due[l.ID].Lease = l
	}
	for id, rel := range due {
		if rel.Lease == nil || rel.State != lease.Releasing {
			delete(due, id)
			r.drop(id)
		}
	}
	return nil
}

// finish passes on the quiet leases' locks, and attends to the others.
func (r *Releaser) finish(ctx context.Context, due map[string]*release, quiet []string, unmutated []lockengine.Table) (err error) {
	var ended []string
	if len(quiet) > 0 {
		if ended, err = r.DB.Finish(ctx, quiet, unmutated...); err != nil {
			return err
		}
	}
	for id, rel := range due {
		if slices.Contains(ended, id) {
			r.drop(id)
			r.LogOf(rel.Lease).Debug("released", zap.String("outcome", string(rel.Outcome)))
		} else {
			err = errors.Join(err, r.notQuiet(ctx, rel))
		}
	}
	return err
}

// closeSessions fences a lease, and returns what is left open.
func (r *Releaser) closeSessions(ctx context.Context, rel *release) (open []lease.Wait) {
	// A proxy's sessions are its clients' own, and outlive the lease. Its word is the fence while it is alive.
	if rel.HeldByProxy() && rel.Acknowledged {
		return nil
	}
	// If the replicas cannot be read, none counts as gone.
	replicas := sync.OnceValues(func() (postgres.Replicas, error) { return r.DB.Replicas(ctx) })
	for _, s := range rel.Sessions {
		if rel.closed[s.ID] {
			continue
		}
		err := r.Warehouse.CloseSession(ctx, s)
		if rel.closed[s.ID] = err == nil; err == nil {
			continue
		}
		wait := lease.Wait{Kind: lease.WaitSession, Message: "a request is still in flight on one of its sessions"}
		if !errors.Is(err, session.ErrSessionBusy) {
			known, _ := replicas()
			name := cmp.Or(known.Names[s.Node], s.Node)
			if slices.Contains(known.Gone, name) {
				continue
			}
			wait = lease.Wait{Kind: lease.WaitReplica, Replica: name, Message: fmt.Sprintf("its session on %s cannot be closed: %v", name, err)}
		}
		open = addOnce(open, wait)
	}
	return open
}
