-- name: LockGates :exec
-- LockGates orders the start of an append with every other start at a gate. It also lets its transaction past the trigger wait_for_appends.
SELECT set_config('tablelock.checks_gates', 'on', true),
    CASE WHEN sqlc.arg(appends)::bool THEN pg_advisory_xact_lock(hashtextextended('tablelock.gates', 0))
        ELSE pg_advisory_xact_lock_shared(hashtextextended('tablelock.gates', 0)) END;

-- name: AppendsOn :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases
WHERE appends AND state <> 'ended' AND state <> 'waiting' AND lines && @queues::text[] ORDER BY number;

-- name: GrantedOn :many
-- GrantedOn also returns the attempts of those leases, which have no queues of their own.
WITH granted AS (SELECT g.id FROM tablelock.leases g WHERE g.state IN ('granted', 'held', 'releasing') AND g.lines && @queues::text[])
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases
WHERE state IN ('granted', 'held', 'releasing')
    AND (leases.id IN (SELECT granted.id FROM granted) OR is_attempt AND ancestors[cardinality(ancestors)] IN (SELECT granted.id FROM granted))
ORDER BY number;

-- name: SetGate :exec
UPDATE tablelock.leases SET gate = $2 WHERE id = $1;

-- name: MarkOnlyMutating :exec
UPDATE tablelock.leases SET only_mutating = true WHERE id = ANY(@ids::text[]);

-- name: WakeBlocked :exec
-- WakeBlocked has the leases that have these tables, but could not start, try again.
SELECT pg_notify('tablelock_leases', id || ':granted') FROM tablelock.leases WHERE state = 'granted' AND blocked IS NOT NULL AND lines && @queues::text[];

-- name: StuckBesideAppends :many
-- StuckBesideAppends returns the leases that have had their tables for a while, beside an append, and wait for nothing else.
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases
WHERE leases.state = 'granted' AND NOT leases.appends AND leases.granted_at < now() - interval '250 milliseconds'
    AND (leases.blocked IS NULL OR leases.blocked->>'code' = 'held_by_step') AND (leases.life = 'run' OR leases.heartbeat_at > now() - leases.stale_after)
    AND EXISTS (SELECT FROM tablelock.leases a WHERE a.appends AND a.state <> 'ended' AND a.lines && leases.lines);
