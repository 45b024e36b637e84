package lockengine

import (
	"cmp"
	"fmt"
	"time"
)

// ReasonCode names why a request waits.
type ReasonCode string

// The reasons.
const (
	HeldByStep      ReasonCode = "held_by_step"
	HeldByChange    ReasonCode = "held_by_change"
	HeldByOptimize  ReasonCode = "held_by_optimize"
	Releasing       ReasonCode = "releasing"        // the holder's ClickHouse work is still ending
	BehindChange    ReasonCode = "behind_change"    // a queued schema change is ahead
	BehindStep      ReasonCode = "behind_step"      // a step is ahead
	UnownedMutation ReasonCode = "unowned_mutation" // a mutation that no holder started is unfinished
	// Starting means that nobody is in the way, and the grant is being made. It
	// lasts only while one of tablelock's services is unreachable.
	Starting ReasonCode = "starting"
)

// Reason says why a request waits.
type Reason struct {
	Code    ReasonCode `json:"code"`
	Message string     `json:"message"`
	// Lease is the holder or waiter that is in the way, if there is one.
	Lease string `json:"lease,omitempty"`
}

// Preview says why e would wait if it joined the queue now, or nil if it would not.
func (l *Queue) Preview(e *Entry) *Reason { return l.reason(e, l.Waiters) }

// Reason says why the waiter at index i waits, or nil if nothing is in its way.
func (l *Queue) Reason(i int) *Reason { return l.reason(l.Waiters[i], l.Waiters[:i]) }

// HoldersInWay returns the leases that hold what the waiter at index i needs.
func (l *Queue) HoldersInWay(i int) []string {
	var leases []string
	for h := range l.blockers(l.Waiters[i], nil) {
		leases = append(leases, h.Lease)
	}
	return leases
}

// reason names the blocker that an operator should look at first: one at work,
// else one that is ending, else the first of those that are themselves waiting.
func (l *Queue) reason(e *Entry, ahead []*Entry) *Reason {
	var chosen *Entry
	var at Part
	for b, part := range l.blockers(e, ahead) {
		if chosen == nil || b.Status.Phase == PhaseHeld || b.Status.Phase == PhaseReleasing && chosen.Status.Phase == PhaseWaiting {
			chosen, at = b, part
		}
		if b.Status.Phase == PhaseHeld || b.Token == 0 {
			break
		}
	}
	if chosen == nil {
		return nil
	}
	code, message := explain(l.Key.describe(at), chosen)
	return &Reason{Code: code, Message: message, Lease: chosen.Lease}
}

func explain(resource string, blocker *Entry) (ReasonCode, string) {
	who, since := blocker.Who, blocker.Status.Since.UTC().Format(time.DateTime+" MST")
	switch {
	case blocker.Status.Phase == PhaseReleasing && blocker.Status.Failing != "":
		killer := "someone with locks:manage"
		if who.Class == ClassChange && who.Person != "" {
			killer = "its submitter, or " + killer + ","
		}
		return Releasing, fmt.Sprintf("%s: %s has ended, but its mutation %s is failing; the lock stays until that succeeds, or %s kills it",
			resource, who, blocker.Status.Failing, killer)
	case blocker.Status.Phase == PhaseReleasing:
		return Releasing, fmt.Sprintf("%s: %s has ended, but its ClickHouse work is still ending", resource, who)
	case blocker.Status.Phase == PhaseWaiting && who.Class == ClassChange:
		return BehindChange, fmt.Sprintf("%s: %s is ahead in the queue", resource, who)
	case blocker.Status.Phase == PhaseWaiting:
		return BehindStep, fmt.Sprintf("%s: %s is ahead in the queue", resource, who)
	}
	code := HeldByStep
	switch who.Class {
	case ClassChange:
		code = HeldByChange
	case ClassOptimize:
		code = HeldByOptimize
	case ClassStep:
	}
	message := fmt.Sprintf("%s: held by %s since %s", resource, who, since)
	if note := blocker.Status.Note; note != "" {
		message += "; " + note
	}
	return code, message
}

// String names the request in a sentence.
func (w Who) String() string {
	var s string
	switch w.Class {
	case ClassChange:
		s = "a schema change"
		if label := cmp.Or(w.Label, w.Step); label != "" {
			s = fmt.Sprintf("the schema change “%s”", label)
		}
	case ClassOptimize:
		s = "an OPTIMIZE"
	default:
		s = cmp.Or(w.Label, "a step")
		if w.Job != "" {
			s = "job " + w.Job
		}
		if w.Step != "" {
			s += ", step " + w.Step
		}
		return s
	}
	if w.Maintenance {
		s += " from the maintenance page"
	} else if w.Person != "" {
		s += " of " + w.Person
	}
	if w.Job != "" {
		s += " (job " + w.Job + ")"
	}
	return s
}

// BusyError is the error of a request that gave up on a queue for that reason.
func BusyError(queue QueueKey, reason *Reason) *Error {
	return &Error{Code: Busy, Message: "busy: " + reason.Message, Table: queue.Table(), Reason: reason}
}
