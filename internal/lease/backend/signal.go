package backend

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// releaseDelay is how long a release that nobody waits for is held back. A request
// that comes meanwhile, from any process, shares its signal. Without the delay it
// would wait for the release to be published, and then for a signal of its own.
const releaseDelay = 100 * time.Millisecond

// signaller carries operations from the outbox to the lock workflows, in the background.
type signaller struct {
	*Backend

	mu sync.Mutex
	// numbering has each queue whose next batch is being numbered, and whether more was added since.
	numbering map[lockengine.QueueKey]bool
	// delayed has each queue with a release that nobody waits for.
	delayed map[lockengine.QueueKey]*time.Timer
	// sending counts the signals under way.
	sending int
}

func newSignaller(b *Backend) *signaller {
	return &signaller{Backend: b, numbering: make(map[lockengine.QueueKey]bool), delayed: make(map[lockengine.QueueKey]*time.Timer)}
}

// flush gives a process that is about to exit a moment to send its last
// release. The server would send it a second later.
func (s *signaller) flush(limit time.Duration) {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		s.mu.Lock()
		idle := len(s.numbering)+len(s.delayed)+s.sending == 0
		for _, timer := range s.delayed {
			timer.Reset(0)
		}
		s.mu.Unlock()
		if idle {
			return
		}
	}
}

func (s *signaller) send(out postgres.Outgoing) {
	key := out.Queue
	s.mu.Lock()
	defer s.mu.Unlock()
	if timer := s.delayed[key]; timer != nil && out.Releasing == "" {
		if out.CanWait {
			return
		}
		timer.Stop()
		delete(s.delayed, key)
	}
	switch _, busy := s.numbering[key]; {
	case len(out.Ops) > 0 || out.Releasing != "":
		if s.Tasks.Go(func() { s.signalCounted(key, out.Batch) }) {
			s.sending++
		}
	case out.CanWait:
		s.delayed[key] = time.AfterFunc(releaseDelay, func() { s.send(postgres.Outgoing{Queue: key}) })
	case busy:
		s.numbering[key] = true
	case s.Tasks.Go(func() { s.numberUntilIdle(key) }):
		s.numbering[key] = false
	}
}

func (s *signaller) signalCounted(key lockengine.QueueKey, batch contract.Batch) {
	s.Signal(key, batch)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sending--
}

func (s *signaller) numberUntilIdle(key lockengine.QueueKey) {
	for again := true; again; {
		ctx, cancel := context.WithTimeout(s.Tasks, CallTimeout)
		_ = s.DB.NextBatch(ctx, key) // The server finds operations that nobody has numbered.
		cancel()
		s.mu.Lock()
		if again, s.numbering[key] = s.numbering[key], false; !again {
			delete(s.numbering, key)
		}
		s.mu.Unlock()
	}
}

// Signal sends a batch, or with an empty one tells the workflow to load its queue afresh.
// A failure is only logged, since the server resends every batch that goes unpublished.
func (b *Backend) Signal(key lockengine.QueueKey, batch contract.Batch) {
	ctx, cancel := context.WithTimeout(b.Tasks, CallTimeout)
	defer cancel()
	id := contract.LockWorkflowID(key)
	name := signalName(batch)
	// A plain signal costs Temporal less, and only a queue's first finds no workflow as a rule.
	var err error
	start := name == contract.SyncSignal || len(batch.Ops) > 0 && batch.Ops[0].Seq == 1
	if !start {
		err = b.Temporal.SignalWorkflow(ctx, id, "", name, batch)
		_, start = errors.AsType[*serviceerror.NotFound](err)
	}
	if start {
		_, err = b.Temporal.SignalWithStartWorkflow(ctx, id, name, batch,
			client.StartWorkflowOptions{ID: id, TaskQueue: contract.TaskQueue, WorkflowTaskTimeout: 5 * time.Second}, contract.LockWorkflow, key)
	}
	if err != nil && !errors.Is(b.Tasks.Err(), context.Canceled) {
		b.Log.Warn("cannot signal a lock workflow; it will be sent again", zap.Stringer("table", key), zap.Error(err))
	}
}

func signalName(batch contract.Batch) string {
	switch ops := batch.Ops; {
	case batch.Releasing != "":
		return contract.ReleaseSignal
	case len(ops) == 0:
		return contract.SyncSignal
	case !slices.ContainsFunc(ops, func(op lockengine.Op) bool { return op.Acquire == nil }):
		return contract.AcquireSignal
	case !slices.ContainsFunc(ops, func(op lockengine.Op) bool { return op.Release == "" }):
		return contract.ReleaseSignal
	}
	return contract.BatchSignal
}
