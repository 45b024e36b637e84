// Package repair puts a Blocking step on a hop by editing the file's text.
package repair

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/dataflow/internal/flow"
	"github.com/tablelock/tablelock/dataflow/internal/graph"
	"github.com/tablelock/tablelock/dataflow/internal/steps"
	"github.com/tablelock/tablelock/dataflow/internal/xmldoc"
)

// cacheSize is the rows that the new step keeps in memory, as in a new step in the editors.
const cacheSize = 5000

// Block returns the file of a hop with a Blocking step on that hop.
//
// The hop is redirected in place and the new one follows it, because the order
// of hops is the order in which steps write and read.
func Block(e *graph.Edge) ([]byte, error) {
	file, link := e.Scope.File, e.Link
	r := repair{edge: e, file: file, doc: file.Doc, name: "Buffer " + link.From.Name}
	for n := 2; file.Step(r.name) != nil; n++ {
		r.name = fmt.Sprintf("Buffer %s %d", link.From.Name, n)
	}
	for _, other := range file.Links {
		if other.Enabled && other.From == link.From && other.To == link.To {
			r.rename(other.XML.First("to"))
		}
	}
	r.insertAfter(link.XML, "hop", leaf("from", r.name), leaf("to", link.To.Name), leaf("enabled", "Y"))
	last := file.Steps[len(file.Steps)-1].XML
	r.insertAfter(last, last.Name, r.step()...)
	r.redirect()
	return r.doc.Apply(r.edits)
}

type repair struct {
	edge  *graph.Edge
	file  *flow.File
	doc   *xmldoc.Document
	name  string
	edits []xmldoc.Edit
}

func escape(text string) string {
	var out strings.Builder
	_ = xml.EscapeText(&out, []byte(text)) // a Builder cannot fail
	return out.String()
}

func leaf(tag, text string) string { return "<" + tag + ">" + escape(text) + "</" + tag + ">" }

func (r *repair) rename(e *xmldoc.Element) {
	r.edits = append(r.edits, xmldoc.Edit{At: e.Inner, Markup: escape(r.name)})
}

// spaceBefore returns the line break and indent before an element, if it starts a line.
func (r *repair) spaceBefore(e *xmldoc.Element) string {
	before := r.doc.Text[:e.Outer.Start]
	space := string(before[len(bytes.TrimRight(before, " \t\r\n")):])
	i := strings.LastIndexAny(space, "\r\n")
	if i > 0 && space[i-1:i+1] == "\r\n" {
		i--
	}
	return space[max(i, 0):]
}

// insertAfter adds an element that is laid out like its neighbour.
func (r *repair) insertAfter(neighbour *xmldoc.Element, tag string, children ...string) {
	outer, inner := r.spaceBefore(neighbour), ""
	if len(neighbour.Children) > 0 {
		inner = r.spaceBefore(neighbour.Children[0])
	}
	closing := outer
	if !strings.ContainsAny(inner, "\r\n") {
		closing = inner
	}
	markup := outer + "<" + tag + ">" + inner + strings.Join(children, inner) + closing + "</" + tag + ">"
	r.edits = append(r.edits, xmldoc.Edit{At: xmldoc.Span{Start: neighbour.Outer.End, End: neighbour.Outer.End}, Markup: markup})
}

// step returns the settings of the new step. Its copies and its way of
// distributing are chosen so that each row still reaches the same copy.
func (r *repair) step() []string {
	e, link := r.edge, r.edge.Link
	like, distribute := link.To, "Y"
	switch named := slices.Contains(e.To.Ordered, e); {
	case e.To.Reads == steps.Interleave:
		like = link.From // sorted streams must stay apart
	case named && e.From.Threads == 1:
		like = nil // a step cannot read by name from one with several copies
	}
	if e.From.Broadcasts {
		distribute = "N"
	}
	kind := "BlockingStep"
	if r.file.Hop {
		kind = "BlockingTransform"
	}
	settings := []string{leaf("name", r.name), leaf("type", kind), leaf("distribute", distribute), leaf("copies", "1")}
	if like != nil && like.XML.Value("copies") != "" {
		settings[3] = leaf("copies", like.XML.Value("copies"))
	}
	partitioning := "<partitioning><method>none</method><schema_name/></partitioning>"
	if like != nil && like.XML.First("partitioning") != nil {
		partitioning = r.doc.Source(like.XML.First("partitioning").Outer)
	}
	x, y := r.place()
	return append(settings, partitioning, leaf("pass_all_rows", "Y"), leaf("directory", "${java.io.tmpdir}"), leaf("prefix", "block"),
		leaf("cache_size", fmt.Sprint(cacheSize)), leaf("compress", "N"), fmt.Sprintf("<GUI><xloc>%d</xloc><yloc>%d</yloc><draw>Y</draw></GUI>", x, y))
}

// place returns a free spot at or below the middle of the hop.
func (r *repair) place() (x, y int) {
	const clearance = 64
	link := r.edge.Link
	x, y = (link.From.X+link.To.X)/2, (link.From.Y+link.To.Y)/2
	if link.From.X == link.To.X && link.From.Y == link.To.Y {
		return x, y // the file has no layout to fit into
	}
	near := func(s *flow.Step) bool { return max(s.X-x, x-s.X, s.Y-y, y-s.Y) < clearance }
	for slices.ContainsFunc(r.file.Steps, near) {
		y += clearance / 4
	}
	return x, y
}

// redirect renames the settings in which the hop's ends name each other.
func (r *repair) redirect() {
	link, vars := r.edge.Link, r.edge.Scope.Vars
	writer, reader := steps.Of(link.From, vars), steps.Of(link.To, vars)
	inputs := append(reader.InputNames(link.To), steps.Names(link.To, reader.OtherInputs...)...)
	targets := steps.Names(link.From, slices.Concat(writer.Targets, writer.OtherTargets)...)
	for _, route := range r.file.ErrorRoutes() {
		if r.file.Named(route, "source_step") == link.From {
			targets = append(targets, flow.Find(route, "target_step")...)
		}
	}
	for neighbour, names := range map[*flow.Step][]*xmldoc.Element{link.From: inputs, link.To: targets} {
		for _, name := range names {
			if r.file.Step(name.Text) == neighbour {
				r.rename(name)
			}
		}
	}
}
