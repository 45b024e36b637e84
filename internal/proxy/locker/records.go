package locker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// recordsKeptFor is how long after its locks have ended a session that never unlocked goes on failing.
const recordsKeptFor = 7 * 24 * time.Hour

// records knows which HTTP sessions ran LOCK TABLE, through any process, and have not unlocked. Such a
// session outlives its proxy, so PostgreSQL has a record of it. All other sessions are spared the lookup.
type records struct {
	mu sync.Mutex
	// reads says, by key, whether one of the session's locks is a READ.
	reads map[string]bool
}

// recordKey is empty for a client without an HTTP session.
func recordKey(c relay.Client) string {
	if c.Native || c.Session == "" {
		return ""
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q", c.User, c.Session))
	return hex.EncodeToString(sum[:])
}

func (r *records) has(key string, withReads bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	reads, found := r.reads[key]
	return found && (reads || !withReads)
}

func (r *records) note(key string, exists, reads bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if delete(r.reads, key); exists {
		r.reads[key] = reads
	}
}

// followRecords loads the keys, and keeps them current until Close.
func (l *Locker) followRecords(ctx context.Context) error {
	l.records.reads = make(map[string]bool)
	missed := task.NewTrigger()
	context.AfterFunc(l.tasks, l.holder.DB.FollowProxySessions(l.records.note, missed.Pull))
	if err := l.loadRecords(ctx); err != nil {
		return err
	}
	l.tasks.Repeat(l.log, task.Chore{Name: "read which sessions have locks", Every: time.Hour, Early: missed, Run: func(ctx context.Context) error {
		return task.ThroughOutage(ctx, func() error {
			return cmp.Or(l.holder.DB.Query.PruneProxySessions(ctx, recordsKeptFor), l.loadRecords(ctx))
		})
	}})
	return nil
}

// loadRecords only adds keys, since a notification may be newer than what it read. A key too many costs one lookup.
func (l *Locker) loadRecords(ctx context.Context) error {
	rows, err := l.holder.DB.Query.ProxySessionKeys(ctx)
	for _, row := range rows {
		l.records.note(row.Key, true, row.HasReads || l.records.has(row.Key, true))
	}
	return err
}

func (l *Locker) recordLocks(ctx context.Context, key string, locks *sessionLocks) error {
	if key == "" {
		return nil
	}
	reads := []string{}
	for _, t := range locks.reads {
		reads = append(reads, t.String())
	}
	ctx, cancel := context.WithTimeout(ctx, backend.CallTimeout)
	defer cancel()
	err := l.holder.DB.Query.SaveProxySession(ctx, key, locks.lease, reads)
	if err == nil {
		l.records.note(key, true, len(locks.reads) > 0)
	}
	return err
}

func (l *Locker) deleteRecord(ctx context.Context, key string) error {
	if key == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, backend.CallTimeout)
	defer cancel()
	err := l.holder.DB.Query.DeleteProxySession(ctx, key)
	if err == nil {
		l.records.note(key, false, false)
	}
	return err
}

// recordLoss adds a cause that the lease itself does not show. Without it the session still fails.
func (l *Locker) recordLoss(key, lease string, cause error) {
	if key == "" {
		return
	}
	ctx, cancel := context.WithTimeout(l.tasks, backend.CallTimeout)
	defer cancel()
	if err := l.holder.DB.Query.SetProxySessionCause(ctx, key, lease, cause.Error()); err != nil {
		l.log.Debug("cannot record why a session lost its locks", zap.String("lease", lease), zap.Error(err))
	}
}

// recordedLocks returns the locks of a session that this process does not hold, which are therefore lost, or nil.
func (l *Locker) recordedLocks(ctx context.Context, key string) (*sessionLocks, error) {
	ctx, cancel := context.WithTimeout(ctx, backend.CallTimeout)
	defer cancel()
	record, err := l.holder.DB.Query.ProxySession(ctx, key)
	if errors.Is(err, lockengine.NotFound) {
		l.records.note(key, false, false)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	locks := &sessionLocks{lease: record.Lease, lost: l.causeOf(ctx, record)}
	for _, name := range record.Reads {
		table, err := lockengine.ParseCanonical(name)
		if err != nil {
			return nil, err
		}
		locks.reads = append(locks.reads, table)
	}
	return locks, nil
}

func (l *Locker) causeOf(ctx context.Context, record query.ProxySessionRow) error {
	if record.Cause != "" {
		return errors.New(record.Cause)
	}
	switch taken, err := l.holder.Get(ctx, record.Lease); {
	case err != nil:
		return fmt.Errorf("its lease %s has ended", record.Lease)
	case taken.Error != nil:
		return taken.Error
	case taken.Outcome != "":
		return fmt.Errorf("the proxy process %s, which held them, has stopped", taken.Process.Name)
	default:
		return fmt.Errorf("it took them through the proxy process %s, and this is another, or that one has restarted", taken.Process.Name)
	}
}
