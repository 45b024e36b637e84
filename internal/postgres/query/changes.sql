-- name: InsertChange :many
INSERT INTO tablelock.changes (id, fingerprint, kind, class, label, person, maintenance, tables, reads, needs, request, workflow, statements, work, wants_queue, attempt, deadline, online, status)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, 'waiting') ON CONFLICT (id) DO NOTHING RETURNING id;

-- name: LockChange :exec
SELECT FROM tablelock.changes WHERE id = $1 FOR UPDATE;

-- name: ChangeByID :one
SELECT id, number, fingerprint, kind, class, label, person, maintenance, tables, reads, needs, request, workflow, status, wants_queue, lease, attempt,
    applied, rows_written, reason, error, settled, (handed_over IS NOT NULL)::bool AS handed_over, online,
    submitted_at, deadline, offer_expires_at, queued_at, started_at, ended_at, clock_timestamp()::timestamptz AS now
FROM tablelock.changes WHERE id = $1;

-- name: ChangeStatements :one
SELECT statements FROM tablelock.changes WHERE id = $1;

-- name: ChangeWork :one
SELECT work FROM tablelock.changes WHERE id = $1 AND work IS NOT NULL;

-- name: ListChanges :many
SELECT id, number, fingerprint, kind, class, label, person, maintenance, tables, reads, needs, request, workflow, status, wants_queue, lease, attempt,
    applied, rows_written, reason, error, settled, (handed_over IS NOT NULL)::bool AS handed_over, online,
    submitted_at, deadline, offer_expires_at, queued_at, started_at, ended_at, clock_timestamp()::timestamptz AS now
FROM tablelock.changes
WHERE (@everyone::bool OR person = @person) AND (@table_name::text = '' OR @table_name::text = ANY(tables)) AND sqlc.arg(status)::text IN ('', status)
    AND (@before::bigint = 0 OR number < @before::bigint)
ORDER BY number DESC LIMIT @most::int;

-- name: SaveChange :exec
-- SaveChange erases the work of a change that has ended, since SQL can hold a password.
UPDATE tablelock.changes SET status = $2, lease = $3, attempt = $4, applied = $5, rows_written = $6, reason = $7, error = $8,
    deadline = $9, offer_expires_at = $10, queued_at = $11, started_at = $12, ended_at = $13, online = $14, work = CASE WHEN $13::timestamptz IS NULL THEN work END
WHERE id = $1;

-- name: CountApplied :exec
UPDATE tablelock.changes SET applied = $2 WHERE id = $1 AND status = 'running';

-- name: HandOverChange :exec
UPDATE tablelock.changes SET applied = $2, rows_written = $3, handed_over = $4 WHERE id = $1 AND status = 'running';

-- name: ClaimChange :many
-- ClaimChange gives a change that was handed over to one server.
WITH claimed AS (SELECT c.id, c.handed_over FROM tablelock.changes c WHERE c.id = $1 AND c.status = 'running' AND c.handed_over IS NOT NULL FOR UPDATE)
UPDATE tablelock.changes SET handed_over = NULL FROM claimed WHERE changes.id = claimed.id
RETURNING changes.work, changes.applied, changes.rows_written, claimed.handed_over::jsonb AS mutations;

-- name: AttemptsOfChange :many
-- AttemptsOfChange returns the leases through which a change may still send statements.
SELECT id FROM tablelock.leases WHERE state <> 'ended' AND ancestors <> '{}' AND is_attempt AND @lease::text = ANY(ancestors);

-- name: MarkChangeCleanedUp :exec
UPDATE tablelock.changes SET settled = true WHERE id = $1;

-- name: DeleteWaitingChange :many
DELETE FROM tablelock.changes WHERE id = $1 AND status = 'waiting' RETURNING id;

-- name: OpenChanges :many
-- OpenChanges returns those that need a workflow, and whether that should have acted by now.
SELECT id, (ended_at IS NOT NULL OR status = 'queued' AND lease = '')::bool AS overdue FROM tablelock.changes
WHERE NOT settled AND greatest(submitted_at, queued_at, ended_at) < now() - interval '1 second';

-- name: SetLoadSource :exec
INSERT INTO tablelock.load_sources (load, configured, source) VALUES ($1, $2, $3) ON CONFLICT (load) DO UPDATE SET configured = $2, source = $3;

-- name: LoadSources :many
SELECT * FROM tablelock.load_sources;
