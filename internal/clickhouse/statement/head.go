package statement

// RowsStart returns where the rows of an INSERT begin, just after VALUES or the
// name of their format. It returns 0 if sql, which may be cut short, shows no rows.
func RowsStart(sql string) int {
	l := lexer{sql: sql}
	last, _ := l.next()
	if !last.is("INSERT") {
		return 0
	}
	var beforeLast token
	depth, selects, readsInput := 0, false, false
	for {
		t, ok := l.next()
		// The last token may be the start of a longer one.
		if !ok || t.end() == len(sql) {
			return 0
		}
		switch {
		case t.is("("):
			depth, readsInput = depth+1, readsInput || last.is("input")
		case t.is(")"):
			depth--
		case depth > 0, precedesName(last):
		case t.is("SELECT", "WITH"):
			selects = true
		case t.is("VALUES") && !selects:
			return t.end()
		// In a SELECT, format can be a column, and rows follow only for input().
		case t.kind == word && last.is("FORMAT") && !precedesName(beforeLast) && (!selects || readsInput):
			return t.end()
		}
		beforeLast, last = last, t
	}
}

func precedesName(t token) bool { return t.is(".", "INTO", "TABLE", "FUNCTION", "AS", "FROM", "JOIN") }

// OnlyReads reports whether sql is a query that returns rows and changes nothing.
func OnlyReads(sql string) bool {
	l := lexer{sql: sql}
	t, ok := l.next()
	for t.is("(") {
		t, ok = l.next()
	}
	if !t.is("WITH") {
		return t.is("SELECT", "FROM", "SHOW", "DESC", "DESCRIBE", "EXISTS", "EXPLAIN")
	}
	for ok && !t.is("INSERT") {
		t, ok = l.next()
	}
	return !ok
}

// StartsWith reports whether that keyword is the first of sql.
func StartsWith(sql, keyword string) bool {
	l := lexer{sql: sql}
	t, _ := l.next()
	return t.is(keyword)
}
