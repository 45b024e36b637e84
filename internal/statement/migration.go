package statement

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/lockengine"
)

// Refusal says that err, which is about this statement, refuses its whole file.
func (p Piece) Refusal(err error) error {
	if refusal, ok := errors.AsType[*lockengine.Error](err); ok {
		refusal.Message = fmt.Sprintf("line %d: %s. Nothing was changed", p.Line, strings.TrimRight(refusal.Message, ". "))
	}
	return err
}

// ClassifyAll returns one plan, without a label, for statements that run in order under the same locks.
func (c Classifier) ClassifyAll(ctx context.Context, pieces []Piece) (Plan, error) {
	whole := Plan{Class: Queueable, Request: lockengine.Request{NoViews: true}}
	var fed []lockengine.Table
	for _, piece := range pieces {
		plan, err := c.Classify(ctx, piece.SQL)
		if err != nil {
			return Plan{}, piece.Refusal(err)
		}
		var mutates []lockengine.Table
		if plan.Request.NoViews {
			mutates = plan.Writes
		}
		// A later statement may insert through a view that does not exist yet, and so cannot be followed.
		if slices.ContainsFunc(plan.Request.Locks, func(l lockengine.Lock) bool { return l.Kind == lockengine.KindFact }) {
			for _, t := range fed {
				plan.Request = plan.Request.And(lockengine.Fact(t.String()))
			}
			fed = nil
		}
		fed = append(fed, plan.Feeds...)
		whole.Writes, whole.Reads, whole.Mutates = append(whole.Writes, plan.Writes...), append(whole.Reads, plan.Reads...), append(whole.Mutates, mutates)
		whole.Request.Locks, whole.Grant = append(whole.Request.Locks, plan.Request.Locks...), whole.Grant || plan.Grant
		whole.Request.NoViews = whole.Request.NoViews && plan.Request.NoViews
		if plan.Class != Queueable {
			whole.Class = NotQueueable
		}
	}
	whole.Writes, whole.Request.Locks = distinct(whole.Writes, nil), distinct(whole.Request.Locks, nil)
	if whole.Reads = distinct(whole.Reads, whole.Writes); len(whole.Writes) > 1 {
		whole.Class = NotQueueable
	}
	return whole, nil
}
