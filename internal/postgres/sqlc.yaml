version: "2"
sql:
  - engine: postgresql
    schema: [query/schema.sql, migrations]
    queries: query
    gen:
      go:
        package: query
        out: query
        sql_package: pgx/v5
        emit_exact_table_names: true
        omit_unused_structs: true
        omit_sqlc_version: true
        query_parameter_limit: 3
        # The schema is shared with released workers, so its columns keep their names.
        rename:
          tablelock_leases: Lease
          tablelock_audit: Audit
          tablelock_roles: Role
          tablelock_load_runs: LoadRun
          tablelock_load_sources: LoadSource
          tablelock_stopped_merges: StoppedMerges
          line: Queue
          lines: Queues
          asked_at: RequestedAt
          habit: StepSignature
          life: Liveness
          passive: DelegatesWrites
          prior: AtStart
          owed: Remaining
          untold: Unnotified
          settled: CleanedUp
          ids: IDs
        overrides:
          - { db_type: timestamptz, go_type: time.Time }
          - { db_type: pg_catalog.timestamptz, go_type: time.Time }
          - { db_type: timestamptz, nullable: true, go_type: { import: time, type: Time, pointer: true } }
          - { db_type: pg_catalog.interval, go_type: time.Duration }
          - { db_type: pg_catalog.int4, go_type: { type: int } }
          - { db_type: uuid, go_type: github.com/google/uuid.UUID }
          - { column: tablelock.leases.number, go_type: { type: int64 } }
          - { column: tablelock.changes.number, go_type: { type: int64 } }
          - { column: tablelock.leases.state, go_type: { import: &lease github.com/tablelock/tablelock/internal/lease, type: State } }
          - { column: tablelock.leases.request, go_type: { import: &engine github.com/tablelock/tablelock/lockengine, type: Request } }
          - { column: tablelock.leases.resources, go_type: { import: *engine, type: Resource, slice: true } }
          - { column: tablelock.leases.lines, go_type: { import: *engine, type: QueueKey, slice: true } }
          - { column: tablelock.leases.tokens, go_type: { import: *lease, type: Tokens } }
          - { column: tablelock.leases.class, go_type: { import: *engine, type: Class } }
          - { column: tablelock.leases.process, go_type: { import: *lease, type: Process } }
          - { column: tablelock.leases.run, go_type: { import: *lease, type: Run, pointer: true } }
          - { column: tablelock.leases.life, go_type: { import: *lease, type: Liveness } }
          - { column: tablelock.leases.sessions, go_type: { import: *lease, type: Session, slice: true } }
          - { column: tablelock.leases.blocked, go_type: { import: *engine, type: Reason, pointer: true } }
          - { column: tablelock.leases.gate, go_type: { import: *engine, type: Gate, pointer: true } }
          - { column: tablelock.leases.prior, go_type: { import: *lease, type: Work, pointer: true } }
          - { column: tablelock.leases.owed, go_type: { import: *lease, type: Work, pointer: true } }
          - { column: tablelock.leases.waits, go_type: { import: *lease, type: Wait, slice: true } }
          - { column: tablelock.leases.outcome, go_type: { import: *lease, type: Outcome } }
          - { column: tablelock.leases.error, go_type: { import: *engine, type: Error, pointer: true } }
          - { column: tablelock.lines.key, go_type: { import: *engine, type: QueueKey } }
          - { column: tablelock.entries.entry, go_type: { import: *engine, type: Entry, pointer: true } }
          - { column: tablelock.outbox.key, go_type: { import: *engine, type: QueueKey } }
          - { column: tablelock.outbox.op, go_type: { import: *engine, type: Op } }
          - { column: tablelock.settings.value, go_type: { import: *lease, type: Settings } }
          - { column: tablelock.roles.permissions, go_type: { import: &access github.com/tablelock/tablelock/internal/model/access, type: Permission, slice: true } }
          - { column: tablelock.changes.kind, go_type: { import: &change github.com/tablelock/tablelock/internal/model/change, type: Kind } }
          - { column: tablelock.changes.class, go_type: { import: *change, type: Class } }
          - { column: tablelock.changes.status, go_type: { import: *change, type: Status } }
          - { column: tablelock.changes.needs, go_type: { import: *access, type: Permission, slice: true } }
          - { column: tablelock.changes.request, go_type: { import: *change, type: Submitted } }
          - { column: tablelock.changes.statements, go_type: { import: *change, type: Statement, slice: true } }
          - { column: tablelock.changes.work, go_type: { import: *change, type: Work } }
          - { column: tablelock.changes.reason, go_type: { import: *engine, type: Reason, pointer: true } }
          - { column: tablelock.changes.error, go_type: { import: *engine, type: Error, pointer: true } }
          - { column: tablelock.load_runs.lock, go_type: { import: *engine, type: Lock } }
          - { column: tablelock.load_runs.runs, go_type: { import: &job github.com/tablelock/tablelock/internal/model/job, type: Runs } }
          - { column: tablelock.load_runs.status, go_type: { import: *job, type: Status } }
          - { column: tablelock.load_runs.error, go_type: { import: *engine, type: Error, pointer: true } }
          - { column: tablelock.events.kind, go_type: { import: &event github.com/tablelock/tablelock/internal/model/event, type: Kind } }
          - { column: tablelock.events.error, go_type: { import: *engine, type: Error, pointer: true } }
