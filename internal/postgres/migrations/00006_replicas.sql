-- +goose Up

-- What the holder, or a lease nested in it, has sent to ClickHouse. Each is set before the statement goes out.
ALTER TABLE tablelock.leases
    ADD COLUMN deleted   boolean NOT NULL DEFAULT false,
    ADD COLUMN optimized boolean NOT NULL DEFAULT false;

-- Set while a running change waits for a server to continue it: the mutations that it was waiting for.
ALTER TABLE tablelock.changes ADD COLUMN handed_over jsonb;

-- When a replica last came back from being declared gone, until it has caught up.
ALTER TABLE tablelock.replicas ADD COLUMN returned_at timestamptz;

-- A worker from before this migration would pass its own lock on without waiting for a
-- lagging replica. While a server that does wait watches a cluster, such a worker is
-- told that PostgreSQL is busy, and so leaves the release to that server.
-- +goose StatementBegin
CREATE FUNCTION tablelock.leave_release_to_server() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM tablelock.settings WHERE value @> '{"awaits_replicas": true}') THEN
        RAISE 'on a cluster, this version of tablelock leaves releases to the server' USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
    RETURN NEW;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER leave_release_to_server BEFORE UPDATE ON tablelock.leases FOR EACH ROW
    WHEN (OLD.state = 'releasing' AND (NEW.state = 'ended' OR NEW.owed IS DISTINCT FROM OLD.owed)
        AND current_setting('tablelock.awaits_replicas', true) IS DISTINCT FROM 'on')
    EXECUTE FUNCTION tablelock.leave_release_to_server();
