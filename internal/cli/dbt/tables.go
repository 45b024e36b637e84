package dbt

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/lockengine"
)

// Tables is what a dbt run touches. Each list is sorted, and no table is in two.
type Tables struct {
	// Written are the selected models, seeds and snapshots.
	Written []lockengine.Table
	// Working are the temporary and backup tables that dbt-clickhouse builds them in.
	Working []lockengine.Table
	// Read are their parents.
	Read []lockengine.Table
}

// Tables returns what a run with these --select and --exclude values touches.
// Without any of the first, everything is selected.
func (m *Manifest) Tables(include, exclude []string) (Tables, error) {
	chosen, err := m.selected(include, exclude)
	if err != nil {
		return Tables{}, err
	}
	var t Tables
	read := set{}
	for id := range chosen {
		n := m.nodes[id]
		switch {
		case n.Type == "source":
			read[id] = true
		case n.isBuilt():
			t.Written = append(t.Written, n.table(""))
			for _, suffix := range n.workingSuffixes() {
				t.Working = append(t.Working, n.table(suffix))
			}
			t.Written = append(t.Written, m.otherTargets(id)...)
			fallthrough
		case n.Type == "test":
			m.addParents(read, id)
		}
	}
	for id := range read {
		if n := m.nodes[id]; n.Type == "source" || n.isBuilt() {
			t.Read = append(t.Read, n.table(""))
		}
	}
	seen := map[lockengine.Table]bool{}
	t = Tables{Written: unseen(t.Written, seen), Working: unseen(t.Working, seen), Read: unseen(t.Read, seen)}
	if len(seen) == 0 {
		return t, invalidf("the selection has no table to lock")
	}
	for table := range seen {
		if table.Database == "" || table.Name == "" {
			return t, invalidf("the manifest gives no schema or no name for %s", table)
		}
	}
	return t, nil
}

// addParents looks through parents that keep no rows of their own.
func (m *Manifest) addParents(read set, id string) {
	for _, parent := range m.parents[id] {
		if read[parent] {
			continue
		}
		read[parent] = true
		if how := m.nodes[parent].materialized(); how == "ephemeral" || how == "view" {
			m.addParents(read, parent)
		}
	}
}

func (n *node) materialized() string { return n.setting("materialized") }

// isBuilt reports whether dbt makes a table or view for the node.
func (n *node) isBuilt() bool {
	switch n.Type {
	case "model", "seed", "snapshot":
		return n.materialized() != "ephemeral"
	case "test":
		return n.setting("store_failures") == "true"
	}
	return false
}

func (n *node) table(suffix string) lockengine.Table {
	database := n.Schema
	// A source's schema defaults to its name. Then dbt-clickhouse prefers its database.
	if n.Type == "source" && n.Schema == n.SourceName {
		database = cmp.Or(n.Database, n.Schema)
	}
	return lockengine.Table{Database: database, Name: cmp.Or(n.Identifier, n.Alias, n.Name) + suffix}
}

// localSuffix is dbt-clickhouse's default for the tables behind a Distributed
// one. A profile may set another, and then the server finds it by the engine.
const localSuffix = "_local"

// workingSuffixes follows dbt-clickhouse's materializations. It leaves out names
// that hold a run's own id, which no other run can collide with.
func (n *node) workingSuffixes() []string {
	const tmp, backup, newData = "__dbt_tmp", "__dbt_backup", "__dbt_new_data"
	switch {
	case n.Type == "snapshot":
		return []string{tmp, "__snapshot_upsert"}
	case n.Type != "model":
		return nil
	}
	switch n.materialized() {
	case "incremental":
		return []string{tmp, backup, newData}
	case "materialized_view":
		return append(n.viewSuffixes(), tmp, backup)
	case "distributed_table":
		return []string{tmp, localSuffix + tmp, localSuffix + backup}
	case "distributed_incremental":
		return []string{tmp, backup, newData, "__dbt_distributed_new_data", "__dbt_view_tmp", "_temp", localSuffix + tmp, localSuffix + backup}
	}
	return []string{tmp, backup}
}

var namedView = regexp.MustCompile(`--\s?([^:\s]+):begin`)

// viewSuffixes names the views that fill a materialized_view model. One with several marks each with a name.
func (n *node) viewSuffixes() []string {
	var suffixes []string
	for _, match := range namedView.FindAllStringSubmatch(n.Code, -1) {
		suffixes = append(suffixes, "_"+match[1])
	}
	if suffixes == nil {
		return []string{"_mv"}
	}
	return suffixes
}

var externalTarget = regexp.MustCompile(`materialization_target_table\(\s*(?:ref\(\s*['"](\w+)['"]\s*\))?`)

// otherTargets returns the tables, other than its own, that a model puts rows in.
func (m *Manifest) otherTargets(id string) []lockengine.Table {
	n := m.nodes[id]
	if strings.HasPrefix(n.materialized(), "distributed_") {
		return []lockengine.Table{n.table(localSuffix)}
	}
	// A materialized view can fill one of its parents. If it is not plain which, any may be it.
	var targets []lockengine.Table
	for _, match := range externalTarget.FindAllStringSubmatch(n.Code, -1) {
		for _, parent := range m.parents[id] {
			if p := m.nodes[parent]; (p.isBuilt() || p.Type == "source") && (match[1] == "" || p.Type != "source" && p.Name == match[1]) {
				targets = append(targets, p.table(""))
			}
		}
	}
	return targets
}

// unseen returns, sorted, the tables that are not in seen, and adds them to it.
func unseen(tables []lockengine.Table, seen map[lockengine.Table]bool) []lockengine.Table {
	var kept []lockengine.Table
	for _, t := range tables {
		if !seen[t] {
			seen[t] = true
			kept = append(kept, t)
		}
	}
	slices.SortFunc(kept, func(a, b lockengine.Table) int {
		return cmp.Or(cmp.Compare(a.Database, b.Database), cmp.Compare(a.Name, b.Name))
	})
	return kept
}
