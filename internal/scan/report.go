package scan

import (
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/querylog"
	"github.com/tablelock/tablelock/lockengine"
)

// Kind is a way in which statements collide.
type Kind string

// The kinds.
const (
	InsertBeforeSwap    Kind = "insert-before-swap"
	InterleavedLoads    Kind = "interleaved-loads"
	CopyDuringMutation  Kind = "copy-during-mutation"
	RetriedWhileRunning Kind = "retried-while-running"
)

// Summary says what happened to the rows at risk.
func (k Kind) Summary() string {
	switch k {
	case InsertBeforeSwap:
		return "Rows were inserted after the table was copied, and then the copy took its place."
	case InterleavedLoads:
		return "Two loads deleted the same rows, and then both inserted them."
	case CopyDuringMutation:
		return "The table was copied while a mutation had yet to finish, so the copy has old rows."
	}
	return "An insert was sent again while it still ran, and both wrote their rows."
}

const (
	mostCollisions = 1000
	mostQueryIDs   = 10
)

// Report is what a scan found, and how much it could see.
type Report struct {
	// Collisions are oldest first. LeftOut counts those before them, if there were over a thousand.
	Collisions []*Collision `json:"collisions"`
	LeftOut    int          `json:"left_out,omitempty"`
	// Since is the start of the period. A node's log may begin later.
	Since   time.Time       `json:"since"`
	Cluster string          `json:"cluster,omitempty"`
	Nodes   []querylog.Node `json:"nodes"`
	// Statements counts those that changed a table.
	Statements int64 `json:"statements"`
	// Gaps say what could not be checked. With any, no collisions does not mean that there were none.
	Gaps []string `json:"gaps"`
}

// Collision is one that has happened.
type Collision struct {
	Kind  Kind   `json:"kind"`
	Table string `json:"table"`
	// Rows are those at risk. It is zero if ClickHouse has no count.
	Rows uint64    `json:"rows"`
	At   time.Time `json:"at"`
	// Users and QueryIDs are those of the statements. Only the first ten ids are given.
	Users      []string `json:"users"`
	QueryIDs   []string `json:"query_ids"`
	Statements int      `json:"statements"`
	// Locks would have prevented it.
	Locks []Lock `json:"locks"`
}

// Lock is one that a party to a collision should have held.
type Lock struct {
	lockengine.Lock
	Around string `json:"around"`
}

func lock(kind lockengine.Kind, table lockengine.Table, around string) Lock {
	return Lock{lockengine.Lock{Kind: kind, Table: table.String()}, around}
}

func newCollision(kind Kind, table lockengine.Table, locks ...Lock) *Collision {
	return &Collision{Kind: kind, Table: table.String(), Locks: locks}
}

func (c *Collision) involve(statements ...*querylog.Statement) {
	for _, s := range statements {
		if c.Statements++; len(c.QueryIDs) < mostQueryIDs {
			c.QueryIDs = append(c.QueryIDs, s.ID)
		}
		if !slices.Contains(c.Users, s.User) {
			c.Users = append(c.Users, s.User)
		}
	}
}

// add reports a collision, to which later statements may still be added.
func (r *Report) add(c *Collision, at time.Time) {
	if c.At, r.Collisions = at, append(r.Collisions, c); len(r.Collisions) > mostCollisions {
		r.Collisions, r.LeftOut = r.Collisions[1:], r.LeftOut+1
	}
}
