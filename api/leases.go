package api

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/internal/service"
	"github.com/tablelock/tablelock/lockengine"
)

func (h *handlers) Acquire(ctx context.Context, r rest.AcquireRequestObject) (rest.AcquireResponseObject, error) {
	b := r.Body
	b.Process.Name, b.Process.Role = cmp.Or(b.Process.Name, visitorOf(ctx).address.String()), cmp.Or(b.Process.Role, "REST client")
	a := service.Acquire{
		Key: value(r.Params.IdempotencyKey), Request: lockengine.Request{Locks: b.Locks, NoViews: b.NoViews, Step: b.Step},
		Parent: b.Parent, Job: b.Job, Transformation: b.Transformation, Scheduled: b.Scheduled, Unique: b.Unique,
		Remote: holder.Remote{Process: lease.Process(b.Process), Writer: (*lease.Identity)(b.Clickhouse)},
	}
	if b.WaitSeconds != nil {
		a.Request = a.Request.Within(rest.Duration(*b.WaitSeconds))
	}
	l, err := h.service.Acquire(ctx, caller(ctx), a)
	if err != nil {
		return nil, err
	}
	lease, err := h.poll(ctx, l, r.Params.PollSeconds, r.Params.Seen)
	return rest.Acquire200JSONResponse{LeaseAnswerJSONResponse: lease}, err
}

func (h *handlers) AwaitLease(ctx context.Context, r rest.AwaitLeaseRequestObject) (rest.AwaitLeaseResponseObject, error) {
	l, err := h.service.Renew(ctx, caller(ctx), r.ID)
	if err != nil {
		return nil, err
	}
	lease, err := h.poll(ctx, l, r.Params.PollSeconds, r.Params.Seen)
	return rest.AwaitLease200JSONResponse{LeaseAnswerJSONResponse: lease}, err
}

// heartbeatOf allows for a lease that is older than the present timing.
func (h *handlers) heartbeatOf(l *lease.Lease) time.Duration {
	return min(h.service.Holder.Timing().Heartbeat, l.StaleAfter/2)
}

// pollTime is at most a heartbeat, so that a caller who does nothing but poll stays alive.
func (h *handlers) pollTime(l *lease.Lease, asked *rest.Seconds) time.Duration {
	if asked == nil {
		return h.heartbeatOf(l)
	}
	return min(rest.Duration(*asked), h.heartbeatOf(l))
}

// startTime is the least that a poll gives a granted lease. Its last checks run
// in the poll, so a client that never waits would otherwise never hold.
const startTime = 2 * time.Second

// poll waits until a lease that was just renewed is held, has a reason other
// than the one seen, or the time is up.
func (h *handlers) poll(ctx context.Context, l *lease.Lease, asked *rest.Seconds, seen *string) (rest.LeaseAnswerJSONResponse, error) {
	if !l.IsWaiter() {
		return h.leaseOf(ctx, l, nil)
	}
	limit := h.pollTime(l, asked)
	if l.State == lease.Granted {
		limit = max(limit, min(startTime, l.StaleAfter/2))
	}
	wait, cancel := h.bounded(ctx, limit)
	defer cancel()
	var reason *lockengine.Reason
	latest, err := h.service.Holder.Await(wait, l.ID, func(r lockengine.Reason) {
		if reason = &r; seen != nil && tagOf(r) != *seen {
			cancel()
		}
	})
	if err != nil && wait.Err() != nil {
		// The poll may have ended in the middle of admitting the lease. Only its row says whether that took.
		if latest, err = h.service.Holder.Get(ctx, l.ID); err == nil {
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
	l, err := h.service.Lease(ctx, caller(ctx), r.ID)
	if err != nil {
		return nil, err
	}
	lease, err := h.leaseOf(ctx, l, nil)
	return rest.GetLease200JSONResponse{LeaseAnswerJSONResponse: lease}, err
}

func (h *handlers) RenewLease(ctx context.Context, r rest.RenewLeaseRequestObject) (rest.RenewLeaseResponseObject, error) {
	l, err := h.service.Renew(ctx, caller(ctx), r.ID)
	if err != nil {
		return nil, err
	}
	if value(r.Params.WatchSeconds) > 0 {
		wait, cancel := h.bounded(ctx, h.pollTime(l, r.Params.WatchSeconds))
		defer cancel()
		// The renewal stands even if the watch cannot read the lease.
		if latest, err := h.service.Holder.AwaitStop(wait, l.ID); err == nil && latest.Err() != nil {
			return nil, latest.Err()
		}
	}
	return rest.RenewLease200JSONResponse(h.timingOf(l)), nil
}

func (h *handlers) AddSession(ctx context.Context, r rest.AddSessionRequestObject) (rest.AddSessionResponseObject, error) {
	session := lease.Session{ID: r.Body.ID, Identity: lease.Identity{Node: r.Body.Node, User: r.Body.User}}
	return rest.AddSession204Response{}, h.service.AddSession(ctx, caller(ctx), r.ID, session)
}

func (h *handlers) GetEffects(ctx context.Context, r rest.GetEffectsRequestObject) (rest.GetEffectsResponseObject, error) {
	effects, err := h.service.Effects(ctx, caller(ctx), r.ID)
	return rest.GetEffects200JSONResponse(effects), err
}

func (h *handlers) AddEffects(ctx context.Context, r rest.AddEffectsRequestObject) (rest.AddEffectsResponseObject, error) {
	return rest.AddEffects204Response{}, h.service.AddEffects(ctx, caller(ctx), r.ID, lease.Effects(*r.Body))
}

func (h *handlers) ReleaseLease(ctx context.Context, r rest.ReleaseLeaseRequestObject) (rest.ReleaseLeaseResponseObject, error) {
	body, outcome := value(r.Body), lease.Done
	if body.Outcome != "" && body.Outcome != rest.ReleaseRequestOutcomeSucceeded {
		outcome = lease.Outcome(body.Outcome)
	}
	l, err := h.service.Release(ctx, caller(ctx), r.ID, outcome, body.Error)
	if err != nil {
		return nil, err
	}
	if l.State != lease.Ended {
		wait, cancel := h.bounded(ctx, h.pollTime(l, r.Params.PollSeconds))
		defer cancel()
		// The release stands even if its progress cannot be read.
		if latest, err := h.service.Holder.AwaitEnd(wait, l.ID); err == nil {
			l = latest
		}
	}
	return rest.ReleaseLease200JSONResponse{ReleasedAnswerJSONResponse: releasedOf(admin.ResultOf(l))}, nil
}

// leaseOf looks up a waiter's reason unless it is given one.
func (h *handlers) leaseOf(ctx context.Context, l *lease.Lease, reason *lockengine.Reason) (rest.LeaseAnswerJSONResponse, error) {
	theLease := rest.LeaseAnswerJSONResponse{
		ID: l.ID, State: rest.LeaseState(l.State), Job: l.Job, Step: l.Step, Parent: l.Parent(), Resources: l.Resources,
		Tag: lease.Tag(l.ID), Fence: rest.Fence(l.Fence), Attempt: l.Attempt, Deleted: l.Effects.Deleted, Timing: h.timingOf(l),
		AskedAt: l.RequestedAt, EndedAt: value(l.EndedAt), Outcome: string(l.Outcome), Error: l.Error,
	}
	if l.Outcome == lease.Done {
		theLease.Outcome = string(rest.ReleaseRequestOutcomeSucceeded)
	}
	if !l.IsWaiter() {
		theLease.GrantedAt, theLease.Tokens = value(l.GrantedAt), tokensOf(l)
		return theLease, nil
	}
	if reason == nil {
		found, err := h.service.Holder.ReasonOf(ctx, l)
		if err != nil {
			return theLease, err
		}
		reason = &found
	}
	theLease.State, theLease.Reason, theLease.ReasonTag = rest.LeaseStateWaiting, reason, tagOf(*reason)
	return theLease, nil
}

func (h *handlers) timingOf(l *lease.Lease) rest.Timing {
	return rest.Timing{
		HeartbeatSeconds: h.heartbeatOf(l).Seconds(), StaleAfterSeconds: l.StaleAfter.Seconds(), TakeoverAfterSeconds: l.TakeoverAfter.Seconds(),
	}
}

func tokensOf(l *lease.Lease) (tokens []rest.FencingToken) {
	for _, queue := range l.Queues {
		if token, granted := l.Tokens[queue]; granted {
			tokens = append(tokens, rest.FencingToken{Table: queue.Table(), Scratch: queue.Scratch(), Token: token})
		}
	}
	return tokens
}
