-- Gives the role tablelock_worker what a Go worker or a proxy needs. It cannot
-- read or make tokens and sign-ins, edit users, touch the audit log, start a load,
-- or read or write a change's SQL. See docs/operations/deploy.md.
--
-- Create the role first. Then run this in tablelock's database, as the server's
-- user, after the server's first start and after each upgrade:
--
--   psql "$DATABASE_URL" --set ON_ERROR_STOP=1 --file deploy/worker-role.sql
BEGIN;
SET LOCAL client_min_messages = warning;

REVOKE ALL ON SCHEMA tablelock FROM tablelock_worker;
REVOKE ALL ON ALL TABLES IN SCHEMA tablelock FROM tablelock_worker;
GRANT USAGE ON SCHEMA tablelock TO tablelock_worker;

-- Taking, renewing and releasing locks.
GRANT SELECT, INSERT, UPDATE ON tablelock.leases, tablelock.lines, tablelock.outbox TO tablelock_worker;
GRANT SELECT ON tablelock.migrations, tablelock.entries, tablelock.shapes, tablelock.settings,
    tablelock.replicas, tablelock.gone, tablelock.stopped_merges TO tablelock_worker;

-- Running a proxy: remembering which sessions have lost their locks.
GRANT SELECT, INSERT, UPDATE, DELETE ON tablelock.proxy_sessions TO tablelock_worker;

-- Running a Go function as a change: checking its submitter's rights, and recording how it ended.
GRANT SELECT ON tablelock.users, tablelock.user_roles, tablelock.roles TO tablelock_worker;
GRANT SELECT, UPDATE ON tablelock.changes TO tablelock_worker;
GRANT SELECT, INSERT, UPDATE ON tablelock.event_counters TO tablelock_worker;
GRANT INSERT ON tablelock.events TO tablelock_worker;

-- The server runs a change's SQL with its own ClickHouse account. So a worker
-- sees only the changes that run a function, and cannot give one anything else to run.
ALTER TABLE tablelock.changes ENABLE ROW LEVEL SECURITY;
DROP POLICY IF EXISTS unrestricted ON tablelock.changes;
DROP POLICY IF EXISTS only_functions ON tablelock.changes;
CREATE POLICY unrestricted ON tablelock.changes USING (true);
CREATE POLICY only_functions ON tablelock.changes AS RESTRICTIVE TO tablelock_worker
    USING (kind = 'function')
    WITH CHECK (kind = 'function' AND (work IS NULL OR work = jsonb_build_object('function', work -> 'function')));

DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_roles WHERE pg_has_role('tablelock_worker', oid, 'MEMBER') AND (rolsuper OR rolcreaterole OR rolreplication OR rolbypassrls
            OR rolname IN ('pg_read_all_data', 'pg_write_all_data', 'pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program')
            OR has_table_privilege(oid, 'tablelock.tokens', 'SELECT, INSERT, UPDATE'))) THEN
        RAISE 'tablelock_worker has rights from elsewhere that would defeat these limits'
            USING HINT = 'Give it no attribute but LOGIN, make it a member of no other role, and grant PUBLIC nothing on tablelock''s tables.';
    END IF;
    -- A function that it created on the search path would run as the server.
    IF has_database_privilege('tablelock_worker', current_database(), 'CREATE')
            OR EXISTS (SELECT FROM unnest(current_schemas(false)) name WHERE has_schema_privilege('tablelock_worker', name, 'CREATE')) THEN
        RAISE 'tablelock_worker can create objects in this database, which would defeat these limits'
            USING HINT = 'Revoke CREATE on the database and its schemas. On PostgreSQL 14: REVOKE CREATE ON SCHEMA public FROM PUBLIC.';
    END IF;
END
$$;

COMMIT;
