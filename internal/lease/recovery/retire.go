package recovery

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.temporal.io/api/serviceerror"

	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// How long a queue must be idle to be retired: if its table is gone, and otherwise.
const goneAfter, idleAfter = 10 * time.Minute, 7 * 24 * time.Hour

// Retire ends the workflows and deletes the rows of idle queues, so that names which are
// used once leave nothing behind. A request that races it is delayed by a resend at most.
func (s *Supervisor) Retire(ctx context.Context) error {
	idle, err := s.DB.Query.IdleQueues(ctx, idleAfter, goneAfter)
	if err != nil || len(idle) == 0 {
		return err
	}
	// An idle ClickHouse is left alone. Its tables then wait for the next use, or for the week.
	inUse := s.retiring.SinceLastCall(ctx, s.DB)
	for queues := range slices.Chunk(idle, 1000) {
		var gone []lockengine.Table
		if inUse {
			var tables []lockengine.Table
			for _, q := range queues {
				if t, err := lockengine.ParseCanonical(q.Key.Table()); err == nil {
					tables = append(tables, t)
				}
			}
			gone, err = s.Warehouse.Missing(ctx, tables)
		}
		for _, q := range queues {
			if t, _ := lockengine.ParseCanonical(q.Key.Table()); q.LongIdle || slices.Contains(gone, t) {
				if err := s.retire(ctx, q.Key); err != nil {
					return err
				}
			}
		}
	}
	return err
}

// retire ends the workflow first, so that a crash in between leaves a row to find again.
func (s *Supervisor) retire(ctx context.Context, key lockengine.QueueKey) error {
	err := s.Temporal.SignalWorkflow(ctx, contract.LockWorkflowID(key), "", contract.RetireSignal, nil)
	if _, absent := errors.AsType[*serviceerror.NotFound](err); err != nil && !absent {
		return err
	}
	return s.DB.Retire(ctx, key, goneAfter)
}
