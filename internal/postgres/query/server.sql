-- name: Notify :exec
SELECT pg_notify(@channel::text, @payload::text);

-- name: LockName :exec
-- LockName makes the transactions that lock one name run one at a time.
SELECT pg_advisory_xact_lock(hashtextextended('tablelock.' || @name::text, 0));

-- name: TryLockName :one
SELECT pg_try_advisory_xact_lock(hashtextextended('tablelock.' || @name::text, 0))::bool;

-- name: Settings :one
SELECT value FROM tablelock.settings;

-- name: ShareSettings :exec
WITH changed AS (
    INSERT INTO tablelock.settings (value) VALUES ($1)
    ON CONFLICT (only_row) DO UPDATE SET value = excluded.value WHERE settings.value <> excluded.value RETURNING 1
)
SELECT pg_notify('tablelock_settings', '') FROM changed;

-- name: Replicas :one
SELECT (SELECT coalesce(jsonb_object_agg(node, name), '{}') FROM tablelock.replicas)::jsonb AS names,
    ARRAY(SELECT name FROM tablelock.gone ORDER BY name)::text[] AS gone,
    (SELECT coalesce(max(returned_at), '0001-01-01Z') FROM tablelock.replicas)::timestamptz AS returned_at;

-- name: NameReplica :exec
INSERT INTO tablelock.replicas (node, name) VALUES ($1, $2) ON CONFLICT (node) DO UPDATE SET name = excluded.name WHERE replicas.name <> excluded.name;

-- name: DeclareGone :exec
INSERT INTO tablelock.gone (name) VALUES ($1) ON CONFLICT DO NOTHING;

-- name: MarkReturned :exec
-- MarkReturned forgets that the replicas were gone, and notes that the cluster has to catch up.
WITH back AS (DELETE FROM tablelock.gone WHERE gone.name = ANY(@names::text[]) RETURNING 1)
UPDATE tablelock.replicas SET returned_at = clock_timestamp() WHERE EXISTS (SELECT FROM back);

-- name: MarkCaughtUp :exec
UPDATE tablelock.replicas SET returned_at = NULL WHERE returned_at <= @returned_by::timestamptz;

-- name: AddStoppedMerges :exec
INSERT INTO tablelock.stopped_merges (lease, table_name, replica, node) VALUES ($1, $2, $3, $4);

-- name: RemoveStoppedMerges :exec
DELETE FROM tablelock.stopped_merges WHERE lease = $1 AND table_name = $2 AND replica = $3 AND node = $4;

-- name: StoppedMerges :many
SELECT * FROM tablelock.stopped_merges;

-- name: InsertAudit :one
INSERT INTO tablelock.audit (person, channel, action, target, reason, outcome, detail) VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING id, at;

-- name: SetAuditOutcome :exec
UPDATE tablelock.audit SET outcome = $2 WHERE id = $1;

-- name: ListAudit :many
-- ListAudit works out on reading whether an abort or release is still releasing: the
-- process that ends a lease may be a worker, which has no right to change a record.
SELECT id, at, person, channel, action, target, reason, outcome, detail FROM (
    SELECT a.id, a.at, a.person, a.channel, a.action, a.target, a.reason, a.detail,
        CASE WHEN a.outcome = 'still_releasing' AND NOT EXISTS (
            SELECT FROM tablelock.leases l WHERE l.state = 'releasing' AND l.ended_by = a.person AND (l.id = a.target OR a.target = ANY(l.ancestors)))
        THEN 'released' ELSE a.outcome END::text AS outcome
    FROM tablelock.audit a) records
WHERE sqlc.arg(person)::text IN ('', person) AND sqlc.arg(action)::text IN ('', action) AND sqlc.arg(outcome)::text IN ('', outcome)
    AND NOT EXISTS (SELECT FROM unnest(@words::text[]) word WHERE strpos(lower(translate(concat_ws(' ', target, reason, detail), '`"', '')), lower(word)) = 0)
    AND (@before::bigint = 0 OR id < @before::bigint)
ORDER BY id DESC LIMIT nullif(@most::int, 0);

-- name: AuditChoices :one
SELECT coalesce(array_agg(DISTINCT action), '{}')::text[] AS actions, coalesce(array_agg(DISTINCT outcome), '{}')::text[] AS outcomes
FROM (SELECT DISTINCT action, outcome FROM tablelock.audit) pairs;

-- name: InsertEvent :exec
-- A sequence would lose events: one transaction takes 1, another takes 2 and commits,
-- a reader moves past 2, and only then does 1 appear. The person's counter row stays
-- locked until the commit, so numbers appear in order.
WITH counter AS (
    INSERT INTO tablelock.event_counters AS c (person, last) VALUES ($1, 1) ON CONFLICT (person) DO UPDATE SET last = c.last + 1 RETURNING last
)
INSERT INTO tablelock.events (person, id, kind, subject, label, tables, status, job, error) VALUES ($1, (SELECT last FROM counter), $2, $3, $4, $5, $6, $7, $8);

-- name: LatestEvent :one
SELECT coalesce(max(last), 0)::bigint FROM tablelock.event_counters WHERE person = $1;

-- name: EventsAfter :many
SELECT id, kind, at, subject, label, tables, status, job, error FROM tablelock.events WHERE person = @person AND id > @after ORDER BY id LIMIT @most::int;

-- name: PruneJobs :exec
-- PruneJobs deletes the changes, runs of loads and events that ended before that time.
WITH old_changes AS (DELETE FROM tablelock.changes c WHERE c.settled AND c.ended_at < @before::timestamptz),
    old_runs AS (DELETE FROM tablelock.load_runs r WHERE r.settled AND r.ended_at < @before::timestamptz)
DELETE FROM tablelock.events WHERE at < @before::timestamptz;
