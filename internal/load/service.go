// Package load runs the loads of tablelock.yaml when a person starts one: a SQL file,
// or a workflow of the user's own. Each run is a row in PostgreSQL and a Temporal workflow.
package load

import (
	"cmp"
	"context"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/temporal/queued"
)

// Service is safe for concurrent use, and any number of servers may each have one.
type Service struct {
	config    *config.Config
	locks     *holder.Client
	workflows queued.Workflows
}

// New returns a service. Loads make progress only once it is registered on a running worker.
func New(locks *holder.Client, cfg *config.Config, namespace string) *Service {
	return &Service{config: cfg, locks: locks, workflows: queued.Workflows{
		Client: locks.Temporal, Namespace: namespace, Type: workflowType, Prefix: WorkflowPrefix, Timing: cfg.Timing,
	}}
}

// Register adds the workflow and activities of loads to the worker of contract.TaskQueue.
func (s *Service) Register(w worker.Registry) {
	RegisterWorkflows(w)
	for name, fn := range map[string]any{nextActivity: s.next, sqlActivity: s.runSQL, childActivity: s.noteChild, cleanUpActivity: s.cleanUp} {
		w.RegisterActivityWithOptions(fn, activity.RegisterOptions{Name: name})
	}
}

// RegisterWorkflows adds only the workflow, as a replayer needs.
func RegisterWorkflows(w queued.Registry) {
	w.RegisterWorkflowWithOptions(loadWorkflow, workflow.RegisterOptions{Name: workflowType})
}

// Revive restarts the workflows that were terminated, or that a server died before starting. A server calls it every few seconds.
func (s *Service) Revive(ctx context.Context) error {
	ids, err := s.locks.DB.Query.OpenLoadRuns(ctx)
	for _, id := range ids {
		err = cmp.Or(err, s.workflows.Revive(ctx, id, false))
	}
	return err
}

// Steps returns a job's leases, and those of the user's workflow that it runs, if any.
func Steps(ctx context.Context, db *postgres.DB, id, childRun string) ([]*lease.Lease, error) {
	leases, err := db.OfJob(ctx, id)
	if err != nil || childRun == "" {
		return leases, err
	}
	nested, err := db.OfJob(ctx, childRun)
	return append(leases, nested...), err
}
