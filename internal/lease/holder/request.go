package holder

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

// Request is a request with everything about who makes it.
type Request struct {
	// ID is a lower-case UUID, new if empty. Two requests with one id are one.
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
	Run *lease.Run
	// ByRun makes the lease live while Run is open, instead of by renewals.
	ByRun bool
	// Remote describes a holder in another process. Without it the holder is this
	// process, which writes as its own ClickHouse account or, if ByRun, only
	// through attempts.
	Remote *Remote
}

// Remote is a holder in another process.
type Remote struct {
	Process lease.Process
	// Writer is who it is to ClickHouse. Without one it is client-fenced.
	Writer *lease.Identity
}

func (r Request) describe() lockengine.Who {
	who := r.Who
	who.Step = cmp.Or(r.Request.Step, who.Step)
	if r.Run != nil {
		who.Job = cmp.Or(who.Job, r.Run.WorkflowID)
	}
	all := func(kinds ...lockengine.Kind) bool {
		return !slices.ContainsFunc(r.Request.Locks, func(l lockengine.Lock) bool {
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
	for _, lock := range r.Request.Locks {
		who.Transformation = cmp.Or(who.Transformation, lock.Transformation)
	}
	return who
}

func checkDraft(l *lease.Lease, r Request) error {
	switch id, err := uuid.Parse(l.ID); {
	case err != nil || id.String() != l.ID:
		return lockengine.Errorf(lockengine.Invalid, "the lease id %.60q is not a lower-case UUID", l.ID)
	case r.Attempt && r.Parent == "", r.ByRun && r.Run == nil:
		return lockengine.Errorf(lockengine.Invalid, "an attempt needs a parent, and a lease that lives by its run needs that run")
	case r.Unique && l.Job == "":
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

// Request puts a request in the queue and returns at once. Follow it with Await.
func (c *Client) Request(ctx context.Context, r Request) (*lease.Lease, error) {
	timing := c.Timing()
	l := lease.Lease{
		ID: cmp.Or(r.ID, uuid.NewString()), IsAttempt: r.Attempt, Request: r.Request, Database: c.ClickHouse().Database(),
		Who: r.describe(), JobID: r.JobID, Owner: r.Owner, Process: c.Process, Run: r.Run, Unique: r.Unique,
		Liveness: lease.ByRenewal, StaleAfter: timing.StaleAfter, TakeoverAfter: timing.TakeoverAfter,
	}
	if r.Run != nil {
		l.JobID = cmp.Or(l.JobID, r.Run.RunID)
	}
	if r.ByRun {
		l.Liveness, l.DelegatesWrites = lease.ByRun, r.Remote == nil
	}
	if r.Remote != nil {
		l.Process = r.Remote.Process
	}
	if err := checkDraft(&l, r); err != nil {
		return nil, err
	}
	var err error
	if !r.Attempt {
		l.Resources, err = c.resolve(ctx, r.Request, l.Database, true)
	}
	if err == nil {
		l.Fence, err = c.fenceOf(ctx, r.Remote)
	}
	if err != nil && lockengine.CodeOf(err) == lockengine.Unavailable && r.ID != "" {
		// A repeated request needs nothing from ClickHouse, and must not lose its position to an outage.
		if earlier, getErr := c.DB.Get(ctx, r.ID); getErr == nil {
			l.Resources, l.Fence, err = earlier.Resources, earlier.Fence, nil
		}
	}
	if err != nil {
		return nil, err
	}
	return c.DB.Request(ctx, l, r.Parent)
}

func (c *Client) fenceOf(ctx context.Context, remote *Remote) (string, error) {
	switch {
	case remote == nil:
		return c.ownFence(ctx)
	case remote.Writer == nil:
		return config.FenceClient, nil
	}
	return c.fenceFor(ctx, *remote.Writer)
}

// fenceFor says how a holder that writes as that identity can be fenced.
func (c *Client) fenceFor(ctx context.Context, writer lease.Identity) (string, error) {
	s := c.Settings()
	switch {
	case s.Node != "" && s.Cluster == "" && writer.Node != s.Node:
		_ = c.DB.Query.Notify(ctx, postgres.DiscoverChannel, postgres.Storable(fmt.Sprintf("%.1000s", writer.Node))) // The next try sends it again.
		return "", lockengine.Errorf(lockengine.Unavailable,
			"this holder would write to the ClickHouse node %s, but tablelock watches only %s and could not tell when it has finished; "+
				"give both the same CLICKHOUSE_URL host, or set clickhouse.cluster", writer.Node, s.Node)
	case s.Fence == config.FenceSession && (s.Node == "" || slices.Contains(s.Logins, writer)):
		return config.FenceSession, nil
	}
	return config.FenceClient, nil
}

// ownFence is fenceFor this process's account.
func (c *Client) ownFence(ctx context.Context) (string, error) {
	login, err := c.Warehouse.Login(ctx)
	if err != nil {
		return "", err
	}
	if fence, err := c.fenceFor(ctx, login.Identity); err == nil {
		return fence, nil
	}
	// ClickHouse may have moved to another host since this process last asked.
	if login, err = c.Warehouse.Identify(ctx); err != nil {
		return "", err
	}
	return c.fenceFor(ctx, login.Identity)
}
