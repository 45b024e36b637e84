// Package stall finds the cycles of waits in a transformation.
//
// Each copy of a step is a thread. A cycle of waits is a cycle in the
// undirected graph of threads, so each biconnected block of that graph is
// examined alone, fed with as many rows as can reach it. The block is run
// under a typical scenario, and then under one that is as hostile as the data
// can be to each input of each step that reads in an order.
//
// The threshold needs no search. When the run stops, the step at which the
// stream splits has written W rows and holds one more. Had its input ended at
// W rows it would have closed its outputs and released the reader, so W is
// the largest count that finishes.
package stall

import (
	"cmp"
	"slices"

	"github.com/tablelock/tablelock/dataflow/internal/graph"
	"github.com/tablelock/tablelock/dataflow/internal/steps"
	"github.com/tablelock/tablelock/dataflow/internal/xmldoc"
	"github.com/tablelock/tablelock/lockengine"
)

// Grade is how sure a stall is. Lower is surer.
type Grade int

// The grades.
const (
	Certain Grade = iota
	DataDependent
	Unknown
)

// Need is what a step waits for.
type Need int

// The needs.
const (
	Rows   Need = iota // rows from another step, or their end
	Room               // room in a full hop
	Finish             // another step to finish
)

// Wait is one link in a cycle.
type Wait struct {
	Node, On *graph.Node
	Need     Need
	Edge     *graph.Edge // nil for Finish
}

// Stall is one way for a transformation to hang.
type Stall struct {
	// Reader leaves a full input unread, and Splitter is the step that it needs and blocks.
	Reader, Splitter *graph.Node
	Grade            Grade
	// Threshold is the most rows that Splitter can emit and still finish.
	Threshold int64
	// Approximate is set if the data or the scheduling can move the threshold.
	Approximate bool
	// Marginal is set if they can move it past the most rows that there can be.
	Marginal bool
	// Routed, if set, is the output of Splitter whose rows alone are counted.
	Routed *graph.Edge
	// PerCopy is set if the rows are counted in each copy of Splitter.
	PerCopy bool
	// Fixed is the number of rows that Splitter is known to emit, or 0.
	Fixed int64
	// Cycle starts at Reader.
	Cycle []Wait
	// Leg is the run of full hops from Splitter to Reader.
	Leg []*graph.Edge
	// Fix holds the hops on which Blocking steps end the stall. It is empty if none would.
	Fix []*graph.Edge
	// DependsOn holds the steps whose data or code decides whether it stalls.
	DependsOn []*graph.Node
}

// Limits on the work for one flow.
const (
	maxChannels = 100_000
	// Budget is the work allowed for one flow, in thread visits: a few seconds.
	Budget = 150_000_000
)

var errTooComplex = &xmldoc.Error{Code: lockengine.TooLarge, Reason: "the flow has too many step copies or joined paths to analyse"}

// Find returns a transformation's stalls, at most one for each step, in the
// order of the steps. If the budget runs out it returns those found so far, or an error if there are none.
func Find(g *graph.Graph, budget *int64) ([]*Stall, error) {
	order, loop := sorted(g.Nodes)
	if loop != nil {
		return []*Stall{loop}, nil
	}
	if !slices.ContainsFunc(order, mayNeglect) {
		return nil, nil
	}
	threads, err := expand(order)
	if err != nil {
		return nil, err
	}
	f := finder{budget: budget, best: map[*graph.Node]*Stall{}, neglected: map[*graph.Node][]*graph.Edge{}}
	for _, t := range threads {
		t.bound()
		if s := abandoned(t); s != nil {
			f.best[s.Reader] = s
		}
		for _, c := range t.out {
			if s := overflow(c); s != nil && f.improves(s) {
				f.best[s.Reader] = s
			}
		}
	}
	for _, b := range blocks(threads) {
		f.examine(b)
	}
	var stalls []*Stall
	for _, n := range g.Nodes {
		if s := f.best[n]; s != nil {
			stalls = append(stalls, s)
		}
	}
	if *budget < 0 && len(stalls) == 0 {
		return nil, errTooComplex
	}
	return stalls, nil
}

// mayNeglect reports whether a step can leave an input unread.
func mayNeglect(n *graph.Node) bool {
	return n.Reads != steps.Union || len(n.Awaits) > 0 || len(n.Unread) > 0
}

type finder struct {
	budget *int64
	best   map[*graph.Node]*Stall
	// neglected holds the inputs that each step was seen to leave full.
	neglected map[*graph.Node][]*graph.Edge
}

// improves reports whether a stall is surer or earlier than any known for its step.
func (f *finder) improves(s *Stall) bool {
	old := f.best[s.Reader]
	return old == nil || cmp.Or(cmp.Compare(s.Grade, old.Grade), cmp.Compare(s.Threshold, old.Threshold)) < 0
}

// examine finds a block's stalls. Once a step's verdict is final, the hops
// that it neglects are relieved, because they would only hide other stalls.
func (f *finder) examine(b *block) {
	readers := b.readers()
	if len(readers) == 0 {
		return
	}
	f.exhaust(b, scenario{})
	var settled []*graph.Edge
	for _, reader := range readers {
		if f.certain(reader.node) {
			settled = append(settled, f.neglected[reader.node]...)
		}
	}
	for _, reader := range readers {
		for _, input := range b.inputs(reader) {
			if !f.certain(reader.node) && *f.budget >= 0 {
				f.exhaust(b, scenario{plot: b.against(reader, input), relieved: slices.Clip(settled)})
			}
		}
		settled = append(settled, f.neglected[reader.node]...)
	}
}

func (f *finder) certain(n *graph.Node) bool { return f.best[n] != nil && f.best[n].Grade == Certain }

// exhaust records a scenario's stalls, relieving each to reveal the next, until a plot has found its own.
func (f *finder) exhaust(b *block, s scenario) {
	for k := b.run(s, f.budget); k != nil; k = b.run(s, f.budget) {
		found := k.stall(s)
		if found.Grade == Certain && !f.survives(b, s, found.Reader) {
			found.depend(found.Reader)
		}
		if f.improves(found) {
			found.Fix, f.best[found.Reader] = f.fix(b, s, k), found
		}
		hop := found.Leg[len(found.Leg)-1]
		if !slices.Contains(f.neglected[found.Reader], hop) {
			f.neglected[found.Reader] = append(f.neglected[found.Reader], hop)
		}
		if s.plot != nil && s.plot.input.edge == hop {
			return
		}
		s.relieved = append(s.relieved, hop)
	}
}

// survives reports whether a step still stalls when keys and rejects fall as kindly as they can.
func (f *finder) survives(b *block, s scenario, reader *graph.Node) bool {
	s.kind = true
	return f.next(b, &s, reader) != nil
}

// next returns the first stall at a step, relieving those of other steps on the way.
func (f *finder) next(b *block, s *scenario, reader *graph.Node) *knot {
	for {
		k := b.run(*s, f.budget)
		if k == nil || k.reader().node == reader {
			return k
		}
		s.relieved = append(slices.Clip(s.relieved), k.leg[len(k.leg)-1].edge)
	}
}

// fix adds Blocking steps until the knot's reader no longer stalls. One may
// not be enough: holding back one input of a merge leaves the others unread.
func (f *finder) fix(b *block, s scenario, k *knot) []*graph.Edge {
	reader := k.reader().node
	s.relieved = slices.Clip(s.relieved)
	for _, t := range b.threads {
		// What happens past the reader is another stall, with a fix of its own.
		if t.id > k.reader().id && t.node != reader {
			s.relieved = append(s.relieved, t.node.In...)
		}
	}
	for ; k != nil; k = f.next(b, &s, reader) {
		// Any hop of the leg will do. The last is where people look, and the outermost file is the one they asked about.
		hop := k.leg[len(k.leg)-1].edge
		for _, c := range slices.Backward(k.leg) {
			if depth(c.edge) < depth(hop) {
				hop = c.edge
			}
		}
		s.blocked = append(s.blocked, hop)
	}
	return s.blocked
}

func depth(e *graph.Edge) (n int) {
	for s := e.Scope; s != nil; s = s.Parent {
		n++
	}
	return n
}

// sorted puts each step after those that it reads from or waits for. If
// there is no such order, it returns the loop, which hangs at any size.
func sorted(nodes []*graph.Node) (order []*graph.Node, loop *Stall) {
	const visiting, visited = 1, 2
	state := map[*graph.Node]int{}
	var path []Wait
	var visit func(n *graph.Node)
	visit = func(n *graph.Node) {
		if state[n] == visiting {
			cycle := slices.Clone(path[slices.IndexFunc(path, func(w Wait) bool { return w.Node == n }):])
			first := max(slices.IndexFunc(cycle, func(w Wait) bool { return w.Need == Finish }), 0)
			loop = &Stall{Reader: cycle[first].Node, Cycle: slices.Concat(cycle[first:], cycle[:first])}
		}
		if state[n] != 0 {
			return
		}
		state[n] = visiting
		var waits []Wait
		for _, e := range n.In {
			waits = append(waits, Wait{n, e.From, Rows, e})
		}
		for _, a := range n.Awaits {
			waits = append(waits, Wait{n, a.Node, Finish, nil})
		}
		for _, w := range waits {
			if path = append(path, w); loop == nil {
				visit(w.On)
			}
			path = path[:len(path)-1]
		}
		state[n], order = visited, append(order, n)
	}
	for _, n := range nodes {
		if loop == nil {
			visit(n)
		}
	}
	return order, loop
}
