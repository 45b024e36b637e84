package postgres

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/lockengine"
)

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
		isBusy := make(map[lockengine.QueueKey]bool)
		for _, q := range busy {
			if isBusy[q.Key] = true; q.Unheld {
				keys = append(keys, q.Key)
			}
		}
		var awaited []string
		if f.State == "" {
			if awaited, err = t.awaitedHolders(slices.Sorted(maps.Keys(isBusy)), max(f.Page, 1)*f.Size); err != nil {
				return err
			}
		}
		page, err := t.PageOfHolders(ctx, query.PageOfHoldersParams{State: Storable(f.State), Page: f.Page, Size: f.Size, LongHeld: longHeld, Awaited: awaited})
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

// awaitedHolders returns those that someone waits for, queue by queue. It stops once it has enough.
func (t *txn) awaitedHolders(busy []lockengine.QueueKey, enough int) (ids []string, _ error) {
	found := make(map[string]bool)
	for keys := range slices.Chunk(busy, 16) {
		queues, err := t.readFronts(keys, 1, nil)
		if err != nil {
			return nil, err
		}
		for _, q := range applyOutboxes(queues) {
			inWay := make(map[string]bool)
			for i := range q.Waiters {
				for _, id := range q.HoldersInWay(i) {
					inWay[id] = true
				}
			}
			for _, h := range q.Holders {
				if inWay[h.Lease] && !found[h.Lease] && h.Status.Phase != lockengine.PhaseWaiting {
					ids, found[h.Lease] = append(ids, h.Lease), true
				}
			}
		}
		if len(ids) >= enough {
			break
		}
	}
	return ids, nil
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
