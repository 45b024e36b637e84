package stall

import (
	"math"
	"slices"

	"github.com/tablelock/tablelock/dataflow/internal/graph"
	"github.com/tablelock/tablelock/dataflow/internal/sim"
	"github.com/tablelock/tablelock/dataflow/internal/steps"
)

func (m *model) waiting(t *thread) []sim.Phase {
	wait := sim.Phase{Mode: sim.Await}
	for _, other := range pick(t.awaits, m.has) {
		wait.Threads = append(wait.Threads, m.index[other])
	}
	return []sim.Phase{wait}
}

// phases reads each set of channels in turn.
func (m *model) phases(mode sim.Mode, silent bool, sets ...[]*channel) []sim.Phase {
	var phases []sim.Phase
	for _, channels := range sets {
		phases = append(phases, sim.Phase{Mode: mode, Inputs: m.buffers(channels), Silent: silent})
	}
	return phases
}

func (m *model) stream(sets ...[]*channel) []sim.Phase { return m.phases(sim.Drain, false, sets...) }
func (m *model) load(sets ...[]*channel) []sim.Phase   { return m.phases(sim.Drain, true, sets...) }
func (m *model) peek(sets ...[]*channel) []sim.Phase   { return m.phases(sim.One, true, sets...) }

// reading returns the order in which a thread reads. Every order ends by reading
// all that is left, or leaves it in a buffer with no bound, so that only a cycle can stop a run.
func (m *model) reading(t *thread) []sim.Phase {
	named, others := t.named, t.others
	var first []sim.Phase
	switch t.node.Reads {
	case steps.Union:
	case steps.First:
		return m.peek(t.in)
	case steps.Lookup:
		first = m.load(named...)
	case steps.Sequence:
		first = m.stream(named...)
	case steps.Product:
		first = m.load(byHop(others, t.node.In)...)
	case steps.Template:
		first = slices.Concat(m.phases(sim.One, false, named[0]), m.load(named[1]))
	case steps.Join, steps.Compare, steps.Interleave:
		first = append(m.peek(named...), m.merging(t, named)...)
	}
	return append(first, m.stream(t.in)...)
}

// merging returns how a merge goes on once it has a row from each input.
func (m *model) merging(t *thread, named [][]*channel) []sim.Phase {
	reads := t.node.Reads
	target := m.plot != nil && m.plot.reader == t
	switch {
	case reads == steps.Join && (t.keys == graph.Constant || target && t.keys == graph.Shared):
		// One run of equal keys. Only the two-way join looks ahead on both inputs first.
		if t.node.KeyLists {
			return m.stream(named...)
		}
		return append(m.peek(named...), m.stream(named...)...)
	case target && (t.keys == graph.Unrelated || reads == steps.Interleave && t.keys != graph.Unique):
		// Every key on the other inputs sorts first.
		return m.stream(pick(slices.Concat(named...), func(c *channel) bool { return c != m.plot.input }))
	case m.kind || !m.keepPace(named):
		return nil
	default:
		// Rows that find no partner make the most output.
		pairs := reads != steps.Interleave && !m.plot.floods(t)
		return []sim.Phase{{Mode: sim.Lockstep, Inputs: m.buffers(slices.Concat(named...)), Pairs: pairs}}
	}
}

// keepPace reports whether rows reach each input at the same rate.
func (m *model) keepPace(inputs [][]*channel) bool {
	rate := m.inRate(inputs[0])
	return !slices.ContainsFunc(inputs, func(in []*channel) bool { return len(in) != 1 || math.Abs(m.inRate(in)-rate) > 1e-9*rate })
}
