-- name: QueueHeads :many
SELECT hash, applied, token, stamp FROM tablelock.lines WHERE hash = ANY(@hashes::uuid[]);

-- name: QueueEntries :many
-- QueueEntries returns every entry of the queues in whole, and those that lines and leases name pair by pair.
SELECT e.line, e.entry, coalesce(l.state, 'ended')::text AS state, l.granted_at, l.blocked,
    coalesce(CASE l.state WHEN 'held' THEN l.waits->0->>'message' END, '')::text AS note,
    coalesce(jsonb_path_query_first(l.waits, '$[*] ? (exists(@.failure)).mutation') #>> '{}', '')::text AS failing
FROM (
    SELECT w.line, w.lease, w.entry FROM tablelock.entries w WHERE w.line = ANY(@whole::uuid[])
    UNION ALL
    SELECT n.line, n.lease, n.entry FROM tablelock.entries n WHERE (n.line, n.lease) IN (SELECT unnest(@lines::uuid[]), unnest(@leases::text[]))
) e LEFT JOIN LATERAL (
    -- OFFSET keeps this a lookup by key. With stale statistics a join would read every lease.
    SELECT s.state, s.granted_at, s.blocked, s.waits FROM tablelock.leases s WHERE s.id = e.lease AND e.entry->'token' IS NOT NULL OFFSET 0
) l ON true;

-- name: Outbox :many
-- Outbox returns the numbered operations, and then the others in the order that they will most likely get.
SELECT line, coalesce(seq, 0)::bigint AS seq, op FROM tablelock.outbox WHERE line = ANY(@hashes::uuid[]) ORDER BY outbox.seq, id;

-- name: AddOperation :exec
INSERT INTO tablelock.outbox (line, key, op) VALUES ($1, $2, $3);

-- name: LockQueue :exec
-- LockQueue also creates the queue's row.
INSERT INTO tablelock.lines (hash, key) VALUES ($1, $2) ON CONFLICT (hash) DO UPDATE SET key = excluded.key WHERE false;

-- name: NumberBatch :one
-- NumberBatch numbers the next batch, unless one is in flight or, with only_if_awaited, nobody
-- waits. A batch has at most 500 operations and, but for its first, 100 kB, so that it fits a
-- payload beside its queue. A workflow that expects the batch is notified, and fetches it.
--
-- It never waits for the queue's row: its transaction may have locked leases, and publishing
-- locks those after the queue. The row must be as the statement's snapshot has it, or the
-- outbox would be an older one too.
WITH locked AS (
    SELECT q.numbered, q.applied, coalesce(q.expected_until > clock_timestamp(), false) AS expected
    FROM tablelock.lines q WHERE q.hash = sqlc.arg(hash)::uuid FOR UPDATE SKIP LOCKED
), idle AS (
    SELECT locked.numbered, locked.expected FROM locked
    WHERE locked.numbered = locked.applied AND locked.numbered = (SELECT q.numbered FROM tablelock.lines q WHERE q.hash = sqlc.arg(hash)::uuid)
), oldest AS (
    SELECT o.id, o.op FROM tablelock.outbox o WHERE o.line = sqlc.arg(hash)::uuid AND EXISTS (SELECT FROM idle)
        AND (NOT @only_if_awaited::bool OR EXISTS (SELECT FROM tablelock.entries e WHERE e.line = sqlc.arg(hash)::uuid AND e.entry->'token' IS NULL))
    ORDER BY o.id LIMIT 500
), counted AS (
    SELECT oldest.id, row_number() OVER w AS n, sum(octet_length(oldest.op::text)) OVER w AS bytes FROM oldest WINDOW w AS (ORDER BY oldest.id)
), batch AS (
    UPDATE tablelock.outbox o SET seq = idle.numbered + c.n FROM counted c, idle
    WHERE o.line = sqlc.arg(hash)::uuid AND o.id = c.id AND (c.n = 1 OR c.bytes <= 100000) RETURNING o.seq, o.op
), sent AS (
    UPDATE tablelock.lines q SET numbered = (SELECT max(batch.seq) FROM batch), sent_at = now(), resend_at = now() + interval '2 seconds', expected_until = NULL
    WHERE q.hash = sqlc.arg(hash)::uuid AND EXISTS (SELECT FROM batch)
)
SELECT EXISTS (SELECT FROM idle) AS idle, EXISTS (SELECT FROM locked WHERE locked.numbered > locked.applied) AS in_flight,
    (SELECT coalesce(jsonb_agg(batch.op || jsonb_build_object('seq', batch.seq) ORDER BY batch.seq), 'null') FROM batch)::jsonb AS ops,
    ((SELECT pg_notify('tablelock_batches', replace(sqlc.arg(hash)::uuid::text, '-', '')) FROM idle WHERE idle.expected AND EXISTS (SELECT FROM batch)) IS NOT NULL)::bool AS fetched;

-- name: NotifyNextHolder :exec
-- NotifyNextHolder names the batch in flight to the first waiter, if that batch leaves no holder and this is the waiter's last queue.
WITH batch AS (SELECT o.id, o.op FROM tablelock.outbox o WHERE o.line = @line AND o.seq IS NOT NULL)
SELECT pg_notify('tablelock_leases', l.id || ':' || sqlc.arg(word)::text || ':' || (SELECT max(batch.id) FROM batch)) FROM tablelock.leases l
WHERE l.reached = cardinality(l.lines) AND l.id = coalesce(
        (SELECT e.lease FROM tablelock.entries e WHERE e.line = @line AND e.entry->'token' IS NULL ORDER BY (e.entry->>'rank')::bigint LIMIT 1),
        (SELECT batch.op->'acquire'->>'lease' FROM batch WHERE batch.op ? 'acquire' ORDER BY batch.id LIMIT 1))
    AND NOT EXISTS (
        SELECT FROM tablelock.entries h WHERE h.line = @line AND h.waiting_rank IS NULL AND NOT EXISTS (SELECT FROM batch WHERE batch.op->>'release' = h.lease));

-- name: ExpectBatch :many
UPDATE tablelock.lines SET expected_until = clock_timestamp() + @patience::interval WHERE lines.hash IN (
    SELECT q.hash FROM tablelock.lines q
    WHERE q.hash = ANY(@hashes::uuid[]) AND q.numbered = q.applied AND NOT coalesce(q.expected_until > clock_timestamp(), false) FOR UPDATE SKIP LOCKED)
RETURNING lines.key;

-- name: StopExpecting :exec
UPDATE tablelock.lines SET expected_until = NULL WHERE hash = $1 AND expected_until IS NOT NULL;

-- name: BatchInFlight :one
SELECT EXISTS (SELECT FROM tablelock.lines q WHERE q.hash = $1 AND q.expected_until > clock_timestamp()) AS expected,
    coalesce(jsonb_agg(op || jsonb_build_object('seq', seq) ORDER BY seq), 'null')::jsonb AS ops
FROM tablelock.outbox WHERE line = $1 AND seq IS NOT NULL;

-- name: LateQueues :many
-- LateQueues returns those whose batch was sent but not published in time. Each is returned to one caller only, and again after 2 to 10 seconds.
UPDATE tablelock.lines SET resend_at = now() + least(greatest((now() - lines.sent_at) / 2, interval '2 seconds'), interval '10 seconds')
WHERE lines.hash IN (
    SELECT q.hash FROM tablelock.lines q WHERE q.hash IN (SELECT line FROM tablelock.outbox) AND q.numbered > q.applied AND q.resend_at < now() FOR UPDATE SKIP LOCKED)
RETURNING lines.key;

-- name: UnsentQueues :many
-- UnsentQueues returns those with operations that nobody has numbered for a second.
SELECT DISTINCT o.key FROM tablelock.outbox o LEFT JOIN tablelock.lines q ON q.hash = o.line
WHERE o.queued_at < now() - interval '1 second' AND (q.hash IS NULL OR q.numbered = q.applied);

-- name: OutboxBacklog :one
SELECT count(*)::float8 AS operations, coalesce(extract(epoch FROM clock_timestamp() - min(queued_at)), 0)::float8 AS oldest_seconds FROM tablelock.outbox;

-- name: AdvanceQueue :exec
UPDATE tablelock.lines SET applied = numbered, token = @token, stamp = @new_stamp WHERE hash = @hash AND applied = @applied AND stamp = @old_stamp;

-- name: ConsumeBatch :one
-- ConsumeBatch deletes the batch in flight and returns it, if AdvanceQueue has just set that stamp. A batch goes by the id of its last operation.
WITH batch AS (
    DELETE FROM tablelock.outbox o WHERE o.line = $1 AND o.seq IS NOT NULL AND EXISTS (SELECT FROM tablelock.lines q WHERE q.hash = $1 AND q.stamp = $2) RETURNING o.id, o.seq, o.op
)
SELECT coalesce(jsonb_agg(op || jsonb_build_object('seq', seq) ORDER BY seq), 'null')::jsonb AS ops, coalesce(max(id), 0)::bigint AS id FROM batch;

-- name: DeleteEntries :exec
DELETE FROM tablelock.entries WHERE line = $1 AND lease = ANY(@leases::text[]);

-- name: SaveEntry :exec
INSERT INTO tablelock.entries (line, lease, entry) VALUES ($1, $2, $3) ON CONFLICT (line, lease) DO UPDATE SET entry = excluded.entry;

-- name: LockAnswered :many
-- LockAnswered reads only what a lease's next queue needs. A request is read once for each
-- of its tables, so reading all its locks and tokens would cost their number squared.
SELECT id, state, ancestors, lines, reached, ticket, class, job, step, transformation, label, person, maintenance,
    (request ? 'no_wait')::bool AS no_wait, clock_timestamp()::timestamptz AS now,
    coalesce(jsonb_path_query_array(resources, '$[*] ? (@.table == $name || @.scratch == $name)',
        jsonb_build_object('name', regexp_replace(lines[reached + 1], '^[a-z]+/', ''))), '[]')::jsonb AS next_resources
FROM tablelock.leases WHERE id = ANY(@ids::text[]) ORDER BY id FOR UPDATE;

-- name: AddToken :exec
UPDATE tablelock.leases SET tokens = tokens || $2, state = $3, reached = $4, ticket = $5, granted_at = $6, batch = $7 WHERE id = $1;

-- name: IdleQueues :many
SELECT q.key, (q.sent_at < now() - @long::interval)::bool AS long_idle FROM tablelock.lines q
WHERE q.sent_at < now() - @briefly::interval AND q.numbered = q.applied
    AND NOT EXISTS (SELECT FROM tablelock.entries e WHERE e.line = q.hash) AND NOT EXISTS (SELECT FROM tablelock.outbox o WHERE o.line = q.hash);

-- name: RetireQueue :exec
-- RetireQueue deletes the row of a queue that is still idle, and keeps its last token.
WITH deleted AS (
    DELETE FROM tablelock.lines q WHERE q.hash = @hash AND q.sent_at < now() - @briefly::interval AND q.numbered = q.applied
        AND NOT EXISTS (SELECT FROM tablelock.entries e WHERE e.line = q.hash) RETURNING q.token
)
INSERT INTO tablelock.retired (token) SELECT deleted.token FROM deleted ON CONFLICT (only_row) DO UPDATE SET token = greatest(retired.token, excluded.token);

-- name: RetiredToken :one
SELECT coalesce(max(token), 0)::bigint FROM tablelock.retired;
