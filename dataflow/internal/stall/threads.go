package stall

import (
	"slices"

	"github.com/tablelock/tablelock/dataflow/internal/graph"
	"github.com/tablelock/tablelock/dataflow/internal/steps"
)

// thread is one copy of a step.
type thread struct {
	node    *graph.Node
	id      int // writers come before their readers
	in, out []*channel
	// named holds the inputs that it reads by name, in its order, and others the rest.
	named  [][]*channel
	others []*channel
	awaits []*thread
	lanes  []lane
	keys   graph.Keys // of a merge, or of a step that groups
	// feed counts the rows that drive the step, factor those that JoinRows multiplies them by, and rows its output.
	feed, factor, rows count
}

// channel is the buffer of one hop between two threads.
type channel struct {
	edge     *graph.Edge
	from, to *thread
	rows     count
}

// lane is a set of channels of which each row takes one.
type lane struct {
	channels []*channel
	byValue  bool // the data picks the channel; otherwise they take turns
}

func expand(order []*graph.Node) ([]*thread, error) {
	size := 0
	for _, n := range order {
		size += n.Threads
		for _, e := range n.Out {
			if pairwise(e) {
				size += n.Threads
			} else {
				size += n.Threads * e.To.Threads
			}
		}
		for _, a := range n.Awaits {
			size += n.Threads * a.Node.Threads
		}
		if size > maxChannels {
			return nil, errTooComplex
		}
	}
	var threads []*thread
	copies := map[*graph.Node][]*thread{}
	for _, n := range order {
		keys := keysOf(n)
		for range n.Threads {
			t := &thread{node: n, id: len(threads), keys: keys}
			threads, copies[n] = append(threads, t), append(copies[n], t)
		}
	}
	for _, n := range order {
		for i, t := range copies[n] {
			t.sortInputs()
			t.connect(i, copies)
		}
	}
	return threads, nil
}

func keysOf(n *graph.Node) graph.Keys {
	switch {
	case n.Reads.Merges():
		return n.MergeKeys()
	case n.Group != "":
		return n.GroupKeys()
	default:
		return graph.Shared
	}
}

// pairwise reports whether each copy is connected only to the copy with its number.
func pairwise(e *graph.Edge) bool { return e.From.Threads == e.To.Threads && !repartitions(e) }

func repartitions(e *graph.Edge) bool {
	return e.To.Partition != graph.Partition{} && e.To.Partition != e.From.Partition
}

func (t *thread) connect(nr int, copies map[*graph.Node][]*thread) {
	for _, e := range t.node.Out {
		readers := copies[e.To]
		if pairwise(e) {
			readers = readers[nr : nr+1]
		}
		for _, to := range readers {
			if slices.Contains(e.To.Unread, e) {
				to = &thread{node: e.To} // It has no part in what the real one does.
			}
			c := &channel{edge: e, from: t, to: to}
			t.out, to.in = append(t.out, c), append(to.in, c)
		}
	}
	for _, a := range t.node.Awaits {
		if a.Copy < 0 {
			t.awaits = append(t.awaits, copies[a.Node]...)
		} else {
			t.awaits = append(t.awaits, copies[a.Node][a.Copy])
		}
	}
	t.lanes = t.plan()
}

// plan returns where the rows go that are not rejected.
func (t *thread) plan() []lane {
	n := t.node
	usual := pick(t.out, func(c *channel) bool { return !c.edge.Link.Error && (!n.Routes || c.edge.Target) })
	var lanes []lane
	switch {
	case len(usual) == 0:
	case n.Routes:
		lanes = []lane{{usual, true}}
	case slices.ContainsFunc(n.Out, repartitions):
		for _, channels := range byHop(usual, n.Out) {
			if e := channels[0].edge; e.To.Partition.Mirror {
				lanes = append(lanes, each(channels)...)
			} else {
				lanes = append(lanes, lane{channels, repartitions(e) && len(channels) > 1})
			}
		}
	case n.Broadcasts:
		lanes = each(slices.Concat(usual[1:], usual[:1])) // the engines write the first output last
	default:
		lanes = []lane{{channels: usual}}
	}
	return lanes
}

func (t *thread) rejects() []*channel {
	return pick(t.out, func(c *channel) bool { return c.edge.Link.Error })
}

func each(channels []*channel) []lane {
	lanes := make([]lane, len(channels))
	for i := range channels {
		lanes[i].channels = channels[i : i+1]
	}
	return lanes
}

func pick[T any](all []T, wanted func(T) bool) []T {
	var picked []T
	for _, item := range all {
		if wanted(item) {
			picked = append(picked, item)
		}
	}
	return picked
}

// byHop groups channels in the order of some hops, leaving out the rest.
func byHop(channels []*channel, hops []*graph.Edge) (groups [][]*channel) {
	of := map[*graph.Edge][]*channel{}
	for _, c := range channels {
		of[c.edge] = append(of[c.edge], c)
	}
	for _, e := range hops {
		if of[e] != nil {
			groups = append(groups, of[e])
		}
	}
	return groups
}

func (t *thread) sortInputs() {
	t.named = byHop(t.in, t.node.Ordered)
	if t.node.Reads == steps.Interleave {
		t.named = slices.Collect(slices.Chunk(slices.Concat(t.named...), 1)) // it merges each copy's rows too
	} else {
		t.others = pick(t.in, func(c *channel) bool { return !slices.Contains(t.node.Ordered, c.edge) })
	}
}

// drops reports whether the data decides how many rows a thread passes on, routing aside.
func (t *thread) drops() bool {
	n := t.node
	return n.Drops && !n.Routes && t.keys != graph.Unique || n.Fresh && !n.Holds
}

// holds reports whether a thread emits nothing until its input ends.
func (t *thread) holds() bool {
	n := t.node
	return n.Holds || t.keys == graph.Constant && (n.Grouped || n.Reads == steps.Join)
}
