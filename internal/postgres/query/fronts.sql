-- name: FrontsOfQueues :many
-- FrontsOfQueues returns the queues' holders, and the first waiters of each shape. It skips from shape to shape in the index.
WITH RECURSIVE shapes AS (
    SELECT q.hash AS line, (SELECT e.shape FROM tablelock.entries e WHERE e.line = q.hash AND e.waiting_rank IS NOT NULL ORDER BY e.shape LIMIT 1) AS shape
    FROM tablelock.lines q WHERE q.hash = ANY(@hashes::uuid[])
    UNION ALL
    SELECT s.line, (SELECT e.shape FROM tablelock.entries e WHERE e.line = s.line AND e.waiting_rank IS NOT NULL AND e.shape > s.shape ORDER BY e.shape LIMIT 1)
    FROM shapes s WHERE s.shape IS NOT NULL
)
SELECT h.line, h.lease FROM tablelock.entries h WHERE h.line = ANY(@hashes::uuid[]) AND h.waiting_rank IS NULL
UNION ALL
SELECT s.line, unnest(ARRAY(
    SELECT e.lease FROM tablelock.entries e WHERE e.line = s.line AND e.shape = s.shape AND e.waiting_rank IS NOT NULL ORDER BY e.waiting_rank LIMIT @per_shape::int))
FROM shapes s WHERE s.shape IS NOT NULL;

-- name: QueuesReached :many
SELECT id, lines[reached]::text AS queue FROM tablelock.leases WHERE id = ANY(sqlc.arg(ids)::text[]) AND state = 'waiting';

-- name: WaitingRanks :many
SELECT line, array_agg(waiting_rank)::bigint[] AS ranks FROM tablelock.entries WHERE line = ANY(@hashes::uuid[]) AND waiting_rank IS NOT NULL GROUP BY line, shape;

-- name: BusyQueues :many
-- BusyQueues returns those that have waiters, or will once their outbox is applied. unheld means that a waiter there may have no holder to wait for.
WITH RECURSIVE busy AS (
    (SELECT e.line FROM tablelock.entries e WHERE e.waiting_rank IS NOT NULL ORDER BY e.line LIMIT 1)
    UNION ALL
    SELECT (SELECT e.line FROM tablelock.entries e WHERE e.waiting_rank IS NOT NULL AND e.line > b.line ORDER BY e.line LIMIT 1) FROM busy b WHERE b.line IS NOT NULL
)
SELECT q.key, coalesce((
    SELECT bool_or((SELECT l.state NOT IN ('held', 'releasing') FROM tablelock.leases l WHERE l.id = h.lease))
    FROM tablelock.entries h WHERE h.line = q.hash AND h.waiting_rank IS NULL), true)::bool AS unheld
FROM tablelock.lines q WHERE q.hash = ANY(ARRAY(SELECT busy.line FROM busy))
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
-- then those on a busy queue. A workflow's lease is stale when all of its attempts at work are. A page past the last is the last.
WITH stalled AS (
    SELECT a.ancestors[cardinality(a.ancestors)] AS id FROM tablelock.leases a WHERE a.state = 'held' AND a.ancestors <> '{}' AND a.is_attempt
    GROUP BY 1 HAVING bool_and(a.life = 'renewal' AND a.heartbeat_at <= now() - a.stale_after)
), holders AS (
    SELECT l.id, l.number, l.lines[1] AS queue, l.state = 'releasing' AS releasing, l.id IN (SELECT unnest(sqlc.arg(long_held)::text[])) AS long_held,
        l.state = 'held' AND CASE l.life WHEN 'renewal' THEN l.heartbeat_at <= now() - l.stale_after ELSE l.id IN (SELECT stalled.id FROM stalled) END AS stale,
        l.waits->0 IS NOT NULL AS explained,
        l.id IN (SELECT e.lease FROM tablelock.entries e WHERE e.line = ANY(sqlc.arg(busy)::uuid[]) AND e.waiting_rank IS NULL) AS awaited
    FROM tablelock.leases l WHERE l.state IN ('held', 'releasing') AND NOT l.is_attempt
), matching AS (
    SELECT * FROM holders h WHERE CASE sqlc.arg(state)::text WHEN '' THEN true WHEN 'stale' THEN h.stale WHEN 'releasing' THEN h.releasing WHEN 'long-held' THEN h.long_held END
)
SELECT count(*)::int AS holders, count(*) FILTER (WHERE holders.stale)::int AS stale, count(*) FILTER (WHERE holders.releasing)::int AS releasing,
    (SELECT count(*) FROM matching)::int AS matching,
    ARRAY(SELECT m.id FROM matching m ORDER BY NOT m.stale, NOT (m.long_held OR m.explained), NOT m.awaited, m.queue COLLATE "C", m.number
        OFFSET greatest(0, least(sqlc.arg(page)::int - 1, ((SELECT count(*) FROM matching) - 1) / sqlc.arg(size)::int)) * sqlc.arg(size)::int LIMIT sqlc.arg(size)::int)::text[] AS page,
    ARRAY(SELECT g.id FROM tablelock.leases g WHERE g.state = 'granted' AND NOT g.is_attempt)::text[] AS granted,
    (SELECT count(*) FROM tablelock.leases w WHERE w.state = 'waiting')::int AS waiting
FROM holders;

-- name: LeasesWithAttempts :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases
WHERE id = ANY(sqlc.arg(ids)::text[] || ARRAY(
    SELECT a.id FROM tablelock.leases a WHERE a.state <> 'ended' AND a.ancestors <> '{}' AND a.is_attempt AND a.ancestors[cardinality(a.ancestors)] = ANY(sqlc.arg(ids)::text[])))
ORDER BY number;
