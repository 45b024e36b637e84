// Package change has the plain types of schema changes, as the API shows them and PostgreSQL stores them.
package change

import (
	"fmt"
	"time"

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
	KindRebuild   Kind = "rebuild"
	KindBackfill  Kind = "backfill"
)

// IsOnline reports whether a change of this kind copies a table while inserts go on.
func (k Kind) IsOnline() bool { return k == KindRebuild || k == KindBackfill }

// Change is a change as people see it. It holds no password.
type Change struct {
	ID     string `json:"id"`
	Status Status `json:"status"`
	Kind   Kind   `json:"kind"`
	Class  Class  `json:"class"`
	Label  string `json:"label"`
	Person string `json:"person,omitempty"`
	// Online is set only in the REST API, where it takes the place of a Kind that released clients do not know.
	Online Kind `json:"online,omitempty"`
	// Table is the first of Tables, which are the ones that it writes.
	Table  string   `json:"table"`
	Tables []string `json:"tables"`
	// Reads are the other tables whose permission it needs.
	Reads      []string    `json:"reads,omitempty"`
	Statements []Statement `json:"statements,omitempty"`
	// Database is the one that its submitter chose for table names that have none.
	Database string `json:"database,omitempty"`
	// Skipped are the rollback sections of a migration's file.
	Skipped []Skipped `json:"skipped,omitempty"`
	// Rows counts what an upload stored, or a rebuild or backfill read.
	Rows int64 `json:"rows,omitempty"`
	// Notes say what an upload left out, in the answer to the upload itself, or what a rebuild or backfill did.
	Notes []string `json:"notes,omitempty"`
	// Warnings were found when it was submitted. They do not stop it.
	Warnings []string `json:"warnings,omitempty"`
	// Progress is set once a rebuild or backfill runs.
	Progress *Progress `json:"progress,omitempty"`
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

// DryRunNote keeps a dry run from being taken for a trial of the statement.
const DryRunNote = "Only the syntax, the permissions and the locks were checked. ClickHouse may still refuse the statement, or fail to rewrite the rows."

// Preview is what a dry run finds.
type Preview struct {
	Label  string   `json:"label"`
	Class  Class    `json:"class"`
	Tables []string `json:"tables"`
	Reads  []string `json:"reads,omitempty"`
	// Resources are its locks, with their modes.
	Resources []lockengine.Resource `json:"resources"`
	// WaitsFor is empty if it would run at once.
	WaitsFor []lockengine.Reason `json:"waits_for"`
	Workflow string              `json:"workflow,omitempty"`
	// CanQueue says whether a busy table would bring an offer.
	CanQueue bool `json:"can_queue"`
	// Note says what was not checked.
	Note string `json:"note"`
	// Statements and Skipped are set for a migration.
	Statements []Statement `json:"statements,omitempty"`
	Skipped    []Skipped   `json:"skipped,omitempty"`
	Warnings   []string    `json:"warnings,omitempty"`
	// Plan is set for a rebuild or backfill.
	Plan *Plan `json:"plan,omitempty"`
}

// BatchPreview is what a dry run finds for each statement of a batch.
type BatchPreview struct {
	Items []PreviewItem `json:"items"`
	// Refused counts the items that have an error.
	Refused int       `json:"refused"`
	Skipped []Skipped `json:"skipped,omitempty"`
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
	Skipped []Skipped `json:"skipped,omitempty"`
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

// Skipped is a rollback section of a migration tool's file. It is never run.
type Skipped struct {
	// Marker is the line that opens it, such as "-- +goose Down".
	Marker    string `json:"marker"`
	FirstLine int    `json:"first_line"`
	LastLine  int    `json:"last_line"`
}

func (s Skipped) String() string {
	return fmt.Sprintf("lines %d to %d, the rollback section after “%s”", s.FirstLine, s.LastLine, s.Marker)
}

// Class says what a change does when its table is busy.
type Class string

// The classes.
const (
	Queueable    Class = "queueable"     // waits briefly, then offers to run when the table is free
	NotQueueable Class = "not-queueable" // waits briefly, then gives up
	TryOnce      Class = "try-once"      // does not wait
)
