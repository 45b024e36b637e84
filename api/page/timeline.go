package page

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// mostLeases bounds the work for one picture. The page says when it is reached.
	mostLeases = 10_000
	mostLanes  = 30
	mostCosts  = 8
	// briefWait is how long a request may take to be granted without counting as having waited.
	briefWait = time.Second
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
	// lanes and steps have the most waiting first.
	lanes []*lane
	steps []cost
	// since is set if requests made before then were left out.
	since time.Time
}

// lane is one table's part of the chart.
type lane struct {
	line         lockengine.QueueKey
	holds, waits []stretch
	waited       time.Duration
}

// stretch is the part of a hold or a wait that is within the period.
type stretch struct {
	lease    *lease.Lease
	parts    []lockengine.Part
	from, to time.Time
}

func (s stretch) length() time.Duration { return s.to.Sub(s.from) }

// cost is the waiting that one step caused.
type cost struct {
	name, line string
	waited     time.Duration
	// job is the run of it that caused the most.
	job   string
	worst time.Duration
}

func (c *call) timeline() error {
	p := periods[2]
	if i := slices.IndexFunc(periods, func(p period) bool { return p.name == c.get("period") }); i >= 0 {
		p = periods[i]
	}
	to := time.Now()
	if chosen, err := time.Parse(time.RFC3339, c.get("to")); err == nil && chosen.Before(to) {
		to = chosen
	}
	f := postgres.HistoryFilter{From: to.Add(-p.length), To: to, Limit: mostLeases}
	if c.get("name") != "" {
		table, err := c.namedTable()
		if err != nil {
			return err
		}
		f.Queue = lockengine.Resource{Table: table.String()}.Queue()
	}
	leases, err := c.service.History(c.ctx, c.who, f)
	if err != nil {
		return err
	}
	ch := plot(leases, f)
	ch.period = p
	// Long periods are costly to read, and do not move while one looks.
	return c.show(view{"Timeline", "Timeline", p.length <= time.Hour}, c.timelineView(ch))
}

// plot takes leases newest first.
func plot(leases []*lease.Lease, f postgres.HistoryFilter) chart {
	ch := chart{from: f.From, to: f.To}
	if len(leases) == f.Limit {
		ch.since = leases[len(leases)-1].RequestedAt
	}
	lanes := make(map[lockengine.QueueKey]*lane)
	for _, l := range slices.Backward(leases) {
		ended := cmp.Or(l.EndedAt, &l.Now)
		granted := cmp.Or(l.GrantedAt, ended)
		for _, claim := range lockengine.Claims(l.Resources) {
			if f.Queue != "" && claim.Line != f.Queue {
				continue
			}
			if lanes[claim.Line] == nil {
				lanes[claim.Line] = &lane{line: claim.Line}
			}
			ln, whole := lanes[claim.Line], stretch{l, claim.Parts, f.From, f.To}
			if hold := whole.within(*granted, *ended); hold.length() > 0 {
				ln.holds = append(ln.holds, hold)
			}
			if wait := whole.within(l.RequestedAt, *granted); wait.length() > 0 && granted.Sub(l.RequestedAt) >= briefWait {
				ln.waits = append(ln.waits, wait)
			}
		}
	}
	steps := make(map[[2]string]cost)
	for _, ln := range lanes {
		if ln.blame(steps); len(ln.holds)+len(ln.waits) > 0 {
			ch.lanes = append(ch.lanes, ln)
		}
	}
	slices.SortFunc(ch.lanes, func(a, b *lane) int { return cmp.Or(cmp.Compare(b.waited, a.waited), cmp.Compare(a.line, b.line)) })
	ch.steps = slices.SortedFunc(maps.Values(steps), func(a, b cost) int {
		return cmp.Or(cmp.Compare(b.waited, a.waited), cmp.Compare(a.name, b.name), cmp.Compare(a.line, b.line))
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

// blame charges each hold with the time that conflicting requests waited during it.
// A request for several tables keeps its wait only on those where a holder was in its way.
func (ln *lane) blame(steps map[[2]string]cost) {
	caused := make([]time.Duration, len(ln.holds))
	// Holds of one shape conflict alike, so the engine is asked once for each.
	shapes := make(map[string]int)
	shapeOf := make([]int, len(ln.holds))
	for i, h := range ln.holds {
		key := fmt.Sprint(h.parts)
		if _, seen := shapes[key]; !seen {
			shapes[key] = i
		}
		shapeOf[i] = shapes[key]
	}
	ln.waits = slices.DeleteFunc(ln.waits, func(w stretch) bool {
		conflicts, blocked := make(map[int]bool), false
		for i, h := range ln.holds {
			if !h.from.Before(w.to) || !w.from.Before(h.to) || slices.Contains(w.lease.Ancestors, h.lease.ID) {
				continue
			}
			conflict, known := conflicts[shapeOf[i]]
			if !known {
				line := lockengine.Queue{Key: ln.line, Holders: []*lockengine.Entry{{Parts: h.parts}}}
				conflict = line.Preview(&lockengine.Entry{Parts: w.parts}) != nil
				conflicts[shapeOf[i]] = conflict
			}
			if conflict {
				caused[i], blocked = caused[i]+w.within(h.from, h.to).length(), true
			}
		}
		return !blocked && len(w.lease.Queues) > 1
	})
	for _, w := range ln.waits {
		ln.waited += w.length()
	}
	for i, h := range ln.holds {
		if caused[i] == 0 {
			continue
		}
		key := [2]string{stepName(h.lease), ln.line.String()}
		step := steps[key]
		step.name, step.line, step.waited = key[0], key[1], step.waited+caused[i]
		if caused[i] > step.worst {
			step.job, step.worst = h.lease.JobID, caused[i]
		}
		steps[key] = step
	}
}

// stepName is the same for every run of a step. A workflow's id is not.
func stepName(l *lease.Lease) string {
	job := l.Job
	if l.Run != nil {
		job = l.Run.WorkflowType
	}
	if l.Class != lockengine.ClassStep {
		return cmp.Or(l.Label, job, l.Step)
	}
	return cmp.Or(joined(job, l.Step), l.Label, "Unnamed job")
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

// stack puts overlapping stretches on levels, and returns how many it used.
func (ch chart) stack(stretches []stretch) (bars []bar, levels int) {
	var last []int
	for _, s := range slices.SortedStableFunc(slices.Values(stretches), func(a, b stretch) int { return a.from.Compare(b.from) }) {
		b := bar{stretch: s, x: ch.share(s.from), end: ch.share(s.to)}
		b.level = slices.IndexFunc(last, func(i int) bool { return bars[i].end <= b.x })
		if b.level < 0 && len(last) < mostLevels {
			b.level, last = len(last), append(last, len(bars))
			bars = append(bars, b)
			continue
		}
		full := b.level < 0
		if full {
			b.level = mostLevels - 1
		}
		if before := &bars[last[b.level]]; full || b.end-before.x < 2*thinnest {
			before.end, before.merged = max(before.end, b.end), before.merged+1
			continue
		}
		last[b.level], bars = len(bars), append(bars, b)
	}
	return bars, len(last)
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

// tableCosts lists the lanes that had any waiting.
func (ch chart) tableCosts() []*lane {
	n := slices.IndexFunc(ch.lanes, func(ln *lane) bool { return ln.waited == 0 })
	if n < 0 {
		n = len(ch.lanes)
	}
	return ch.lanes[:min(n, mostCosts)]
}

// cutShort reports whether the hold ended in any way but with its work done.
func (b bar) cutShort() bool {
	return b.merged == 0 && b.lease.Outcome != "" && b.lease.Outcome != lease.Done
}

func outcomeWords(o lease.Outcome) string { return "as " + strings.ReplaceAll(string(o), "_", " ") }
