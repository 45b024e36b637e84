package postgres

import (
	"context"
	"slices"

	"github.com/google/uuid"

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
