package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// scenario is a workload and the faults that it meets.
type scenario struct {
	sets []set
	// lanes is how many jobs are under way at once.
	lanes int
	// parts makes up a job's work.
	parts func(dice) []part
	// forms are the ways in which jobs hold, as often as each is listed.
	forms []form
	// streams replaces the workers and their sets with proxies, and the clients of streamTable.
	streams bool
	// replicated needs two replicas.
	replicated bool
	// tracks run side by side, so their faults overlap.
	tracks []track
}

// The scenarios' names.
const (
	// Mixed has every kind of job and every fault.
	Mixed = "mixed"
	// Replicas is Mixed on two replicas, which also lag, lose ZooKeeper and die.
	Replicas = "replicas"
	// ReplicasOnly has the same jobs, and only the replicas' faults.
	ReplicasOnly = "replicas-only"
	// Proxy has writers that know nothing of locks, behind two proxies, beside rebuilds of their table.
	Proxy = "proxy"
	// ProxyReplicas is Proxy with one proxy in front of each of two replicas.
	ProxyReplicas = "proxy-replicas"
	// Jepsen is the set test of Jepsen's report on etcd 3.4.3: one set, up to two
	// seconds between read and write, and a holder frozen every five seconds.
	Jepsen = "jepsen"
)

var scenarios = map[string]scenario{
	Mixed: {sets: mixedSets, lanes: 16, parts: partsOf(mixedSets), forms: everyForm, tracks: []track{
		{faults: workerFaults, share: 2. / 3},
		{faults: append(slices.Clone(serviceFaults), restartClickHouse), share: 1. / 3},
	}},
	Replicas: {sets: replicaSets, lanes: 32, parts: partsOf(replicaSets), forms: slices.Concat(everyForm, goForms, goForms, goForms), replicated: true, tracks: []track{
		{faults: workerFaults, share: .55},
		{faults: serviceFaults, share: .2},
		{faults: replicaFaults, share: .25},
	}},
	ReplicasOnly: {sets: mixedSets, lanes: 8, parts: partsOf(mixedSets), forms: everyForm, replicated: true, tracks: []track{{faults: replicaFaults, share: 1}}},
	Proxy: {streams: true, tracks: []track{
		{faults: proxyFaults, share: 2. / 3},
		{faults: append(slices.Clone(serviceFaults), restartClickHouse), share: 1. / 3},
	}},
	ProxyReplicas: {streams: true, replicated: true, tracks: []track{{faults: proxyFaults, share: .7}, {faults: replicaFaults, share: .3}}},
	Jepsen: {sets: []set{jepsenSet}, lanes: 4, forms: goForms, tracks: []track{{faults: []fault{freezeWorker}, every: 5 * time.Second}},
		parts: func(d dice) []part { return []part{{Set: jepsenSet, Whole: true, Pause: d.between(0, 2000)}} }},
}

var (
	goForms   = []form{direct, direct, direct, direct, inActivity, inWorkflow}
	everyForm = slices.Concat(goForms, goForms, goForms, []form{inCommand, inCommand, asChange})

	jepsenSet = set{Table: "members", Source: "all"}
	mixedSets = []set{
		{Table: "customers", Source: "CRM"}, {Table: "customers", Source: "ERP"}, {Table: "customers", Source: "web"},
		{Table: "customers", Source: "shop"}, {Table: "customers", Source: "app"},
		{Table: "orders", Source: "ERP"}, {Table: "orders", Source: "web"}, {Table: "orders", Source: "shop"}, {Table: "orders", Source: "app"},
		{Table: "sales", Source: "ERP"},
		{Table: "stock", Source: "ERP", Mutated: true}, {Table: "stock", Source: "web", Mutated: true},
	}
)

// replicaSets spreads the jobs more widely. On replicas a release takes longer, and a mutation seconds.
var replicaSets = func() []set {
	sets := slices.DeleteFunc(slices.Clone(mixedSets), func(s set) bool { return !s.Mutated })
	for table := range 8 {
		for source := range 5 {
			sets = append(sets, set{Table: fmt.Sprint("facts_", table), Source: fmt.Sprint("source_", source)})
		}
	}
	return sets
}()

func partsOf(sets []set) func(dice) []part {
	return func(d dice) []part { return someParts(d, sets) }
}

func someParts(d dice, sets []set) []part {
	var parts []part
	for len(parts) == 0 || len(parts) < 3 && d.percent(15) {
		p := part{Set: pick(d, sets), Whole: d.percent(10), ReadOnly: d.percent(10)}
		if slices.ContainsFunc(parts, func(q part) bool { return q.Set.Table == p.Set.Table }) {
			continue
		}
		if d.percent(25) {
			p.Pause = d.between(20, 200)
		}
		switch {
		case p.ReadOnly || !d.percent(6):
		case p.Set.Mutated:
			p.Slow = d.between(100, 500)
		case d.percent(25):
			// Long enough to outlast its holder's lease.
			p.Slow = d.between(2500, 4000)
		default:
			p.Slow, p.Abandon = d.between(100, 600), d.between(1, 100)
		}
		parts = append(parts, p)
	}
	return parts
}

func (s scenario) job(d dice, id string, mode Mode) job {
	j := job{ID: id, Form: pick(d, s.forms), Mode: mode, Parts: s.parts(d)}
	switch {
	case j.Form == inCommand:
		j.Parts = j.Parts[:1]
		j.Parts[0].Pause = max(j.Parts[0].Pause, 100*time.Millisecond) // Long enough for a fault to find it.
	case j.Form == asChange && mode == Guarded:
		mutated := slices.DeleteFunc(slices.Clone(s.sets), func(s set) bool { return !s.Mutated })
		j.Parts = []part{{Set: pick(d, mutated), Whole: true, Slow: d.between(0, 200)}}
	case j.Form == asChange:
		j.Form = direct // A change cannot be made to misuse its lock.
	case j.Form != inWorkflow:
		j.Nested = d.percent(25)
	}
	return j
}

// dice make one goroutine's choices. The seed fixes those, but not how they interleave.
type dice struct{ *rand.Rand }

func (d dice) percent(n int) bool { return d.IntN(100) < n }

// between takes milliseconds.
func (d dice) between(least, most int) time.Duration {
	return time.Duration(least+d.IntN(most-least+1)) * time.Millisecond
}

func pick[T any](d dice, from []T) T { return from[d.IntN(len(from))] }
