-- name: LockLoadStarts :exec
SELECT pg_advisory_xact_lock(hashtext('tablelock.load_runs'));

-- name: IsSameLoadRun :many
-- IsSameLoadRun has no row if the id is free, and otherwise says whether this person started this load under it.
SELECT (r.load = $2 AND r.person = $3)::bool AS same FROM tablelock.load_runs r WHERE r.id = $1
UNION ALL SELECT false FROM tablelock.changes c WHERE c.id = $1;

-- name: LiveSync :many
SELECT r.load FROM tablelock.load_runs r WHERE NOT r.settled AND r.status IN ('pending', 'running')
    AND (r.table_name = sqlc.arg(table_name)::text AND r.lock->>'kind' = 'lake-sync' OR @any_load::bool AND r.workflow = sqlc.arg(workflow)::text AND r.workflow <> '')
UNION ALL
SELECT l.job FROM tablelock.leases l WHERE l.state <> 'ended' AND l.state <> 'releasing'
    AND NOT EXISTS (SELECT FROM tablelock.load_runs r WHERE r.id = l.job_id)
    AND (l.resources @> jsonb_build_array(jsonb_build_object('table', sqlc.arg(table_name)::text, 'kind', 'lake-sync'))
        OR sqlc.arg(workflow)::text <> '' AND sqlc.arg(workflow)::text IN (l.job, l.run->>'workflow_type'))
LIMIT 1;

-- name: InsertLoadRun :exec
INSERT INTO tablelock.load_runs (id, load, person, table_name, workflow, lock, runs, status, created_at) VALUES ($1, $2, $3, $4, $5, $6, $7, 'pending', clock_timestamp());

-- name: LockLoadRun :one
SELECT * FROM tablelock.load_runs WHERE id = $1 FOR UPDATE;

-- name: SaveLoadRun :exec
UPDATE tablelock.load_runs SET status = $2, lease = $3, child_run = $4, stopped_by = $5, error = $6,
    started_at = coalesce(started_at, CASE WHEN $2 = 'running' THEN clock_timestamp() END),
    ended_at = CASE WHEN $2 NOT IN ('pending', 'running') THEN clock_timestamp() END
WHERE id = $1;

-- name: SetChildRun :exec
UPDATE tablelock.load_runs SET child_run = $2 WHERE id = $1;

-- name: SetRuns :exec
UPDATE tablelock.load_runs SET runs = $2 WHERE id = $1;

-- name: MarkLoadRunCleanedUp :exec
UPDATE tablelock.load_runs SET settled = true WHERE id = $1;

-- name: OpenLoadRuns :many
SELECT id FROM tablelock.load_runs WHERE NOT settled AND created_at < now() - interval '1 second' ORDER BY created_at;

-- name: LoadRun :one
-- LoadRun also finds a run by that of the user's own workflow, which is how the Locks view knows its steps.
SELECT sqlc.embed(load_runs), clock_timestamp()::timestamptz AS now FROM tablelock.load_runs load_runs WHERE id = $1 OR child_run = $1 AND child_run <> '';

-- name: Jobs :many
-- Jobs returns the newest jobs before a cursor, from the log's three sources. A job
-- that tablelock did not start is found by its first lease, and has no kind here.
(SELECT c.id, 'change'::text AS kind, coalesce(c.queued_at, c.submitted_at)::timestamptz AS created_at FROM tablelock.changes c
    WHERE (c.queued_at IS NOT NULL OR c.started_at IS NOT NULL OR c.status = 'failed') AND coalesce(c.queued_at, c.submitted_at) <= @before::timestamptz
        AND (coalesce(c.queued_at, c.submitted_at), c.id) < (@before::timestamptz, @before_id::text) AND @of_load::text = '' AND @of_person::text IN ('', c.person)
        AND (@of_table::text = '' OR @of_table::text = ANY(c.tables)) AND (@statuses::text[] IS NULL OR c.status = ANY(@statuses::text[]))
    ORDER BY 3 DESC, 1 DESC LIMIT @most::int)
UNION ALL
(SELECT r.id, 'load', r.created_at FROM tablelock.load_runs r
    WHERE r.created_at <= @before::timestamptz AND (r.created_at, r.id) < (@before::timestamptz, @before_id::text) AND @of_load::text IN ('', r.load) AND @of_person::text IN ('', r.person)
        AND @of_table::text IN ('', r.table_name) AND (@statuses::text[] IS NULL OR r.status = ANY(@statuses::text[]))
    ORDER BY 3 DESC, 1 DESC LIMIT @most::int)
UNION ALL
(SELECT l.job_id, '', l.asked_at FROM tablelock.leases l
    WHERE l.job_id <> '' AND NOT l.is_attempt
        AND l.asked_at <= @before::timestamptz AND (l.asked_at, l.job_id) < (@before::timestamptz, @before_id::text) AND @of_load::text = '' AND @of_person::text IN ('', l.person)
        AND (@of_table::text = '' OR 'table/' || @of_table::text = ANY(l.lines))
        AND NOT EXISTS (SELECT FROM tablelock.leases e WHERE e.job_id = l.job_id AND e.job_id <> '' AND e.number < l.number AND NOT e.is_attempt
            AND (@of_table::text = '' OR 'table/' || @of_table::text = ANY(e.lines)))
        AND NOT EXISTS (SELECT FROM tablelock.changes c WHERE c.id = l.job_id AND c.queued_at IS NOT NULL)
        AND NOT EXISTS (SELECT FROM tablelock.load_runs r WHERE r.id = l.job_id)
        AND NOT EXISTS (SELECT FROM tablelock.load_runs r WHERE r.child_run = l.job_id AND r.child_run <> '')
    ORDER BY 3 DESC, 1 DESC LIMIT @most::int)
ORDER BY 3 DESC, 1 DESC LIMIT @most::int;
