-- name: FrontsOfQueues :many
-- FrontsOfQueues returns the queues' holders, and the first waiters of each shape.
SELECT h.line, h.lease FROM tablelock.entries h WHERE h.line = ANY(@hashes::uuid[]) AND h.waiting_rank IS NULL
UNION ALL
SELECT s.line, unnest(ARRAY(
    SELECT e.lease FROM tablelock.entries e WHERE e.line = s.line AND e.shape = s.shape AND e.waiting_rank IS NOT NULL ORDER BY e.waiting_rank LIMIT @per_shape::int))
FROM tablelock.shapes s WHERE s.line = ANY(@hashes::uuid[]);

-- name: QueuesReached :many
SELECT id, lines[reached]::text AS queue FROM tablelock.leases WHERE id = ANY(sqlc.arg(ids)::text[]) AND state = 'waiting';

-- name: Shapes :many
-- Shapes counts the queues' waiters of each shape, and lists their ranks up to the one given for that queue.
SELECT s.line, s.waiters, ARRAY(
    SELECT e.waiting_rank FROM tablelock.entries e WHERE e.line = s.line AND e.shape = s.shape
        AND e.waiting_rank <= (sqlc.arg(last_ranks)::bigint[])[array_position(sqlc.arg(hashes)::uuid[], s.line)] ORDER BY e.waiting_rank)::bigint[] AS ranks
FROM tablelock.shapes s WHERE s.line = ANY(sqlc.arg(hashes)::uuid[]);

-- name: BusyQueues :many
-- BusyQueues returns those that have waiters, or will once their outbox is applied. unheld means that a waiter there may have no holder to wait for.
SELECT q.key, coalesce((
    SELECT bool_or((SELECT l.state NOT IN ('held', 'releasing') FROM tablelock.leases l WHERE l.id = h.lease))
    FROM tablelock.entries h WHERE h.line = q.hash AND h.waiting_rank IS NULL), true)::bool AS unheld
FROM tablelock.lines q WHERE q.hash = ANY(ARRAY(SELECT DISTINCT s.line FROM tablelock.shapes s))
UNION
SELECT o.key, true FROM tablelock.outbox o WHERE o.op ? 'acquire';

-- name: LongHolds :many
-- LongHolds returns the holders that have held for that long, and for over three times their step's median of the last 30 days.
SELECT l.id, (percentile_cont(0.5) WITHIN GROUP (ORDER BY past.releasing_at - past.granted_at))::interval AS median
FROM tablelock.leases l JOIN tablelock.leases past ON past.habit = l.habit
WHERE l.state IN ('held', 'releasing') AND NOT l.is_attempt AND l.granted_at <= now() - sqlc.arg(long_held)::interval
    AND past.outcome = 'done' AND past.state = 'ended' AND past.granted_at IS NOT NULL AND past.ended_at > now() - interval '30 days'
GROUP BY l.id HAVING now() - l.granted_at > 3 * percentile_cont(0.5) WITHIN GROUP (ORDER BY past.releasing_at - past.granted_at);

-- name: PageOfHolders :one
-- PageOfHolders counts the live leases, and picks a page of the holders in a state: first those that may need a person,
-- then the awaited in their order. A workflow's lease is stale when all of its attempts at work are. A page past the last is the last.
--
-- Most holders are only counted. Those that can reach the page are the unusual ones, and the first in the order of leases_holding.
WITH stalled AS (
    SELECT a.ancestors[cardinality(a.ancestors)] AS id FROM tablelock.leases a WHERE a.state = 'held' AND a.ancestors <> '{}' AND a.is_attempt
    GROUP BY 1 HAVING bool_and(a.life = 'renewal' AND a.heartbeat_at <= now() - a.stale_after)
), counted AS (
    SELECT count(*) AS holders,
        array_agg(l.id) FILTER (WHERE l.state = 'releasing' OR l.waits->0 IS NOT NULL OR l.life = 'renewal' AND l.heartbeat_at <= now() - l.stale_after) AS unusual
    FROM tablelock.leases l WHERE l.state IN ('held', 'releasing') AND NOT l.is_attempt
), candidates AS (
    SELECT unnest(counted.unusual || sqlc.arg(long_held)::text[] || sqlc.arg(awaited)::text[]) AS id FROM counted
    UNION
    (SELECT l.id FROM tablelock.leases l WHERE l.state IN ('held', 'releasing') AND NOT l.is_attempt
    ORDER BY left(l.lines[1], 500) COLLATE "C", l.number LIMIT greatest(sqlc.arg(page)::int, 1)::bigint * sqlc.arg(size)::int)
    UNION
    SELECT stalled.id FROM stalled
), holders AS (
    SELECT l.id, l.number, left(l.lines[1], 500) AS queue, l.state = 'releasing' AS releasing, l.id IN (SELECT unnest(sqlc.arg(long_held)::text[])) AS long_held,
        l.state = 'held' AND CASE l.life WHEN 'renewal' THEN l.heartbeat_at <= now() - l.stale_after ELSE l.id IN (SELECT stalled.id FROM stalled) END AS stale,
        l.waits->0 IS NOT NULL AS explained,
        l.id IN (SELECT unnest(sqlc.arg(awaited)::text[])) AS awaited
    -- OFFSET keeps this a lookup by key.
    FROM candidates c, LATERAL (SELECT * FROM tablelock.leases s WHERE s.id = c.id OFFSET 0) l WHERE l.state IN ('held', 'releasing') AND NOT l.is_attempt
), matching AS (
    SELECT * FROM holders h WHERE CASE sqlc.arg(state)::text WHEN '' THEN true WHEN 'stale' THEN h.stale WHEN 'releasing' THEN h.releasing WHEN 'long-held' THEN h.long_held END
), total AS (
    SELECT counted.holders, CASE sqlc.arg(state)::text WHEN '' THEN counted.holders ELSE (SELECT count(*) FROM matching) END AS matching FROM counted
)
SELECT (SELECT total.holders FROM total)::int AS holders, count(*) FILTER (WHERE holders.stale)::int AS stale, count(*) FILTER (WHERE holders.releasing)::int AS releasing,
    (SELECT total.matching FROM total)::int AS matching,
    ARRAY(SELECT m.id FROM matching m ORDER BY NOT m.stale, NOT (m.long_held OR m.explained),
            CASE WHEN m.awaited AND NOT (m.stale OR m.long_held OR m.explained) THEN array_position(sqlc.arg(awaited)::text[], m.id) END, m.queue COLLATE "C", m.number
        OFFSET greatest(0, least(sqlc.arg(page)::int - 1, ((SELECT total.matching FROM total) - 1) / sqlc.arg(size)::int)) * sqlc.arg(size)::int LIMIT sqlc.arg(size)::int)::text[] AS page,
    ARRAY(SELECT g.id FROM tablelock.leases g WHERE g.state = 'granted' AND NOT g.is_attempt)::text[] AS granted,
    ((SELECT coalesce(sum(s.waiters), 0) FROM tablelock.shapes s) + (
        SELECT count(*) FILTER (WHERE o.op ? 'acquire' AND (SELECT w.state = 'waiting' FROM tablelock.leases w WHERE w.id = o.op->'acquire'->>'lease'))
            - count(*) FILTER (WHERE (SELECT e.waiting_rank IS NOT NULL FROM tablelock.entries e WHERE e.line = o.line AND e.lease = o.op->>'release'))
        FROM tablelock.outbox o))::int AS waiting
FROM holders;

-- name: LiveAttempts :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases
WHERE state <> 'ended' AND ancestors <> '{}' AND is_attempt AND ancestors[cardinality(ancestors)] = ANY(@parents::text[]);
