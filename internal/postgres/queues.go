package postgres

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// storedQueue is a queue as published, with everything in its outbox.
type storedQueue struct {
	*lockengine.Queue
	stamp string
	// Those in flight are numbered, and come first.
	outbox []lockengine.Op
}

// storedQueues are some distinct queues, in the order of their keys.
type storedQueues struct {
	list   []*storedQueue
	hashes []uuid.UUID
	byHash map[uuid.UUID]*storedQueue
}

func newStoredQueues(keys []lockengine.QueueKey) storedQueues {
	queues := storedQueues{make([]*storedQueue, len(keys)), queueHashes(keys), make(map[uuid.UUID]*storedQueue)}
	for i, key := range keys {
		queues.list[i] = &storedQueue{Queue: &lockengine.Queue{Key: key}}
		queues.byHash[queues.hashes[i]] = queues.list[i]
	}
	return queues
}

// readQueues needs a snapshot, or the queues' rows locked.
func (t *txn) readQueues(keys []lockengine.QueueKey) ([]*storedQueue, error) {
	queues := newStoredQueues(keys)
	if err := t.readEntries(queues, queues.hashes); err != nil {
		return nil, err
	}
	return queues.list, t.readOutboxes(queues)
}

// readEntries reads all of those in the queues whole, and those that are named.
func (t *txn) readEntries(queues storedQueues, whole []uuid.UUID, named ...entryOf) error {
	hashes, leases := make([]uuid.UUID, len(named)), make([]string, len(named))
	for i, e := range named {
		hashes[i], leases[i] = e.queue, e.lease
	}
	entries, err := t.QueueEntries(t.ctx, whole, hashes, leases)
	for _, e := range entries {
		if q := queues.byHash[e.Queue]; e.Entry.Token == 0 {
			e.Entry.Status, q.Waiters = lockengine.Status{}, append(q.Waiters, e.Entry)
		} else {
			e.Entry.Status, q.Holders = lease.StatusOf(lease.State(e.State), e.GrantedAt, e.Blocked), append(q.Holders, e.Entry)
			e.Entry.Status.Note, e.Entry.Status.Failing = e.Note, e.Failing
		}
	}
	for _, q := range queues.list {
		slices.SortFunc(q.Holders, func(a, b *lockengine.Entry) int { return cmp.Compare(a.Token, b.Token) })
		slices.SortFunc(q.Waiters, func(a, b *lockengine.Entry) int { return cmp.Compare(a.Rank, b.Rank) })
	}
	return err
}

// readOutboxes also reads the versions that the operations follow.
func (t *txn) readOutboxes(queues storedQueues) error {
	heads, err := t.QueueHeads(t.ctx, queues.hashes)
	if err != nil {
		return err
	}
	for _, h := range heads {
		q := queues.byHash[h.Hash]
		q.Version, q.Token, q.stamp = uint64(h.Applied), uint64(h.Token), h.Stamp
	}
	outbox, err := t.Outbox(t.ctx, queues.hashes)
	for _, o := range outbox {
		q := queues.byHash[o.Queue]
		o.Op.Seq = uint64(o.Seq)
		q.outbox = append(q.outbox, o.Op)
	}
	return err
}

// Load returns a queue as last published, for its workflow to start from. That
// may have missed a signal that was sent ahead, so later batches are signalled.
func (s *DB) Load(ctx context.Context, key lockengine.QueueKey) (loaded contract.Loaded, err error) {
	if err := s.Query.StopExpecting(ctx, queueHash(key)); err != nil {
		return loaded, err
	}
	err = s.inSnapshot(ctx, func(t *txn) error {
		queues, err := t.readQueues([]lockengine.QueueKey{key})
		if err != nil {
			return err
		}
		q := queues[0]
		if q.Version == 0 {
			// Its table may have had a queue before, whose tokens must not come again.
			token, err := t.RetiredToken(ctx)
			if q.Token = max(q.Token, uint64(token)); err != nil {
				return err
			}
		}
		for _, holder := range q.Holders {
			holder.Status.Note = "" // The workflow would not hear when it no longer applies.
		}
		loaded = contract.Loaded{Line: q.Queue, Stamp: q.stamp, Pending: slices.DeleteFunc(q.outbox, func(op lockengine.Op) bool { return op.Seq == 0 })}
		return nil
	})
	return loaded, err
}

// Queues returns distinct queues as they will be once their outboxes are applied.
// That gives a request its position and reason from the moment it is made, and
// lets deadlocks be found on queues that are never idle. It never makes a grant:
// an entry that it shows as granted early still has the phase of a waiter.
func (s *DB) Queues(ctx context.Context, keys []lockengine.QueueKey) (queues []*lockengine.Queue, err error) {
	err = s.inSnapshot(ctx, func(t *txn) error {
		queues, err = t.withOutbox(keys)
		return err
	})
	return queues, err
}

func (t *txn) withOutbox(keys []lockengine.QueueKey) ([]*lockengine.Queue, error) {
	stored, err := t.readQueues(keys)
	return applyOutboxes(stored), err
}

func applyOutboxes(stored []*storedQueue) (queues []*lockengine.Queue) {
	for _, q := range stored {
		q.applyOutbox()
		queues = append(queues, q.Queue)
	}
	return queues
}

func (q *storedQueue) applyOutbox() {
	for _, op := range q.outbox {
		// The statuses just read are newer than any note.
		if op.Seq = q.Version + 1; op.Note == nil {
			q.Apply(op)
		}
	}
}

// Snapshot is every live lease and its queues, at one moment.
type Snapshot struct {
	// Leases are oldest first.
	Leases []*lease.Lease
	Queues []*lockengine.Queue
}

// Snapshot reads the live leases, or only those that name the queue if it is not empty.
func (s *DB) Snapshot(ctx context.Context, only lockengine.QueueKey) (snap Snapshot, err error) {
	err = s.inSnapshot(ctx, func(t *txn) error {
		if snap.Leases, err = leasesOf(t.LiveLeases(ctx, string(only))); err != nil {
			return err
		}
		var keys []lockengine.QueueKey
		for _, l := range snap.Leases {
			keys = append(keys, l.Queues[:l.Reached]...)
		}
		snap.Queues, err = t.withOutbox(distinct(keys))
		return err
	})
	return snap, err
}

// Retire deletes what is stored of a queue, unless it has been used within that time.
func (s *DB) Retire(ctx context.Context, key lockengine.QueueKey, idleFor time.Duration) error {
	return s.Query.RetireQueue(ctx, queueHash(key), idleFor)
}
