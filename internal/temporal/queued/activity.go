// Package queued is what schema changes and loads share. Each is a row in
// PostgreSQL that a Temporal workflow drives. The workflow's run owns a lease,
// and its activities wait for that lease, then run the change or load.
package queued

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/google/uuid"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/internal/temporal/plugin"
	"github.com/tablelock/tablelock/lockengine"
)

var idPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$`)

// ID checks a client's id for a change or job, or makes one if it is empty.
func ID(id string) (string, error) {
	if id == "" {
		return uuid.NewString(), nil
	}
	if !idPattern.MatchString(id) {
		return "", lockengine.Errorf(lockengine.Invalid,
			"the id %.120q is malformed; use up to 100 letters, digits, '-', '_' and '.', starting with a letter or digit", id)
	}
	return id, nil
}

// Limit returns the size of a page of a list.
func Limit(asked int) int {
	if asked <= 0 {
		return 100
	}
	return min(asked, 1000)
}

// Cause returns err as it can be stored and shown, with the code fallback if it has none.
func Cause(err error, fallback lockengine.Code) *lockengine.Error {
	cause := lockengine.Error{Code: fallback, Message: err.Error()}
	if coded := contract.Coded(err); coded != nil {
		cause = *coded
	} else if app, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		cause.Message = app.Message()
	}
	cause.Message = postgres.Storable(fmt.Sprintf("%.4000s", cause.Message))
	return &cause
}

// Detach returns a context for work under a lease. It ends with an activity's
// only when the worker stops. An outage of Temporal, which also ends the
// activity's, must not break off a statement: the lease says when to do that.
func Detach(ctx context.Context) (context.Context, context.CancelFunc) {
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stopping := activity.GetWorkerStopChannel(ctx)
	go func() {
		for _, event := range []<-chan struct{}{stopping, ctx.Done()} {
			select {
			case <-event:
			case <-detached.Done():
			}
		}
		cancel()
	}()
	return detached, cancel
}

// Await waits, in an activity, until a lease that lives by its run is held or has ended.
func Await(ctx context.Context, req holder.Request) (*lease.Lease, error) {
	l, err := plugin.AwaitForRun(ctx, req)
	if l == nil || l.IsWaiter() {
		return nil, err
	}
	if l.Outcome == lease.Lost {
		// This run has closed. The one that follows it decides what becomes of the job.
		return nil, l.Err()
	}
	return l, nil
}

// AwaitPosition waits briefly until a new request is held, refused, or has someone in its way.
func AwaitPosition(ctx context.Context, m *holder.Client, lease string) *lease.Lease {
	ctx, stop := context.WithTimeout(ctx, 10*time.Second)
	defer stop()
	l, _ := m.Await(ctx, lease, func(r lockengine.Reason) {
		if r.Code != lockengine.Starting {
			stop()
		}
	})
	return l
}

// Reason says why a lease waits. It is nil if the lease does not.
func Reason(ctx context.Context, m *holder.Client, lease string) (*lockengine.Reason, error) {
	l, err := m.Get(ctx, lease)
	if errors.Is(err, lockengine.NotFound) || err == nil && !l.IsWaiter() {
		return nil, nil // Having no reason is no error.
	}
	if err != nil {
		return nil, err
	}
	reason, err := m.ReasonOf(ctx, l)
	return &reason, err
}

// Cancel ends those of the leases that exist.
func Cancel(ctx context.Context, m *holder.Client, leases ...string) error {
	for _, id := range leases {
		if id == "" {
			continue
		}
		if _, err := m.Cancel(ctx, id, false); err != nil && !errors.Is(err, lockengine.NotFound) {
			return err
		}
	}
	return nil
}

// Release ends the lease that waited for a job's tables, if it has one.
func Release(ctx context.Context, m *holder.Client, leaseID string, cause *lockengine.Error) error {
	if leaseID == "" {
		return nil
	}
	outcome, message := lease.Done, ""
	if cause != nil {
		if outcome, message = lease.Failed, cause.Message; cause.Code == lockengine.Cancelled {
			outcome = lease.Cancelled
		}
	}
	if _, err := m.Release(ctx, leaseID, outcome, message); !errors.Is(err, lockengine.NotFound) {
		return err
	}
	return nil
}

// request tells a refusal, which is final, from an error that is worth a retry.
func request(ctx context.Context, m *holder.Client, req holder.Request) (refusal *lockengine.Error, err error) {
	_, err = m.Request(ctx, req)
	if coded := contract.Coded(err); coded != nil && coded.Code != lockengine.Unavailable && coded.Code != lockengine.Internal {
		return coded, nil
	}
	return nil, err
}

// Row is a change, or a run of a load.
type Row interface {
	// UseLease names the lease that waits for the row, if the row still needs one. It returns the one before.
	UseLease(id string) (earlier string, needed bool)
	// QueueRequest is that lease's request.
	QueueRequest(run *lease.Run) holder.Request
	// Refuse ends the row, whose request was refused.
	Refuse(why *lockengine.Error)
	// Abandoned reports whether it has ended in a way that leaves its lease to be cancelled.
	Abandoned() bool
}

// Join puts a row in its tables' queues for as long as run is open. A reset workflow
// is a new run, and starts at the back. edit changes the stored row, and returns it.
func Join[R Row](ctx context.Context, c *holder.Client, leaseID string, run *lease.Run, edit func(func(R)) (R, error)) (R, error) {
	var earlier string
	var needed bool
	row, err := edit(func(r R) { earlier, needed = r.UseLease(leaseID) })
	if err != nil || !needed {
		return row, err
	}
	if earlier != leaseID {
		if err := Cancel(ctx, c, earlier); err != nil {
			return row, err
		}
	}
	refusal, err := request(ctx, c, row.QueueRequest(run))
	if err != nil {
		return row, err
	}
	// Reading again closes a race: either this sees a cancellation, or the cancellation saw the lease.
	row, err = edit(func(r R) {
		if refusal != nil {
			r.Refuse(refusal)
		}
	})
	if err == nil && row.Abandoned() {
		err = Cancel(ctx, c, leaseID)
	}
	return row, err
}

// Audit records a person's action on a change or job, in the transaction that carries it out.
func Audit(ctx context.Context, q *query.Queries, p access.Principal, action, id, detail string) error {
	actor := p.Actor()
	actor.Person = cmp.Or(actor.Person, access.System.Person)
	return postgres.WriteAudit(ctx, q, &access.AuditRecord{Actor: actor, Action: action, Target: id, Outcome: "done", Detail: detail})
}

// CancelRun asks a Temporal run to stop, on a person's behalf.
func CancelRun(ctx context.Context, c *holder.Client, p access.Principal, run *lease.Run) error {
	if err := c.CancelRun(ctx, run, p.Email, "cancelled by "+p.Email); err != nil {
		return Unreachable(err)
	}
	return nil
}
