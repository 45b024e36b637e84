package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// A signal takes about as long to reach a workflow as the check of ClickHouse does.
// To overlap the two, a holder signals as it stops, with no operation, and the workflow
// fetches the batch with the release from PostgreSQL once there is one. Nothing is
// decided early: the release still enters the outbox only when ClickHouse is quiet.
//
// While a queue expects a batch, whoever numbers one notifies instead of
// signalling. The workflow ends the expectation before its last read, and both
// lock the queue's row, so no batch falls between them. If the signal is lost the
// expectation runs out, and the server resends a batch that relied on it.

// expectFor is how long a workflow waits for a batch. A slower release is signalled again.
const expectFor = 250 * time.Millisecond

// signalAhead has a Releasing lease's idle queues expect a batch.
func (t *txn) signalAhead(l *lease.Lease) error {
	if l.Reached == 0 || l.Reached > fewQueues {
		return nil
	}
	idle, err := t.ExpectBatch(t.ctx, expectFor, queueHashes(l.Queues[:l.Reached]))
	for _, key := range idle {
		t.ahead = append(t.ahead, Outgoing{Queue: key, Batch: contract.Batch{Releasing: l.ID}})
	}
	return err
}

// AwaitBatch returns the batch whose signal was sent ahead, or none if it does not come in time.
func (s *DB) AwaitBatch(ctx context.Context, key lockengine.QueueKey) (ops []lockengine.Op, _ error) {
	hash := queueHash(key)
	read := func() (done bool, _ error) {
		batch, err := s.Query.BatchInFlight(ctx, hash)
		return !batch.Expected, cmp.Or(err, json.Unmarshal(batch.Ops, &ops))
	}
	waiting, cancel := context.WithTimeout(ctx, expectFor)
	defer cancel()
	// However the wait ends, the last read decides.
	if _ = s.Watch(waiting, batchChannel, fmt.Sprintf("%x", hash[:]), read); len(ops) > 0 {
		return ops, nil
	}
	if err := s.Query.StopExpecting(ctx, hash); err != nil {
		return nil, err
	}
	_, err := read()
	return ops, err
}
