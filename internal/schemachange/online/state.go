// Package online rebuilds a table, or fills a new view's target, while inserts go on.
//
// Both work alike. With inserts paused for a moment, the source's parts are linked into
// a snapshot, and a view begins to capture new rows. The snapshot, and then the captured rows,
// are copied in pieces: each goes to a staging table, is checked, and is attached to the copy.
// With inserts paused again, the copy takes the table's place, or is attached to the view's target.
//
// The change's row holds the State. Each step is recorded there before or after it is
// sent, so that the next attempt can tell from ClickHouse what is left to do.
package online

import (
	"crypto/sha256"
	"fmt"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
)

// State is all that is kept of a rebuild or backfill. It is stored as JSON, so fields may only be added.
type State struct {
	change.Progress
	Reason *lockengine.Reason `json:"reason,omitempty"`
	Notes  []string           `json:"notes,omitempty"`
	// Stop is why it is to end without being applied.
	Stop *lockengine.Error `json:"stop,omitempty"`
	// Applied is set once the copy is known to be in place. It overrules Stop.
	Applied bool `json:"applied,omitempty"`

	// TargetTouched means that a backfill was stopped while it attached its rows.
	TargetTouched bool `json:"target_touched,omitempty"`

	// Layout is set before anything is made, and cleared when nothing is left.
	Layout *layout `json:"layout,omitempty"`
	// Node has the snapshot and the staging table.
	Node     string `json:"node,omitempty"`
	CopyUUID string `json:"copy_uuid,omitempty"`
	// Exclusive is the lease that pauses inserts. It lives as long as the workflow, so no insert slips in after a crash.
	Exclusive string `json:"exclusive,omitempty"`

	// Fingerprint is the source's at the snapshot.
	Fingerprint  string `json:"fingerprint,omitempty"`
	SnapshotRows int64  `json:"snapshot_rows,omitempty"`
	// Unstored are the columns that some of the snapshot's parts lack, and compute on each read.
	Unstored   []string `json:"unstored,omitempty"`
	PieceLimit int64    `json:"piece_limit,omitempty"`
	Done       position `json:"done"`
	Moving     *move    `json:"moving,omitempty"`
}

// position is how far the copy has come.
type position struct {
	// Snapshot counts the snapshot's rows, deleted ones included, in the order of its parts.
	Snapshot int64 `json:"snapshot"`
	// Blocks are the capture table's that have been copied, and Captured counts their rows.
	Blocks   spans `json:"blocks,omitempty"`
	Captured int64 `json:"captured"`
	// Rows counts all that were read and not deleted.
	Rows   int64 `json:"rows"`
	Pieces int64 `json:"pieces"`
}

// move is a checked piece that is being attached to the copy.
type move struct {
	// Next is, for each partition of the piece, one more than the copy's last block number before the move.
	Next  map[string]int64 `json:"next"`
	After position         `json:"after"`
}

// PastCancelling reports whether the swap has begun.
func (s *State) PastCancelling() bool { return s.Applied || s.Phase == change.Swapping }

// layout is what the copy needs to know of its tables.
type layout struct {
	// Key is in the names of the working tables.
	Key    string           `json:"key"`
	Source lockengine.Table `json:"source"`
	// Cluster is for ON CLUSTER. A Replicated database needs none.
	Cluster string `json:"cluster,omitempty"`
	// Replicas counts the nodes that have the table.
	Replicas         int  `json:"replicas"`
	SourceReplicated bool `json:"source_replicated,omitempty"`
	CopyReplicated   bool `json:"copy_replicated,omitempty"`
	// Ordered means that the copy's engine cares which of two rows came later.
	Ordered bool     `json:"ordered,omitempty"`
	Columns []column `json:"columns"`
	// KeepsAllRows means that the source loses no row to merges, so that its count bounds the copy's.
	KeepsAllRows bool `json:"keeps_all_rows,omitempty"`
	// OwnEmptyParts is the new definition's value for the setting removeEmptyParts, if it has one.
	OwnEmptyParts string `json:"own_empty_parts,omitempty"`
	Forced        bool   `json:"forced,omitempty"`
	// View is set for a backfill.
	View *view `json:"view,omitempty"`
}

// column is one that is copied. NewType is empty unless it changes.
type column struct {
	Name    string `json:"name"`
	Type    string `json:"type"`
	NewType string `json:"new_type,omitempty"`
}

type view struct {
	Name lockengine.Table `json:"name"`
	// Target is the zero table if the view has its own.
	Target lockengine.Table `json:"target"`
	// Create runs in Database.
	Create   string `json:"create"`
	Database string `json:"database"`
}

// role is what a working table or view is for.
type role string

const (
	captureView role = "capture_view"
	capture     role = "capture"
	snapshot    role = "snapshot"
	staging     role = "staging"
	theCopy     role = "copy"
	// A backfill inserts each piece into feed, whose view runs the new view's query. before keeps the target's own parts.
	feedView role = "feed_view"
	feed     role = "feed"
	before   role = "before"
)

func keyOf(changeID string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(changeID))) }

func (l *layout) working(r role) lockengine.Table {
	return lockengine.Table{Database: l.Source.Database, Name: lease.WorkingPrefix + l.Key + "_" + string(r)}
}

func (l *layout) sql(r role) string { return l.working(r).SQL() }

// everywhere names a table in DDL that is for all replicas.
func (l *layout) everywhere(t lockengine.Table) string { return t.SQL() + l.onCluster() }

func (l *layout) onCluster() string {
	if l.Cluster == "" {
		return ""
	}
	return " ON CLUSTER " + quoteName(l.Cluster)
}
