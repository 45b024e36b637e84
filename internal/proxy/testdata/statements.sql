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
CREATE TABLE IF NOT EXISTS `order items` (`order` UInt32, `line no` UInt8, price Decimal(9, 2) CODEC(ZSTD), doubled Decimal(18, 2) MATERIALIZED price * 2, label String ALIAS toString(`order`)) ENGINE = MergeTree ORDER BY `order` COMMENT 'DROP TABLE events; --'
CREATE TABLE IF NOT EXISTS `order items` (n UInt8) ENGINE = Memory
INSERT INTO "order items" VALUES (1, 1, 9.99), (1, 2, 0.01), (2, 1, 100);
INSERT INTO `order items` (* EXCEPT (`line no`)) VALUES (3, 5.5)
INSERT INTO `order items`(`order`,`line no`,price)VALUES(4,1,DEFAULT)
INSERT INTO `order items` FORMAT Values (5, 1, 1.5) (5, 2, 2.5)
INSERT INTO `order items` FORMAT JSONCompactEachRow [6, 1, "3.25"] [6, 2, 4]
INSERT INTO `order items` FORMAT JSONColumns {"order": [7, 7], "line no": [1, 2], "price": [1, 2]}
INSERT INTO `order items` SELECT * FROM values('a UInt32, b UInt8, c Float64', (8, 1, 0.5))
INSERT INTO `order items` SELECT * FROM format(CSV, 'a UInt32, b UInt8, c String', '9,1,"7.75"')
INSERT INTO `order items` (SELECT 10, 1, 1) UNION ALL (SELECT 10, 2, 2)
WITH 11 AS next INSERT INTO `order items` SELECT next, 1, 1
INSERT INTO `order items` SELECT * FROM `order items` WHERE 0
INSERT INTO `order items` (doubled) VALUES (1)
INSERT INTO `order items` VALUES (12, 1)
INSERT INTO `order items` FORMAT NoSuchFormat 1
INSERT INTO `order items` SETTINGS no_such_setting = 1 VALUES (13, 1, 1)
INSERT INTO no_such_database.t VALUES (1)
INSERT INTO system.one VALUES (1)
INSERT INTO
SELECT *, doubled, label FROM `order items` ORDER BY ALL
SELECT `order`, sum(price) FROM `order items` GROUP BY `order` HAVING sum(price) > 3 ORDER BY 1 LIMIT 2, 3
SELECT `order`, price FROM `order items` ORDER BY `order`, price DESC LIMIT 1 BY `order`
SELECT DISTINCT `line no` FROM `order items` PREWHERE `order` < 6 ORDER BY 1
SELECT `order`, `line no`, count() FROM `order items` GROUP BY GROUPING SETS ((`order`), (`line no`)) ORDER BY ALL
SELECT `line no`, count() FROM `order items` GROUP BY 1 WITH TOTALS ORDER BY 1 SETTINGS extremes = 1
SELECT `order` FROM `order items` WHERE `order` IN (2, 4) ORDER BY `order` WITH FILL FROM 1 TO 6
SELECT `order`, sum(price) OVER w AS running FROM `order items` WINDOW w AS (ORDER BY `order`, `line no`) QUALIFY running > 100 ORDER BY ALL
SELECT COLUMNS('o') APPLY max FROM `order items`
SELECT `order`, n FROM `order items` ARRAY JOIN range(`line no`) AS n ORDER BY ALL
SELECT id FROM events WHERE id IN (SELECT `order` FROM `order items`) ORDER BY id
SELECT id, price FROM events LEFT JOIN `order items` ON id = `order` ORDER BY ALL SETTINGS join_use_nulls = 1
SELECT * FROM (SELECT id FROM events INTERSECT SELECT toUInt64(`order`) FROM `order items`) ORDER BY ALL
SELECT * FROM (SELECT toUInt64(`order`) FROM `order items` EXCEPT SELECT id FROM events) ORDER BY ALL
SELECT (SELECT max(price) FROM `order items`), EXISTS (SELECT 1 FROM events)
FROM `order items` SELECT count()
SELECT count() FROM merge(currentDatabase(), '^order')
SELECT count() FROM view(SELECT * FROM `order items`)
SELECT 1 AS `LOCK TABLE`, 2 AS "UNLOCK TABLES" -- SHOW LOCKS
SELECT /* outer /* nested */ DROP TABLE events */ 1
SELECT '\0\t\\\'', x'00ff', 0b101, 1e-320, -0., 18446744073709551616
SELECT {missing:UInt8}
SELECT toUInt8('300x')
SELECT intDiv(1, number) FROM numbers(1)
SELECT groupArray(number) FROM numbers(300000) SETTINGS max_result_bytes = 100
;
/* only a comment */
CREATE TABLE `продажи ✓` AS `order items`
INSERT INTO `продажи ✓` SELECT * FROM `order items` WHERE `order` < 3
CREATE TABLE `a.b``c` CLONE AS `продажи ✓`
SELECT count() FROM `a.b``c`
CREATE TABLE `values` (`format` String, `select` UInt8, `settings` UInt8) ENGINE = Log
INSERT INTO `values` (`format`, `select`, `settings`) VALUES (') FORMAT CSV (', 1, 2)
INSERT INTO TABLE values SELECT * FROM `values`
SELECT * FROM `values`
CREATE TABLE lock (`table` UInt8) ENGINE = TinyLog
INSERT INTO lock VALUES (1)
SELECT `table` FROM lock
RENAME TABLE lock TO unlock, `values` TO lock
RENAME TABLE unlock TO lock
DROP TABLE unlock, lock
CREATE TABLE daily (day Date, n UInt32, note String, CONSTRAINT positive CHECK n > 0) ENGINE = ReplacingMergeTree PARTITION BY toYYYYMM(day) ORDER BY day
INSERT INTO daily VALUES ('2024-01-31', 1, 'a'), ('2024-02-29', 2, 'b'), ('2024-03-01', 3, 'c'), ('2024-04-01', 4, 'd')
INSERT INTO daily VALUES ('2024-01-31', 5, 'newer')
INSERT INTO daily VALUES ('2024-05-01', 0, 'breaks the constraint')
SELECT * FROM daily FINAL ORDER BY day
OPTIMIZE TABLE daily PARTITION 202401 FINAL DEDUPLICATE
CREATE TABLE staged AS daily
INSERT INTO staged VALUES ('2024-02-01', 20, 'staged')
ALTER TABLE daily REPLACE PARTITION 202402 FROM staged
ALTER TABLE daily MOVE PARTITION ID '202403' TO TABLE staged
ALTER TABLE staged ATTACH PARTITION 202401 FROM daily
ALTER TABLE daily DETACH PARTITION 202404
SELECT * FROM daily ORDER BY day
ALTER TABLE daily ATTACH PARTITION 202404
ALTER TABLE daily REPLACE PARTITION 202402 FROM nowhere
ALTER TABLE daily DROP PART 'no_such_part'
SET mutations_sync = 1
ALTER TABLE daily CLEAR COLUMN note IN PARTITION 202401
ALTER TABLE daily UPDATE n = n + 1 IN PARTITION 202402 WHERE day IN (SELECT day FROM staged)
ALTER TABLE daily UPDATE day = today() WHERE 1
ALTER TABLE daily DELETE WHERE n = 4
DELETE FROM staged WHERE day NOT IN (SELECT day FROM daily)
ALTER TABLE staged APPLY DELETED MASK
DELETE FROM staged
UPDATE daily SET n = 1 WHERE 0
ALTER TABLE daily ADD COLUMN first UInt8 DEFAULT n * 2 FIRST, COMMENT COLUMN n 'it''s ALTER TABLE x'
ALTER TABLE daily MATERIALIZE COLUMN first
ALTER TABLE daily RENAME COLUMN note TO remark
ALTER TABLE daily MODIFY COLUMN n UInt64
ALTER TABLE daily MODIFY COLUMN first REMOVE DEFAULT
ALTER TABLE daily ADD INDEX by_n n TYPE minmax GRANULARITY 1
ALTER TABLE daily MATERIALIZE INDEX by_n
DROP INDEX by_n ON daily
CREATE INDEX by_remark ON daily (remark) TYPE bloom_filter GRANULARITY 1
ALTER TABLE daily DROP CONSTRAINT positive
ALTER TABLE daily MODIFY TTL day + INTERVAL 100 YEAR
ALTER TABLE daily REMOVE TTL
ALTER TABLE daily MODIFY SETTING parts_to_delay_insert = 500
ALTER TABLE daily RESET SETTING parts_to_delay_insert
ALTER TABLE daily MODIFY COMMENT 'by day'
ALTER TABLE daily FROBNICATE
ALTER TABLE `продажи ✓` ADD PROJECTION by_line (SELECT `line no`, count() GROUP BY `line no`)
ALTER TABLE `продажи ✓` MATERIALIZE PROJECTION by_line
SYSTEM STOP MERGES daily
SYSTEM START MERGES daily
KILL MUTATION WHERE database = currentDatabase() AND table = 'daily'
CHECK TABLE daily SETTINGS check_query_single_value_result = 1
DETACH TABLE daily
INSERT INTO daily (n) VALUES (1)
ATTACH TABLE daily
SHOW CREATE daily
SHOW COLUMNS FROM daily
SHOW INDEXES FROM daily
SELECT * FROM daily ORDER BY day
SELECT * FROM staged ORDER BY day
CREATE OR REPLACE TABLE staged (n UInt8) ENGINE = MergeTree ORDER BY n
REPLACE TABLE staged ENGINE = MergeTree ORDER BY n AS SELECT n FROM daily
CREATE TABLE hollow ENGINE = Memory EMPTY AS SELECT n FROM staged
DESCRIBE (SELECT * FROM hollow)
DROP TABLE IF EMPTY staged
EXCHANGE TABLES staged AND nowhere
TRUNCATE IF EXISTS nowhere
CREATE VIEW large AS SELECT n FROM staged WHERE n > 10
CREATE OR REPLACE VIEW large AS SELECT n FROM staged WHERE n > {least:UInt8}
SELECT * FROM large(least = 2) ORDER BY n
DROP VIEW large
CREATE TABLE inlet (n UInt64) ENGINE = Null
CREATE MATERIALIZED VIEW squares ENGINE = MergeTree ORDER BY n AS SELECT n * n AS n FROM inlet
CREATE MATERIALIZED VIEW onward TO staged AS SELECT n + 1 AS n FROM inlet
INSERT INTO inlet VALUES (3), (4)
ALTER TABLE onward MODIFY QUERY SELECT n + 100 AS n FROM inlet
INSERT INTO inlet SELECT 5
INSERT INTO onward VALUES (200)
SELECT * FROM squares ORDER BY n
DROP VIEW squares SYNC
CREATE TABLE buffered AS staged ENGINE = Buffer(currentDatabase(), staged, 1, 100, 100, 100, 100, 100000, 100000)
INSERT INTO buffered VALUES (300)
OPTIMIZE TABLE buffered
CREATE TABLE both AS staged ENGINE = Merge(currentDatabase(), '^(staged|hollow)$')
INSERT INTO both VALUES (1)
SELECT n, _table FROM both ORDER BY ALL
CREATE TABLE names (n UInt64, name String) ENGINE = Join(ANY, LEFT, n)
INSERT INTO names VALUES (4, 'four')
SELECT n, joinGet(names, 'name', n) FROM staged ORDER BY n
CREATE TABLE wanted (n UInt64) ENGINE = Set
INSERT INTO wanted SELECT n FROM staged WHERE n < 10
SELECT count() FROM staged WHERE n IN wanted
CREATE DICTIONARY lookup (n UInt64, name String DEFAULT 'none') PRIMARY KEY n SOURCE(NULL()) LAYOUT(FLAT()) LIFETIME(0)
SELECT dictGet(lookup, 'name', 1)
SYSTEM RELOAD DICTIONARY lookup
DROP DICTIONARY lookup
CREATE TEMPORARY TABLE staged (s String)
INSERT INTO staged VALUES ('the temporary one')
SELECT * FROM staged
DROP TEMPORARY TABLE staged
SELECT * FROM staged ORDER BY n
EXPLAIN AST INSERT INTO staged VALUES (1)
EXPLAIN ESTIMATE SELECT * FROM hollow
SHOW SETTINGS LIKE 'mutations_sync'
SHOW TABLES NOT LIKE '.inner%'
EXISTS DATABASE no_such_database
BEGIN TRANSACTION
USE no_such_database
USE system
SELECT currentDatabase()
