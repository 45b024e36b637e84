// Package remote holds a lease over REST, for a process that has no access to PostgreSQL.
package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// Briefly is how long a service gets when little is lost by giving up: at
	// the start, when its address may simply be wrong, and on the way out.
	Briefly = 5 * time.Second
	// ShortWait covers an ordinary release. One that waits for a mutation
	// may take hours, and the server finishes it alone.
	ShortWait = 2 * time.Second
	// firstCallLimit bounds a call made before the server has told its timing.
	firstCallLimit = 30 * time.Second
)

// Lease is this process's side of one lease.
type Lease struct {
	// Lease is the server's last answer. It does not change after the grant.
	rest.Lease
	Client *rest.Client
	// Say prints one line of progress.
	Say func(format string, args ...any)

	// request sends the request, always under one idempotency key.
	request func(context.Context, *rest.Poll) (*rest.Lease, error)
	// Guard is set once it is held.
	Guard   *lease.Guard
	renewed atomic.Pointer[time.Time]
	// down is set from a call that failed for an outage until one gets through.
	down atomic.Bool
}

func (l *Lease) heartbeat() time.Duration  { return rest.Duration(l.Timing.HeartbeatSeconds) }
func (l *Lease) staleAfter() time.Duration { return rest.Duration(l.Timing.StaleAfterSeconds) }

// StaleAt is the earliest moment at which the server can call the holder stale.
func (l *Lease) StaleAt() time.Time { return l.renewed.Load().Add(l.staleAfter()) }

// Acquire returns nil once the lease is held, and its guard agrees.
func (l *Lease) Acquire(ctx context.Context, req rest.AcquireRequest) error {
	key := rand.Text()
	l.request = func(ctx context.Context, poll *rest.Poll) (*rest.Lease, error) {
		resp, err := l.Client.AcquireWithResponse(ctx, &rest.AcquireParams{IdempotencyKey: &key, Seen: new("none"), PollSeconds: poll}, req)
		if err != nil {
			return nil, err
		}
		return resp.JSON200, nil
	}
	began, said := time.Now(), ""
	for {
		// A waiter keeps its position through any outage, so only its own limit ends its patience.
		var giveUp time.Time
		if l.ID == "" {
			giveUp = began.Add(Briefly)
		} else if req.WaitSeconds != nil {
			giveUp = began.Add(rest.Duration(*req.WaitSeconds))
		}
		seen := l.ReasonTag
		sent, err := l.call(ctx, giveUp, l.poll)
		if err != nil {
			return err
		}
		switch l.State {
		case rest.LeaseStateWaiting:
			// "Starting" is worth saying only if a whole poll has not ended it.
			if r := l.Reason; r != nil && r.Message != said && (r.Code != lockengine.Starting || l.ReasonTag == seen) {
				said = l.Reason.Message
				l.Say("waiting: %s", said)
			}
		case rest.LeaseStateHeld:
			// An answer that lay unread while this process was frozen proves nothing: ask again.
			if l.Guard = lease.New(sent, l.staleAfter()); l.Guard.Err() != nil {
				continue
			}
			l.renewed.Store(&sent)
			if said != "" {
				l.Say("got the lock after %s", time.Since(began).Round(100*time.Millisecond))
			}
			return nil
		default:
			if l.Error != nil {
				return l.Error
			}
			return lockengine.Errorf(lockengine.LeaseLost, "the lease ended before the command could start")
		}
	}
}

// poll asks for the lease, or waits for it to change. Either renews it.
func (l *Lease) poll(ctx context.Context) error {
	if l.ID == "" {
		answer, err := l.request(ctx, nil)
		if err == nil {
			l.Lease = *answer
		}
		return err
	}
	resp, err := l.Client.AwaitLeaseWithResponse(ctx, l.ID, &rest.AwaitLeaseParams{Seen: new(cmp.Or(l.ReasonTag, "none"))})
	if err == nil {
		l.Lease = *resp.JSON200
	}
	return err
}

// Withdraw gives up the position in the queue, or a grant that came at the same moment.
func (l *Lease) Withdraw(ctx context.Context, why string) {
	if l.request == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, Briefly)
	defer cancel()
	if l.ID == "" {
		// The request may have arrived although its answer did not.
		answer, err := l.request(ctx, new(0.0))
		if err != nil {
			return
		}
		l.Lease = *answer
	}
	outcome := rest.ReleaseRequest{Outcome: rest.ReleaseRequestOutcomeCancelled, Error: why}
	if _, err := l.Client.ReleaseLeaseWithResponse(ctx, l.ID, &rest.ReleaseLeaseParams{}, outcome); IsOutage(err) {
		l.Say("could not leave the queue, so the request will expire by itself: %v", err)
	}
}

// KeepAlive renews until the guard stops, and stops it if the lease is lost.
// The function that it returns ends the renewals.
func (l *Lease) KeepAlive(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(l.Guard.Context(), cancel)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			if err := l.renewAndWatch(ctx); err != nil && ctx.Err() == nil {
				l.Guard.Stop(lost(err))
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// renewAndWatch takes one heartbeat. The watch hears of an abort at once. It
// renews too, but says so a heartbeat late, and relying on that would shorten
// the outage that a holder survives.
func (l *Lease) renewAndWatch(ctx context.Context) error {
	renew := func(ctx context.Context, watch *rest.Seconds) error {
		_, err := l.Client.RenewLeaseWithResponse(ctx, l.ID, &rest.RenewLeaseParams{WatchSeconds: watch})
		return err
	}
	sent, err := l.call(ctx, time.Time{}, func(ctx context.Context) error { return renew(ctx, nil) })
	if err != nil {
		return err
	}
	l.Guard.Renewed(sent)
	l.renewed.Store(&sent)
	ctx, cancel := context.WithTimeout(ctx, l.heartbeat())
	defer cancel()
	if err := renew(ctx, &l.Timing.HeartbeatSeconds); err != nil && !IsOutage(err) {
		return err
	}
	task.Sleep(ctx, l.retryPause()) // A server that is shutting down ends every watch at once.
	return nil
}

// Record stores a ClickHouse session with the lease.
func (l *Lease) Record(ctx context.Context, s lease.Session) error {
	return l.beforeStatement(ctx, func(ctx context.Context) error {
		_, err := l.Client.AddSessionWithResponse(ctx, l.ID, rest.Session{ID: s.ID, Node: s.Node, User: s.User})
		return err
	})
}

// RecordEffects stores what its holder is about to do.
func (l *Lease) RecordEffects(ctx context.Context, e lease.Effects) error {
	return l.beforeStatement(ctx, func(ctx context.Context) error {
		_, err := l.Client.AddEffectsWithResponse(ctx, l.ID, rest.Effects(e))
		return err
	})
}

// AskDeleted asks whether a lease that is nested with this one has deleted rows.
func (l *Lease) AskDeleted(ctx context.Context) (bool, error) {
	resp, err := l.Client.GetEffectsWithResponse(ctx, l.ID)
	if err != nil {
		return false, err
	}
	return resp.JSON200.Deleted, nil
}

// beforeStatement makes a call that a statement depends on. During an outage the statement waits.
func (l *Lease) beforeStatement(ctx context.Context, f func(context.Context) error) error {
	_, err := l.call(ctx, time.Time{}, f)
	if IsLoss(err) {
		l.Guard.Stop(err)
	}
	return err
}

// Release gives the lease back, and waits at most wait for the locks to pass on.
// It returns an error only if someone else turns out to have ended the lease: an
// abort kills statements, so the command may end before this process hears of it.
func (l *Lease) Release(ctx context.Context, outcome rest.ReleaseRequest, wait time.Duration) error {
	until, said := time.Now().Add(wait), ""
	// The first answer comes soon, so that a long wait is explained.
	for poll := ShortWait; ; poll = l.heartbeat() {
		var answer *rest.Released
		giveUp := time.Now().Add(max(Briefly, time.Until(l.StaleAt())))
		_, err := l.call(ctx, giveUp, func(ctx context.Context) error {
			params := &rest.ReleaseLeaseParams{PollSeconds: new(max(0, min(poll, time.Until(until))).Seconds())}
			resp, err := l.Client.ReleaseLeaseWithResponse(ctx, l.ID, params, outcome)
			if err == nil {
				answer = resp.JSON200
			}
			return err
		})
		switch {
		case IsLoss(err):
			return err
		case err != nil:
			if ctx.Err() != nil {
				l.releaseAtOnce(context.WithoutCancel(ctx), outcome)
			}
			l.Say("did not see the lease released, which the server will finish by itself: %v", err)
			return nil
		case answer.Outcome == rest.ReleasedOutcomeReleased:
			return l.verdict(ctx, outcome)
		}
		last := !time.Now().Before(until)
		if r := answer.Remaining; r != nil && r.Message != said && (last || wait > ShortWait) {
			said = r.Message
			l.Say("still releasing: %s", said)
		}
		if last {
			return l.verdict(ctx, outcome)
		}
	}
}

// releaseAtOnce is for a holder that may have been interrupted before its release was
// sent. The locks would then stay held until the lease turned stale, as they do if this fails.
func (l *Lease) releaseAtOnce(ctx context.Context, outcome rest.ReleaseRequest) {
	ctx, cancel := context.WithTimeout(ctx, Briefly)
	defer cancel()
	_, _ = l.Client.ReleaseLeaseWithResponse(ctx, l.ID, &rest.ReleaseLeaseParams{PollSeconds: new(0.0)}, outcome)
}

// verdict returns the error of a lease that did not end as its holder said.
func (l *Lease) verdict(ctx context.Context, said rest.ReleaseRequest) error {
	ctx, cancel := context.WithTimeout(ctx, Briefly)
	defer cancel()
	resp, err := l.Client.GetLeaseWithResponse(ctx, l.ID)
	if err != nil {
		l.Say("could not confirm that the lease was held to the end: %v", err)
		return nil
	}
	switch ended, cancelled := resp.JSON200, rest.ReleaseRequestOutcomeCancelled; {
	case ended.Error != nil && IsLoss(ended.Error):
		return ended.Error
	case ended.Outcome == string(cancelled) && said.Outcome != cancelled:
		return lost(errors.New("its job was cancelled"))
	}
	return nil
}

// call repeats f through an outage, until giveUp unless that is zero. It returns
// when the last try was sent.
func (l *Lease) call(ctx context.Context, giveUp time.Time, f func(context.Context) error) (sent time.Time, err error) {
	again := func(err error) bool {
		retry := IsOutage(err) && ctx.Err() == nil && (giveUp.IsZero() || time.Now().Before(giveUp))
		if retry && l.ID != "" && !l.down.Swap(true) {
			l.Say("%v; trying again", err)
		}
		return retry
	}
	err = task.Retry(ctx, l.retryPause(), again, func() error {
		limit := firstCallLimit
		if l.ID != "" {
			// Long enough for a poll, and short enough to try again before turning stale.
			limit = l.heartbeat() + l.staleAfter()/4
		}
		try, cancel := context.WithTimeoutCause(ctx, limit, lockengine.Errorf(lockengine.Unavailable, "the tablelock server did not answer within %s", limit))
		defer cancel()
		sent = time.Now()
		return f(try)
	})
	if err != nil && ctx.Err() != nil {
		return sent, context.Cause(ctx)
	}
	if !IsOutage(err) && l.down.Swap(false) {
		l.Say("the server is back")
	}
	return sent, err
}

func (l *Lease) retryPause() time.Duration {
	return min(max(l.heartbeat()/4, 100*time.Millisecond), time.Second)
}

// IsOutage reports whether err is anything but a tablelock server's considered
// refusal. While a server restarts, its proxy may answer with any status.
func IsOutage(err error) bool {
	problem, refused := errors.AsType[*rest.Problem](err)
	if !refused {
		return err != nil
	}
	return problem.Code == lockengine.Unavailable || problem.Code == lockengine.Internal || problem.Code == lockengine.RateLimited
}

// IsLoss reports whether err says that the lease has ended against its holder's will.
func IsLoss(err error) bool {
	return errors.Is(err, lockengine.Aborted) || errors.Is(err, lockengine.LeaseLost) ||
		errors.Is(err, lockengine.Expired) || errors.Is(err, lockengine.Interrupted)
}

// lost turns any refusal to renew, such as for a revoked token, into a loss.
func lost(err error) error {
	if IsLoss(err) {
		return err
	}
	return lockengine.Errorf(lockengine.LeaseLost, "the lease was lost: %v", err)
}
