package statement

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
)

func (a *analysis) createDictionary(verb string, ts tokens) error {
	a.class = change.NotQueueable
	rest, err := a.subject(verb, ts)
	if err != nil {
		return err
	}
	found, err := a.tablesIn(a.whole)
	if err != nil {
		return err
	}
	a.mentions = append(a.mentions, found...)
	for i := 0; i < len(rest); i++ {
		switch {
		case rest[i:].starts("SOURCE ("):
			err = a.source(rest.inside(i + 1))
		case rest[i:].starts("LAYOUT (") && rest.inside(i+1).inside(1).has("PATH"):
			err = a.outside("dictionary layout", strings.ToLower(rest[i+2].raw))
		case rest[i].is("("):
			i = rest.closing(i)
		}
		if err != nil {
			return err
		}
	}
	a.links.sources = a.mentions
	return nil
}

// source checks what stands inside a dictionary's SOURCE(…).
func (a *analysis) source(ts tokens) error {
	name := strings.ToLower(ts.get(0).value())
	if name == "null" {
		return nil
	}
	if name != "clickhouse" {
		return a.outside("dictionary source", name)
	}
	given, err := a.sourceSettings(ts.inside(1))
	if err != nil {
		return err
	}
	local, err := a.isThisServer(given)
	if err == nil && !local {
		// The host may be this server under another name, so its tables are checked all the same.
		err = a.outside("dictionary source", name)
	}
	if err != nil {
		return err
	}
	database := cmp.Or(given["db"], given["database"])
	if given["table"] != "" {
		a.mentions = append(a.mentions, lockengine.Table{Database: cmp.Or(database, a.writes[0].Database), Name: given["table"]})
	}
	a.scope = ""
	for _, key := range []string{"query", "invalidate_query", "where", "update_field"} {
		sql := given[key]
		if sql == "" {
			continue
		}
		if !strings.HasSuffix(key, "query") {
			sql = "SELECT 1 WHERE " + sql
		}
		found, err := a.tablesInSelect(sql)
		if err != nil {
			return err
		}
		a.mentions = append(a.mentions, found...)
	}
	return nil
}

// ownPort stands for the value of tcpPort().
const ownPort = "tcpPort()"

// sourceSettings reads the keys and values of a CLICKHOUSE source.
func (a *analysis) sourceSettings(pairs tokens) (map[string]string, error) {
	given := map[string]string{}
	for len(pairs) > 0 {
		key, value, n := strings.ToLower(pairs[0].raw), pairs.get(1).value(), 2
		switch call := pairs[1:]; {
		case call.starts("tcpPort ( )"):
			value, n = ownPort, 4
		case call.starts("currentDatabase ( )"):
			value, n = a.database, 4
		}
		_, twice := given[key]
		if twice || len(pairs) < 2 || pairs[1].kind == symbol || pairs.get(n).kind == symbol || value == "" && (key == "db" || key == "database") {
			return nil, unsupported("the dictionary source must give %s once, as a plain value", strings.ToUpper(key))
		}
		given[key], pairs = value, pairs[n:]
	}
	return given, nil
}

// isThisServer reports whether a CLICKHOUSE source is certain to stay on the server that holds the dictionary.
func (a *analysis) isThisServer(given map[string]string) (bool, error) {
	if given["name"] != "" || !slices.Contains([]string{"", "localhost", "127.0.0.1", "::1"}, strings.ToLower(given["host"])) {
		return false, nil
	}
	if given["port"] == "" || given["port"] == ownPort {
		return true, nil
	}
	ports, err := a.ClickHouse.Column(a.ctx, "SELECT toString(tcpPort())")
	if err != nil {
		return false, unavailable(err)
	}
	return slices.Contains(ports, given["port"]), nil
}
