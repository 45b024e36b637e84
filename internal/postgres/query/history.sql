-- name: History :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases
WHERE (state <> 'ended' AND asked_at <= @until::timestamptz
        OR state = 'ended' AND tstzrange(asked_at, greatest(asked_at, ended_at), '[]') && tstzrange(@since::timestamptz, @until::timestamptz, '[]'))
    AND NOT is_attempt AND (@queue::text = '' OR @queue::text = ANY(lines)) AND (@job::text = '' OR @job::text IN (job, job_id, run->>'workflow_type'))
    AND (@before::bigint = 0 OR number < @before::bigint)
ORDER BY number DESC LIMIT @most::int;

-- name: LongestLeases :many
SELECT sqlc.embed(leases), clock_timestamp()::timestamptz AS now FROM tablelock.leases leases
WHERE (state <> 'ended' AND asked_at <= @until::timestamptz
        OR state = 'ended' AND tstzrange(asked_at, greatest(asked_at, ended_at), '[]') && tstzrange(@since::timestamptz, @until::timestamptz, '[]'))
    AND NOT is_attempt AND (cardinality(@queues::text[]) = 0 OR lines && @queues::text[])
ORDER BY coalesce(ended_at, now()) - asked_at DESC LIMIT @most::int;
