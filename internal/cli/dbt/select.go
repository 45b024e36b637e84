package dbt

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// set holds the ids of nodes.
type set map[string]bool

// selected returns what dbt would select, before it adds the tests of those nodes.
func (m *Manifest) selected(include, exclude []string) (set, error) {
	chosen := set{}
	terms := strings.Fields(strings.Join(include, " "))
	if len(include) == 0 {
		for id := range m.nodes {
			chosen[id] = true
		}
	}
	for _, term := range terms {
		found, err := m.intersection(term)
		if err != nil {
			return nil, err
		}
		// dbt only warns, but dbt reads the project and this reads a file that may be older.
		if len(found) == 0 {
			return nil, invalidf("the selector %q matches nothing in the manifest; if the project has changed, run 'dbt parse' first", term)
		}
		maps.Copy(chosen, found)
	}
	for term := range strings.FieldsSeq(strings.Join(exclude, " ")) {
		found, err := m.intersection(term)
		if err != nil {
			return nil, err
		}
		maps.DeleteFunc(chosen, func(id string, _ bool) bool { return found[id] })
	}
	return chosen, nil
}

func (m *Manifest) intersection(term string) (set, error) {
	var common set
	for criterion := range strings.SplitSeq(term, ",") {
		found, err := m.criterion(criterion)
		if err != nil {
			return nil, invalidf("the selector %q cannot be used: %v", term, err)
		}
		if common == nil {
			common = found
		}
		maps.DeleteFunc(common, func(id string, _ bool) bool { return !found[id] })
	}
	return common, nil
}

var (
	upstream   = regexp.MustCompile(`^(\d*)\+`)
	downstream = regexp.MustCompile(`\+(\d*)$`)
)

// criterion reads [@][N+][method:]value[+N].
func (m *Manifest) criterion(criterion string) (set, error) {
	criterion, at := strings.CutPrefix(criterion, "@")
	criterion, up := cutDepth(criterion, upstream)
	criterion, down := cutDepth(criterion, downstream)
	if at && down != 0 {
		return nil, invalidf("dbt does not allow both '@' before and '+' after")
	}
	matches, err := m.matcher(criterion)
	if err != nil {
		return nil, err
	}
	found := set{}
	for id, n := range m.nodes {
		if matches(n) {
			found[id] = true
		}
	}
	if at {
		return reach(reach(found, m.children, unlimited), m.parents, unlimited), nil
	}
	all := reach(found, m.parents, up)
	maps.Copy(all, reach(found, m.children, down))
	return all, nil
}

const unlimited = -1

// cutDepth removes a graph operator, and returns how far it reaches.
func cutDepth(criterion string, operator *regexp.Regexp) (rest string, depth int) {
	match := operator.FindStringSubmatch(criterion)
	if match == nil {
		return criterion, 0
	}
	depth, err := strconv.Atoi(match[1])
	if err != nil {
		depth = unlimited
	}
	return operator.ReplaceAllString(criterion, ""), depth
}

// reach returns from, and what lies at most depth edges away.
func reach(from set, edges map[string][]string, depth int) set {
	reached := maps.Clone(from)
	for layer := slices.Collect(maps.Keys(from)); len(layer) > 0 && depth != 0; depth-- {
		var next []string
		for _, id := range layer {
			for _, to := range edges[id] {
				if !reached[to] {
					reached[to] = true
					next = append(next, to)
				}
			}
		}
		layer = next
	}
	return reached
}
