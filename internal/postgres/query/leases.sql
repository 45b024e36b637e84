-- name: InsertLease :many
INSERT INTO tablelock.leases AS leases (
    id, state, ancestors, is_attempt, request, default_database, resources, lines, reached, ticket, tokens,
    class, job, job_id, step, transformation, label, person, maintenance, owner, process, run, is_unique, step_key, habit,
    life, fence, passive, stale_after, takeover_after, appends, granted_at)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31,
    CASE WHEN $4 THEN now() END)
ON CONFLICT (id) DO NOTHING RETURNING sqlc.embed(leases), clock_timestamp()::timestamptz AS now;

-- name: SaveLease :exec
UPDATE tablelock.leases SET state = $2, reached = $3, ticket = $4, acknowledged = $5, granted_at = $6, releasing_at = $7, ended_at = $8,
    blocked = $9, waits = $10, outcome = $11, error = $12, ended_by = $13, end_reason = $14, untold = $15
WHERE id = $1;

-- name: SetResources :exec
UPDATE tablelock.leases SET resources = $2, lines = $3, tokens = '{}' WHERE id = $1;

-- name: MarkHeld :many
UPDATE tablelock.leases leases SET state = 'held', prior = $3, attempt = $4, sessions = $5,
    granted_at = CASE WHEN leases.blocked IS NULL THEN leases.granted_at ELSE clock_timestamp() END, blocked = NULL,
    deleted = leases.ancestors <> '{}' AND EXISTS (SELECT FROM tablelock.leases above WHERE above.id = ANY(leases.ancestors) AND above.deleted)
WHERE leases.id = $1 AND leases.state = 'granted' AND leases.ticket = $2 AND (leases.blocked IS NOT NULL) = sqlc.arg(was_blocked)::bool
    AND (leases.life = 'run' OR leases.heartbeat_at > clock_timestamp() - leases.stale_after)
RETURNING sqlc.embed(leases), clock_timestamp()::timestamptz AS now;

-- name: Renew :many
-- Renew records a heartbeat for each lease that waits or holds, and returns those.
UPDATE tablelock.leases SET heartbeat_at = clock_timestamp() WHERE leases.id IN (
    SELECT l.id FROM tablelock.leases l WHERE l.id = ANY(@ids::text[]) AND l.state IN ('waiting', 'granted', 'held') ORDER BY l.id FOR UPDATE)
RETURNING leases.id;

-- name: AddSessions :many
UPDATE tablelock.leases SET sessions = CASE WHEN sessions @> $2 THEN sessions ELSE sessions || $2 END WHERE id = $1 AND state = 'held' RETURNING id;

-- name: AddEffects :exec
UPDATE tablelock.leases SET deleted = leases.deleted OR @deleted::bool, optimized = leases.optimized OR @optimized::bool
WHERE leases.id IN (SELECT l.id FROM tablelock.leases l WHERE l.id = ANY(@ids::text[]) ORDER BY l.id FOR UPDATE);

-- name: AnyDeleted :one
SELECT EXISTS (SELECT FROM tablelock.leases WHERE id = ANY(@ids::text[]) AND deleted);

-- name: SetRemaining :exec
UPDATE tablelock.leases SET owed = @remaining WHERE id = @id AND owed IS NOT DISTINCT FROM @seen;

-- name: ExplainHold :exec
UPDATE tablelock.leases SET waits = $2 WHERE id = $1 AND state = 'held';

-- name: MarkNotified :exec
UPDATE tablelock.leases SET untold = false WHERE id = $1;

-- name: AwaitsReplicas :exec
-- AwaitsReplicas lets its transaction past the trigger leave_release_to_server.
SELECT set_config('tablelock.awaits_replicas', 'on', true);

-- name: LockLeases :many
-- LockLeases locks in id order, as every transaction must.
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases WHERE id = ANY(@ids::text[]) ORDER BY id FOR UPDATE;

-- name: ShareLease :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases WHERE id = $1 FOR SHARE;

-- name: LockDescendants :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases
WHERE state IN ('waiting', 'granted', 'held') AND ancestors <> '{}' AND sqlc.arg(id)::text = ANY(ancestors)
    AND (NOT @only_attempts::bool OR is_attempt AND ancestors[cardinality(ancestors)] = sqlc.arg(id)::text)
ORDER BY leases.id FOR UPDATE;

-- name: CannotEnd :many
-- CannotEnd returns those leases that have a live descendant outside ids, or have stopped a table's merges.
SELECT lease FROM tablelock.stopped_merges
UNION SELECT unnest(ancestors) FROM tablelock.leases WHERE state <> 'ended' AND ancestors <> '{}' AND ancestors && @ids::text[] AND id <> ALL(@ids::text[]);

-- name: LeasesByID :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases WHERE id = ANY(@ids::text[]);

-- name: LeasesOfJob :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases WHERE job_id = $1 AND job_id <> '' ORDER BY number;

-- name: LiveLeaseOfJobName :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases
WHERE job = $1 AND state IN ('waiting', 'granted', 'held') ORDER BY number LIMIT 1;

-- name: AbortedOrSameStep :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases
WHERE job_id = $1 AND job_id <> '' AND (outcome = 'aborted' OR step_key = $2 AND step_key <> '');

-- name: EarlierAttempts :many
-- A local activity whose workflow task failed runs again under the same attempt number.
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases
WHERE job_id = @job_id AND job_id <> '' AND step_key = @step_key
    AND ((run->>'activity_attempt')::int < sqlc.arg(attempt)::int OR sqlc.arg(is_attempt)::bool AND is_attempt AND number < @number)
ORDER BY number;

-- name: UnfinishedRelatives :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases
WHERE state <> 'ended' AND ancestors <> '{}' AND ancestors[cardinality(ancestors)] = ANY(sqlc.arg(ancestors)::text[]) AND id <> ALL(sqlc.arg(ancestors)::text[])
    AND (releasing_at <= @requested_at::timestamptz
        OR state IN ('held', 'releasing') AND is_attempt AND run->>'run_id' = @run_id::text AND (run->'order'->>'number')::int < @finished::int)
ORDER BY number;

-- name: OverdueLeases :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases
WHERE state IN ('waiting', 'granted', 'held') AND (
    life = 'renewal' AND heartbeat_at < now() - CASE state WHEN 'held' THEN takeover_after ELSE stale_after END
    OR state <> 'held' AND asked_at + (request->>'wait')::bigint / 1000 * interval '1 microsecond' < now() - @grace::interval)
ORDER BY number;

-- name: LeasesByRun :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases WHERE state IN ('waiting', 'granted', 'held') AND life = 'run';

-- name: UnnotifiedLeases :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases WHERE untold ORDER BY number LIMIT 100;

-- name: Holders :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases WHERE state IN ('held', 'releasing');

-- name: LiveLeases :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases
WHERE state <> 'ended' AND (@queue::text = '' OR @queue::text = ANY(lines) OR is_attempt) ORDER BY number;

-- name: AbandonedReleases :many
-- AbandonedReleases returns the Releasing leases that their own process will not see
-- through: those ended from outside, and those that have taken longer than grace.
SELECT id FROM tablelock.leases WHERE state = 'releasing' AND (NOT acknowledged OR releasing_at < now() - @grace::interval);

-- name: Activity :one
-- Activity says whether any lease is live, and when one last ended. It is cheap enough to ask before each periodic query to ClickHouse.
SELECT EXISTS (SELECT FROM tablelock.leases WHERE state <> 'ended') AS live,
    (SELECT coalesce(max(ended_at), 'epoch') FROM tablelock.leases WHERE state = 'ended')::timestamptz AS last_end;

-- name: HasNestedWaiter :one
SELECT EXISTS (SELECT FROM tablelock.leases WHERE (state = 'waiting' OR state = 'granted' AND blocked IS NOT NULL AND NOT is_attempt) AND ancestors <> '{}');

-- name: TableUses :many
SELECT key::text AS queue,
    count(*) FILTER (WHERE state IN ('held', 'releasing'))::int AS holders,
    count(*) FILTER (WHERE state = 'releasing')::int AS releasing,
    count(*) FILTER (WHERE state = 'held' AND life = 'renewal' AND heartbeat_at <= now() - stale_after)::int AS stale,
    count(*) FILTER (WHERE state IN ('waiting', 'granted'))::int AS waiters
FROM tablelock.leases, unnest(lines) AS key WHERE state <> 'ended' AND NOT is_attempt AND @only_queue::text IN ('', key) GROUP BY key;

-- name: FirstRequests :many
SELECT key::text AS queue, min(asked_at)::timestamptz AS at FROM tablelock.leases, unnest(lines) AS key GROUP BY key;

-- name: LiveProcesses :many
SELECT DISTINCT (process->>'name')::text AS name, (process->>'version')::text AS version FROM tablelock.leases
WHERE state <> 'ended' AND process->>'version' <> '' ORDER BY 1, 2;

-- name: RecentLeaseTimes :many
-- An attempt has no locks of its own, but it is what is taken over when a step inside workflows.Hold dies.
SELECT id, is_attempt, outcome, now()::timestamptz AS now, asked_at, granted_at, releasing_at, ended_at FROM tablelock.leases
WHERE (state IN ('held', 'releasing') OR state = 'ended' AND ended_at > now() - @period::interval) AND (NOT is_attempt OR outcome = 'taken_over');

-- name: ForgetLease :many
-- ForgetLease deletes a lease once its queues have let go of it.
DELETE FROM tablelock.leases WHERE id = $1 AND NOT EXISTS (SELECT FROM tablelock.entries WHERE lease = $1) RETURNING id;

-- name: PruneLeases :one
-- PruneLeases deletes old leases and audit records, a few thousand at a time, and reports whether more may be left.
WITH old AS (
    DELETE FROM tablelock.leases WHERE leases.id IN (
        SELECT l.id FROM tablelock.leases l WHERE l.state = 'ended' AND l.ended_at < now() - @history::interval LIMIT 5000) RETURNING 1
), records AS (
    DELETE FROM tablelock.audit WHERE audit.id IN (SELECT a.id FROM tablelock.audit a WHERE a.at < now() - sqlc.arg(audit)::interval LIMIT 5000) RETURNING 1
)
SELECT (5000 IN ((SELECT count(*) FROM old), (SELECT count(*) FROM records)))::bool AS more;
