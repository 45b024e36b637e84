package statement

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
)

// form is one way in which a formatted statement can begin.
type form struct {
	keywords string
	read     func(a *analysis, verb string, rest tokens) error
}

func forms() []form {
	var all []form
	add := func(read func(*analysis, string, tokens) error, beginnings ...string) {
		for _, keywords := range beginnings {
			all = append(all, form{keywords, read})
		}
	}
	add((*analysis).alter, "ALTER TABLE")
	add((*analysis).insert, "INSERT INTO")
	add((*analysis).rows, "DELETE FROM", "UPDATE")
	add((*analysis).optimize, "OPTIMIZE TABLE")
	add((*analysis).drop, "TRUNCATE TABLE", "DROP TABLE", "DROP VIEW", "DROP DICTIONARY", "DETACH TABLE", "DETACH VIEW", "DETACH DICTIONARY", "UNDROP TABLE")
	add((*analysis).attach, "ATTACH TABLE", "ATTACH VIEW", "ATTACH MATERIALIZED VIEW", "ATTACH DICTIONARY")
	add((*analysis).rename, "RENAME TABLE", "RENAME DICTIONARY", "EXCHANGE TABLES", "EXCHANGE DICTIONARIES")
	add((*analysis).index, "CREATE INDEX", "CREATE UNIQUE INDEX", "DROP INDEX")
	add((*analysis).createTable, "CREATE TABLE", "CREATE OR REPLACE TABLE", "REPLACE TABLE")
	add((*analysis).createView, "CREATE VIEW", "CREATE OR REPLACE VIEW")
	add((*analysis).createMaterializedView, "CREATE MATERIALIZED VIEW", "CREATE OR REPLACE MATERIALIZED VIEW")
	add((*analysis).createDictionary, "CREATE DICTIONARY", "CREATE OR REPLACE DICTIONARY", "REPLACE DICTIONARY")
	add((*analysis).rowPolicy, "CREATE ROW POLICY", "ALTER ROW POLICY", "DROP ROW POLICY")
	add((*analysis).grants, "GRANT", "REVOKE")
	return all
}

// statement analyses ts, which is ClickHouse's spelling of given.
func (a *analysis) statement(ts, given tokens) error {
	all := forms()
	i := slices.IndexFunc(all, func(f form) bool { return ts.starts(f.keywords) })
	switch {
	case ts.starts("USE"), ts.starts("SET"):
		return unsupported("%s is not a change; write database.table for each table, and give settings in a SETTINGS clause", ts[0].raw)
	case i < 0:
		return unsupported("%s is not a change to named tables; run it in ClickHouse itself, under 'tablelock run' if it needs a lock", keywordsOf(ts, 2))
	case ts.has("PARALLEL WITH"):
		return unsupported("one change is one statement; run several as a batch or a migration")
	case ts.has("INTO OUTFILE"), ts.has("FROM INFILE"):
		return unsupported("INFILE and OUTFILE work only in clickhouse-client; upload the rows instead")
	case hasParameter(ts) && !strings.HasSuffix(all[i].keywords, "VIEW"):
		return unsupported("the statement has a {name:Type} parameter; write its value instead")
	}
	if err := a.settings(ts); err != nil {
		return err
	}
	verb := all[i].keywords
	a.whole, a.given = ts, given
	return all[i].read(a, verb, skip(ts[len(strings.Fields(verb)):], "IF NOT EXISTS", "IF EXISTS", "IF EMPTY", "OR REPLACE"))
}

func hasParameter(ts tokens) bool {
	for i, t := range ts {
		if t.is("{") && ts.get(i+1).isName() && ts.get(i+2).is(":") {
			return true
		}
	}
	return false
}

// keywordsOf returns up to n leading keywords.
func keywordsOf(ts tokens, n int) string {
	i := 1
	for i < n && ts.get(i).kind == word && ts[i].raw == strings.ToUpper(ts[i].raw) && !ts.get(i+1).is("(", ".") {
		i++
	}
	return ts[:i].String()
}

func skip(ts tokens, optional ...string) tokens {
	for _, keywords := range optional {
		if ts.starts(keywords) {
			ts = ts[len(strings.Fields(keywords)):]
		}
	}
	return ts
}

// skipFormat passes over the FORMAT that a client may add to any statement. A change has no output for it.
func skipFormat(ts tokens) tokens {
	if ts.starts("FORMAT") && len(ts) > 1 {
		return ts[2:]
	}
	return ts
}

func skipCluster(ts tokens) tokens {
	if ts.starts("ON CLUSTER") && len(ts) > 2 {
		return ts[3:]
	}
	return ts
}

// subject reads the one table that the statement is about, and labels the statement by it.
func (a *analysis) subject(verb string, ts tokens) (tokens, error) {
	rest, err := a.write(ts)
	a.label = verb + " " + a.writes[0].String()
	return skipCluster(rest), err
}

func (a *analysis) labelAll(verb string) {
	var names []string
	for _, t := range distinct(a.writes, nil) {
		names = append(names, t.String())
	}
	a.label = verb + " " + strings.Join(names, ", ")
}

// expressions finds the tables that the whole statement reads.
func (a *analysis) expressions() error {
	found, err := a.tablesIn(a.whole)
	a.reads = append(a.reads, found...)
	return err
}

func (a *analysis) rows(verb string, ts tokens) error {
	if _, err := a.subject(verb, ts); err != nil {
		return err
	}
	a.onlyMutates, a.updatesOrDeletes = true, true
	// DELETE looks in the table's database. UPDATE looks in the current one,
	// unless a setting turns it into a mutation.
	if a.scope = a.writes[0].Database; verb == "UPDATE" && a.scope != a.database {
		a.scope = ""
	}
	return a.expressions()
}

func (a *analysis) optimize(verb string, ts tokens) error {
	a.kind = lockengine.KindOptimize
	if _, err := a.subject(verb, ts); err != nil {
		return err
	}
	return a.expressions()
}

func (a *analysis) drop(verb string, ts tokens) error {
	for {
		rest, err := a.write(ts)
		if err != nil || !rest.starts(",") {
			a.labelAll(verb)
			a.links.attachesUnknown = verb == "UNDROP TABLE"
			return err
		}
		ts = rest[1:]
	}
}

func (a *analysis) attach(verb string, ts tokens) error {
	rest, err := a.subject(verb, ts)
	if a.links.attachesUnknown = true; err == nil && len(skipFormat(rest)) > 0 {
		return unsupported("ATTACH can only bring back a detached table; use CREATE for a new one")
	}
	return err
}

func (a *analysis) rename(verb string, ts tokens) error {
	a.class = change.NotQueueable
	a.label = verb
	for {
		rest, err := a.write(skip(ts, "IF EXISTS"))
		if err != nil {
			return err
		}
		a.label += " " + a.writes[len(a.writes)-1].String()
		if !rest.get(0).is("TO", "AND", ",") {
			a.label = strings.ReplaceAll(a.label, " ,", ",")
			a.links.sources, a.links.renamed = a.writes, a.writes
			return nil
		}
		a.label, ts = a.label+" "+rest[0].raw, rest[1:]
	}
}

func (a *analysis) index(verb string, ts tokens) error {
	if !ts.get(1).is("ON") {
		return unsupported("%s does not name its table", verb)
	}
	if _, err := a.subject(verb+" "+ts[0].raw+" ON", ts[2:]); err != nil {
		return err
	}
	a.scope = a.writes[0].Database
	return a.expressions()
}

// settings refuses settings that would undo a holder's guarantees or hide SQL in a string.
func (a *analysis) settings(ts tokens) error {
	if a.client != nil {
		return nil
	}
	for i, t := range ts {
		if t.raw != "SETTINGS" && t.raw != "SETTING" {
			continue
		}
		for _, setting := range ts[i+1:].list() {
			if !setting.get(1).is("=") {
				break
			}
			name, value := setting[0].value(), setting.get(2)
			on, off := value.is("true") || value.raw == "1", value.is("false") || value.raw == "0"
			switch {
			case value.is("disk") && setting.get(3).is("("):
				if err := a.outside("storage definition", "disk"); err != nil {
					return err
				}
			case name == "async_insert" && !off, slices.Contains(mustStayOn, name) && !on:
				return unsupported("with the setting %s = %s, the statement could use a table without its lock; leave it out", name, value.raw)
			case barredSettings.MatchString(name):
				return unsupported("a change cannot use the setting %s; leave it out", name)
			}
		}
	}
	return nil
}

var (
	mustStayOn     = []string{"distributed_foreground_insert", "insert_distributed_sync", "enable_global_with_statement"}
	barredSettings = regexp.MustCompile(`^(log_comment|profile|database|dialect|additional_(table_filters|result_filter)|parallel_replicas_custom_key|` +
		`implicit_table_at_top_level|(output_)?format_schema.*|format_template_.*|format_avro_schema_registry_url|input_format_record_errors_file_path)$`)
)
