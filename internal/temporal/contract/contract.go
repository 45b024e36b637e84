// Package contract holds the names and payloads that cross Temporal. They are in
// recorded histories and in other languages' code, so they only ever grow.
package contract

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/tablelock/tablelock/lockengine"
)

// TaskQueue is where the lock workflows and the by-name activities run.
const TaskQueue = "tablelock"

// The lock workflow and its local activities.
const (
	LockWorkflow    = "tablelock.Lock"
	LoadActivity    = "tablelock.LoadLine"
	AwaitActivity   = "tablelock.AwaitBatch"
	PublishActivity = "tablelock.PublishLine"
)

// The lock workflow's signals. Each carries a Batch, and is named after its
// content only so that the history reads well.
const (
	AcquireSignal = "acquire"
	ReleaseSignal = "release"
	BatchSignal   = "batch"
	// SyncSignal makes the workflow load its state and pending operations afresh.
	SyncSignal = "sync"
	// RolloverSignal makes it continue as new.
	RolloverSignal = "rollover"
	// RetireSignal makes it complete if its queue is empty. The next request starts it again.
	RetireSignal = "retire"
)

// LockWorkflowID returns the id of a queue's lock workflow. Temporal's SQL stores
// allow 255 characters, so a longer id is cut and ends in the name's hash. Only
// cut ids are that long, so they collide with no other.
func LockWorkflowID(queue lockengine.QueueKey) string {
	const limit, digits = 255, 32
	id := "tablelock/" + ASCII(string(queue))
	if len(id) < limit {
		return id
	}
	sum := sha256.Sum256([]byte(queue))
	return id[:limit-digits-1] + "~" + hex.EncodeToString(sum[:])[:digits]
}

// ASCII percent-encodes what a gRPC header cannot hold. The SDK copies workflow
// ids into one, and fails the call if they are not printable ASCII.
func ASCII(text string) string {
	var b strings.Builder
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || c == '%' {
			fmt.Fprintf(&b, "%%%02X", c)
		} else {
			b.WriteByte(c)
		}
	}
	return b.String()
}

// Batch is consecutive operations on one queue.
type Batch struct {
	Ops []lockengine.Op `json:"ops"`
	// Releasing is set instead while that lease is being fenced and checked. The
	// workflow then fetches the next batch itself, which will likely release it.
	Releasing string `json:"releasing,omitempty"`
}

// Loaded is a queue as last published, and the batch that it has yet to apply.
type Loaded struct {
	Line    *lockengine.Queue `json:"line"`
	Pending []lockengine.Op   `json:"pending,omitempty"`
	// Stamp is new with each publish. A version alone does not tell one state from
	// another: a database that lost its last commits counts the same versions again.
	Stamp string `json:"stamp,omitempty"`
}

// Decision is what a lock workflow made of one batch.
type Decision struct {
	Line lockengine.QueueKey
	// From is the queue's version before Ops, and Token its last token after them.
	From, Token uint64
	Ops         []lockengine.Op
	Events      []lockengine.Event
	// Stamp is that of the state which it started from.
	Stamp string `json:",omitempty"`
}

// Published is the store's answer to a Decision.
type Published struct {
	// Rejected means that the decision did not follow from the stored queue and its
	// outbox, and that nothing was written.
	Rejected bool `json:"rejected,omitempty"`
	// Holding are the leases that now have all their tables, since At.
	Holding []string  `json:"holding,omitempty"`
	At      time.Time `json:"at,omitzero"`
	// Stamp is that of the state which was stored.
	Stamp string `json:"stamp,omitempty"`
}
