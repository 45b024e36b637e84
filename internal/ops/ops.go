// Package ops is what a person can ask of the server, shared by REST, the page
// and MCP. Each method checks the person's permission before it acts.
package ops

import (
	"context"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/change"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/event"
	"github.com/tablelock/tablelock/internal/job"
	"github.com/tablelock/tablelock/internal/locks"
	"github.com/tablelock/tablelock/internal/store"
)

// Ops holds the server's services.
type Ops struct {
	Config config.Config
	// Manager checks no permission. Reach it through the methods of Ops.
	Manager *locks.Manager

	// These take a Principal, and check permissions themselves.
	Directory *auth.Directory
	Changes   *change.Service
	Jobs      *job.Service
	Events    *event.Feed
}

// Locks lists holders and waiters.
func (o *Ops) Locks(ctx context.Context, p auth.Principal, f locks.Filter) (locks.Listing, error) {
	if err := p.Require(auth.LocksView); err != nil {
		return locks.Listing{}, err
	}
	return o.Manager.List(ctx, f)
}

// Audit reads the audit log, newest first.
func (o *Ops) Audit(ctx context.Context, p auth.Principal, f store.AuditFilter) ([]store.AuditRecord, error) {
	if err := p.Require(auth.LocksManage); err != nil {
		return nil, err
	}
	f.Person = auth.FoldEmail(f.Person)
	return o.Manager.Store().ListAudit(ctx, f)
}

// mayManage audits its refusal. The manager audits every other outcome.
func (o *Ops) mayManage(ctx context.Context, p auth.Principal, action, target, reason string) error {
	if err := p.Require(auth.LocksManage); err != nil {
		return o.Manager.Refused(ctx, p.Actor(), action, target, reason, err)
	}
	return nil
}

// Abort stops a holder and its job, and waits a while for its locks to pass on.
func (o *Ops) Abort(ctx context.Context, p auth.Principal, lease, reason string) (locks.Result, error) {
	if err := o.mayManage(ctx, p, locks.ActionAbort, lease, reason); err != nil {
		return locks.Result{}, err
	}
	return o.Manager.Abort(ctx, p.Actor(), lease, reason)
}

// ReleaseNow takes over a stale holder for which ClickHouse is idle.
func (o *Ops) ReleaseNow(ctx context.Context, p auth.Principal, lease, reason string) (locks.Result, error) {
	if err := o.mayManage(ctx, p, locks.ActionRelease, lease, reason); err != nil {
		return locks.Result{}, err
	}
	return o.Manager.ReleaseNow(ctx, p.Actor(), lease, reason)
}

// KillMutation kills a mutation that a releasing lease waits for. table may be empty.
func (o *Ops) KillMutation(ctx context.Context, p auth.Principal, lease, table, mutation, reason string) error {
	if err := o.mayManage(ctx, p, locks.ActionKillMutation, lease, reason); err != nil {
		return err
	}
	return o.Manager.KillMutation(ctx, p.Actor(), lease, table, mutation, reason)
}

// DeclareGone stops every release from waiting for an unreachable replica.
func (o *Ops) DeclareGone(ctx context.Context, p auth.Principal, replica, reason string) error {
	if err := o.mayManage(ctx, p, locks.ActionDeclareGone, replica, reason); err != nil {
		return err
	}
	return o.Manager.DeclareGone(ctx, p.Actor(), replica, reason)
}
