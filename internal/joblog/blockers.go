package joblog

import (
	"context"
	"slices"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/waits"
	"github.com/tablelock/tablelock/internal/load"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
)

// readLeases fills in the job's requests, oldest first.
func (s *Log) readLeases(ctx context.Context, e *entry) (err error) {
	switch {
	case e.leases != nil:
	case e.ranAtOnce:
		e.leases, err = s.locks.DB.GetAll(ctx, []string{e.lease})
	default:
		e.leases, err = load.Steps(ctx, s.locks.DB, e.ID, e.childRun)
	}
	e.leases = slices.DeleteFunc(e.leases, func(l *lease.Lease) bool { return l.IsAttempt })
	return err
}

// addBlockers says whom the jobs, and such steps as they have, waited for.
func (s *Log) addBlockers(ctx context.Context, p access.Principal, entries ...*entry) error {
	var all []*lease.Lease
	for _, e := range entries {
		if err := s.readLeases(ctx, e); err != nil {
			return err
		}
		all = append(all, e.leases...)
	}
	causes, err := waits.CausesOf(ctx, s.locks.DB, all)
	visible := func(queue lockengine.QueueKey) bool {
		return p.Can(access.LocksView) || queue.Table() != "" && s.mayEdit(p, queue.Table()) == nil
	}
	for _, e := range entries {
		e.Blockers = causes.Blockers(visible, e.leases...)
		for i := range e.Steps {
			e.Steps[i].Blockers = causes.Blockers(visible, e.leases[i])
		}
	}
	return err
}
