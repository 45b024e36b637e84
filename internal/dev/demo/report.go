package demo

import (
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/tablelock/tablelock/internal/scan"
	"github.com/tablelock/tablelock/lockengine"
)

// Report is the demo's result.
type Report struct {
	// OK means that every collision did damage without locks, and none with them.
	OK         bool        `json:"ok"`
	Collisions []Collision `json:"collisions"`
	// Scan is what `tablelock scan` finds afterwards.
	Scan []*scan.Collision `json:"scan"`
}

// Collision is one set of jobs, run both ways.
type Collision struct {
	Name     string  `json:"name"`
	Title    string  `json:"title"`
	Unlocked Outcome `json:"unlocked"`
	Locked   Outcome `json:"locked"`
}

// Outcome is what ClickHouse held afterwards, and how it came about.
type Outcome struct {
	Expected uint64 `json:"expected"`
	Rows     uint64 `json:"rows"`
	Lost     uint64 `json:"lost"`
	Doubled  uint64 `json:"doubled"`
	// Undeleted counts rows that a job had deleted.
	Undeleted uint64    `json:"undeleted"`
	Timeline  []Attempt `json:"timeline"`
}

// Attempt is one run of a job's step. Times are seconds from the first job's start.
type Attempt struct {
	Job     string  `json:"job"`
	Attempt int     `json:"attempt"`
	Asked   float64 `json:"asked"`
	Started float64 `json:"started"`
	Ended   float64 `json:"ended"`
	Killed  bool    `json:"killed,omitempty"`
	// WaitedFor is the job that tablelock named as being in the way, and Reason its code.
	WaitedFor string                `json:"waited_for,omitempty"`
	Reason    lockengine.ReasonCode `json:"reason,omitempty"`
}

func (o Outcome) damaged() bool { return o.Lost+o.Doubled+o.Undeleted > 0 }

// faults lists what did not go as the demo claims.
func faults(collisions []Collision) []string {
	var found []string
	for _, c := range collisions {
		if !c.Unlocked.damaged() {
			found = append(found, c.Name+" did no damage without locks")
		}
		if c.Locked.damaged() {
			found = append(found, c.Name+" did damage with locks")
		}
	}
	return found
}

// Print writes the report for a terminal.
func (r Report) Print(w io.Writer) {
	for i, c := range r.Collisions {
		fmt.Fprintf(w, "\n%d. %s\n", i+1, c.Title)
		c.Unlocked.print(w, "without locks")
		c.Locked.print(w, "with locks")
	}
	fmt.Fprintf(w, "\n%s working   %s waiting for a lock   Each timeline has its own scale.\n", working, waiting)
	fmt.Fprintln(w, "\nWhat 'tablelock scan' finds in the query log afterwards:")
	for _, c := range r.Scan {
		_, _ = message.NewPrinter(language.English).Fprintf(w, "   %-23s%7d rows   %s\n", c.Kind, c.Rows, c.Table)
	}
	fmt.Fprintln(w)
	if r.OK {
		fmt.Fprintln(w, "Every collision damaged its table without locks. With locks, none did.")
		return
	}
	fmt.Fprintf(w, "FAILED: %s.\n", strings.Join(faults(r.Collisions), "; "))
}

func (o Outcome) print(w io.Writer, label string) {
	p := message.NewPrinter(language.English)
	text := p.Sprintf("%d rows (%d expected): %d lost, %d doubled", o.Rows, o.Expected, o.Lost, o.Doubled)
	if o.Undeleted > 0 {
		text += p.Sprintf(", %d deleted rows published", o.Undeleted)
	}
	fmt.Fprintf(w, "   %-15s%s\n", label, text)
	var end float64
	for _, a := range o.Timeline {
		end = max(end, a.Ended)
	}
	for _, a := range o.Timeline {
		name := a.Job
		if a.Attempt > 1 {
			name += " (retry)"
		}
		fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("     %-13s%-*s  %s", name, barWidth+1, a.bar(end), a.remark()), " "))
	}
}

const (
	barWidth = 26
	working  = "█"
	waiting  = "·"
)

func (a Attempt) bar(end float64) string {
	column := func(seconds float64) int { return int(seconds / max(end, 0.001) * barWidth) }
	started := column(a.Started)
	asked := started
	if a.WaitedFor != "" {
		asked = column(a.Asked)
	}
	return strings.Repeat(" ", asked) + strings.Repeat(waiting, started-asked) + strings.Repeat(working, max(column(a.Ended)-started, 1))
}

func (a Attempt) remark() string {
	switch {
	case a.Killed:
		return "kill -9; its INSERT runs on"
	case a.WaitedFor == "":
		return ""
	case a.WaitedFor == a.Job:
		return "waited until that INSERT was killed"
	case a.Reason == lockengine.Releasing:
		return "waited for " + a.WaitedFor + "'s mutation"
	}
	return "waited for " + a.WaitedFor
}
