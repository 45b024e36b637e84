package holder

import (
	"context"
	"fmt"
	"slices"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

// startChecks waits for what a lease must know of ClickHouse before it starts.
type startChecks struct {
	// links is nil for a lease that follows no views.
	links     func(context.Context) (inspect.Links, error)
	mutations func(context.Context) (inspect.Findings, error)
}

// beginChecks does not look for mutations if the lease's tables have just been seen without any.
func (c *Client) beginChecks(l *lease.Lease, unmutated bool) startChecks {
	checks := startChecks{mutations: func(context.Context) (inspect.Findings, error) { return inspect.Findings{}, nil }}
	if !unmutated {
		checks.mutations = c.Mutations.Start(l.Tables(lease.MayMutate))
	}
	if followed := followedTables(l.Request, l.Resources); len(followed) > 0 && !l.IsAttempt {
		checks.links = c.Links.Start(followed)
	}
	return checks
}

// start makes the last checks on a lease that has all its tables, and returns it
// held, blocked, waiting again or refused.
func (w *waiter) start(ctx context.Context, l *lease.Lease) (*lease.Lease, error) {
	c, early := w.c, w.early.claim(l)
	earlier, err := c.DB.EarlierAttempts(ctx, l)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(earlier, func(e *lease.Lease) bool { return e.State != lease.Ended }); i >= 0 {
		return c.DB.Block(ctx, l, lockengine.Reason{Code: lockengine.Releasing, Lease: earlier[i].ID, Message: fmt.Sprintf(
			"%s: an earlier attempt of %s has not been fenced and gone quiet yet", l.Resources[0], l.Who)})
	}
	attempt, refusal := lease.JudgeRerun(l, earlier)
	if refusal != nil {
		return c.refuse(ctx, l, refusal)
	}

	if reason, err := w.heldUp(ctx, l); err != nil {
		return nil, err
	} else if reason != nil {
		return c.DB.Block(ctx, l, *reason)
	}

	start := postgres.Start{Attempt: attempt}
	var checks startChecks
	// An earlier attempt, or a replica that was behind, may have finished only after the head start began.
	if early && len(earlier) == 0 && w.catchingUp == nil {
		checks, start.Sessions = w.early.checks, w.early.awaitSessions(ctx)
	} else {
		checks = c.beginChecks(l, false)
	}
	if checks.links != nil {
		links, err := checks.links(ctx)
		if err != nil {
			return c.DB.Block(ctx, l, lockengine.Reason{Code: lockengine.Starting, Message: cannotFollow(err).Error()})
		}
		needed, err := follow(l.Request, l.Database, l.Resources, links)
		if err != nil {
			return c.refuse(ctx, l, lockengine.Errorf(lockengine.Invalid, "with its views: %v", err))
		}
		if !lockengine.Covered(l.Resources, needed) {
			return c.DB.Requeue(ctx, l, needed)
		}
	}
	found, err := checks.mutations(ctx)
	if !l.IsAttempt {
		if reason := c.unownedMutation(ctx, l, found, err); reason != nil {
			return c.DB.Block(ctx, l, *reason)
		}
	}
	// Knowing what was already under way spares a holder from waiting for it, and
	// lets an abort tell it from the holder's own. Without that, all is waited for
	// and nothing killed.
	if written := l.Tables(lease.MayMutate); err == nil && c.BlindSpot(ctx, written, found) == nil {
		start.AtStart = &lease.Work{Mutations: inspect.KeysOf(inspect.OnTables(written, found.Mutations))}
	}
	return c.DB.MarkHeld(ctx, l, start)
}

func (c *Client) refuse(ctx context.Context, l *lease.Lease, why *lockengine.Error) (*lease.Lease, error) {
	stopped, err := c.DB.Stop(ctx, l.ID, postgres.Ending{Outcome: lease.Refused, Error: why, If: (*lease.Lease).IsWaiter})
	return stopped.Lease, err
}

// unownedMutation says why a schema change that has its tables must wait on.
// Nobody else holds them, so any mutation there has no holder, or belongs to an
// ancestor that is itself waiting for it.
func (c *Client) unownedMutation(ctx context.Context, l *lease.Lease, found inspect.Findings, err error) *lockengine.Reason {
	changed := l.Tables(lease.IsChange)
	if len(changed) == 0 {
		return nil
	}
	if err == nil {
		err = c.BlindSpot(ctx, changed, found)
	}
	if err != nil {
		return &lockengine.Reason{Code: lockengine.Starting, Message: fmt.Sprintf("%s: cannot check for unfinished mutations: %v", changed[0], err)}
	}
	mutations := inspect.OnTables(changed, found.Mutations)
	if len(mutations) == 0 {
		return nil
	}
	first := mutations[0]
	message := fmt.Sprintf("%s: the mutation %s (%s), which no holder started, is unfinished", first.Table(), first.ID, first.Command)
	if first.Failure != "" {
		message += " and failing"
	}
	return &lockengine.Reason{Code: lockengine.UnownedMutation, Message: message}
}
