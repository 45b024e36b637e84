package dataflow

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/tablelock/tablelock/dataflow/internal/graph"
	"github.com/tablelock/tablelock/dataflow/internal/stall"
	"github.com/tablelock/tablelock/dataflow/internal/steps"
)

var (
	grades = map[stall.Grade]Grade{stall.Certain: Certain, stall.DataDependent: DataDependent, stall.Unknown: Unknown}
	needs  = map[stall.Need]string{stall.Rows: "rows", stall.Room: "room", stall.Finish: "finish"}
)

func describe(s *stall.Stall) Finding {
	f := Finding{Kind: Deadlock, Grade: grades[s.Grade], Place: placeOf(s.Reader.Step), Via: callers(s.Reader.Scope),
		Threshold: new(s.Threshold), Approximate: s.Approximate, Summary: summary(s), Assumptions: assumptions(s), Fixes: remedies(s)}
	if s.Splitter != nil {
		f.Split = s.Splitter.Label()
	}
	var lines []string
	for _, w := range s.Cycle {
		wait := Wait{Step: w.Node.Label(), For: needs[w.Need], On: w.On.Label()}
		if w.Need == stall.Room {
			wait.Rows = w.Edge.Size
		}
		f.Cycle, lines = append(f.Cycle, wait), append(lines, "  "+waitText(w))
	}
	lines = append([]string{"The waits:"}, lines...)
	for _, n := range s.DependsOn {
		lines = append(lines, dependence(n, s))
	}
	if s.Marginal {
		lines = append(lines, "The number of rows is close to the threshold, which the data and the timing of the steps can move.")
	} else if s.Grade != stall.Certain && len(s.DependsOn) == 0 {
		lines = append(lines, fmt.Sprintf("The sources are small, so it depends on how many rows the steps up to %q make of theirs.", s.Reader.Label()))
	}
	f.explain(lines...)
	return f
}

// explain puts the finding's parts together, with the details after its summary.
func (f *Finding) explain(details ...string) {
	lines := append([]string{f.Summary}, details...)
	for _, assumption := range f.Assumptions {
		lines = append(lines, "Assumed: "+assumption+".")
	}
	lines = append(lines, "To fix it, do one of these:")
	for _, fix := range f.Fixes {
		lines = append(lines, "  - "+fix.Text)
	}
	for i := range lines {
		lines[i] = printable(lines[i])
	}
	f.Explanation = strings.Join(lines, "\n")
}

func rows(n int64) string {
	if n == 1 {
		return "1 row"
	}
	return message.NewPrinter(language.English).Sprintf("%d rows", n)
}

func summary(s *stall.Stall) string {
	if s.Splitter == nil {
		return fmt.Sprintf("%q never finishes, at any size: it waits for itself through a loop.", s.Reader.Label())
	}
	verb, count := "stalls", rows(s.Threshold)
	if s.Grade != stall.Certain {
		verb = "can stall"
	}
	if s.Approximate {
		count = "about " + count
	}
	source := strconv.Quote(s.Splitter.Label())
	if s.PerCopy {
		source = "a copy of " + source
	}
	text := fmt.Sprintf("%q %s when %s sends more than %s", s.Reader.Label(), verb, source, count)
	if s.Leg[0].Unread {
		text = fmt.Sprintf("%s %s when it sends more than %s", strings.ToUpper(source[:1])+source[1:], verb, count)
	}
	if s.Routed != nil {
		text += fmt.Sprintf(" to %q", s.Routed.To.Label())
	}
	if s.Fixed > 0 {
		text += ", and it sends " + strings.TrimSuffix(rows(s.Fixed), " rows")
	}
	return text + "."
}

func waitText(w stall.Wait) string {
	step, on := w.Node.Label(), w.On.Label()
	switch {
	case w.Need == stall.Room && slices.Contains(w.On.Unread, w.Edge):
		return fmt.Sprintf("%q cannot write to %q, which never reads from it: the hop is full (%s)", step, on, rows(w.Edge.Size))
	case w.Need == stall.Room && (w.Edge.Unread || w.On.Reads == steps.Template && w.On.Ordered[0] == w.Edge):
		return fmt.Sprintf("%q cannot write to %q, which takes only one row from it: the hop is full (%s)", step, on, rows(w.Edge.Size))
	case w.Need == stall.Room:
		return fmt.Sprintf("%q cannot write to %q: the hop is full (%s)", step, on, rows(w.Edge.Size))
	case w.Need == stall.Finish:
		return fmt.Sprintf("%q reads nothing until %q has finished", step, on)
	case w.Node.Reads != steps.Union && w.Node.Reads != steps.First && !w.Node.Reads.Merges() && len(w.Node.In) > 1:
		return fmt.Sprintf("%q needs the last row from %q before it reads on", step, on)
	case w.Node.Holds:
		return fmt.Sprintf("%q emits nothing until it has the last row from %q", step, on)
	default:
		return fmt.Sprintf("%q waits for a row from %q", step, on)
	}
}

func dependence(n *graph.Node, s *stall.Stall) string {
	var on string
	switch {
	case n.Missing != nil:
		on = "the sub-transformation of %q, which is not available"
	case n.UserCode:
		on = "the code in %q"
	case n == s.Reader && n.Reads == steps.Join && n.MergeKeys() == graph.Shared:
		on = "the keys at %q: it takes that many rows with one key, and unique keys never stall"
	case n == s.Reader && n.Reads.Merges():
		on = "the keys at %q: it takes a long run of rows on one input that sort before the other's next row"
	case n.Routes || slices.ContainsFunc(n.Out, func(e *graph.Edge) bool { return e.Link.Error }):
		on = "which way %q sends the rows"
	case n.Grouped:
		on = "the size of the groups in %q"
	default:
		on = "how many rows %q passes on"
	}
	return "It depends on " + fmt.Sprintf(on, n.Label()) + "."
}

func assumptions(s *stall.Stall) []string {
	var assumed []string
	add := func(text string) {
		if text != "" && !slices.Contains(assumed, text) {
			assumed = append(assumed, text)
		}
	}
	for _, w := range s.Cycle {
		n := w.Node
		if n.Unknown && len(n.In) > 0 {
			add(fmt.Sprintf("%q has the unknown type %q, and is taken to be streaming, one row out for each row in", n.Label(), n.Step.Type))
		}
		if n.UserCode && n.Reads == steps.Lookup {
			add(fmt.Sprintf("the code in %q reads its info steps to the end first", n.Label()))
		}
		add(n.Guess)
	}
	if scope := s.Reader.Scope; scope.File.Hop && scope.Engine.Config == "" && len(s.Leg) > 0 {
		which := "no run configuration was found"
		if scope.Engine.Missing != "" {
			which = fmt.Sprintf("the run configuration %q was not found", scope.Engine.Missing)
		}
		add(fmt.Sprintf("%s, so hops hold %s and do not spill to disk", which, rows(scope.Engine.RowSet)))
	}
	return assumed
}

func remedies(s *stall.Stall) []Remedy {
	reader := s.Reader.Label()
	switch {
	case s.Splitter == nil:
		return []Remedy{{Kind: "redesign", Text: "Remove one hop or wait of the loop, or move the later steps to a second transformation."}}
	case s.Leg[0].Unread:
		return unreadRemedies(s.Leg[0])
	case len(s.Fix) == 0:
		return []Remedy{{Kind: "redesign", Text: fmt.Sprintf("Send %q a single row from %q, for example by grouping first.", reader, s.Splitter.Label())}}
	}
	block := Remedy{Kind: "blocking-step"}
	var places []string
	for _, e := range s.Fix {
		hop := Hop{e.Scope.File.Path, e.Link.From.Name, e.Link.To.Name}
		place := fmt.Sprintf("%q → %q", hop.From, hop.To)
		if e.Scope.File != s.Reader.Scope.File {
			place += " in " + hop.File
		}
		block.Hops, places = append(block.Hops, hop), append(places, place)
	}
	block.Text = fmt.Sprintf(`Put a Blocking step with "Pass all rows" on the hop %s. It keeps its cache size in rows in memory, and the rest on disk.`,
		strings.Join(places, ", and another on "))
	splitter, leg := s.Splitter.Label(), s.Leg[0].To.Label()
	fixes := []Remedy{block}
	if s.Cycle[0].Need != stall.Finish || len(s.Splitter.Out) > 1 {
		fixes = append(fixes, Remedy{Kind: "duplicate-input",
			Text: fmt.Sprintf("Duplicate the input: feed the leg into %q from its own copy of %q and the steps before it.", leg, splitter)})
	}
	return append(fixes, Remedy{Kind: "two-transformations",
		Text: fmt.Sprintf("Use two transformations: the first runs as far as %q and stores its rows, and the second runs %q.", s.Cycle[0].On.Label(), reader)})
}

// unreadRemedies has no Blocking step that passes all rows, which would fill the hop itself.
func unreadRemedies(e *graph.Edge) []Remedy {
	from, to := e.From.Label(), e.To.Label()
	var texts []string
	switch {
	case e.To.Reads == steps.First:
		texts = append(texts, fmt.Sprintf(`Put a Blocking step without "Pass all rows" on the hop %q → %q, if it is there to make %[2]q wait.`, from, to))
	case len(e.To.Ordered) > 0:
		texts = append(texts, fmt.Sprintf("Send the rows of %q through one of the steps that %q names as its inputs.", from, to))
	case len(e.To.Switches) > 0:
		texts = append(texts, fmt.Sprintf("Set the option that makes %q use its input rows (%s in the file).", to, strings.Join(e.To.Switches, " or ")))
	}
	var fixes []Remedy
	for _, text := range append(texts, fmt.Sprintf("Remove the hop %q → %q. To run %[2]q after %[1]q, move it to a second transformation.", from, to)) {
		fixes = append(fixes, Remedy{Kind: "redesign", Text: text})
	}
	return fixes
}

// printable escapes what a terminal would act on or hide.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
