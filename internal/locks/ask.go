package locks

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

// Ask is a request with everything about who makes it.
type Ask struct {
	// ID is a lower-case UUID, new if empty. Asking twice with one id is asking once.
	ID      string
	Request lockengine.Request
	// Parent is the held lease that this one is nested in, if any.
	Parent string
	// Attempt asks for no locks, only to work under Parent's, with sessions of its own.
	Attempt bool

	// Who's class, step and transformation default to the request's, and its job to Run's workflow.
	Who lockengine.Who
	// JobID tells this run of the job from others. It defaults to Run's run id.
	JobID string
	Owner string
	// Unique refuses the request as busy if a job of that name holds or waits.
	Unique bool

	// Run is the Temporal run that asks. It is told when the lease is ended from
	// outside: its activity is failed or its workflow signalled, and an abort cancels it.
	Run *store.Run
	// ByRun makes the lease live while Run is open, instead of by renewals.
	ByRun bool
	// Remote describes a holder in another process. Without it the holder is this
	// process, which writes as its own ClickHouse account or, if ByRun, only
	// through attempts.
	Remote *Remote
}

// Remote is a holder in another process.
type Remote struct {
	Process store.Process
	// Writer is who it is to ClickHouse. Without one it is client-fenced.
	Writer *clickhouse.Identity
}

// IDFor derives a lease id from an idempotency key.
func IDFor(key ...string) string {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte("tablelock:"+strings.Join(key, "\x00"))).String()
}

// Ask puts a request in line and returns at once. Follow it with Await.
func (m *Manager) Ask(ctx context.Context, a Ask) (*store.Lease, error) {
	timing := m.Timing()
	l := store.Lease{
		ID: cmp.Or(a.ID, uuid.NewString()), IsAttempt: a.Attempt, Request: a.Request, Database: m.ClickHouse().Database(),
		Who: a.describe(), JobID: a.JobID, Owner: a.Owner, Process: m.process, Run: a.Run, Unique: a.Unique,
		Life: store.ByRenewal, StaleAfter: timing.StaleAfter, TakeoverAfter: timing.TakeoverAfter,
	}
	if a.Run != nil {
		l.JobID = cmp.Or(l.JobID, a.Run.RunID)
	}
	if a.ByRun {
		l.Life, l.Passive = store.ByRun, a.Remote == nil
	}
	if a.Remote != nil {
		l.Process = a.Remote.Process
	}
	if err := checkDraft(&l, a); err != nil {
		return nil, err
	}
	var err error
	if !a.Attempt {
		l.Resources, err = m.resolve(ctx, a.Request, l.Database, true)
	}
	if err == nil {
		l.Fence, err = m.fenceOf(ctx, a.Remote)
	}
	if err != nil && lockengine.CodeOf(err) == lockengine.Unavailable && a.ID != "" {
		// A repeated request needs nothing from ClickHouse, and must not lose its place to an outage.
		if earlier, getErr := m.store.Get(ctx, a.ID); getErr == nil {
			l.Resources, l.Fence, err = earlier.Resources, earlier.Fence, nil
		}
	}
	if err != nil {
		return nil, err
	}
	return m.store.Ask(ctx, l, a.Parent)
}

func (m *Manager) fenceOf(ctx context.Context, remote *Remote) (string, error) {
	switch {
	case remote == nil:
		return m.ownFence(ctx)
	case remote.Writer == nil:
		return config.FenceClient, nil
	}
	return m.fenceFor(ctx, *remote.Writer)
}

func (a Ask) describe() lockengine.Who {
	who := a.Who
	who.Step = cmp.Or(a.Request.Step, who.Step)
	if a.Run != nil {
		who.Job = cmp.Or(who.Job, a.Run.WorkflowID)
	}
	all := func(kinds ...lockengine.Kind) bool {
		return !slices.ContainsFunc(a.Request.Locks, func(l lockengine.Lock) bool {
			return l.Kind != lockengine.KindRead && !slices.Contains(kinds, l.Kind)
		})
	}
	switch {
	case who.Class != lockengine.ClassStep || all():
	case all(lockengine.KindOptimize):
		who.Class = lockengine.ClassOptimize
	case all(lockengine.KindSchemaChange, lockengine.KindMetadata):
		who.Class = lockengine.ClassChange
	}
	for _, lock := range a.Request.Locks {
		who.Transformation = cmp.Or(who.Transformation, lock.Transformation)
	}
	return who
}

func checkDraft(l *store.Lease, a Ask) error {
	switch id, err := uuid.Parse(l.ID); {
	case err != nil || id.String() != l.ID:
		return lockengine.Errorf(lockengine.Invalid, "the lease id %.60q is not a lower-case UUID", l.ID)
	case a.Attempt && a.Parent == "", a.ByRun && a.Run == nil:
		return lockengine.Errorf(lockengine.Invalid, "an attempt needs a parent, and a lease that lives by its run needs that run")
	case a.Unique && l.Job == "":
		return lockengine.Errorf(lockengine.Invalid, "a unique request needs a job name")
	}
	for _, name := range [][2]string{
		{"job name", l.Job}, {"job id", l.JobID}, {"step name", l.Step}, {"transformation name", l.Transformation}, {"label", l.Label},
		{"person", l.Person}, {"process name", l.Process.Name}, {"process role", l.Process.Role}, {"process version", l.Process.Version},
	} {
		if name[1] == "" {
			continue
		}
		if err := lockengine.CheckName(name[0], name[1]); err != nil {
			return err
		}
	}
	return nil
}
