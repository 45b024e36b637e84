// Package service is each thing that a person can ask of the server, with its
// permission check. REST, the page and MCP all go through it.
package service

import (
	"context"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/joblog"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/load"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/schemachange"
)

// Service holds the server's parts.
type Service struct {
	Config config.Config
	// Holder and Admin check no permission. The methods of Service do.
	Holder *holder.Client
	Admin  admin.Admin

	// These take a Principal, and check it against the tables that they work out.
	Directory *auth.Directory
	Changes   *schemachange.Service
	Loads     *load.Service
	Jobs      *joblog.Log
}

// New assembles the parts for a server in that Temporal namespace.
func New(c *holder.Client, cfg config.Config, namespace string) *Service {
	s := &Service{Config: cfg, Holder: c, Admin: admin.Admin{Client: c}, Directory: auth.New(c.DB)}
	s.Changes, s.Loads = schemachange.New(c, &s.Config, namespace), load.New(c, &s.Config, namespace)
	s.Jobs = joblog.New(c, &s.Config, namespace, s.Changes, s.Loads)
	return s
}

// Locks lists holders and waiters.
func (s *Service) Locks(ctx context.Context, p access.Principal, f admin.Filter) (admin.Listing, error) {
	if err := p.Require(access.LocksView); err != nil {
		return admin.Listing{}, err
	}
	return s.Admin.List(ctx, f)
}

// PageOfLocks lists a page of holders with their first waiters, and counts the rest.
func (s *Service) PageOfLocks(ctx context.Context, p access.Principal, f postgres.PageFilter) (admin.Page, error) {
	if err := p.Require(access.LocksView); err != nil {
		return admin.Page{}, err
	}
	return s.Admin.Page(ctx, f)
}

// mayManage audits its refusal. Admin audits every other outcome.
func (s *Service) mayManage(ctx context.Context, p access.Principal, action, target, reason string) error {
	if err := p.Require(access.LocksManage); err != nil {
		return s.Admin.Refused(ctx, p.Actor(), action, target, reason, err)
	}
	return nil
}

// Abort stops a holder and its job, and waits a while for its locks to pass on.
func (s *Service) Abort(ctx context.Context, p access.Principal, lease, reason string) (admin.Result, error) {
	if err := s.mayManage(ctx, p, admin.ActionAbort, lease, reason); err != nil {
		return admin.Result{}, err
	}
	return s.Admin.Abort(ctx, p.Actor(), lease, reason)
}

// ReleaseNow takes over a stale holder for which ClickHouse is idle.
func (s *Service) ReleaseNow(ctx context.Context, p access.Principal, lease, reason string) (admin.Result, error) {
	if err := s.mayManage(ctx, p, admin.ActionRelease, lease, reason); err != nil {
		return admin.Result{}, err
	}
	return s.Admin.ReleaseNow(ctx, p.Actor(), lease, reason)
}

// DeclareGone stops every release from waiting for an unreachable replica.
func (s *Service) DeclareGone(ctx context.Context, p access.Principal, replica, reason string) error {
	if err := s.mayManage(ctx, p, admin.ActionDeclareGone, replica, reason); err != nil {
		return err
	}
	return s.Admin.DeclareGone(ctx, p.Actor(), replica, reason)
}
