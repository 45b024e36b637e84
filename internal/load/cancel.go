package load

import (
	"context"
	"time"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// Cancel stops a run. The caller has checked the person's rights.
func (s *Service) Cancel(ctx context.Context, p access.Principal, id string) error {
	r, err := s.update(ctx, id, func(q *query.Queries, r *loadRun) error {
		if r.Status.Ended() {
			return job.AlreadyEnded(id, r.Status)
		}
		// Ending the lease stops SQL for certain. A user's workflow has to stop itself first.
		if r.StoppedBy = p.Email; r.Status == job.Pending || r.Runs.Workflow == "" {
			r.end(lockengine.Errorf(lockengine.Cancelled, "cancelled"))
		}
		return queued.Audit(ctx, q, p, "job_cancel", id, r.Load)
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if r.Status.Ended() {
		return queued.Cancel(ctx, s.locks, r.Lease)
	}
	return queued.CancelRun(ctx, s.locks, p, s.workflows.Run(id))
}
