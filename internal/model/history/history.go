// Package history has the plain types of past holds and waits, as the API shows them.
package history

import (
	"time"

	"github.com/tablelock/tablelock/lockengine"
)

// Requester says whose request a lease was.
type Requester struct {
	Lease string `json:"lease"`
	JobID string `json:"job_id,omitempty"`
	lockengine.Who
}

// Target is a table, or a transformation's scratch tables.
type Target struct {
	Table   string `json:"table,omitempty"`
	Scratch string `json:"scratch,omitempty"`
}

// TargetOf returns what a queue is for.
func TargetOf(queue lockengine.QueueKey) Target {
	return Target{Table: queue.Table(), Scratch: queue.Scratch()}
}

// Describe names it. It is not String, which the types that embed a Target would inherit.
func (t Target) Describe() string {
	return lockengine.Resource{Table: t.Table, Scratch: t.Scratch}.String()
}

// Blocker is what was in a request's way for a part of its wait.
type Blocker struct {
	Target
	// Holder is nil if nobody held the table: a mutation that no holder started, or an outage, was in the way.
	Holder *Requester `json:"holder,omitempty"`
	// Behind is set if the request did not conflict with the holder itself, but stood behind this waiter.
	Behind  *Requester `json:"behind,omitempty"`
	Seconds float64    `json:"seconds"`
}

// Record is one request for locks, live or ended.
type Record struct {
	Requester
	Parent string `json:"parent,omitempty"`
	// Process and Role describe the program that asked. A proxy's role is "proxy".
	Process   string                `json:"process,omitempty"`
	Role      string                `json:"role,omitempty"`
	Resources []lockengine.Resource `json:"resources"`
	// State is waiting, held, releasing or ended. The last two have an Outcome.
	State     string `json:"state"`
	Outcome   string `json:"outcome,omitempty"`
	EndedBy   string `json:"ended_by,omitempty"`
	EndReason string `json:"end_reason,omitempty"`

	AskedAt   time.Time `json:"asked_at"`
	GrantedAt time.Time `json:"granted_at,omitzero"`
	// EndedAt is when its locks passed on, or it left the queue. Until then the seconds count up to now.
	EndedAt     time.Time `json:"ended_at,omitzero"`
	WaitSeconds float64   `json:"wait_seconds"`
	HeldSeconds float64   `json:"held_seconds"`
	Blockers    []Blocker `json:"blockers,omitempty"`
}

// Costs ranks the causes of a period's waiting, the worst first. Each second of a wait counts for one table, and at most one step.
type Costs struct {
	Tables []TableCost `json:"tables"`
	Steps  []StepCost  `json:"steps"`
	// LeftOutSeconds is set if the period has too many requests to count. None of those left out lasted longer.
	LeftOutSeconds float64 `json:"left_out_seconds,omitempty"`
}

// TableCost is the waiting during which one table was in the way.
type TableCost struct {
	Target
	Waits   int     `json:"waits"`
	Seconds float64 `json:"seconds"`
}

// StepCost is the waiting that all runs of one step caused.
type StepCost struct {
	Name string `json:"name"`
	// JobID is the run that caused the most, and Target the table where it did.
	JobID string `json:"job_id,omitempty"`
	Target
	Waits   int     `json:"waits"`
	Seconds float64 `json:"seconds"`
}
