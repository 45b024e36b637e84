package plugin

import (
	"context"
	"errors"
	"strings"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

type workerInterceptor struct {
	interceptor.WorkerInterceptorBase
	locks Locks
	slots *slots
}

func readHeader[T string | lease.Order](header map[string]*common.Payload, name string) (value T) {
	if payload := header[name]; payload != nil {
		// An unreadable header says nothing, and the activity then finds that it has no lease.
		_ = converter.GetDefaultDataConverter().FromPayload(payload, &value)
	}
	return value
}

func putHeader[T string | lease.Order](ctx workflow.Context, name string, value T) {
	var none T
	if payload, err := converter.GetDefaultDataConverter().ToPayload(value); err == nil && value != none {
		interceptor.WorkflowHeader(ctx)[name] = payload
	}
}

func leaseIn(header map[string]*common.Payload) string {
	return readHeader[string](header, contract.LeaseHeader)
}

func (w *workerInterceptor) InterceptActivity(ctx context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	a := &activityInterceptor{step: &step{locks: w.locks, slots: w.slots, heartbeat: &heartbeat{every: w.locks.Timing().Heartbeat}}}
	a.Next = next
	return a
}

type activityInterceptor struct {
	interceptor.ActivityInboundInterceptorBase
	step *step
}

func (a *activityInterceptor) Init(outbound interceptor.ActivityOutboundInterceptor) error {
	a.step.heartbeat.Next = outbound
	return a.Next.Init(a.step.heartbeat)
}

// ExecuteActivity runs an activity that was called under a workflow's lease in
// an attempt lease, so that it is fenced and quiet before its retry starts.
func (a *activityInterceptor) ExecuteActivity(ctx context.Context, in *interceptor.ExecuteActivityInput) (result any, err error) {
	info := activity.GetInfo(ctx)
	if a.step.heartbeat.ctx = ctx; info.IsLocalActivity {
		a.step.slots = nil
	}
	ctx = context.WithValue(ctx, stepKey{}, a.step)
	parent := leaseIn(interceptor.Header(ctx))
	if parent == "" || strings.HasPrefix(info.ActivityType.Name, "tablelock.") {
		result, err = a.Next.ExecuteActivity(ctx, in)
		return result, contract.Failure(err)
	}
	a.step.order = readHeader[lease.Order](interceptor.Header(ctx), orderHeader)
	err = Hold(ctx, holder.Request{Parent: parent, Attempt: true}, func(ctx context.Context, _ *holder.Holding) (err error) {
		result, err = a.Next.ExecuteActivity(ctx, in)
		return err
	})
	if errors.Is(err, lockengine.LeaseLost) {
		// A retry gets a new attempt, but never a new parent.
		if l, getErr := a.step.locks.Get(context.WithoutCancel(ctx), parent); getErr == nil && l.Err() != nil {
			return result, contract.Final(contract.Coded(l.Err()))
		}
	}
	return result, contract.Failure(err)
}

func (w *workerInterceptor) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	i := &workflowInterceptor{locks: w.locks, outbound: new(leaseCarrier)}
	i.Next = next
	return i
}

type workflowInterceptor struct {
	interceptor.WorkflowInboundInterceptorBase
	locks    Locks
	outbound *leaseCarrier
}

func (i *workflowInterceptor) Init(outbound interceptor.WorkflowOutboundInterceptor) error {
	i.outbound.Next = outbound
	return i.Next.Init(i.outbound)
}

func (i *workflowInterceptor) ExecuteWorkflow(ctx workflow.Context, in *interceptor.ExecuteWorkflowInput) (any, error) {
	i.outbound.inherited = leaseIn(interceptor.WorkflowHeader(ctx))
	// This may differ on replay, which is harmless: an activity's timeouts are not compared.
	ctx = workflow.WithValue(ctx, contract.HeartbeatKey{}, i.locks.Timing().StaleAfter)
	result, err := i.Next.ExecuteWorkflow(workflow.WithValue(ctx, contract.WorkflowLeaseKey{}, i.outbound.inherited), in)
	if lockengine.CodeOf(err) == lockengine.Aborted {
		// A workflow's retry policy looks only at the outermost error.
		return result, contract.Final(contract.Coded(err))
	}
	return result, contract.Failure(err)
}

// leaseCarrier sends a workflow's innermost lease along with whatever it calls.
type leaseCarrier struct {
	interceptor.WorkflowOutboundInterceptorBase
	// inherited is the lease of the workflow that called this one.
	inherited string
	calls     calls
}

func leaseOf(ctx workflow.Context) string {
	lease, _ := ctx.Value(contract.WorkflowLeaseKey{}).(string)
	return lease
}

func carry(ctx workflow.Context) workflow.Context {
	putHeader(ctx, contract.LeaseHeader, leaseOf(ctx))
	return ctx
}

func (c *leaseCarrier) ExecuteActivity(ctx workflow.Context, name string, args ...any) workflow.Future {
	return c.calls.execute(ctx, func(ctx workflow.Context) workflow.Future { return c.Next.ExecuteActivity(ctx, name, args...) })
}

func (c *leaseCarrier) ExecuteLocalActivity(ctx workflow.Context, name string, args ...any) workflow.Future {
	return c.calls.execute(ctx, func(ctx workflow.Context) workflow.Future { return c.Next.ExecuteLocalActivity(ctx, name, args...) })
}

func (c *leaseCarrier) ExecuteChildWorkflow(ctx workflow.Context, name string, args ...any) workflow.ChildWorkflowFuture {
	return c.Next.ExecuteChildWorkflow(carry(ctx), name, args...)
}

// NewContinueAsNewError passes on only the caller's lease, since this run's own end with it.
func (c *leaseCarrier) NewContinueAsNewError(ctx workflow.Context, next any, args ...any) error {
	putHeader(ctx, contract.LeaseHeader, c.inherited)
	return c.Next.NewContinueAsNewError(ctx, next, args...)
}
