package postgres

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

var errRejected = lockengine.Errorf(lockengine.Conflict, "the decision does not follow from the stored queue")

// Publish stores a lock workflow's decision, moves its leases on, and numbers
// the queue's next batch.
//
// It accepts only a decision that starts from the stored version and stamp, and
// applies exactly the batch in flight. The engine is deterministic, so any run that
// passes has decided the same. A run that was reset or replaced, or that remembers
// commits which PostgreSQL has lost, a local activity that ran twice and a forged
// signal all fail here, and change nothing.
func (s *DB) Publish(ctx context.Context, d contract.Decision) (result contract.Published, err error) {
	err = s.inTxn(ctx, func(t *txn) error {
		result = contract.Published{Stamp: rand.Text()}
		batch, err := t.consume(d, result.Stamp)
		if err != nil {
			return err
		}
		// It holds the queue's row, so its own numbering is as good as NextBatch.
		t.outgoing[d.Line] = &Outgoing{Queue: d.Line, handled: true}
		answers := t.writeEntries(d)
		if len(answers) == 0 {
			return nil
		}
		leases, err := t.LockAnswered(ctx, slices.Collect(maps.Keys(answers)))
		for _, l := range leases {
			// A lease that has ended, or given the table back, has another state or ticket.
			if e := answers[l.ID]; err == nil && l.State == lease.Waiting && l.Ticket == e.Entry.Ticket {
				err = t.advance(l, e, batch, &result)
			}
		}
		return err
	})
	if errors.Is(err, errRejected) {
		return contract.Published{Rejected: true}, nil
	}
	return result, err
}

// consume advances the queue's version and deletes its batch from the outbox. It returns
// the batch's id, or errRejected unless the decision applied exactly that batch to the stored queue.
func (t *txn) consume(d contract.Decision, stamp string) (int64, error) {
	hash := queueHash(d.Line)
	t.write(t.AdvanceQueue(t.ctx, query.AdvanceQueueParams{Hash: hash, Applied: int64(d.From), OldStamp: d.Stamp, Token: int64(d.Token), NewStamp: stamp}))
	var batch []lockengine.Op
	consumed, err := t.ConsumeBatch(t.ctx, hash, stamp)
	if err = cmp.Or(err, json.Unmarshal(consumed.Ops, &batch)); err != nil {
		return 0, err
	}
	stored, err := json.Marshal(batch)
	if applied, _ := json.Marshal(d.Ops); len(batch) == 0 || !bytes.Equal(stored, applied) {
		return 0, errRejected
	}
	return consumed.ID, err
}

// writeEntries stores the last thing that happened to each entry, and returns the grants and refusals by lease.
func (t *txn) writeEntries(d contract.Decision) map[string]lockengine.Event {
	var left []string
	answers, last := make(map[string]lockengine.Event), make(map[string]lockengine.Event)
	for _, e := range d.Events {
		if last[e.Entry.Lease] = e; e.Kind == lockengine.Granted || e.Kind == lockengine.Refused {
			answers[e.Entry.Lease] = e
		}
	}
	for id, e := range last {
		if e.Kind == lockengine.Left || e.Kind == lockengine.Refused {
			left = append(left, id)
		} else {
			t.write(t.SaveEntry(t.ctx, queueHash(d.Line), id, &e.Entry))
		}
	}
	if len(left) > 0 {
		t.write(t.DeleteEntries(t.ctx, queueHash(d.Line), left))
	}
	return answers
}

// advance sends a granted lease to its next queue, or ends a refused one.
func (t *txn) advance(r query.LockAnsweredRow, e lockengine.Event, batch int64, result *contract.Published) error {
	if e.Kind == lockengine.Refused {
		return t.refuse(e)
	}
	l := &lease.Lease{
		ID: r.ID, State: r.State, Ancestors: r.Ancestors, Queues: r.Queues, Reached: r.Reached, Ticket: r.Ticket, Request: lockengine.Request{NoWait: r.NoWait},
		Who: lockengine.Who{Class: r.Class, Job: r.Job, Step: r.Step, Transformation: r.Transformation, Label: r.Label, Person: r.Person, Maintenance: r.Maintenance},
	}
	if err := json.Unmarshal(r.NextResources, &l.Resources); err != nil {
		return err
	}
	token := lease.Tokens{l.Queue(): e.Entry.Token}
	if l.Reached < len(l.Queues) {
		l.Reached, l.Ticket = l.Reached+1, l.Ticket+1
		t.join(l)
	} else {
		result.At, result.Holding = cmp.Or(result.At, r.Now.UTC()), append(result.Holding, l.ID)
		l.State, l.GrantedAt = lease.Granted, &result.At
		t.announce(l)
		t.updateQueues(l, l.Queues[:l.Reached-1])
	}
	return t.AddToken(t.ctx, query.AddTokenParams{ID: l.ID, Tokens: token, State: l.State, Reached: l.Reached, Ticket: l.Ticket, GrantedAt: l.GrantedAt, Batch: batch})
}

// refuse ends a refused lease. It words the refusal again with the blocker's present status, which the workflow hears of late.
func (t *txn) refuse(e lockengine.Event) error {
	l, err := t.lock(e.Entry.Lease)
	if err != nil {
		return err
	}
	if reason := e.Refusal.Reason; reason != nil {
		queues := newStoredQueues([]lockengine.QueueKey{l.Queue()})
		if err := t.readEntries(queues, nil, entryOf{queues.hashes[0], reason.Lease}); err != nil {
			return err
		}
		e.Refusal = cmp.Or(queues.list[0].Refuse(&e.Entry), e.Refusal)
	}
	t.halt(l, Ending{Outcome: lease.Refused, Error: e.Refusal})
	return nil
}

// Move sends a move that breaks a cycle, after making the requests that yield
// give back their later tables. It does nothing if one of them has become a holder.
func (s *DB) Move(ctx context.Context, key lockengine.QueueKey, move lockengine.Move) error {
	return s.inTxn(ctx, func(t *txn) error {
		var ids []string
		for _, y := range move.Yield {
			ids = append(ids, y.Lease)
		}
		leases, err := leasesOf(t.LockLeases(ctx, ids))
		if err != nil || slices.ContainsFunc(leases, func(l *lease.Lease) bool { return !l.IsWaiter() || !slices.Contains(l.Queues[:l.Reached], key) }) {
			return err
		}
		op := lockengine.Move{Lease: move.Lease, Past: move.Past}
		for _, l := range leases {
			keep := slices.Index(l.Queues, key) + 1
			t.leave(l, keep)
			l.State, l.GrantedAt, l.Blocked, l.Reached, l.Ticket = lease.Waiting, nil, nil, keep, l.Ticket+1
			t.save(l)
			op.Yield = append(op.Yield, lockengine.Yield{Lease: l.ID, Ticket: l.Ticket})
		}
		t.addOperation(key, lockengine.Op{Move: &op})
		return nil
	})
}
