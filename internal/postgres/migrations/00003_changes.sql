-- +goose Up
CREATE TABLE tablelock.changes (
    id               text PRIMARY KEY,
    number           bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    -- Tells a repeated submission from another one with the same id.
    fingerprint      text NOT NULL,
    kind             text NOT NULL,
    class            text NOT NULL,
    label            text NOT NULL,
    person           text NOT NULL,
    maintenance      boolean NOT NULL,
    tables           text[] NOT NULL,
    reads            text[] NOT NULL,
    needs            text[] NOT NULL,
    request          jsonb NOT NULL,
    workflow         text NOT NULL,
    -- As people see them, with passwords hidden.
    statements       jsonb NOT NULL,
    -- What to run. It may hold passwords, and is erased when the change ends.
    work             jsonb,

    status           text NOT NULL CHECK (status IN
        ('waiting', 'offered', 'queued', 'running', 'applied', 'failed', 'cancelled', 'busy', 'declined', 'expired')),
    wants_queue      boolean NOT NULL,
    -- The lease that keeps a queued change's place, and the one that may send it.
    lease            text NOT NULL DEFAULT '',
    attempt          text NOT NULL DEFAULT '',
    applied          integer NOT NULL DEFAULT 0,
    rows_written     bigint NOT NULL DEFAULT 0,
    reason           jsonb,
    error            jsonb,
    -- It has ended, and its workflow has nothing left to do.
    settled          boolean NOT NULL DEFAULT false,

    submitted_at     timestamptz NOT NULL DEFAULT now(),
    deadline         timestamptz,
    offer_expires_at timestamptz,
    queued_at        timestamptz,
    started_at       timestamptz,
    ended_at         timestamptz
);

CREATE INDEX changes_unsettled ON tablelock.changes (number) WHERE NOT settled;
CREATE INDEX changes_by_person ON tablelock.changes (person, number);
CREATE INDEX changes_queued ON tablelock.changes (queued_at) WHERE queued_at IS NOT NULL;
CREATE INDEX changes_failed ON tablelock.changes (ended_at) WHERE status = 'failed';

-- Runs of loads that were started by hand.
CREATE TABLE tablelock.load_runs (
    id         text PRIMARY KEY,
    load       text NOT NULL,
    person     text NOT NULL,
    table_name text NOT NULL,
    workflow   text NOT NULL,
    lock       jsonb NOT NULL,
    runs       jsonb NOT NULL,
    status     text NOT NULL CHECK (status IN ('pending', 'running', 'completed', 'failed', 'cancelled', 'aborted')),
    lease      text NOT NULL DEFAULT '',
    -- The run of the user's own workflow, whose leases are this job's steps.
    child_run  text NOT NULL DEFAULT '',
    stopped_by text NOT NULL DEFAULT '',
    error      jsonb,
    settled    boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz,
    ended_at   timestamptz
);

CREATE INDEX load_runs_by_time ON tablelock.load_runs (created_at);
CREATE INDEX load_runs_unsettled ON tablelock.load_runs (created_at) WHERE NOT settled;
CREATE INDEX load_runs_by_child ON tablelock.load_runs (child_run) WHERE child_run <> '';

-- A source that a change has set. It applies while the file still has the one that it replaced.
CREATE TABLE tablelock.load_sources (
    load       text PRIMARY KEY,
    configured text NOT NULL,
    source     text NOT NULL
);

CREATE INDEX leases_of_jobs_by_time ON tablelock.leases (asked_at) WHERE job_id <> '' AND NOT is_attempt;

CREATE TABLE tablelock.event_counters (
    person text PRIMARY KEY,
    last   bigint NOT NULL
);

CREATE TABLE tablelock.events (
    person  text NOT NULL,
    id      bigint NOT NULL,
    kind    text NOT NULL,
    at      timestamptz NOT NULL DEFAULT now(),
    subject text NOT NULL,
    label   text NOT NULL,
    tables  text[] NOT NULL,
    status  text NOT NULL,
    job     text NOT NULL,
    error   jsonb,
    PRIMARY KEY (person, id)
);
