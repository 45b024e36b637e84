// Package job starts configured loads by hand, and keeps the log of every job:
// those loads, queued changes, the failures that owning workflows log, and any
// workflow or command that has asked for a lock.
package job

import (
	"time"

	"github.com/tablelock/tablelock/internal/statement"
	"github.com/tablelock/tablelock/lockengine"
)

// Kind says where a job comes from.
type Kind string

// The kinds.
const (
	KindChange   Kind = "change"   // a queued change, whose id it shares
	KindLoad     Kind = "load"     // a load started by hand
	KindFailure  Kind = "failure"  // an owning workflow's record of a failed change
	KindWorkflow Kind = "workflow" // a Temporal workflow that asked for locks
	KindCommand  Kind = "command"  // a run of 'tablelock run', or a lease taken over REST
)

// Status is how far a job or one of its steps has come.
type Status string

// The statuses.
const (
	Pending   Status = "pending"
	Running   Status = "running"
	Completed Status = "completed"
	Failed    Status = "failed"
	Cancelled Status = "cancelled"
	Aborted   Status = "aborted"
)

// Ended reports whether the status is final.
func (s Status) Ended() bool { return s != Pending && s != Running }

// Job is one line of the job log.
type Job struct {
	ID     string `json:"id"`
	Kind   Kind   `json:"kind"`
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Scope says what sort of work it is, as in "schema change" or "dimension [CRM]".
	Scope string `json:"scope"`
	// Person started it. A scheduled job has none.
	Person string   `json:"person,omitempty"`
	Tables []string `json:"tables"`
	Load   string   `json:"load,omitempty"`
	// Change is the id of the change that it applies, or whose failure it logs.
	Change string `json:"change,omitempty"`
	// Workflow is the owning workflow of its table, from tablelock.yaml.
	Workflow string `json:"workflow,omitempty"`
	// Reason says why it is pending.
	Reason   *lockengine.Reason `json:"reason,omitempty"`
	LongWait bool               `json:"long_wait"`
	Error    *lockengine.Error  `json:"error,omitempty"`
	Times
	// Temporal is nil for a command.
	Temporal *Execution `json:"temporal,omitempty"`
	// CanCancel and CanRestart are for the person who asked.
	CanCancel  bool `json:"can_cancel"`
	CanRestart bool `json:"can_restart"`
	// Steps are given by Show, oldest first.
	Steps []Step `json:"steps,omitempty"`
	// Skipped are the rollback sections of a load's SQL file. Show gives them.
	Skipped []statement.Skipped `json:"skipped,omitempty"`
}

// Times say when a job or step asked, began and ended. Until it has ended, the
// seconds count up to now.
type Times struct {
	CreatedAt       time.Time `json:"created_at"`
	StartedAt       time.Time `json:"started_at,omitzero"`
	EndedAt         time.Time `json:"ended_at,omitzero"`
	WaitSeconds     float64   `json:"wait_seconds"`
	DurationSeconds float64   `json:"duration_seconds"`
}

// Execution names a Temporal workflow execution.
type Execution struct {
	WorkflowID string `json:"workflow_id"`
	RunID      string `json:"run_id,omitempty"`
	// URL is its page in the Temporal UI, if temporal_ui_url is configured.
	URL string `json:"url,omitempty"`
}

// Step is one request for locks that a job made.
type Step struct {
	Lease     string                `json:"lease"`
	Name      string                `json:"name"`
	Status    Status                `json:"status"`
	Resources []lockengine.Resource `json:"resources"`
	Reason    *lockengine.Reason    `json:"reason,omitempty"`
	Error     *lockengine.Error     `json:"error,omitempty"`
	// AbortedBy and AbortReason are the note of whoever aborted it.
	AbortedBy   string `json:"aborted_by,omitempty"`
	AbortReason string `json:"abort_reason,omitempty"`
	Times
}

// Load is a configured load.
type Load struct {
	Name  string          `json:"name"`
	Kind  lockengine.Kind `json:"kind"`
	Table string          `json:"table"`
	// Source is the present one, which a change may have set.
	Source         string `json:"source,omitempty"`
	Transformation string `json:"transformation,omitempty"`
	// Runs is the name of its SQL file or Temporal workflow.
	Runs     string `json:"runs"`
	Workflow string `json:"workflow,omitempty"`
	// CanStart is for the person who asked.
	CanStart bool `json:"can_start"`
}

// Start asks for one run of a load.
type Start struct {
	// ID is made by the client, as a change's is. Starting it again gives the same job.
	ID   string `json:"id,omitempty"`
	Load string `json:"load"`
}

// Filter picks jobs to list. Its zero value picks the newest 100.
type Filter struct {
	Table  string
	Load   string
	Status Status
	// Mine leaves out other people's, for someone who may see them.
	Mine bool
	// Limit is at most 1,000.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
}

// Page is some jobs, newest first.
type Page struct {
	Jobs []Job  `json:"jobs"`
	Next string `json:"next,omitempty"`
}
