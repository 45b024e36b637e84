package statement

import (
	"context"
	"slices"

	"github.com/tablelock/tablelock/lockengine"
)

// View is a CREATE MATERIALIZED VIEW, taken apart so that its query can also run on other rows.
type View struct {
	Name, Source lockengine.Table
	// Target is the zero table for a view with a table of its own, which Inner then defines.
	Target lockengine.Table
	Inner  Definition
	// Others are the tables and dictionaries that its query reads beside the source.
	Others []lockengine.Table

	// head stands between the name and AS, without the cluster.
	head, query tokens
	// from and to are where query names the source.
	from, to int
}

// ReadView refuses what Classify does, and a view that could not be filled piece by piece.
func (c Classifier) ReadView(ctx context.Context, sql string) (v View, err error) {
	plan, err := c.Classify(ctx, sql)
	if err != nil {
		return v, err
	}
	ts, err := (&analysis{Classifier: c, ctx: ctx}).format(sql)
	if err != nil {
		return v, err
	}
	if !ts.starts("CREATE MATERIALIZED VIEW") {
		return v, unsupported("a backfill takes the CREATE MATERIALIZED VIEW statement of a new view")
	}
	database := c.ClickHouse.Database()
	if v.Name, ts, err = table(skip(skip(ts, "CREATE MATERIALIZED VIEW"), "IF NOT EXISTS"), database); err != nil {
		return v, err
	}
	if ts.starts("ON CLUSTER") {
		ts = ts[3:]
	}
	v.query, _ = ts.after("AS")
	v.head = ts[:len(ts)-len(v.query)-1]
	switch to, hasTarget := v.head.after("TO"); {
	case v.head.has("POPULATE"):
		return v, unsupported("leave POPULATE out: the backfill fills the view, and loses no insert")
	case v.head.has("REFRESH"):
		return v, unsupported("a refreshable view fills itself; create it with 'tablelock change submit'")
	case v.head.has("ENGINE ="):
		storage := v.head
		if i := slices.IndexFunc(storage, func(t token) bool { return t.raw == "DEFINER" || t.raw == "SQL" }); i >= 0 {
			storage = storage[:i]
		}
		v.Inner, err = definitionOf("the view", storage)
	case hasTarget:
		v.Target, _, err = table(to, database)
	default:
		err = unsupported("the view needs TO and a table, or an ENGINE")
	}
	if err == nil {
		err = v.findSource(database)
	}
	v.Others = distinct(plan.Reads, []lockengine.Table{v.Source, v.Target})
	return v, err
}

// findSource finds the table whose inserts the view gets: the first after FROM, through subqueries and WITH.
func (v *View) findSource(database string) (err error) {
	q := v.query
	for start, end, depth := 0, len(q), 0; ; depth++ {
		rest, found := q[start:end].after("FROM")
		for found && q.get(end-len(rest)-2).is("DISTINCT") {
			rest, found = rest.after("FROM")
		}
		if !found || q[start:end].has("UNION") || depth > len(q) || rest.get(1).is("(") && rest.get(0).isName() {
			return unsupported("the view must select from one table, without UNION")
		}
		v.from = end - len(rest)
		opening := v.from
		for i := range q[:v.from] {
			if !rest.get(1).is(".") && q[i].isName() && q[i].value() == rest.get(0).value() && q[i+1:].starts("AS (") && q.closing(i+2) < v.from {
				opening = i + 2
			}
		}
		if q.get(opening).is("(") {
			start, end = opening+1, q.closing(opening)
			continue
		}
		if v.Source, rest, err = table(rest, database); err != nil {
			return err
		}
		v.to = end - len(rest)
		break
	}
	for i, t := range q {
		if again, _, err := table(q[i+1:], database); t.is("FROM", "JOIN", "IN") && !q.get(i-1).is("ARRAY") && i+1 != v.from && err == nil && again == v.Source {
			return unsupported("the view reads %s twice, so its result would depend on how the rows are cut into pieces", v.Source)
		}
	}
	return nil
}

// Query is the view's SELECT.
func (v View) Query() string { return v.query.String() }

// QueryOn is the view's SELECT with another table under the source's name.
func (v View) QueryOn(other lockengine.Table) string {
	stand := other.SQL()
	if !v.query.get(v.to).is("AS") {
		stand += " AS " + v.query[v.to-1].raw
	}
	all := slices.Concat(v.query[:v.from], tokens{{kind: word, raw: stand, spaced: true}}, v.query[v.to:])
	for i := len(all) - 4; i >= 0; i-- {
		if all[i].value() == v.Source.Database && all[i+1].is(".") && all[i+2].value() == v.Source.Name && all[i+3].is(".") {
			all[i+2].spaced = all[i].spaced
			all = slices.Delete(all, i, i+2)
		}
	}
	return all.String()
}

// Rest is what follows the view's name. An inner table gets the columns of Inner.
func (v View) Rest() string {
	if v.Inner.Columns != "" && !v.head.get(0).is("(") {
		return "(" + v.Inner.Columns + ") " + v.head.String() + " AS " + v.Query()
	}
	return v.head.String() + " AS " + v.Query()
}
