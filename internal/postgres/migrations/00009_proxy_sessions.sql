-- +goose Up

-- The HTTP sessions that ran LOCK TABLE through a proxy and have not unlocked. Such a session
-- outlives the proxy's process, and must not write without its locks when it comes back.
CREATE TABLE tablelock.proxy_sessions (
    -- A hash of the ClickHouse user and the session_id.
    key       text PRIMARY KEY,
    lease     text NOT NULL,
    -- The tables on which it has READ.
    reads     text[] NOT NULL,
    -- Why it lost its locks, where the lease does not show that.
    cause     text NOT NULL DEFAULT '',
    locked_at timestamptz NOT NULL DEFAULT now()
);
