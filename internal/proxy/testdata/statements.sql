CREATE TABLE events (id UInt64, kind LowCardinality(String), at DateTime('UTC') DEFAULT 86400, tags Array(String), note Nullable(String)) ENGINE = MergeTree PARTITION BY kind ORDER BY id
CREATE TABLE events (id UInt64) ENGINE = Memory
CREATE TABLE totals (kind LowCardinality(String), n SimpleAggregateFunction(sum, UInt64)) ENGINE = AggregatingMergeTree ORDER BY kind
CREATE MATERIALIZED VIEW counting TO totals AS SELECT kind, count() AS n FROM events GROUP BY kind
INSERT INTO events VALUES (1, 'a', 1, ['x'], NULL), (2, 'b', 2, [], 'it''s')
insert into events (id, kind) values (1 + 2, lower('A'))
/* {"app": "dbt"} */ INSERT INTO TABLE `events` (`id`, "kind") SETTINGS max_threads = 1 VALUES (4, 'FORMAT CSV')
INSERT INTO events (id, kind) FORMAT JSONEachRow {"id": 5, "kind": "ü ✓"}
INSERT INTO events (id, kind) FORMAT CSV 6,"SELECT '"
INSERT INTO events (id, kind) SELECT number + 100, toString(number % 3) FROM numbers(1000)
INSERT INTO events (id, kind) WITH 5000 AS base SELECT base + id, kind FROM events WHERE id < 3
INSERT INTO events (id, kind) SELECT throwIf(number = 5), 'never' FROM numbers(10)
INSERT INTO events (id) VALUES ('not a number')
INSERT INTO events (nothing) VALUES (1)
INSERT INTO nowhere VALUES (1)
INSERT INTO events SELEKT 1
INSERT INTO FUNCTION null('n UInt8') VALUES (1)
SELECT * FROM events ORDER BY id LIMIT 8
SELECT kind, sum(n) FROM totals GROUP BY kind ORDER BY kind
SELECT kind, count() FROM events GROUP BY kind WITH TOTALS ORDER BY kind
SELECT id FROM events ORDER BY id LIMIT 3 SETTINGS extremes = 1
SELECT kind, count() FROM events GROUP BY ROLLUP(kind) ORDER BY 1, 2
SELECT a.id, b.id FROM events AS a JOIN events AS b ON a.id + 5000 = b.id ORDER BY 1
SELECT id, row_number() OVER (PARTITION BY kind ORDER BY id) FROM events ORDER BY id LIMIT 12
WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM r WHERE n < 5) SELECT * FROM r
(SELECT 1) UNION ALL (SELECT 1)
SELECT * FROM events WHERE 0
SELECT 'INSERT INTO events VALUES (1)', $$ LOCK TABLE events $$
SELECT number, toString(sipHash64(number)) FROM numbers(30000)
SELECT repeat('x', 1000000), repeat('y', 1000000)
SELECT number, throwIf(number = 40000, 'in mid-stream'), repeat('x', 50) FROM numbers(50000) SETTINGS max_block_size = 1000, max_threads = 1, output_format_parallel_formatting = 0
SELECT count() FROM system.numbers SETTINGS max_rows_to_read = 1000
SELECT 1 SETTINGS no_such_setting = 1
SELECT nothing
SELECT 1 +
SELECT 'unclosed
SELECT 1; SELECT 2
SELECT currentUser(), currentDatabase(), timezone(), version(), getSetting('log_comment'), getSetting('idle_connection_timeout')
SELECT id, kind FROM events ORDER BY id LIMIT 3 FORMAT JSONEachRow
SELECT id, kind FROM events ORDER BY id LIMIT 3 FORMAT PrettyCompact
SELECT id, tags FROM events ORDER BY id LIMIT 3 FORMAT RowBinaryWithNamesAndTypes
SELECT 1 FORMAT NoSuchFormat
SHOW TABLES
SHOW CREATE TABLE events
SHOW GRANTS
DESCRIBE TABLE events
EXISTS TABLE events
EXPLAIN SYNTAX SELECT * FROM events WHERE id IN (1, 2)
CHECK GRANT INSERT ON events
SET max_block_size = 777, param_table = 'events'
SELECT getSetting('max_block_size')
SET no_such_setting = 1
CREATE TEMPORARY TABLE scratch (n UInt8)
INSERT INTO scratch VALUES (1), (2)
SELECT sum(n) FROM scratch
DROP TEMPORARY TABLE scratch
SELECT * FROM scratch
SYSTEM FLUSH LOGS no_such_log
KILL QUERY WHERE query_id = 'no such query'
ALTER TABLE events ADD COLUMN extra UInt8 DEFAULT 7
ALTER TABLE events DROP COLUMN nothing
ALTER TABLE events UPDATE extra = 8 WHERE id < 3 SETTINGS mutations_sync = 1
DELETE FROM events WHERE id = 3
ALTER TABLE events DROP PARTITION '1'
OPTIMIZE TABLE totals FINAL
SELECT count(), sum(extra) FROM events
CREATE TABLE rebuilt ENGINE = MergeTree ORDER BY kind AS SELECT id, kind FROM events WHERE id < 10
EXCHANGE TABLES events AND rebuilt
RENAME TABLE rebuilt TO old
TRUNCATE TABLE old
DROP TABLE IF EXISTS old
DROP TABLE old
SELECT * FROM events ORDER BY id
USE no_such_database
USE system
SELECT currentDatabase()
