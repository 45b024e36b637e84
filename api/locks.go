package api

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
)

func (h *handlers) ListLocks(ctx context.Context, r rest.ListLocksRequestObject) (rest.ListLocksResponseObject, error) {
	list, err := h.service.Locks(ctx, caller(ctx), admin.Filter{Table: value(r.Params.Table), Text: value(r.Params.Search)})
	if err != nil {
		return nil, err
	}
	list, next, err := pageOfLocks(list, value(r.Params.Cursor), cmp.Or(value(r.Params.Limit), maxPage))
	return rest.ListLocks200JSONResponse{
		Holders: each(list.Holders, holderOf), Waiters: each(list.Waiters, waiterOf), StatementsError: list.StatementsError, NextCursor: next,
	}, err
}

func holderOf(h admin.Holder) rest.Holder {
	holder := rest.Holder{
		ID: h.ID, State: rest.HolderState(h.Shown), LongHeld: h.LongHeld, Job: h.Job, JobID: h.JobID, Step: h.Step,
		Transformation: h.Transformation, Label: h.Label, Person: h.Person, Parent: h.Parent(), Resources: h.Resources,
		Since: value(h.GrantedAt), Process: rest.Process(h.Process), Fence: rest.Fence(h.Fence), Attempt: h.Attempt, Tokens: tokensOf(h.Lease),
	}
	if h.Liveness == lease.ByRenewal {
		holder.HeartbeatAt = h.HeartbeatAt
	}
	if s := h.Statements; s != nil {
		holder.Statements = &rest.Statements{Count: s.Count, LongestSeconds: s.Longest.Seconds()}
	}
	if h.State == lease.Releasing || len(h.Waits) > 0 {
		holder.Remaining = remainingOf(h.Waits)
	}
	return holder
}

func waiterOf(w admin.Waiter) rest.Waiter {
	return rest.Waiter{
		ID: w.ID, Job: w.Job, JobID: w.JobID, Step: w.Step, Transformation: w.Transformation, Label: w.Label, Person: w.Person,
		Table: w.At.Table(), Position: w.Position, Reason: w.Reason, LongWait: w.LongWait, Resources: w.Resources, Since: w.RequestedAt,
	}
}

func remainingOf(waits []lease.Wait) *rest.Remaining {
	var r rest.Remaining
	var messages []string
	for _, w := range waits {
		messages = append(messages, w.Message)
		switch w.Kind {
		case lease.WaitMutation:
			r.Mutations = append(r.Mutations, rest.Mutation{
				Table: w.Table, ID: w.Mutation, Replica: w.Replica, Command: w.Command, PartsToDo: w.PartsToDo, Error: w.Failure,
			})
		case lease.WaitReplica:
			r.Unreachable = append(r.Unreachable, w.Replica)
		}
	}
	r.Message = cmp.Or(strings.Join(slices.Compact(messages), "; "), "ClickHouse is being checked for its work")
	return &r
}

func releasedOf(result admin.Result) rest.ReleasedAnswerJSONResponse {
	answer := rest.ReleasedAnswerJSONResponse{Outcome: rest.ReleasedOutcome(result.Outcome)}
	if result.Outcome == admin.StillReleasing {
		answer.Remaining = remainingOf(result.Remaining)
	}
	return answer
}

func (h *handlers) AbortHolder(ctx context.Context, r rest.AbortHolderRequestObject) (rest.AbortHolderResponseObject, error) {
	result, err := h.service.Abort(ctx, caller(ctx), r.ID, value(r.Body).Reason)
	return rest.AbortHolder200JSONResponse{ReleasedAnswerJSONResponse: releasedOf(result)}, err
}

func (h *handlers) ReleaseNow(ctx context.Context, r rest.ReleaseNowRequestObject) (rest.ReleaseNowResponseObject, error) {
	result, err := h.service.ReleaseNow(ctx, caller(ctx), r.ID, value(r.Body).Reason)
	return rest.ReleaseNow200JSONResponse{ReleasedAnswerJSONResponse: releasedOf(result)}, err
}

func (h *handlers) KillMutation(ctx context.Context, r rest.KillMutationRequestObject) (rest.KillMutationResponseObject, error) {
	return rest.KillMutation204Response{}, h.service.KillMutation(ctx, caller(ctx), r.ID, r.Body.Table, r.Body.MutationID, r.Body.Reason)
}

func (h *handlers) DeclareGone(ctx context.Context, r rest.DeclareGoneRequestObject) (rest.DeclareGoneResponseObject, error) {
	return rest.DeclareGone204Response{}, h.service.DeclareGone(ctx, caller(ctx), r.Body.Replica, r.Body.Reason)
}

func (h *handlers) ListAudit(ctx context.Context, r rest.ListAuditRequestObject) (rest.ListAuditResponseObject, error) {
	before, err := strconv.ParseInt(cmp.Or(value(r.Params.Cursor), "0"), 10, 64)
	if err != nil {
		return nil, errCursor()
	}
	limit := cmp.Or(value(r.Params.Limit), usualPage)
	records, err := h.service.Audit(ctx, caller(ctx), access.AuditFilter{
		Person: value(r.Params.Person), Action: value(r.Params.Action), Outcome: value(r.Params.Outcome), Text: value(r.Params.Search), Before: before, Limit: limit + 1,
	})
	var next string
	if len(records) > limit {
		records, next = records[:limit], strconv.FormatInt(records[limit-1].ID, 10)
	}
	return rest.ListAudit200JSONResponse{NextCursor: next, Records: each(records, func(r access.AuditRecord) rest.AuditRecord {
		return rest.AuditRecord{
			ID: r.ID, At: r.At, Person: r.Person, Channel: r.Channel, Action: r.Action, Target: r.Target, Reason: r.Reason, Outcome: r.Outcome, Detail: r.Detail,
		}
	})}, err
}
