// Package lease has the plain types for one request for locks, from the moment
// that it is made until its locks have passed on. Its subpackages do the work:
// holder requests and renews, release passes locks on, admin serves operators,
// and recovery acts for holders that cannot.
package lease

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/lockengine"
)

func QueueKeys(resources []lockengine.Resource) []lockengine.QueueKey {
	keys := []lockengine.QueueKey{}
	for _, claim := range lockengine.Claims(resources) {
		keys = append(keys, claim.Line)
	}
	return keys
}

// StepKey is empty unless an activity holds the lease.
func (l *Lease) StepKey() string {
	if l.Run == nil || l.Run.ActivityID == "" {
		return ""
	}
	return l.Run.RunID + "/" + l.Run.ActivityID
}

// StepSignature is the same for every run of one step, for its usual duration. It leaves out a workflow's id, which changes from run to run.
func (l *Lease) StepSignature() string {
	job := l.Job
	if l.Run != nil {
		job = l.Run.WorkflowType
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %t %q", job, l.Step, l.Label, l.IsAttempt, l.Request.Locks))
	return hex.EncodeToString(sum[:16])
}

// State is where a lease is in its life. It only moves forward, except that a
// granted lease may have to wait again.
type State string

// The states.
const (
	Waiting State = "waiting"
	// Granted has all its tables, but its holder has not been told: the last
	// checks are under way. To everyone outside it is still a waiter.
	Granted   State = "granted"
	Held      State = "held"
	Releasing State = "releasing"
	Ended     State = "ended"
)

// Outcome is why a lease stopped. It is set from the moment it is Releasing.
type Outcome string

// The outcomes. The first four are those that a holder reports itself.
const (
	Done      Outcome = "done"
	Failed    Outcome = "failed"
	Cancelled Outcome = "cancelled"
	// Lost is a holder that stopped because it could not renew, or whose parent or run is gone.
	Lost Outcome = "lost"
	// Refused never held: it was busy, in a deadlock, or not allowed to run again.
	Refused     Outcome = "refused"
	Expired     Outcome = "expired"
	Aborted     Outcome = "aborted"
	TakenOver   Outcome = "taken_over"
	ReleasedNow Outcome = "released_now"
)

// IsInterruption reports whether the holder's process is taken to have died.
func (o Outcome) IsInterruption() bool { return o == TakenOver || o == ReleasedNow }

// Liveness is what keeps a lease alive.
type Liveness string

// What can keep a lease alive.
const (
	ByRenewal Liveness = "renewal"
	// ByRun lasts while its Temporal run is open, through any restart.
	ByRun Liveness = "run"
)

// Process is the program that asked for a lease.
type Process struct {
	Name    string `json:"name"`
	Role    string `json:"role"`
	Version string `json:"version"`
}

// The roles whose leases are fenced in a way of their own.
const (
	RoleRun   = "run"
	RoleProxy = "proxy"
)

// NativeFenceDelay is how long after its lease has run out a frozen proxy's statement could
// still start on a native connection. By then ClickHouse has closed the connection as idle.
const NativeFenceDelay = 6 * time.Second

// Run is the Temporal run that asked for a lease.
type Run struct {
	Namespace    string `json:"namespace"`
	WorkflowID   string `json:"workflow_id"`
	RunID        string `json:"run_id"`
	WorkflowType string `json:"workflow_type,omitempty"`
	// The rest is set when an activity holds the lease.
	ActivityID      string `json:"activity_id,omitempty"`
	ActivityAttempt int    `json:"activity_attempt,omitempty"`
	TaskToken       []byte `json:"task_token,omitempty"`
	// Order is set when that activity was called under a workflow's lease.
	Order Order `json:"order,omitzero"`
}

// Order places an activity among those that its workflow run has called, which are numbered from 1.
type Order struct {
	Number int `json:"number"`
	// When it was called, the workflow had seen the end of every activity below
	// Finished, and of none from Parallel on.
	Finished int `json:"finished"`
	Parallel int `json:"parallel"`
}

// Work names mutations and parts in progress, by their keys.
type Work struct {
	Mutations []string `json:"mutations,omitempty"`
	Merges    []string `json:"merges,omitempty"`
}

// WaitKind is a sort of thing that keeps a lease Releasing.
type WaitKind string

// The kinds of wait.
const (
	WaitAcknowledgement WaitKind = "acknowledgement"
	WaitSession         WaitKind = "session"
	WaitStatement       WaitKind = "statement"
	WaitMutation        WaitKind = "mutation"
	WaitMerge           WaitKind = "merge"
	WaitBacklog         WaitKind = "backlog"
	WaitReplica         WaitKind = "replica" // it can be declared gone
	WaitChild           WaitKind = "child"
	WaitCheck           WaitKind = "check" // the check itself failed
)

// Wait is one thing that keeps a lease Releasing.
type Wait struct {
	Kind    WaitKind `json:"kind"`
	Message string   `json:"message"`
	Table   string   `json:"table,omitempty"`
	Replica string   `json:"replica,omitempty"`
	// The rest describes a mutation.
	Mutation  string `json:"mutation,omitempty"`
	Command   string `json:"command,omitempty"`
	PartsToDo int    `json:"parts_to_do,omitempty"`
	Failure   string `json:"failure,omitempty"`
}

// IsFailing reports whether it is a mutation whose last attempt failed.
func (w Wait) IsFailing() bool { return w.Failure != "" }

// Tokens has a fencing token for each queue that has granted a lease.
type Tokens map[lockengine.QueueKey]uint64

// Lease is one request, as of Now.
type Lease struct {
	ID string
	// Number rises with each request.
	Number    int64
	State     State
	Ancestors []string
	// IsAttempt marks one try of an activity that works under its parent's locks.
	// It has the parent's resources and tokens, and sessions of its own.
	IsAttempt bool
	Request   lockengine.Request
	// Database completes the request's table names.
	Database  string
	Resources []lockengine.Resource
	Queues    []lockengine.QueueKey
	Tokens    Tokens

	lockengine.Who
	// JobID tells one run of a job from another.
	JobID string
	// Owner alone may renew or release it over REST. It is empty for workers.
	Owner   string
	Process Process
	Run     *Run
	Unique  bool
	// Attempt is one more than the earlier tries of this step that held a lock.
	Attempt int

	Liveness Liveness
	Fence    string
	// DelegatesWrites marks a workflow's lease, which never writes: its attempts do.
	DelegatesWrites bool
	Sessions        []Session
	// Effects include those of the leases nested in it, and of those that it is nested in when it starts.
	Effects Effects
	// Acknowledged means that the holder has said that it stopped.
	Acknowledged              bool
	StaleAfter, TakeoverAfter time.Duration

	// Now is the database's time when the lease was read. All times are on that clock.
	Now, RequestedAt, HeartbeatAt time.Time
	// GrantedAt is nil for a lease that ended without having been held.
	GrantedAt, ReleasingAt, EndedAt *time.Time

	// Blocked says what keeps a Granted lease from starting.
	Blocked *lockengine.Reason
	// Gate is when it last kept new appends from its tables.
	Gate lockengine.Gate
	// OnlyMutating means that its holder will send nothing more, and that only mutations remain.
	OnlyMutating bool
	// AtStart is what was already under way on its tables when it started, or nil if that is unknown.
	AtStart *Work
	// Remaining is what it left under way when it was fenced, or nil until that is known.
	Remaining *Work
	Waits     []Wait

	Outcome Outcome
	Error   *lockengine.Error
	// EndedBy is the person who aborted or released it, and EndReason what they wrote.
	EndedBy, EndReason string

	// Reached counts the queues that it has joined. Ticket is that of its entry in the last of them.
	Reached, Ticket int
	// Batch identifies the batch of operations that last granted it a table.
	Batch int64
	// Unnotified means that it was ended from outside, and its Temporal run has yet to hear.
	Unnotified bool
}

// Parent returns the id of the lease that this one is nested in, or "".
func (l *Lease) Parent() string {
	if len(l.Ancestors) == 0 {
		return ""
	}
	return l.Ancestors[len(l.Ancestors)-1]
}

// IsWaiter reports whether it has yet to be held.
func (l *Lease) IsWaiter() bool { return l.State == Waiting || l.State == Granted }

// Appends reports whether it has a lock of the kind append.
func (l *Lease) Appends() bool {
	return slices.ContainsFunc(l.Resources, func(r lockengine.Resource) bool { return r.Append })
}

// HeldByProxy reports whether a proxy holds it. A caller over REST can give itself any role.
func (l *Lease) HeldByProxy() bool { return l.Process.Role == RoleProxy && l.Owner == "" }

// Silence is the time since its last renewal.
func (l *Lease) Silence() time.Duration { return l.Now.Sub(l.HeartbeatAt) }

// IsStale reports whether its process has not reported in time.
func (l *Lease) IsStale() bool { return l.Liveness == ByRenewal && l.Silence() >= l.StaleAfter }

// Queue returns the queue that it has reached, or "" for an attempt.
func (l *Lease) Queue() lockengine.QueueKey {
	if l.Reached == 0 {
		return ""
	}
	return l.Queues[l.Reached-1]
}

// Tables returns the tables of the resources whose kind passes the test, each once.
func (l *Lease) Tables(test func(lockengine.Kind) bool) []lockengine.Table {
	var tables []lockengine.Table
	for _, r := range l.Resources {
		if r.Table == "" || !test(r.Kind) {
			continue
		}
		if t, err := lockengine.ParseCanonical(r.Table); err == nil && (len(tables) == 0 || tables[len(tables)-1] != t) {
			tables = append(tables, t)
		}
	}
	return tables
}

// Err says why a lease that is Releasing or Ended can no longer be used, and is nil before.
func (l *Lease) Err() error {
	switch {
	case l.Outcome == "":
		return nil
	case l.Error != nil && !slices.Contains([]Outcome{Done, Failed}, l.Outcome):
		return l.Error
	case l.Outcome == Cancelled:
		return lockengine.Errorf(lockengine.Cancelled, "the request was cancelled")
	}
	return lockengine.Errorf(lockengine.LeaseLost, "the lease %s has been released", l.ID)
}

// Status is what its queues should know of it.
func (l *Lease) Status() lockengine.Status {
	status := StatusOf(l.State, l.GrantedAt, l.Blocked)
	if i := slices.IndexFunc(l.Waits, Wait.IsFailing); i >= 0 {
		status.Failing = l.Waits[i].Mutation
	}
	return status
}

func StatusOf(state State, grantedAt *time.Time, blocked *lockengine.Reason) lockengine.Status {
	switch {
	case grantedAt == nil, blocked != nil:
		return lockengine.Status{Blocked: blocked}
	case state == Releasing, state == Ended:
		return lockengine.Status{Phase: lockengine.PhaseReleasing, Since: grantedAt.UTC()}
	}
	return lockengine.Status{Phase: lockengine.PhaseHeld, Since: grantedAt.UTC()}
}

// IDFor derives a lease id from an idempotency key.
func IDFor(key ...string) string {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte("tablelock:"+strings.Join(key, "\x00"))).String()
}

// Describe names the holder and its first resource.
func (l *Lease) Describe() string { return fmt.Sprintf("%s on %s", l.Who, l.Resources[0]) }
