package online

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// Attempt is one process's turn at a rebuild or backfill. All earlier attempts must have been fenced, and be quiet.
type Attempt struct {
	Locks *holder.Client
	// Lease is the change's own.
	Lease *lease.Lease
	// PieceRows limits a piece.
	PieceRows int64
	// Plan plans the change as things are now.
	Plan func(context.Context) (*Plan, error)
	// Edit changes the stored state and returns it. It fails once another attempt has begun.
	Edit func(context.Context, func(*State)) (State, error)

	// State is as last stored.
	State
	stagingIsEmpty bool
}

// errStopped unwinds an attempt whose state has a Stop.
var errStopped = errors.New("the change is to stop")

// pollEvery is how soon an attempt that waits notices a pause, a swap or a cancellation.
const pollEvery = time.Second

// Run goes on from the state until the change has been applied or stopped, and has cleaned up.
// An error means that another attempt must continue. h holds no table if the change has lost its lease.
func (a *Attempt) Run(ctx context.Context, h *holder.Holding) error {
	if a.Stop == nil && a.Phase != change.CleaningUp {
		err := a.advance(ctx, h)
		if err != nil && (passes(err) || ctx.Err() != nil) {
			return err
		}
		if err != nil && !errors.Is(err, errStopped) {
			if err := a.save(ctx, func(s *State) { s.StopFor(queued.Cause(err, lockengine.Failed)) }); err != nil {
				return err
			}
		}
	}
	return a.cleanUp(ctx, h)
}

// StopFor ends the change for that cause, unless it has one.
func (s *State) StopFor(cause *lockengine.Error) {
	if s.Stop == nil {
		s.Stop, s.Cancelling = cause, cause.Code == lockengine.Cancelled || cause.Code == lockengine.Aborted
	}
}

// CleanUpRequest is for an attempt that needs no table, but must be fenced like any other.
func CleanUpRequest(changeID string, table lockengine.Table) lockengine.Request {
	l := layout{Key: keyOf(changeID), Source: table}
	return lockengine.Fact(l.working(staging).String()).WithoutViews()
}

func (a *Attempt) advance(ctx context.Context, h *holder.Holding) error {
	if a.Phase == change.Preparing {
		a.Node = ""
	}
	n, err := connect(ctx, h, a.Node)
	if err == nil {
		err = a.resumeInserts(ctx)
	}
	if err == nil && a.Phase == change.Preparing {
		err = a.prepare(ctx, n)
	}
	if err == nil && a.Phase == change.Starting {
		err = a.exclusively(ctx, "start", nil, a.start)
	}
	if err == nil && a.Moving != nil {
		err = a.finishMove(ctx, n)
	}
	if err == nil && a.Phase == change.Copying {
		err = a.copySnapshot(ctx, n)
	}
	for err == nil && a.Phase != change.CleaningUp {
		if err = a.approachSwap(ctx, n); errors.Is(err, errLater) {
			err = a.idle(ctx)
		}
	}
	return err
}

// save stores an edit. It leaves the state as it was if that fails.
func (a *Attempt) save(ctx context.Context, edit func(*State)) error {
	state, err := a.Edit(ctx, edit)
	if err == nil {
		a.State = state
	}
	return err
}

// step is save for progress. It also ends an attempt that is to stop.
func (a *Attempt) step(ctx context.Context, edit func(*State)) error {
	if err := a.save(ctx, edit); err != nil || a.Stop == nil || a.Phase == change.CleaningUp {
		return err
	}
	return errStopped
}

func (a *Attempt) enter(ctx context.Context, phase change.Phase) error {
	return a.step(ctx, func(s *State) { s.Phase, s.Reason = phase, nil })
}

// idle lets a moment pass, and reads the state again.
func (a *Attempt) idle(ctx context.Context) error {
	if !task.Sleep(ctx, pollEvery) {
		return context.Cause(ctx)
	}
	return a.step(ctx, func(s *State) { s.RowsPerSecond, s.SecondsLeft = 0, 0 })
}

// explain shows what the change waits for, or nothing.
func (a *Attempt) explain(ctx context.Context, reason *lockengine.Reason) error {
	if reflect.DeepEqual(reason, a.Reason) {
		return nil
	}
	return a.save(ctx, func(s *State) { s.Reason = reason })
}

func waitingFor(format string, args ...any) *lockengine.Reason {
	return &lockengine.Reason{Code: lockengine.Starting, Message: fmt.Sprintf(format, args...)}
}

// awaitReplicas waits until every replica has run the attempt's DDL, and has the tables' rows.
// It calls slow, if not nil, for each second of that, and gives up with its error.
func (a *Attempt) awaitReplicas(ctx context.Context, n *node, slow func() error, tables ...lockengine.Table) error {
	if a.Layout.Replicas == 1 {
		return nil
	}
	replication, told := a.Locks.Replicating(n.Holding, append(tables, a.Layout.working(staging))), time.Now()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		lacking, _, err := replication.Check(ctx)
		if lacking == "" {
			return errors.Join(err, a.explain(ctx, nil))
		}
		if time.Since(told) > pollEvery {
			if told, err = time.Now(), a.explain(ctx, waitingFor("waiting for the replicas: %s", lacking)); err == nil && slow != nil {
				err = slow()
			}
		}
		if err != nil {
			return err
		}
		if !task.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

// unlessStopped is the slow of a wait that a cancellation may end.
func (a *Attempt) unlessStopped(ctx context.Context) func() error {
	return func() error { return a.step(ctx, func(*State) {}) }
}
