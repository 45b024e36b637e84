// Package schemachange applies schema changes under their locks, each at most once.
//
// A change's row in PostgreSQL is the truth about it. Every step is a conditional
// update of that row, so of accept, cancel, expiry and the start of the work,
// exactly one wins. Only the attempt that moves the row to running sends anything.
// Its Temporal workflow keeps the timers and the lease, and does whatever the row says is next.
package schemachange

import (
	"context"
	"errors"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/temporal/queued"
)

// Service takes changes and sees them through. It is safe for concurrent use,
// and any number of servers may each have one.
type Service struct {
	applier
	config     *config.Config
	workflows  queued.Workflows
	classifier statement.Classifier
}

// New returns a service. Changes make progress only once it is registered on a running worker.
func New(locks *holder.Client, cfg *config.Config, namespace string) *Service {
	s := &Service{
		config:     cfg,
		workflows:  queued.Workflows{Client: locks.Temporal, Namespace: namespace, Type: workflowType, Prefix: WorkflowPrefix, Timing: cfg.Timing},
		classifier: statement.Classifier{ClickHouse: locks.ClickHouse(), Allow: cfg.Changes.Allow},
	}
	s.applier = applier{locks: locks, authorize: s.authorizeByAreas}
	return s
}

// Register adds the workflows and activities of changes to the worker of wire.TaskQueue.
func (s *Service) Register(w worker.Registry) {
	RegisterWorkflows(w)
	for name, fn := range map[string]any{
		nextActivity: s.next, applyActivity: s.apply, failActivity: s.fail, cleanUpActivity: s.cleanUp,
		alertActivity: s.alert, commandActivity: s.command,
	} {
		w.RegisterActivityWithOptions(fn, activity.RegisterOptions{Name: name})
	}
}

// RegisterWorkflows adds only the workflows, as a replayer needs.
func RegisterWorkflows(w queued.Registry) {
	w.RegisterWorkflowWithOptions(changeWorkflow, workflow.RegisterOptions{Name: workflowType})
	w.RegisterWorkflowWithOptions(failureWorkflow, workflow.RegisterOptions{Name: failureWorkflowType})
	w.RegisterWorkflowWithOptions(commandWorkflow, workflow.RegisterOptions{Name: CommandWorkflow})
}

// Revive restarts the workflow of any change that has lost it, or that a server
// died before telling. A server calls it every few seconds.
func (s *Service) Revive(ctx context.Context) error {
	rows, err := s.locks.DB.Query.OpenChanges(ctx)
	for _, row := range rows {
		if err = errors.Join(err, s.workflows.Revive(ctx, row.ID, row.Overdue)); ctx.Err() != nil {
			break
		}
	}
	return err
}
