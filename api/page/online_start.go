package page

import (
	"errors"
	"strings"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/lockengine"
)

// onlineFields pass from the form to the plan, and from there back or on to the start.
var onlineFields = []string{"kind", "name", "order_by", "partition_by", "engine", "like", "hold_swap", "sql"}

func (c *call) wantsBackfill() bool { return c.get("kind") == string(change.KindBackfill) }

// askOnline opens the form of a rebuild or backfill, with what was typed before the plan if there was one.
func (c *call) askOnline() error {
	t, err := c.service.Table(c.ctx, c.who, c.get("name"))
	if err != nil {
		return err
	}
	if c.wantsBackfill() {
		return c.open(c.backfillDialog(t.Table))
	}
	return c.open(c.rebuildDialog(t.Table))
}

func (c *call) readOnline() (change.Online, error) {
	t, err := c.namedTable()
	o := change.Online{Database: t.Database, Force: c.get("force") != ""}
	if c.wantsBackfill() {
		o.Backfill = c.editorText()
		return o, err
	}
	text := func(name string) string { return strings.TrimSpace(c.get(name)) }
	o.Rebuild = &change.Rebuild{
		Table: t.String(), OrderBy: text("order_by"), PartitionBy: text("partition_by"), Engine: text("engine"), Like: text("like"), HoldSwap: c.get("hold_swap") != "",
	}
	return o, err
}

func (c *call) planOnline() error {
	o, err := c.readOnline()
	if err != nil {
		return err
	}
	preview, err := c.service.Changes.DryRunOnline(c.ctx, c.who, o)
	if err != nil {
		return c.correct(err)
	}
	return c.open(c.planDialog(preview))
}

func (c *call) startOnline() error {
	o, err := c.readOnline()
	if err != nil {
		return err
	}
	started, err := c.service.Changes.SubmitOnline(c.ctx, c.who, schemachange.OnlineSubmission{ID: c.get("id"), Online: o})
	if errors.Is(err, lockengine.Conflict) && !o.Force {
		// An obstacle may have come up since the plan, which then had no way to force it.
		if preview, err := c.service.Changes.DryRunOnline(c.ctx, c.who, o); err == nil && len(preview.Plan.Obstacles) > 0 {
			return c.open(c.planDialog(preview))
		}
	}
	if err != nil {
		return c.refuse("Not started", err)
	}
	if started.Status.Ended() {
		return c.tell(changeToast(started))
	}
	return c.tell(toast{tone: active, title: capital(string(started.Kind)) + " submitted", subject: started.Label, text: "You will be told here when it ends."})
}
