package schemachange

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/internal/temporal/plugin"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// CommandWorkflow takes a Command and returns a Change. It lets a program that
	// can reach Temporal, and so is trusted as a worker is, submit its functions.
	CommandWorkflow = "tablelock.ChangeCommand"
	commandActivity = "tablelock.CommandChange"
)

// Verb is what a Command does.
type Verb string

// The verbs, each after the method of Service.
const (
	VerbSubmit  Verb = "submit"
	VerbAccept  Verb = "accept"
	VerbDecline Verb = "decline"
	VerbCancel  Verb = "cancel"
	VerbShow    Verb = "show"
	VerbWait    Verb = "wait"
)

// Command is one call about a change that runs a Go function.
type Command struct {
	Verb Verb   `json:"verb"`
	ID   string `json:"id"`
	Options
	// The rest is for VerbSubmit. Person, if set, is the user whose rights apply.
	Person   string             `json:"person,omitempty"`
	Label    string             `json:"label,omitempty"`
	Class    change.Class       `json:"class,omitempty"`
	Request  lockengine.Request `json:"request,omitzero"`
	Function change.Function    `json:"function,omitzero"`
	Database string             `json:"database,omitempty"`
}

// Reply is the result of CommandWorkflow. With a busy table, both fields are set.
type Reply struct {
	Change  change.Change     `json:"change"`
	Refusal *lockengine.Error `json:"refusal,omitempty"`
}

func commandWorkflow(ctx workflow.Context, c Command) (reply Reply, err error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{ScheduleToCloseTimeout: time.Hour, HeartbeatTimeout: 30 * time.Second})
	err = workflow.ExecuteActivity(ctx, commandActivity, c).Get(ctx, &reply)
	return reply, err
}

func (s *Service) command(ctx context.Context, c Command) (Reply, error) {
	defer plugin.Heartbeat(ctx)()
	change, err := s.obey(ctx, c)
	refusal, refused := errors.AsType[*lockengine.Error](err)
	if !refused || refusal.Code == lockengine.Unavailable {
		return Reply{Change: change}, err
	}
	if _, busy := errors.AsType[*BusyError](err); busy {
		c.Verb = VerbShow
		if change, err = s.obey(ctx, c); err != nil {
			return Reply{}, contract.Failure(err)
		}
	}
	return Reply{Change: change, Refusal: refusal}, nil
}

func (s *Service) obey(ctx context.Context, c Command) (change.Change, error) {
	const channel = access.Channel("go")
	p := access.Principal{Permissions: access.Permissions(), Channel: channel}
	if c.Verb == VerbSubmit {
		if c.Person == "" {
			return s.submitFunction(ctx, p, c)
		}
		p, err := auth.New(s.locks.DB).Lookup(ctx, c.Person, channel)
		if err != nil {
			return change.Change{}, err
		}
		return s.submitFunction(ctx, p, c)
	}
	r, err := s.get(ctx, c.ID)
	if err != nil {
		return change.Change{}, err
	}
	if r.Kind != change.KindFunction {
		return change.Change{}, lockengine.Errorf(lockengine.Forbidden, "the change %s runs no Go function; use 'tablelock change' or the REST API for it", c.ID)
	}
	switch p.Email = r.Person; c.Verb {
	case VerbAccept:
		return s.Accept(ctx, p, c.ID, c.Deadline)
	case VerbDecline:
		return s.Decline(ctx, p, c.ID)
	case VerbCancel:
		return s.Cancel(ctx, p, c.ID)
	case VerbShow:
		return s.Show(ctx, p, c.ID)
	case VerbWait:
		// A caller that has gone away leaves nothing behind for long.
		ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
		defer cancel()
		return s.Wait(ctx, p, c.ID)
	default:
		return change.Change{}, lockengine.Errorf(lockengine.Invalid, "unknown verb %.40q", c.Verb)
	}
}

func (s *Service) submitFunction(ctx context.Context, p access.Principal, c Command) (change.Change, error) {
	if c.ID == "" {
		return change.Change{}, lockengine.Errorf(lockengine.Invalid, "the change has no id")
	}
	if _, err := queued.ID(c.ID); err != nil {
		return change.Change{}, err
	}
	content := []string{string(change.KindFunction), c.Function.Name, string(c.Function.Argument), fmt.Sprint(c.Request.Locks)}
	r, _, err := s.register(ctx, p, c.ID, c.Options, s.inDatabase(c.Database, content...), func() (*record, change.Work, error) {
		if _, err := s.classifierIn(ctx, c.Database); err != nil {
			return nil, change.Work{}, err
		}
		r, err := s.fromFunction(c)
		return r, change.Work{Function: &c.Function}, err
	})
	return s.answer(ctx, p, r, c.Options, err)
}

func (s *Service) fromFunction(c Command) (*record, error) {
	r := &record{
		Change:  change.Change{Kind: change.KindFunction, Class: c.Class, Label: statement.Shorten(c.Label), Database: c.Database},
		request: lockengine.Request{Locks: slices.Clone(c.Request.Locks), NoViews: c.Request.NoViews},
	}
	if !slices.Contains([]change.Class{change.Queueable, change.NotQueueable, change.TryOnce}, c.Class) {
		return nil, lockengine.Errorf(lockengine.Invalid, "unknown class %.40q", c.Class)
	}
	for what, name := range map[string]string{"label": r.Label, "function name": c.Function.Name, "task queue": c.Function.TaskQueue} {
		if err := lockengine.CheckName(what, name); err != nil {
			return nil, err
		}
	}
	for i, lock := range c.Request.Locks {
		table, err := lockengine.ParseTable(lock.Table, s.database(c.Database))
		if c.Database != "" {
			r.request.Locks[i].Table = table.String()
		}
		switch {
		case err != nil:
			return nil, err
		case lock.Kind == lockengine.KindRead:
			r.Reads = union(r.Reads, []string{table.String()})
		case lock.Kind == lockengine.KindSchemaChange, lock.Kind == lockengine.KindMetadata, lock.Kind == lockengine.KindOptimize:
			r.Tables = union(r.Tables, []string{table.String()})
		default:
			return nil, lockengine.Errorf(lockengine.Invalid, "a change takes schema-change, metadata, optimize and read locks, and %.40q is none of them", lock.Kind)
		}
	}
	if len(r.Tables) == 0 {
		return nil, lockengine.Errorf(lockengine.Invalid, "the change names no table that it changes")
	}
	return r, nil
}

// ApplyFunction is the body of a FunctionActivity in a user's worker. It calls
// fn at most once for a change, under its locks, and records the outcome.
func ApplyFunction(ctx context.Context, id string, fn func(context.Context, json.RawMessage) error) error {
	m, ok := plugin.ClientOf(ctx)
	if !ok {
		return contract.Failure(lockengine.Errorf(lockengine.Invalid, "the worker that registered the function lacks tablelock's plugin"))
	}
	a := &applier{locks: m, authorize: authorizeAsNoted}
	return a.activity(ctx, id, func(r *record, w change.Work) workFunc {
		return func(ctx context.Context, h *holder.Holding, _ *progress) (err error) {
			defer func() {
				if p := recover(); p != nil {
					err = lockengine.Errorf(lockengine.Failed, "its function panicked: %v", p)
				}
			}()
			if err := r.enterDatabase(h); err != nil {
				return err
			}
			if err := fn(ctx, w.Function.Argument); ctx.Err() != nil {
				return context.Cause(ctx)
			} else if err != nil {
				return lockengine.Errorf(lockengine.Failed, "%v", err)
			}
			return nil
		}
	})
}

// enterDatabase makes sure that a bare name in a function's SQL is the table that was locked and authorized.
func (r *record) enterDatabase(h *holder.Holding) error {
	if r.Database != "" {
		lease := *h.Lease
		lease.Database = r.Database
		h.Lease, h.Transport.Account = &lease, h.Transport.Account.In(r.Database)
		return nil
	}
	// The server, which checks rights and waits for a queued change's tables, took bare names to be in its own database.
	for _, lock := range r.request.Locks {
		t, err := lockengine.ParseTable(lock.Table, h.Transport.Account.Database())
		if err == nil && (r.job() != "" || r.Person != "") && !slices.Contains(r.Tables, t.String()) && !slices.Contains(r.Reads, t.String()) {
			return lockengine.Errorf(lockengine.Failed,
				"its worker takes %s to be %s, and the server does not. Nothing was changed; write database.table, or set Request.Database", lock.Table, t)
		}
	}
	return nil
}
