package postgres

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/lockengine"
)

// A queue's front is its holders, and the first waiters of each shape: the same parts and
// ancestors. Whoever waits behind a later waiter also waits behind the first of its shape.
// So the front gives every waiter its true reason, at a cost that does not grow with the queue.

// entryOf names a lease's entry in one queue.
type entryOf struct {
	queue uuid.UUID
	lease string
}

// readFronts also reads the named entries. It needs a snapshot.
func (t *txn) readFronts(keys []lockengine.QueueKey, perShape int, named []entryOf) ([]*storedQueue, error) {
	queues := newStoredQueues(keys)
	if err := t.readOutboxes(queues); err != nil {
		return nil, err
	}
	// A waiter that is about to leave uncovers the next of its shape.
	mostLeaving := 0
	for hash, q := range queues.byHash {
		leaving := 0
		for _, op := range q.outbox {
			if op.Release != "" {
				named, leaving = append(named, entryOf{hash, op.Release}), leaving+1
			}
		}
		mostLeaving = max(mostLeaving, leaving)
	}
	fronts, err := t.FrontsOfQueues(t.ctx, queues.hashes, perShape+mostLeaving)
	if err != nil {
		return nil, err
	}
	for _, e := range fronts {
		named = append(named, entryOf{e.Queue, e.Lease})
	}
	return queues.list, t.readEntries(queues, nil, named...)
}

// Reasons says why each of these leases waits in its queue. It leaves out those that nothing there holds up.
func (s *DB) Reasons(ctx context.Context, ids []string) (reasons map[string]*lockengine.Reason, err error) {
	err = s.inSnapshot(ctx, func(t *txn) error {
		reached, err := t.QueuesReached(ctx, ids)
		if err != nil || len(reached) == 0 {
			return err
		}
		var keys []lockengine.QueueKey
		var named []entryOf
		asked := make(map[string]bool)
		for _, r := range reached {
			key := lockengine.QueueKey(r.Queue)
			keys, named, asked[r.ID] = append(keys, key), append(named, entryOf{queueHash(key), r.ID}), true
		}
		queues, err := t.readFronts(distinct(keys), 1, named)
		reasons = make(map[string]*lockengine.Reason)
		for _, q := range applyOutboxes(queues) {
			for i, w := range q.Waiters {
				if asked[w.Lease] {
					reasons[w.Lease] = q.Reason(i)
				}
			}
		}
		return err
	})
	return reasons, err
}

func distinct(keys []lockengine.QueueKey) []lockengine.QueueKey {
	return slices.Compact(slices.Sorted(slices.Values(keys)))
}

// PageFilter picks a page of holders.
type PageFilter struct {
	// State is stale, releasing, long-held, or empty for all.
	State string
	// Page counts from 1, and has Size holders. PerShape is how many waiters of each shape are read.
	Page, Size, PerShape int
}

// Totals counts live leases.
type Totals struct{ Holders, Waiters, Stale, Releasing int }

// PartialSnapshot has a page of holders, the fronts of their queues, and those of the queues whose waiters may have no holder.
type PartialSnapshot struct {
	Snapshot
	// Page has the holders' ids in order. Matching counts those on all pages.
	Page     []string
	Matching int
	Totals
	// Unread has, by lease, what was left out around each waiter.
	Unread map[string]Unread
}

// Unread counts the waiters of a queue that were left out: those ahead of one that was read, and those behind it that are of its shape, if it is the last of that.
type Unread struct{ Ahead, Alike int }

// PartialSnapshot reads only what one page shows, and counts the rest. longHeld is from LongHolds.
func (s *DB) PartialSnapshot(ctx context.Context, f PageFilter, longHeld []string) (snap PartialSnapshot, err error) {
	err = s.inSnapshot(ctx, func(t *txn) error {
		busy, err := t.BusyQueues(ctx)
		if err != nil {
			return err
		}
		var keys []lockengine.QueueKey
		var hashes []uuid.UUID
		isBusy := make(map[lockengine.QueueKey]bool)
		for _, q := range busy {
			if hashes, isBusy[q.Key] = append(hashes, queueHash(q.Key)), true; q.Unheld {
				keys = append(keys, q.Key)
			}
		}
		page, err := t.PageOfHolders(ctx, query.PageOfHoldersParams{State: Storable(f.State), Page: f.Page, Size: f.Size, LongHeld: longHeld, Busy: hashes})
		if err != nil {
			return err
		}
		snap = PartialSnapshot{Page: page.Page, Matching: page.Matching, Totals: Totals{page.Holders, page.Waiting + len(page.Granted), page.Stale, page.Releasing}}
		if snap.Leases, err = leasesOf(t.LeasesByID(ctx, slices.Concat(page.Page, page.Granted))); err != nil {
			return err
		}
		for _, l := range snap.Leases {
			keys = append(keys, slices.DeleteFunc(slices.Clone(l.Queues), func(key lockengine.QueueKey) bool { return !isBusy[key] })...)
		}
		if slices.ContainsFunc(snap.Leases, func(l *lease.Lease) bool { return l.Liveness == lease.ByRun }) {
			attempts, err := leasesOf(t.LiveAttempts(ctx, page.Page))
			if snap.Leases = append(snap.Leases, attempts...); err != nil {
				return err
			}
		}
		return t.addWaiters(&snap, distinct(keys), f.PerShape)
	})
	return snap, err
}

func (t *txn) addWaiters(snap *PartialSnapshot, keys []lockengine.QueueKey, perShape int) error {
	if len(keys) == 0 {
		return nil
	}
	queues, err := t.readFronts(keys, perShape, nil)
	if err != nil {
		return err
	}
	lastRanks := make([]int64, len(queues))
	for i, q := range queues {
		if len(q.Waiters) > 0 {
			lastRanks[i] = int64(q.Waiters[len(q.Waiters)-1].Rank)
		}
	}
	rows, err := t.Shapes(t.ctx, lastRanks, queueHashes(keys))
	if err != nil {
		return err
	}
	shapes := make(map[uuid.UUID][]query.ShapesRow)
	for _, row := range rows {
		shapes[row.Queue] = append(shapes[row.Queue], row)
	}
	var ids []string
	snap.Unread = make(map[string]Unread)
	for _, q := range queues {
		ids = append(ids, q.countUnread(shapes[queueHash(q.Key)], snap.Unread)...)
		snap.Queues = append(snap.Queues, q.Queue)
	}
	waiters, err := leasesOf(t.LeasesByID(t.ctx, ids))
	snap.Leases = append(snap.Leases, slices.DeleteFunc(waiters, func(l *lease.Lease) bool { return l.State != lease.Waiting })...)
	slices.SortFunc(snap.Leases, func(a, b *lease.Lease) int { return cmp.Compare(a.Number, b.Number) })
	return err
}

// countUnread applies the queue's outbox, and returns the leases that wait there or are about to be granted it.
func (q *storedQueue) countUnread(shapes []query.ShapesRow, counts map[string]Unread) (ids []string) {
	stored := make(map[int64]*lockengine.Entry)
	rankOf := make(map[*lockengine.Entry]int64)
	for _, w := range q.Waiters {
		stored[int64(w.Rank)], rankOf[w] = w, int64(w.Rank)
	}
	lastToken := q.Token
	q.applyOutbox()
	stays := make(map[*lockengine.Entry]bool)
	for _, w := range q.Waiters {
		stays[w] = true
	}
	// unread are the ranks of those left out among the ones that were read, and later counts the rest.
	var unread []int64
	later, alike := 0, make(map[*lockengine.Entry]int)
	for _, shape := range shapes {
		var last *lockengine.Entry
		for _, rank := range shape.Ranks {
			if w := stored[rank]; w == nil {
				unread = append(unread, rank)
				alike[last]++
			} else if stays[w] {
				last = w
			}
		}
		rest := shape.Waiters - len(shape.Ranks)
		later, alike[last] = later+rest, alike[last]+rest
	}
	slices.Sort(unread)
	for _, w := range q.Waiters {
		ahead := len(unread) + later
		if rank, wasStored := rankOf[w]; wasStored {
			ahead, _ = slices.BinarySearch(unread, rank)
		}
		ids, counts[w.Lease] = append(ids, w.Lease), Unread{ahead, alike[w]}
	}
	for _, h := range q.Holders {
		if h.Token > lastToken {
			ids = append(ids, h.Lease)
		}
	}
	return ids
}

// LongHolds returns the holders that have held for that long, and for over three times as long as their step usually does, with that median.
func (s *DB) LongHolds(ctx context.Context, long time.Duration) (map[string]time.Duration, error) {
	rows, err := s.Query.LongHolds(ctx, long)
	usual := make(map[string]time.Duration)
	for _, row := range rows {
		usual[row.ID] = row.Median
	}
	return usual, err
}
