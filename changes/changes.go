// Package changes runs a Go function as a schema change. It gets what SQL gets:
// a short wait, the offer to run when its tables are free, a position in the queue that
// survives restarts, and at most one run.
//
//	var rebuild = changes.Define("rebuild", "etl", func(ctx context.Context, lease *activities.Lease, month string) error { … })
//
//	rebuild.Register(w) // a worker of the task queue "etl", with tablelock's plugin
//	change, err := rebuild.Submit(ctx, temporalClient, changes.Request{Locks: lockengine.SchemaChange("dwh.sales"), Queue: true}, "2024-01")
//
// It needs a running `tablelock serve`. The client is one of the server's
// namespace, with Temporal's default data converter. If yours has another, make a
// second on the same connection. Your workers keep theirs.
//
//	plain, err := client.NewClientFromExisting(temporalClient, client.Options{Namespace: namespace})
package changes

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

	"github.com/tablelock/tablelock/activities"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// Class says what a change does when a table is busy.
type Class string

// The classes.
const (
	Queueable    = Class(change.Queueable)    // waits briefly, then is offered a position in the queue
	NotQueueable = Class(change.NotQueueable) // waits briefly, then gives up
	TryOnce      = Class(change.TryOnce)      // does not wait
)

// Status is how far a change has come.
type Status string

// The statuses. All but the first four are final.
const (
	Waiting   = Status(change.Waiting)
	Offered   = Status(change.Offered)
	Queued    = Status(change.Queued)
	Running   = Status(change.Running)
	Applied   = Status(change.Applied)
	Failed    = Status(change.Failed)
	Cancelled = Status(change.Cancelled)
	Busy      = Status(change.Busy)
	Declined  = Status(change.Declined)
	Expired   = Status(change.Expired)
)

// Request describes one change.
type Request struct {
	// ID makes a repeated Submit give the same change. If empty, one is made.
	ID string
	// Locks are made of [lockengine.SchemaChange], Metadata, Optimize and Read. How long it waits is up to Class.
	Locks lockengine.Request
	// Database completes table names that have none, in Locks and in the function's
	// statements. Give it, or name each table in full, unless the worker's
	// CLICKHOUSE_URL and the server's name the same database.
	Database string
	// Class defaults to Queueable.
	Class Class
	// Label tells operators what it does. It defaults to the function's name.
	Label string
	// Person is the user on whose behalf it runs, and whose rights are checked when
	// it does. Without one nothing is checked, as for any worker.
	Person string
	// Queue accepts the offer, should there be one.
	Queue bool
	// Deadline cancels the change if it is still waiting then.
	Deadline time.Time
}

// Change is a change as it stood when it was read.
type Change struct {
	ID     string
	Status Status
	// Reason says why it waits, or why its table was busy.
	Reason *lockengine.Reason
	// OfferExpiresAt is set while it is Offered.
	OfferExpiresAt time.Time
}

// Function is a function that can run as a change, with an argument of type A.
type Function[A any] struct {
	name, taskQueue string
	run             func(context.Context, *activities.Lease, A) error
}

// Define names a function, and the task queue of the workers that run it. The
// name must stay the same for as long as one of its changes may be queued.
//
// run is called at most once for a change, whatever it returns. The change is
// applied when it has returned nil and its mutations have finished.
func Define[A any](name, taskQueue string, run func(ctx context.Context, lease *activities.Lease, argument A) error) *Function[A] {
	return &Function[A]{name: name, taskQueue: taskQueue, run: run}
}

// Register lets a worker run the function. The worker needs tablelock's plugin.
func (f *Function[A]) Register(w worker.ActivityRegistry) {
	w.RegisterActivityWithOptions(func(ctx context.Context, id string) error {
		return schemachange.ApplyFunction(ctx, id, f.call)
	}, activity.RegisterOptions{Name: schemachange.FunctionActivity(f.name)})
}

func (f *Function[A]) call(ctx context.Context, encoded json.RawMessage) error {
	var argument A
	if err := json.Unmarshal(encoded, &argument); err != nil {
		return fmt.Errorf("reading the argument of %s: %w", f.name, err)
	}
	lease, err := activities.LeaseFrom(ctx)
	if err != nil {
		return err
	}
	return f.run(ctx, lease, argument)
}

// Submit returns when the change has ended, been offered or queued, or run for
// 30 s. With a busy table the error is [lockengine.Busy], and the Change says
// whether there is an offer. A change that failed or was cancelled is an error too.
//
// The argument travels as JSON through Temporal's history, so keep secrets out of it.
func (f *Function[A]) Submit(ctx context.Context, c client.Client, r Request, argument A) (Change, error) {
	encoded, err := json.Marshal(argument)
	if err != nil {
		return Change{}, lockengine.Errorf(lockengine.Invalid, "the argument of %s cannot be written as JSON: %v", f.name, err)
	}
	return outcome(send(ctx, c, schemachange.Command{
		Verb: schemachange.VerbSubmit, ID: cmp.Or(r.ID, uuid.NewString()), Options: schemachange.Options{Queue: r.Queue, Deadline: r.Deadline},
		Person: r.Person, Label: cmp.Or(r.Label, f.name), Class: change.Class(cmp.Or(r.Class, Queueable)), Request: r.Locks,
		Function: change.Function{Name: f.name, TaskQueue: f.taskQueue, Argument: encoded}, Database: r.Database,
	}))
}

// Accept puts an offered change in the queue.
func Accept(ctx context.Context, c client.Client, id string) (Change, error) {
	return outcome(send(ctx, c, schemachange.Command{Verb: schemachange.VerbAccept, ID: id}))
}

// Decline turns an offer down. A change that was already accepted stays queued.
func Decline(ctx context.Context, c client.Client, id string) (Change, error) {
	reply, err := send(ctx, c, schemachange.Command{Verb: schemachange.VerbDecline, ID: id})
	return view(reply), err
}

// Cancel ends a change that has not started.
func Cancel(ctx context.Context, c client.Client, id string) (Change, error) {
	reply, err := send(ctx, c, schemachange.Command{Verb: schemachange.VerbCancel, ID: id})
	return view(reply), err
}

// Get returns a change as it stands.
func Get(ctx context.Context, c client.Client, id string) (Change, error) {
	reply, err := send(ctx, c, schemachange.Command{Verb: schemachange.VerbShow, ID: id})
	return view(reply), err
}

// Wait returns when a change has ended or is offered. One that ended without being applied is an error.
func Wait(ctx context.Context, c client.Client, id string) (Change, error) {
	for {
		reply, err := send(ctx, c, schemachange.Command{Verb: schemachange.VerbWait, ID: id})
		if err != nil || reply.Status.Ended() || reply.Status == change.Offered {
			return outcome(reply, err)
		}
	}
}

func send(ctx context.Context, c client.Client, command schemachange.Command) (change.Change, error) {
	// A change of which only the id is known may still have been made.
	unknown := change.Change{ID: command.ID}
	run, err := c.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: "tablelock/change-command/" + uuid.NewString(), TaskQueue: contract.TaskQueue, WorkflowExecutionTimeout: time.Hour,
	}, schemachange.CommandWorkflow, command)
	if err != nil {
		return unknown, err
	}
	var reply schemachange.Reply
	// The SDK has no type for this failure, and a client does not tell its converter.
	if err := run.Get(ctx, &reply); err != nil && strings.Contains(err.Error(), "unable to decode the workflow function input") {
		return unknown, lockengine.Errorf(lockengine.Invalid, "the server cannot read what this client's data converter writes, and did nothing; "+
			"pass a client with the default one, such as client.NewClientFromExisting(c, client.Options{Namespace: …})")
	} else if err != nil {
		return unknown, err
	}
	if reply.Refusal != nil {
		return reply.Change, reply.Refusal
	}
	return reply.Change, nil
}

func outcome(c change.Change, err error) (Change, error) {
	switch {
	case err != nil:
	case c.Error != nil:
		err = c.Error
	case c.Status == change.Declined:
		err = lockengine.Errorf(lockengine.Cancelled, "the offer to run the change %s was declined", c.ID)
	}
	return view(c), err
}

func view(c change.Change) Change {
	v := Change{ID: c.ID, Status: Status(c.Status), Reason: c.Reason}
	if c.Offer != nil {
		v.OfferExpiresAt = c.Offer.ExpiresAt
	}
	return v
}
