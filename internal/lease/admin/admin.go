// Package admin is what operators see and do: list holders and waiters, abort or
// release a holder, kill a mutation, and declare a replica gone. It audits each
// action. Who may call it is decided in the package service.
package admin

import (
	"context"
	"fmt"
	"unicode/utf8"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

// Admin is safe for concurrent use.
type Admin struct{ *holder.Client }

// The audit log's actions. A caller that refuses one for lack of permission records that with Refused.
const (
	ActionAbort        = "abort"
	ActionRelease      = "release"
	ActionKillMutation = "kill_mutation"
	ActionDeclareGone  = "declare_gone"
)

// MaxReason is the most characters that a person's reason may have.
const MaxReason = 500

func checkReason(record *access.AuditRecord) error {
	n := utf8.RuneCountInString(record.Reason)
	if n <= MaxReason {
		return nil
	}
	record.Reason = string([]rune(record.Reason)[:MaxReason])
	return lockengine.Errorf(lockengine.Invalid, "the reason has %d characters; the limit is %d", n, MaxReason)
}

// setOutcome corrects the outcome of a record that was written before its action.
func (a Admin) setOutcome(ctx context.Context, record *access.AuditRecord, outcome string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), backend.CallTimeout)
	defer cancel()
	if err := a.DB.Query.SetAuditOutcome(ctx, record.ID, outcome); err != nil {
		a.Log.Warn("cannot record an action's outcome", zap.Int64("audit", record.ID), zap.String("outcome", outcome), zap.Error(err))
	}
}

// Refused audits an action that was refused with err, and returns err.
func (a Admin) Refused(ctx context.Context, by access.Actor, action, target, reason string, err error) error {
	record := &access.AuditRecord{Actor: by, Action: action, Target: target, Reason: reason}
	_ = checkReason(record) // It is refused either way; this only shortens the reason.
	if l, getErr := a.DB.Get(ctx, target); getErr == nil {
		record.Detail = l.Describe()
	}
	return a.refused(ctx, record, err)
}

func (a Admin) refused(ctx context.Context, record *access.AuditRecord, err error) error {
	record.Target, record.Outcome = fmt.Sprintf("%.1000s", record.Target), string(lockengine.CodeOf(err))
	if record.Outcome == "" {
		record.Outcome = string(lockengine.Failed)
	}
	if record.Detail == "" {
		record.Detail = err.Error()
	}
	if auditErr := postgres.WriteAudit(context.WithoutCancel(ctx), a.DB.Query, record); auditErr != nil {
		a.Log.Warn("cannot audit a refusal", zap.String("action", record.Action), zap.String("person", record.Person), zap.Error(auditErr))
	}
	return err
}
