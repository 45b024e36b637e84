package backend

import (
	"context"
	"errors"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"google.golang.org/grpc/metadata"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// The calls here go to the service directly, since a holder may be in another namespace than this process.

func execution(r *lease.Run) *common.WorkflowExecution {
	return &common.WorkflowExecution{WorkflowId: r.WorkflowID, RunId: r.RunID}
}

// about sets the routing header that the SDK would otherwise fill with the raw
// workflow id, which other languages' SDKs allow to be any text.
func about(ctx context.Context, r *lease.Run) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "temporal-resource-id", "workflow:"+contract.ASCII(r.WorkflowID))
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

// DescribeRun returns nil for a run that Temporal does not know.
func (b *Backend) DescribeRun(ctx context.Context, r *lease.Run) (*workflow.WorkflowExecutionInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	described, err := b.Temporal.WorkflowService().DescribeWorkflowExecution(about(ctx, r),
		&workflowservice.DescribeWorkflowExecutionRequest{Namespace: r.Namespace, Execution: execution(r)})
	return described.GetWorkflowExecutionInfo(), unlessGone(err)
}

// IsWithin reports whether run is outer, or a child workflow of it at any depth.
func (b *Backend) IsWithin(ctx context.Context, run, outer lease.Run) (bool, error) {
	for run.RunID != outer.RunID {
		info, err := b.DescribeRun(ctx, &run)
		parent := info.GetParentExecution()
		if parent == nil {
			return false, err
		}
		run.WorkflowID, run.RunID = parent.GetWorkflowId(), parent.GetRunId()
	}
	return true, nil
}

// CancelRun asks a run to stop, if it still exists.
func (b *Backend) CancelRun(ctx context.Context, r *lease.Run, by, reason string) error {
	_, err := b.Temporal.WorkflowService().RequestCancelWorkflowExecution(about(ctx, r), &workflowservice.RequestCancelWorkflowExecutionRequest{
		Namespace: r.Namespace, WorkflowExecution: execution(r), Identity: by, Reason: reason,
	})
	return unlessGone(err)
}

// TellRun fails the activity, or signals the workflow, whose lease was ended from outside. An abort also cancels the run.
func (b *Backend) TellRun(ctx context.Context, l *lease.Lease, why *lockengine.Error) error {
	service, run := b.Temporal.WorkflowService(), l.Run
	ctx = about(ctx, run)
	var err error
	if l.Liveness == lease.ByRun {
		var input *common.Payloads
		if input, err = converter.GetDefaultDataConverter().ToPayloads(why); err != nil {
			return err
		}
		_, err = service.SignalWorkflowExecution(ctx, &workflowservice.SignalWorkflowExecutionRequest{
			Namespace: run.Namespace, WorkflowExecution: execution(run), SignalName: contract.EndedSignal(l.ID), Input: input, Identity: b.Process.Name, RequestId: l.ID,
		})
	} else if len(run.TaskToken) > 0 {
		_, err = service.RespondActivityTaskFailed(ctx, &workflowservice.RespondActivityTaskFailedRequest{
			Namespace: run.Namespace, TaskToken: run.TaskToken, Identity: b.Process.Name,
			Failure: temporal.GetDefaultFailureConverter().ErrorToFailure(contract.Failure(why)),
		})
	}
	// The cancellation comes second, so that the step fails with the cause. An attempt leaves it to its parent.
	if err = unlessGone(err); err != nil || l.Outcome != lease.Aborted || l.IsAttempt {
		return err
	}
	return b.CancelRun(ctx, run, b.Process.Name, why.Message)
}
