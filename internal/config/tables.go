package config

import (
	"errors"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/lockengine"
)

// AreaOf returns the area of a table: Lake, Warehouse or Writeback. Where
// patterns overlap, the most specific decides. A system table can show any
// area's values, so its area is "" unless a pattern spells out its database.
func (c Config) AreaOf(database, name string) string {
	table := lockengine.Table{Database: database, Name: name}
	found, best := Warehouse, noMatch
	if table.IsSystem() {
		found = ""
	}
	for _, area := range c.Areas.list() {
		if table.IsSystem() {
			area.patterns = slices.DeleteFunc(slices.Clone(area.patterns), func(text string) bool {
				p, err := parsePattern(text, c.DefaultDatabase)
				return err != nil || p.Database != database
			})
		}
		if score := c.specificity(area.patterns, table); score > best {
			found, best = area.name, score
		}
	}
	return found
}

type area struct {
	name     string
	patterns []string
}

func (a Areas) list() []area {
	return []area{{Warehouse, a.Warehouse}, {Writeback, a.Writeback}, {Lake, a.Lake}}
}

// WorkflowOf returns the workflow that owns a table: the one with the most
// specific pattern for it, or the first of equals. With no workflows at all,
// every table belongs to one named "default".
func (c Config) WorkflowOf(database, name string) (Workflow, bool) {
	if len(c.Workflows) == 0 {
		return Workflow{Name: "default", Tables: []string{"*.*"}}, true
	}
	table := lockengine.Table{Database: database, Name: name}
	found, best := Workflow{}, noMatch
	for _, w := range c.Workflows {
		if score := c.specificity(w.Tables, table); score > best {
			found, best = w, score
		}
	}
	return found, best != noMatch
}

const noMatch = -1

// specificity ranks the best of the patterns that match a table: an exact name
// first, then by how much of the name is spelt out.
func (c Config) specificity(patterns []string, table lockengine.Table) int {
	best := noMatch
	for _, text := range patterns {
		p, err := parsePattern(text, c.DefaultDatabase)
		if err != nil || !match(p.Database, table.Database) || !match(p.Name, table.Name) {
			continue
		}
		both := p.Database + p.Name
		score := 2 * len(strings.ReplaceAll(both, wildcard, ""))
		if !strings.Contains(both, wildcard) {
			score++
		}
		best = max(best, score)
	}
	return best
}

// wildcard stands for an unquoted '*' in a parsed pattern. YAML cannot hold it unescaped.
const wildcard = "\uffff"

// parsePattern reads a table name in which an unquoted '*' matches any text.
// A lone '*' is every table of every database.
func parsePattern(text, defaultDatabase string) (lockengine.Table, error) {
	if text = strings.TrimSpace(text); text == "*" {
		text = "*.*"
	}
	p, err := lockengine.ParseTable(strings.ReplaceAll(text, "*", wildcard), defaultDatabase)
	if err != nil {
		return p, errors.New(strings.ReplaceAll(err.Error(), `\uffff`, "*"))
	}
	const quotes = "`\""
	if strings.ContainsAny(text[:1], quotes) {
		p.Database = strings.ReplaceAll(p.Database, wildcard, "*")
	}
	if strings.ContainsAny(text[len(text)-1:], quotes) {
		p.Name = strings.ReplaceAll(p.Name, wildcard, "*")
	}
	return p, nil
}

// match differs from path.Match in that every character but the wildcard is literal.
func match(pattern, name string) bool {
	first, pattern, wild := strings.Cut(pattern, wildcard)
	if !wild {
		return name == first
	}
	name, ok := strings.CutPrefix(name, first)
	pieces := strings.Split(pattern, wildcard)
	last := len(pieces) - 1
	for i := 0; ok && i < last; i++ {
		_, name, ok = strings.Cut(name, pieces[i])
	}
	return ok && strings.HasSuffix(name, pieces[last])
}
