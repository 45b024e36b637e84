package stall

import (
	"github.com/tablelock/tablelock/dataflow/internal/graph"
	"github.com/tablelock/tablelock/dataflow/internal/sim"
	"github.com/tablelock/tablelock/dataflow/internal/steps"
)

// count bounds a number of rows.
type count struct {
	likely   int64 // if no step makes several rows of one because of its data
	most     int64
	exact    bool // it is just likely
	scripted bool // most rests on what code might do
	dealt    bool // other rows of the same stream went elsewhere
}

var one = count{likely: 1, most: 1, exact: true}

// bound works out how many rows leave a thread, once its writers have.
func (t *thread) bound() {
	n := t.node
	t.feed, t.factor = t.inflow()
	rows := t.feed.times(t.factor)
	switch {
	case len(t.in) == 0, n.Reads == steps.First:
		rows = count{likely: n.Alone, most: n.Alone, exact: n.Alone < sim.Infinite}
	case n.Fresh:
		rows = count{likely: sim.Infinite, most: sim.Infinite}
	default:
		rows.likely, rows.most = t.scale(rows.likely), sim.Product(t.scale(rows.most), max(n.Spread, 1))
		rows.exact = rows.exact && !t.drops() && n.Spread <= 1 && !n.UserCode && !n.Unknown
		rows.scripted = rows.scripted || n.Scripted
	}
	limit := n.Limit
	if n.Distinct && t.keys == graph.Constant {
		limit = 1
	}
	if limit > 0 {
		rows.likely, rows.most = min(rows.likely, limit), min(rows.most, limit)
		rows.exact = rows.exact || limit == 1
	}
	t.rows = rows
	for _, c := range t.rejects() {
		c.rows, c.rows.exact = t.feed, false
	}
	for _, l := range t.lanes {
		for i, c := range l.channels {
			if c.rows = rows; l.byValue {
				c.rows.exact = false
			} else {
				c.rows.likely, c.rows.most = sim.Share(rows.likely, len(l.channels), i), sim.Share(rows.most, len(l.channels), i)
				c.rows.dealt = rows.dealt || len(l.channels) > 1
			}
		}
	}
}

func (t *thread) scale(rows int64) int64 {
	if rows >= sim.Infinite {
		return rows
	}
	per := max(t.node.Per, 1)
	return sim.Product((max(rows-t.node.Skip, 0)+per-1)/per, max(t.node.Times, 1))
}

func (t *thread) inflow() (feed, factor count) {
	named, others := t.named, t.others
	factor = one
	switch t.node.Reads {
	case steps.Lookup:
		if len(others) == 0 && t.node.UserCode {
			return total(t.in), factor
		}
		return total(others), factor
	case steps.Product:
		for _, c := range others {
			factor = factor.times(c.rows)
		}
		return total(named[0]), factor
	case steps.Join, steps.Compare:
		return t.merged(named), factor
	default:
		return total(t.in), factor
	}
}

func (t *thread) merged(inputs [][]*channel) count {
	rows, product, longest := total(t.in), one, int64(0)
	for _, channels := range inputs {
		in := total(channels)
		product, longest = product.times(in), max(longest, in.likely)
	}
	if rows.exact && !rows.dealt && t.keys != graph.Unrelated && rows.likely == longest*int64(len(inputs)) {
		rows.most = longest // the inputs are copies of one stream, so every row finds its partner
	}
	rows.likely, rows.exact = longest, false
	if t.node.Reads == steps.Join && t.keys != graph.Unique {
		rows.most = max(rows.most, product.most)
		if t.keys == graph.Constant {
			rows.likely = max(longest, product.likely)
		}
	}
	return rows
}

func total(channels []*channel) count {
	sum := count{exact: true}
	for _, c := range channels {
		sum = count{min(sum.likely+c.rows.likely, sim.Infinite), min(sum.most+c.rows.most, sim.Infinite),
			sum.exact && c.rows.exact, sum.scripted || c.rows.scripted, sum.dealt || c.rows.dealt}
	}
	return sum
}

func (a count) times(b count) count {
	return count{sim.Product(a.likely, b.likely), sim.Product(a.most, b.most), a.exact && b.exact, a.scripted || b.scripted, a.dealt || b.dealt}
}
