package integration

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	sdk "go.temporal.io/sdk/worker"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	le "github.com/tablelock/tablelock/lockengine"
)

// restartServerBehind restarts the server, and has its calls to Temporal fail with whatever refuse returns.
func (r *rig) restartServerBehind(refuse func(method string) error) {
	r.t.Helper()
	intercept := func(ctx context.Context, method string, in, out any, conn *grpc.ClientConn, next grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if err := refuse(method[strings.LastIndex(method, "/")+1:]); err != nil {
			return err
		}
		return next(ctx, method, in, out, conn, options...)
	}
	c, err := client.DialContext(r.t.Context(), client.Options{
		HostPort: r.TemporalAddress, Namespace: r.TemporalNamespace, Logger: devstack.QuietLogger(),
		ConnectionOptions: client.ConnectionOptions{DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(intercept)}},
	})
	require.NoError(r.t, err)
	r.t.Cleanup(c.Close)
	r.stopServer()
	behind, env := *r, *r.Env
	env.Temporal, behind.Env = c, &env
	r.server, r.stopServer = behind.startServer()
}

func TestOnlyAnOutagePostponesATakeover(t *testing.T) {
	r := newRig(t)
	var probes, failEvery atomic.Int32
	r.restartServerBehind(func(method string) error {
		if n := failEvery.Load(); method == "GetSystemInfo" && n > 0 && probes.Add(1)%n == 0 {
			return status.Error(codes.FailedPrecondition, "a probe fails")
		}
		return nil
	})
	dead := r.zombie(le.Fact("t"))
	failEvery.Store(1)
	r.eventually("an outage", func() bool { return probes.Load() > 2 })
	const takeoverAfter = 2 * time.Second
	r.sql(`UPDATE tablelock.leases SET takeover_after = $2, heartbeat_at = now() - interval '1 hour' WHERE id = $1`, dead.id, takeoverAfter)
	r.eventually("it to last", func() bool { return probes.Load() > 10 })
	assert.Equal(t, lease.Held, r.lease(dead.id).State)

	// From here on a probe fails about twice in each takeover_after.
	recovered := r.lease(dead.id).Now
	failEvery.Store(3)
	l := r.ended(dead.id)
	assert.Equal(t, lease.TakenOver, l.Outcome)
	assert.GreaterOrEqual(t, l.ReleasingAt.Sub(recovered), takeoverAfter, "the clock starts afresh after the outage")
}

func TestAHolderWhoseWorkflowCannotBeReadKeepsItsLockAndSaysWhy(t *testing.T) {
	r := newRig(t)
	var refusal atomic.Uint32
	r.restartServerBehind(func(method string) error {
		if method == "DescribeWorkflowExecution" || method == "SignalWorkflowExecution" || method == "RequestCancelWorkflowExecution" {
			return status.Error(codes.Code(refusal.Load()), "Request unauthorized.")
		}
		return nil
	})
	e := r.etl(sdk.Options{})
	entered, _ := e.blocks("step")
	for _, code := range []codes.Code{codes.PermissionDenied, codes.Unauthenticated} {
		run := e.run(code.String(), plan{Request: le.Fact("t"), InWorkflow: true, Steps: []string{"step"}})
		lease := r.lease(receive(t, entered, "the step").ID()).Parent()
		next := r.start("next", le.Fact("t"))
		explained := func() bool {
			return len(r.list().Holders[0].Waits) > 0 && strings.Contains(next.waits(le.HeldByStep).Message, "Request unauthorized")
		}
		refusal.Store(uint32(code))
		r.eventually("an explanation", explained)
		refusal.Store(uint32(codes.OK))
		r.eventually("it to go", func() bool {
			return len(r.list().Holders[0].Waits) == 0 && !strings.Contains(next.waits(le.HeldByStep).Message, "unauthorized")
		})

		refusal.Store(uint32(code))
		require.NoError(t, r.Temporal.TerminateWorkflow(t.Context(), run.GetID(), "", "test"))
		r.eventually("an explanation", explained)
		list := r.list()
		assert.Equal(t, admin.StateHeld, list.Holders[0].Shown)
		assert.Regexp(t, r.TemporalNamespace+".*Request unauthorized.*Abort", list.Holders[0].Waits[0].Message)
		assert.Contains(t, list.Waiters[0].Reason.Message, list.Holders[0].Waits[0].Message)

		r.abort(lease, admin.Released)
		next.finish()
		r.eventually("the server to give up telling the workflow", func() bool {
			untold, err := r.client.DB.Unnotified(t.Context())
			return err == nil && len(untold) == 0
		})
		refusal.Store(uint32(codes.OK))
	}
}
