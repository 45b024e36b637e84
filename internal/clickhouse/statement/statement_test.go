package statement

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

func classifier(t *testing.T, allow ...string) (Classifier, *teststack.Env) {
	t.Helper()
	env := teststack.NewClickHouse(t)
	account, err := clickhouse.ParseAccount(env.ClickHouseURL)
	require.NoError(t, err)
	t.Cleanup(account.Close)
	return Classifier{ClickHouse: account, Allow: allow}, env
}

// describe writes a plan as "class; locks; tables that need only permission",
// with "db" for the default database.
func describe(t *testing.T, c Classifier, p Plan) string {
	t.Helper()
	resources, err := p.Request.Resources("")
	require.NoError(t, err)
	var locks, unlocked []string
	locked := map[string]bool{}
	for _, r := range resources {
		locks, locked[r.Table] = append(locks, fmt.Sprintf("%s %s", r.Kind, r.Table)), true
	}
	for _, table := range p.Reads {
		if !locked[table.String()] {
			unlocked = append(unlocked, table.String())
		}
	}
	s := strings.TrimSuffix(fmt.Sprintf("%s; %s; %s", p.Class, strings.Join(locks, ", "), strings.Join(unlocked, ", ")), "; ")
	return strings.NewReplacer(c.ClickHouse.Database(), "db", "schema-change", "X").Replace(s)
}

func TestLocksAndClass(t *testing.T) {
	t.Parallel()
	c, _ := classifier(t)
	const one = "queueable; X a.t"
	for sql, want := range map[string]string{
		"alter table a.t add column c Int32":                                            one,
		"ALTER TABLE `a`.\"t\" DROP COLUMN c, rename column d to e;":                    one,
		"/* x; */ alter table a.t modify column c Int64 comment 'x' -- y":               one,
		"alter table a.t on cluster main add index i k type minmax":                     one,
		"alter table a.t modify setting index_granularity = 10":                         one,
		"alter table a.t reset setting index_granularity":                               one,
		"alter table a.t add projection p (select k order by k)":                        one,
		"alter table a.t add constraint c check k > 0":                                  one,
		"alter table a.t modify ttl d + interval 1 day to volume 'cold'":                one,
		"alter table a.t modify order by (k, v)":                                        one,
		"alter table a.t drop partition 202401":                                         one,
		"alter table a.t drop part 'all_1_1_0'":                                         one,
		"alter table a.t detach partition id '1'":                                       one,
		"alter table a.t attach partition 1":                                            one,
		"alter table a.t move partition 1 to disk 'cold'":                               one,
		"alter table a.t clear column c in partition 1":                                 one,
		"alter table a.t materialize index i":                                           one,
		"alter table a.t apply deleted mask":                                            one,
		"alter table a.t update v = 1 where k in (1, 2)":                                one,
		"alter table a.t delete where 1 settings mutations_sync = 0":                    one,
		"alter table a.t comment column c 'x', add column d Int8":                       one,
		"delete from a.t where s = 'from b.u; drop table c.v'":                          one,
		"update a.t set v = 2 where k = 1":                                              one,
		"truncate a.t":                                                                  one,
		"truncate table if exists a.t":                                                  one,
		"drop table if exists a.t sync":                                                 one,
		"drop view a.t":                                                                 one,
		"drop dictionary a.t":                                                           one,
		"detach table a.t":                                                              one,
		"attach table a.t":                                                              one,
		"undrop table a.t":                                                              one,
		"create index i on a.t (k) type minmax":                                         one,
		"drop index if exists i on a.t":                                                 one,
		"create table if not exists a.t (k Int) engine = ReplacingMergeTree order by k": one,
		"create table a.t (k Int) order by toYear(k)":                                   one,
		"create or replace table a.t (k Int) engine Memory":                             one,
		"create table a.t engine Memory as select * from numbers(3)":                    one,
		"create row policy p on a.t using k = 1 to all":                                 one,
		"create row policy or replace p on cluster c on a.t using `to` = 1 to r":        one,
		"alter row policy p on a.t rename to q":                                         one,
		"drop row policy if exists p, q on a.t":                                         one,

		"alter table a.t add column c UInt8 format Null":                         one,
		"alter table a.t delete where 1 settings mutations_sync = 0 format JSON": one,
		"attach table a.t format Null":                                           one,
		"drop table a.t format Null":                                             one,
		"truncate a.t format Null":                                               one,
		"create table a.t (k Int) engine Memory format Null":                     one,
		"create table a.t as b.u format Null":                                    "queueable; X a.t; b.u",
		"optimize table a.t format Null":                                         "queueable; optimize a.t",
		"rename table a.t to a.u format Null":                                    "not-queueable; X a.t, X a.u",

		"create table a.t engine Alias(u)":                                      "queueable; X a.t; a.u",
		"create table a.t engine Alias('b.u')":                                  "queueable; X a.t; b.u",
		"create table a.t engine Buffer(b, u, 1, 0, 0, 0, 0, 0, 0) as select 1": "not-queueable; X a.t, X b.u",

		"truncate t":                   "queueable; X db.t",
		"truncate `a.b`.`c d`":         "queueable; X `a.b`.`c d`",
		"truncate `table`.`select`":    "queueable; X table.select",
		"truncate \"größe\".`a\\`b`":   "queueable; X `größe`.`a\\`b`",
		"truncate A.T":                 "queueable; X A.T",
		"drop table a.t, a.u":          "not-queueable; X a.t, X a.u",
		"drop policy p on a.t, a.u":    "not-queueable; X a.t, X a.u",
		"drop policy p on a.t, q on u": "not-queueable; X a.t, X db.u",

		"alter table a.t comment column c 'x', modify comment 'y'": "queueable; metadata a.t",
		"alter table a.t modify column c comment 'x'":              "queueable; metadata a.t",
		"alter table a.t modify column c remove comment":           "queueable; metadata a.t",
		"optimize table a.t partition 1 final deduplicate":         "queueable; optimize a.t",

		"alter table a.t delete where k in (select k from u)":                              "queueable; X a.t, read a.u",
		"delete from a.t where k global not in b.u":                                        "queueable; X a.t, read b.u",
		"alter table a.t update v = dictGet('b.d', 'v', k) where 1":                        "queueable; X a.t, read b.d",
		"alter table a.t update v = joinGet(b.j, 'v', k) where 1":                          "queueable; X a.t, read b.j",
		"update a.t set v = (select max(v) from `b.c`.`d e`) where 1":                      "queueable; read `b.c`.`d e`, X a.t",
		"update a.t set v = encrypt('aes-128-ecb', dictGet('b.d', 'v', k), 'key') where 1": "queueable; X a.t, read b.d",
		"create row policy p on a.t using k in (select k from b.u) to r":                   "queueable; X a.t; b.u",
		"create table a.t as b.u":                                                          "queueable; X a.t; b.u",
		"create table a.t (k Int) engine Buffer(b, u, 1, 1, 1, 1, 1, 1, 1)":                "queueable; X a.t; b.u",
		"create table a.t (k Int) engine Dictionary('b.d')":                                "queueable; X a.t, read b.d",
		"create view a.v as select * from b.u where k = {k:Int32}":                         "queueable; X a.v; b.u",
		"create materialized view a.m to a.t as select * from b.u":                         "queueable; X a.m, X b.u; a.t",
		"create materialized view a.m engine Memory as select * from b.u":                  "queueable; X a.m, X b.u",
		"create materialized view a.m refresh every 1 day to a.t as select 1":              "queueable; X a.m, X a.t",

		"create or replace view a.v as select * from b.u":                                           "not-queueable; X a.v; b.u",
		"alter table a.m modify query select * from b.u":                                            "not-queueable; X a.m, X b.u",
		"exchange tables a.t and a.u":                                                               "not-queueable; X a.t, X a.u",
		"rename table a.t to a.u, b.v to w":                                                         "not-queueable; X a.t, X a.u, X b.v, X db.w",
		"alter table a.t move partition 1 to table u":                                               "not-queueable; X a.t, X db.u",
		"alter table a.t replace partition 1 from b.u":                                              "not-queueable; X a.t, read b.u",
		"alter table a.t attach partition all from u":                                               "not-queueable; X a.t, read db.u",
		"create table a.t clone as b.u":                                                             "not-queueable; X a.t, read b.u",
		"create table a.t engine Memory as select * from b.u":                                       "not-queueable; X a.t, read b.u",
		"insert into a.t values (1, 'a;b'), (2, now()) (3, NULL);":                                  "not-queueable; X a.t",
		"insert into a.t (k) values ((select 1 from b.u))":                                          "not-queueable; X a.t, read b.u",
		"insert into a.t format Values (1), ((select 1 from b.u))":                                  "not-queueable; X a.t, read b.u",
		"insert into a.t format CSV 1,it's;\n2,x":                                                   "not-queueable; X a.t",
		"insert into a.t select * from values('k Int', 1), system.one":                              "not-queueable; X a.t",
		"insert into a.t select * from a.t":                                                         "not-queueable; X a.t",
		"insert into a.t select name from system.tables":                                            "not-queueable; X a.t; system.tables",
		"insert into a.t select * from b.u x join view(select * from b.v) y using k array join arr": "not-queueable; X a.t, read b.u, read b.v",
		"insert into a.t select * apply (x -> dictGet('b.d', 'v', x)) from b.u":                     "not-queueable; X a.t, read b.d, read b.u",
		"insert into a.t select 1 as `x\n  TableIdentifier c.w` from b.u":                           "not-queueable; X a.t, read b.u",

		"insert into a.t with c as (select * from b.u), final as (select * from c) select * from final where k in c": "not-queueable; X a.t, read b.u",
		"insert into a.t with recursive c as (select 1 union all select * from c) select * from c":                   "not-queueable; X a.t",
		"insert into a.t with c as (select * from c) select * from c":                                                "not-queueable; X a.t, read db.c",
		"insert into a.t select * from (with c as (select 1) select * from c), c":                                    "not-queueable; X a.t, read db.c",
		"insert into a.t select 1 union all with c as (select 1) select * from c union all select * from c":          "not-queueable; X a.t, read db.c",
		"insert into a.t select 1 window w as (), c as () union all select * from c":                                 "not-queueable; X a.t, read db.c",

		"create dictionary a.d (k Int) primary key k source(clickhouse(table 'u' user 'x' password 'y')) layout(flat()) lifetime(0)":      "not-queueable; X a.d; a.u",
		"create or replace dictionary a.d (k Int) primary key k source(clickhouse(query 'select k from b.u')) layout(flat()) lifetime(0)": "not-queueable; X a.d; b.u",

		"create dictionary a.d (k Int) primary key k source(clickhouse(host 'localhost' port tcpPort() db 'b' table 'u')) layout(flat()) lifetime(0)": "not-queueable; X a.d; b.u",
		"create dictionary a.d (k Int) primary key k source(clickhouse(host '127.0.0.1' db currentDatabase() table u)) layout(flat()) lifetime(0)":    "not-queueable; X a.d; db.u",

		"grant select(k), insert on a.t, select on a.u to analyst": "try-once; X a.t, X a.u",
		"revoke on cluster c select on t from analyst":             "try-once; X db.t",
	} {
		plan, err := c.Classify(t.Context(), sql)
		if assert.NoError(t, err, sql) {
			assert.Equal(t, want, describe(t, c, plan), sql)
			assert.Equal(t, plan.Class == change.TryOnce, plan.Grant, sql)
		}
	}
}

func TestLabels(t *testing.T) {
	t.Parallel()
	c, _ := classifier(t)
	for sql, want := range map[string]string{
		"alter table a.t add column if not exists note String default 'x', drop index i": "ALTER TABLE a.t ADD COLUMN note, DROP INDEX i",
		"delete from a.t where email = 'ops@example.com'":                                "DELETE FROM a.t",
		"rename table a.t to a.u, a.v to a.w":                                            "RENAME TABLE a.t TO a.u, a.v TO a.w",
		"alter table a.t add column `a\nb` Int":                                          "ALTER TABLE a.t ADD COLUMN a b",
		"create row policy p on a.t using 1":                                             "CREATE ROW POLICY p ON a.t",
	} {
		plan, err := c.Classify(t.Context(), sql)
		require.NoError(t, err, sql)
		assert.Equal(t, want, plan.Label)
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	c, _ := classifier(t)
	const dictionary = "create dictionary a.d (k Int) primary key k lifetime(0) "
	for code, cases := range map[lockengine.Code]map[string]string{
		lockengine.InvalidSQL: {
			"alter table a.t add colum":      "Syntax error",
			"truncate 'a":                    "",
			" -- nothing":                    "no statement",
			"insert into a.t values (1, (2)": "parentheses",
			"insert into a.t values (1,, 2)": "Syntax error",
			"insert into a.t values":         "no rows",
		},
		lockengine.Invalid: {
			"truncate `a\\nb`":  "control character",
			"truncate a.t \xff": "UTF-8",
		},
		lockengine.UnsupportedStatement: {
			"select 1":                                     "SELECT is not a change",
			"system stop merges a.t":                       "SYSTEM STOP is not a change",
			"kill mutation where 1":                        "not a change",
			"drop database a":                              "DROP DATABASE",
			"truncate all tables from a":                   "not a change",
			"rename database a to b":                       "not a change",
			"create temporary table t (k Int)":             "not a change",
			"create user u identified by 'x'":              "not a change",
			"use a":                                        "database.table",
			"truncate a.t; truncate a.u":                   "one statement",
			"insert into a.t values (1); truncate a.u":     "one statement",
			"drop table a.t parallel with drop table a.u":  "one statement",
			"truncate {t:Identifier}":                      "parameter",
			"alter table a.t freeze":                       "FREEZE",
			"alter table a.t fetch partition 1 from '/x'":  "FETCH PARTITION",
			"attach table a.t from 'x' (k Int) engine Log": "detached",
			"grant select on a.* to r":                     "patterns",
			"grant select on a.t* to r":                    "patterns",
			"grant analyst to u":                           "names no table",
			"grant select on a.t to r with replace option": "does not name",
			"create row policy p on a.* using 1":           "patterns",

			"create row policy p on a.t using k in (select k from u)":                          "more than one database",
			"update a.t set v = 1 where k in (select k from u)":                                "more than one database",
			"insert into a.t select * from merge('b', '.*')":                                   "does not name",
			"insert into a.t select * from format(Values, '(1)')":                              "does not name",
			"insert into a.t select dictGet(concat('b', '.d'), 'v', 1)":                        "outright",
			"insert into a.t with 'b.d' as d select dictGet(d, 'v', 1)":                        "outright",
			"insert into a.t select * apply (x -> (select 1 from b.u))":                        "subquery",
			"create table a.t (k Int) engine Merge(b, '.*')":                                   "does not name",
			"insert into a.t settings async_insert = 1 values (1)":                             "async_insert",
			"delete from a.t where 1 settings log_comment = 'x'":                               "log_comment",
			"insert into a.t select * from (select 1 settings additional_result_filter = '1')": "additional_result_filter",

			"insert into function null('k Int') select 1":                                       "no table",
			"insert into a.t from infile 'rows.csv'":                                            "INFILE",
			"insert into a.t select * from file('rows.csv')":                                    "changes.allow",
			"insert into a.t select file('rows.csv')":                                           "changes.allow",
			"insert into a.t select * apply file from b.u":                                      "changes.allow",
			"insert into a.t values (file('rows.csv'))":                                         "changes.allow",
			"delete from a.t where k in (select * from s3('https://example.com/x'))":            "changes.allow",
			"create view a.v as select * from url('https://example.com/x')":                     "changes.allow",
			"create table a.t as remote('example.com', b.u)":                                    "changes.allow",
			"create table a.t (k Int) engine = File(CSV)":                                       "changes.allow",
			"create table a.t (k Int) engine Distributed(c, b, u)":                              "changes.allow",
			"create materialized view a.m engine Kafka as select 1":                             "changes.allow",
			"create table a.t (k Int) order by k settings disk = disk(type = local)":            "changes.allow",
			dictionary + "layout(flat()) source(file(path 'x' format 'CSV'))":                   "changes.allow",
			dictionary + "layout(flat()) source(clickhouse(host 'example.com' table 'u'))":      "changes.allow",
			dictionary + "layout(flat()) source(clickhouse(query 'select * from file(''x'')'))": "changes.allow",
			dictionary + "layout(flat()) source(clickhouse(host 'localhost' port 1 table 'u'))": "changes.allow",
			dictionary + "layout(flat()) source(clickhouse(db concat('sys', 'tem') table 'u'))": "plain value",
			dictionary + "layout(flat()) source(clickhouse(db '' table 'u'))":                   "plain value",
			"create view a.v as select * from {d:Identifier}.query_log":                         "not the name of a table",
			dictionary + "layout(ssd_cache(path 'x')) source(null())":                           "changes.allow",
		},
	} {
		for sql, want := range cases {
			_, err := c.Classify(t.Context(), sql)
			if assert.ErrorIs(t, err, code, sql) {
				assert.Contains(t, err.Error(), want, sql)
				assert.NotContains(t, err.Error(), "base64", sql)
			}
		}
	}
}

func TestConfigurationAllowsWhatReachesOutside(t *testing.T) {
	t.Parallel()
	c, _ := classifier(t, "S3", "distributed", "remote", "merge")
	plan, err := c.Classify(t.Context(), "insert into a.t select * from s3('https://example.com/x')")
	require.NoError(t, err)
	assert.Equal(t, "not-queueable; X a.t", describe(t, c, plan))
	plan, err = c.Classify(t.Context(), "create table a.t (k Int) engine Distributed(c, 'b', 'u')")
	require.NoError(t, err)
	assert.Equal(t, "queueable; X a.t; b.u", describe(t, c, plan))

	for _, from := range []string{"url('https://example.com/x')", "remote('example.com', file('x'))", "merge('b', '.*')"} {
		_, err = c.Classify(t.Context(), "insert into a.t select * from "+from)
		assert.ErrorIs(t, err, lockengine.UnsupportedStatement, from)
	}
}

func TestADictionaryMayNameItsOwnServersPort(t *testing.T) {
	t.Parallel()
	c, env := classifier(t)
	_, err := c.Classify(t.Context(), fmt.Sprintf(
		"create dictionary a.d (k Int) primary key k source(clickhouse(host 'localhost' port %d table 'u')) layout(flat()) lifetime(0)", env.Count(t, "SELECT tcpPort()")))
	require.NoError(t, err)
}

func TestASystemTableIsFoundInEverySpelling(t *testing.T) {
	t.Parallel()
	c, _ := classifier(t, "remote", "cluster", "clusterAllReplicas", "Distributed")
	const copies, dictionary = "insert into a.t select * from ", "create dictionary a.d (k Int) primary key k layout(flat()) lifetime(0) source(clickhouse"
	for _, sql := range []string{
		copies + "system.query_log", copies + "`syst\\x65m`.\"query_log\"", copies + "view(select * from system . query_log)",
		"insert into a.t values ((select query from system.query_log))",
		"delete from a.t where k in system.query_log",
		"alter table a.t attach partition all from system.query_log",
		"create table a.t engine Alias('system.query_log')",
		"create table a.t (k Int) engine Buffer('system', query_log, 1, 1, 1, 1, 1, 1, 1)",
		"create table a.t (k Int) engine Distributed(c, system, query_log)",
		"create table a.t (k Int) engine Remote('example.com', 'system', 'query_log')",
		"create materialized view a.m to a.t as select * from system.query_log",
		dictionary + "(db 'system' table 'query_log'))", dictionary + "(query 'select 1 from system.query_log'))",
		copies + "remote('example.com', system.query_log)", copies + "remote('example.com', 'system', 'query_log', 'u', 'p')",
		copies + "remote(stored, database = 'system', table = 'query_log')", copies + "clusterAllReplicas(c, 'system.query_log')",
		copies + "a.u, cluster(c, system, query_log)", copies + "cluster(c, remote('example.com', system.query_log))",
	} {
		plan, err := c.Classify(t.Context(), sql)
		if assert.NoError(t, err, sql) {
			assert.Contains(t, plan.Reads, lockengine.Table{Database: "system", Name: "query_log"}, sql)
		}
	}
	for _, sql := range []string{
		copies + "cluster(c, concat('sys', 'tem'), query_log)", copies + "cluster(c, 'sys' || 'tem.query_log')",
		copies + "remote(stored, database = concat('sys', 'tem'), table = 'query_log')",
		"insert into a.t with 'system' as d select * from cluster(c, d, query_log)",
		"create table a.t (k Int) engine Remote('example.com', concat('sys', 'tem'), 'query_log')",
	} {
		_, err := c.Classify(t.Context(), sql)
		assert.ErrorIs(t, err, lockengine.UnsupportedStatement, sql)
	}
	plan, err := c.Classify(t.Context(), copies+"remote('example.com', b.u), cluster(c, system.one), cluster(c, numbers(3))")
	require.NoError(t, err)
	assert.Empty(t, plan.Reads)
}

func TestViewsAreFollowedOnlyWhereRowsReachThem(t *testing.T) {
	t.Parallel()
	c, env := classifier(t)
	env.Exec(t, "CREATE TABLE t (k Int32) ENGINE = Memory")
	env.Exec(t, "CREATE MATERIALIZED VIEW m ENGINE = Memory AS SELECT * FROM t")
	for sql, followed := range map[string]bool{"truncate t": false, "truncate m": true, "insert into t values (1)": true} {
		plan, err := c.Classify(t.Context(), sql)
		require.NoError(t, err)
		assert.Equal(t, followed, !plan.Request.NoViews, sql)
	}
}

func TestFunctionsMadeByUsersAreFollowed(t *testing.T) {
	t.Parallel()
	c, env := classifier(t)
	name := env.Database + "_known"
	env.Exec(t, "CREATE TABLE keys (k Int32) ENGINE = Memory")
	env.Exec(t, fmt.Sprintf("CREATE FUNCTION %s AS x -> x IN (SELECT k FROM %s.keys)", name, env.Database))
	defer env.Exec(t, "DROP FUNCTION "+name)
	plan, err := c.Classify(t.Context(), "delete from a.t where "+name+"(k)")
	require.NoError(t, err)
	assert.Equal(t, "queueable; X a.t, read db.keys", describe(t, c, plan))
}

// The locks rest on these facts, which ClickHouse does not document.
func TestWhereClickHouseLooksForATableWithoutADatabase(t *testing.T) {
	t.Parallel()
	c, env := classifier(t)
	other := teststack.NewClickHouse(t)
	for e, k := range map[*teststack.Env]int{env: 1, other: 2} {
		e.Exec(t, "CREATE TABLE keys (k Int32) ENGINE = MergeTree ORDER BY k")
		e.Exec(t, fmt.Sprint("INSERT INTO keys VALUES (", k, ")"))
	}
	other.Exec(t, "CREATE TABLE t (k Int32) ENGINE = MergeTree ORDER BY k")
	for sql, from := range map[string]*teststack.Env{
		"ALTER TABLE %s.t DELETE WHERE k NOT IN (SELECT k FROM keys) SETTINGS mutations_sync = 1": other,
		"DELETE FROM %s.t WHERE k NOT IN (SELECT k FROM keys)":                                    other,
		"ALTER TABLE %s.t REPLACE PARTITION tuple() FROM keys":                                    env,
	} {
		sql = fmt.Sprintf(sql, other.Database)
		other.Exec(t, "TRUNCATE t")
		other.Exec(t, "INSERT INTO t VALUES (1), (2)")
		plan, err := c.Classify(t.Context(), sql)
		require.NoError(t, err)
		env.Exec(t, sql)
		assert.Equal(t, []lockengine.Table{{Database: from.Database, Name: "keys"}}, plan.Reads, sql)
		assert.EqualValues(t, 1, other.Count(t, "SELECT count() FROM t WHERE k IN (SELECT k FROM "+from.Database+".keys)"), sql)
		assert.EqualValues(t, 1, other.Count(t, "SELECT count() FROM t"), sql)
	}
}

func TestPasswordsStayHidden(t *testing.T) {
	t.Parallel()
	c, env := classifier(t, "mysql", "s3", "url", "http", "kafka", "clickhouse", "disk")
	const password = "hunter2pw"
	const dictionary = "create dictionary a.d (k Int) primary key k layout(flat()) lifetime(0) "
	for _, sql := range []string{
		dictionary + "source(clickhouse(table 'u' user 'x' password 'hunter2pw'))",
		dictionary + "source(mysql(host 'example.com' password hunter2pw))",
		dictionary + "source(http(url 'https://x:hunter2pw@example.com' format 'CSV'))",
		"create table a.t (k Int) engine = MySQL('example.com', 'd', 't', 'u', 'hunter2pw')",
		"create table a.t (k Int) engine Kafka settings kafka_sasl_password = $$hunter2pw$$",
		"create table a.t (k Int) order by k settings disk = disk(type = s3, secret_access_key = 'hunter2pw')",
		"insert into a.t select * from s3('https://example.com/x', 'id', 'hunter2pw')",
		"insert into a.t select * from url('https://example.com/x', headers('Authorization' = 'hunter2pw'))",
	} {
		plan, err := c.Classify(t.Context(), sql)
		require.NoError(t, err, sql)
		assert.NotContains(t, fmt.Sprint(plan), password)
		assert.NotContains(t, Redact(sql), password)
		assert.NotContains(t, Scrub("cannot run "+sql, sql), password)
		// A syntax error quotes what follows it.
		for _, broken := range []string{strings.Replace(sql, "a.", "a.!", 1), sql[:strings.Index(sql, password)+len(password)] + " !"} {
			_, err = c.Classify(t.Context(), broken)
			require.ErrorIs(t, err, lockengine.InvalidSQL, broken)
			assert.NotContains(t, err.Error(), password, broken)
		}
	}
	assert.Equal(t, "update a.t set v = 'x' where key = 'y'", Redact("update a.t set v = 'x' where key = 'y'"))
	env.Exec(t, "SYSTEM FLUSH LOGS")
	assert.Zero(t, env.Count(t, "SELECT count() FROM system.query_log WHERE current_database = currentDatabase() AND query LIKE concat('%hunter', '2pw%')"))
}
