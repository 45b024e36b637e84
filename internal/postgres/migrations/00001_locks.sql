-- +goose Up

-- One row per request, from the moment it is made. Ended ones are the history.
CREATE TABLE tablelock.leases (
    id             text PRIMARY KEY,
    number         bigint GENERATED ALWAYS AS IDENTITY,
    state          text NOT NULL CHECK (state IN ('waiting', 'granted', 'held', 'releasing', 'ended')),
    ancestors      text[] NOT NULL,
    -- An attempt works under its parent's locks, and has no lines of its own.
    is_attempt     boolean NOT NULL,
    request        jsonb NOT NULL,
    default_database text NOT NULL,
    resources      jsonb NOT NULL,
    lines          text[] NOT NULL,
    -- How many of the lines it has joined, and the ticket that the last must grant.
    reached        integer NOT NULL DEFAULT 0,
    ticket         integer NOT NULL DEFAULT 0,
    tokens         jsonb NOT NULL DEFAULT '{}',

    class          text NOT NULL,
    job            text NOT NULL,
    job_id         text NOT NULL,
    step           text NOT NULL,
    transformation text NOT NULL,
    label          text NOT NULL,
    person         text NOT NULL,
    maintenance    boolean NOT NULL,
    owner          text NOT NULL,
    process        jsonb NOT NULL,
    run            jsonb,
    is_unique      boolean NOT NULL,
    -- The same for every attempt of one activity.
    step_key       text NOT NULL,
    attempt        integer NOT NULL DEFAULT 1,
    -- The same for every run of one step, for its usual duration.
    habit          text NOT NULL,

    life           text NOT NULL CHECK (life IN ('renewal', 'run')),
    fence          text NOT NULL CHECK (fence IN ('session', 'client')),
    passive        boolean NOT NULL,
    sessions       jsonb NOT NULL DEFAULT '[]',
    acknowledged   boolean NOT NULL DEFAULT false,
    stale_after    interval NOT NULL,
    takeover_after interval NOT NULL,

    asked_at       timestamptz NOT NULL DEFAULT now(),
    heartbeat_at   timestamptz NOT NULL DEFAULT now(),
    -- Null for an ended lease that was never held.
    granted_at     timestamptz,
    releasing_at   timestamptz,
    ended_at       timestamptz,

    blocked        jsonb,
    prior          jsonb,
    owed           jsonb,
    waits          jsonb,

    outcome        text NOT NULL DEFAULT '',
    error          jsonb,
    ended_by       text NOT NULL DEFAULT '',
    end_reason     text NOT NULL DEFAULT '',
    -- It was ended from outside, and Temporal has yet to be told.
    untold         boolean NOT NULL DEFAULT false
) WITH (fillfactor = 80);

CREATE INDEX leases_live ON tablelock.leases (state, number) WHERE state <> 'ended';
CREATE INDEX leases_nested ON tablelock.leases (number) WHERE state <> 'ended' AND ancestors <> '{}';
CREATE INDEX leases_untold ON tablelock.leases (number) WHERE untold;
CREATE INDEX leases_by_job ON tablelock.leases (job_id) WHERE job_id <> '';
CREATE INDEX leases_by_habit ON tablelock.leases (habit, ended_at) WHERE outcome = 'done' AND state = 'ended';
CREATE INDEX leases_by_end ON tablelock.leases (ended_at) WHERE state = 'ended';
CREATE UNIQUE INDEX leases_unique_job ON tablelock.leases (job) WHERE is_unique AND state IN ('waiting', 'granted', 'held');

-- A line's key can be longer than an index entry, so lines are found by its hash.
-- Rows are never deleted: tokens must keep rising.
CREATE TABLE tablelock.lines (
    hash      uuid PRIMARY KEY,
    key       text NOT NULL,
    token     bigint NOT NULL DEFAULT 0,
    -- Operations up to applied are published. Those up to numbered are in flight.
    applied   bigint NOT NULL DEFAULT 0,
    numbered  bigint NOT NULL DEFAULT 0,
    sent_at   timestamptz NOT NULL DEFAULT now(),
    resend_at timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 50);

-- What the lock workflows decided. Only publishing writes here.
CREATE TABLE tablelock.entries (
    line  uuid NOT NULL,
    lease text NOT NULL,
    entry jsonb NOT NULL,
    PRIMARY KEY (line, lease)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

-- Operations on their way to a lock workflow. Publishing deletes them.
CREATE TABLE tablelock.outbox (
    line      uuid NOT NULL,
    id        bigint GENERATED ALWAYS AS IDENTITY,
    key       text NOT NULL,
    seq       bigint,
    op        jsonb NOT NULL,
    queued_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (line, id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

CREATE TABLE tablelock.audit (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at      timestamptz NOT NULL DEFAULT now(),
    person  text NOT NULL,
    channel text NOT NULL,
    action  text NOT NULL,
    target  text NOT NULL,
    reason  text NOT NULL,
    outcome text NOT NULL,
    detail  text NOT NULL
);

CREATE INDEX audit_by_time ON tablelock.audit (at);

-- What the server shares with its workers. At most one row.
CREATE TABLE tablelock.settings (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    value    jsonb NOT NULL
);

CREATE TABLE tablelock.replicas (
    node text PRIMARY KEY,
    name text NOT NULL
);

-- Replicas and nodes that an operator declared gone, until they answer again.
CREATE TABLE tablelock.gone (
    name text PRIMARY KEY
);

-- Written before SYSTEM STOP MERGES and deleted after START, so that a crash in
-- between cannot leave a table without merges.
CREATE TABLE tablelock.stopped_merges (
    lease      text NOT NULL,
    table_name text NOT NULL,
    replica    text NOT NULL,
    node       text NOT NULL
);
