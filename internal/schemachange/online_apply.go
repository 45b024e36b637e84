package schemachange

import (
	"context"
	"errors"
	"strings"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange/online"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

var errReplaced = lockengine.Errorf(lockengine.Cancelled, "another attempt has taken the change up")

// applyOnline makes one attempt at a rebuild or backfill. Unlike other changes, these go on
// after an attempt has died. An error makes Temporal start the next.
func (s *Service) applyOnline(ctx context.Context, r *record) error {
	own, err := s.locks.Get(ctx, r.queueLease)
	if errors.Is(err, lockengine.NotFound) && r.Status == change.Running {
		own, err = &lease.Lease{ID: r.queueLease, Outcome: lease.Lost}, nil
	}
	if err != nil || r.Status == change.Queued && own.State != lease.Held {
		return err
	}
	attempt := uuid.NewString()
	if r, err = s.edit(ctx, r.ID, func(r *record) {
		if r.expire(); r.Status == change.Queued && r.queueLease == own.ID {
			r.Status, r.StartedAt, r.online.Phase = change.Running, r.now, change.Preparing
		}
		if r.Status == change.Running && r.queueLease == own.ID {
			if r.attemptLease = attempt; own.Outcome != "" {
				r.online.Lose(own)
			}
		}
	}); err != nil || r.attemptLease != attempt {
		return err
	}
	a := &online.Attempt{
		Locks: s.locks, Lease: own, PieceRows: int64(s.config.Changes.PieceRows), State: *r.online,
		Plan: func(ctx context.Context) (*online.Plan, error) { return s.planAgain(ctx, r) },
		Edit: func(ctx context.Context, edit func(*online.State)) (online.State, error) {
			return s.editOnline(ctx, r, edit)
		},
	}
	if err = s.fenceEarlier(ctx, r); err == nil {
		err = s.locks.Hold(ctx, r.onlineRequest(own), nil, a.Run)
	}
	if err == nil {
		return s.persist(ctx, r.ID, func(now *record) {
			if now.attemptLease == attempt {
				now.concludeOnline()
			}
		})
	}
	cause := queued.Cause(err, lockengine.Unavailable)
	if _, err := s.editOnline(ctx, r, func(state *online.State) {
		state.Reason, state.RowsPerSecond, state.SecondsLeft = &lockengine.Reason{Code: lockengine.Starting, Message: "it will go on when it can: " + cause.Message}, 0, 0
		if cause.Code == lockengine.Aborted {
			state.StopFor(cause)
		}
	}); errors.Is(err, errReplaced) {
		return nil
	}
	// Temporal waits longer after each error. That is for an outage, and not for an attempt that got further.
	if a.Phase != r.online.Phase || a.Done.Pieces != r.online.Done.Pieces {
		return nil
	}
	return lockengine.Errorf(lockengine.Unavailable, "%s", cause.Message)
}

// onlineRequest is for work under the change's lease, or for cleaning up when that has ended.
func (r *record) onlineRequest(own *lease.Lease) holder.Request {
	req := holder.Request{ID: r.attemptLease, Who: r.who(), JobID: r.ID, Parent: own.ID, Attempt: true}
	if own.Outcome != "" {
		table, _ := lockengine.ParseCanonical(r.Table) // It was stored in that spelling.
		req.Request, req.Parent, req.Attempt = online.CleanUpRequest(r.ID, table), "", false
	}
	return req
}

// fenceEarlier ends every other attempt, and waits until ClickHouse has nothing left of it.
func (s *Service) fenceEarlier(ctx context.Context, r *record) error {
	earlier, err := s.locks.DB.Query.AttemptsOfChange(ctx, r.queueLease)
	if err == nil {
		err = queued.Cancel(ctx, s.locks, earlier...)
	}
	for _, id := range earlier {
		for ended := false; err == nil && !ended; {
			moment, stop := context.WithTimeout(ctx, brief)
			var l *lease.Lease
			l, err = s.locks.AwaitEnd(moment, id)
			if stop(); err != nil {
				break
			}
			if ended, err = l.State == lease.Ended, ctx.Err(); !ended && len(l.Waits) > 0 {
				_, err = s.editOnline(ctx, r, func(state *online.State) {
					state.Reason = &lockengine.Reason{Code: lockengine.Releasing, Lease: id, Message: "an earlier attempt has not gone quiet yet: " + l.Waits[0].Message}
				})
			}
		}
	}
	return err
}

// editOnline edits the state for the attempt that r names, if that is still the latest.
func (s *Service) editOnline(ctx context.Context, r *record, edit func(*online.State)) (state online.State, _ error) {
	replaced := false
	err := s.persist(ctx, r.ID, func(now *record) {
		if replaced = now.attemptLease != r.attemptLease || now.Status != change.Running; !replaced {
			edit(now.online)
			state = *now.online
		}
	})
	if err == nil && replaced {
		err = errReplaced
	}
	return state, err
}

// planAgain plans with the submitter's rights as they are now.
func (s *Service) planAgain(ctx context.Context, r *record) (*online.Plan, error) {
	w, err := s.workOf(ctx, r.ID)
	if err == nil {
		err = s.reauthorize(ctx, r)
	}
	if err != nil {
		return nil, err
	}
	if w.Online == nil {
		return nil, errReplaced
	}
	p, err := auth.New(s.locks.DB).Lookup(ctx, r.Person, access.API)
	if err != nil {
		return nil, err
	}
	return s.planOnline(ctx, p, r.ID, *w.Online)
}

func (r *record) concludeOnline() {
	state := r.online
	if r.Rows = state.Done.Rows; state.Applied {
		r.applied, state.Cancelling = len(r.Statements), false
		r.end(change.Applied, nil)
		return
	}
	status, cause := change.Failed, *state.Stop
	if state.Cancelling {
		status = change.Cancelled
	}
	if r.Rows, state.Cancelling = 0, false; len(state.Notes) > 0 {
		cause.Message, state.Notes = strings.TrimRight(cause.Message, ". ")+". "+strings.TrimSuffix(strings.Join(state.Notes, " "), "."), nil
	}
	r.end(status, &cause)
}
