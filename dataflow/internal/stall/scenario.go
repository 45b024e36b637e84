package stall

import (
	"math"
	"slices"

	"github.com/tablelock/tablelock/dataflow/internal/graph"
	"github.com/tablelock/tablelock/dataflow/internal/sim"
	"github.com/tablelock/tablelock/dataflow/internal/steps"
)

// scenario settles all that the data would. The zero value is the typical
// case: filters pass every row, switches spread them evenly, none is
// rejected, each group is one row, and merged inputs keep pace.
type scenario struct {
	// kind makes merges take whichever input is ready, and error hops carry rows.
	kind bool
	plot *plot
	// relieved hops have no bound, and blocked ones have a Blocking step.
	relieved, blocked []*graph.Edge
}

// plot floods one input of a reader and starves the others.
type plot struct {
	reader *thread
	input  *channel
	// distance holds the threads that lead to the input, and starved those that lead to what else the reader needs.
	distance map[*thread]int
	starved  map[*thread]bool
}

// pastAbsorber is added to the distance of a way that a step holding all rows cuts.
const pastAbsorber = 1 << 20

func (b *block) against(reader *thread, input *channel) *plot {
	p := &plot{reader, input, map[*thread]int{}, map[*thread]bool{}}
	for _, t := range reader.awaits {
		p.starved[t] = true
	}
	for _, t := range slices.Backward(b.threads) {
		for _, c := range t.out {
			if d, leads := p.way(c); leads {
				if old, known := p.distance[t]; !known || d < old {
					p.distance[t] = d
				}
			}
			p.starved[t] = p.starved[t] || p.feeds(c)
		}
	}
	return p
}

// way returns how far it is along a channel to the flooded input.
func (p *plot) way(c *channel) (int, bool) {
	d, leads := p.distance[c.to]
	if c.to.holds() && c != p.input {
		d += pastAbsorber
	}
	return d + 1, leads || c == p.input
}

// feeds reports whether a channel leads to what the reader must be starved of.
func (p *plot) feeds(c *channel) bool { return p.starved[c.to] || c.to == p.reader && c != p.input }

func (p *plot) floods(t *thread) bool {
	if p == nil {
		return false
	}
	_, leads := p.distance[t]
	return leads
}

func (p *plot) starves(t *thread) bool { return p != nil && p.starved[t] && !p.floods(t) }

// nearest returns the channel that floods the input soonest, or nil.
func (p *plot) nearest(channels []*channel) *channel {
	var best *channel
	shortest := math.MaxInt
	for _, c := range channels {
		if d, leads := p.way(c); leads {
			if d *= 2; p.feeds(c) {
				d += pastAbsorber
			}
			if d < shortest {
				best, shortest = c, d
			}
		}
	}
	return best
}

// lanes returns where a thread's rows go.
func (s scenario) lanes(t *thread) [][]*channel {
	p := s.plot
	if p.floods(t) {
		if c := p.nearest(t.out); c.edge.Link.Error {
			return [][]*channel{{c}}
		}
	}
	var lanes [][]*channel
	for _, l := range t.lanes {
		channels := l.channels
		if l.byValue && p != nil {
			away := pick(channels, func(c *channel) bool { return !p.feeds(c) })
			if c := p.nearest(channels); c != nil {
				channels = []*channel{c}
			} else if p.starves(t) && (len(away) > 0 || t.node.Routes && !t.node.Exhaustive) {
				channels = away
			}
		}
		if len(channels) > 0 {
			lanes = append(lanes, channels)
		}
	}
	if rejects := t.rejects(); s.kind && len(rejects) > 0 {
		lanes = append(lanes, rejects)
	}
	return lanes
}

// withholds reports whether the data can keep a thread from emitting anything for as long as it likes.
func (t *thread) withholds() bool {
	return t.drops() || t.node.UserCode || t.node.Grouped && t.keys != graph.Unique || len(t.rejects()) > 0
}

// model is a block set up for one run.
type model struct {
	*block
	scenario
	network   sim.Network
	channels  map[*channel]*sim.Channel
	lanes     [][][]*channel
	unbounded map[*graph.Edge]bool
	// rate is the rows on a channel for each row that enters the block.
	rate map[*channel]float64
	// plenty is enough rows from a source to fill any path through the block.
	plenty int64
}

// leastRate bounds the length of a run. A leg that gets a smaller share of the rows is reached by a plot.
const leastRate = 1e-4

func (b *block) model(s scenario) *model {
	m := &model{block: b, scenario: s, channels: map[*channel]*sim.Channel{}, rate: map[*channel]float64{}}
	m.unbounded = map[*graph.Edge]bool{}
	for _, e := range s.relieved {
		m.unbounded[e] = true
	}
	m.measure()
	for i, t := range b.threads {
		st := &sim.Thread{Yield: sim.Yield{Per: 1, Times: 1, Limit: m.rowsOf(t.rows)}}
		if len(b.inside(t)) == 0 {
			st.Phases, st.Yield.Own = m.waiting(t), m.plenty
		} else {
			st.Phases = append(m.waiting(t), m.reading(t)...)
			m.yield(t, &st.Yield)
		}
		for _, l := range m.lanes[i] {
			st.Lanes = append(st.Lanes, m.buffers(l))
		}
		st.Outputs = m.buffers(t.out)
		m.network = append(m.network, st)
	}
	return m
}

// measure routes the rows, and works out how many it takes to fill the slowest and longest path.
func (m *model) measure() {
	least, longest, held := 1.0, int64(0), map[*thread]int64{}
	for _, t := range m.threads {
		n := t.node
		for _, c := range m.inside(t) {
			held[t] = max(held[t], held[c.from]+c.edge.Size+n.Skip+n.Lag+4)
		}
		longest = max(longest, held[t])
		rate, lanes := m.outRate(t), m.scenario.lanes(t)
		m.lanes = append(m.lanes, lanes)
		for _, l := range lanes {
			for _, c := range l {
				if m.rate[c] = rate / float64(len(l)); rate > 0 && m.has(c.to) {
					least = min(least, m.rate[c])
				}
			}
		}
	}
	m.plenty = int64(min(2*float64(longest+1)/max(least, leastRate), 1<<44))
}

func (m *model) inRate(channels []*channel) (rate float64) {
	for _, c := range channels {
		if m.has(c.from) {
			rate += m.rate[c]
		} else {
			rate++
		}
	}
	return rate
}

func (m *model) outRate(t *thread) float64 {
	n := t.node
	if len(m.inside(t)) == 0 || n.Fresh && n.Holds || n.Reads == steps.First {
		return 1
	}
	rate := m.inRate(t.in)
	switch n.Reads {
	case steps.Lookup:
		rate = m.inRate(t.others)
	case steps.Product, steps.Join, steps.Compare:
		rate = m.inRate(t.named[0])
	default:
	}
	return rate * float64(max(n.Times, 1)) / float64(max(n.Per, 1))
}

func (m *model) rowsOf(c count) int64 {
	if m.plot != nil {
		return c.most
	}
	return c.likely
}

// buffers returns the simulator's channels. Rows from outside the block are all there from the start.
func (m *model) buffers(channels []*channel) []*sim.Channel {
	buffers := make([]*sim.Channel, len(channels))
	for i, c := range channels {
		if m.channels[c] == nil {
			b := &sim.Channel{From: m.index[c.from], To: m.index[c.to], Capacity: sim.Infinite, Holds: slices.Contains(m.blocked, c.edge)}
			switch {
			case !m.has(c.from):
				b.From, b.Written, b.Closed = sim.Outside, min(m.rowsOf(c.rows), m.plenty), true
			case !m.has(c.to):
				b.To = sim.Outside
			case !b.Holds && !c.edge.Spills && !c.edge.Unread && !m.unbounded[c.edge]:
				b.Capacity = c.edge.Size
			}
			m.channels[c] = b
		}
		buffers[i] = m.channels[c]
	}
	return buffers
}

func (m *model) yield(t *thread, y *sim.Yield) {
	n := t.node
	y.Skip, y.Lag, y.Per, y.Times, y.Surplus = n.Skip, n.Lag, max(n.Per, 1), max(n.Times, 1), m.plenty
	y.Early = n.Early && y.Limit >= n.Limit
	if t.factor.exact {
		y.Times = max(sim.Product(y.Times, t.factor.likely), 1)
	}
	// A few rows that each start a query or name a file stand for many.
	few := t.feed.likely <= t.in[0].edge.Size
	switch multiplies := n.Fresh || !t.factor.exact || n.Reads == steps.Join && t.keys != graph.Unique; {
	case n.Reads == steps.Join && t.keys == graph.Constant, multiplies && (few || m.plot.floods(t)):
		y.Times = sim.Infinite
	case n.Spread > 1 && m.plot.floods(t):
		y.Times = n.Spread
	}
	switch {
	case t.holds(), m.plot.starves(t) && t.withholds():
		y.Lag = sim.Infinite
	case n.Grouped:
		y.Lag = 1
	}
	if n.Fresh && n.Holds || n.Reads == steps.First {
		y.Own = m.plenty
	} else if n.Reads.Merges() {
		y.Own = int64(len(t.named)) // the rows at the heads of its inputs
	}
}
