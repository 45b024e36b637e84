-- name: SaveProxySession :exec
WITH saved AS (
    INSERT INTO tablelock.proxy_sessions (key, lease, reads) VALUES ($1, $2, $3)
    ON CONFLICT (key) DO UPDATE SET lease = excluded.lease, reads = excluded.reads, cause = '', locked_at = now() RETURNING key, reads
)
SELECT pg_notify('tablelock_proxy_sessions', key || CASE WHEN cardinality(reads) > 0 THEN ':reads' ELSE ':writes' END) FROM saved;

-- name: SetProxySessionCause :exec
UPDATE tablelock.proxy_sessions SET cause = $3 WHERE key = $1 AND lease = $2;

-- name: DeleteProxySession :exec
WITH deleted AS (DELETE FROM tablelock.proxy_sessions s WHERE s.key = $1 RETURNING s.key)
SELECT pg_notify('tablelock_proxy_sessions', key || ':deleted') FROM deleted;

-- name: PruneProxySessions :exec
-- PruneProxySessions deletes the sessions whose locks ended longer ago than that.
WITH deleted AS (
    DELETE FROM tablelock.proxy_sessions s WHERE s.locked_at < now() - @kept_for::interval
        AND NOT EXISTS (SELECT FROM tablelock.leases l WHERE l.id = s.lease AND (l.ended_at IS NULL OR l.ended_at > now() - @kept_for::interval))
    RETURNING s.key
)
SELECT pg_notify('tablelock_proxy_sessions', key || ':deleted') FROM deleted;

-- name: ProxySession :one
SELECT lease, reads, cause FROM tablelock.proxy_sessions WHERE key = $1;

-- name: ProxySessionKeys :many
SELECT key, (cardinality(reads) > 0)::bool AS has_reads FROM tablelock.proxy_sessions;

-- name: SetLeaseLabel :exec
UPDATE tablelock.leases SET label = $2 WHERE id = $1 AND state = 'held';
