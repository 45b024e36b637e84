package steps

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/dataflow/internal/flow"
	"github.com/tablelock/tablelock/dataflow/internal/xmldoc"
)

func validator(b *Behaviour, s settings) {
	b.Inputs = []string{"validator_field/sourcing_step"}
	b.sourced = func(name *xmldoc.Element) bool {
		return slices.ContainsFunc(s.step.XML.All("validator_field"), func(rule *xmldoc.Element) bool {
			return flow.Yes(rule.Value("is_sourcing_values")) && slices.Contains(rule.Children, name)
		})
	}
}

var loop = regexp.MustCompile(`\b(for|while)\s*\(`)

func (s settings) code(match func(string) bool) bool {
	return s.step.XML.Contains(func(e *xmldoc.Element) bool { return match(e.Text) })
}

func javaClass(b *Behaviour, s settings) {
	if s.code(loop.MatchString) {
		b.Spread, b.Scripted = Unbounded, true
	}
}

func script(b *Behaviour, s settings) {
	if s.code(func(text string) bool { return strings.Contains(text, "putRow") }) {
		b.Spread, b.Scripted = Unbounded, true
	}
	b.Drops = s.code(func(text string) bool {
		return strings.Contains(text, "SKIP_TRANSFORMATION") || strings.Contains(text, "SKIP_PIPELINE")
	})
}

func joinRows(b *Behaviour, s settings) {
	b.Drops = s.count("compare/condition/leftvalue") > 0 || s.step.XML.First("compare/condition/conditions/condition") != nil
}

func join(b *Behaviour, s settings) {
	b.Drops = !strings.Contains(strings.ToUpper(s.step.XML.Value("join_type")), "OUTER")
}

func multiwayJoin(b *Behaviour, s settings) {
	join(b, s)
	b.Inputs, b.Keys = []string{"steps/step"}, []string{"keys/key"}
	for i := range len(s.step.XML.Children) {
		if tag := fmt.Sprint("step", i); s.count(tag) > 0 {
			b.Inputs = append(b.Inputs, tag)
		}
	}
	b.KeyLists = true
}

func metrics(b *Behaviour, s settings) {
	b.Alone = s.count("steps/step/name")
}

func blocking(b *Behaviour, s settings) {
	if !s.on("pass_all_rows") {
		b.Limit = 1
	}
}

func sortRows(b *Behaviour, s settings) {
	presorted := slices.ContainsFunc(s.step.XML.All("fields/field/presorted"), func(e *xmldoc.Element) bool {
		return flow.Yes(strings.TrimSpace(e.Text))
	})
	b.Holds, b.Grouped = !presorted, presorted
	if s.on("unique_rows") {
		b.Drops, b.Distinct = true, !presorted
		if b.Distinct {
			b.Group = "fields/field/name"
		}
	}
}

func groupBy(b *Behaviour, s settings) {
	everyRow := b.Grouped && s.on("all_rows")
	b.Keeps, b.Distinct, b.Drops = true, !everyRow, !everyRow
	if s.count(b.Group) == 0 {
		b.Holds, b.Grouped, b.Drops = true, false, false
		if !everyRow {
			b.Limit = 1
		}
	}
}

func reservoir(b *Behaviour, s settings) {
	size, _ := s.number("reservoir_sampling/sample_size")
	if b.Limit, b.Holds = max(size, 0), size > 0; size < 0 {
		b.Reads = First
	}
}

// sampleRows models several ranges as one of the same size that ends where the last does.
func sampleRows(b *Behaviour, s settings) {
	var last, rows int64
	for part := range strings.SplitSeq(s.vars.Expand(s.step.XML.Value("linesrange")), ",") {
		first, end, isRange := strings.Cut(part, "..")
		if !isRange {
			end = first
		}
		from, fromOK := s.vars.Number(first)
		to, toOK := s.vars.Number(end)
		if !fromOK || !toOK || to < max(from, 1) || to > 1<<40 {
			b.Drops = true
			return
		}
		last, rows = max(last, to), rows+to-max(from, 1)+1
	}
	b.Limit, b.Early = min(rows, last), true
	b.Skip = last - b.Limit
}

func cloneRow(b *Behaviour, s settings) {
	if n, ok := s.number("nrclones"); ok && !s.on("nrcloneinfield") {
		b.Times = n + 1
	} else {
		b.Spread = Unbounded
	}
}

func normaliser(b *Behaviour, s settings) {
	kinds := map[string]bool{}
	for _, e := range Names(s.step, "fields/field/value") {
		kinds[e.Text] = true
	}
	b.Times = int64(len(kinds))
}

func flattener(b *Behaviour, s settings) { b.Per = s.count("fields/field/name") }

func databaseJoin(b *Behaviour, s settings) {
	b.Drops = !s.on("outer_join")
	if n, _ := s.number("rowlimit"); n > 0 {
		b.Spread = n
	}
}

func databaseLookup(b *Behaviour, s settings) { b.Drops = s.on("lookup/eat_row_on_failure") }

func executor(b *Behaviour, s settings) {
	size, _ := s.number("group_size")
	switch {
	case size > 0 && s.count("executors_output_step") == 0:
		b.Per = size
	case size > 0:
		b.Lag = size - 1
	case s.count("group_field")+s.count("group_time") > 0:
		b.Grouped, b.Drops = true, true
	default:
		b.Holds = true
	}
	b.Fresh = s.count("result_rows_target_step")+s.count("result_files_target_step") > 0
}

func generator(b *Behaviour, s settings) {
	var known bool
	if b.Alone, known = s.number("limit"); !known || s.on("never_ending") {
		b.Alone = Unbounded
	}
}

func dataGrid(b *Behaviour, s settings) { b.Alone = int64(len(s.step.XML.All("data/line"))) }

func tableInput(b *Behaviour, s settings) {
	b.Holds = !s.on("execute_each_row")
	if b.Holds {
		rowLimit(b, s)
	}
	switch {
	case s.step.File.Hop:
		b.OtherInputs = []string{"lookup"}
	case s.count("lookup") == 0:
		b.Reads, b.Switches = Nothing, []string{"lookup"}
	default:
		b.Reads, b.Inputs, b.OnlyNamed = Sequence, []string{"lookup"}, true
	}
}

// xmlStream reads all its rows if its file name is that of a field, which a path is taken not to be.
func xmlStream(b *Behaviour, s settings) {
	rowLimit(b, s)
	if !s.on("sourceFromInput") && strings.ContainsAny(s.vars.Expand(s.step.XML.Value("filename")), `/\`) {
		b.Reads = First
	}
}

func rowLimit(b *Behaviour, s settings) {
	b.Limit, _ = s.number("limit")
	if s.on("accept_filenames") {
		b.Reads, b.Inputs = Sequence, []string{"accept_stepname", "accept_transform_name"}
	}
}
