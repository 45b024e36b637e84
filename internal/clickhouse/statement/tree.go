package statement

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// node is a line of EXPLAIN AST.
type node struct {
	kind     string
	detail   string
	children []*node
}

var childCount = regexp.MustCompile(` \(children \d+\)$`)

func parseTree(lines []string) *node {
	path := []*node{{}}
	for _, line := range lines {
		trimmed := strings.TrimLeft(line, " ")
		kind, detail, _ := strings.Cut(childCount.ReplaceAllString(trimmed, ""), " ")
		n := &node{kind: kind, detail: detail}
		path = path[:min(len(line)-len(trimmed)+1, len(path))]
		parent := path[len(path)-1]
		parent.children = append(parent.children, n)
		path = append(path, n)
	}
	return path[0]
}

// name is that of an identifier or function, without its alias.
func (n *node) name() string {
	name, _, _ := strings.Cut(n.detail, " ")
	return name
}

func (n *node) arguments() []*node {
	if len(n.children) == 0 {
		return nil
	}
	return n.children[0].children
}

func (n *node) literal() (string, bool) {
	first := lex(n.detail).get(0)
	return first.value(), n.kind == "Literal" && first.kind == text
}

// withName stands in the tree for a name that a WITH clause defines.
const withName = "_with_"

// mask prepares a statement for EXPLAIN AST, which prints names bare. It swaps
// each name that is not one word for one that is, so that no dot, space or line
// break inside a name can be misread. It returns the names by their stand-ins.
func mask(ts tokens) (tokens, map[string]string) {
	masked, names := slices.Clone(ts), map[string]string{}
	for _, i := range ts.secrets() {
		masked[i].raw = "'" + hidden + "'"
	}
	for i, t := range ts {
		if masked[i] == t && t.isName() && (!plainName.MatchString(t.value()) || strings.HasPrefix(t.value(), "_with_")) {
			masked[i].raw = fmt.Sprintf("%s%d", withName, i)
			names[masked[i].raw] = t.value()
		}
	}
	maskWith(ts, masked, nil)
	return masked, names
}

var plainName = regexp.MustCompile(`^\w+$`)

// maskWith replaces the uses of WITH names in one pair of parentheses, since the
// tree does not tell them from tables. A name that is out of scope stays a table.
func maskWith(ts, masked tokens, outer []string) {
	visible := slices.Clone(outer)
	recursive, firstBranch := false, -1
	for i := 0; i < len(ts); i++ {
		t, before := ts[i], ts.get(i-1)
		switch {
		case t.is("("):
			end := ts.closing(i)
			name, defines := withDefinition(ts[:i])
			if defines && recursive {
				visible = append(visible, name)
			}
			maskWith(ts[i+1:end], masked[i+1:end], visible)
			if i = end; defines {
				visible = append(visible, name)
			}
		case t.raw == "WITH":
			recursive = ts.get(i+1).raw == "RECURSIVE"
		case t.raw == "UNION", t.raw == "INTERSECT", t.raw == "EXCEPT" && ts.get(i+1).is("SELECT", "WITH", "ALL", "DISTINCT"):
			// Only the first branch's names reach the other branches.
			if firstBranch < 0 {
				firstBranch = len(visible)
			}
			visible = visible[:firstBranch]
		case t.isName() && (before.is("FROM", "JOIN", ",", "IN") || len(ts) == 1) && !ts.get(i+1).is(".", "(") && slices.Contains(visible, t.value()):
			masked[i].raw = withName
		}
	}
}

// withDefinition reports whether ts ends in the "name AS" of a WITH clause.
func withDefinition(ts tokens) (string, bool) {
	i := len(ts) - 1
	if ts.get(i).raw == "MATERIALIZED" {
		i--
	}
	if ts.get(i).raw != "AS" {
		return "", false
	}
	if i--; ts.get(i).is(")") {
		for i >= 0 && !ts[i].is("(") {
			i--
		}
		i--
	}
	// WINDOW and INTERPOLATE also have lists of "name AS (…)", but only WITH comes before its SELECT.
	for j := i; j >= 0 && ts[j].raw != "WITH"; j-- {
		if ts[j].is(")") {
			j = ts.opening(j)
		}
		if j <= 0 || ts[j].raw == "SELECT" || ts[j].raw == "WINDOW" {
			return "", false
		}
	}
	return ts.get(i).value(), ts.get(i).isName() && ts.get(i-1).is("WITH", "RECURSIVE", ",")
}

// opening returns the index of the parenthesis that the one at i closes.
func (ts tokens) opening(i int) int {
	for depth := 0; i >= 0; i-- {
		if ts[i].is(")") {
			depth++
		} else if ts[i].is("(") {
			if depth--; depth == 0 {
				break
			}
		}
	}
	return i
}
