// Package job has the plain types of jobs and loads, as the API shows them and PostgreSQL stores them.
package job

import (
	"cmp"
	"time"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/history"
	"github.com/tablelock/tablelock/lockengine"
)

// Kind says where a job comes from.
type Kind string

// The kinds.
const (
	KindChange   Kind = "change"   // a change that ran or was queued, whose id it shares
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
	// Blockers say whom its steps waited for, the longest first. A list gives them only once it has ended.
	Blockers []history.Blocker `json:"blockers,omitempty"`
	// Temporal is nil for a command, and for a change that ran at once.
	Temporal *Execution `json:"temporal,omitempty"`
	// CanCancel and CanRestart are for the person who asked.
	CanCancel  bool `json:"can_cancel"`
	CanRestart bool `json:"can_restart"`
	// Steps are given by Show, oldest first.
	Steps []Step `json:"steps,omitempty"`
	// Skipped are the rollback sections of a load's SQL file. Show gives them.
	Skipped []change.Skipped `json:"skipped,omitempty"`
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
	Blockers []history.Blocker `json:"blockers,omitempty"`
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

// Runs is what a load runs, as configured when it was started.
type Runs struct {
	SQLFile   string `json:"sql_file,omitempty"`
	Workflow  string `json:"workflow,omitempty"`
	TaskQueue string `json:"task_queue,omitempty"`
	// Skipped are the rollback sections of the SQL file, once it has been read.
	Skipped []change.Skipped `json:"skipped,omitempty"`
}

// NotFound is the error for an id that is no job's.
func NotFound(id string) error {
	return lockengine.Errorf(lockengine.NotFound, "there is no job %.120q; 'tablelock job list' lists them", id)
}

// AlreadyEnded is the error for cancelling a job too late.
func AlreadyEnded(id string, status Status) error {
	return lockengine.Errorf(lockengine.AlreadyEnded, "the job %s has already ended: its status is %s", id, status)
}

// Measure works out the seconds.
func (t *Times) Measure(now time.Time) {
	end := cmp.Or(t.EndedAt, now)
	t.WaitSeconds = max(t.WaitSeconds, cmp.Or(t.StartedAt, end).Sub(t.CreatedAt).Seconds())
	t.DurationSeconds = max(0, end.Sub(cmp.Or(t.StartedAt, end)).Seconds())
}
