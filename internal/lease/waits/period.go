package waits

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/model/history"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

// MostLeases bounds the work for one period.
const MostLeases = 10_000

// Period is the leases that were live between two times.
type Period struct {
	From, To time.Time
	// Queue, if not empty, is the one table of interest. Leases then also has those on other tables that bear on its waits.
	Queue  lockengine.QueueKey
	Leases []*lease.Lease
	// LeftOut is zero unless there were more than MostLeases. The longest are kept, and none of the rest lasted longer than this.
	LeftOut time.Duration
}

// Read reads a period, for every table if queue is empty.
func Read(ctx context.Context, db *postgres.DB, from, to time.Time, queue lockengine.QueueKey) (Period, error) {
	var queues []lockengine.QueueKey
	if queue != "" {
		queues = append(queues, queue)
	}
	p, err := read(ctx, db, from, to, queues)
	p.Queue = queue
	return p, err
}

// read widens the queues until they include every table that one of their waiters asked for, since its wait is passed on to those behind it.
func read(ctx context.Context, db *postgres.DB, from, to time.Time, queues []lockengine.QueueKey) (Period, error) {
	distinct := func() int {
		queues = slices.Compact(slices.Sorted(slices.Values(queues)))
		return len(queues)
	}
	for {
		known := distinct()
		leases, err := db.LongestLeases(ctx, from, to, queues, MostLeases+1)
		if err != nil {
			return Period{}, err
		}
		for _, l := range leases {
			if known > 0 && len(l.Queues) > 1 && Waited(l) >= unnoticed {
				queues = append(queues, l.Queues...)
			}
		}
		if distinct() > known {
			continue
		}
		p := Period{From: from, To: to, Leases: leases}
		if len(leases) > MostLeases {
			first := leases[MostLeases]
			p.Leases, p.LeftOut = leases[:MostLeases], max(cmp.Or(first.EndedAt, &first.Now).Sub(first.RequestedAt), time.Millisecond)
		}
		return p, nil
	}
}

func (c Charge) within(from, to time.Time) Charge {
	if c.From = later(c.From, from); to.Before(c.To) {
		c.To = to
	}
	return c
}

// Costs ranks what the period's waits, other than brief ones, were for. With one table of interest those are
// the waits of its requests, and those that it caused. It also passes each charge to see, if that is not nil.
func (p Period) Costs(see func(Charge)) history.Costs {
	tables, steps := make(map[lockengine.QueueKey]*tally), make(map[string]*tally)
	names := make(map[*lease.Lease]string)
	Split(p.Leases, func(c Charge) {
		c = c.within(p.From, p.To)
		if c.Length() <= 0 || Waited(c.Waiter) < Brief || p.Queue != "" && c.Queue != p.Queue && !slices.Contains(c.Waiter.Queues, p.Queue) {
			return
		}
		if add(tables, c.Queue, c); c.Holder != nil {
			if names[c.Holder] == "" {
				names[c.Holder] = stepName(c.Holder)
			}
			add(steps, names[c.Holder], c).addHold(c)
		}
		if see != nil {
			see(c)
		}
	})
	costs := history.Costs{Tables: []history.TableCost{}, Steps: []history.StepCost{}, LeftOutSeconds: p.LeftOut.Seconds()}
	for _, queue := range ranked(tables) {
		t := tables[queue]
		costs.Tables = append(costs.Tables, history.TableCost{Target: history.TargetOf(queue), Waits: len(t.waiters), Seconds: t.waited.Seconds()})
	}
	for _, name := range ranked(steps) {
		t := steps[name]
		costs.Steps = append(costs.Steps, history.StepCost{
			Name: name, JobID: t.worst.Holder.JobID, Target: history.TargetOf(t.worst.Queue), Waits: len(t.waiters), Seconds: t.waited.Seconds(),
		})
	}
	return costs
}

// tally adds up the charges of one table or step.
type tally struct {
	waited  time.Duration
	waiters map[*lease.Lease]bool
	// A step's are also added up by holder and table.
	holds map[Cause]time.Duration
	worst Cause
}

func add[K comparable](tallies map[K]*tally, key K, c Charge) *tally {
	t := tallies[key]
	if t == nil {
		t = &tally{waiters: make(map[*lease.Lease]bool), holds: make(map[Cause]time.Duration)}
		tallies[key] = t
	}
	t.waited, t.waiters[c.Waiter] = t.waited+c.Length(), true
	return t
}

func (t *tally) addHold(c Charge) {
	hold := Cause{Queue: c.Queue, Holder: c.Holder}
	if t.holds[hold] += c.Length(); t.holds[hold] > t.holds[t.worst] {
		t.worst = hold
	}
}

func ranked[K cmp.Ordered](tallies map[K]*tally) []K {
	return slices.SortedFunc(maps.Keys(tallies), func(a, b K) int {
		return cmp.Or(cmp.Compare(tallies[b].waited, tallies[a].waited), cmp.Compare(a, b))
	})
}

// stepName is the same for every run of a step. A workflow's id is not, nor is the label of a proxy's appends, which has their rate.
func stepName(l *lease.Lease) string {
	job := l.Job
	if l.Run != nil {
		job = l.Run.WorkflowType
	}
	switch {
	case l.Class != lockengine.ClassStep:
		return cmp.Or(l.Label, job, l.Step, "Unnamed change")
	case l.HeldByProxy() && l.Appends() && len(l.Request.Locks) == 1 && job == "":
		return "Inserts through the proxy"
	}
	return cmp.Or(strings.Join(slices.DeleteFunc([]string{job, l.Step}, func(s string) bool { return s == "" }), " · "), l.Label, "Unnamed job")
}
