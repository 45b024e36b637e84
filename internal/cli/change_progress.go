package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/progress"
	"github.com/tablelock/tablelock/internal/rest"
)

const (
	barWidth = 16
	barPoll  = time.Second
	// logEvery is how often the figures are written where no bar can be drawn.
	logEvery = 30 * time.Second
)

// followChange stays until a change has ended or is offered.
func (a *app) followChange(ctx context.Context, c *rest.Client, now *rest.Change) (*rest.Change, error) {
	view, poll := &changeView{line: &statusLine{w: a.stderr}, name: "the change " + now.ID}, followPoll
	if now.Online != "" {
		poll = barPoll
	}
	return follow(ctx, view.line, view.name, now, view.show, func() (*rest.Change, error) {
		resp, err := c.GetChangeWithResponse(ctx, now.ID, &rest.GetChangeParams{WaitSeconds: new(poll.Seconds())})
		if err != nil {
			return nil, err
		}
		return resp.JSON200, nil
	})
}

// changeView shows a change on stderr while it goes on.
type changeView struct {
	line *statusLine
	name string
	// state and reason are the last ones that it told.
	state, reason string
	loggedAt      time.Time
	toldReady     bool
}

func (v *changeView) show(c *rest.Change) (goesOn bool) {
	if c.Status.Ended() || c.Status == change.Offered {
		return false
	}
	p := progress.Of(*c)
	if p == nil {
		v.line.say(v.name + " is " + because(c.Status, c.Reason))
		return true
	}
	state := progress.State(p)
	// A reason is too long for the bar's line.
	if c.Reason == nil {
		v.reason = ""
	} else if c.Reason.Message != v.reason {
		v.reason = c.Reason.Message
		v.line.say(v.name + " is " + because(state, c.Reason))
	}
	if progress.AwaitsSwap(p) && !v.toldReady {
		v.toldReady = true
		v.line.say("the copy is ready, and is kept current; " + howToSwap(c))
	}
	if !v.line.draw(bar(p)) && (state != v.state || time.Since(v.loggedAt) >= logEvery) {
		v.state, v.loggedAt = state, time.Now()
		v.line.say(v.name + " is " + figures(p))
	}
	return true
}

func howToSwap(c *rest.Change) string {
	return fmt.Sprintf("put it in place with 'tablelock change swap %s'", c.ID)
}

// bar abbreviates its numbers to fit 80 columns.
func bar(p *change.Progress) string {
	percent := progress.Percent(p)
	done := barWidth * percent / 100
	return fmt.Sprintf("[%s%s] %3d%% %s, %s/%s rows%s", strings.Repeat("#", done), strings.Repeat("-", barWidth-done),
		percent, progress.State(p), abbreviated(p.RowsDone), abbreviated(p.RowsTotal), pace(p))
}

func figures(p *change.Progress) string {
	return fmt.Sprintf("%s: %s of %s (%d%%)%s", progress.State(p), grouped(p.RowsDone), counted(p.RowsTotal, "row"), progress.Percent(p), pace(p))
}

func pace(p *change.Progress) string {
	if !progress.HasPace(p) {
		return ""
	}
	return fmt.Sprintf(", %s/s, %s left", abbreviated(p.RowsPerSecond), time.Duration(p.SecondsLeft)*time.Second)
}

func abbreviated(n int64) string {
	return strings.ReplaceAll(humanize.SIWithDigits(float64(n), 1, ""), " ", "")
}

func progressFields(w io.Writer, c *rest.Change) {
	switch p := progress.Of(*c); {
	case p != nil:
		field(w, "Progress", figures(p))
		if progress.AwaitsSwap(p) {
			field(w, "Swap", "held; "+howToSwap(c))
		} else if p.HoldSwap && progress.CanStop(*c) {
			field(w, "Swap", "held")
		}
	case c.Progress == nil:
	case c.Status.Ended():
		field(w, "Old table", c.Progress.OldTable)
	case c.Progress.Paused:
		field(w, "Progress", "paused")
	}
}

func listedStatus(c rest.Change) string {
	if p := progress.Of(c); p != nil {
		return fmt.Sprintf("%s (%s, %d%%)", c.Status, progress.State(p), progress.Percent(p))
	}
	return withLongWait(c.Status, c.LongWait)
}
