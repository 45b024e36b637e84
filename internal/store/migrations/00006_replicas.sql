-- +goose Up

-- What the holder, or a lease nested in it, has sent to ClickHouse. Each is set before the statement goes out.
ALTER TABLE tablelock.leases
    ADD COLUMN deleted   boolean NOT NULL DEFAULT false,
    ADD COLUMN optimized boolean NOT NULL DEFAULT false;

-- Set while a running change waits for a server to continue it: the mutations that it was waiting for.
ALTER TABLE tablelock.changes ADD COLUMN handed_over jsonb;

-- When a replica last came back from being declared gone, until it has caught up.
ALTER TABLE tablelock.replicas ADD COLUMN returned_at timestamptz;
