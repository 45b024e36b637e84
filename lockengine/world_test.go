package lockengine

import (
	"maps"
	"slices"
)

// world drives requests through several queues, as the store does around the engine.
type world struct {
	queues map[QueueKey]*Queue
	leases map[string]*lease
	asked  int
	// observe sees every operation with its events, and before sees the queue ahead of it.
	before  func(*Queue, Op)
	observe func(*Queue, Op, []Event)
}

type lease struct {
	name            string
	number          int
	ancestors       []string
	claims          []Claim
	tryOnce         bool
	who             Who
	reached, ticket int
	held            bool
}

func newWorld() *world {
	return &world{
		queues: make(map[QueueKey]*Queue), leases: make(map[string]*lease),
		before: func(*Queue, Op) {}, observe: func(*Queue, Op, []Event) {},
	}
}

func (w *world) sortedLines() []*Queue {
	var queues []*Queue
	for _, key := range slices.Sorted(maps.Keys(w.queues)) {
		queues = append(queues, w.queues[key])
	}
	return queues
}

func (w *world) sortedLeases(keep func(*lease) bool) []*lease {
	leases := slices.DeleteFunc(slices.Collect(maps.Values(w.leases)), func(l *lease) bool { return !keep(l) })
	slices.SortFunc(leases, func(a, b *lease) int { return a.number - b.number })
	return leases
}

func (w *world) hasChildren(parent *lease) bool {
	return len(w.sortedLeases(func(l *lease) bool { return slices.Contains(l.ancestors, parent.name) })) > 0
}

func (w *world) ask(name string, r Request, parent string, who Who) error {
	resources, err := r.Resources("db")
	if err != nil {
		return err
	}
	w.asked++
	l := &lease{name: name, number: w.asked, claims: Claims(resources), tryOnce: r.NoWait, who: who}
	if p := w.leases[parent]; p != nil {
		l.ancestors = append(slices.Clone(p.ancestors), parent)
	}
	w.leases[name] = l
	w.joinNext(l)
	return nil
}

func (w *world) joinNext(l *lease) {
	claim := l.claims[l.reached]
	l.reached, l.ticket = l.reached+1, l.ticket+1
	w.apply(claim.Line, Op{Acquire: &Entry{Lease: l.name, Ticket: l.ticket, Ancestors: l.ancestors, Parts: claim.Parts, TryOnce: l.tryOnce, Who: l.who}})
}

func (w *world) release(name string) {
	if l := w.leases[name]; l != nil {
		delete(w.leases, name)
		w.leave(l, 0)
	}
}

func (w *world) leave(l *lease, keep int) {
	claims := l.claims[keep:l.reached]
	l.reached = keep
	for _, claim := range claims {
		w.apply(claim.Line, Op{Release: l.name})
	}
}

func (w *world) note(l *lease, phase Phase) {
	for _, claim := range l.claims {
		w.queues[claim.Line].SetStatus(l.name, Status{Phase: phase})
	}
}

func (w *world) apply(key QueueKey, op Op) {
	if w.queues[key] == nil {
		w.queues[key] = &Queue{Key: key}
	}
	queue := w.queues[key]
	op.Seq = queue.Version + 1
	w.before(queue, op)
	events := queue.Apply(op)
	w.observe(queue, op, events)
	for _, e := range events {
		switch l := w.leases[e.Entry.Lease]; {
		case l == nil || l.ticket != e.Entry.Ticket:
		case e.Kind == Refused:
			w.release(l.name)
		case e.Kind != Granted:
		case l.reached < len(l.claims):
			w.joinNext(l)
		default:
			l.held = true
			w.note(l, PhaseHeld)
		}
	}
}

func (w *world) nextRemedy() *Remedy {
	var nested []Nested
	for _, l := range w.sortedLeases(func(l *lease) bool { return !l.held && len(l.ancestors) > 0 }) {
		nested = append(nested, Nested{l.name, l.claims})
	}
	return Untangle(w.sortedLines(), nested)
}

func (w *world) remedy(r *Remedy) {
	if r.Move == nil {
		w.release(r.Lease)
		return
	}
	// All tickets change first, as they do in one transaction.
	for i, y := range r.Move.Yield {
		w.leases[y.Lease].ticket++
		r.Move.Yield[i].Ticket = w.leases[y.Lease].ticket
	}
	for _, y := range r.Move.Yield {
		l := w.leases[y.Lease]
		w.leave(l, slices.IndexFunc(l.claims, func(c Claim) bool { return c.Line == r.Line })+1)
	}
	w.apply(r.Line, Op{Move: r.Move})
}
