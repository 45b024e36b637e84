package api

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/locks"
	"github.com/tablelock/tablelock/internal/ops"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

func (h *handlers) Acquire(ctx context.Context, r rest.AcquireRequestObject) (rest.AcquireResponseObject, error) {
	b := r.Body
	b.Process.Name, b.Process.Role = cmp.Or(b.Process.Name, visitorOf(ctx).address.String()), cmp.Or(b.Process.Role, "REST client")
	a := ops.Acquire{
		Key: value(r.Params.IdempotencyKey), Request: lockengine.Request{Locks: b.Locks, NoViews: b.NoViews, Step: b.Step},
		Parent: b.Parent, Job: b.Job, Transformation: b.Transformation, Scheduled: b.Scheduled, Unique: b.Unique,
		Remote: locks.Remote{Process: store.Process(b.Process), Writer: (*clickhouse.Identity)(b.Clickhouse)},
	}
	if b.WaitSeconds != nil {
		a.Request = a.Request.Within(rest.Duration(*b.WaitSeconds))
	}
	l, err := h.ops.Acquire(ctx, caller(ctx), a)
	if err != nil {
		return nil, err
	}
	lease, err := h.poll(ctx, l, r.Params.PollSeconds, r.Params.Seen)
	return rest.Acquire200JSONResponse{LeaseAnswerJSONResponse: lease}, err
}

func (h *handlers) AwaitLease(ctx context.Context, r rest.AwaitLeaseRequestObject) (rest.AwaitLeaseResponseObject, error) {
	l, err := h.ops.Renew(ctx, caller(ctx), r.ID)
	if err != nil {
		return nil, err
	}
	lease, err := h.poll(ctx, l, r.Params.PollSeconds, r.Params.Seen)
	return rest.AwaitLease200JSONResponse{LeaseAnswerJSONResponse: lease}, err
}

// heartbeatOf allows for a lease that is older than the present timing.
func (h *handlers) heartbeatOf(l *store.Lease) time.Duration {
	return min(h.ops.Manager.Timing().Heartbeat, l.StaleAfter/2)
}

// pollTime is at most a heartbeat, so that a caller who does nothing but poll stays alive.
func (h *handlers) pollTime(l *store.Lease, asked *rest.Seconds) time.Duration {
	if asked == nil {
		return h.heartbeatOf(l)
	}
	return min(rest.Duration(*asked), h.heartbeatOf(l))
}

// admitTime is the least that a poll gives a granted lease. Its last checks run
// in the poll, so a client that never waits would otherwise never hold.
const admitTime = 2 * time.Second

// poll waits until a lease that was just renewed is held, has a reason other
// than the one seen, or the time is up.
func (h *handlers) poll(ctx context.Context, l *store.Lease, asked *rest.Seconds, seen *string) (rest.LeaseAnswerJSONResponse, error) {
	if !l.IsWaiter() {
		return h.leaseOf(ctx, l, nil)
	}
	limit := h.pollTime(l, asked)
	if l.State == store.Granted {
		limit = max(limit, min(admitTime, l.StaleAfter/2))
	}
	wait, cancel := h.bounded(ctx, limit)
	defer cancel()
	var reason *lockengine.Reason
	latest, err := h.ops.Manager.Await(wait, l.ID, func(r lockengine.Reason) {
		if reason = &r; seen != nil && tagOf(r) != *seen {
			cancel()
		}
	})
	if err != nil && wait.Err() != nil {
		// The poll may have ended in the middle of admitting the lease. Only its row says whether that took.
		if latest, err = h.ops.Manager.Get(ctx, l.ID); err == nil {
			err = latest.Err()
		}
	}
	if err != nil {
		return rest.LeaseAnswerJSONResponse{}, err
	}
	return h.leaseOf(ctx, latest, reason)
}

func tagOf(r lockengine.Reason) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(r.Lease+r.Message)))
}

func (h *handlers) GetLease(ctx context.Context, r rest.GetLeaseRequestObject) (rest.GetLeaseResponseObject, error) {
	l, err := h.ops.Lease(ctx, caller(ctx), r.ID)
	if err != nil {
		return nil, err
	}
	lease, err := h.leaseOf(ctx, l, nil)
	return rest.GetLease200JSONResponse{LeaseAnswerJSONResponse: lease}, err
}

func (h *handlers) RenewLease(ctx context.Context, r rest.RenewLeaseRequestObject) (rest.RenewLeaseResponseObject, error) {
	l, err := h.ops.Renew(ctx, caller(ctx), r.ID)
	if err != nil {
		return nil, err
	}
	if value(r.Params.WatchSeconds) > 0 {
		wait, cancel := h.bounded(ctx, h.pollTime(l, r.Params.WatchSeconds))
		defer cancel()
		// The renewal stands even if the watch cannot read the lease.
		if latest, err := h.ops.Manager.AwaitStop(wait, l.ID); err == nil && latest.Err() != nil {
			return nil, latest.Err()
		}
	}
	return rest.RenewLease200JSONResponse(h.timingOf(l)), nil
}

func (h *handlers) AddSession(ctx context.Context, r rest.AddSessionRequestObject) (rest.AddSessionResponseObject, error) {
	session := clickhouse.Session{ID: r.Body.ID, Identity: clickhouse.Identity{Node: r.Body.Node, User: r.Body.User}}
	return rest.AddSession204Response{}, h.ops.AddSession(ctx, caller(ctx), r.ID, session)
}

func (h *handlers) AddEffects(ctx context.Context, r rest.AddEffectsRequestObject) (rest.AddEffectsResponseObject, error) {
	return rest.AddEffects204Response{}, h.ops.AddEffects(ctx, caller(ctx), r.ID, clickhouse.Effects(*r.Body))
}

func (h *handlers) ReleaseLease(ctx context.Context, r rest.ReleaseLeaseRequestObject) (rest.ReleaseLeaseResponseObject, error) {
	body, outcome := value(r.Body), store.Done
	if body.Outcome != "" && body.Outcome != rest.ReleaseRequestOutcomeSucceeded {
		outcome = store.Outcome(body.Outcome)
	}
	l, err := h.ops.Release(ctx, caller(ctx), r.ID, outcome, body.Error)
	if err != nil {
		return nil, err
	}
	if l.State != store.Ended {
		wait, cancel := h.bounded(ctx, h.pollTime(l, r.Params.PollSeconds))
		defer cancel()
		// The release stands even if its progress cannot be read.
		if latest, err := h.ops.Manager.AwaitEnd(wait, l.ID); err == nil {
			l = latest
		}
	}
	return rest.ReleaseLease200JSONResponse{ReleasedAnswerJSONResponse: releasedOf(locks.ResultOf(l))}, nil
}

// leaseOf looks up a waiter's reason unless it is given one.
func (h *handlers) leaseOf(ctx context.Context, l *store.Lease, reason *lockengine.Reason) (rest.LeaseAnswerJSONResponse, error) {
	lease := rest.LeaseAnswerJSONResponse{
		ID: l.ID, State: rest.LeaseState(l.State), Job: l.Job, Step: l.Step, Parent: l.Parent(), Resources: l.Resources,
		Tag: clickhouse.Tag(l.ID), Fence: rest.Fence(l.Fence), Attempt: l.Attempt, Deleted: l.Effects.Deleted, Timing: h.timingOf(l),
		AskedAt: l.AskedAt, EndedAt: value(l.EndedAt), Outcome: string(l.Outcome), Error: l.Error,
	}
	if l.Outcome == store.Done {
		lease.Outcome = string(rest.ReleaseRequestOutcomeSucceeded)
	}
	if !l.IsWaiter() {
		lease.GrantedAt, lease.Tokens = value(l.GrantedAt), tokensOf(l)
		return lease, nil
	}
	if reason == nil {
		found, err := h.ops.Manager.ReasonOf(ctx, l)
		if err != nil {
			return lease, err
		}
		reason = &found
	}
	lease.State, lease.Reason, lease.ReasonTag = rest.LeaseStateWaiting, reason, tagOf(*reason)
	return lease, nil
}

func (h *handlers) timingOf(l *store.Lease) rest.Timing {
	return rest.Timing{
		HeartbeatSeconds: h.heartbeatOf(l).Seconds(), StaleAfterSeconds: l.StaleAfter.Seconds(), TakeoverAfterSeconds: l.TakeoverAfter.Seconds(),
	}
}

func tokensOf(l *store.Lease) (tokens []rest.FencingToken) {
	for _, line := range l.Lines {
		if token, granted := l.Tokens[line]; granted {
			tokens = append(tokens, rest.FencingToken{Table: line.Table(), Scratch: line.Scratch(), Token: token})
		}
	}
	return tokens
}
