package page

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/model/event"
)

// streamLife bounds how long a stream outlives its sign-in. The browser resumes it.
const streamLife = time.Minute

// events streams a toast for each ending of the person's changes and jobs.
func (c *call) events() error {
	after, err := c.service.LatestEvent(c.ctx, c.who)
	if err != nil {
		return err
	}
	if seen, err := strconv.ParseInt(c.get("after"), 10, 64); err == nil {
		after = min(after, seen)
	}
	ctx, cancel := context.WithTimeout(c.r.Context(), streamLife)
	defer cancel()
	defer context.AfterFunc(c.serving, cancel)()

	c.w.Header().Set("Content-Type", "text/event-stream")
	c.w.Header().Set("X-Accel-Buffering", "no")
	send := func(id int64, html string) error {
		data := strings.NewReplacer("\r", " ", "\n", "\ndata: ").Replace(html)
		if _, err := fmt.Fprintf(c.w, "id: %d\ndata: %s\n\n", id, data); err != nil {
			return err
		}
		return http.NewResponseController(c.w).Flush()
	}
	// However the stream ends, the browser asks again from the last id that it saw.
	_ = send(after, "")
	_ = c.service.FollowEvents(ctx, c.who, after, func(e event.Event) error {
		var html strings.Builder
		if err := endingOf(e).html().Render(ctx, &html); err != nil {
			return err
		}
		return send(e.ID, html.String())
	})
	return nil
}

// endingOf is the toast for an ending. An action's answer and the feed may both
// bring it, and its id makes them one.
func endingOf(e event.Event) toast {
	t := toast{
		id: fmt.Sprintf("%s-%s", e.Kind, e.Subject), tone: lookOf(e.Status).tone,
		title: capital(string(e.Kind)) + " " + e.Status, subject: e.Label,
	}
	if tables := strings.Join(e.Tables, ", "); !strings.Contains(e.Label, tables) {
		t.subject += " · " + tables
	}
	if e.Error != nil {
		t.text = sentence(e.Error.Message)
	}
	if e.Job != "" {
		t.link = jobLink(e.Job)
	}
	return t
}
