package api_test

import (
	"cmp"
	"crypto/rand"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// ask asks, and returns the lease once it passes the test.
func (f *fixture) ask(c *rest.Client, request rest.AcquireRequest, until func(*rest.Lease) bool) (lease *rest.Lease) {
	f.t.Helper()
	params := &rest.AcquireParams{IdempotencyKey: new(rand.Text()), Seen: new("none")}
	teststack.Eventually(f.t, "the lease of "+request.Job, func() bool {
		resp, err := c.AcquireWithResponse(f.t.Context(), params, request)
		require.NoError(f.t, err)
		lease = resp.JSON200
		return until(lease)
	})
	return lease
}

func isHeld(l *rest.Lease) bool { return l.State == rest.LeaseStateHeld }

// queue returns a lease that is waiting for someone.
func (f *fixture) queue(c *rest.Client, job string, request lockengine.Request) *rest.Lease {
	f.t.Helper()
	return f.ask(c, rest.AcquireRequest{Job: job, Locks: request.Locks}, func(l *rest.Lease) bool { return l.Reason != nil && l.Reason.Lease != "" })
}

// await returns a waiting lease once it passes the test.
func (f *fixture) await(c *rest.Client, lease *rest.Lease, until func(*rest.Lease) bool) *rest.Lease {
	f.t.Helper()
	teststack.Eventually(f.t, "the lease of "+lease.Job, func() bool {
		resp, err := c.AwaitLeaseWithResponse(f.t.Context(), lease.ID, &rest.AwaitLeaseParams{Seen: new(cmp.Or(lease.ReasonTag, "none"))})
		require.NoError(f.t, err)
		lease = resp.JSON200
		return until(lease)
	})
	return lease
}

// patient has a heartbeat, and so a poll, that outlasts any test: an answer that
// comes at all came because something happened.
func patient(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	cfg := servertest.Config()
	cfg.Timing.Heartbeat, cfg.Timing.StaleAfter, cfg.Timing.TakeoverAfter = time.Hour, 6*time.Hour, 9*time.Hour
	return on(t, servertest.Start(t, cfg))
}

func TestWaitersHearEachReasonAndThenHold(t *testing.T) {
	f, ctx := patient(t), t.Context()
	etl := f.user("etl@example.com", access.EditWarehouse)
	first := servertest.Hold(t, etl, "first", lockengine.Dimension("t", "CRM"))
	next, last := f.queue(etl, "next", lockengine.Dimension("t", "CRM")), f.queue(etl, "last", lockengine.Dimension("t", "CRM"))
	assert.Equal(t, lockengine.HeldByStep, last.Reason.Code)
	assert.Contains(t, last.Reason.Message, "job first")

	list := f.locks()
	require.Len(t, list.Holders, 1)
	holder, table := list.Holders[0], f.Env.Database+".t"
	assert.Equal(t, "etl@example.com", holder.Person)
	assert.Equal(t, table+" [CRM]", holder.Resources[0].String())
	assert.Equal(t, rest.Process{Name: "127.0.0.1", Role: "REST client"}, holder.Process)
	assert.Equal(t, &rest.Statements{}, holder.Statements)
	require.Len(t, list.Waiters, 2)
	for i, want := range []*rest.Lease{next, last} {
		got := list.Waiters[i]
		assert.Equal(t, rest.Waiter{
			ID: want.ID, Job: want.Job, JobID: want.ID, Person: "etl@example.com", Table: table, Position: i + 1,
			Reason: *want.Reason, Resources: want.Resources, Since: got.Since,
		}, got)
	}

	servertest.Release(t, etl, first.ID)
	next = f.await(etl, next, isHeld)
	assert.Greater(t, next.Tokens[0].Token, first.Tokens[0].Token)
	assert.Equal(t, lease.Tag(next.ID), next.Tag)
	assert.Equal(t, 1, next.Attempt)
	f.await(etl, last, func(l *rest.Lease) bool {
		return l.Reason != nil && strings.Contains(l.Reason.Message, "held by job next")
	})

	servertest.Release(t, etl, last.ID)
	require.ErrorIs(t, second(etl.AwaitLeaseWithResponse(ctx, last.ID, &rest.AwaitLeaseParams{})), lockengine.Cancelled)
	require.ErrorIs(t, second(etl.RenewLeaseWithResponse(ctx, first.ID, &rest.RenewLeaseParams{})), lockengine.LeaseLost)
	ended, err := etl.GetLeaseWithResponse(ctx, first.ID)
	require.NoError(t, err)
	assert.Equal(t, "ended succeeded", string(ended.JSON200.State)+" "+ended.JSON200.Outcome)
}

func TestAPollMayEndAtAnyMoment(t *testing.T) {
	f := patient(t)
	for i := range 40 {
		params := &rest.AcquireParams{IdempotencyKey: new(rand.Text()), PollSeconds: new(float64(i) * 0.002)}
		teststack.Eventually(t, "it holds", func() bool {
			resp, err := f.admin.AcquireWithResponse(t.Context(), params, rest.AcquireRequest{Locks: lockengine.Read("t").Locks})
			require.NoError(t, err)
			return isHeld(resp.JSON200)
		})
		require.Len(t, f.locks().Holders, i+1, "whoever is told that it holds is a holder")
	}
}

func TestGivingUpIsBusyWithTheTableAndTheReason(t *testing.T) {
	f := patient(t)
	servertest.Hold(t, f.admin, "nightly", lockengine.Fact("t"))
	for _, request := range []rest.AcquireRequest{
		{Locks: lockengine.Read("t").Locks, WaitSeconds: new(0.0)},
		{Locks: lockengine.Read("t").Locks, WaitSeconds: new(0.2)},
		{Locks: lockengine.Read("t").Locks, Job: "nightly", Unique: true},
	} {
		_, err := f.admin.AcquireWithResponse(t.Context(), &rest.AcquireParams{}, request)
		var refusal *lockengine.Error
		require.ErrorAs(t, err, &refusal)
		assert.Equal(t, lockengine.Busy, refusal.Code)
		assert.Equal(t, f.Env.Database+".t", refusal.Table)
		assert.Equal(t, lockengine.HeldByStep, refusal.Reason.Code)
	}
}

func TestAnIdempotencyKeyIsOnePersonsForOneRequest(t *testing.T) {
	f, ctx := patient(t), t.Context()
	key, request := &rest.AcquireParams{IdempotencyKey: new("k")}, rest.AcquireRequest{Locks: lockengine.Read("t").Locks}
	id := func(c *rest.Client) string {
		resp, err := c.AcquireWithResponse(ctx, key, request)
		require.NoError(t, err)
		return resp.JSON200.ID
	}
	mine := id(f.admin)
	assert.Equal(t, mine, id(f.admin))
	assert.NotEqual(t, mine, id(f.user("other@example.com", access.EditWarehouse)))
	require.ErrorIs(t, second(f.admin.AcquireWithResponse(ctx, key, rest.AcquireRequest{Locks: lockengine.Read("u").Locks})), lockengine.Conflict)
	servertest.Release(t, f.admin, mine)
	require.ErrorIs(t, second(f.admin.AcquireWithResponse(ctx, key, request)), lockengine.LeaseLost, "a released lease is never held again")
}

func TestANestedRequestDoesNotWaitForItsParent(t *testing.T) {
	f := patient(t)
	parent := servertest.Hold(t, f.admin, "outer", lockengine.Fact("t"))
	f.queue(f.admin, "outsider", lockengine.Fact("t"))
	child := f.ask(f.admin, rest.AcquireRequest{Locks: lockengine.Fact("t").Locks, Parent: parent.ID}, isHeld)
	assert.Equal(t, parent.ID, child.Parent)
	assert.Equal(t, "outer", child.Job)

	resp, err := f.admin.ReleaseLeaseWithResponse(t.Context(), parent.ID, &rest.ReleaseLeaseParams{PollSeconds: new(0.0)}, rest.ReleaseRequest{})
	require.NoError(t, err)
	assert.Equal(t, rest.ReleasedOutcomeStillReleasing, resp.JSON200.Outcome)
	servertest.Release(t, f.admin, child.ID)
	servertest.Release(t, f.admin, parent.ID)
}

// This follows the steps that docs/reference/api.md gives for a client of one's own.
func TestClickHouseRefusesARecordedSessionAfterAnAbort(t *testing.T) {
	f, ctx := patient(t), t.Context()
	account, err := clickhouse.ParseAccount(f.Env.ClickHouseURL)
	require.NoError(t, err)
	me, err := clickhouse.Query[rest.Identity](ctx, account,
		"SELECT concat(hostName(), ':', toString(tcpPort()), '/', toString(serverUUID())) AS node, currentUser() AS user")
	require.NoError(t, err)
	stranger := f.ask(f.admin, rest.AcquireRequest{Locks: lockengine.Fact("u").Locks, Clickhouse: &rest.Identity{Node: me[0].Node, User: teststack.Writer}}, isHeld)
	assert.Equal(t, rest.FenceClient, stranger.Fence)
	lease := f.ask(f.admin, rest.AcquireRequest{Job: "load", Locks: lockengine.Fact("t").Locks, Clickhouse: &me[0]}, isHeld)
	require.Equal(t, rest.FenceSession, lease.Fence)

	session := rand.Text()
	run := func(params string) string {
		resp, err := http.Post(strings.TrimSuffix(f.Env.ClickHouseURL, f.Env.Database)+"?session_id="+session+params, "", strings.NewReader("SELECT 1"))
		require.NoError(t, err)
		defer resp.Body.Close()
		require.NoError(t, second(io.ReadAll(resp.Body)))
		return resp.Header.Get("X-ClickHouse-Exception-Code")
	}
	require.Empty(t, run("&session_timeout=3600"))
	_, err = f.admin.AddSessionWithResponse(ctx, lease.ID, rest.Session{ID: session, Node: me[0].Node, User: teststack.Writer})
	require.Error(t, err, "the server could not close another user's session")
	require.NoError(t, second(f.admin.AddSessionWithResponse(ctx, lease.ID, rest.Session{ID: session, Node: me[0].Node, User: me[0].User})))
	require.Empty(t, run("&session_check=1"))

	watched := make(chan error, 1)
	go func() {
		watched <- second(f.admin.RenewLeaseWithResponse(ctx, lease.ID, &rest.RenewLeaseParams{WatchSeconds: new(3600.0)}))
	}()
	resp, err := f.admin.AbortHolderWithResponse(ctx, lease.ID, rest.ActionRequest{Reason: "wrong partition"})
	require.NoError(t, err)
	assert.Equal(t, rest.ReleasedOutcomeReleased, resp.JSON200.Outcome)
	assert.Equal(t, "372", run("&session_check=1"))
	err = <-watched
	require.ErrorIs(t, err, lockengine.Aborted)
	assert.ErrorContains(t, err, "wrong partition")
	require.ErrorIs(t, second(f.admin.AddSessionWithResponse(ctx, lease.ID, rest.Session{ID: "late", Node: me[0].Node, User: me[0].User})), lockengine.Aborted)
}

func TestTwoServersShareLeasesAndRights(t *testing.T) {
	a := patient(t)
	b := on(t, servertest.StartOn(t, a.Env, a.Service.Config))
	token := a.Token(t, "etl@example.com", access.EditWarehouse)
	first := a.ask(a.client(token), rest.AcquireRequest{Job: "first", Locks: lockengine.Fact("t").Locks}, isHeld)
	next := a.queue(a.client(token), "next", lockengine.Fact("t"))
	require.NoError(t, second(b.client(token).RenewLeaseWithResponse(t.Context(), first.ID, &rest.RenewLeaseParams{})))

	polled := make(chan error, 1)
	go func() {
		polled <- second(a.client(token).AwaitLeaseWithResponse(t.Context(), next.ID, &rest.AwaitLeaseParams{}))
	}()
	require.NoError(t, a.Close(), "a long poll does not hold up a shutdown")
	if err := <-polled; err != nil {
		require.ErrorIs(t, err, lockengine.Unavailable)
	}
	servertest.Release(t, b.client(token), first.ID)
	b.await(b.client(token), next, isHeld)

	require.NoError(t, second(b.admin.SetRolesWithResponse(t.Context(), "etl@example.com", rest.SetRolesJSONRequestBody{Roles: []string{}})))
	_, err := b.client(token).AcquireWithResponse(t.Context(), &rest.AcquireParams{}, rest.AcquireRequest{Locks: lockengine.Fact("u").Locks})
	require.ErrorIs(t, err, lockengine.Forbidden)
	servertest.Release(t, b.client(token), next.ID)
}
