package recovery

import (
	"context"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

// untangle breaks every cycle of waits. One server at a time does, or two could
// each fail a different request of one cycle.
func (s *Supervisor) untangle(ctx context.Context) error {
	if possible, err := s.DB.Query.HasNestedWaiter(ctx); !possible {
		return err
	}
	return s.DB.Exclusively(ctx, "deadlocks", func() error {
		// A remedy that no longer applies changes nothing, and the next tick checks afresh.
		for range 100 {
			snap, err := s.DB.Snapshot(ctx, "")
			if err != nil {
				return err
			}
			leases := make(map[string]*lease.Lease)
			var nested []lockengine.Nested
			for _, l := range snap.Leases {
				if l.IsWaiter() && !l.IsAttempt && l.Parent() != "" {
					leases[l.ID], nested = l, append(nested, lockengine.Nested{Lease: l.ID, Claims: lockengine.Claims(l.Resources)})
				}
			}
			remedy := lockengine.Untangle(snap.Queues, nested)
			if remedy == nil {
				return nil
			}
			if err := s.apply(ctx, remedy, leases[remedy.Lease]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *Supervisor) apply(ctx context.Context, remedy *lockengine.Remedy, l *lease.Lease) error {
	if remedy.Move != nil {
		s.LogOf(l).Info("moving a nested request ahead to break a cycle of waits")
		return s.DB.Move(ctx, remedy.Line, *remedy.Move)
	}
	s.LogOf(l).Warn("deadlock", zap.Error(remedy.Failure))
	_, err := s.DB.Stop(ctx, l.ID, postgres.Ending{
		Outcome: lease.Refused, Error: remedy.Failure, If: (*lease.Lease).IsWaiter,
		Audit: &access.AuditRecord{Actor: access.System, Action: "deadlock", Target: l.ID, Outcome: string(lockengine.Deadlock), Detail: remedy.Failure.Message},
	})
	return err
}
