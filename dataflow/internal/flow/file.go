// Package flow reads Kettle and Hop files as they are written: steps, hops,
// variables, and the files and run configurations that they refer to.
package flow

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tablelock/tablelock/dataflow/internal/xmldoc"
	"github.com/tablelock/tablelock/lockengine"
)

// File is a transformation, pipeline, job or workflow.
type File struct {
	Path  string
	Doc   *xmldoc.Document
	Hop   bool // written by Hop, not Kettle
	Job   bool // control flow: a job or workflow
	Steps []*Step
	Links []*Link

	exact, folded map[string]*Step
}

// Step is a step, transform, job entry or action.
type Step struct {
	File *File
	XML  *xmldoc.Element
	Name string
	Type string
	X, Y int
	// Index is its position in File.Steps.
	Index int
	// Runs is false for a step that the engine never starts: one with only
	// disabled hops, or a job entry that the start does not lead to.
	Runs bool
}

// Link is a hop. An end is nil if it names no step.
type Link struct {
	XML      *xmldoc.Element
	From, To *Step
	Enabled  bool
	Error    bool // it carries only rejected rows
}

// Live reports whether the hop is enabled and joins two steps.
func (l *Link) Live() bool { return l.Enabled && l.From != nil && l.To != nil }

var formats = map[string]struct {
	hop, job     bool
	steps, links string
}{
	"transformation": {false, false, "step", "order/hop"},
	"pipeline":       {true, false, "transform", "order/hop"},
	"job":            {false, true, "entries/entry", "hops/hop"},
	"workflow":       {true, true, "actions/action", "hops/hop"},
}

const notAFlow = "not a Kettle or Hop file. The kinds that can be checked are a transformation (.ktr), a job (.kjb), a pipeline (.hpl) and a workflow (.hwf)"

// Parse reads a file's content. The root element decides the format, not the name.
func Parse(path string, content []byte) (*File, error) {
	doc, err := xmldoc.Parse(content, xmldoc.Format{Roots: slices.Collect(maps.Keys(formats)), Otherwise: notAFlow})
	if err != nil {
		return nil, err
	}
	format := formats[doc.Root.Name]
	f := &File{Path: path, Doc: doc, Hop: format.hop, Job: format.job, exact: map[string]*Step{}, folded: map[string]*Step{}}
	elements := doc.Root.All(format.steps)
	links := doc.Root.All(format.links)
	if len(elements) > MaxSteps || len(links) > 4*MaxSteps {
		return nil, &xmldoc.Error{Code: lockengine.TooLarge, Reason: fmt.Sprintf("the file has more than %d steps or %d hops", MaxSteps, 4*MaxSteps)}
	}
	for _, e := range elements {
		f.add(e)
	}
	for _, e := range links {
		f.Links = append(f.Links, &Link{XML: e, From: f.end(e, "from"), To: f.end(e, "to"), Enabled: !No(e.Value("enabled"))})
	}
	if f.Job {
		f.markReached()
	} else {
		f.markErrorHops()
		f.markStarted()
	}
	return f, nil
}

func (f *File) add(e *xmldoc.Element) {
	place := e
	if !f.Job {
		place = e.First("GUI")
	}
	s := &Step{File: f, Index: len(f.Steps), XML: e, Name: e.Raw("name"), Type: e.Value("type"), X: coordinate(place, "xloc"), Y: coordinate(place, "yloc")}
	f.Steps = append(f.Steps, s)
	// Kettle can place one job entry several times, and tells them apart by number.
	for _, name := range []string{s.Name, s.Name + "\x00" + e.Value("nr")} {
		if f.exact[name] == nil {
			f.exact[name] = s
		}
	}
	if key := strings.ToLower(s.Name); f.folded[key] == nil {
		f.folded[key] = s
	}
}

func coordinate(e *xmldoc.Element, tag string) int {
	n, _ := strconv.ParseInt(e.Value(tag), 10, 20) // out of range clamps, and anything else is 0
	return int(n)
}

func (f *File) end(hop *xmldoc.Element, tag string) *Step {
	if s := f.exact[hop.Raw(tag)+"\x00"+hop.Value(tag+"_nr")]; s != nil {
		return s
	}
	return f.Step(hop.Raw(tag))
}

// Step finds a step as the engines do, ignoring case. It returns nil for a stale name.
func (f *File) Step(name string) *Step {
	if name == "" {
		return nil
	}
	if s := f.exact[name]; s != nil {
		return s
	}
	return f.folded[strings.ToLower(name)]
}

// Find returns the elements at a path given in Kettle's spelling, or failing that in Hop's.
func Find(e *xmldoc.Element, path string) []*xmldoc.Element {
	if found := e.All(path); len(found) > 0 || !strings.Contains(path, "step") {
		return found
	}
	return e.All(strings.ReplaceAll(path, "step", "transform"))
}

// Named returns the step that the element at path, in either spelling, names.
func (f *File) Named(e *xmldoc.Element, path string) *Step {
	if found := Find(e, path); len(found) > 0 {
		return f.Step(found[0].Text)
	}
	return nil
}

// ErrorRoutes returns the file's enabled error handling entries.
func (f *File) ErrorRoutes() []*xmldoc.Element {
	var routes []*xmldoc.Element
	for _, e := range Find(f.Doc.Root, "step_error_handling/error") {
		if Yes(e.Value("is_enabled")) {
			routes = append(routes, e)
		}
	}
	return routes
}

func (f *File) markErrorHops() {
	targets := map[*Step]*Step{}
	for _, e := range f.ErrorRoutes() {
		targets[f.Named(e, "source_step")] = f.Named(e, "target_step")
	}
	for _, l := range f.Links {
		l.Error = l.To != nil && targets[l.From] == l.To
	}
}

func (f *File) markStarted() {
	for _, s := range f.Steps {
		s.Runs = true
	}
	for _, live := range []bool{false, true} {
		for _, l := range f.Links {
			if l.From != nil && l.To != nil && l.Enabled == live {
				l.From.Runs, l.To.Runs = live, live
			}
		}
	}
}

func (f *File) markReached() {
	next := map[*Step][]*Step{}
	for _, l := range f.Links {
		if l.Live() {
			next[l.From] = append(next[l.From], l.To)
		}
	}
	var queue []*Step
	for _, s := range f.Steps {
		if s.Type == "SPECIAL" && !Yes(s.XML.Value("dummy")) {
			queue = append(queue, s)
		}
	}
	if len(queue) == 0 {
		queue = append(queue, f.Steps...)
	}
	for ; len(queue) > 0; queue = queue[1:] {
		if s := queue[0]; !s.Runs {
			s.Runs = true
			queue = append(queue, next[s]...)
		}
	}
}

// Yes reports whether a setting is switched on.
func Yes(value string) bool {
	return strings.EqualFold(value, "Y") || strings.EqualFold(value, "T") || strings.EqualFold(value, "true")
}

// No reports whether a setting that is on by default is switched off.
func No(value string) bool { return value != "" && !Yes(value) }
