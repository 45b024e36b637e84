// Package plugin runs Temporal activities that wait for and hold locks: it keeps
// them heartbeating, lends out their slots while they wait, and carries leases
// from workflows to their activities.
package plugin

import (
	"context"
	"errors"
	"strings"
	"sync"
	"unicode"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/lockengine"
)

// Locks is what steps need of a holder.Client. Users' unit tests get a stand-in.
type Locks interface {
	Timing() config.Timing
	Hold(context.Context, holder.Request, func(lockengine.Reason), func(context.Context, *holder.Holding) error) error
	Request(context.Context, holder.Request) (*lease.Lease, error)
	Await(context.Context, string, func(lockengine.Reason)) (*lease.Lease, error)
	Get(context.Context, string) (*lease.Lease, error)
	Withdraw(context.Context, string, lease.Outcome, string) (*lease.Lease, error)
}

// step is one execution of an activity on a worker that has the plugin.
type step struct {
	locks     Locks
	slots     *slots
	heartbeat *heartbeat
	// order is set if it was called under a workflow's lease.
	order lease.Order

	mu sync.Mutex
	// waits counts its requests that are waiting. It has one slot to lend however many there are.
	waits int
}

type (
	stepKey    struct{}
	holdingKey struct{}
)

// HoldingOf returns the innermost lease that ctx works under, or nil.
func HoldingOf(ctx context.Context) *holder.Holding {
	h, _ := ctx.Value(holdingKey{}).(*holder.Holding)
	return h
}

// Work is what is done under a lease. Its context carries the lease, so requests made with it are nested.
type Work func(context.Context, *holder.Holding) error

// Hold holds a lease for the calling activity.
func Hold(ctx context.Context, req holder.Request, work Work) error {
	s, ok := ctx.Value(stepKey{}).(*step)
	if !ok {
		return lockengine.Errorf(lockengine.Invalid,
			"locks can be taken here only in an activity whose worker has tablelock's plugin; add it to the worker's options, or use the plugin's Hold outside Temporal")
	}
	info := activity.GetInfo(ctx)
	req.Run = RunOf(info)
	req.Run.ActivityID, req.Run.ActivityAttempt, req.Run.TaskToken = info.ActivityID, int(info.Attempt), info.TaskToken
	req.Run.Order = s.order
	if info.IsLocalActivity {
		// Local activities are numbered apart, and only their own worker can fail them.
		req.Run.ActivityID, req.Run.TaskToken = "local-"+info.ActivityID, nil
	}
	req.Who = whoOf(req.Who, info.WorkflowExecution.ID, info.ActivityType.Name)
	defer s.heartbeat.start()()

	w := s.newWait(ctx)
	defer w.close()
	err := HoldDirectly(w.ctx, s.locks, req, w.report, func(ctx context.Context, h *holder.Holding) error {
		if w.end(ctx); ctx.Err() != nil {
			return context.Cause(ctx)
		}
		err := work(ctx, h)
		if err != nil && h.Request.NoRerun && ctx.Err() == nil && !temporal.IsApplicationError(err) && !errors.Is(err, activity.ErrResultPending) {
			// A retry would only be refused, and hide this error.
			return temporal.NewNonRetryableApplicationError("the step failed, and has opted out of running again", string(lockengine.Failed), err)
		}
		return err
	})
	return w.explain(err)
}

// HoldDirectly holds a lease without Temporal, nested in the one that ctx carries.
func HoldDirectly(ctx context.Context, l Locks, req holder.Request, onReason func(lockengine.Reason), work Work) error {
	if outer := HoldingOf(ctx); outer != nil && req.Parent == "" {
		// An attempt has no locks to inherit. Its parent has.
		if req.Parent = outer.ID; outer.IsAttempt {
			req.Parent = outer.Parent()
		}
	}
	return l.Hold(ctx, req, onReason, func(ctx context.Context, h *holder.Holding) error {
		return work(context.WithValue(ctx, holdingKey{}, h), h)
	})
}

// RunOf returns the workflow run of an activity.
func RunOf(info activity.Info) *lease.Run {
	run := &lease.Run{Namespace: info.Namespace, WorkflowID: info.WorkflowExecution.ID, RunID: info.WorkflowExecution.RunID}
	if info.WorkflowType != nil {
		run.WorkflowType = info.WorkflowType.Name
	}
	return run
}

// whoOf fills in the job and step. Temporal allows names that cannot be shown as they are.
func whoOf(who lockengine.Who, job, step string) lockengine.Who {
	printable := func(s string) string {
		s = strings.Map(func(r rune) rune {
			if unicode.IsControl(r) {
				return ' '
			}
			return r
		}, s)
		return strings.TrimSpace(strings.ToValidUTF8(s[:min(len(s), lockengine.MaxNameBytes)], ""))
	}
	if who.Job == "" {
		who.Job = printable(job)
	}
	if who.Step == "" {
		who.Step = printable(step)
	}
	return who
}

// Heartbeat heartbeats for an activity of a worker that has the plugin, until the returned function is called.
func Heartbeat(ctx context.Context) (stop func()) {
	return ctx.Value(stepKey{}).(*step).heartbeat.start()
}

// ClientOf returns the client behind an activity's plugin. A unit test's stand-in has none.
func ClientOf(ctx context.Context) (*holder.Client, bool) {
	s, ok := ctx.Value(stepKey{}).(*step)
	if !ok {
		return nil, false
	}
	m, ok := s.locks.(*holder.Client)
	return m, ok
}
