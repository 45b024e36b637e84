// Package event has the plain type for an entry in a person's feed: the end of a
// change that they submitted, or of a job that they started.
package event

import (
	"time"

	"github.com/tablelock/tablelock/lockengine"
)

// Kind says what ended.
type Kind string

// The kinds.
const (
	ChangeEnded Kind = "change"
	JobEnded    Kind = "job"
)

// Event is one ending.
type Event struct {
	// ID counts one person's events from 1, in the order in which they were committed.
	ID   int64     `json:"id"`
	Kind Kind      `json:"kind"`
	At   time.Time `json:"at"`
	// Subject is the id of the change or job.
	Subject string   `json:"subject"`
	Label   string   `json:"label"`
	Tables  []string `json:"tables"`
	Status  string   `json:"status"`
	// Job is set if the subject has a job's page.
	Job string `json:"job,omitempty"`
	// Error says why it failed or was cancelled.
	Error *lockengine.Error `json:"error,omitempty"`
}
