// Package progress says how far a rebuild or backfill has come, in the same words on the command line and the page.
package progress

import (
	"strings"

	"github.com/tablelock/tablelock/internal/model/change"
)

// Of returns the progress of a change that is running, or nil: that of one that has ended is out of date.
func Of(c change.Change) *change.Progress {
	if c.Status != change.Running {
		return nil
	}
	return c.Progress
}

// State is what it is doing, in a word or three.
func State(p *change.Progress) string {
	switch {
	case p.Cancelling:
		return "cancelling"
	case p.Paused && !isFinishing(p):
		return "paused"
	case p.Phase == change.Ready:
		return "ready to swap"
	}
	return strings.ReplaceAll(string(p.Phase), "_", " ")
}

// Percent is the share of the rows that has been copied.
func Percent(p *change.Progress) int {
	switch {
	case p.RowsTotal > 0:
		return int(min(100*p.RowsDone/p.RowsTotal, 100))
	case p.Phase == change.Preparing, p.Phase == change.Starting:
		return 0 // The rows have yet to be counted.
	}
	return 100
}

// HasPace reports whether the rate and the time left are worth showing. They are those of the last piece.
func HasPace(p *change.Progress) bool {
	return p.RowsPerSecond > 0 && p.RowsDone < p.RowsTotal && !p.Paused && !isFinishing(p) && p.Phase != change.Ready
}

// CanStop reports whether there is still time to pause or cancel it.
func CanStop(c change.Change) bool {
	return !c.Status.Ended() && (c.Progress == nil || !isFinishing(c.Progress))
}

func isFinishing(p *change.Progress) bool {
	return p.Cancelling || p.Phase == change.Swapping || p.Phase == change.CleaningUp
}

// AwaitsSwap reports whether the copy is complete, and waits for a person to ask for the swap.
func AwaitsSwap(p *change.Progress) bool {
	return p.HoldSwap && p.Phase == change.Ready && !p.Paused && !p.Cancelling
}
