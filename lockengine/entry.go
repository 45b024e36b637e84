package lockengine

import (
	"slices"
	"time"
)

// Class is the sort of holder that a request makes.
type Class string

// The classes. The zero value is a step.
const (
	ClassStep     Class = ""
	ClassChange   Class = "change"
	ClassOptimize Class = "optimize"
)

// Who describes a request to the people who wait for it.
type Who struct {
	Class Class `json:"class,omitempty"`
	// Job is a workflow id or the name of a wrapped command. A change that runs
	// straight away has none.
	Job            string `json:"job,omitempty"`
	Step           string `json:"step,omitempty"`
	Transformation string `json:"transformation,omitempty"`
	// Label says what a change does.
	Label string `json:"label,omitempty"`
	// Person started the work. A scheduled job has none.
	Person string `json:"person,omitempty"`
	// Maintenance marks an OPTIMIZE started from the maintenance page.
	Maintenance bool `json:"maintenance,omitempty"`
}

// Phase is how far a whole request has come, which one queue cannot know: a
// request may hold this table and still wait for the next.
type Phase string

// The phases.
const (
	PhaseWaiting   Phase = ""
	PhaseHeld      Phase = "held"
	PhaseReleasing Phase = "releasing"
)

// Status is what a queue has been told about a request. It shapes reasons and
// deadlock detection, and never a grant.
type Status struct {
	Phase Phase `json:"phase,omitempty"`
	// Since is when the request got its last table.
	Since time.Time `json:"since,omitzero"`
	// Blocked says what keeps a request from starting although it has its tables.
	Blocked *Reason `json:"blocked,omitempty"`
	// Note is what else those who wait for a holder should know of it.
	Note string `json:"note,omitempty"`
	// Failing is the id of a failing mutation that keeps a holder Releasing.
	Failing string `json:"failing,omitempty"`
}

// Entry is one request in one queue.
type Entry struct {
	Lease string `json:"lease"`
	// Ticket tells this wait from the lease's earlier ones, so that a grant that
	// was since given back is not mistaken for the one now awaited.
	Ticket int `json:"ticket"`
	// Ancestors are the leases that this one is nested in, outermost first.
	Ancestors []string `json:"ancestors,omitempty"`
	Parts     []Part   `json:"parts"`
	TryOnce   bool     `json:"try_once,omitempty"`
	Who       Who      `json:"who"`
	Status    Status   `json:"status,omitzero"`
	// Rank orders the waiters. The queue sets it.
	Rank uint64 `json:"rank,omitempty"`
	// Token is zero until the queue grants the entry.
	Token uint64 `json:"token,omitempty"`
}

func (e *Entry) descendsFrom(lease string) bool { return slices.Contains(e.Ancestors, lease) }

func (e *Entry) onlyReads() bool {
	return !slices.ContainsFunc(e.Parts, func(p Part) bool { return !p.isRead() && !p.Append })
}

func (e *Entry) letsReadsIn() bool {
	return slices.ContainsFunc(e.Parts, func(p Part) bool { return p.BesideReads })
}

func (e *Entry) waitsFor(holder *Entry) bool {
	_, clashes := e.clash(holder, nil)
	return clashes && !e.descendsFrom(holder.Lease)
}

// clash returns the part over which e and other conflict, as a person would
// name it, leaving out those of e's parts for which exempt is true.
func (e *Entry) clash(other *Entry, exempt func(Part) bool) (Part, bool) {
	for _, p := range e.Parts {
		for _, q := range other.Parts {
			if !p.Conflicts(q) || exempt != nil && exempt(p) {
				continue
			}
			if q.isWholeTable() || p.AllParts {
				return q, true
			}
			return p, true
		}
	}
	return Part{}, false
}

// size is an upper bound on the entry's bytes as JSON, not counting a blocked reason or a note.
func (e *Entry) size() int {
	const frame, perPart, perAncestor = 240, 48, 3
	w := e.Who
	n := frame + textSize(e.Lease, w.Job, w.Step, w.Transformation, w.Label, w.Person)
	for _, a := range e.Ancestors {
		n += perAncestor + textSize(a)
	}
	for _, p := range e.Parts {
		if n += perPart + textSize(p.Source); p.BesideReads {
			n += len(`"beside_reads":true,`)
		}
	}
	return n
}

func textSize(texts ...string) int {
	n := 0
	for _, s := range texts {
		n += len(s)
		for _, r := range s {
			if r < ' ' || r == '"' || r == '\\' || r == '<' || r == '>' || r == '&' || r == '\u2028' || r == '\u2029' {
				n += len(`\u0000`) - 1
			}
		}
	}
	return n
}

// keepsOut reports whether e closes the table's gate to the append a.
func (e *Entry) keepsOut(a *Entry) bool {
	return slices.ContainsFunc(e.Parts, Part.ExcludesAppends) && slices.ContainsFunc(a.Parts, func(p Part) bool { return p.Append })
}
