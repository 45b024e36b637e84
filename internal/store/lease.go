package store

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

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

// Life is what keeps a lease alive.
type Life string

// The lives.
const (
	ByRenewal Life = "renewal"
	// ByRun lasts while its Temporal run is open, through any restart.
	ByRun Life = "run"
)

// Process is the program that asked for a lease.
type Process struct {
	Name    string `json:"name"`
	Role    string `json:"role"`
	Version string `json:"version"`
}

// RoleRun is the role of `tablelock run`.
const RoleRun = "run"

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

// Lease is one request, as of Now.
type Lease struct {
	ID string
	// Number rises in the order of asking.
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
	Lines     []lockengine.LineKey
	// Tokens has one for each line granted so far.
	Tokens map[lockengine.LineKey]uint64
	// Batch is the one that granted the last of them.
	Batch BatchID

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

	Life  Life
	Fence string
	// Passive leases never write: their attempts do.
	Passive  bool
	Sessions []clickhouse.Session
	// Effects include those of the leases nested in it, and of those that it is nested in when it starts.
	Effects clickhouse.Effects
	// Acknowledged means that the holder has said that it stopped.
	Acknowledged              bool
	StaleAfter, TakeoverAfter time.Duration

	// Now is the database's time when the lease was read. All times are on that clock.
	Now, AskedAt, HeartbeatAt time.Time
	// GrantedAt is nil for a lease that ended without having been held.
	GrantedAt, ReleasingAt, EndedAt *time.Time

	// Blocked says what keeps a Granted lease from starting.
	Blocked *lockengine.Reason
	// Prior is what was already under way on its tables when it started, or nil if that is unknown.
	Prior *Work
	// Owed is what it left under way when it was fenced, or nil until that is known.
	Owed  *Work
	Waits []Wait

	Outcome Outcome
	Error   *lockengine.Error
	// EndedBy is the person who aborted or released it, and EndReason what they wrote.
	EndedBy, EndReason string

	reached, ticket int
	untold          bool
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

// Silence is the time since its last renewal.
func (l *Lease) Silence() time.Duration { return l.Now.Sub(l.HeartbeatAt) }

// IsStale reports whether its process has not reported in time.
func (l *Lease) IsStale() bool { return l.Life == ByRenewal && l.Silence() >= l.StaleAfter }

// Line returns the line that it has reached, or "" for an attempt.
func (l *Lease) Line() lockengine.LineKey {
	if l.reached == 0 {
		return ""
	}
	return l.Lines[l.reached-1]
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

// status is what its lines should know of it.
func (l *Lease) status() lockengine.Status {
	return statusOf(l.State, l.GrantedAt, l.Blocked)
}

func statusOf(state State, grantedAt *time.Time, blocked *lockengine.Reason) lockengine.Status {
	switch {
	case grantedAt == nil, blocked != nil:
		return lockengine.Status{Blocked: blocked}
	case state == Releasing, state == Ended:
		return lockengine.Status{Phase: lockengine.PhaseReleasing, Since: grantedAt.UTC()}
	}
	return lockengine.Status{Phase: lockengine.PhaseHeld, Since: grantedAt.UTC()}
}

// leaseColumns begins with those that grow with the number of tables.
const leaseColumns = `request, resources, tokens, ` + otherColumns

const otherColumns = `id, number, state, ancestors, is_attempt, default_database, lines, reached, ticket, batch,
	class, job, job_id, step, transformation, label, person, maintenance, owner, process, run, is_unique, attempt,
	life, fence, passive, sessions, deleted, optimized, acknowledged, stale_after, takeover_after,
	clock_timestamp(), asked_at, heartbeat_at, granted_at, releasing_at, ended_at,
	blocked, prior, owed, waits, outcome, error, ended_by, end_reason, untold`

func scanLease(row pgx.CollectableRow) (*Lease, error) {
	l := new(Lease)
	return l, row.Scan(&l.Request, &l.Resources, &l.Tokens,
		&l.ID, &l.Number, &l.State, &l.Ancestors, &l.IsAttempt, &l.Database, &l.Lines, &l.reached, &l.ticket, &l.Batch,
		&l.Class, &l.Job, &l.JobID, &l.Step, &l.Transformation, &l.Label, &l.Person, &l.Maintenance, &l.Owner, &l.Process, &l.Run, &l.Unique, &l.Attempt,
		&l.Life, &l.Fence, &l.Passive, &l.Sessions, &l.Effects.Deleted, &l.Effects.Optimized, &l.Acknowledged, &l.StaleAfter, &l.TakeoverAfter,
		&l.Now, &l.AskedAt, &l.HeartbeatAt, &l.GrantedAt, &l.ReleasingAt, &l.EndedAt,
		&l.Blocked, &l.Prior, &l.Owed, &l.Waits, &l.Outcome, &l.Error, &l.EndedBy, &l.EndReason, &l.untold)
}

const selectLeasesSQL = `SELECT ` + leaseColumns + ` FROM tablelock.leases WHERE `

// selectLeases reads the leases that the SQL after WHERE picks.
func selectLeases(ctx context.Context, q querier, where string, args ...any) ([]*Lease, error) {
	rows, err := q.Query(ctx, selectLeasesSQL+where, args...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, scanLease)
}

// queueLeases queues a statement that returns leaseColumns. Sending the batch fills in the result.
func queueLeases(b *pgx.Batch, result *[]*Lease, sql string, args ...any) {
	b.Queue(sql, args...).Query(func(rows pgx.Rows) (err error) {
		*result, err = pgx.CollectRows(rows, scanLease)
		return err
	})
}

// find is selectLeases in the same round trip as the queued statements.
func (t *txn) find(ctx context.Context, where string, args ...any) (leases []*Lease, err error) {
	queueLeases(&t.queued, &leases, selectLeasesSQL+where, args...)
	err = t.flush(ctx)
	return leases, err
}

// queueLock reads leases for update. Every transaction locks them in id order.
func (t *txn) queueLock(result *[]*Lease, ids ...string) {
	if len(ids) > 0 {
		queueLeases(&t.queued, result, selectLeasesSQL+`id = ANY($1) ORDER BY id FOR UPDATE`, ids)
	}
}

func (t *txn) lock(ctx context.Context, ids ...string) (leases []*Lease, err error) {
	t.queueLock(&leases, ids...)
	err = t.flush(ctx)
	return leases, err
}

func (t *txn) lockOne(ctx context.Context, id string) (*Lease, error) {
	leases, err := t.lock(ctx, text(id))
	return one(id, leases, err)
}

func one(id string, leases []*Lease, err error) (*Lease, error) {
	if err != nil {
		return nil, err
	}
	if len(leases) == 0 {
		return nil, lockengine.Errorf(lockengine.NotFound, "there is no lease %.60q; 'tablelock locks' lists them", id)
	}
	return leases[0], nil
}

// save writes what can change in a locked lease. Its tokens are added to the stored ones.
func (t *txn) save(l *Lease) {
	t.queued.Queue(`UPDATE tablelock.leases SET state = $2, reached = $3, ticket = $4, tokens = tokens || $5, attempt = $6, acknowledged = $7,
		granted_at = $8, releasing_at = $9, ended_at = $10, blocked = $11, prior = $12, waits = $13,
		outcome = $14, error = $15, ended_by = $16, end_reason = $17, untold = $18, batch = $19 WHERE id = $1`,
		l.ID, l.State, l.reached, l.ticket, l.Tokens, l.Attempt, l.Acknowledged,
		l.GrantedAt, l.ReleasingAt, l.EndedAt, l.Blocked, l.Prior, l.Waits,
		l.Outcome, l.Error, l.EndedBy, l.EndReason, l.untold, l.Batch)
}
