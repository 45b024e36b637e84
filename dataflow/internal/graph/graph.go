// Package graph turns a transformation into the steps and buffers that the
// engine would run, with sub-transformations inlined.
package graph

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/dataflow/internal/flow"
	"github.com/tablelock/tablelock/dataflow/internal/steps"
	"github.com/tablelock/tablelock/dataflow/internal/xmldoc"
	"github.com/tablelock/tablelock/lockengine"
)

// Graph is a transformation ready for analysis.
type Graph struct {
	Nodes []*Node
	// Notes say what was ignored or assumed.
	Notes []Note
}

// Note is a remark on one step or hop.
type Note struct {
	Scope *flow.Scope
	Text  string
}

// Node is a step that runs.
type Node struct {
	steps.Behaviour
	Step  *flow.Step
	Scope *flow.Scope
	// Threads is the number of copies.
	Threads int
	// Broadcasts is set if rows are copied to the outputs, not dealt among them.
	Broadcasts bool
	Partition  Partition
	In, Out    []*Edge // in the order of the file's hops, which is the engine's
	// Ordered holds the inputs that the step addresses, in its order.
	Ordered []*Edge
	// Unread holds the hops from which it takes no row at all. They are not in In.
	Unread []*Edge
	Awaits []Await
	// Routes is set if the data picks one of the outputs marked Target.
	Routes bool
	// Exhaustive is set if every row then goes to one of them.
	Exhaustive bool
	// Missing says why the sub-flow that the step runs inline could not be read.
	Missing error
	// Guess says what was assumed for the number of copies.
	Guess string
}

// Partition is how rows are spread over a step's copies. It is zero for none.
type Partition struct {
	Mirror        bool
	Schema, Field string
}

// Await is a step that another waits for. Copy is -1 for all its copies.
type Await struct {
	Node *Node
	Copy int
}

// Edge is a hop. Its ends differ from Link's where a sub-transformation was inlined.
type Edge struct {
	From, To *Node
	Link     *flow.Link
	Scope    *flow.Scope
	Size     int64
	Target   bool
	Spills   bool
	// Unread is set if To ends without emptying it.
	Unread bool
}

// Label names a step for people, with the steps through which it is inlined.
func (n *Node) Label() string {
	label := n.Step.Name
	for s := n.Scope; s.Parent != nil && steps.Of(s.Caller, s.Parent.Vars).Calls == steps.Inline; s = s.Parent {
		label = s.Caller.Name + " / " + label
	}
	return label
}

// Build returns the graph of a transformation.
func Build(scope *flow.Scope) (*Graph, error) {
	g := &Graph{}
	_, err := g.add(scope)
	return g, err
}

func (g *Graph) notef(scope *flow.Scope, format string, args ...any) {
	g.Notes = append(g.Notes, Note{scope, fmt.Sprintf(format, args...)})
}

// add appends a file's steps and returns them, with those of its sub-transformations.
func (g *Graph) add(scope *flow.Scope) ([]*Node, error) {
	first := len(g.Nodes)
	nodes := map[*flow.Step]*Node{}
	for _, step := range scope.File.Steps {
		if step.Runs {
			nodes[step] = newNode(step, scope)
			g.Nodes = append(g.Nodes, nodes[step])
		}
	}
	if len(g.Nodes) > flow.MaxSteps {
		return nil, &xmldoc.Error{Code: lockengine.TooLarge, Reason: fmt.Sprintf("with its sub-transformations it has more than %d steps", flow.MaxSteps)}
	}
	own := slices.Clone(g.Nodes[first:])
	g.connect(scope, nodes)
	if scope.Engine.Spills {
		markSpills(own)
	}
	for _, n := range own {
		g.address(n, nodes)
		n.route()
	}
	for _, n := range own {
		if n.Calls == steps.Inline {
			if err := g.inline(n, own); err != nil {
				return nil, err
			}
		}
	}
	return slices.Clone(g.Nodes[first:]), nil
}

func newNode(step *flow.Step, scope *flow.Scope) *Node {
	n := &Node{Behaviour: steps.Of(step, scope.Vars), Step: step, Scope: scope, Threads: 1}
	n.Broadcasts = n.Copies || flow.No(step.XML.Value("distribute"))
	written := step.XML.Value("copies")
	copies, known := scope.Vars.Number(written)
	if !known && written != "" {
		n.Guess = fmt.Sprintf("%q is taken to run in one copy, because its number of copies has no value", step.Name)
	}
	if method := step.XML.Value("partitioning/method"); method != "" && !strings.EqualFold(method, "none") {
		n.Partition = Partition{
			Mirror: strings.Contains(strings.ToLower(method), "mirror"),
			Schema: step.XML.Value("partitioning/schema_name"),
			Field:  step.XML.Value("partitioning/field_name"),
		}
		if copies = scope.Partitions(n.Partition.Schema); copies == 0 {
			copies = 2
			n.Guess = fmt.Sprintf("%q is taken to have two partitions, because its partition schema was not found", step.Name)
		}
	}
	n.Threads = int(min(max(copies, 1), 1<<20))
	return n
}

func (g *Graph) connect(scope *flow.Scope, nodes map[*flow.Step]*Node) {
	seen := map[[2]*flow.Step]bool{}
	for _, link := range scope.File.Links {
		if link.Enabled && !link.Live() {
			g.notef(scope, "the hop %q → %q names a step that does not exist, and is ignored", link.XML.Raw("from"), link.XML.Raw("to"))
		}
		if ends := [2]*flow.Step{link.From, link.To}; link.Live() && !seen[ends] {
			seen[ends] = true
			e := &Edge{From: nodes[link.From], To: nodes[link.To], Link: link, Scope: scope, Size: scope.Engine.RowSet}
			e.From.Out, e.To.In = append(e.From.Out, e), append(e.To.In, e)
		}
	}
}

// address resolves the names by which a step reads and waits.
func (g *Graph) address(n *Node, nodes map[*flow.Step]*Node) {
	file, stale := n.Scope.File, false
	for _, name := range n.InputNames(n.Step) {
		from := file.Step(name.Text)
		i := slices.IndexFunc(n.In, func(e *Edge) bool { return e.Link.From == from })
		switch {
		case i < 0 && len(n.In) > 0:
			stale = true
			g.notef(n.Scope, "%q reads from %q, which has no enabled hop to it; the name is ignored", n.Step.Name, name.Text)
		case i >= 0 && !slices.Contains(n.Ordered, n.In[i]):
			n.Ordered = append(n.Ordered, n.In[i])
		}
	}
	// A step whose names are stale or missing fails, and so does not stall.
	n.separateUnread(n.OnlyNamed && !stale && len(n.Ordered) > 0)
	switch {
	case n.Reads == steps.First:
	case n.Reads == steps.Interleave:
		n.Ordered = slices.Clone(n.In)
	case n.Reads == steps.Product && len(n.Ordered) == 0 && len(n.In) > 0:
		n.Ordered = []*Edge{n.In[0]}
	case len(n.Ordered) == 0, len(n.Ordered) == 1 && (n.Reads.Merges() || n.Reads == steps.Template):
		n.Reads, n.Ordered = steps.Union, nil
	}
	if n.Waits == "" {
		return
	}
	for _, e := range flow.Find(n.Step.XML, n.Waits) {
		awaited := nodes[file.Step(e.Raw("name"))]
		if awaited == nil {
			g.notef(n.Scope, "%q waits for %q, which does not run; the name is ignored", n.Step.Name, e.Raw("name"))
			continue
		}
		await := Await{awaited, -1}
		if nr, ok := n.Scope.Vars.Number(e.Value("CopyNr") + e.Value("copyNr")); ok && nr < int64(awaited.Threads) {
			await.Copy = int(nr)
		}
		n.Awaits = append(n.Awaits, await)
	}
}

func (n *Node) separateUnread(onlyNamed bool) {
	n.In = slices.DeleteFunc(n.In, func(e *Edge) bool {
		never := n.Reads == steps.Nothing || onlyNamed && !slices.Contains(n.Ordered, e)
		if e.Unread = never || n.Reads == steps.First; never {
			n.Unread = append(n.Unread, e)
		}
		return never
	})
}

func (n *Node) route() {
	n.Exhaustive = !n.UserCode
	for _, path := range n.Targets {
		connected := false
		for _, name := range steps.Names(n.Step, path) {
			target := n.Scope.File.Step(name.Text)
			n.Routes = n.Routes || target != nil
			for _, e := range n.Out {
				if e.Link.To == target {
					e.Target, connected = true, true
				}
			}
		}
		n.Exhaustive = n.Exhaustive && connected
	}
	if n.Routes && n.UserCode {
		for _, e := range n.Out {
			e.Target = !e.Link.Error // the code may also write to its outputs in the usual way
		}
	}
}

// markSpills marks the hops that Hop spills: those into one transform whose
// sources share an ancestor. Hop looks at one pipeline at a time.
func markSpills(nodes []*Node) {
	for _, n := range nodes {
		if len(n.In) < 2 {
			continue
		}
		reachedBy := map[*Node]*Edge{}
		for _, in := range n.In {
			for ancestor := range Upstream(in.From) {
				if other := reachedBy[ancestor]; other != nil {
					other.Spills, in.Spills = true, true
				}
				reachedBy[ancestor] = in
			}
		}
	}
}

// Upstream returns a step and all that lead to it.
func Upstream(n *Node) map[*Node]bool {
	seen := map[*Node]bool{n: true}
	for queue := []*Node{n}; len(queue) > 0; queue = queue[1:] {
		for _, e := range queue[0].In {
			if !seen[e.From] {
				seen[e.From] = true
				queue = append(queue, e.From)
			}
		}
	}
	return seen
}

// inline moves a mapping step's hops to the ends of the file that it runs.
// The step stays behind with any hops that the file has no end for.
func (g *Graph) inline(n *Node, siblings []*Node) error {
	child, err := n.Scope.Call(n.Step)
	if errors.Is(err, flow.ErrRecursive) || flow.PastLimit(err) {
		return err
	}
	if err == nil && child.File.Job {
		err = errors.New("the file is a job, not a transformation")
	}
	if err != nil {
		n.Missing, n.UserCode = err, true
		return nil //nolint:nilerr // The step stands in for what is missing, and the report says so.
	}
	inner, err := g.add(child)
	if err != nil {
		return err
	}
	n.Alone, n.Calls = 0, steps.NoCall
	n.In = slices.DeleteFunc(n.In, func(e *Edge) bool {
		end := n.end(inner, child, "MappingInput", "input", "input_step", "output_step", e.Link.From)
		if end != nil {
			e.To, end.In = end, append(end.In, e)
		}
		return end != nil
	})
	n.Out = slices.DeleteFunc(n.Out, func(e *Edge) bool {
		end := n.end(inner, child, "MappingOutput", "output", "output_step", "input_step", e.Link.To)
		if end != nil {
			e.From, end.Out, end.Broadcasts = end, append(end.Out, e), n.Broadcasts
		}
		return end != nil
	})
	for _, m := range inner {
		m.Threads = min(m.Threads*n.Threads, 1<<20)
		if m.Scope == child && m.Step.Type == "MappingInput" {
			m.Alone = 0 // the caller gives it all the rows it will get
		}
	}
	for _, sibling := range siblings {
		if slices.ContainsFunc(sibling.Awaits, func(a Await) bool { return a.Node == n }) {
			for _, m := range inner {
				sibling.Awaits = append(sibling.Awaits, Await{m, -1})
			}
		}
	}
	return nil
}

// end finds the step of a sub-transformation that a neighbour of the mapping step is connected to.
func (n *Node) end(inner []*Node, child *flow.Scope, kind, side, outerTag, innerTag string, neighbour *flow.Step) *Node {
	var wanted *flow.Step
	for _, mapping := range n.Step.XML.All("mappings/" + side + "/mapping") {
		outer := n.Scope.File.Named(mapping, outerTag)
		if outer == neighbour {
			wanted = child.File.Named(mapping, innerTag)
			break
		}
		if outer == nil || flow.Yes(mapping.Value("main_path")) {
			wanted = child.File.Named(mapping, innerTag)
		}
	}
	for _, m := range inner {
		if m.Scope == child && m.Step.Type == kind && (wanted == nil || m.Step == wanted) {
			return m
		}
	}
	return nil
}
