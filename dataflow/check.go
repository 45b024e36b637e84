package dataflow

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tablelock/tablelock/dataflow/internal/flow"
	"github.com/tablelock/tablelock/dataflow/internal/graph"
	"github.com/tablelock/tablelock/dataflow/internal/picture"
	"github.com/tablelock/tablelock/dataflow/internal/stall"
	"github.com/tablelock/tablelock/dataflow/internal/steps"
	"github.com/tablelock/tablelock/dataflow/internal/xmldoc"
	"github.com/tablelock/tablelock/lockengine"
)

// CheckFile checks a file, the sub-flows that it runs, and so for a job its
// transformations. A sub-flow that cannot be read is no error: it is listed in
// Unchecked and in UnknownTables.
func CheckFile(path string, options Options) (*Report, error) {
	return reportOf(check(path, options.loader(true, nil)))
}

// CheckBytes checks a file's content, with no access to the file system. The
// name is only shown. Sub-flows are reported as not available.
func CheckBytes(name string, content []byte, options Options) (*Report, error) {
	return reportOf(check(name, options.loader(false, map[string][]byte{flow.Key(name): content})))
}

func reportOf(c *checker, err error) (*Report, error) {
	if err != nil {
		return nil, err
	}
	return c.report, nil
}

func (o Options) loader(disk bool, overlay map[string][]byte) *flow.Loader {
	return &flow.Loader{Disk: disk, Overlay: overlay, Params: o.Params, RunConfig: o.RunConfig, RowSet: max(o.RowSetSize, 0), Assigned: map[string]bool{}}
}

// fileError is why a file could not be checked.
type fileError struct {
	cause *lockengine.Error
	line  int
}

func (e *fileError) Error() string { return e.cause.Error() }
func (e *fileError) Unwrap() error { return e.cause }

func refuse(path string, err error) error {
	code, line, where := lockengine.Invalid, 0, path
	if e, ok := errors.AsType[*xmldoc.Error](err); ok {
		if code, line = e.Code, e.Line; line > 0 {
			where = fmt.Sprintf("%s:%d", path, line)
		}
	}
	return &fileError{lockengine.Errorf(code, "%s", printable(where+": "+err.Error())), line}
}

// checker is one pass over a flow.
type checker struct {
	report *Report
	stalls []*stall.Stall
	budget int64
	panels map[*flow.File]*picture.Panel
	// seen keeps a file that is run twice from being reported twice.
	seen map[string]bool
}

func check(path string, loader *flow.Loader) (*checker, error) {
	for {
		c, err := pass(path, loader)
		if err != nil {
			return nil, refuse(path, err)
		}
		// A variable that the flow sets may be used before the step that sets it is read.
		known := len(loader.Assigned)
		for _, file := range loader.Files {
			for _, step := range file.Steps {
				for _, name := range step.Assigns() {
					loader.Assigned[name] = true
				}
			}
		}
		if len(loader.Assigned) == known {
			return c, nil
		}
	}
}

func pass(path string, loader *flow.Loader) (*checker, error) {
	scope, err := loader.Open(path)
	if err != nil {
		return nil, err
	}
	c := &checker{report: newReport(path), budget: stall.Budget, panels: map[*flow.File]*picture.Panel{}, seen: map[string]bool{}}
	c.report.Nodes = len(scope.File.Steps)
	for _, link := range scope.File.Links {
		if link.Enabled {
			c.report.Hops++
		}
	}
	c.panel(scope.File)
	return c, c.visit(scope)
}

func newReport(path string) *Report {
	return &Report{Path: path, Findings: []Finding{}, Tables: []TableUse{}, UnknownTables: []UnknownTable{}, Unchecked: []Unchecked{}, Notes: []string{}}
}

// first reports whether this is the first time that it is given these values.
func (c *checker) first(values ...any) bool {
	key := fmt.Sprintf("%#v", values)
	defer func() { c.seen[key] = true }()
	return !c.seen[key]
}

// note adds to Notes. It returns what it added, or "" for a repetition.
func (c *checker) note(scope *flow.Scope, text string) string {
	if scope.Parent != nil {
		text = "in " + scope.File.Path + ", " + text
	}
	if !c.first(text) {
		return ""
	}
	text = printable(text)
	c.report.Notes = append(c.report.Notes, text)
	return text
}

func (c *checker) notef(scope *flow.Scope, format string, args ...any) {
	if added := c.note(scope, fmt.Sprintf(format, args...)); added != "" {
		c.report.remarks = append(c.report.remarks, added)
	}
}

func (c *checker) uncheckedf(scope *flow.Scope, at Place, format string, args ...any) {
	if reason := fmt.Sprintf(format, args...); c.note(scope, reason) != "" {
		c.report.Unchecked = append(c.report.Unchecked, Unchecked{printable(reason), at})
	}
}

func (c *checker) visit(scope *flow.Scope) error {
	if c.budget -= int64(len(scope.File.Doc.Text)); c.budget < 0 {
		return &xmldoc.Error{Code: lockengine.TooLarge, Reason: "the flow runs too many large sub-flows to analyse"}
	}
	if !scope.File.Job {
		return c.transformation(scope)
	}
	for _, step := range scope.File.Steps {
		if step.Runs {
			c.listTables(step, scope)
			if err := c.call(step, scope); err != nil {
				return err
			}
		}
	}
	return nil
}

// call checks the file that a step runs in threads of its own, if there is one.
func (c *checker) call(step *flow.Step, scope *flow.Scope) error {
	if steps.Of(step, scope.Vars).Calls != steps.Separate {
		return nil
	}
	child, err := scope.Call(step)
	if errors.Is(err, flow.ErrRecursive) {
		// Jobs loop this way on purpose, and the file is already being checked.
		c.notef(scope, "%v", err)
		return nil
	}
	if err == nil {
		err = c.visit(child)
	}
	if flow.PastLimit(err) || errors.Is(err, flow.ErrRecursive) {
		return err
	}
	if err != nil {
		c.unavailable(step, scope, err)
	}
	return nil
}

func (c *checker) unavailable(step *flow.Step, scope *flow.Scope, err error) {
	c.uncheckedf(scope, placeOf(step), "the sub-flow of %q is not available and was not checked: %v", step.Name, err)
	c.listUnknown(UnknownTable{Reason: "its sub-flow is not available: " + err.Error(), Place: placeOf(step)})
}

func (c *checker) transformation(scope *flow.Scope) error {
	g, err := graph.Build(scope)
	if err != nil {
		return err
	}
	for _, note := range g.Notes {
		c.notef(note.Scope, "%s", note.Text)
	}
	if err := c.findStalls(g, scope); err != nil {
		return err
	}
	c.findSharedTables(g)
	for _, n := range g.Nodes {
		if n.Missing != nil {
			c.unavailable(n.Step, n.Scope, n.Missing)
		}
		if err := c.call(n.Step, n.Scope); err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) findStalls(g *graph.Graph, scope *flow.Scope) error {
	engine, whole := scope.Engine, Place{File: scope.File.Path, Line: scope.File.Doc.Root.Line}
	if engine.Foreign != "" {
		c.uncheckedf(scope, whole, "the run configuration %q uses the %q engine, which is not checked for stalls", engine.Config, engine.Foreign)
		return nil
	}
	stalls, err := stall.Find(g, &c.budget)
	if err != nil {
		return err
	}
	for _, s := range stalls {
		if finding := describe(s); c.first(finding.Place, finding.Summary) {
			c.stalls, c.report.Findings = append(c.stalls, s), append(c.report.Findings, finding)
			c.markStall(s)
		}
	}
	if c.budget < 0 {
		c.uncheckedf(scope, whole, "the flow has too many joined paths to analyse them all; check it again once these stalls are fixed")
		return nil
	}
	if !engine.Spills {
		return nil
	}
	for _, n := range g.Nodes {
		for _, e := range n.Out {
			e.Spills = false
		}
	}
	unspilled, err := stall.Find(g, &c.budget)
	for _, s := range unspilled {
		if !slices.ContainsFunc(stalls, func(other *stall.Stall) bool { return other.Reader == s.Reader }) {
			c.notef(scope, "%q relies on the run configuration %q spilling to disk; without that it can stall past %s",
				s.Reader.Label(), engine.Config, rows(s.Threshold))
		}
	}
	return err
}

func placeOf(step *flow.Step) Place { return Place{step.File.Path, step.XML.Line, step.Name} }

// callers lists the steps through which the top file runs a scope, outermost first.
func callers(scope *flow.Scope) []string {
	var names []string
	for ; scope.Parent != nil; scope = scope.Parent {
		names = append(names, scope.Caller.Name)
	}
	slices.Reverse(names)
	return names
}
