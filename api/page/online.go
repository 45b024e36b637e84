package page

import (
	"context"
	"net/http"
	"time"

	"github.com/a-h/templ"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/progress"
	"github.com/tablelock/tablelock/internal/schemachange"
)

// resultLife is how long a table's page shows the result of a rebuild or backfill. Its job keeps it.
const resultLife = 24 * time.Hour

// onlineChanges returns a table's rebuilds and backfills that go on, and the latest one if that has just ended.
func (c *call) onlineChanges(table string) ([]change.Change, error) {
	list, err := c.service.Changes.List(c.ctx, c.who, schemachange.Filter{Table: table})
	if err == nil && list.Next != "" {
		// One that runs for days can be behind a whole page of later changes.
		var older schemachange.Page
		older, err = c.service.Changes.List(c.ctx, c.who, schemachange.Filter{Table: table, Status: change.Running, Cursor: list.Next})
		list.Changes = append(list.Changes, older.Changes...)
	}
	var shown []change.Change
	for _, ch := range list.Changes {
		if ch.Kind.IsOnline() && (!ch.Status.Ended() || len(shown) == 0 && time.Since(ch.EndedAt) < resultLife) {
			shown = append(shown, ch)
		}
	}
	return shown, err
}

func (c *call) maySteer(ch change.Change) bool {
	return ch.Person == c.who.Email || c.who.Can(access.LocksManage)
}

func (c *call) followOnline() error {
	ch, err := c.service.Changes.Show(c.ctx, c.who, c.get("id"))
	if err != nil {
		return err
	}
	return c.render(http.StatusOK, c.onlineCard(ch))
}

func (c *call) askSwap() error         { return c.askAboutChange(swapDialog) }
func (c *call) askCancelOnline() error { return c.askAboutChange(cancelOnlineDialog) }

func (c *call) askAboutChange(dialog func(change.Change) templ.Component) error {
	ch, err := c.service.Changes.Show(c.ctx, c.who, c.get("id"))
	if err != nil {
		return err
	}
	return c.open(dialog(ch))
}

func (c *call) pause() error {
	return c.steer(c.service.Changes.Pause, "Not paused", toast{title: "Paused", text: "It stops after the piece that it is copying, and keeps its lock."})
}

func (c *call) resume() error {
	return c.steer(c.service.Changes.Resume, "Not resumed", toast{title: "Resumed"})
}

func (c *call) swap() error {
	return c.steer(c.service.Changes.Swap, "Not swapped", toast{title: "Swap requested", text: "It follows as soon as the copy is current."})
}

func (c *call) steer(act func(context.Context, access.Principal, string) (change.Change, error), refused string, done toast) error {
	ch, err := act(c.ctx, c.who, c.get("id"))
	if err != nil {
		return c.refuse(refused, err)
	}
	done.id, done.tone, done.subject = "steer-"+ch.ID, active, ch.Label
	return c.tell(done)
}

func pace(p *change.Progress) string {
	if !progress.HasPace(p) {
		return ""
	}
	return joined(number(p.RowsPerSecond)+" rows a second", seconds(float64(p.SecondsLeft))+" left")
}
