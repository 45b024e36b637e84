package schemachange_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/load"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/internal/service"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

const buffer = "Buffer(currentDatabase(), t, 1, 1000, 1000, 1000000, 1000000, 100000000, 100000000)"

// inFrontOfT starts a server in which t alone is in the warehouse, with a table of each engine that leads to it.
func inFrontOfT(t *testing.T) (s server, lake access.Principal) {
	s = start(t, func(c *config.Config) {
		c.Areas.Lake, c.Areas.Warehouse, c.Changes.Allow = []string{"*"}, []string{"t"}, []string{"Distributed"}
	})
	for _, sql := range []string{
		"CREATE TABLE al ENGINE = Alias(t)",
		"CREATE TABLE buf AS t ENGINE = " + buffer,
		"CREATE TABLE mg AS t ENGINE = Merge(currentDatabase(), '^t$')",
		"CREATE VIEW vw AS SELECT * FROM t",
		"CREATE VIEW vw2 AS SELECT * FROM u WHERE k IN (SELECT k FROM al)",
		"CREATE VIEW vmg AS SELECT * FROM merge(currentDatabase(), '^t$')",
		"CREATE TABLE src AS u",
		"CREATE MATERIALIZED VIEW mv TO t AS SELECT * FROM src",
	} {
		s.Env.Exec(t, sql)
	}
	return s, s.Person("lake@example.com", access.EditLake)
}

func TestAChangeLocksAndNeedsTheTableThatItReaches(t *testing.T) {
	s, lake := inFrontOfT(t)
	const write, read, share, mention, none = "write", "read", "share", "mention", "none"
	for sql, want := range map[string]string{
		"TRUNCATE TABLE al":                  write,
		"INSERT INTO al VALUES (3, 3)":       write,
		"ALTER TABLE al ADD COLUMN c Int8":   write,
		"DELETE FROM al WHERE 1":             write,
		"ALTER TABLE al MODIFY COMMENT 'x'":  share,
		"OPTIMIZE TABLE al":                  share,
		"OPTIMIZE TABLE buf":                 write,
		"ALTER TABLE buf MODIFY COMMENT 'x'": write,
		"DROP TABLE buf":                     write,
		"TRUNCATE TABLE mv":                  write,
		"OPTIMIZE TABLE mv":                  share,
		"INSERT INTO src VALUES (3, 3)":      write,

		"CREATE TABLE b ENGINE = " + buffer + " AS SELECT * FROM u":                                             write,
		"CREATE MATERIALIZED VIEW m ENGINE = " + buffer + " POPULATE AS SELECT * FROM u":                        write,
		"CREATE MATERIALIZED VIEW m REFRESH EVERY 1 DAY APPEND TO al AS SELECT * FROM u":                        write,
		"CREATE MATERIALIZED VIEW m ENGINE = Memory POPULATE AS SELECT * FROM vw":                               read,
		"CREATE MATERIALIZED VIEW m REFRESH EVERY 1 DAY TO u AS SELECT * FROM mg":                               read,
		"CREATE OR REPLACE TABLE vw ENGINE = Memory AS SELECT * FROM vw":                                        read,
		"CREATE DICTIONARY d (k Int32) PRIMARY KEY k SOURCE(CLICKHOUSE(TABLE 'vw')) LAYOUT(FLAT()) LIFETIME(0)": mention,

		"INSERT INTO u SELECT * FROM vw":              read,
		"INSERT INTO u SELECT * FROM vw2":             read,
		"INSERT INTO u SELECT * FROM vmg":             read,
		"INSERT INTO u SELECT * FROM mg":              read,
		"INSERT INTO u SELECT * FROM al":              read,
		"INSERT INTO u SELECT * FROM buf":             read,
		"INSERT INTO u SELECT * FROM mv":              read,
		"DELETE FROM u WHERE k IN (SELECT k FROM vw)": read,
		"CREATE VIEW v AS SELECT * FROM vw":           mention,
		"CREATE TABLE b AS buf":                       mention,

		"TRUNCATE TABLE src":              none,
		"DROP VIEW vw":                    none,
		"INSERT INTO u SELECT * FROM src": none,

		// The table in between is made, or gets its name, while the locks are held.
		"CREATE TABLE a ENGINE = Alias(t); TRUNCATE a":                                                   write,
		"CREATE TABLE a ENGINE = Alias(t); RENAME TABLE a TO b; DELETE FROM b WHERE 1":                   write,
		"CREATE TABLE a ENGINE = Alias(t); INSERT INTO u SELECT * FROM a":                                write,
		"CREATE TABLE b AS buf; INSERT INTO b VALUES (1, 1)":                                             write,
		"CREATE TABLE d AS u ENGINE = Distributed(c, currentDatabase(), t); INSERT INTO d VALUES (1, 1)": write,
		"CREATE MATERIALIZED VIEW m TO t AS SELECT * FROM u; TRUNCATE m":                                 write,
		"CREATE MATERIALIZED VIEW m TO al AS SELECT * FROM u; INSERT INTO u VALUES (1, 1)":               write,
		"RENAME TABLE src TO b; INSERT INTO b VALUES (1, 1)":                                             write,
		"EXCHANGE TABLES al AND u; TRUNCATE u":                                                           write,
		"CREATE VIEW v AS SELECT * FROM t; INSERT INTO u SELECT * FROM v":                                read,
		"CREATE TABLE b AS mg; INSERT INTO u SELECT * FROM b":                                            read,
		"RENAME TABLE vw TO v; INSERT INTO u SELECT * FROM v":                                            read,
		"INSERT INTO u SELECT * FROM vw; DROP VIEW vw":                                                   read,
		"CREATE TABLE b AS t; INSERT INTO b SELECT * FROM u":                                             mention,
	} {
		file := schemachange.File{Content: []byte(sql)}
		preview, err := s.DryRunMigration(t.Context(), s.Admin, file)
		require.NoError(t, err, sql)
		got := none
		if _, err = s.DryRunMigration(t.Context(), lake, file); err != nil {
			require.ErrorContains(t, err, "edit:warehouse, which "+s.Table("t")+" needs", sql)
			got = mention
		}
		for _, r := range preview.Resources {
			switch {
			case r.Table != s.Table("t"):
			case err == nil:
				got = "locked without permission"
			case r.Mode == lockengine.Exclusive:
				got = write
			case r.Kind == lockengine.KindRead:
				got = read
			default:
				got = share
			}
		}
		assert.Equal(t, want, got, sql)
	}
}

func TestTruncateOfAnAliasWaitsForTheTableBehindIt(t *testing.T) {
	s, _ := inFrontOfT(t)
	release := s.Hold("nightly", lockengine.Fact("t"))
	s.queue(s.Admin, "truncate", "TRUNCATE TABLE al")
	assert.EqualValues(t, 3, s.Env.Count(t, "SELECT count() FROM t"))
	release()
	require.Equal(t, change.Applied, s.ending("truncate").Status)
	assert.Zero(t, s.Env.Count(t, "SELECT count() FROM t"))
}

func TestAMigrationWaitsForAMutationThroughItsOwnAlias(t *testing.T) {
	s := start(t, nil)
	s.mustMigrate(schemachange.File{Content: []byte(
		"CREATE TABLE a ENGINE = Alias(t); ALTER TABLE a UPDATE v = 1 + sleep(0.5) WHERE 1; INSERT INTO u SELECT * FROM t")})
	assert.EqualValues(t, 3, s.Env.Count(t, "SELECT sum(v) FROM u"))
}

func TestAQueuedChangeFailsIfItsTableBecomesAnAlias(t *testing.T) {
	s := start(t, nil)
	release := s.Hold("nightly", lockengine.Fact("u"))
	s.queue(s.Admin, "truncate", "TRUNCATE TABLE u")
	s.Env.Exec(t, "CREATE OR REPLACE TABLE u ENGINE = Alias(t)")
	release()
	c := s.ending("truncate")
	require.Equal(t, change.Failed, c.Status)
	assert.Contains(t, c.Error.Message, "stand for another table")
	assert.EqualValues(t, 3, s.Env.Count(t, "SELECT count() FROM t"))
}

func TestAMigrationCannotUseATableThatItBringsBackUnseen(t *testing.T) {
	s := start(t, nil)
	s.Env.Exec(t, "CREATE TABLE al ENGINE = Alias(t)")
	s.Env.Exec(t, "DETACH TABLE al")
	for sql, refused := range map[string]bool{
		"ATTACH TABLE al; TRUNCATE al": true, "UNDROP TABLE al; INSERT INTO u SELECT * FROM al": true,
		"ATTACH TABLE al; TRUNCATE u": false, "DETACH TABLE u; ATTACH TABLE u; TRUNCATE u": false,
	} {
		_, err := s.DryRunMigration(t.Context(), s.Admin, schemachange.File{Content: []byte(sql)})
		assert.Equal(t, refused, err != nil && strings.Contains(err.Error(), "a change of its own"), "%s: %v", sql, err)
		assert.Equal(t, refused, err != nil, sql)
	}
}

func TestSystemTablesAreClosedToChangesLoadsAndLocks(t *testing.T) {
	s := start(t, func(c *config.Config) {
		c.Areas.Warehouse = []string{"*", "system.parts"}
		c.Loads = []config.LoadJob{{Name: "log", Kind: "fact", Table: "system.query_log", Temporal: config.Temporal{Workflow: "w", TaskQueue: "q"}}}
	})
	ctx, editor := t.Context(), s.Person("editor@example.com", access.EditWarehouse)
	teststack.Eventually(t, "the query log exists", func() bool {
		s.Env.Exec(t, "SYSTEM FLUSH LOGS query_log")
		return s.Env.Count(t, "SELECT count() FROM system.tables WHERE database = 'system' AND name = 'query_log'") == 1
	})
	s.Env.Exec(t, "CREATE VIEW queries AS SELECT query FROM system.query_log")
	s.Env.Exec(t, "CREATE TABLE log ENGINE = Alias(system, query_log)")
	s.Env.Exec(t, "CREATE TABLE logs (query String) ENGINE = Merge(system, '^query_log$')")
	s.Env.Exec(t, "CREATE VIEW three AS SELECT * FROM system.numbers LIMIT 3")
	const copies = "CREATE TABLE copy ENGINE = Memory AS SELECT * FROM "
	for _, from := range []string{"system.query_log", "information_schema.views", "INFORMATION_SCHEMA.VIEWS", "queries", "log", "logs"} {
		_, err := s.DryRun(ctx, editor, "", copies+from)
		assert.ErrorContains(t, err, "is in no area", from)
	}
	_, err := s.DryRun(ctx, editor, "system", "INSERT INTO "+s.Table("t")+" SELECT 1, length(query) FROM query_log")
	require.ErrorContains(t, err, "system.query_log is in no area")
	for _, from := range []string{"system.parts", "system.one", "three"} {
		_, err := s.DryRun(ctx, editor, "", copies+from)
		require.NoError(t, err, from)
	}

	_, err = s.Upload(ctx, editor, schemachange.Upload{Table: "`system`.query_log", Format: schemachange.CSV}, strings.NewReader("query\nx\n"))
	require.ErrorIs(t, err, lockengine.Forbidden)
	_, err = s.Server.Service.Jobs.Start(ctx, editor, load.Start{Load: "log"})
	require.ErrorIs(t, err, lockengine.Forbidden)
	_, err = s.Server.Service.Acquire(ctx, editor, service.Acquire{Request: lockengine.Read(`"system".query_log`), Job: "copy"})
	require.ErrorIs(t, err, lockengine.Forbidden)
	_, err = s.Server.Service.Table(ctx, editor, "system.query_log")
	require.ErrorIs(t, err, lockengine.Forbidden)
}

func TestATruncateThatWouldRemoveNothingIsRefused(t *testing.T) {
	s, _ := inFrontOfT(t)
	s.Env.Exec(t, "CREATE MATERIALIZED VIEW own ENGINE = MergeTree ORDER BY k AS SELECT * FROM src")
	s.Env.Exec(t, "CREATE MATERIALIZED VIEW fresh REFRESH EVERY 1 DAY APPEND TO u EMPTY AS SELECT * FROM src")
	s.Env.Exec(t, "INSERT INTO src VALUES (1, 1)")
	for view, target := range map[string]string{"mv": "t", "fresh": "u"} {
		_, err := s.submit("TRUNCATE " + view)
		require.ErrorIs(t, err, lockengine.UnsupportedStatement)
		require.ErrorContains(t, err, "keeps its rows in "+s.Table(target))
	}
	s.mustApply("TRUNCATE own")
	assert.Zero(t, s.Env.Count(t, "SELECT count() FROM own"))
}
