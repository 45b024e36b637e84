package locks

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/internal/wire"
	"github.com/tablelock/tablelock/lockengine"
)

// The calls here go to the service directly, since a holder may be in another namespace than this process.

func execution(r *store.Run) *common.WorkflowExecution {
	return &common.WorkflowExecution{WorkflowId: r.WorkflowID, RunId: r.RunID}
}

// about sets the routing header that the SDK would otherwise fill with the raw
// workflow id, which other languages' SDKs allow to be any text.
func about(ctx context.Context, r *store.Run) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "temporal-resource-id", "workflow:"+wire.ASCII(r.WorkflowID))
}

// unlessGone drops the errors that say that there is nobody left to tell.
func unlessGone(err error) error {
	_, noRun := errors.AsType[*serviceerror.NotFound](err)
	_, noNamespace := errors.AsType[*serviceerror.NamespaceNotFound](err)
	if noRun || noNamespace {
		return nil
	}
	return err
}

func (m *Manager) describeRun(ctx context.Context, r *store.Run) (*workflow.WorkflowExecutionInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	described, err := m.temporal.WorkflowService().DescribeWorkflowExecution(about(ctx, r),
		&workflowservice.DescribeWorkflowExecutionRequest{Namespace: r.Namespace, Execution: execution(r)})
	return described.GetWorkflowExecutionInfo(), unlessGone(err)
}

// IsWithin reports whether run is outer, or a child workflow of it at any depth.
func (m *Manager) IsWithin(ctx context.Context, run, outer store.Run) (bool, error) {
	for run.RunID != outer.RunID {
		info, err := m.describeRun(ctx, &run)
		parent := info.GetParentExecution()
		if parent == nil {
			return false, err
		}
		run.WorkflowID, run.RunID = parent.GetWorkflowId(), parent.GetRunId()
	}
	return true, nil
}

// endClosedRuns ends the leases of runs that closed without releasing. That
// frees nothing by itself: their activities may still be writing, and are fenced first.
func (m *Manager) endClosedRuns(ctx context.Context) error {
	leases, err := m.store.LivingByRun(ctx)
	byRun := make(map[string][]*store.Lease)
	for _, l := range leases {
		byRun[l.Run.RunID] = append(byRun[l.Run.RunID], l)
	}
	// Runs that cannot be read may be slow to say so, and must not use up the others' time.
	var checks errgroup.Group
	checks.SetLimit(8)
	for _, leases := range byRun {
		checks.Go(func() error { return m.checkRun(ctx, leases) })
	}
	return errors.Join(err, checks.Wait())
}

// checkRun takes the leases of one run. One that cannot be read may be open, so they stay, and say why.
func (m *Manager) checkRun(ctx context.Context, leases []*store.Lease) error {
	run := leases[0].Run
	info, err := m.describeRun(ctx, run)
	closed := err == nil && (info == nil || isClosed(info.GetStatus()))
	var waits []store.Wait
	if err != nil {
		waits = []store.Wait{{Kind: store.WaitCheck, Message: fmt.Sprintf(
			"tablelock cannot tell whether the workflow %.200s is still open, because it cannot read the Temporal namespace %.200s (%.200s). "+
				"If the workflow has ended, use Abort holder & release ('tablelock abort')", run.WorkflowID, run.Namespace, err)}}
	}
	for _, l := range leases {
		if closed {
			m.logOf(l).Info("ending the lease of a workflow that has closed")
			_, stopErr := m.stop(ctx, l.ID, store.Ending{Outcome: store.Lost,
				Error: lockengine.Errorf(lockengine.LeaseLost, "the lease was lost: the workflow %s closed without releasing it", run.WorkflowID)})
			err = errors.Join(err, stopErr)
		} else if l.State == store.Held && !slices.Equal(l.Waits, waits) {
			err = errors.Join(err, m.store.ExplainHold(ctx, l.ID, waits))
		}
	}
	return err
}

func isClosed(status enums.WorkflowExecutionStatus) bool {
	return status != enums.WORKFLOW_EXECUTION_STATUS_RUNNING && status != enums.WORKFLOW_EXECUTION_STATUS_PAUSED
}

// tell lets Temporal know of leases that were ended from outside, so that a step
// whose process died is retried now, and not when its own timeout says.
func (m *Manager) tell(ctx context.Context) error {
	leases, err := m.store.Untold(ctx)
	for _, l := range leases {
		tellErr := m.tellRun(ctx, l)
		if slices.Contains([]codes.Code{codes.InvalidArgument, codes.PermissionDenied, codes.Unauthenticated}, serviceerror.ToStatus(tellErr).Code()) {
			// Trying again cannot help, and would keep the others waiting.
			m.logOf(l).Warn("cannot tell a workflow that its lease has ended", zap.Error(tellErr))
			tellErr = nil
		}
		if tellErr == nil {
			tellErr = m.store.Told(ctx, l.ID)
		}
		err = errors.Join(err, tellErr)
	}
	return err
}

func (m *Manager) tellRun(ctx context.Context, l *store.Lease) error {
	service, run := m.temporal.WorkflowService(), l.Run
	why := wire.Coded(l.Err())
	if l.Outcome.IsInterruption() && len(run.TaskToken) > 0 {
		earlier, err := m.store.EarlierAttempts(ctx, l)
		if err != nil {
			return err
		}
		if _, refusal := judgeRerun(l, append(earlier, l)); refusal != nil {
			why = refusal
		}
	}
	ctx = about(ctx, run)
	var err error
	if l.Life == store.ByRun {
		var input *common.Payloads
		if input, err = converter.GetDefaultDataConverter().ToPayloads(why); err != nil {
			return err
		}
		_, err = service.SignalWorkflowExecution(ctx, &workflowservice.SignalWorkflowExecutionRequest{
			Namespace: run.Namespace, WorkflowExecution: execution(run), SignalName: wire.EndedSignal(l.ID), Input: input, Identity: m.process.Name, RequestId: l.ID,
		})
	} else if len(run.TaskToken) > 0 {
		_, err = service.RespondActivityTaskFailed(ctx, &workflowservice.RespondActivityTaskFailedRequest{
			Namespace: run.Namespace, TaskToken: run.TaskToken, Identity: m.process.Name,
			Failure: temporal.GetDefaultFailureConverter().ErrorToFailure(wire.Failure(why)),
		})
	}
	// The cancellation comes second, so that the step fails with the cause. An attempt leaves it to its parent.
	if err = unlessGone(err); err != nil || l.Outcome != store.Aborted || l.IsAttempt {
		return err
	}
	_, err = service.RequestCancelWorkflowExecution(ctx, &workflowservice.RequestCancelWorkflowExecutionRequest{
		Namespace: run.Namespace, WorkflowExecution: execution(run), Identity: m.process.Name, RequestId: l.ID, Reason: why.Message,
	})
	return unlessGone(err)
}
