package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/reach"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// endClosedRuns ends the leases of runs that closed without releasing. That
// frees nothing by itself: their activities may still be writing, and are fenced first.
func (s *Supervisor) endClosedRuns(ctx context.Context) error {
	leases, err := s.DB.LivingByRun(ctx)
	byRun := make(map[string][]*lease.Lease)
	for _, l := range leases {
		byRun[l.Run.RunID] = append(byRun[l.Run.RunID], l)
	}
	// Runs that cannot be read may be slow to say so, and must not use up the others' time.
	var checks errgroup.Group
	checks.SetLimit(8)
	for _, leases := range byRun {
		checks.Go(func() error { return s.checkRun(ctx, leases) })
	}
	return errors.Join(err, checks.Wait())
}

// checkRun takes the leases of one run. One that cannot be read may be open, so they stay, and say why.
func (s *Supervisor) checkRun(ctx context.Context, leases []*lease.Lease) error {
	run := leases[0].Run
	info, err := s.DescribeRun(ctx, run)
	closed := err == nil && (info == nil || isClosed(info.GetStatus()))
	var waits []lease.Wait
	if err != nil {
		waits = []lease.Wait{{Kind: lease.WaitCheck, Message: fmt.Sprintf(
			"tablelock cannot tell whether the workflow %.200s is still open, because it cannot read the Temporal namespace %.200s (%.200s). "+
				"If the workflow has ended, use Abort holder & release ('tablelock abort')", run.WorkflowID, run.Namespace, reach.Plain(err))}}
	}
	for _, l := range leases {
		if closed {
			s.LogOf(l).Info("ending the lease of a workflow that has closed")
			_, stopErr := s.Releaser.Stop(ctx, l.ID, postgres.Ending{Outcome: lease.Lost,
				Error: lockengine.Errorf(lockengine.LeaseLost, "the lease was lost: the workflow %s closed without releasing it", run.WorkflowID)})
			err = errors.Join(err, stopErr)
		} else if l.State == lease.Held && !slices.Equal(l.Waits, waits) {
			err = errors.Join(err, s.DB.ExplainHold(ctx, l.ID, waits))
		}
	}
	return err
}

func isClosed(status enums.WorkflowExecutionStatus) bool {
	return status != enums.WORKFLOW_EXECUTION_STATUS_RUNNING && status != enums.WORKFLOW_EXECUTION_STATUS_PAUSED
}

// tell lets Temporal know of leases that were ended from outside, so that a step
// whose process died is retried now, and not when its own timeout says.
func (s *Supervisor) tell(ctx context.Context) error {
	leases, err := s.DB.Unnotified(ctx)
	for _, l := range leases {
		tellErr := s.tellRun(ctx, l)
		if slices.Contains([]codes.Code{codes.InvalidArgument, codes.PermissionDenied, codes.Unauthenticated}, serviceerror.ToStatus(tellErr).Code()) {
			// Trying again cannot help, and would keep the others waiting.
			s.LogOf(l).Warn("cannot tell a workflow that its lease has ended", zap.Error(tellErr))
			tellErr = nil
		}
		if tellErr == nil {
			tellErr = s.DB.Query.MarkNotified(ctx, l.ID)
		}
		err = errors.Join(err, tellErr)
	}
	return err
}

func (s *Supervisor) tellRun(ctx context.Context, l *lease.Lease) error {
	why := contract.Coded(l.Err())
	if l.Outcome.IsInterruption() && len(l.Run.TaskToken) > 0 {
		earlier, err := s.DB.EarlierAttempts(ctx, l)
		if err != nil {
			return err
		}
		_, refusal := lease.JudgeRerun(l, append(earlier, l))
		why = cmp.Or(refusal, why)
	}
	return s.TellRun(ctx, l, why)
}
