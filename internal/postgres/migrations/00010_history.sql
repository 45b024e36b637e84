-- +goose Up

-- Finds the leases that were live at some time in a period. A clock that was set back must not make the range invalid.
CREATE INDEX leases_by_period ON tablelock.leases USING gist (tstzrange(asked_at, greatest(asked_at, ended_at), '[]'))
    WHERE state = 'ended' AND NOT is_attempt;

-- The changes that the job log lists.
CREATE INDEX changes_as_jobs ON tablelock.changes (coalesce(queued_at, submitted_at))
    WHERE queued_at IS NOT NULL OR started_at IS NOT NULL OR status = 'failed';

-- Waiters of one shape conflict alike, so the first of each explains everyone's wait.
ALTER TABLE tablelock.entries
    ADD COLUMN shape uuid GENERATED ALWAYS AS (md5((entry->'parts')::text || coalesce((entry->'ancestors')::text, ''))::uuid) STORED,
    -- Null for a holder.
    ADD COLUMN waiting_rank bigint GENERATED ALWAYS AS (CASE WHEN entry->'token' IS NULL THEN (entry->>'rank')::bigint END) STORED;

CREATE INDEX entries_by_shape ON tablelock.entries (line, shape, waiting_rank) WHERE waiting_rank IS NOT NULL;
CREATE INDEX entries_holding ON tablelock.entries (line) WHERE waiting_rank IS NULL;

-- Counts each queue's waiters by shape, so that nobody has to go through them. Whoever writes entries holds the queue's row.
CREATE TABLE tablelock.shapes (
    line    uuid NOT NULL,
    shape   uuid NOT NULL,
    waiters integer NOT NULL,
    PRIMARY KEY (line, shape)
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

INSERT INTO tablelock.shapes SELECT line, shape, count(*) FROM tablelock.entries WHERE waiting_rank IS NOT NULL GROUP BY line, shape;

-- A trigger, because a server of the release before may still be publishing.
-- +goose StatementBegin
CREATE FUNCTION tablelock.count_waiters() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.waiting_rank IS NOT NULL THEN
        INSERT INTO tablelock.shapes AS s VALUES (NEW.line, NEW.shape, 1) ON CONFLICT (line, shape) DO UPDATE SET waiters = s.waiters + 1;
    END IF;
    IF OLD.waiting_rank IS NOT NULL THEN
        UPDATE tablelock.shapes SET waiters = waiters - 1 WHERE line = OLD.line AND shape = OLD.shape AND waiters > 1;
        IF NOT FOUND THEN
            DELETE FROM tablelock.shapes WHERE line = OLD.line AND shape = OLD.shape;
        END IF;
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER waiter_joins AFTER INSERT ON tablelock.entries FOR EACH ROW WHEN (NEW.waiting_rank IS NOT NULL) EXECUTE FUNCTION tablelock.count_waiters();
CREATE TRIGGER waiter_leaves AFTER DELETE ON tablelock.entries FOR EACH ROW WHEN (OLD.waiting_rank IS NOT NULL) EXECUTE FUNCTION tablelock.count_waiters();
CREATE TRIGGER waiter_changes AFTER UPDATE ON tablelock.entries FOR EACH ROW
    WHEN ((OLD.waiting_rank IS NULL) <> (NEW.waiting_rank IS NULL) OR OLD.shape <> NEW.shape) EXECUTE FUNCTION tablelock.count_waiters();
