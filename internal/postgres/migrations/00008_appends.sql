-- +goose Up

ALTER TABLE tablelock.leases
    -- It has a lock of the kind append.
    ADD COLUMN appends boolean NOT NULL DEFAULT false,
    -- When it last kept new appends from its tables, while it waited for the earlier ones.
    ADD COLUMN gate jsonb,
    -- Its holder has said that it will send nothing more, and that only mutations remain.
    ADD COLUMN only_mutating boolean NOT NULL DEFAULT false;

CREATE INDEX leases_appending ON tablelock.leases (number) WHERE appends AND state <> 'ended';

-- A worker from before this migration knows nothing of appends. Its start is skipped while
-- any is under way on a table that it needs whole, and a server closes the gate for it.
-- +goose StatementBegin
CREATE FUNCTION tablelock.wait_for_appends() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtextextended('tablelock.gates', 0));
    IF EXISTS (
        SELECT FROM tablelock.leases a, jsonb_array_elements(a.resources) theirs, jsonb_array_elements(NEW.resources) own
        WHERE a.appends AND a.state <> 'ended' AND a.state IN ('held', 'releasing') AND a.id <> ALL(NEW.ancestors)
            AND theirs ? 'append' AND own->'table' = theirs->'table' AND own->>'mode' = 'X' AND NOT own ? 'source'
    ) THEN
        RETURN NULL;
    END IF;
    RETURN NEW;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER wait_for_appends BEFORE UPDATE ON tablelock.leases FOR EACH ROW
    WHEN (OLD.state = 'granted' AND NEW.state = 'held' AND NOT NEW.is_attempt AND current_setting('tablelock.checks_gates', true) IS DISTINCT FROM 'on')
    EXECUTE FUNCTION tablelock.wait_for_appends();

-- The highest token of any queue whose row was deleted. A new queue's tokens start above it.
CREATE TABLE tablelock.retired (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    token    bigint NOT NULL
);
