package lockengine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Remedy breaks one cycle of waits: by a move on a queue, or else by failing a
// nested request.
type Remedy struct {
	Line QueueKey
	// Move is nil when Lease must fail. Its yields have no tickets yet.
	Move  *Move
	Lease string
	// Failure lists the cycle.
	Failure *Error
}

// Nested is a nested request that waits, with everything that it needs.
type Nested struct {
	Lease  string
	Claims []Claim
}

// Untangle returns a remedy for one cycle of waits among the queues, or nil if
// there is no cycle. Apply it and call again. Each entry's status must be
// current, and requests are oldest first.
func Untangle(queues []*Queue, requests []Nested) *Remedy {
	g := newWaitGraph(queues)
	var nested []*node
	for _, r := range slices.Backward(requests) {
		if n := g.nodes[r.Lease]; n != nil && n.queue != nil {
			n.later = slices.DeleteFunc(slices.Clone(r.Claims), func(c Claim) bool { return n.entry == nil || c.Line <= n.queue.Key })
			nested = append(nested, n)
		}
	}
	// Newest first, so the first request found on a cycle is its newest.
	for _, n := range nested {
		if cycle := g.path(n, n, true); cycle != nil {
			return &Remedy{Line: n.queue.Key, Lease: n.lease, Failure: deadlockError(cycle)}
		}
	}
	// Every other cycle has a nested request that waits for a mere waiter. Prefer
	// one that no holder on a cycle holds up as well, since moving it frees it.
	// Moving another could pass waiters to no purpose, or back and forth for ever.
	var fallback *Remedy
	for _, n := range slices.Backward(nested) {
		move, frees := g.moveFor(n)
		switch {
		case move != nil && frees:
			return &Remedy{Line: n.queue.Key, Lease: n.lease, Move: move}
		case move != nil && fallback == nil:
			fallback = &Remedy{Line: n.queue.Key, Lease: n.lease, Move: move}
		}
	}
	return fallback
}

// node is a lease in the wait-for graph.
type node struct {
	lease string
	phase Phase
	// children are the leases nested in this one, at any depth.
	children []*node
	// queue, entry and ahead are set while it waits in a queue.
	queue *Queue
	entry *Entry
	ahead []*Entry
	// atGates is what it waits for once it has all its tables. It then has a queue, but no entry.
	atGates []edge
	who     Who
	// later are a nested request's claims on the queues that it has not reached.
	later []Claim
}

// edge says that from cannot finish before to does.
type edge struct {
	from, to *node
	// blocker is to's entry in the queue, where from wants these parts. It is nil from a parent to its child.
	blocker *Entry
	queue   QueueKey
	wants   []Part
	part    Part
}

// hard reports whether no reordering can remove the edge.
func (e edge) hard() bool { return e.blocker == nil || e.to.phase != PhaseWaiting }

type waitGraph struct {
	nodes  map[string]*node
	queues map[QueueKey]*Queue
}

func newWaitGraph(queues []*Queue) *waitGraph {
	g := &waitGraph{nodes: make(map[string]*node), queues: make(map[QueueKey]*Queue)}
	get := func(lease string) *node {
		if g.nodes[lease] == nil {
			g.nodes[lease] = &node{lease: lease}
		}
		return g.nodes[lease]
	}
	linked := make(map[string]bool)
	for _, l := range queues {
		g.queues[l.Key] = l
		for i, e := range slices.Concat(l.Waiters, l.Holders) {
			n := get(e.Lease)
			n.phase, n.who = e.Status.Phase, e.Who
			if i < len(l.Waiters) {
				n.queue, n.entry, n.ahead = l, e, l.Waiters[:i]
			}
			for _, h := range l.Holders {
				if e.Status.Blocked == nil {
					break
				}
				if h.Status.Phase != PhaseWaiting && !e.descendsFrom(h.Lease) && (e.keepsOut(h) || h.keepsOut(e)) {
					n.queue, n.atGates = l, append(n.atGates, edge{from: n, to: get(h.Lease), blocker: h, queue: l.Key, wants: e.Parts})
				}
			}
			if !linked[e.Lease] {
				linked[e.Lease] = true
				for _, a := range e.Ancestors {
					get(a).children = append(get(a).children, n)
				}
			}
		}
	}
	return g
}

// edges returns what n waits for: its children, and whoever is in its way.
func (g *waitGraph) edges(n *node) []edge {
	edges := slices.Clone(n.atGates)
	for _, child := range n.children {
		edges = append(edges, edge{from: n, to: child})
	}
	if n.entry != nil {
		for b, part := range n.queue.blockers(n.entry, n.ahead) {
			edges = append(edges, edge{from: n, to: g.nodes[b.Lease], blocker: b, queue: n.queue.Key, wants: n.entry.Parts, part: part})
		}
	}
	// Holders of its later tables count too. Say one holder's child needs a and b,
	// another's needs a and c, and each parent holds the other child's second table.
	// Seeing only a, the two children would take it from each other for ever.
	for _, claim := range n.later {
		if queue := g.queues[claim.Line]; queue != nil {
			for b, part := range queue.blockers(&Entry{Ancestors: n.entry.Ancestors, Parts: claim.Parts}, nil) {
				if b.Status.Phase != PhaseWaiting {
					edges = append(edges, edge{from: n, to: g.nodes[b.Lease], blocker: b, queue: claim.Line, wants: claim.Parts, part: part})
				}
			}
		}
	}
	return edges
}

// path returns a shortest non-empty chain of waits from one node to another, or nil.
func (g *waitGraph) path(from, to *node, hardOnly bool) []edge {
	via := make(map[*node]edge)
	for queue := []*node{from}; len(queue) > 0; queue = queue[1:] {
		for _, e := range g.edges(queue[0]) {
			if _, seen := via[e.to]; seen || hardOnly && !e.hard() {
				continue
			}
			if e.to == to {
				chain := []edge{e}
				for chain[0].from != from {
					chain = slices.Insert(chain, 0, via[chain[0].from])
				}
				return chain
			}
			via[e.to] = e
			queue = append(queue, e.to)
		}
	}
	return nil
}

// waitingFor returns the nodes from which a chain of waits leads to n, among
// those that n itself waits for.
func (g *waitGraph) waitingFor(n *node) map[*node]bool {
	into := make(map[*node][]*node)
	seen := map[*node]bool{n: true}
	for queue := []*node{n}; len(queue) > 0; queue = queue[1:] {
		for _, e := range g.edges(queue[0]) {
			into[e.to] = append(into[e.to], e.from)
			if !seen[e.to] {
				seen[e.to] = true
				queue = append(queue, e.to)
			}
		}
	}
	found := make(map[*node]bool)
	for queue := []*node{n}; len(queue) > 0; queue = queue[1:] {
		for _, from := range into[queue[0]] {
			if !found[from] {
				found[from] = true
				queue = append(queue, from)
			}
		}
	}
	return found
}

// moveFor returns the move that takes n past the waiters that lead back to it,
// or nil, and whether that leaves n on no cycle.
func (g *waitGraph) moveFor(n *node) (move *Move, frees bool) {
	edges := g.edges(n)
	if !slices.ContainsFunc(edges, func(e edge) bool { return !e.hard() }) {
		return nil, false
	}
	onCycle := g.waitingFor(n)
	move, frees = &Move{Lease: n.lease}, true
	for _, e := range edges {
		switch {
		case !onCycle[e.to]:
		case e.hard():
			frees = false
		case e.blocker.Token == 0:
			move.Past = append(move.Past, e.to.lease)
		default:
			move.Yield = append(move.Yield, Yield{Lease: e.to.lease})
		}
	}
	if len(move.Past)+len(move.Yield) == 0 {
		return nil, false
	}
	return move, frees
}

func deadlockError(cycle []edge) *Error {
	var waits []string
	for _, e := range cycle {
		if e.blocker == nil {
			continue
		}
		waits = append(waits, fmt.Sprintf("%s waits for %s on %s, which %s holds in mode %s",
			e.from.who, strongest(e.wants), e.queue.describe(e.part), e.blocker.Who, strongest(e.blocker.Parts)))
	}
	err := Errorf(Deadlock, "deadlock: %s. Ask for all of these tables in one request instead", strings.Join(waits, "; "))
	err.Table = cycle[0].queue.Table()
	return err
}

func strongest(parts []Part) Mode {
	return slices.MaxFunc(parts, func(a, b Part) int { return cmp.Compare(a.Mode, b.Mode) }).Mode
}
