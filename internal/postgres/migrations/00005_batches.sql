-- +goose Up

-- The batch that granted a lease its last line. A batch goes by the outbox id of its last operation.
ALTER TABLE tablelock.leases ADD COLUMN batch bigint NOT NULL DEFAULT 0;

-- Until then the line's workflow fetches its next batch by itself, and needs no signal.
ALTER TABLE tablelock.lines ADD COLUMN expected_until timestamptz;

CREATE INDEX entries_waiting ON tablelock.entries (line, ((entry->>'rank')::bigint)) WHERE entry->'token' IS NULL;
