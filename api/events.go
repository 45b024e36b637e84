package api

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/model/event"
	"github.com/tablelock/tablelock/internal/rest"
)

// keepAlive is under the idle time-outs that proxies usually have.
const keepAlive = 15 * time.Second

func (h *handlers) FollowEvents(ctx context.Context, r rest.FollowEventsRequestObject) (rest.FollowEventsResponseObject, error) {
	if last := r.Params.LastEventID; last != nil {
		return &stream{handlers: h, ctx: ctx, last: *last}, nil
	}
	latest, err := h.service.LatestEvent(ctx, caller(ctx))
	return &stream{handlers: h, ctx: ctx, last: latest}, err
}

// stream is the answer to FollowEvents.
type stream struct {
	*handlers
	ctx  context.Context
	last int64
}

// VisitFollowEventsResponse returns no error: once the status is sent, all that
// the client can be told is that the stream ended, and it then resumes.
func (s *stream) VisitFollowEventsResponse(w http.ResponseWriter) error {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no")
	for s.serving.Err() == nil && s.ctx.Err() == nil {
		if err := s.followAWhile(w); err != nil {
			s.log.Debug("an event stream ended", zap.Error(err))
			break
		}
	}
	return nil
}

// followAWhile sends a sign of life, and then events until the next is due.
func (s *stream) followAWhile(w http.ResponseWriter) error {
	// An id with no data is no event, but gives the client a place to resume from.
	if err := s.send(w, fmt.Sprintf("id: %d\n\n", s.last)); err != nil {
		return err
	}
	ctx, cancel := s.bounded(s.ctx, keepAlive)
	defer cancel()
	err := s.service.FollowEvents(ctx, caller(ctx), s.last, func(e event.Event) error {
		data, err := json.Marshal(e)
		if err == nil {
			err = s.send(w, fmt.Sprintf("id: %d\nevent: %s\ndata: %s\n\n", e.ID, e.Kind, data))
		}
		if err == nil {
			s.last = e.ID
		}
		return err
	})
	if ctx.Err() == nil {
		return err
	}
	return nil
}

// send writes only while the token is still valid.
func (s *stream) send(w http.ResponseWriter, text string) error {
	p := caller(s.ctx)
	if _, err := s.service.Directory.TokenOwner(s.ctx, p.TokenID, p.Channel); err != nil {
		return err
	}
	control := http.NewResponseController(w)
	if err := control.SetWriteDeadline(time.Now().Add(2 * keepAlive)); err != nil {
		return err
	}
	if _, err := fmt.Fprint(w, text); err != nil {
		return err
	}
	return control.Flush()
}
