package statement

import "github.com/tablelock/tablelock/internal/model/change"

// The syntax tree of these statements is a single line, so all of them is read off the text.

func (a *analysis) rowPolicy(verb string, ts tokens) error {
	// A policy's condition runs in the database of whoever selects.
	a.scope = ""
	name := ts.get(0).value()
	for {
		// Either "name, name ON table" or "name ON table, table", or a list of both.
		var err error
		switch {
		case ts.get(1).is("ON") && !ts[1:].starts("ON CLUSTER"):
			ts, err = a.write(ts[2:])
		case len(a.writes) > 0 && (ts.get(1).is(".") || !ts.has("ON") || ts.onlyOnCluster()):
			ts, err = a.write(ts)
		case ts.get(1).is(","):
			ts = ts[1:]
		default:
			err = unsupported("the row policy does not name its table")
		}
		if err != nil {
			return err
		}
		if !ts.starts(",") {
			break
		}
		ts = ts[1:]
	}
	a.labelAll(verb + " " + name + " ON")
	for _, keywords := range []string{"USING", "WITH CHECK"} {
		condition, ok := ts.after(keywords)
		if !ok {
			continue
		}
		found, err := a.tablesInSelect("SELECT " + untilRoles(condition).String())
		if err != nil {
			return err
		}
		a.mentions = append(a.mentions, found...)
	}
	return nil
}

func (ts tokens) onlyOnCluster() bool {
	rest, _ := ts.after("ON")
	return rest.starts("CLUSTER")
}

// untilRoles cuts a policy's condition from the clauses after it. A column
// named TO follows an operator or stands first, and the clause follows a value.
func untilRoles(ts tokens) tokens {
	for i := 1; i < len(ts); i++ {
		before := ts[i-1]
		afterValue := before.is(")", "]") || before.kind != symbol && !before.is("AND", "OR", "NOT", "IN", "LIKE", "ILIKE", "TO")
		if before.is("(") {
			i = ts.closing(i - 1)
		} else if afterValue && (ts[i:].starts("TO") || ts[i:].starts("WITH CHECK")) {
			return ts[:i]
		}
	}
	return ts
}

func (a *analysis) grants(verb string, ts tokens) error {
	a.class, a.grant = change.TryOnce, true
	if ts.has("WITH REPLACE OPTION") || ts.has("CURRENT GRANTS") {
		return unsupported("this %s also changes rights on tables that it does not name; name each right and table", verb)
	}
	ts = skipCluster(ts)
	for {
		on, ok := ts.after("ON")
		if !ok {
			break
		}
		var err error
		if ts, err = a.write(on); err != nil {
			return err
		}
	}
	if len(a.writes) == 0 {
		return unsupported("this %s names no table; only rights on tables are changes", verb)
	}
	a.labelAll(verb + " ON")
	return nil
}
