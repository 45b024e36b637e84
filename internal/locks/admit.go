package locks

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

// maxInterruptions is how often a step's process may die before the step fails.
const maxInterruptions = 3

func isChange(k lockengine.Kind) bool { return k == lockengine.KindSchemaChange }

func isOptimize(k lockengine.Kind) bool { return k == lockengine.KindOptimize }

// mayWrite is generous, since it decides who waits for mutations.
func mayWrite(k lockengine.Kind) bool { return k != lockengine.KindRead }

// admit makes the last checks on a lease that has all its tables, and returns it
// held, blocked, waiting again or refused.
func (w *waiter) admit(ctx context.Context, l *store.Lease) (*store.Lease, error) {
	m := w.m
	earlier, err := m.store.EarlierAttempts(ctx, l)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(earlier, func(e *store.Lease) bool { return e.State != store.Ended }); i >= 0 {
		return m.store.Block(ctx, l, lockengine.Reason{Code: lockengine.Releasing, Lease: earlier[i].ID, Message: fmt.Sprintf(
			"%s: an earlier attempt of %s has not been fenced and gone quiet yet", l.Resources[0], l.Who)})
	}
	attempt, refusal := judgeRerun(l, earlier)
	if refusal != nil {
		return m.refuse(ctx, l, refusal)
	}

	if reason, err := w.heldUp(ctx, l); err != nil {
		return nil, err
	} else if reason != nil {
		return m.store.Block(ctx, l, *reason)
	}

	look := w.look(l)
	if look.links != nil {
		links, err := look.links(ctx)
		if err != nil {
			return m.store.Block(ctx, l, lockengine.Reason{Code: lockengine.Starting, Message: cannotFollow(err).Error()})
		}
		needed, err := follow(l.Request, l.Database, l.Resources, links)
		if err != nil {
			return m.refuse(ctx, l, lockengine.Errorf(lockengine.Invalid, "with its views: %v", err))
		}
		if !lockengine.Covered(l.Resources, needed) {
			return m.store.Requeue(ctx, l, needed)
		}
	}
	survey, err := look.mutations(ctx)
	if !l.IsAttempt {
		if reason := m.unownedMutation(ctx, l, survey, err); reason != nil {
			return m.store.Block(ctx, l, *reason)
		}
	}
	// Knowing what was already under way spares a holder from waiting for it, and
	// lets an abort tell it from the holder's own. Without that, all is waited for
	// and nothing killed.
	admission := store.Admission{Attempt: attempt, Sessions: w.spare.Offer()}
	if written := l.Tables(mayWrite); err == nil && m.BlindSpot(ctx, written, survey) == nil {
		admission.Prior = &store.Work{Mutations: keysOf(on(written, survey.Mutations))}
	}
	return m.store.Admit(ctx, l, admission)
}

func (m *Manager) refuse(ctx context.Context, l *store.Lease, why *lockengine.Error) (*store.Lease, error) {
	stopped, err := m.store.Stop(ctx, l.ID, store.Ending{Outcome: store.Refused, Error: why, If: (*store.Lease).IsWaiter})
	return stopped.Lease, err
}

// judgeRerun returns the number of l's attempt, or why its step may not run again.
func judgeRerun(l *store.Lease, earlier []*store.Lease) (attempt int, refusal *lockengine.Error) {
	held, died := make(map[int]bool), make(map[int]bool)
	for _, e := range earlier {
		if e.GrantedAt != nil {
			held[e.Run.ActivityAttempt] = true
		}
		if e.Outcome.IsInterruption() {
			died[e.Run.ActivityAttempt] = true
		}
	}
	switch {
	case len(died) >= maxInterruptions:
		refusal = lockengine.Errorf(lockengine.Interrupted,
			"%s was interrupted: the process running it died three times, so it will not run again. Rows that it wrote stay in %s", l.Who, l.Resources[0])
	case len(held) > 0 && l.Request.NoRerun:
		refusal = lockengine.Errorf(lockengine.Interrupted,
			"%s was interrupted, and has opted out of running again. It may be partly applied: check %s first", l.Who, l.Resources[0])
	}
	return len(held) + 1, refusal
}

// unownedMutation says why a schema change that has its tables must wait on.
// Nobody else holds them, so any mutation there has no holder, or belongs to an
// ancestor that is itself waiting for it.
func (m *Manager) unownedMutation(ctx context.Context, l *store.Lease, survey clickhouse.Survey, err error) *lockengine.Reason {
	changed := l.Tables(isChange)
	if len(changed) == 0 {
		return nil
	}
	if err == nil {
		err = m.BlindSpot(ctx, changed, survey)
	}
	if err != nil {
		return &lockengine.Reason{Code: lockengine.Starting, Message: fmt.Sprintf("%s: cannot check for unfinished mutations: %v", changed[0], err)}
	}
	mutations := on(changed, survey.Mutations)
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

// BlindSpot says what a survey could not see of the tables, or nil.
func (m *Manager) BlindSpot(ctx context.Context, tables []lockengine.Table, survey clickhouse.Survey) error {
	if spots := withoutGone(survey, m.knownReplicas(ctx)).BlindSpots(tables); len(spots) > 0 {
		return errors.New(spots[0].Message)
	}
	return nil
}

// tableWork is a mutation or a merge.
type tableWork interface {
	Table() lockengine.Table
	Key() string
}

func on[W tableWork](tables []lockengine.Table, work []W) []W {
	return filter(work, func(w W) bool { return slices.Contains(tables, w.Table()) })
}

func keysOf[W tableWork](work []W) []string {
	var keys []string
	for _, w := range work {
		keys = append(keys, w.Key())
	}
	slices.Sort(keys)
	return keys
}

func filter[T any](all []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
