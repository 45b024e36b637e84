package stall

import (
	"slices"

	"github.com/tablelock/tablelock/dataflow/internal/graph"
	"github.com/tablelock/tablelock/dataflow/internal/sim"
	"github.com/tablelock/tablelock/dataflow/internal/steps"
)

// These stalls need no cycle: the reader ends, and leaves a hop that nobody will empty.

// overflow returns the stall of a thread that can write more rows than an unread hop holds.
func overflow(c *channel) *Stall {
	e, writer := c.edge, c.from
	if !e.Unread || e.Spills {
		return nil
	}
	s := &Stall{Reader: e.To, Splitter: e.From, Routed: e, PerCopy: e.From.Threads > 1,
		Cycle: []Wait{{e.From, e.To, Room, e}}, Leg: []*graph.Edge{e}}
	room := e.Size
	if e.To.Reads == steps.First {
		room, s.Approximate = room+1, len(c.to.in) > 1
	}
	if c.rows.most <= room {
		return nil
	}
	// Rows that are dealt among the reader's copies fill all their buffers.
	buffers := int64(1)
	for _, l := range writer.lanes {
		if slices.Contains(l.channels, c) {
			buffers = int64(len(pick(l.channels, func(other *channel) bool { return other.edge == e })))
			s.Approximate = s.Approximate || l.byValue && buffers > 1
		}
	}
	s.Threshold = room * buffers
	switch bounded := c.rows.likely < sim.Infinite; {
	case routesTo(c):
		s.depend(e.From)
	case c.rows.likely <= room && c.rows.scripted:
		s.Grade = Unknown
	case c.rows.likely <= room:
		s.Grade = DataDependent
	case bounded && !c.rows.exact:
		s.depend(e.From)
	case bounded && buffers == 1:
		s.Fixed = c.rows.likely
	}
	return s
}

// abandoned returns the stall of a step that ends with more rows unread than their hop can hold.
func abandoned(t *thread) *Stall {
	if t.node.Reads != steps.Template {
		return nil
	}
	e := t.node.Ordered[0]
	for _, c := range t.in {
		if c.edge == e && !e.Spills && c.rows.exact && c.rows.likely > e.Size+1 && c.rows.likely < sim.Infinite {
			return &Stall{Reader: t.node, Splitter: e.From, Threshold: e.Size + 1, Routed: e, Fixed: c.rows.likely,
				Cycle: []Wait{{e.From, t.node, Room, e}}, Leg: []*graph.Edge{e}}
		}
	}
	return nil
}
