// Package steps says how each type of step reads and writes rows. To teach
// the checker a type, add it to catalog.go.
package steps

import (
	"slices"
	"strings"

	"github.com/tablelock/tablelock/dataflow/internal/flow"
	"github.com/tablelock/tablelock/dataflow/internal/xmldoc"
)

// Unbounded is a row count with no known limit.
const Unbounded int64 = 1 << 60

// Reading is the order in which a step reads its inputs.
type Reading int

const (
	// Union takes from any input that has a row, and so never causes a stall.
	Union Reading = iota
	// Lookup reads the named inputs to their ends, in order, and then streams the others.
	Lookup
	// Sequence streams the named inputs one after another.
	Sequence
	// Product reads every input but the named one to its end, and then streams that.
	Product
	// Template reads one row from the first input and all of the second.
	Template
	// Join advances by key, and on a match reads each input's whole run of equal keys.
	Join
	// Compare advances by key, pairing equal keys one to one.
	Compare
	// Interleave advances by key, and passes on every row.
	Interleave
	// Nothing never reads a row.
	Nothing
	// First waits for one row from any input, drops it, and reads no other.
	First
)

// Merges reports whether the keys decide which input is read next.
func (r Reading) Merges() bool { return r == Join || r == Compare || r == Interleave }

// Call is how a step runs another file.
type Call int

const (
	// NoCall runs none.
	NoCall Call = iota
	// Inline hands the step's buffers to the other file's steps.
	Inline
	// Separate runs it with threads and buffers of its own.
	Separate
)

// Behaviour describes a step. The zero value streams: one row out for each
// row in. Paths are in Kettle's spelling; Hop's, with "transform" for "step", is implied.
type Behaviour struct {
	Reads  Reading
	Inputs []string // paths of the inputs' names, in the order they are read
	// OnlyNamed is set if it never reads an input that is not among those.
	OnlyNamed bool
	// Switches are the paths of options. Unless one of them is on, it reads Nothing.
	Switches []string
	Keys     []string // paths of a merge's key fields, per input; the last serves the rest
	// KeyLists is set if Keys instead finds one comma-separated list for each input.
	KeyLists bool
	Waits    string   // path of the steps that must finish before this one reads
	Targets  []string // paths of the steps that rows are routed to by value
	// OtherInputs and OtherTargets are paths that name neighbours without changing how rows flow. A fix must keep them right.
	OtherInputs, OtherTargets []string
	Calls                     Call

	Alone   int64 // rows emitted when there is no input hop
	Fresh   bool  // it emits rows of its own, however many come in
	Holds   bool  // it emits nothing until its input ends
	Lag     int64 // rows kept back until later ones arrive
	Skip    int64 // leading rows dropped
	Times   int64 // rows out for each row in, if not 1
	Per     int64 // rows in for each row out, if not 1
	Spread  int64 // most rows out for each row in, where the data decides
	Drops   bool  // the data decides whether a row is passed on
	Limit   int64 // most rows emitted, if positive
	Early   bool  // its output ends at Limit, while it goes on reading
	Copies  bool  // every output gets every row, whatever the step's own setting
	Grouped bool  // it emits a group when the next one begins

	Group    string // path of the fields that it groups by
	Distinct bool   // no two rows that it emits agree on all of Group
	Counter  string // path of a field that it numbers rows in
	Constant string // path of fields that it sets to one value
	Keeps    bool   // it never changes a field that it is given

	UserCode bool // code in the step decides how it reads and writes
	Scripted bool // code in the step decides how many rows it emits
	Unknown  bool // the type is not in the catalog

	// tune adjusts the entry to one step's settings.
	tune func(*Behaviour, settings)
	// sourced, if set, picks the names at Inputs that are in use.
	sourced func(*xmldoc.Element) bool
}

// InputNames returns the elements that name the inputs a step reads in order.
func (b *Behaviour) InputNames(step *flow.Step) []*xmldoc.Element {
	names := Names(step, b.Inputs...)
	if b.sourced == nil {
		return names
	}
	return slices.DeleteFunc(names, func(e *xmldoc.Element) bool { return !b.sourced(e) })
}

// Of returns the behaviour of a step with its settings.
func Of(step *flow.Step, vars flow.Variables) Behaviour {
	b, known := catalog[strings.ToLower(step.Type)]
	if !known {
		return Behaviour{Unknown: true, Alone: Unbounded}
	}
	s := settings{step, vars}
	if b.tune != nil {
		b.tune(&b, s)
	}
	if len(b.Switches) > 0 && !slices.ContainsFunc(b.Switches, s.on) {
		b.Reads, b.Inputs = Nothing, nil
	}
	return b
}

// Names returns the elements at the paths that are not blank.
func Names(step *flow.Step, paths ...string) []*xmldoc.Element {
	var names []*xmldoc.Element
	for _, path := range paths {
		for _, e := range flow.Find(step.XML, path) {
			if strings.TrimSpace(e.Text) != "" {
				names = append(names, e)
			}
		}
	}
	return names
}

type settings struct {
	step *flow.Step
	vars flow.Variables
}

func (s settings) on(path string) bool     { return flow.Yes(s.step.XML.Value(path)) }
func (s settings) count(path string) int64 { return int64(len(Names(s.step, path))) }

func (s settings) number(path string) (int64, bool) {
	n, ok := s.vars.Number(s.step.XML.Value(path))
	return min(n, Unbounded), ok
}
