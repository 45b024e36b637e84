package service

import (
	"context"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/model/access"
)

// Audit reads the audit log, newest first.
func (s *Service) Audit(ctx context.Context, p access.Principal, f access.AuditFilter) ([]access.AuditRecord, error) {
	if err := p.Require(access.LocksManage); err != nil {
		return nil, err
	}
	f.Person, f.Action, f.Outcome = access.FoldEmail(strings.TrimSpace(f.Person)), strings.TrimSpace(f.Action), strings.TrimSpace(f.Outcome)
	return s.Holder.DB.ListAudit(ctx, f)
}

// AuditChoices returns the actions and outcomes that the audit log has, in order. It reads the whole log.
func (s *Service) AuditChoices(ctx context.Context, p access.Principal) (actions, outcomes []string, err error) {
	if err := p.Require(access.LocksManage); err != nil {
		return nil, nil, err
	}
	found, err := s.Holder.DB.Query.AuditChoices(ctx)
	if slices.Contains(found.Outcomes, admin.StillReleasing) {
		found.Outcomes = append(found.Outcomes, admin.Released)
	}
	slices.Sort(found.Actions)
	slices.Sort(found.Outcomes)
	return found.Actions, slices.Compact(found.Outcomes), err
}
