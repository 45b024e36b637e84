package statement

import (
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
)

func (a *analysis) createTable(verb string, ts tokens) error {
	rest, err := a.subject(verb, ts)
	if err != nil {
		return err
	}
	if err := a.expressions(); err != nil {
		return err
	}
	if as, ok := rest.after("AS"); ok && as.get(0).isName() && !as.starts("SELECT") && !as.starts("WITH") && !as.get(1).is("(") {
		model, _, err := table(as, a.database)
		if err != nil {
			return err
		}
		if a.mentions = append(a.mentions, model); rest.has("CLONE AS") {
			a.reads = append(a.reads, model)
		}
		if !rest.has("ENGINE") {
			a.models = append(a.models, model)
		}
	}
	if a.selects && len(a.links.behind) > 0 {
		a.class = change.NotQueueable
		a.fillBehind()
	}
	if len(distinct(a.reads, a.writes)) > 0 && (rest.has("CLONE AS") || a.selects) {
		a.class = change.NotQueueable
	}
	return nil
}

// fillBehind locks the tables behind the one that is created, because it gets rows at once.
func (a *analysis) fillBehind() {
	for _, t := range a.links.behind {
		a.extra = a.extra.And(lockengine.SchemaChange(t.String()), lockengine.Fact(t.String()))
	}
}

// createView locks only the view: its query reads nothing until someone selects from it.
func (a *analysis) createView(verb string, ts tokens) error {
	if strings.Contains(verb, "REPLACE") {
		a.class = change.NotQueueable
	}
	if _, err := a.subject(verb, ts); err != nil {
		return err
	}
	found, err := a.tablesIn(a.whole)
	a.mentions, a.links.sources = append(a.mentions, found...), found
	return err
}

func (a *analysis) createMaterializedView(verb string, ts tokens) error {
	if strings.Contains(verb, "REPLACE") {
		a.class = change.NotQueueable
	}
	rest, err := a.subject(verb, ts)
	if err != nil {
		return err
	}
	query, _ := rest.after("AS")
	head := rest[:len(rest)-len(query)]
	if storage, ok := head.after("ENGINE"); ok {
		head = head[:len(head)-len(storage)] // TTL … TO DISK names no table
	}
	if to, ok := head.after("TO"); ok && !to.starts("INNER UUID") {
		target, _, err := table(to, a.database)
		if err != nil {
			return err
		}
		a.mentions, a.links.behind = append(a.mentions, target), append(a.links.behind, target)
	}
	if err := a.viewSources(); err != nil {
		return err
	}
	// These two run their query at once. Any other view does so only during
	// an insert into its source, whose lock covers the target.
	if rest.has("POPULATE") || head.has("REFRESH") {
		a.reads = append(a.reads, a.links.sources...)
		a.fillBehind()
	}
	return nil
}

// viewSources locks a materialized view's sources outright. A load that ran
// meanwhile would reach the view with only some of its rows, and without a lock on its target.
func (a *analysis) viewSources() error {
	found, err := a.tablesIn(a.whole)
	a.mentions, a.links.sources = append(a.mentions, found...), found
	for _, t := range distinct(found, nil) {
		a.extra = a.extra.And(lockengine.SchemaChange(t.String()))
	}
	return err
}

// localEngine reports whether an engine keeps its rows in ClickHouse's own storage or in another table there.
func localEngine(name string) bool {
	return strings.HasSuffix(name, "MergeTree") || slices.Contains([]string{
		"Memory", "Log", "TinyLog", "StripeLog", "Null", "Set", "Join", "GenerateRandom", "EmbeddedRocksDB",
		"Buffer", "Dictionary", "Alias", "Merge", "Distributed",
	}, name)
}

// engine returns the table that an engine stands in front of, if there is one.
func (w *walk) engine(n *node) error {
	name, args := n.name(), n.arguments()
	if name == "Distributed" || name == "EmbeddedRocksDB" && len(args) > 1 || !localEngine(name) {
		if err := w.outside("table engine", name); err != nil {
			return err
		}
	}
	switch name {
	case "Merge", "Loop":
		return unsupported("the engine %s does not name the tables that it reads", name)
	case "Distributed":
		return w.behind(name, args[min(1, len(args)):])
	case "Buffer", "Alias":
		return w.behind(name, args)
	case "Dictionary":
		return w.named("the engine Dictionary", args)
	}
	return nil
}

// behind reads an engine's database and table arguments.
func (w *walk) behind(engine string, args []*node) error {
	if len(args) == 1 {
		return w.aliasOf(engine, args)
	}
	var parts []string
	for _, arg := range args[:min(2, len(args))] {
		if value, ok := arg.literal(); ok {
			parts = append(parts, value)
		} else if arg.kind == "Identifier" && !strings.Contains(arg.name(), ".") {
			parts = append(parts, w.unmask(arg.name()))
		} else if arg.kind == "Function" && arg.name() == "currentDatabase" {
			parts = append(parts, w.database)
		}
	}
	switch {
	case len(parts) < 2 || parts[0] == "" && parts[1] != "":
		return unsupported("the engine %s must name its database and table outright", engine)
	case parts[1] != "":
		w.standsBefore(lockengine.Table{Database: parts[0], Name: parts[1]})
	}
	return nil
}

// aliasOf reads an engine's only argument. Without a database, it is in that of the new table.
func (w *walk) aliasOf(engine string, args []*node) error {
	parts := w.nameIn(args)
	if len(parts) == 1 {
		parts = []string{w.writes[0].Database, parts[0]}
	}
	if len(parts) != 2 || parts[0] == "" || parts[1] == "" {
		return unsupported("the engine %s must name its database and table outright", engine)
	}
	w.standsBefore(lockengine.Table{Database: parts[0], Name: parts[1]})
	return nil
}

func (a *analysis) standsBefore(t lockengine.Table) {
	a.mentions, a.links.behind = append(a.mentions, t), append(a.links.behind, t)
}
