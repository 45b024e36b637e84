// Package waits works out, from past and live leases, what each wait was for.
package waits

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

// Cause is what keeps a request waiting at one moment.
type Cause struct {
	// Queue is the table in the way. Holder is nil if nobody holds it.
	Queue  lockengine.QueueKey
	Holder *lease.Lease
	// At is the queue that the request stands in. It differs from Queue only if Behind is set.
	At lockengine.QueueKey
	// Behind is an earlier waiter that the request may not overtake, and whose cause it shares.
	Behind *lease.Lease
}

// Charge is a part of a wait that has one cause.
type Charge struct {
	Waiter   *lease.Lease
	From, To time.Time
	Cause
}

// Length is how long the cause lasted.
func (c Charge) Length() time.Duration { return c.To.Sub(c.From) }

// Split divides every lease's wait into charges, which follow each other without gap or overlap.
//
// A lease records only when it was requested, granted and ended, so its way through the
// queues is replayed by lockengine's rules. At each moment its cause is the first of these:
//
//  1. A holder that conflicts with it, in the first queue that has one. Of several, the last to end.
//  2. The cause of the first earlier waiter that conflicts with it.
//  3. A holder that it meets at the gate for appends.
//  4. Nobody. The table is that of its last cause, or else its first.
func Split(leases []*lease.Lease, emit func(Charge)) {
	r := replay{queues: make(map[lockengine.QueueKey]*queue), shapes: make(map[string]int)}
	events := r.eventsOf(leases)
	for i, e := range events {
		e.apply(&r, e.request)
		if i+1 < len(events) && events[i+1].at.Equal(e.at) {
			continue
		}
		r.reviewChanged()
		r.moment++
		r.waiting = slices.DeleteFunc(r.waiting, func(w *request) bool {
			if w.waits && r.causeOf(w) == w.open.Cause {
				return false
			}
			if w.open.To = e.at; w.open.Length() > 0 {
				emit(w.open)
			}
			w.open = Charge{Waiter: w.Lease, From: e.at, Cause: w.cause}
			return !w.waits
		})
	}
}

type replay struct {
	queues  map[lockengine.QueueKey]*queue
	shapes  map[string]int
	waiting []*request
	changed []*queue
	moment  int
}

type request struct {
	*lease.Lease
	ended  time.Time
	claims []*claim
	// reached counts the queues that it has joined.
	reached int
	waits   bool
	// cause holds for that moment of the replay, and open is the charge that it is building.
	cause  Cause
	moment int
	open   Charge
}

// claim is what one request needs from one queue.
type claim struct {
	*request
	queue *queue
	parts []lockengine.Part
	// shape is the same for claims with the same parts, which conflict alike.
	shape int
	// inQueue and atGate are what a waiter's claim waits for, if anything.
	inQueue, atGate *claim
}

type queue struct {
	key lockengine.QueueKey
	// holders have the last to end first. waiters are in order of arrival, and include those that went on to another queue.
	holders, waiters []*claim
	changed          bool
}

type event struct {
	at      time.Time
	request *request
	apply   func(*replay, *request)
}

// eventsOf orders the leases' lives. A live one ends at the time of the latest reading.
func (r *replay) eventsOf(leases []*lease.Lease) []event {
	var now time.Time
	for _, l := range leases {
		now = later(now, l.Now)
	}
	var events []event
	for _, l := range slices.SortedStableFunc(slices.Values(leases), func(a, b *lease.Lease) int { return cmp.Compare(a.Number, b.Number) }) {
		req := &request{Lease: l, ended: later(l.RequestedAt, *cmp.Or(l.EndedAt, &now)), open: Charge{From: l.RequestedAt}}
		for _, c := range lockengine.Claims(l.Resources) {
			req.claims = append(req.claims, r.newClaim(req, c))
		}
		events = append(events, event{l.RequestedAt, req, (*replay).request})
		if granted, held := Granted(l); held {
			req.ended = later(req.ended, granted)
			events = append(events, event{granted, req, (*replay).grant})
		}
		events = append(events, event{req.ended, req, (*replay).end})
	}
	slices.SortStableFunc(events, func(a, b event) int { return a.at.Compare(b.at) })
	return events
}

// Granted returns when a lease's wait ended, or the present, and whether it has been held since.
func Granted(l *lease.Lease) (at time.Time, held bool) {
	if l.GrantedAt != nil && !l.IsWaiter() {
		return later(l.RequestedAt, *l.GrantedAt), true
	}
	return later(l.RequestedAt, *cmp.Or(l.EndedAt, &l.Now)), false
}

// Waited is the length of a lease's wait so far.
func Waited(l *lease.Lease) time.Duration {
	end, _ := Granted(l)
	return end.Sub(l.RequestedAt)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (r *replay) newClaim(req *request, c lockengine.Claim) *claim {
	if r.queues[c.Line] == nil {
		r.queues[c.Line] = &queue{key: c.Line}
	}
	shape := fmt.Sprintf("%#v", c.Parts)
	if _, known := r.shapes[shape]; !known {
		r.shapes[shape] = len(r.shapes)
	}
	return &claim{request: req, queue: r.queues[c.Line], parts: c.Parts, shape: r.shapes[shape]}
}

func (r *replay) touch(q *queue) {
	if !q.changed {
		q.changed, r.changed = true, append(r.changed, q)
	}
}

func (r *replay) request(req *request) {
	req.waits, r.waiting = true, append(r.waiting, req)
	r.joinNext(req)
}

func (r *replay) joinNext(req *request) {
	c := req.claims[req.reached]
	req.reached, c.queue.waiters = req.reached+1, append(c.queue.waiters, c)
	r.touch(c.queue)
}

func (r *replay) grant(req *request) {
	r.end(req)
	for _, c := range req.claims {
		i, _ := slices.BinarySearchFunc(c.queue.holders, req.ended, func(h *claim, ended time.Time) int {
			return cmp.Or(ended.Compare(h.ended), -1)
		})
		c.queue.holders = slices.Insert(c.queue.holders, i, c)
	}
}

func (r *replay) end(req *request) {
	req.waits = false
	for _, c := range req.claims {
		same := func(other *claim) bool { return other == c }
		c.queue.holders, c.queue.waiters = slices.DeleteFunc(c.queue.holders, same), slices.DeleteFunc(c.queue.waiters, same)
		r.touch(c.queue)
	}
}

func (r *replay) reviewChanged() {
	for len(r.changed) > 0 {
		q := r.changed[0]
		q.changed, r.changed = false, r.changed[1:]
		if len(q.waiters) > 0 {
			r.review(q)
		}
	}
}

// review finds what is in each waiter's way, and sends the others on to their next queue.
func (r *replay) review(q *queue) {
	// Only the first claim of each shape can be the first in anyone's way. That keeps a long queue linear.
	var firsts []*claim
	seen := make([]bool, len(r.shapes))
	add := func(c *claim) {
		if !seen[c.shape] {
			seen[c.shape], firsts = true, append(firsts, c)
		}
	}
	for _, h := range q.holders {
		add(h)
	}
	for i, w := range q.waiters {
		ahead := firsts
		if len(w.Ancestors) > 0 {
			ahead = slices.DeleteFunc(slices.Concat(q.holders, q.waiters[:i]), w.passes)
		}
		w.inQueue, w.atGate = nil, nil
		for _, other := range ahead {
			if w.meets(other, lockengine.Part.Conflicts) {
				w.inQueue = other
				break
			}
			if w.atGate == nil && !other.waits && w.meets(other, meetAtGate) {
				w.atGate = other
			}
		}
		if add(w); w.inQueue == nil && w.reached < len(w.claims) && w == w.claims[w.reached-1] {
			r.joinNext(w.request)
		}
	}
}

// passes reports whether other is an ancestor of the nested claim c, or waits for one.
func (c *claim) passes(other *claim) bool {
	return slices.Contains(c.Ancestors, other.ID) || other.waits && other.inQueue != nil && slices.Contains(c.Ancestors, other.inQueue.ID)
}

func (c *claim) meets(other *claim, test func(p, q lockengine.Part) bool) bool {
	for _, p := range c.parts {
		for _, q := range other.parts {
			if test(p, q) {
				return true
			}
		}
	}
	return false
}

func meetAtGate(p, q lockengine.Part) bool {
	return p.Append && q.ExcludesAppends() || q.Append && p.ExcludesAppends()
}

// causeOf applies Split's rules. It ends, because a waiter ahead is either earlier in the same queue or in a later one.
func (r *replay) causeOf(w *request) Cause {
	if w.moment == r.moment {
		return w.cause
	}
	var inQueue, atGate *claim
	for _, c := range w.claims[:w.reached] {
		inQueue, atGate = cmp.Or(inQueue, c.inQueue), cmp.Or(atGate, c.atGate)
	}
	switch other := cmp.Or(inQueue, atGate); {
	case other == nil:
		at := cmp.Or(w.cause.At, w.claims[0].queue.key)
		w.cause = Cause{Queue: at, At: at}
	case other.waits:
		w.cause = r.causeOf(other.request)
		w.cause.At, w.cause.Behind = other.queue.key, other.Lease
	default:
		w.cause = Cause{Queue: other.queue.key, Holder: other.Lease, At: other.queue.key}
	}
	w.moment = r.moment
	return w.cause
}
