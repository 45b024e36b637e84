package holder

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/release"
	"github.com/tablelock/tablelock/lockengine"
)

// heldUp says why a lease that has its tables would not yet see all earlier work on them, or returns nil.
func (w *waiter) heldUp(ctx context.Context, l *lease.Lease) (*lockengine.Reason, error) {
	if l.IsAttempt {
		return w.c.earlierStep(ctx, l)
	}
	return w.replicaBehind(ctx, l)
}

// precedes reports whether an attempt may depend on a relative that has ended.
func precedes(relative, attempt *lease.Lease) bool {
	if !relative.IsAttempt {
		// A nested request beside one of its ancestors is on another branch of the workflow.
		tables := attempt.Tables(lease.AnyKind)
		return relative.Parent() == attempt.Parent() &&
			slices.ContainsFunc(relative.Tables(lease.MayWrite), func(t lockengine.Table) bool { return slices.Contains(tables, t) })
	}
	if relative.Run == nil || attempt.Run == nil || relative.Run.RunID != attempt.Run.RunID || attempt.Run.Order.Number == 0 {
		return true
	}
	return relative.Run.Order.Number < attempt.Run.Order.Parallel
}

// replicaBehind waits for a replica that was declared gone and works again. Locks
// passed on without it, so it can lack what their holders wrote.
func (w *waiter) replicaBehind(ctx context.Context, l *lease.Lease) (*lockengine.Reason, error) {
	c := w.c
	if c.Settings().Cluster == "" {
		return nil, nil
	}
	replicas, err := c.DB.Replicas(ctx)
	if err != nil || len(replicas.Gone) == 0 && replicas.ReturnedAt.IsZero() {
		return nil, err
	}
	tables := l.Tables(lease.AnyKind)
	if w.catchingUp == nil {
		w.catchingUp = release.Track(c.Warehouse, l.ID, tables, false)
	}
	found, err := c.Warehouse.Replication(ctx, tables)
	var causes []string
	if err != nil {
		causes = append(causes, "it cannot be checked: "+err.Error())
	} else {
		for _, b := range w.catchingUp.Advance(c.Tasks, found.Without(replicas.Gone)) {
			causes = append(causes, b.Message)
		}
	}
	if len(causes) == 0 {
		return nil, nil
	}
	return &lockengine.Reason{Code: lockengine.Starting, Message: fmt.Sprintf(
		"%s: a replica that was declared gone may be behind: %s", l.Resources[0], strings.Join(causes, "; "))}, nil
}

// earlierStep finds a step under the same lease that has ended, but whose work in
// ClickHouse has not. Their lease keeps others out, but not them from each other.
func (c *Client) earlierStep(ctx context.Context, l *lease.Lease) (*lockengine.Reason, error) {
	relatives, err := c.DB.UnfinishedRelatives(ctx, l)
	i := slices.IndexFunc(relatives, func(other *lease.Lease) bool { return precedes(other, l) })
	if i < 0 {
		return nil, err
	}
	earlier := relatives[i]
	message := fmt.Sprintf("%s: %s has ended, but its work in ClickHouse has not", l.Resources[0], earlier.Who)
	if len(earlier.Waits) > 0 {
		message += ": " + earlier.Waits[0].Message
	}
	return &lockengine.Reason{Code: lockengine.Releasing, Lease: earlier.ID, Message: message}, nil
}
