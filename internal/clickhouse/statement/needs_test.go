package statement

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/lockengine"
)

func describeNeeds(n Needs) string {
	parts := []string{describeLocks(n.Request.Locks)}
	for note, applies := range map[string]bool{
		" beside appends": n.Request.BesideAppends, "malformed": n.Malformed,
		" reads untold": n.Untold != nil && n.OnlyReadsUntold, " untold": n.Untold != nil && !n.OnlyReadsUntold,
	} {
		if applies {
			parts = append(parts, note)
		}
	}
	return strings.TrimSpace(strings.Join(parts, ""))
}

// A classifier without an account would crash on any call to ClickHouse.
func TestQueriesAndRowsNeedNoCallToClickHouse(t *testing.T) {
	for sql, want := range map[string]string{
		"": "", " ;": "", "select 1": "", "(select 1) union all (select 2)": "", "from t select k": "", "explain insert into t select 1": "",
		"with 'insert into' as x select x": "", "show create table t": "", "kill query where 1": "", "set max_threads = 1": "", "use a": "",
		"system flush logs": "", "create user u identified by 'x'": "", "drop role if exists r": "", "create database a": "", "execute as bob": "",
		"create or replace temporary table t as select * from a.t": "", "drop temporary table t": "", "insert into tmp values": "",

		"insert into t values (1)":                                       "append db.t",
		"/* select */ INSERT INTO TABLE a.t (k, `from`) FORMAT CSV":      "append a.t",
		"insert into `a`.\"x.y\" settings async_insert = 1 format JSON ": "append a.`x.y`",
		"insert into db.tmp":                                             "append db.tmp",
		"insert into values values (select)":                             "append db.values",
		"insert into {d:Identifier}.{t:Identifier} format Native":        "append a.`odd\\`.name`",
	} {
		n, err := Classifier{}.Needs(t.Context(), sent(sql))
		require.NoError(t, err, sql)
		assert.Equal(t, want, describeNeeds(n), sql)
	}
}

func TestAStatementThatWasCutOffIsToldOnlyIfItsRowsHadBegun(t *testing.T) {
	for sql, want := range map[string]string{"select 1,": "", "insert into t values": "append db.t", "insert into t (a,": "untold", "drop table a": "untold", "": "untold"} {
		s := sent(sql)
		s.Partial = true
		n, err := Classifier{}.Needs(t.Context(), s)
		require.NoError(t, err, sql)
		assert.Equal(t, want, describeNeeds(n), sql)
	}
}

func TestNeeds(t *testing.T) {
	t.Parallel()
	c, env := classifier(t)
	env.Exec(t, "CREATE TABLE one (k Int32) ENGINE = Memory")
	for sql, want := range map[string]string{
		"insert into t select * from a.u join tmp using k, system.parts":            "append db.t, read a.u",
		"with x as (select * from u) insert into t select * from x":                 "append db.t, read db.u",
		"insert into t (select * from t)":                                           "append db.t, read db.t",
		"insert into `\\x41` values":                                                "append db.A",
		"insert into t select * from input('k Int32') format CSV":                   "append db.t",
		"insert into t settings log_comment = 'x' select * from s3('http://h/x')":   "append db.t",
		"insert into t select dictGet({dict:String}, 'v', {n:UInt8}) limit {n:Int}": "append db.t, read a.dict",
		"insert into t select * from merge('.*')":                                   "append db.t reads untold",
		"insert into tmp select * from a.u":                                         "",
		"insert into function file('x') select * from t":                            "",
		"insert into function remote('h', a.t) values":                              "untold",
		"alter table {d:Identifier}.t add column c Int8":                            "X a.t",
		"alter table t delete where k = {k:Int32}":                                  "X db.t beside appends",
		"alter table t update k = 1 where 1, materialize index i":                   "X db.t beside appends",
		"alter table t delete where 1, drop column c":                               "X db.t",
		"delete from t where k in (select k from a.u)":                              "X db.t, read a.u beside appends",
		"delete from tmp where 1":                                                   "X db.tmp beside appends",
		"alter table t freeze":                                                      "X db.t",
		"alter table t modify comment 'x'":                                          "metadata db.t",
		"alter table tmp move partition 1 to table t":                               "X db.t",
		"optimize table t final":                                                    "optimize db.t",
		"truncate tmp":                                                              "",
		"drop table tmp, db.t":                                                      "X db.t",
		"exchange tables t and a.u":                                                 "X db.t, X a.u",
		"create table tmp engine = Log as select * from u":                          "X db.tmp, read db.u",
		"create table t (k Int8) engine = Merge(a, '.*')":                           "X db.t",
		"create table t (k Int8) engine = Distributed(c, a, u)":                     "X db.t",
		"create view v as select {x:Int8} from {u:Identifier}, merge('.*')":         "X db.v",
		"create materialized view v to u as select * from t":                        "X db.v, X db.t",
		"grant select on a.t to u":                                                  "X a.t",
		"grant select on a.* to u":                                                  "",
		"grant r to u":                                                              "",
		"create database a parallel with drop table t":                              "untold",
		"execute as bob truncate t":                                                 "untold",
		"restore all from Disk('a', 'b')":                                           "untold",
		"alter tabel t":                                                             "malformed",
		"drop database if exists HERE":                                              "X HERE.one",
		"rename database HERE to b":                                                 "X HERE.one, X b.one",
		"drop database absent":                                                      "",
	} {
		n, err := c.Needs(t.Context(), sent(strings.ReplaceAll(sql, "HERE", env.Database)))
		require.NoError(t, err, sql)
		assert.Equal(t, want, strings.ReplaceAll(describeNeeds(n), env.Database, "HERE"), sql)
	}
}

func TestOnlyALoneMutationRunsBesideAppends(t *testing.T) {
	t.Parallel()
	c, _ := classifier(t)
	plan, err := c.Classify(t.Context(), "DELETE FROM a.t WHERE 1")
	require.NoError(t, err)
	assert.True(t, plan.Request.BesideAppends)
	plan, err = c.ClassifyAll(t.Context(), []Piece{{SQL: "DELETE FROM a.t WHERE k = 1"}, {SQL: "DELETE FROM a.t WHERE k = 2"}})
	require.NoError(t, err)
	assert.False(t, plan.Request.BesideAppends)
}

func TestWhatHeldLocksCover(t *testing.T) {
	t.Parallel()
	c, _ := classifier(t)
	source := lockengine.Dimension("t", "CRM")
	for _, test := range []struct {
		held           lockengine.Request
		sql, uncovered string
	}{
		{lockengine.Fact("t"), "drop table t", ""},
		{lockengine.Fact("t"), "insert into t select * from u", "read db.u"},
		{lockengine.Fact("t").And(lockengine.ReadSource("u", "CRM")), "insert into t select * from u", ""},
		{source, "insert into t select * from t", ""},
		{source, "delete from t where 1", ""},
		{source, "alter table t update k = 1 where 1", ""},
		{source, "alter table t materialize index i", "X db.t"},
		{source, "truncate t", "X db.t"},
		{source, "insert into u select * from t", "append db.u, read db.t"},
		{lockengine.History("t", "CRM", "h"), "insert into h values", ""},
		{lockengine.Append("t"), "insert into t values", ""},
		{lockengine.Append("t"), "delete from t where 1", "X db.t"},
		{lockengine.Read("t"), "insert into t values", "append db.t"},
		{lockengine.Read("t"), "optimize table t", "optimize db.t"},
		{lockengine.Metadata("t"), "insert into t values", "append db.t"},
	} {
		held, err := test.held.Resources("db")
		require.NoError(t, err)
		n, err := c.Needs(t.Context(), sent(test.sql))
		require.NoError(t, err)
		assert.Equal(t, test.uncovered, describeLocks(n.Uncovered(held)), "%s under %v", test.sql, test.held.Locks)
	}
}
