package locks

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/internal/wire"
	"github.com/tablelock/tablelock/lockengine"
)

// sender runs at most one Take per line in this process. The store allows one
// batch per line in all processes.
type sender struct {
	mu sync.Mutex
	// again has each line being taken, and whether more was queued for it since.
	again map[lockengine.LineKey]bool
	// resting has each line with a release that nobody waits for.
	resting map[lockengine.LineKey]*time.Timer
	// signals counts those under way.
	signals int
}

// restFor is how long a release that nobody waits for is held back. A request
// that comes meanwhile, from any process, shares its batch, instead of
// waiting for that to be published and then for a signal of its own.
const restFor = 100 * time.Millisecond

func (m *Manager) initSender() {
	m.sender.again, m.sender.resting = make(map[lockengine.LineKey]bool), make(map[lockengine.LineKey]*time.Timer)
	m.store.OnOutgoing = m.send
}

// settle gives a process that is about to exit a moment to send its last
// release. The server's sweep would send it a second later.
func (s *sender) settle(limit time.Duration) {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		s.mu.Lock()
		idle := len(s.again)+len(s.resting)+s.signals == 0
		for _, timer := range s.resting {
			timer.Reset(0)
		}
		s.mu.Unlock()
		if idle {
			return
		}
	}
}

// send signals a line's operations, in the background.
func (m *Manager) send(out store.Outgoing) {
	s, line := &m.sender, out.Line
	s.mu.Lock()
	defer s.mu.Unlock()
	if timer := s.resting[line]; timer != nil && out.Releasing == "" {
		if out.Unhurried {
			return
		}
		timer.Stop()
		delete(s.resting, line)
	}
	switch _, taking := s.again[line]; {
	case len(out.Ops) > 0 || out.Releasing != "":
		if m.background(func() { m.signalCounted(line, out.Batch) }) {
			s.signals++
		}
	case out.Unhurried:
		s.resting[line] = time.AfterFunc(restFor, func() { m.send(store.Outgoing{Line: line}) })
	case taking:
		s.again[line] = true
	case m.background(func() { m.sendUntilIdle(line) }):
		s.again[line] = false
	}
}

func (m *Manager) signalCounted(line lockengine.LineKey, batch wire.Batch) {
	m.signal(line, batch)
	m.sender.mu.Lock()
	defer m.sender.mu.Unlock()
	m.sender.signals--
}

func (m *Manager) sendUntilIdle(line lockengine.LineKey) {
	s := &m.sender
	for again := true; again; {
		ctx, cancel := context.WithTimeout(m.ctx, callTimeout)
		ops, err := m.store.Take(ctx, line)
		cancel()
		if err == nil && len(ops) > 0 {
			m.signal(line, wire.Batch{Ops: ops})
		}
		s.mu.Lock()
		if again = s.again[line]; again {
			s.again[line] = false
		} else {
			delete(s.again, line)
		}
		s.mu.Unlock()
	}
}

// signal sends a batch, or with an empty one tells the workflow to look for itself.
// A failure is only logged, since the sweep finds every batch that goes unpublished.
func (m *Manager) signal(line lockengine.LineKey, batch wire.Batch) {
	ctx, cancel := context.WithTimeout(m.ctx, callTimeout)
	defer cancel()
	id := wire.LineWorkflowID(line)
	name := signalName(batch)
	// A plain signal costs Temporal less, and only a line's first finds no workflow as a rule.
	var err error
	start := name == wire.SyncSignal || len(batch.Ops) > 0 && batch.Ops[0].Seq == 1
	if !start {
		err = m.temporal.SignalWorkflow(ctx, id, "", name, batch)
		_, start = errors.AsType[*serviceerror.NotFound](err)
	}
	if start {
		_, err = m.temporal.SignalWithStartWorkflow(ctx, id, name, batch,
			client.StartWorkflowOptions{ID: id, TaskQueue: wire.TaskQueue, WorkflowTaskTimeout: 5 * time.Second}, wire.LineWorkflow, line)
	}
	if err != nil && !errors.Is(m.ctx.Err(), context.Canceled) {
		m.log.Warn("cannot signal a lock workflow; it will be sent again", zap.Stringer("table", line), zap.Error(err))
	}
}

func signalName(batch wire.Batch) string {
	switch ops := batch.Ops; {
	case batch.Releasing != "":
		return wire.ReleaseSignal
	case len(ops) == 0:
		return wire.SyncSignal
	case !slices.ContainsFunc(ops, func(op lockengine.Op) bool { return op.Acquire == nil }):
		return wire.AcquireSignal
	case !slices.ContainsFunc(ops, func(op lockengine.Op) bool { return op.Release == "" }):
		return wire.ReleaseSignal
	}
	return wire.BatchSignal
}
