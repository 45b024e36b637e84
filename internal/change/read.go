package change

import (
	"cmp"
	"context"
	"strconv"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/internal/turn"
	"github.com/tablelock/tablelock/lockengine"
)

// Show returns a change to its submitter, or to someone who may see every waiter.
func (s *Service) Show(ctx context.Context, p auth.Principal, id string) (Change, error) {
	r, err := s.visible(ctx, p, id)
	if err != nil {
		return Change{}, err
	}
	return s.view(ctx, r)
}

func (s *Service) visible(ctx context.Context, p auth.Principal, id string) (*record, error) {
	r, err := s.get(ctx, id)
	if err != nil {
		return nil, err
	}
	return r, maySee(p, r)
}

// Wait is Show once the change has ended or is offered, or ctx has ended.
func (s *Service) Wait(ctx context.Context, p auth.Principal, id string) (Change, error) {
	r, err := s.visible(ctx, p, id)
	if err == nil {
		r, err = s.await(ctx, r, func(r *record) bool { return r.Status.Ended() || r.Status == Offered })
	}
	if err != nil {
		return Change{}, err
	}
	s.linger(ctx, r)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	return s.view(ctx, r)
}

// List returns the changes that the person may see, without their statements.
func (s *Service) List(ctx context.Context, p auth.Principal, f Filter) (Page, error) {
	everyone := p.Can(auth.LocksView) && !f.Mine
	if err := p.RequireEditAny(); err != nil && !p.Can(auth.LocksView) {
		return Page{}, err
	}
	if f.Table != "" {
		table, err := lockengine.ParseTable(f.Table, s.locks.ClickHouse().Database())
		if err != nil {
			return Page{}, err
		}
		f.Table = table.String()
	}
	before, err := strconv.ParseInt(cmp.Or(f.Cursor, "0"), 10, 64)
	if err != nil {
		return Page{}, lockengine.Errorf(lockengine.Invalid, "the cursor %.40q is not one that this list gave", f.Cursor)
	}
	limit := turn.Limit(f.Limit)
	records, err := store.Collect(ctx, s.store.Pool(), scan, `SELECT `+columns+`, '[]'::jsonb FROM tablelock.changes
		WHERE ($1 OR person = $2) AND ($3 = '' OR $3 = ANY(tables)) AND $4 IN ('', status) AND ($5::bigint = 0 OR number < $5)
		ORDER BY number DESC LIMIT $6`, everyone, p.Email, f.Table, store.Storable(string(f.Status)), before, limit+1)
	if err != nil {
		return Page{}, err
	}
	page := Page{Changes: []Change{}}
	if len(records) > limit {
		records, page.Next = records[:limit], strconv.FormatInt(records[limit-1].number, 10)
	}
	for _, r := range records {
		c, err := s.view(ctx, r)
		if err != nil {
			return Page{}, err
		}
		page.Changes = append(page.Changes, c)
	}
	return page, nil
}

// view adds what is derived on reading.
func (s *Service) view(ctx context.Context, r *record) (c Change, err error) {
	c = r.Change
	c.Job = r.job()
	for i := range c.Statements {
		c.Statements[i].Applied = i < r.applied
	}
	switch r.Status {
	case Offered:
		c.Offer, c.Error = &Offer{ID: r.ID, ExpiresAt: r.offerEnds}, nil
	case Waiting, Queued:
		c.LongWait = r.Status == Queued && r.now.Sub(r.QueuedAt) >= s.config.Timing.LongWait
		if lease := cmp.Or(r.lease, r.attempt); lease != "" {
			c.Reason, err = turn.Reason(ctx, s.locks, lease)
		}
	case Busy, Running:
	default:
		c.Reason = nil
	}
	return c, err
}
