package postgres

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// The outbox gives each queue's operations one order, and lets one batch at a
// time be in flight to its workflow. Concurrent signals would starve it.
//
// A transaction that adds an operation also numbers a batch, if it can lock the
// queue's row at once. Otherwise its process calls NextBatch, which waits for the row.
// If either finds a batch in flight, that batch is published later, and publishing
// sees the operation and numbers the next. So none is stranded.

// Outgoing is what a committed transaction leaves its process to do for a queue.
type Outgoing struct {
	Queue lockengine.QueueKey
	// Batch is what to signal. If it is empty, NextBatch must be called.
	contract.Batch
	// CanWait means that there are only releases, and nobody waits for them.
	CanWait bool

	onlyReleases bool
	// handled means that the queue's workflow will get its next batch without NextBatch.
	handled bool
}

// queueHash stands for a key, which can be longer than an index entry.
func queueHash(key lockengine.QueueKey) uuid.UUID {
	sum := sha256.Sum256([]byte(key))
	return uuid.UUID(sum[:16])
}

func queueHashes(keys []lockengine.QueueKey) []uuid.UUID {
	hashes := make([]uuid.UUID, len(keys))
	for i, key := range keys {
		hashes[i] = queueHash(key)
	}
	return hashes
}

func (t *txn) addOperation(key lockengine.QueueKey, op lockengine.Op) {
	t.write(t.AddOperation(t.ctx, queueHash(key), key, op))
	if t.outgoing[key] == nil {
		t.outgoing[key] = &Outgoing{Queue: key, onlyReleases: true}
	}
	if op.Release == "" {
		t.outgoing[key].onlyReleases = false
	}
}

// join puts l in the queue that it has just reached.
func (t *txn) join(l *lease.Lease) {
	entry := &lockengine.Entry{Lease: l.ID, Ticket: l.Ticket, Ancestors: l.Ancestors, Who: l.Who, TryOnce: l.Request.NoWait}
	for _, r := range l.Resources {
		if r.Queue() == l.Queue() {
			entry.Parts = append(entry.Parts, r.Part)
		}
	}
	t.addOperation(l.Queue(), lockengine.Op{Acquire: entry})
}

// leave takes l out of every queue after its first keep.
func (t *txn) leave(l *lease.Lease, keep int) {
	for _, key := range l.Queues[keep:l.Reached] {
		t.addOperation(key, lockengine.Op{Release: l.ID})
	}
}

// updateQueues updates what those queues show of l.
func (t *txn) updateQueues(l *lease.Lease, keys []lockengine.QueueKey) {
	for _, key := range keys {
		t.addOperation(key, lockengine.Op{Note: &lockengine.Note{Lease: l.ID, Status: l.Status()}})
	}
}

// fewQueues is the most that a transaction does extra work for. With more it would keep the first ones waiting.
const fewQueues = 8

// numberBatches saves a call of NextBatch between two holders.
func (t *txn) numberBatches() error {
	for _, out := range t.outgoing {
		if !out.handled && len(t.outgoing) > fewQueues {
			continue
		}
		batch, err := t.NumberBatch(t.ctx, queueHash(out.Queue), out.onlyReleases)
		if err = cmp.Or(err, json.Unmarshal(batch.Ops, &out.Ops)); err != nil {
			return err
		}
		if len(out.Ops) > 0 {
			t.notifyNextHolder(out.Queue)
		}
		out.CanWait = batch.Idle && out.onlyReleases && len(out.Ops) == 0
		if batch.Fetched || batch.InFlight {
			out.Ops, out.handled = nil, true
		}
	}
	return nil
}

// NextBatch numbers the queue's next batch and passes it to OnOutgoing, unless
// another is in flight or the workflow fetches it.
func (s *DB) NextBatch(ctx context.Context, key lockengine.QueueKey) error {
	return s.inTxn(ctx, func(t *txn) error {
		t.outgoing[key] = &Outgoing{Queue: key, handled: true}
		return t.LockQueue(ctx, queueHash(key), key)
	})
}
