package dataflow

import (
	"github.com/tablelock/tablelock/dataflow/internal/picture"
	"github.com/tablelock/tablelock/dataflow/internal/xmldoc"
	"github.com/tablelock/tablelock/lockengine"
)

// MaxFileSize is the size in bytes of the largest file that is read.
const MaxFileSize = xmldoc.MaxBytes

// Options are the settings with which a flow would be run. The zero value uses the files' own.
type Options struct {
	// Params gives values to parameters and variables.
	Params map[string]string
	// RunConfig is a Hop pipeline run configuration: its name in the project
	// around the file, or the path of its JSON file. The default is the project's.
	RunConfig string
	// RowSetSize, if positive, overrides the number of rows that each hop holds.
	RowSetSize int64
}

// Report is the result for one file and the sub-flows that it runs.
type Report struct {
	Path string `json:"path"`
	// Nodes and Hops count the file's own steps and enabled hops.
	Nodes int `json:"nodes"`
	Hops  int `json:"hops"`
	// Error says why the file could not be checked. Only CheckPaths sets it.
	Error     *string         `json:"error"`
	ErrorCode lockengine.Code `json:"error_code,omitempty"`
	ErrorLine int             `json:"error_line,omitempty"`

	Findings []Finding `json:"findings"`
	// Tables lists each use of a table by a step that runs.
	Tables []TableUse `json:"tables"`
	// UnknownTables lists the steps that may use tables missing from Tables.
	UnknownTables []UnknownTable `json:"unknown_tables"`
	// Unchecked lists the parts that were not checked for stalls. Unless it is
	// empty, having no findings does not mean that the flow cannot stall.
	Unchecked []Unchecked `json:"unchecked"`
	// Notes say what was ignored or could not be read, the unchecked parts included.
	Notes []string `json:"notes"`

	remarks []string
	panels  []*picture.Panel
}

// Unchecked is a sub-flow that could not be read, at the step that runs it, or a
// file that could not be analysed, with no step.
type Unchecked struct {
	Reason string `json:"reason"`
	Place
}

// Remarks returns the notes that do not repeat an entry of Unchecked.
func (r *Report) Remarks() []string { return r.remarks }

// Kind is what a finding is about.
type Kind string

// The kinds of finding.
const (
	Deadlock  Kind = "deadlock"   // steps wait for each other for ever
	SameTable Kind = "same-table" // one transformation reads and writes a table
)

// Grade is how sure a finding is.
type Grade string

// The grades.
const (
	Certain       Grade = "certain"        // it happens past the threshold, whatever the rows hold
	DataDependent Grade = "data-dependent" // it happens for some values
	Unknown       Grade = "unknown"        // user code, or a sub-flow that was not available, decides
)

// Place is a step in a file.
type Place struct {
	File string `json:"file"`
	Line int    `json:"line"`
	Step string `json:"step"`
}

// Finding is one problem. Its Place is the step that stalls, or that writes the table.
type Finding struct {
	Kind  Kind  `json:"kind"`
	Grade Grade `json:"grade"`
	Place
	// Via lists the steps and job entries through which the checked file runs File.
	Via []string `json:"via,omitempty"`
	// Threshold is the largest number of rows out of Split that still finishes.
	// If Split routes rows by value, it counts those sent down the full leg.
	// It is nil for SameTable, and 0 for a loop, which never finishes.
	Threshold *int64 `json:"threshold"`
	// Approximate is set if the data or the scheduling can move the threshold.
	Approximate bool `json:"approximate,omitempty"`
	// Split is the step at which the stream divides.
	Split string `json:"split,omitempty"`
	Cycle []Wait `json:"cycle,omitempty"`
	// Table is the table of a SameTable finding.
	Table string `json:"table,omitempty"`
	// Summary is one sentence. Explanation is the whole finding as lines of plain text.
	Summary     string   `json:"summary"`
	Assumptions []string `json:"assumptions,omitempty"`
	Fixes       []Remedy `json:"fixes"`
	Explanation string   `json:"explanation"`
}

// Wait is one link in a cycle of waits.
type Wait struct {
	Step string `json:"step"`
	// For is "rows" from On, "room" in the full hop to On, or On to "finish".
	For string `json:"for"`
	On  string `json:"on"`
	// Rows is how many rows the full hop holds.
	Rows int64 `json:"rows,omitempty"`
}

// Remedy is one way to end a finding.
type Remedy struct {
	// Kind is "blocking-step", "duplicate-input", "two-transformations" or "redesign".
	Kind string `json:"kind"`
	Text string `json:"text"`
	// Hops are where the Blocking steps belong.
	Hops []Hop `json:"hops,omitempty"`
}

// Hop is a hop in a file.
type Hop struct {
	File string `json:"file"`
	From string `json:"from"`
	To   string `json:"to"`
}

// Access is what a step does to a table.
type Access string

// The accesses.
const (
	Read     Access = "read"
	Write    Access = "write"    // inserts, updates or deletes rows
	Truncate Access = "truncate" // empties it
	Alter    Access = "alter"    // creates, drops, renames or alters it
)

// TableUse is one step's use of a table. Names are as written, without quotes.
type TableUse struct {
	// Connection is the name of the flow's database connection, and Database
	// the database that it opens, if that is known.
	Connection string `json:"connection"`
	Database   string `json:"database,omitempty"`
	// Schema is empty if the step leaves it to the connection.
	Schema string `json:"schema"`
	Name   string `json:"name"`
	Access Access `json:"access"`
	Place
}

// UnknownTable is a step whose tables cannot be known before it runs.
type UnknownTable struct {
	Connection string `json:"connection,omitempty"`
	// Access is empty if the step may do anything.
	Access Access `json:"access,omitempty"`
	// Reason is a clause such as "its table's name comes from a field".
	Reason string `json:"reason"`
	Place
}

// CertainStalls returns the deadlocks that are graded Certain.
func (r *Report) CertainStalls() []Finding {
	var stalls []Finding
	for _, f := range r.Findings {
		if f.Kind == Deadlock && f.Grade == Certain {
			stalls = append(stalls, f)
		}
	}
	return stalls
}

// SVG draws the file at its own coordinates, and below it each sub-flow with a
// finding, marking the full hops and the cycles. The picture has its own
// background, uses presentation attributes only, and keeps names as text. It
// is nil for a report with an Error.
func (r *Report) SVG() []byte {
	if len(r.panels) == 0 {
		return nil
	}
	return picture.Draw(r.panels)
}
