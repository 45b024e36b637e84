package statement

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

// sent is a statement in the database db, of a session with the temporary table tmp.
func sent(sql string) Sent {
	return Sent{
		SQL:   sql,
		Scope: func() (Scope, error) { return Scope{Database: "db", Temporary: []string{"tmp"}}, nil },
		Parameter: func(name string) (string, error) {
			value, ok := map[string]string{"d": "a", "t": "odd`.name", "s": "it's", "dict": "a.dict", "sql": "LOCK TABLE t READ"}[name]
			if !ok {
				return "", lockengine.Errorf(lockengine.Invalid, "no parameter %s", name)
			}
			return value, nil
		},
	}
}

func describeLocks(locks []lockengine.Lock) string {
	var all []string
	for _, l := range locks {
		all = append(all, strings.TrimSpace(fmt.Sprintf("%s %s %s", l.Kind, l.Table, l.Source)))
	}
	return strings.ReplaceAll(strings.Join(all, ", "), "schema-change", "X")
}

var commands = map[string]string{
	"LOCK TABLE a.t": "LOCK TABLE fact a.t",
	"/* {\"x\": 1} */ lock tables `a`.\"t\" write nowait;": "LOCK TABLE fact `a`.\"t\" NOWAIT",
	"LOCK TABLE a.t READ, u APPEND, write WAIT 1.5":        "LOCK TABLE read a.t, append u, fact write WAIT 1.5s",
	"LOCK TABLE t WAIT 0":                                  "LOCK TABLE fact t NOWAIT",
	`LOCK TABLE t SOURCE 'it''s', u READ SOURCE 'a\\b'`:    `LOCK TABLE dimension t it's, read u a\b`,
	"LOCK TABLE {d:Identifier}.t SOURCE {s:String}":        "LOCK TABLE dimension `a`.t it's",
	"UNLOCK TABLE":             "UNLOCK TABLES",
	"show locks\n FORMAT JSON": "SHOW LOCKS FORMAT JSON",
	`SELECT tablelock('LOCK TABLE t SOURCE \'x\';')`:    "LOCK TABLE dimension t x AS tablelock",
	"SELECT tablelock($$UNLOCK TABLES$$) AS ok LIMIT 9": "UNLOCK TABLES AS ok",
	"SELECT tablelock({sql:String}) FORMAT Native":      "LOCK TABLE read t AS tablelock FORMAT Native",
	"SELECT tablelock FROM t":                           "",
	"SHOW TABLES":                                       "",
	"SELECT 'LOCK TABLE t'":                             "",
}

func TestCommands(t *testing.T) {
	for sql, want := range commands {
		c, err := ParseCommand(sent(sql))
		require.NoError(t, err, sql)
		got := strings.TrimSpace(string(c.Verb) + " " + describeLocks(c.Request.Locks))
		if c.Request.NoWait {
			got += " NOWAIT"
		} else if c.Request.Wait > 0 {
			got += " WAIT " + c.Request.Wait.String()
		}
		if c.Column != "" {
			got += " AS " + c.Column
		}
		if c.Format != "" {
			got += " FORMAT " + c.Format
		}
		assert.Equal(t, want, got, sql)
	}
}

var badCommands = map[string]string{
	"LOCK":                                "expected TABLE, but found nothing",
	"LOCK TABLE t,":                       "expected a table name",
	"LOCK TABLE a.*":                      `expected a table name, but found "*"`,
	"LOCK TABLE t EXCLUSIVE":              `found "EXCLUSIVE"; write LOCK TABLE table [WRITE`,
	"LOCK TABLE t; DROP TABLE t":          "expected the end of the statement",
	"LOCK TABLE t SOURCE crm":             "the source's name as a string",
	"LOCK TABLE t READ SOURCE ''":         "the source is empty",
	`LOCK TABLE t SOURCE '\x41'`:          "a backslash may only",
	"LOCK TABLE `\\x41`":                  "a backslash may only",
	"LOCK TABLE t APPEND SOURCE 'x'":      "takes no SOURCE",
	"LOCK TABLE t WAIT -1":                "a number of seconds",
	"LOCK TABLE t WAIT 1e99":              "up to 604800",
	"LOCK TABLE t WAIT 5s":                "not 5s",
	"LOCK TABLE {missing:Identifier}":     "no parameter missing",
	"UNLOCK TABLES t":                     "expected the end of the statement",
	"SELECT tablelock('DROP TABLE t')":    `expected LOCK, but found "DROP"`,
	"SELECT tablelock('SHOW LOCKS'), 1":   "expected the end of the statement",
	"SELECT tablelock(concat('a', 'b'))":  "the statement as a string",
	"SHOW LOCKS FORMAT `JSON; DROP`":      "the name of a format",
	"SELECT tablelock('LOCK TABLE `t') x": "expected a table name",
}

func TestBadCommandsSayWhatIsWrong(t *testing.T) {
	for sql, want := range badCommands {
		_, err := ParseCommand(sent(sql))
		assert.ErrorContains(t, err, want, sql)
	}
}

func FuzzCommand(f *testing.F) {
	for _, seeds := range []map[string]string{commands, badCommands} {
		for sql := range seeds {
			f.Add(sql)
		}
	}
	f.Add("INSERT INTO {d:Identifier}.`t` (a) SETTINGS x = 1 FORMAT CSV")
	f.Fuzz(func(t *testing.T, sql string) {
		if _, isInsert, _ := sent(sql).rowsTarget(); isInsert {
			require.False(t, IsQuery(sql))
		}
		Mentions(sql, []lockengine.Table{{Database: "db", Name: "t"}})
		c, err := ParseCommand(sent(sql))
		if err != nil {
			require.NotEmpty(t, lockengine.CodeOf(err))
			return
		}
		// These two are written into the answer's SQL as they are.
		require.Regexp(t, `^[\w$]*$`, c.Format+c.Column)
		require.Equal(t, c.Verb == LockTable, c.Request.Validate() == nil)
		if c.Verb != "" && c.Column+c.Format == "" && !strings.Contains(sql, "{") {
			called, err := ParseCommand(sent("SELECT tablelock(" + clickhouse.Quote(sql) + ")"))
			require.NoError(t, err)
			require.Equal(t, c.Request, called.Request)
		}
	})
}
