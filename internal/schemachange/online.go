package schemachange

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/schemachange/online"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// SubmitOnline queues a rebuild or backfill, and returns at once.
func (s *Service) SubmitOnline(ctx context.Context, p access.Principal, sub OnlineSubmission) (change.Change, error) {
	id, err := queued.ID(sub.ID)
	if err != nil {
		return change.Change{}, err
	}
	content, err := json.Marshal(sub.Rebuild)
	if err != nil {
		return change.Change{}, err
	}
	if err := statement.CheckSize(sub.Backfill + string(content)); err != nil {
		return change.Change{}, err
	}
	r, _, err := s.register(ctx, p, id, Options{Deadline: sub.Deadline}, s.inDatabase(sub.Database, "online", string(content), sub.Backfill), func() (*record, change.Work, error) {
		plan, err := s.planOnline(ctx, p, id, sub.Online)
		if err != nil {
			return nil, change.Work{}, err
		}
		return recordOfPlan(plan, sub.Online), change.Work{Online: &sub.Online}, plan.Refusal()
	})
	if err == nil {
		r, err = s.edit(ctx, r.ID, (*record).queueOnline)
	}
	if err != nil {
		return change.Change{}, err
	}
	if r.Status == change.Queued {
		r = s.enqueue(ctx, r)
	}
	return s.view(ctx, r)
}

// queueOnline skips the first wait and the offer. It is not worth asking twice for something that may take hours.
func (r *record) queueOnline() {
	if r.Kind.IsOnline() && r.Status == change.Waiting {
		r.queue()
	}
}

// DryRunOnline returns the plan of a rebuild or backfill. It takes and changes nothing.
func (s *Service) DryRunOnline(ctx context.Context, p access.Principal, asked change.Online) (change.Preview, error) {
	if err := p.RequireEditAny(); err != nil {
		return change.Preview{}, err
	}
	plan, err := s.planOnline(ctx, p, "", asked)
	if err != nil {
		return change.Preview{}, err
	}
	preview, err := s.preview(ctx, p, recordOfPlan(plan, asked))
	preview.Plan, preview.CanQueue, preview.Note = &plan.Plan, true, change.PlanNote
	return preview, err
}

func (s *Service) planOnline(ctx context.Context, p access.Principal, id string, asked change.Online) (*online.Plan, error) {
	classifier, err := s.classifierIn(ctx, asked.Database)
	if err != nil {
		return nil, err
	}
	return online.Planner{Locks: s.locks, Classifier: classifier, Permit: func(tables ...lockengine.Table) error {
		_, err := p.RequireTables(s.config, names(tables)...)
		return err
	}}.Plan(ctx, id, asked)
}

func recordOfPlan(plan *online.Plan, asked change.Online) *record {
	r := &record{
		Change: change.Change{
			Kind: plan.Kind, Class: change.Queueable, Label: plan.Label, Tables: names(plan.Tables), Reads: names(plan.Reads),
			Database: asked.Database, Warnings: plan.Warnings, Statements: []change.Statement{{SQL: fmt.Sprintf("%.10000s", plan.Definition)}},
		},
		request: plan.Request, online: new(online.State),
	}
	if r.online.HoldSwap = asked.Rebuild != nil && asked.Rebuild.HoldSwap; asked.Force {
		r.Warnings = append(r.Warnings, plan.Obstacles...)
	}
	return r
}

// Pause stops a rebuild or backfill after the piece that it is copying.
func (s *Service) Pause(ctx context.Context, p access.Principal, id string) (change.Change, error) {
	return s.steer(ctx, p, id, "change_pause", func(r *record) error {
		if r.online.PastCancelling() {
			return lockengine.Errorf(lockengine.AlreadyRunning, "the change “%s” has begun its swap, and will end in a moment", r.Label)
		}
		r.online.Paused = true
		return nil
	})
}

// Resume undoes Pause.
func (s *Service) Resume(ctx context.Context, p access.Principal, id string) (change.Change, error) {
	return s.steer(ctx, p, id, "change_resume", func(r *record) error {
		r.online.Paused = false
		return nil
	})
}

// Swap lets a rebuild that holds its swap go on to it, as soon as the copy is current.
func (s *Service) Swap(ctx context.Context, p access.Principal, id string) (change.Change, error) {
	return s.steer(ctx, p, id, "change_swap", func(r *record) error {
		switch {
		case r.Kind != change.KindRebuild:
			return lockengine.Errorf(lockengine.Invalid, "the change “%s” is a backfill, which ends by itself", r.Label)
		case r.online.Paused:
			return lockengine.Errorf(lockengine.Conflict, "the change “%s” is paused; resume it first", r.Label)
		}
		r.online.HoldSwap = false
		return nil
	})
}

// steer edits the state of a rebuild or backfill that has not ended. Its attempt reads that within a second, or after its piece.
func (s *Service) steer(ctx context.Context, p access.Principal, id, action string, edit func(*record) error) (change.Change, error) {
	r, err := s.update(ctx, id, func(q *query.Queries, r *record) error {
		switch err := mustOwn(p, r); {
		case err != nil && !p.Can(access.LocksManage):
			return err
		case r.online == nil:
			return lockengine.Errorf(lockengine.Invalid, "the change “%s” is no rebuild or backfill, so it can only be cancelled while it waits", r.Label)
		case r.Status.Ended():
			return r.alreadyEnded()
		case r.online.Stop != nil && !r.online.Applied:
			return lockengine.Errorf(lockengine.Conflict, "the change “%s” is ending: %s", r.Label, r.online.Stop.Message)
		}
		if err := edit(r); err != nil {
			return err
		}
		return queued.Audit(ctx, q, p, action, r.ID, r.Label)
	})
	if err != nil {
		return change.Change{}, err
	}
	return s.view(ctx, r)
}

// stopOnline has a running rebuild or backfill clean up and end, and reports false if it is none or past that.
func (r *record) stopOnline(cause *lockengine.Error) bool {
	if r.Status != change.Running || r.online == nil || r.online.PastCancelling() {
		return false
	}
	r.online.StopFor(cause)
	return true
}

// warnOfUnlocked looks for inserts that a statement could lose. A query log that cannot be read stops no change.
func (s *Service) warnOfUnlocked(ctx context.Context, plan statement.Plan) []string {
	if len(plan.Replaces) == 0 {
		return nil
	}
	warnings, _ := online.UnlockedInserts(ctx, s.locks, plan.Replaces)
	return warnings
}
