package locker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// maxClientSessions is how many clients' sessions an append lease records before a new one replaces it.
const maxClientSessions = 256

// appendLease is the lease that this process's inserts into one table share.
type appendLease struct {
	*hold
	// inserts counts them by user since the last report. The locker's mutex guards it.
	inserts map[string]int
}

// appendRows runs an insert under its table's shared lease.
func (c *call) appendRows(table string) (relay.Permit, error) {
	// An older answer will do while the insert neither waits nor takes a new lock.
	since := c.began.Add(-time.Second)
	if c.isAppending(table) {
		since = c.recently()
	}
	if ok, err := c.may(inserting, table, since); err != nil {
		return relay.Permit{}, err
	} else if !ok {
		return relay.Permit{}, errDenied
	}
	h, err := c.acquire(c.maxWait, func() *hold { return c.joinAppends(table, c.profile.User) })
	if err != nil {
		return relay.Permit{}, err
	}
	c.atEnd(func(relay.Outcome) { h.leave() })
	permit, err := c.fenced(h)
	if h.clientSessions() >= maxClientSessions {
		h.close()
	}
	return permit, err
}

func (l *Locker) isAppending(table string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.appends[table]
	return a != nil && a.isGranted()
}

// joinAppends returns the table's shared lease, which it requests if there is none that admits statements.
func (l *Locker) joinAppends(table, user string) *hold {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.appends[table]
	if a != nil && a.isGranted() && a.guard.Err() != nil {
		a.close()
	}
	if a == nil || !a.join() {
		// Without a job it stays out of the job log.
		r := l.request(lockengine.Append(table), lockengine.Who{Label: statement.Shorten("inserts by " + user)})
		a = &appendLease{hold: l.start(r), inserts: make(map[string]int)}
		l.appends[table] = a
		l.tasks.Go(func() { l.watchAppends(table, a) })
	}
	a.inserts[user]++
	return a.hold
}

// watchAppends closes a shared lease when it is wanted, and forgets it when it has ended.
func (l *Locker) watchAppends(table string, a *appendLease) {
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.appends[table] == a {
			delete(l.appends, table)
		}
	}()
	select {
	case <-a.ended:
		return
	case <-a.granted:
	}
	// The checks can hang in an outage, and must not delay stepping aside.
	ctx, stopChecks := context.WithCancel(l.tasks)
	defer stopChecks()
	l.tasks.Go(func() { l.checkAppends(ctx, a) })
	select {
	case <-a.ended:
	case <-a.Wanted():
		a.close()
	}
}

// checkAppends reports the lease's users and rate at every heartbeat. It closes the lease if no
// insert came since the last one, or if a new materialized view leads to a table that the lease lacks.
func (l *Locker) checkAppends(ctx context.Context, a *appendLease) {
	for since := time.Now(); task.Sleep(ctx, l.holder.Timing().Heartbeat); {
		l.mu.Lock()
		inserts := a.inserts
		a.inserts = make(map[string]int)
		l.mu.Unlock()
		label := a.Label // An idle lease has no rate, and goes into the history as it began.
		if len(inserts) > 0 {
			label = describeInserts(inserts, time.Since(since))
		}
		since = time.Now()

		check, cancel := context.WithTimeout(ctx, l.holder.Timing().Heartbeat)
		if needed, err := l.holder.Resolve(check, a.Request); err == nil && !sameTables(a.Resources, needed) {
			a.close()
		}
		// While PostgreSQL is down an idle lease is kept, since the next insert could get no other.
		if l.holder.DB.Query.SetLeaseLabel(check, a.ID, label) == nil && len(inserts) == 0 {
			a.closeIfUnused()
		}
		cancel()
	}
}

func sameTables(a, b []lockengine.Resource) bool {
	return slices.EqualFunc(a, b, func(x, y lockengine.Resource) bool { return x.Table == y.Table })
}

func describeInserts(byUser map[string]int, during time.Duration) string {
	total := 0
	for _, n := range byUser {
		total += n
	}
	users := strings.Join(slices.Sorted(maps.Keys(byUser)), ", ")
	return statement.Shorten(fmt.Sprintf("%.1f inserts a second by %s", float64(total)/during.Seconds(), users))
}
