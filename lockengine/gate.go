package lockengine

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const (
	// firstClosing is how long a gate first stays closed for appends to end. Each later time is twice as long, up to longestClosing.
	firstClosing, longestClosing = 3 * time.Second, 10 * time.Second
	// courtesy is how long appends that were already at the gate get to start. One that does not is waiting for something else.
	courtesy = time.Second
)

// Gate is when a request for whole tables last kept new appends from them, and for how
// long. The zero value has never closed. The package's documentation has the rules.
type Gate struct {
	ClosedAt  time.Time     `json:"closed_at,omitzero"`
	ClosedFor time.Duration `json:"closed_for,omitempty"`
}

func (g Gate) isClosed(now time.Time) bool { return now.Before(g.ClosedAt.Add(g.ClosedFor)) }

// IsFirstClosing reports whether appends are getting their first chance to step aside.
// Even a request that tries once waits for that.
func (g Gate) IsFirstClosing(now time.Time) bool {
	return g.isClosed(now) && g.ClosedFor == firstClosing
}

// AtGate is a request that all its queues have granted.
type AtGate struct {
	Lease     string
	Ancestors []string
	Who       Who
	Resources []Resource
	Requested time.Time
	// Status has the phase of a waiter until it has passed.
	Status Status
	Gate   Gate
	// OnlyMutating means that it can send nothing more, and all that remains of it is mutations.
	OnlyMutating bool
}

// Passage is what becomes of a request at the gates.
type Passage struct {
	// Blocked is nil if it may start.
	Blocked *Reason
	// Gate is its own from now on.
	Gate Gate
	// Wanted are the appends that should end as soon as they can.
	Wanted []string
}

// excludes returns a table that e needs without appends, and a appends to.
func (e AtGate) excludes(a AtGate) (table string) {
	if e.Lease == a.Lease || slices.Contains(e.Ancestors, a.Lease) || slices.Contains(a.Ancestors, e.Lease) {
		return ""
	}
	for _, appended := range a.Resources {
		if appended.Append && slices.ContainsFunc(e.Resources, func(r Resource) bool { return r.Table == appended.Table && r.ExcludesAppends() }) {
			return appended.Table
		}
	}
	return ""
}

func (e AtGate) hasPassed() bool { return e.Status.Phase != PhaseWaiting }

// Pass decides whether a request may start. others are those on its tables that wait at
// the gates or have passed them. Calls that involve an append must not overlap with any other.
func (e AtGate) Pass(others []AtGate, now time.Time) Passage {
	var passed, waiting []AtGate
	for _, o := range others {
		closes := o.hasPassed() && !o.OnlyMutating || !o.hasPassed() && o.Gate.isClosed(now) && e.Requested.After(o.Gate.ClosedAt)
		if table := o.excludes(e); table != "" && closes {
			code, message := explain(table, &Entry{Who: o.Who, Status: o.Status})
			return Passage{Gate: e.Gate, Blocked: &Reason{Code: code, Message: message, Lease: o.Lease}}
		}
		if e.excludes(o) == "" {
			continue
		}
		if o.hasPassed() {
			passed = append(passed, o)
		} else {
			waiting = append(waiting, o)
		}
	}
	gate := e.Gate
	isLater := func(a AtGate) bool { return a.Requested.After(gate.ClosedAt) }
	if !gate.isClosed(now) {
		if slow := slices.DeleteFunc(slices.Clone(passed), isLater); len(slow) > 0 {
			return e.waitFor(gate, slow)
		}
		if len(passed)+len(waiting) == 0 {
			return Passage{Gate: gate}
		}
		gate = Gate{ClosedAt: now, ClosedFor: min(cmp.Or(2*gate.ClosedFor, firstClosing), longestClosing)}
	}
	if now.Sub(gate.ClosedAt) < courtesy {
		passed = append(passed, slices.DeleteFunc(waiting, isLater)...)
	}
	return e.waitFor(gate, passed)
}

func (e AtGate) waitFor(gate Gate, appends []AtGate) Passage {
	p := Passage{Gate: gate}
	for _, a := range appends {
		p.Blocked = cmp.Or(p.Blocked, &Reason{Code: HeldByStep, Lease: a.Lease, Message: fmt.Sprintf("%s: %s is still appending", e.excludes(a), a.Who)})
		if a.Status.Phase == PhaseHeld {
			p.Wanted = append(p.Wanted, a.Lease)
		}
	}
	return p
}
