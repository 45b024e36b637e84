package lockengine

import (
	"iter"
	"slices"
)

// maxQueueBytes keeps a queue's state within one Temporal payload (2 MB). It is
// about 5,000 requests with names of ordinary length.
const maxQueueBytes = 1_900_000

// Queue is the holders and waiters of one table, or of one transformation's
// scratch tables. The zero value with a key is an empty queue.
type Queue struct {
	Key QueueKey `json:"key"`
	// Version is the number of the last operation applied.
	Version uint64 `json:"version"`
	// Token is the last token granted.
	Token uint64 `json:"token"`
	// Holders are in the order of their grants, and Waiters in order of rank.
	Holders []*Entry `json:"holders,omitempty"`
	Waiters []*Entry `json:"waiters,omitempty"`

	bytes int // the entries' sizes; zero until first needed
}

// Op is a numbered operation on a queue. Exactly one of its other fields is set.
type Op struct {
	Seq     uint64 `json:"seq,omitempty"`
	Acquire *Entry `json:"acquire,omitempty"`
	// Release is a lease to remove, whether it holds or waits.
	Release string `json:"release,omitempty"`
	Move    *Move  `json:"move,omitempty"`
	Note    *Note  `json:"note,omitempty"`
}

// Move puts a nested request ahead of others, to break a cycle of waits.
type Move struct {
	Lease string `json:"lease"`
	// Past are waiters to go ahead of.
	Past []string `json:"past,omitempty"`
	// Yield are requests that still wait for another table, and give this one back.
	Yield []Yield `json:"yield,omitempty"`
}

// Yield makes a holder a waiter again, under a new ticket.
type Yield struct {
	Lease  string `json:"lease"`
	Ticket int    `json:"ticket"`
}

// Note updates an entry's status.
type Note struct {
	Lease  string `json:"lease"`
	Status Status `json:"status"`
}

// EventKind is what happened to an entry.
type EventKind string

// The kinds of event.
const (
	Queued  EventKind = "queued" // it waits, newly or at a new rank
	Granted EventKind = "granted"
	Refused EventKind = "refused" // it never joined the queue
	Left    EventKind = "left"
)

// Event is one effect of an operation.
type Event struct {
	Kind EventKind
	// Entry is a copy, as of the event.
	Entry Entry
	// Refusal is set for Refused.
	Refusal *Error
}

// Apply applies op and returns its effects in order. It skips an op whose
// number is not past the queue's version. No op, however malformed, can panic it.
func (l *Queue) Apply(op Op) []Event {
	if op.Seq <= l.Version {
		return nil
	}
	l.Version = op.Seq
	switch {
	case op.Acquire != nil:
		return l.acquire(*op.Acquire)
	case op.Release != "":
		return l.release(op.Release)
	case op.Move != nil:
		return l.move(*op.Move)
	case op.Note != nil:
		l.SetStatus(op.Note.Lease, op.Note.Status)
	}
	return nil
}

// SetStatus records how far a request has come, if it is in the queue.
func (l *Queue) SetStatus(lease string, status Status) {
	if e := l.find(lease); e != nil {
		e.Status = status
	}
}

func (l *Queue) acquire(entry Entry) []Event {
	e := &entry
	if e.Lease == "" || len(e.Parts) == 0 || l.find(e.Lease) != nil {
		return nil
	}
	e.Rank, e.Token, e.Status = l.lastRank()+1, 0, Status{}
	if refusal := l.Refuse(e); refusal != nil {
		return []Event{{Kind: Refused, Entry: *e, Refusal: refusal}}
	}
	l.bytes = l.size() + e.size()
	if l.blocked(e, l.Waiters) {
		l.Waiters = append(l.Waiters, e)
		return []Event{{Kind: Queued, Entry: *e}}
	}
	return []Event{l.grant(e)}
}

// Refuse returns why e may not join the queue now, or nil if it may.
func (l *Queue) Refuse(e *Entry) *Error {
	if l.size()+e.size() > maxQueueBytes {
		err := Errorf(Busy, "the queue for %s is full, with %d requests; try again when it is shorter", l.Key, len(l.Holders)+len(l.Waiters))
		err.Table = l.Key.Table()
		return err
	}
	if !e.TryOnce && l.Key.Scratch() == "" {
		return nil
	}
	reason := l.reason(e, l.Waiters)
	switch {
	case reason == nil:
		return nil
	case l.Key.Scratch() != "":
		err := Errorf(TestRunning, "a test of %s is already running (%s); wait for it to end, or cancel it", l.Key.Scratch(), reason.Message)
		err.Reason = reason
		return err
	}
	return BusyError(l.Key, reason)
}

func (l *Queue) release(lease string) []Event {
	gone := l.find(lease)
	if gone == nil {
		return nil
	}
	l.bytes = l.size() - gone.size()
	l.Holders, l.Waiters = without(l.Holders, gone), without(l.Waiters, gone)
	// Only those who conflicted with it can have been waiting for it.
	return append([]Event{{Kind: Left, Entry: *gone}}, l.grantWaiters(func(w *Entry) bool {
		_, clashed := w.clash(gone, nil)
		return clashed
	})...)
}

func (l *Queue) move(m Move) []Event {
	// Those who give the table back had been granted it, so they are older than
	// any waiter they conflict with, and return to the front.
	var yielded []*Entry
	past := slices.Clone(m.Past)
	for _, y := range m.Yield {
		e := l.find(y.Lease)
		if e == nil {
			continue
		}
		if e.Token != 0 {
			l.Holders, yielded = without(l.Holders, e), append(yielded, e)
		}
		e.Ticket, e.Token, e.Status = y.Ticket, 0, Status{}
		past = append(past, e.Lease)
	}
	l.Waiters = append(yielded, l.Waiters...)
	from := index(l.Waiters, m.Lease)
	to := slices.IndexFunc(l.Waiters, func(w *Entry) bool { return slices.Contains(past, w.Lease) })
	if 0 <= to && to < from {
		mover := l.Waiters[from]
		l.Waiters = slices.Insert(without(l.Waiters, mover), to, mover)
	}
	var events []Event
	for i, w := range l.Waiters {
		w.Rank = uint64(i) + 1
		events = append(events, Event{Kind: Queued, Entry: *w})
	}
	return append(events, l.grantWaiters(func(*Entry) bool { return true })...)
}

// grantWaiters grants, in order, each waiter that may have been freed and was.
func (l *Queue) grantWaiters(mayBeFree func(*Entry) bool) []Event {
	var events []Event
	still, readsMayPass := l.Waiters[:0], false
	for _, w := range l.Waiters {
		if (readsMayPass || mayBeFree(w)) && !l.blocked(w, still) {
			events, readsMayPass = append(events, l.grant(w)), readsMayPass || w.letsReadsIn()
		} else {
			still = append(still, w)
		}
	}
	l.Waiters = still
	return events
}

func (l *Queue) grant(e *Entry) Event {
	l.Token++
	e.Token = l.Token
	l.Holders = append(l.Holders, e)
	return Event{Kind: Granted, Entry: *e}
}

// blockers yields what e waits for, with the part at stake: the holders, then
// those of the waiters ahead, that it may not go beside.
func (l *Queue) blockers(e *Entry, ahead []*Entry) iter.Seq2[*Entry, Part] {
	return func(yield func(*Entry, Part) bool) {
		var ancestors, rebuilds []*Entry
		for _, h := range l.Holders {
			if h.letsReadsIn() && (e.onlyReads() || e.descendsFrom(h.Lease)) {
				rebuilds = append(rebuilds, h)
			}
			if e.descendsFrom(h.Lease) {
				ancestors = append(ancestors, h)
			} else if part, ok := e.clash(h, nil); ok && !yield(h, part) {
				return
			}
		}
		for _, w := range ahead {
			if slices.ContainsFunc(rebuilds, w.waitsFor) {
				continue
			}
			part, ok := e.clash(w, func(p Part) bool {
				return slices.ContainsFunc(ancestors, func(a *Entry) bool {
					return anyCovers(a.Parts, p) && !w.descendsFrom(a.Lease)
				})
			})
			if ok && !yield(w, part) {
				return
			}
		}
	}
}

func (l *Queue) blocked(e *Entry, ahead []*Entry) bool {
	for range l.blockers(e, ahead) {
		return true
	}
	return false
}

func (l *Queue) find(lease string) *Entry {
	if i := index(l.Holders, lease); i >= 0 {
		return l.Holders[i]
	}
	if i := index(l.Waiters, lease); i >= 0 {
		return l.Waiters[i]
	}
	return nil
}

func (l *Queue) lastRank() uint64 {
	if len(l.Waiters) == 0 {
		return 0
	}
	return l.Waiters[len(l.Waiters)-1].Rank
}

func (l *Queue) size() int {
	if l.bytes == 0 {
		for _, e := range slices.Concat(l.Holders, l.Waiters) {
			l.bytes += e.size()
		}
	}
	return l.bytes
}

func index(entries []*Entry, lease string) int {
	return slices.IndexFunc(entries, func(e *Entry) bool { return e.Lease == lease })
}

func without(entries []*Entry, gone *Entry) []*Entry {
	return slices.DeleteFunc(entries, func(e *Entry) bool { return e == gone })
}
