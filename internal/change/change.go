// Package change applies schema changes under their locks, each at most once.
//
// A change's row in PostgreSQL is the truth about it. Every step is a
// conditional update of that row, so of accept, cancel, expiry and the start of
// the work, exactly one wins. Its Temporal workflow keeps the timers and the
// place in line, and does whatever the row says is next.
package change

import (
	"time"

	"github.com/tablelock/tablelock/internal/statement"
	"github.com/tablelock/tablelock/internal/upload"
	"github.com/tablelock/tablelock/lockengine"
)

// Status is how far a change has come.
type Status string

// The statuses. A change starts as Waiting, and may go on to Running at once.
const (
	Waiting   Status = "waiting" // in its first, short wait
	Offered   Status = "offered" // its table was busy; it can be queued until its offer expires
	Queued    Status = "queued"
	Running   Status = "running"
	Applied   Status = "applied"
	Failed    Status = "failed"
	Cancelled Status = "cancelled"
	Busy      Status = "busy"     // its table was busy and it cannot be queued
	Declined  Status = "declined" // its offer was turned down
	Expired   Status = "expired"  // its offer ran out
)

// Ended reports whether the status is final.
func (s Status) Ended() bool { return s != Waiting && s != Offered && s != Queued && s != Running }

// Kind is the form in which a change was submitted.
type Kind string

// The kinds.
const (
	KindSQL       Kind = "sql"
	KindMigration Kind = "migration"
	KindUpload    Kind = "upload"
	KindSource    Kind = "source"
	KindFunction  Kind = "function"
)

// Change is a change as people see it. It holds no password.
type Change struct {
	ID     string          `json:"id"`
	Status Status          `json:"status"`
	Kind   Kind            `json:"kind"`
	Class  statement.Class `json:"class"`
	Label  string          `json:"label"`
	Person string          `json:"person,omitempty"`
	// Table is the first of Tables, which are the ones that it writes.
	Table  string   `json:"table"`
	Tables []string `json:"tables"`
	// Reads are the other tables whose permission it needs.
	Reads      []string    `json:"reads,omitempty"`
	Statements []Statement `json:"statements,omitempty"`
	// Database is the one that its submitter chose for table names that have none.
	Database string `json:"database,omitempty"`
	// Skipped are the rollback sections of a migration's file.
	Skipped []statement.Skipped `json:"skipped,omitempty"`
	// Rows counts what an upload stored.
	Rows int64 `json:"rows,omitempty"`
	// Notes say what an upload left out. Only the answer to the upload itself has them.
	Notes []string `json:"notes,omitempty"`
	// Workflow is the owning workflow of its table, from tablelock.yaml.
	Workflow string `json:"workflow,omitempty"`
	// Job is the id of its job, once it has been queued.
	Job string `json:"job,omitempty"`
	// Offer is set while it is offered.
	Offer *Offer `json:"offer,omitempty"`
	// Reason says why it waits, or why its table was busy.
	Reason   *lockengine.Reason `json:"reason,omitempty"`
	LongWait bool               `json:"long_wait"`
	// Error says why it ended without being applied, and what to do next.
	Error *lockengine.Error `json:"error,omitempty"`

	SubmittedAt time.Time `json:"submitted_at"`
	Deadline    time.Time `json:"deadline,omitzero"`
	QueuedAt    time.Time `json:"queued_at,omitzero"`
	StartedAt   time.Time `json:"started_at,omitzero"`
	EndedAt     time.Time `json:"ended_at,omitzero"`
}

// Statement is one statement of a change.
type Statement struct {
	// SQL has its passwords hidden, and is cut short if it is very long.
	SQL string `json:"sql"`
	// Line is where it starts in a migration's file.
	Line    int  `json:"line,omitempty"`
	Applied bool `json:"applied"`
}

// Offer is the offer to run a change when its table is free. Its ID is the change's.
type Offer struct {
	ID        string    `json:"id"`
	ExpiresAt time.Time `json:"expires_at"`
}

// BusyError is the refusal of a change whose table stayed busy. It unwraps to
// an error with the code busy or no_workflow, the table and the reason.
type BusyError struct {
	Err *lockengine.Error
	// Offer is nil if the change cannot be queued.
	Offer *Offer
}

func (e *BusyError) Error() string { return e.Err.Message }
func (e *BusyError) Unwrap() error { return e.Err }

// Options are the choices that come with a change that may be queued.
type Options struct {
	// Queue accepts the offer, should there be one.
	Queue bool `json:"queue,omitempty"`
	// Deadline cancels the change if it is still waiting then.
	Deadline time.Time `json:"deadline,omitzero"`
}

// Submission is one SQL statement to apply.
type Submission struct {
	// ID is made by the client: up to 100 letters, digits, '-', '_' and '.'.
	// Submitting it again gives the same change. If empty, one is made.
	ID  string `json:"id,omitempty"`
	SQL string `json:"sql"`
	// Database completes table names that have none. If empty, it is the server's.
	Database string `json:"database,omitempty"`
	Options
	// Maintenance marks an OPTIMIZE as the maintenance page's.
	Maintenance bool `json:"maintenance,omitempty"`
}

// File is a file of statements, for a batch or a migration.
type File struct {
	ID string
	// Name labels a migration. It is optional.
	Name string
	// Content is the file's bytes as they are.
	Content []byte
	// Database is as in Submission.
	Database string
	// Options apply to a migration, which can be queued if it writes one table
	// and each of its statements can be.
	Options
}

// The formats of uploaded rows.
const (
	CSV       = upload.CSV
	TSV       = upload.TSV
	JSONLines = upload.JSONLines
)

// Upload describes rows to add to a table.
type Upload struct {
	ID    string
	Table string
	// Database is as in Submission.
	Database string
	// Size is the file's length, if that is known before it is read.
	Size int64

	// The rest are as in upload.Options.
	Format                                          upload.Format
	Delimiter, Escapes, DateOrder, DecimalSeparator string
	SkipLines                                       int
	SkipUnknownColumns                              bool
}

// SourceChange gives a configured load another source.
type SourceChange struct {
	ID     string `json:"id,omitempty"`
	Load   string `json:"load"`
	Source string `json:"source"`
}

// Preview is what a dry run finds.
type Preview struct {
	Label  string          `json:"label"`
	Class  statement.Class `json:"class"`
	Tables []string        `json:"tables"`
	Reads  []string        `json:"reads,omitempty"`
	// Resources are its locks, with their modes.
	Resources []lockengine.Resource `json:"resources"`
	// WaitsFor is empty if it would run at once.
	WaitsFor []lockengine.Reason `json:"waits_for"`
	Workflow string              `json:"workflow,omitempty"`
	// CanQueue says whether a busy table would bring an offer.
	CanQueue bool `json:"can_queue"`
	// Statements and Skipped are set for a migration.
	Statements []Statement         `json:"statements,omitempty"`
	Skipped    []statement.Skipped `json:"skipped,omitempty"`
}

// BatchPreview is what a dry run finds for each statement of a batch.
type BatchPreview struct {
	Items []PreviewItem `json:"items"`
	// Refused counts the items that have an error.
	Refused int                 `json:"refused"`
	Skipped []statement.Skipped `json:"skipped,omitempty"`
}

// PreviewItem has a statement's preview, or why it would be refused.
type PreviewItem struct {
	Line    int               `json:"line"`
	Label   string            `json:"label"`
	Preview *Preview          `json:"preview,omitempty"`
	Error   *lockengine.Error `json:"error,omitempty"`
}

// BatchResult has a result for each statement of a batch. A busy one counts as failed.
type BatchResult struct {
	Items   []BatchItem `json:"items"`
	Applied int         `json:"applied"`
	Failed  int         `json:"failed"`
	// Skipped are the rollback sections of the file.
	Skipped []statement.Skipped `json:"skipped,omitempty"`
}

// BatchItem is the result of one statement of a batch.
type BatchItem struct {
	// ID is its change's. A statement that was refused outright has none.
	ID    string `json:"id,omitempty"`
	Line  int    `json:"line"`
	Label string `json:"label"`
	// Status is applied, failed, busy or cancelled.
	Status Status            `json:"status"`
	Error  *lockengine.Error `json:"error,omitempty"`
}

// Filter picks changes to list. Its zero value picks the newest 100.
type Filter struct {
	Table  string
	Status Status
	// Mine leaves out other people's, for someone who may see them.
	Mine bool
	// Limit is at most 1,000.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
}

// Page is some changes, newest first.
type Page struct {
	Changes []Change `json:"changes"`
	Next    string   `json:"next,omitempty"`
}
