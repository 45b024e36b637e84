package online

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// errLater gives up the exclusive lock, or the wait for it, until things are better.
var errLater = errors.New("the swap must wait")

// exclusively runs work with inserts paused. While it waits for that, it calls meanwhile each second.
// Inserts go on afterwards, unless work is left half done.
func (a *Attempt) exclusively(ctx context.Context, step string, meanwhile func() error, work func(context.Context, *node) error) (err error) {
	defer func() { err = cmp.Or(err, a.resumeInserts(ctx)) }()
	l := a.Layout
	request := lockengine.SchemaChange(l.Source.String())
	if l.View != nil {
		request = request.And(lockengine.SchemaChange(l.View.Name.String()))
	}
	if l.View != nil && l.View.Target != (lockengine.Table{}) {
		request = request.And(lockengine.SchemaChange(l.View.Target.String()))
	}
	// Only an exchange changes what a reader is reading.
	request.BesideReads = l.View != nil || a.Phase == change.Starting
	for held := false; !held; {
		if err := a.step(ctx, func(s *State) { s.Exclusive = cmp.Or(s.Exclusive, uuid.NewString()) }); err != nil {
			return err
		}
		if _, err := a.Locks.Request(ctx, holder.Request{
			ID: a.Exclusive, Request: request.WithoutViews().Named(step), Parent: a.Lease.ID, Who: a.Lease.Who, JobID: a.Lease.JobID, Run: a.Lease.Run, ByRun: true,
		}); err != nil {
			return err
		}
		if held, err = a.awaitExclusive(ctx, meanwhile); err != nil {
			return err
		}
	}
	who := a.Lease.Who
	who.Step = step
	return a.Locks.Hold(ctx, holder.Request{Parent: a.Exclusive, Attempt: true, Who: who, JobID: a.Lease.JobID}, nil, func(ctx context.Context, h *holder.Holding) error {
		// If no later attempt has begun by now, it will find this lease and fence it.
		if err := a.step(ctx, func(s *State) { s.Reason = nil }); err != nil {
			return err
		}
		n, err := connect(ctx, h, a.Node)
		if err != nil {
			return err
		}
		return work(ctx, n)
	})
}

// awaitExclusive reports false if the request gave way to break a deadlock, and must be made again.
func (a *Attempt) awaitExclusive(ctx context.Context, meanwhile func() error) (held bool, _ error) {
	type answer struct {
		lease *lease.Lease
		err   error
	}
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	var reason atomic.Pointer[lockengine.Reason]
	answered, id := make(chan answer, 1), a.Exclusive
	go func() {
		l, err := a.Locks.Await(waiting, id, func(r lockengine.Reason) { reason.Store(&r) })
		answered <- answer{l, err}
	}()
	for {
		select {
		case got := <-answered:
			switch {
			case got.lease == nil || got.lease.Outcome == "":
				return got.err == nil, got.err
			case a.Phase == change.Swapping || got.lease.Outcome == lease.Aborted:
				return false, lost(got.lease)
			}
			// Nothing depends on it yet: the start begins anew under another lease.
			why := waitingFor("%v", got.lease.Err())
			return false, cmp.Or(a.save(ctx, func(s *State) { s.Exclusive, s.Reason = "", why }), a.idle(ctx))
		case <-time.After(pollEvery):
		}
		err := a.step(ctx, func(s *State) { s.Reason = reason.Load() })
		if err == nil && meanwhile != nil {
			err = meanwhile()
		}
		if err != nil {
			return false, err
		}
	}
}

// lost says why a change ends whose lease has.
func lost(l *lease.Lease) *lockengine.Error {
	cause := queued.Cause(l.Err(), lockengine.LeaseLost)
	if cause.Code != lockengine.Aborted {
		cause.Code = lockengine.Interrupted
	}
	return cause
}

// Lose stops a change whose own lease has ended.
func (s *State) Lose(l *lease.Lease) { s.StopFor(lost(l)) }

// resumeInserts ends the exclusive lease, unless a swap is half done. A start that is half done begins anew.
func (a *Attempt) resumeInserts(ctx context.Context) error {
	if a.Exclusive == "" || a.Phase == change.Swapping {
		return nil
	}
	// Storing comes first: the row knows best whether the swap has begun, and whose turn it is.
	id := a.Exclusive
	if err := a.save(ctx, func(*State) {}); err != nil || a.Phase == change.Swapping {
		return err
	}
	if err := queued.Release(ctx, a.Locks, id, nil); err != nil {
		return err
	}
	return a.save(ctx, func(s *State) { s.Exclusive = "" })
}
