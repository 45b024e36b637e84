package joblog

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.temporal.io/api/enums/v1"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/load"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

func (s *Log) own(prefix, id string) *job.Execution {
	return s.execution(&lease.Run{Namespace: s.namespace, WorkflowID: prefix + id})
}

// readChange describes a change that was queued, ran or failed. Of the kind failure, it is the owning workflow's record of that.
func (s *Log) readChange(ctx context.Context, kind job.Kind, id string) (*entry, error) {
	changeID, isFailure := strings.CutSuffix(id, failureSuffix)
	c, err := s.locks.DB.Query.ChangeByID(ctx, changeID)
	failed := c.Status == change.Failed
	if err != nil || isFailure != (kind == job.KindFailure) || isFailure && (!failed || c.Workflow == "") || c.QueuedAt == nil && c.StartedAt == nil && !failed {
		return nil, err
	}
	ended := postgres.Time(c.EndedAt)
	e := &entry{now: c.Now, lease: c.Lease, Job: job.Job{
		ID: id, Kind: kind, Name: c.Label, Status: ofChange[c.Status], Scope: "schema change", Person: c.Person, Tables: c.Tables, Change: c.ID, Workflow: c.Workflow, Error: c.Error,
		Times: job.Times{CreatedAt: *cmp.Or(c.QueuedAt, &c.SubmittedAt), StartedAt: postgres.Time(c.StartedAt), EndedAt: ended}, Temporal: s.own(schemachange.WorkflowPrefix, c.ID),
	}}
	if e.online = c.Kind.IsOnline(); e.online {
		e.Scope = string(c.Kind)
	}
	switch {
	case isFailure:
		e.Scope, e.Temporal, e.CreatedAt, e.StartedAt = "failed change", s.own(schemachange.FailurePrefix, c.ID), ended, ended
	case c.QueuedAt == nil:
		e.ranAtOnce, e.lease, e.Temporal = true, c.Attempt, nil
	}
	if !isFailure && c.Error != nil && c.Error.Code == lockengine.Aborted {
		e.Status = job.Aborted
	}
	return e, nil
}

func (s *Log) readLoad(ctx context.Context, id string) (*entry, error) {
	row, err := s.locks.DB.Query.LoadRun(ctx, id)
	r := row.LoadRun
	return &entry{now: row.Now, lease: r.Lease, childRun: r.ChildRun, skipped: r.Runs.Skipped, Job: job.Job{
		ID: r.ID, Kind: job.KindLoad, Name: r.Load, Status: r.Status, Scope: scopeOf(r.Lock), Person: r.Person, Tables: []string{r.TableName}, Load: r.Load, Workflow: r.Workflow, Error: r.Error,
		Times: job.Times{CreatedAt: r.CreatedAt, StartedAt: postgres.Time(r.StartedAt), EndedAt: postgres.Time(r.EndedAt)}, Temporal: s.own(load.WorkflowPrefix, r.ID),
	}}, err
}

// complete fills in what depends on the moment, and on who asks.
func (s *Log) complete(ctx context.Context, p access.Principal, e *entry) (err error) {
	e.CanRestart = e.Kind == job.KindLoad && e.Status.Ended() && s.mayEdit(p, e.Tables...) == nil
	if e.Status == job.Pending && e.lease != "" {
		e.Reason, err = queued.Reason(ctx, s.locks, e.lease)
	}
	e.Measure(e.now)
	e.LongWait = e.Kind == job.KindChange && e.Status == job.Pending && e.now.Sub(e.CreatedAt) >= s.config.Timing.LongWait
	if err == nil {
		e.CanCancel, err = s.canCancel(ctx, p, e)
	}
	return err
}

func scopeOf(lock lockengine.Lock) string {
	scope := string(lock.Kind)
	if lock.Kind == lockengine.KindSchemaChange {
		scope = "schema change"
	}
	if lock.Source != "" {
		scope += " [" + lock.Source + "]"
	}
	return scope
}

func (s *Log) execution(run *lease.Run) *job.Execution {
	e := &job.Execution{WorkflowID: run.WorkflowID, RunID: run.RunID}
	if ui := s.config.TemporalUIURL; ui != "" {
		e.URL = fmt.Sprintf("%s/namespaces/%s/workflows/%s", strings.TrimSuffix(ui, "/"), url.PathEscape(run.Namespace), url.PathEscape(run.WorkflowID))
		if run.RunID != "" {
			e.URL += "/" + url.PathEscape(run.RunID) + "/history"
		}
	}
	return e
}

func (s *Log) stepOf(ctx context.Context, l *lease.Lease) (job.Step, error) {
	step := job.Step{Lease: l.ID, Name: cmp.Or(l.Step, l.Label, l.Job), Status: statusOf(l), Resources: l.Resources, Error: l.Error, Times: timesOf(l)}
	if l.Outcome == lease.Aborted {
		step.AbortedBy, step.AbortReason = l.EndedBy, l.EndReason
	}
	if !l.IsWaiter() {
		return step, nil
	}
	reason, err := s.locks.ReasonOf(ctx, l)
	step.Reason = &reason
	return step, err
}

func statusOf(l *lease.Lease) job.Status {
	switch {
	case l.IsWaiter():
		return job.Pending
	case l.Outcome == "":
		return job.Running
	case l.Outcome == lease.Done:
		return job.Completed
	case l.Outcome == lease.Cancelled:
		return job.Cancelled
	case l.Outcome == lease.Aborted:
		return job.Aborted
	}
	return job.Failed
}

func timesOf(l *lease.Lease) job.Times {
	t := job.Times{CreatedAt: l.RequestedAt}
	if l.GrantedAt != nil && !l.IsWaiter() {
		t.StartedAt = *l.GrantedAt
	}
	if end := cmp.Or(l.ReleasingAt, l.EndedAt); end != nil {
		t.EndedAt = *end
	}
	t.Measure(l.Now)
	return t
}

// fromLeases describes a workflow or command by the locks that it asked for.
func (s *Log) fromLeases(ctx context.Context, id string) (*entry, error) {
	leases, err := s.locks.DB.OfJob(ctx, id)
	if leases = slices.DeleteFunc(leases, func(l *lease.Lease) bool { return l.IsAttempt }); len(leases) == 0 {
		return nil, err
	}
	first := leases[0]
	e := &entry{now: first.Now, leases: leases, Job: job.Job{
		ID: id, Kind: job.KindCommand, Name: cmp.Or(first.Job, first.Label, id), Person: first.Person, Tables: []string{}, Times: job.Times{CreatedAt: first.RequestedAt},
	}}
	var scopes []string
	var deciding *lease.Lease
	for _, l := range e.leases {
		for _, r := range l.Resources {
			if r.Table != "" && !slices.Contains(e.Tables, r.Table) {
				e.Tables = append(e.Tables, r.Table)
			}
		}
		for _, lock := range l.Request.Locks {
			if scope := scopeOf(lock); !slices.Contains(scopes, scope) {
				scopes = append(scopes, scope)
			}
		}
		t := timesOf(l)
		if e.WaitSeconds, e.StartedAt = e.WaitSeconds+t.WaitSeconds, cmp.Or(e.StartedAt, t.StartedAt); t.EndedAt.After(e.EndedAt) {
			e.EndedAt = t.EndedAt
		}
		if deciding == nil || rank(l) >= rank(deciding) {
			deciding = l
		}
	}
	e.Scope, e.Status, e.Error, e.lease = strings.Join(scopes, ", "), statusOf(deciding), deciding.Error, deciding.ID
	if len(e.Tables) > 0 {
		e.Workflow = s.config.OwnerOf(e.Tables[0])
	}
	if first.Run != nil {
		e.Kind, e.Temporal = job.KindWorkflow, s.execution(first.Run)
		s.askTemporal(ctx, e, first.Run)
	}
	if !e.Status.Ended() {
		e.EndedAt, e.Error = time.Time{}, nil
	}
	return e, nil
}

// rank picks the lease that stands for a job. Among equals it is the last. A
// command's exit is that of its outermost lease, not of one nested in it.
func rank(l *lease.Lease) int {
	switch {
	case l.Outcome == lease.Aborted:
		return 4
	case l.State == lease.Held:
		return 3
	case l.IsWaiter():
		return 2
	case len(l.Ancestors) == 0:
		return 1
	}
	return 0
}

// askTemporal corrects the status of a workflow that holds no lock: it may be
// between two steps, or have failed after its last. If Temporal does not know, the leases stand.
func (s *Log) askTemporal(ctx context.Context, e *entry, run *lease.Run) {
	if !e.Status.Ended() || e.Status == job.Aborted || time.Since(time.Unix(s.unanswered.Load(), 0)) < 10*time.Second {
		return
	}
	call, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	info, err := s.locks.DescribeRun(call, run)
	if err != nil && ctx.Err() == nil {
		s.unanswered.Store(time.Now().Unix())
	}
	if info == nil {
		return
	}
	switch info.GetStatus() {
	case enums.WORKFLOW_EXECUTION_STATUS_RUNNING, enums.WORKFLOW_EXECUTION_STATUS_PAUSED:
		e.Status = job.Running
	case enums.WORKFLOW_EXECUTION_STATUS_COMPLETED, enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW:
		e.Status, e.Error = job.Completed, nil
	case enums.WORKFLOW_EXECUTION_STATUS_CANCELED, enums.WORKFLOW_EXECUTION_STATUS_TERMINATED:
		e.Status = job.Cancelled
	default:
		e.Status = job.Failed
	}
	if closed := info.GetCloseTime(); closed != nil {
		e.EndedAt = closed.AsTime()
	}
}
