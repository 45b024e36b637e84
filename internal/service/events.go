package service

import (
	"context"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/event"
	"github.com/tablelock/tablelock/internal/postgres"
)

// LatestEvent returns the id of the person's newest event, or 0. A person gets only their own, so it needs no permission.
func (s *Service) LatestEvent(ctx context.Context, p access.Principal) (int64, error) {
	return s.Holder.DB.Query.LatestEvent(ctx, p.Email)
}

// FollowEvents sends the person's events after that id, in order and as they happen,
// until ctx ends or send fails. It returns that error.
func (s *Service) FollowEvents(ctx context.Context, p access.Principal, after int64, send func(event.Event) error) error {
	const batch = 500
	// An id from before the database was restored would hide every new event.
	latest, err := s.LatestEvent(ctx, p)
	if err != nil {
		return err
	}
	after = min(after, latest)
	return s.Holder.DB.Watch(ctx, postgres.EventChannel, p.Email, func() (bool, error) {
		for {
			events, err := s.Holder.DB.Query.EventsAfter(ctx, p.Email, after, batch)
			for _, e := range events {
				if err := send(event.Event(e)); err != nil {
					return true, err
				}
				after = e.ID
			}
			if len(events) < batch {
				return false, err
			}
		}
	})
}
