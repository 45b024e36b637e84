package page

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/waits"
	"github.com/tablelock/tablelock/internal/model/history"
	"github.com/tablelock/tablelock/internal/service"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	mostLanes = 30
	mostCosts = 8
)

// period is a length of time that the timeline can show.
type period struct {
	name, label  string
	length, tick time.Duration
}

const day = 24 * time.Hour

var periods = []period{
	{"5m", "5 minutes", 5 * time.Minute, time.Minute},
	{"15m", "15 minutes", 15 * time.Minute, 3 * time.Minute},
	{"1h", "1 hour", time.Hour, 10 * time.Minute},
	{"6h", "6 hours", 6 * time.Hour, time.Hour},
	{"24h", "24 hours", day, 4 * time.Hour},
	{"7d", "7 days", 7 * day, day},
	{"30d", "30 days", 30 * day, 5 * day},
}

// chart is the holds and waits of one period.
type chart struct {
	period
	from, to time.Time
	// lanes have the most waiting first.
	lanes []*lane
	costs history.Costs
}

// lane is one table's part of the chart. Its waits are the times when it was the table in the way.
type lane struct {
	line         lockengine.QueueKey
	holds, waits []stretch
	cost         history.TableCost
}

// stretch is the part of a hold or a wait that is within the period.
type stretch struct {
	lease    *lease.Lease
	from, to time.Time
	// cutShort marks a hold that ended in any way but with its work done.
	cutShort bool
}

func (s stretch) length() time.Duration { return s.to.Sub(s.from) }

func (c *call) timeline() error {
	p := periods[2]
	if i := slices.IndexFunc(periods, func(p period) bool { return p.name == c.get("period") }); i >= 0 {
		p = periods[i]
	}
	to := time.Now()
	if chosen, err := time.Parse(time.RFC3339, c.get("to")); err == nil && chosen.Before(to) {
		to = chosen
	}
	found, err := c.service.Period(c.ctx, c.who, service.Scope{From: to.Add(-p.length), To: to, Table: c.get("name")})
	if err != nil {
		return err
	}
	ch := plot(found)
	ch.period = p
	// Long periods are costly to read, and do not move while one looks.
	return c.show(view{"Timeline", "Timeline", p.length <= time.Hour}, c.timelineView(ch))
}

func plot(p waits.Period) chart {
	ch := chart{from: p.From, to: p.To}
	lanes := make(map[history.Target]*lane)
	laneOf := func(queue lockengine.QueueKey) *lane {
		target := history.TargetOf(queue)
		if lanes[target] == nil {
			lanes[target] = &lane{line: queue}
		}
		return lanes[target]
	}
	// A wait is one bar for as long as one table is in its way, whoever holds that.
	type place struct {
		queue lockengine.QueueKey
		lane  *lane
		index int
	}
	latest := make(map[*lease.Lease]place)
	ch.costs = p.Costs(func(c waits.Charge) {
		if at := latest[c.Waiter]; at.queue == c.Queue && at.lane.waits[at.index].to.Equal(c.From) {
			at.lane.waits[at.index].to = c.To
			return
		}
		ln := laneOf(c.Queue)
		latest[c.Waiter], ln.waits = place{c.Queue, ln, len(ln.waits)}, append(ln.waits, stretch{lease: c.Waiter, from: c.From, to: c.To})
	})
	for _, cost := range ch.costs.Tables {
		lanes[cost.Target].cost = cost
	}
	for _, l := range p.Leases {
		granted, held := waits.Granted(l)
		hold := stretch{l, p.From, p.To, l.Outcome != "" && l.Outcome != lease.Done}.within(granted, *cmp.Or(l.EndedAt, &l.Now))
		for _, queue := range l.Queues {
			// Beside the one table that was asked for, only those in the way of its requests have a lane.
			if held && hold.length() > 0 && (p.Queue == "" || p.Queue == queue || lanes[history.TargetOf(queue)] != nil) {
				ln := laneOf(queue)
				ln.holds = append(ln.holds, hold)
			}
		}
	}
	ch.lanes = slices.SortedFunc(maps.Values(lanes), func(a, b *lane) int {
		return cmp.Or(cmp.Compare(b.cost.Seconds, a.cost.Seconds), cmp.Compare(a.line, b.line))
	})
	return ch
}

func (s stretch) within(from, to time.Time) stretch {
	if from.After(s.from) {
		s.from = from
	}
	if to.Before(s.to) {
		s.to = to
	}
	return s
}

// bar is a stretch as drawn, or several that are too close to tell apart. x is a share of the width.
type bar struct {
	stretch
	x, end        float64
	level, merged int
}

const (
	mostLevels = 3
	thinnest   = 0.002
)

func (ch chart) share(t time.Time) float64 {
	return float64(t.Sub(ch.from)) / float64(ch.to.Sub(ch.from))
}

// stack puts overlapping stretches on levels, and returns how many it used. Holds that were
// cut short merge only with each other, and come last so that no neighbour is drawn over them.
func (ch chart) stack(stretches []stretch) (bars []bar, levels int) {
	type slot struct {
		level    int
		cutShort bool
	}
	var busyUntil []float64
	last := make(map[slot]int)
	for _, s := range slices.SortedStableFunc(slices.Values(stretches), func(a, b stretch) int { return a.from.Compare(b.from) }) {
		b := bar{stretch: s, x: ch.share(s.from), end: ch.share(s.to)}
		if b.level = slices.IndexFunc(busyUntil, func(end float64) bool { return end <= b.x }); b.level < 0 {
			if len(busyUntil) < mostLevels {
				busyUntil = append(busyUntil, 0)
			}
			b.level = len(busyUntil) - 1
		}
		busyUntil[b.level] = max(busyUntil[b.level], b.end)
		at := slot{b.level, b.cutShort}
		if i, found := last[at]; found && (b.x < bars[i].end || b.end-bars[i].x < 2*thinnest) {
			bars[i].end, bars[i].merged = max(bars[i].end, b.end), bars[i].merged+1
			continue
		}
		last[at], bars = len(bars), append(bars, b)
	}
	hatched := slices.DeleteFunc(slices.Clone(bars), func(b bar) bool { return !b.cutShort })
	return append(slices.DeleteFunc(bars, func(b bar) bool { return b.cutShort }), hatched...), len(busyUntil)
}

func (b bar) describe(verb string) string {
	name, detail := nameOf(b.lease.Who)
	text := fmt.Sprintf("%s\n%s for %s from", joined(name, detail), verb, age(b.length()))
	if b.merged > 0 {
		text = fmt.Sprintf("%s, beginning with\n%s", count(b.merged+1, "request"), text)
	}
	return text
}

func (ch chart) ticks() []time.Time {
	var ticks []time.Time
	for t := ch.from.Truncate(ch.tick).Add(ch.tick); t.Before(ch.to); t = t.Add(ch.tick) {
		ticks = append(ticks, t)
	}
	return ticks
}

func percent(share float64) string { return fmt.Sprintf("%.3f%%", 100*share) }

func outcomeWords(o lease.Outcome) string { return "as " + strings.ReplaceAll(string(o), "_", " ") }
