package schemachange

import (
	"cmp"
	"context"
	"strconv"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// Show returns a change to its submitter, or to someone who may see every waiter.
func (s *Service) Show(ctx context.Context, p access.Principal, id string) (change.Change, error) {
	r, err := s.visible(ctx, p, id)
	if err != nil {
		return change.Change{}, err
	}
	return s.view(ctx, r)
}

func (s *Service) visible(ctx context.Context, p access.Principal, id string) (*record, error) {
	r, err := s.get(ctx, id)
	if err != nil {
		return nil, err
	}
	return r, maySee(p, r)
}

// Wait is Show once the change has ended or is offered, or ctx has ended.
func (s *Service) Wait(ctx context.Context, p access.Principal, id string) (change.Change, error) {
	r, err := s.visible(ctx, p, id)
	if err == nil {
		r, err = s.await(ctx, r, func(r *record) bool { return r.Status.Ended() || r.Status == change.Offered })
	}
	if err != nil {
		return change.Change{}, err
	}
	s.awaitRelease(ctx, r)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	return s.view(ctx, r)
}

// List returns the changes that the person may see, without their statements.
func (s *Service) List(ctx context.Context, p access.Principal, f Filter) (Page, error) {
	everyone := p.Can(access.LocksView) && !f.Mine
	table, err := p.MayList(s.config, f.Table)
	if err != nil {
		return Page{}, err
	}
	before, err := strconv.ParseInt(cmp.Or(f.Cursor, "0"), 10, 64)
	if err != nil {
		return Page{}, lockengine.Errorf(lockengine.Invalid, "the cursor %.40q is not one that this list gave", f.Cursor)
	}
	limit := queued.Limit(f.Limit)
	rows, err := s.locks.DB.Query.ListChanges(ctx, query.ListChangesParams{
		Everyone: everyone, Person: p.Email, TableName: table, Status: postgres.Storable(string(f.Status)), Before: before, Most: limit + 1,
	})
	if err != nil {
		return Page{}, err
	}
	page := Page{Changes: []change.Change{}}
	if len(rows) > limit {
		rows, page.Next = rows[:limit], strconv.FormatInt(rows[limit-1].Number, 10)
	}
	for _, row := range rows {
		r, err := recordOf(query.ChangeByIDRow(row))
		if err != nil {
			return Page{}, err
		}
		c, err := s.view(ctx, r)
		if err != nil {
			return Page{}, err
		}
		page.Changes = append(page.Changes, c)
	}
	return page, nil
}

// view adds what is derived on reading.
func (s *Service) view(ctx context.Context, r *record) (c change.Change, err error) {
	c = r.Change
	c.Job = r.job()
	for i := range c.Statements {
		c.Statements[i].Applied = i < r.applied
	}
	if state := r.online; state != nil && (state.Phase != "" || state.Paused) {
		c.Progress, c.Reason, c.Notes = new(state.Progress), state.Reason, state.Notes
		c.Progress.Phase = cmp.Or(state.Phase, change.Preparing)
	}
	switch r.Status {
	case change.Offered:
		c.Offer, c.Error = &change.Offer{ID: r.ID, ExpiresAt: r.offerEnds}, nil
	case change.Waiting, change.Queued:
		c.LongWait = r.Status == change.Queued && r.now.Sub(r.QueuedAt) >= s.config.Timing.LongWait
		if lease := cmp.Or(r.queueLease, r.attemptLease); lease != "" {
			c.Reason, err = queued.Reason(ctx, s.locks, lease)
		}
	case change.Busy, change.Running:
	default:
		c.Reason = nil
	}
	return c, err
}
