package schemachange

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/google/uuid"
	"go.temporal.io/sdk/activity"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/internal/temporal/plugin"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// applier is the part of the service that also runs in users' workers.
type applier struct {
	locks *holder.Client
	// authorize checks a person's rights to a change.
	authorize func(context.Context, access.Principal, *record) error
}

// progress is what an attempt has done.
type progress struct {
	// statements counts those that every replica has. sent is the next, once ClickHouse has accepted it.
	statements int
	sent       string
	rows       int64
	// mutations are those of sent that are not known to have finished.
	mutations []inspect.Mutation

	// stopping is closed when the process begins to stop.
	stopping <-chan struct{}
	// impatient is set where a caller waits, or the process is not a server.
	impatient bool
}

func (p *progress) leaving() bool {
	select {
	case <-p.stopping:
		return true
	default:
		return false
	}
}

// workFunc does a change's work under its lease.
type workFunc func(ctx context.Context, h *holder.Holding, done *progress) error

// apply is the activity that sends SQL or stores a source.
func (s *Service) apply(ctx context.Context, id string) error {
	r, err := s.get(ctx, id)
	if err != nil && !errors.Is(err, lockengine.NotFound) {
		return err
	}
	if err == nil && (r.handedOver || r.Kind.IsOnline()) {
		defer plugin.Heartbeat(ctx)()
		detached, stop := queued.Detach(ctx)
		defer stop()
		if r.Kind.IsOnline() {
			return s.applyOnline(detached, r)
		}
		return s.resume(detached, r, activity.GetWorkerStopChannel(ctx))
	}
	return s.activity(ctx, id, func(r *record, w change.Work) workFunc {
		return func(ctx context.Context, h *holder.Holding, done *progress) error {
			if w.Source != nil {
				return s.storeSource(ctx, w.Source)
			}
			return s.send(ctx, h, r, w, done)
		}
	})
}

// activity makes one attempt at a change, unless it has started or ended.
func (a *applier) activity(ctx context.Context, id string, jobFor func(*record, change.Work) workFunc) error {
	defer plugin.Heartbeat(ctx)()
	ctx, stop := queued.Detach(ctx)
	defer stop()
	var earlier string
	attempt := uuid.NewString()
	r, err := a.edit(ctx, id, func(r *record) {
		if r.expire(); r.pending() {
			earlier, r.attemptLease = r.attemptLease, attempt
		}
	})
	if errors.Is(err, lockengine.NotFound) || err == nil && r.attemptLease != attempt {
		return nil
	}
	if err != nil {
		return err
	}
	// Temporal repeats an activity whose result it lost. The change may have been queued since, and not have its lock yet.
	if r.Status == change.Queued {
		waiting, err := a.locks.Get(ctx, r.queueLease)
		if errors.Is(err, lockengine.NotFound) || err == nil && waiting.State != lease.Held {
			return nil
		}
		if err != nil {
			return err
		}
	}
	// An earlier attempt has sent nothing, and now cannot. Its lease would only be in the way.
	if err := queued.Cancel(ctx, a.locks, earlier); err != nil {
		return err
	}
	w, err := a.workOf(ctx, id)
	if err != nil {
		return err
	}
	return a.attempt(ctx, r, jobFor(r, w))
}

func (r *record) who() lockengine.Who {
	who := lockengine.Who{Class: lockengine.ClassChange, Job: r.job(), Label: r.Label, Person: r.Person, Maintenance: r.maintenance}
	if r.optimizes() {
		who.Class = lockengine.ClassOptimize
	}
	if who.Job != "" {
		who.Step = r.Label
	}
	return who
}

// attemptRequest is the request of the attempt that the row names.
func (r *record) attemptRequest(timing config.Timing) holder.Request {
	req := holder.Request{ID: r.attemptLease, Who: r.who(), JobID: r.job()}
	switch {
	case r.Status == change.Queued:
		req.Parent, req.Attempt = r.queueLease, true
	case r.Class == change.TryOnce:
		req.Request = r.request.TryOnce()
	case r.Deadline.IsZero():
		req.Request = r.request.Within(timing.ChangeWait)
	default:
		req.Request = r.request.Within(max(min(timing.ChangeWait, r.Deadline.Sub(r.now)), 0))
	}
	return req
}

// attempt takes the change's locks, and runs it if this is the attempt that
// moves it to running. It records whatever comes of that. An error means that
// nothing was sent, and that another attempt may do better.
func (a *applier) attempt(ctx context.Context, r *record, run workFunc) error {
	var started bool
	done := progress{impatient: r.Kind == change.KindUpload || r.Kind == change.KindFunction}
	if activity.IsActivity(ctx) {
		done.stopping = activity.GetWorkerStopChannel(ctx)
	}
	err := plugin.HoldDirectly(ctx, a.locks, r.attemptRequest(a.locks.Timing()), nil, func(ctx context.Context, h *holder.Holding) (err error) {
		if started, err = a.start(ctx, h, r); !started {
			return err
		}
		return a.run(ctx, h, r, done, run)
	})
	if err == nil || errors.Is(err, holder.ErrHandedOver) {
		return nil
	}
	cause := queued.Cause(err, lockengine.Unavailable)
	if ctx.Err() != nil {
		cause = lockengine.Errorf(lockengine.Unavailable, "the process running it was stopped, or its caller went away")
	}
	if !started && (cause.Code == lockengine.Unavailable && (r.Status == change.Queued || r.now.Sub(r.SubmittedAt) < a.locks.Timing().StaleAfter) ||
		cause.Code == lockengine.LeaseLost || cause.Code == lockengine.Expired || cause.Code == lockengine.Cancelled) {
		return a.retry(ctx, r, cause)
	}
	return a.persist(ctx, r.ID, func(now *record) {
		switch {
		case started:
			now.brokenOff(cause)
		case now.attemptLease != r.attemptLease:
		case cause.Code == lockengine.Busy:
			now.busy(cause, a.locks.Timing())
		default:
			now.notStarted(cause)
		}
	})
}

// run does a running change's work, and waits for its effects. It records the outcome under
// the lease: once that has ended, a change that is still running counts as interrupted.
func (a *applier) run(ctx context.Context, h *holder.Holding, r *record, done progress, work workFunc) error {
	err := work(ctx, h, &done)
	if err == nil && r.Kind != change.KindSource {
		waiting := task.NewGroup(ctx)
		waiting.Go(func() { a.locks.OpenGatesOnceMutating(waiting, h) })
		err = a.awaitEffects(ctx, h, r, h.Written(), &done)
		waiting.Close()
	}
	switch {
	case errors.Is(err, holder.ErrHandedOver):
		return cmp.Or(a.handOver(ctx, r.ID, done), err)
	case err == nil:
		done.statements = len(r.Statements)
		return a.conclude(ctx, r, done, nil)
	case errors.Is(err, lockengine.Failed):
		return a.conclude(ctx, r, done, err)
	case ctx.Err() == nil:
		_ = a.persist(ctx, r.ID, func(r *record) { r.brokenOff(queued.Cause(err, lockengine.Interrupted)) }) // The caller tries again.
	}
	return err
}

// retry returns cause if the change is still this attempt's to try again. If it
// has lost its position in the queue, its workflow has to look into that first.
func (a *applier) retry(ctx context.Context, r *record, cause error) error {
	now, err := a.get(ctx, r.ID)
	if err == nil && (!now.pending() || now.attemptLease != r.attemptLease) {
		return nil
	}
	if err == nil && r.Status == change.Queued {
		if l, err := a.locks.Get(ctx, r.queueLease); err == nil && l.State != lease.Held {
			return nil
		}
	}
	return cause
}

// start moves the change to running, and reports whether this attempt did so.
func (a *applier) start(ctx context.Context, h *holder.Holding, r *record) (bool, error) {
	// Whatever can fail without sending anything fails before the point of no return.
	if _, err := queued.Send(ctx, h, h.Transport.Login.Permitted(url.Values{"log_queries": {"0"}}), "SELECT 1", nil); err != nil {
		return false, lockengine.Errorf(lockengine.Unavailable, "ClickHouse does not answer: %v", err)
	}
	if err := a.reauthorize(ctx, r); err != nil {
		return false, err
	}
	started := false
	// If the commit's answer is lost, the next try finds that this attempt has started.
	err := a.persist(ctx, r.ID, func(now *record) {
		if now.expire(); now.pending() && now.attemptLease == r.attemptLease && now.queueLease == r.queueLease {
			now.Status, now.StartedAt, now.Reason = change.Running, now.now, nil
		}
		started = now.Status == change.Running && now.attemptLease == r.attemptLease
	})
	return started && err == nil, err
}

// conclude records that the work has ended by itself, and returns its error.
func (a *applier) conclude(ctx context.Context, r *record, done progress, failed error) error {
	// An abort ends the lease before it kills anything. So while the lease is held,
	// neither a statement's error nor a mutation's absence is the abort's doing.
	if l, err := a.locks.Get(context.WithoutCancel(ctx), r.attemptLease); err == nil && l.Err() != nil {
		return l.Err()
	}
	return errors.Join(failed, a.persist(ctx, r.ID, func(r *record) {
		if r.applied, r.Rows = done.statements, done.rows; failed == nil {
			r.end(change.Applied, nil)
			return
		}
		cause := queued.Cause(failed, lockengine.Failed)
		cause.Message += r.extent()
		r.end(change.Failed, cause)
	}))
}

// persist edits a row through an outage of PostgreSQL.
func (a *applier) persist(ctx context.Context, id string, edit func(*record)) error {
	return a.throughOutage(ctx, func(ctx context.Context) error {
		_, err := a.edit(ctx, id, edit)
		return err
	})
}

// throughOutage repeats a write while PostgreSQL is unavailable, for as long as a lease would last.
func (a *applier) throughOutage(ctx context.Context, write func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), a.locks.Timing().TakeoverAfter)
	defer cancel()
	return task.ThroughOutage(ctx, func() error { return write(ctx) })
}

// busy decides what becomes of a change whose first wait ran out.
func (r *record) busy(refusal *lockengine.Error, timing config.Timing) {
	if r.expire(); r.Status != change.Waiting {
		return
	}
	r.Reason = refusal.Reason
	switch {
	case r.Class != change.Queueable:
		refusal.Message += ". Nothing was changed. A change of this sort cannot be queued; submit it again when the table is free"
		r.end(change.Busy, refusal)
	case r.Workflow == "":
		refusal.Code = lockengine.NoWorkflow
		refusal.Message += fmt.Sprintf(". Nothing was changed. It cannot be queued, because no workflow owns %s; "+
			"submit it again when the table is free, or list the table under 'workflows' in tablelock.yaml", r.Table)
		r.end(change.Busy, refusal)
	case r.wantsQueue:
		r.queue()
	default:
		r.Status, r.offerEnds, r.Error = change.Offered, r.now.Add(timing.OfferTTL), refusal
		refusal.Message += fmt.Sprintf(". Nothing was changed. To run it when the table is free, accept by %s: tablelock change accept %s", timeOfDay(r.offerEnds), r.ID)
	}
}

// notStarted ends a change that has sent nothing.
func (r *record) notStarted(cause *lockengine.Error) {
	switch {
	case !r.pending():
	case cause.Code == lockengine.Aborted, cause.Code == lockengine.Cancelled:
		r.end(change.Cancelled, cause)
	case cause.Code == lockengine.Forbidden:
		r.end(change.Failed, cause)
	default:
		r.end(change.Failed, lockengine.Errorf(cause.Code, "the change could not be started: %s. Nothing was changed; submit it again", cause.Message))
	}
}

// brokenOff ends a change that was running.
func (r *record) brokenOff(cause *lockengine.Error) {
	switch {
	case r.Status != change.Running:
	case cause.Code == lockengine.Aborted:
		r.end(change.Cancelled, lockengine.Errorf(lockengine.Aborted, "%s%s", cause.Message, r.extent()))
	default:
		r.end(change.Failed, lockengine.Errorf(lockengine.Interrupted,
			"the change was interrupted: %s. It may be partly applied, and will not be sent again; check %s before you submit it anew%s",
			cause.Message, r.Table, r.extent()))
	}
}

// extent says how far a migration came.
func (r *record) extent() string {
	if r.Kind != change.KindMigration || r.applied >= len(r.Statements) {
		return ""
	}
	return fmt.Sprintf(". The migration stopped at line %d, with %d of its %d statements applied", r.Statements[r.applied].Line, r.applied, len(r.Statements))
}
