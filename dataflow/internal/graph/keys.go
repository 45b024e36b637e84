package graph

import (
	"slices"
	"strings"

	"github.com/tablelock/tablelock/dataflow/internal/steps"
	"github.com/tablelock/tablelock/dataflow/internal/xmldoc"
)

// Keys is what the file alone tells of some key fields.
type Keys int

const (
	// Unrelated keys may come in any order on each input.
	Unrelated Keys = iota
	// Shared keys are the same field of the same rows on each input, and may repeat.
	Shared
	// Unique keys are shared and never repeat.
	Unique
	// Constant keys have one value in every row.
	Constant
)

// The most key fields that are traced, and through how many steps. Past either, nothing is known of the keys.
const (
	maxKeys  = 32
	maxTrace = 100
)

// origin is where a field gets its value.
type origin struct {
	node     *Node
	field    string
	constant bool
	value    string // of a constant
	counter  bool
}

// trace follows a field upstream from a step's output to the step that last set it.
func trace(n *Node, field string) origin {
	repeated := false
	for left := maxTrace; ; left-- {
		named := func(e *xmldoc.Element) bool { return strings.EqualFold(strings.TrimSpace(e.Text), field) }
		if n.Counter != "" && slices.ContainsFunc(steps.Names(n.Step, n.Counter), named) {
			return origin{node: n, field: field, counter: !repeated && n.Step.XML.Value("increment_by") != "0"}
		}
		for _, f := range n.Step.XML.All(strings.TrimSuffix(n.Constant, "/name")) {
			if strings.EqualFold(f.Value("name"), field) {
				return origin{node: n, field: field, constant: true, value: f.Value("nullif")}
			}
		}
		main := n.mainInput()
		if main == nil || left == 0 || n.Fresh || n.Reads == steps.First || n.Unknown || n.UserCode || n.sets(field) {
			return origin{node: n, field: strings.ToLower(field)}
		}
		field = n.formerName(field)
		repeated = repeated || n.multiplies()
		n = main.From
	}
}

func (n *Node) multiplies() bool { return n.Times > 1 || n.Spread > 1 || n.Reads == steps.Product }

// mainInput returns the one input whose rows the step passes on, or nil.
func (n *Node) mainInput() *Edge {
	var main *Edge
	for _, e := range n.In {
		if n.Reads == steps.Lookup && slices.Contains(n.Ordered, e) {
			continue
		}
		if main != nil {
			return nil
		}
		main = e
	}
	return main
}

// sets reports whether a step may give a field a new value. It errs towards yes.
func (n *Node) sets(field string) bool {
	if n.Keeps {
		added := steps.Names(n.Step, "lookup/value/rename", "fields/field/aggregate", "fields/field/target_name")
		return slices.ContainsFunc(added, func(e *xmldoc.Element) bool { return strings.EqualFold(e.Text, field) })
	}
	return slices.ContainsFunc(n.Step.XML.Children, func(setting *xmldoc.Element) bool {
		return setting.Name != "name" && setting.Contains(func(e *xmldoc.Element) bool { return strings.EqualFold(e.Text, field) })
	})
}

func (n *Node) formerName(field string) string {
	for _, path := range []string{"fields/meta", "fields/field"} {
		for _, f := range n.Step.XML.All(path) {
			if strings.EqualFold(f.Value("rename"), field) {
				field = f.Value("name")
				break
			}
		}
	}
	return field
}

func texts(elements []*xmldoc.Element) []string {
	var out []string
	for _, e := range elements {
		out = append(out, strings.ToLower(strings.TrimSpace(e.Text)))
	}
	return out
}

// distinct reports whether no two rows that leave a step agree on all the fields.
func distinct(n *Node, fields []string) bool {
	if slices.ContainsFunc(fields, func(f string) bool { return trace(n, f).counter }) {
		return true
	}
	fields = slices.Clone(fields)
	for left := maxTrace; left > 0 && n.Threads == 1; left-- {
		group := texts(steps.Names(n.Step, n.Group))
		if n.Distinct && len(group) > 0 && !slices.ContainsFunc(group, func(f string) bool { return !slices.Contains(fields, f) }) {
			return true
		}
		main := n.mainInput()
		if main == nil || n.Fresh || n.multiplies() || slices.ContainsFunc(fields, n.sets) {
			break
		}
		for i, f := range fields {
			fields[i] = strings.ToLower(n.formerName(f))
		}
		n = main.From
	}
	return false
}

func (n *Node) keyFields(input int) []string {
	fields := texts(steps.Names(n.Step, n.Keys[min(input, len(n.Keys)-1)]))
	if !n.KeyLists {
		return fields
	}
	if input >= len(fields) {
		return nil
	}
	return strings.Fields(strings.ReplaceAll(fields[input], ",", " "))
}

// MergeKeys relates the keys on the inputs of a merging step. The graph must have no loop.
func (n *Node) MergeKeys() Keys {
	var first []origin
	shared, constant, unique := true, true, true
	for i, e := range n.Ordered {
		fields := n.keyFields(i)
		if len(fields) == 0 || len(fields) > maxKeys {
			return Shared
		}
		var origins []origin
		for _, field := range fields {
			origins = append(origins, trace(e.From, field))
			constant = constant && origins[len(origins)-1].constant
		}
		if i == 0 {
			first = origins
		}
		shared = shared && slices.EqualFunc(first, origins, func(a, b origin) bool {
			return a.node == b.node && strings.EqualFold(a.field, b.field) ||
				a.constant && b.constant && a.value == b.value || a.counter && b.counter
		})
		unique = unique && distinct(e.From, fields)
	}
	switch {
	case !shared:
		return Unrelated
	case constant:
		return Constant
	case unique:
		return Unique
	default:
		return Shared
	}
}

// GroupKeys tells whether a grouping step sees one group, groups of one row, or (Shared) either.
func (n *Node) GroupKeys() Keys {
	fields, main := texts(steps.Names(n.Step, n.Group)), n.mainInput()
	switch {
	case len(fields) == 0 || len(fields) > maxKeys || main == nil:
		return Shared
	case distinct(main.From, fields):
		return Unique
	case !slices.ContainsFunc(fields, func(f string) bool { return !trace(main.From, f).constant }):
		return Constant
	default:
		return Shared
	}
}
