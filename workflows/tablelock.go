package workflows

import (
	"slices"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// rolloverEvents keeps a history short enough to replay quickly on another worker.
const rolloverEvents = 1500

// TableLock is the workflow that decides who holds one table. The server runs it;
// there is no need to register or start it.
//
// It carries nothing from run to run. Each loads the queue as last published, so
// continuing as new, being terminated and being reset are all the same, and a
// signal that is lost is loaded with the queue. Whenever a signal or a publish does
// not fit, it loads again.
func TableLock(ctx workflow.Context, key lockengine.QueueKey) error {
	if workflow.GetInfo(ctx).WorkflowExecution.ID != contract.LockWorkflowID(key) {
		return contract.Final(lockengine.Errorf(lockengine.Invalid, "this workflow's id is not that of the queue %.100q", string(key)))
	}
	t := &table{key: key, ctx: workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{
		StartToCloseTimeout: 10 * time.Second, ScheduleToCloseTimeout: forever,
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: 100 * time.Millisecond, MaximumInterval: time.Second},
	})}
	rollover := workflow.GetSignalChannel(ctx, contract.RolloverSignal)
	retire := workflow.GetSignalChannel(ctx, contract.RetireSignal)
	var inbox []workflow.ReceiveChannel
	for _, name := range []string{contract.AcquireSignal, contract.ReleaseSignal, contract.BatchSignal, contract.SyncSignal} {
		inbox = append(inbox, workflow.GetSignalChannel(ctx, name))
	}
	// Signals that nobody reads grow the history too, so they must be able to end the wait.
	full := func() bool {
		info := workflow.GetInfo(ctx)
		return rollover.Len() > 0 || info.GetCurrentHistoryLength() >= rolloverEvents || info.GetContinueAsNewSuggested()
	}
	hasMail := func(c workflow.ReceiveChannel) bool { return c.Len() > 0 }

	err := t.load()
	for err == nil {
		workflow.SetCurrentDetails(ctx, details(t.queue))
		if err = workflow.Await(ctx, func() bool { return full() || hasMail(retire) || slices.ContainsFunc(inbox, hasMail) }); err != nil {
			break
		}
		mail := collect(inbox)
		// Rolling over before publishing leaves the batch in flight, which holds back
		// the next signal. A signal that arrived now would void the rollover.
		if full() {
			collect([]workflow.ReceiveChannel{rollover})
			return workflow.NewContinueAsNewError(ctx, contract.LockWorkflow, key)
		}
		if err = t.handle(mail.batches, mail.suspect); err == nil && mail.ahead {
			err = t.fetch()
		}
		if retire.ReceiveAsync(nil) && err == nil && len(t.queue.Holders)+len(t.queue.Waiters) == 0 && !slices.ContainsFunc(inbox, hasMail) {
			return nil
		}
	}
	return err
}

// mail is what the signals brought.
type mail struct {
	batches [][]lockengine.Op
	// ahead means that a signal came ahead of its batch, and suspect that one made no sense.
	ahead, suspect bool
}

// collect empties the channels.
func collect(inbox []workflow.ReceiveChannel) (m mail) {
	for _, c := range inbox {
		for c.Len() > 0 {
			var batch contract.Batch
			switch ok := c.ReceiveAsync(&batch); {
			case ok && isPlain(batch.Ops):
				m.batches = append(m.batches, batch.Ops)
			case ok && batch.Releasing != "":
				m.ahead = true
			default:
				m.suspect = true
			}
		}
	}
	return m
}

// isPlain reports whether a batch is cheap enough to apply before the store has
// vouched for it. Anyone can send a signal. Other batches are read from the store.
func isPlain(ops []lockengine.Op) bool {
	const mostOps, mostParts, mostAncestors = 500, 2000, 64
	parts := 0
	for _, op := range ops {
		if op.Move != nil || op.Acquire != nil && len(op.Acquire.Ancestors) > mostAncestors {
			return false
		}
		if op.Acquire != nil {
			parts += len(op.Acquire.Parts)
		}
	}
	return len(ops) > 0 && len(ops) <= mostOps && parts <= mostParts
}

type table struct {
	ctx   workflow.Context
	key   lockengine.QueueKey
	queue *lockengine.Queue
	// stamp names the stored state that queue is a copy of.
	stamp string
}

func (t *table) handle(batches [][]lockengine.Op, suspect bool) error {
	for _, ops := range batches {
		switch first := ops[0].Seq; {
		case suspect || first <= t.queue.Version:
		case first > t.queue.Version+1:
			suspect = true
		default:
			accepted, err := t.decide(ops)
			if err != nil {
				return err
			}
			suspect = !accepted
		}
	}
	if suspect {
		return t.load()
	}
	return nil
}

// fetch waits a moment for the batch whose signal came ahead of it.
func (t *table) fetch() error {
	var ops []lockengine.Op
	if err := workflow.ExecuteLocalActivity(t.ctx, contract.AwaitActivity, t.key).Get(t.ctx, &ops); err != nil || len(ops) == 0 {
		return err
	}
	return t.handle([][]lockengine.Op{ops}, false)
}

// load replaces the queue with the published one, and applies the batch in flight.
func (t *table) load() error {
	for {
		var loaded contract.Loaded
		if err := workflow.ExecuteLocalActivity(t.ctx, contract.LoadActivity, t.key).Get(t.ctx, &loaded); err != nil {
			return err
		}
		if t.queue, t.stamp = loaded.Line, loaded.Stamp; len(loaded.Pending) == 0 {
			return nil
		}
		if accepted, err := t.decide(loaded.Pending); accepted || err != nil {
			return err
		}
	}
}

// decide applies a batch and publishes the result. If that is not accepted, the queue in memory is wrong.
func (t *table) decide(ops []lockengine.Op) (accepted bool, err error) {
	d := contract.Decision{Line: t.key, From: t.queue.Version, Stamp: t.stamp, Ops: ops}
	for _, op := range ops {
		d.Events = append(d.Events, t.queue.Apply(op)...)
	}
	d.Token = t.queue.Token
	var result contract.Published
	if err := workflow.ExecuteLocalActivity(t.ctx, contract.PublishActivity, d).Get(t.ctx, &result); err != nil {
		return false, err
	}
	t.stamp = result.Stamp
	for _, lease := range result.Holding {
		t.queue.SetStatus(lease, lockengine.Status{Phase: lockengine.PhaseHeld, Since: result.At})
	}
	return !result.Rejected, nil
}
