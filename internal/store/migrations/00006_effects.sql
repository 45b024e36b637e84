-- +goose Up

-- What the holder, or a lease nested in it, has sent to ClickHouse. Each is set before the statement goes out.
ALTER TABLE tablelock.leases
    ADD COLUMN deleted   boolean NOT NULL DEFAULT false,
    ADD COLUMN optimized boolean NOT NULL DEFAULT false;

-- A server that was stopped left this running change for another to continue.
ALTER TABLE tablelock.changes ADD COLUMN handed_over boolean NOT NULL DEFAULT false;
