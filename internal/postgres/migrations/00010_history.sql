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
