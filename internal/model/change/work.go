package change

import (
	"encoding/json"

	"github.com/tablelock/tablelock/lockengine"
)

// SourceChange gives a configured load another source.
type SourceChange struct {
	ID     string `json:"id,omitempty"`
	Load   string `json:"load"`
	Source string `json:"source"`
}

// Work is what a change runs. One of SQL, Source, Function and Online is set, or none for an upload.
type Work struct {
	SQL      []string      `json:"sql,omitempty"`
	Source   *SourceChange `json:"source,omitempty"`
	Function *Function     `json:"function,omitempty"`
	Online   *Online       `json:"online,omitempty"`
	// Mutates lists, for each statement of a migration, the tables in which it can
	// start a mutation. Without a list, that may be any table that the change holds.
	Mutates [][]lockengine.Table `json:"mutates,omitempty"`
	// AfterDelete marks a statement of a batch that has deleted rows before it.
	AfterDelete bool `json:"after_delete,omitempty"`
}

// Submitted is the column request: a change's locks, and what else was decided at submission.
type Submitted struct {
	lockengine.Request
	Database string    `json:"database,omitempty"`
	Skipped  []Skipped `json:"skipped,omitempty"`
	Warnings []string  `json:"warnings,omitempty"`
}

// Function names a Go function that a user's worker has registered.
type Function struct {
	Name      string          `json:"name"`
	TaskQueue string          `json:"task_queue"`
	Argument  json.RawMessage `json:"argument,omitempty"`
}
