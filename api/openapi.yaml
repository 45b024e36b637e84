openapi: 3.0.3
info:
  title: tablelock
  version: "1"
  description: |
    Table locks for ClickHouse. Every call needs a bearer token. Errors are RFC 9457 problems with a stable `code`.

    `x-permission` on an operation is the least that a caller needs: a permission, `edit` for an edit permission on
    the tables concerned, `edit:any` for one on any area, or `any` for any valid token. One of a list is enough.
    `x-limit` names the flood limit that applies, where it is not the ordinary one.
    Requests refuse unknown fields; answers may gain fields. Durations are in seconds.
  license: {name: Apache-2.0, url: "https://www.apache.org/licenses/LICENSE-2.0"}
servers:
  - url: /api/v1
security:
  - token: []
tags:
  - {name: leases, description: Taking and holding locks}
  - {name: locks, description: Watching holders and acting on them}
  - {name: changes, description: Schema changes}
  - {name: jobs, description: Loads started by hand and the job log}
  - {name: people, description: "Users, roles and tokens"}

paths:
  /leases:
    post:
      operationId: acquire
      x-limit: waiting
      tags: [leases]
      summary: Ask for locks
      description: |
        Answers with the lease as soon as it is held, or when the poll ends with it still waiting. Go on with
        `await`, or send the same request again with the same `Idempotency-Key`. The call counts as a renewal.
        A request that gives up is the problem `busy`, `test_running` or `deadlock`.
      x-permission: [edit]
      parameters:
        - name: Idempotency-Key
          in: header
          description: Requests of one person with the same key give the same lease. With other locks it is a `conflict`.
          schema: {type: string, minLength: 1, maxLength: 200}
          x-go-type-skip-optional-pointer: false
        - $ref: "#/components/parameters/Poll"
        - $ref: "#/components/parameters/Seen"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/AcquireRequest"}
            example: {job: nightly, locks: [{kind: dimension, table: dwh.customers, source: CRM}]}
      responses:
        "200": {$ref: "#/components/responses/LeaseAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /leases/{id}:
    parameters: [{$ref: "#/components/parameters/LeaseID"}]
    get:
      operationId: getLease
      tags: [leases]
      summary: Read a lease, ended or not
      description: For its owner, or anyone with `locks:view`. It does not renew.
      x-permission: [any]
      responses:
        "200": {$ref: "#/components/responses/LeaseAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /leases/{id}/await:
    parameters: [{$ref: "#/components/parameters/LeaseID"}]
    post:
      operationId: awaitLease
      x-limit: lease
      tags: [leases]
      summary: Wait for a lease
      description: For its owner. Answers as `acquire` does, and counts as a renewal, so a waiter needs no other call.
      x-permission: [any]
      parameters:
        - $ref: "#/components/parameters/Poll"
        - $ref: "#/components/parameters/Seen"
      responses:
        "200": {$ref: "#/components/responses/LeaseAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /leases/{id}/renew:
    parameters: [{$ref: "#/components/parameters/LeaseID"}]
    post:
      operationId: renewLease
      x-limit: lease
      tags: [leases]
      summary: Report that the holder is alive
      description: |
        For its owner, every `heartbeat_seconds`. A problem with status 409 or 410 (`aborted`, `lease_lost`, …) means
        that the work must stop now. So does having no success for `stale_after_seconds`, counted from when the last
        successful renewal was sent. Call `release` once the work has stopped.
      x-permission: [any]
      parameters:
        - name: watch_seconds
          in: query
          description: After renewing, keep the call open this long (at most one heartbeat), to hear of an abort at once.
          schema: {$ref: "#/components/schemas/Seconds"}
          x-go-type-skip-optional-pointer: false
      responses:
        "200":
          description: The lease is renewed.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Timing"}
        default: {$ref: "#/components/responses/Refusal"}
  /leases/{id}/sessions:
    parameters: [{$ref: "#/components/parameters/LeaseID"}]
    post:
      operationId: addSession
      x-limit: lease
      tags: [leases]
      summary: Record a ClickHouse HTTP session
      description: |
        For its owner. Open the session, then record it, then use it with `session_check=1`; never use it if this call
        fails, and never reopen its id. The server closes recorded sessions before the lock passes on.
      x-permission: [any]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Session"}
            example: {id: 0b1c6f0e5a7d4c11, node: clickhouse-1, user: etl}
      responses:
        "204": {description: The session is recorded.}
        default: {$ref: "#/components/responses/Refusal"}
  /leases/{id}/effects:
    parameters: [{$ref: "#/components/parameters/LeaseID"}]
    get:
      operationId: getEffects
      x-limit: lease
      tags: [leases]
      summary: Learn whether the holder's next insert follows a delete
      description: |
        For its owner. `deleted` is set once any lease under the same outermost one has recorded it. ClickHouse would then
        drop deleted rows that are inserted again, unless deduplication is off.
      x-permission: [any]
      responses:
        "200":
          description: What is recorded so far.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Effects"}
              example: {deleted: true}
        default: {$ref: "#/components/responses/Refusal"}
    post:
      operationId: addEffects
      x-limit: lease
      tags: [leases]
      summary: Say that the holder is about to delete rows, or to optimize a table
      description: |
        For its owner, before the first such statement. After `deleted`, a request nested in the lease is granted with
        `deleted` too. After `optimized`, the release waits for the merges of every replica.
      x-permission: [any]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Effects"}
            example: {deleted: true}
      responses:
        "204": {description: The effects are recorded.}
        default: {$ref: "#/components/responses/Refusal"}
  /leases/{id}/release:
    parameters: [{$ref: "#/components/parameters/LeaseID"}]
    post:
      operationId: releaseLease
      x-limit: lease
      tags: [leases]
      summary: Give a lease back, or leave the queue
      description: |
        For its owner, after the work has stopped. The locks pass on once ClickHouse is quiet for the lease, whether or
        not the caller stays. Calling again is harmless, and waits for another poll.
      x-permission: [any]
      parameters: [{$ref: "#/components/parameters/Poll"}]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ReleaseRequest"}
            example: {outcome: succeeded}
      responses:
        "200": {$ref: "#/components/responses/ReleasedAnswer"}
        default: {$ref: "#/components/responses/Refusal"}

  /locks:
    get:
      operationId: listLocks
      tags: [locks]
      summary: List holders and waiters
      x-permission: [locks:view]
      parameters:
        - $ref: "#/components/parameters/Table"
        - $ref: "#/components/parameters/Search"
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page. Holders come before waiters.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/LockList"}
        default: {$ref: "#/components/responses/Refusal"}
  /locks/{id}/abort:
    parameters: [{$ref: "#/components/parameters/LeaseID"}]
    post:
      operationId: abortHolder
      tags: [locks]
      summary: Abort a holder and release its locks
      description: |
        Kills the holder's statements and mutations, and ends its job with no retry. A killed mutation stays partly
        applied. The call waits up to `timing.abort_wait` for the locks to pass on.
      x-permission: [locks:manage]
      requestBody: {$ref: "#/components/requestBodies/Justification"}
      responses:
        "200": {$ref: "#/components/responses/ReleasedAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /locks/{id}/release-now:
    parameters: [{$ref: "#/components/parameters/LeaseID"}]
    post:
      operationId: releaseNow
      tags: [locks]
      summary: Release a stale holder without waiting for the takeover
      description: Refused with `holder_alive`, `statements_running` or `not_found`.
      x-permission: [locks:manage]
      requestBody: {$ref: "#/components/requestBodies/Justification"}
      responses:
        "200": {$ref: "#/components/responses/ReleasedAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /locks/{id}/kill-mutation:
    parameters: [{$ref: "#/components/parameters/LeaseID"}]
    post:
      operationId: killMutation
      tags: [locks]
      summary: Kill a mutation that a releasing holder waits for
      description: |
        The mutation stays partly applied. Without `locks:manage`, the submitter of a change may still kill that change's
        mutation if it is failing. The change's error names the lease and the mutation.
      x-permission: [locks:manage]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/KillMutationRequest"}
            example: {table: dwh.customers, mutation_id: mutation_7.txt}
      responses:
        "204": {description: The mutation is killed.}
        default: {$ref: "#/components/responses/Refusal"}
  /replicas/declare-gone:
    post:
      operationId: declareGone
      tags: [locks]
      summary: Stop waiting for a replica that is down or cannot replicate
      description: |
        No release waits for it until it works again. If it is in fact running, one holder's work there may overlap
        the next holder's.
      x-permission: [locks:manage]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/DeclareGoneRequest"}
            example: {replica: "clickhouse-2:9000"}
      responses:
        "204": {description: The replica counts as gone.}
        default: {$ref: "#/components/responses/Refusal"}
  /history:
    get:
      operationId: listHistory
      tags: [locks]
      summary: List who held and who waited in a period, newest first
      description: |
        Lists each request that was live at some time from `from` to `to`: steps, changes and the proxy's sessions.
        For one moment, give it as both.
      x-permission: [locks:view]
      parameters:
        - $ref: "#/components/parameters/Table"
        - name: job
          in: query
          description: Only this job, by its name, id or Temporal workflow type.
          schema: {type: string, maxLength: 2000}
          x-go-type-skip-optional-pointer: false
        - $ref: "#/components/parameters/From"
        - $ref: "#/components/parameters/To"
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/HistoryList"}
        default: {$ref: "#/components/responses/Refusal"}
  /history/costs:
    get:
      operationId: listWaitCosts
      tags: [locks]
      summary: Rank the tables and steps that made others wait in a period
      description: |
        Each second of a wait counts once: for the table that was in the way, and for the step that held it.
        Waits of under a second are left out.
      x-permission: [locks:view]
      parameters:
        - $ref: "#/components/parameters/Table"
        - $ref: "#/components/parameters/From"
        - $ref: "#/components/parameters/To"
        - $ref: "#/components/parameters/Limit"
      responses:
        "200":
          description: The worst first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/WaitCosts"}
        default: {$ref: "#/components/responses/Refusal"}
  /audit:
    get:
      operationId: listAudit
      tags: [locks]
      summary: Read the audit log, newest first
      x-permission: [locks:manage]
      parameters:
        - {name: person, in: query, schema: {type: string, maxLength: 254}, x-go-type-skip-optional-pointer: false}
        - {name: action, in: query, schema: {type: string, maxLength: 100}, x-go-type-skip-optional-pointer: false}
        - {name: outcome, in: query, schema: {type: string, maxLength: 100}, x-go-type-skip-optional-pointer: false}
        - $ref: "#/components/parameters/Search"
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/AuditList"}
        default: {$ref: "#/components/responses/Refusal"}

  /changes:
    post:
      operationId: submitChange
      x-limit: waiting
      tags: [changes]
      summary: Apply one SQL statement
      description: |
        Waits `timing.change_wait` for its table, then up to 30 seconds while it runs. A change that ClickHouse refused
        is an answer with the status `failed`. A table that stays busy is the problem `busy`, with an `offer` if the
        change can be queued.
      x-permission: [edit]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ChangeRequest"}
            example: {sql: "ALTER TABLE dwh.customers ADD COLUMN tier UInt8"}
      responses:
        "200": {$ref: "#/components/responses/ChangeAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
    get:
      operationId: listChanges
      tags: [changes]
      summary: List changes, newest first
      description: |
        Lists the caller's own, or everyone's with `locks:view`.
      x-permission: ["edit:any", "locks:view"]
      parameters:
        - $ref: "#/components/parameters/Table"
        - {name: status, in: query, schema: {$ref: "#/components/schemas/ChangeStatus"}, x-go-type-skip-optional-pointer: false}
        - $ref: "#/components/parameters/Mine"
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ChangeList"}
        default: {$ref: "#/components/responses/Refusal"}
  /changes/{id}:
    parameters: [{$ref: "#/components/parameters/ChangeID"}]
    get:
      operationId: getChange
      x-limit: waiting
      tags: [changes]
      summary: Read a change, or wait for it to end
      description: |
        For its owner, or anyone with `locks:view`.
      x-permission: [any]
      parameters:
        - $ref: "#/components/parameters/UntilEnded"
      responses:
        "200": {$ref: "#/components/responses/ChangeAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /changes/{id}/accept:
    parameters: [{$ref: "#/components/parameters/ChangeID"}]
    post:
      operationId: acceptChange
      tags: [changes]
      summary: Accept the offer to run a change when its table is free
      description: |
        For its owner. Accepting twice gives the same change; too late is `offer_expired`.
      x-permission: [any]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/AcceptRequest"}
            example: {deadline: "2100-01-01T06:00:00Z"}
      responses:
        "200": {$ref: "#/components/responses/ChangeAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /changes/{id}/decline:
    parameters: [{$ref: "#/components/parameters/ChangeID"}]
    post:
      operationId: declineChange
      tags: [changes]
      summary: Decline an offer
      description: |
        For its owner. A change that was already accepted stays queued, and is returned.
      x-permission: [any]
      responses:
        "200": {$ref: "#/components/responses/ChangeAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /changes/{id}/cancel:
    parameters: [{$ref: "#/components/parameters/ChangeID"}]
    post:
      operationId: cancelChange
      tags: [changes]
      summary: Cancel a change that is still waiting, or a rebuild or backfill up to its swap
      description: |
        For its owner, or anyone with `locks:manage`. Too late is `already_running` or `already_ended`.
        A rebuild or backfill stays `running`, with `progress.cancelling`, until it has cleaned up.
      x-permission: [any]
      responses:
        "200": {$ref: "#/components/responses/ChangeAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /changes/{id}/pause:
    parameters: [{$ref: "#/components/parameters/ChangeID"}]
    post:
      operationId: pauseChange
      tags: [changes]
      summary: Pause a rebuild or backfill
      description: |
        For its owner, or anyone with `locks:manage`. It stops after the piece that it is copying, and keeps its lock.
      x-permission: [any]
      responses:
        "200": {$ref: "#/components/responses/ChangeAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /changes/{id}/resume:
    parameters: [{$ref: "#/components/parameters/ChangeID"}]
    post:
      operationId: resumeChange
      tags: [changes]
      summary: Resume a paused rebuild or backfill
      description: |
        For its owner, or anyone with `locks:manage`.
      x-permission: [any]
      responses:
        "200": {$ref: "#/components/responses/ChangeAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /changes/{id}/swap:
    parameters: [{$ref: "#/components/parameters/ChangeID"}]
    post:
      operationId: swapChange
      tags: [changes]
      summary: Let a rebuild that holds its swap go on to it
      description: |
        For its owner, or anyone with `locks:manage`. It answers at once, and the swap follows when the copy is current.
      x-permission: [any]
      responses:
        "200": {$ref: "#/components/responses/ChangeAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /dry-runs:
    post:
      operationId: dryRun
      tags: [changes]
      summary: Show what a statement would lock and wait for
      x-permission: [edit]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/DryRunRequest"}
            example: {sql: "ALTER TABLE dwh.customers ADD COLUMN tier UInt8"}
      responses:
        "200":
          description: Nothing was locked or changed.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Preview"}
        default: {$ref: "#/components/responses/Refusal"}
  /dry-runs/batch:
    post:
      operationId: dryRunBatch
      tags: [changes]
      summary: Show what each statement of a batch would lock and wait for
      x-permission: [edit]
      parameters:
        - $ref: "#/components/parameters/Database"
      requestBody:
        description: The file's bytes, up to 16 MiB.
        required: true
        content:
          application/octet-stream:
            schema: {type: string, format: binary}
            example: "ALTER TABLE dwh.customers ADD COLUMN tier UInt8;"
      responses:
        "200":
          description: Nothing was locked or changed.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/BatchPreview"}
        default: {$ref: "#/components/responses/Refusal"}
  /dry-runs/migration:
    post:
      operationId: dryRunMigration
      tags: [changes]
      summary: Show what a migration would run, lock and wait for
      x-permission: [edit]
      parameters:
        - $ref: "#/components/parameters/Database"
        - $ref: "#/components/parameters/MigrationName"
      requestBody:
        description: The file's bytes, up to 16 MiB.
        required: true
        content:
          application/octet-stream:
            schema: {type: string, format: binary}
            example: "ALTER TABLE dwh.customers ADD COLUMN tier UInt8;"
      responses:
        "200":
          description: Nothing was locked or changed.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Preview"}
        default: {$ref: "#/components/responses/Refusal"}
  /dry-runs/rebuild:
    post:
      operationId: dryRunRebuild
      tags: [changes]
      summary: Show the plan of a rebuild
      description: |
        Takes the body of `submitRebuild`, whose `id`, `force` and `deadline` have no effect here.
      x-permission: [edit]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/RebuildRequest"}
            example: {table: dwh.events, order_by: "(customer, at)"}
      responses:
        "200":
          description: Nothing was locked or changed. Obstacles are listed in `plan`, and are no refusal.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Preview"}
        default: {$ref: "#/components/responses/Refusal"}
  /dry-runs/backfill:
    post:
      operationId: dryRunBackfill
      tags: [changes]
      summary: Show the plan of a backfill
      description: |
        Takes the body of `submitBackfill`, whose `id`, `force` and `deadline` have no effect here.
      x-permission: [edit]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/BackfillRequest"}
            example: {sql: "CREATE MATERIALIZED VIEW dwh.daily_mv TO dwh.daily AS SELECT toDate(at) AS day, count() AS n FROM dwh.events GROUP BY day"}
      responses:
        "200":
          description: Nothing was locked or changed. Obstacles are listed in `plan`, and are no refusal.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Preview"}
        default: {$ref: "#/components/responses/Refusal"}
  /batches:
    post:
      operationId: runBatch
      tags: [changes]
      summary: Apply a file of independent statements, each tried once
      description: |
        Answers when the last has ended. A busy or failed statement does not stop the rest. The rollback
        sections of a migration tool's file are skipped.
      x-permission: [edit]
      parameters:
        - $ref: "#/components/parameters/NewID"
        - $ref: "#/components/parameters/Database"
      requestBody:
        description: The file's bytes, up to 16 MiB.
        required: true
        content:
          application/octet-stream:
            schema: {type: string, format: binary}
            example: "TRUNCATE TABLE dwh.staging;"
      responses:
        "200":
          description: The result of each statement.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/BatchResult"}
        default: {$ref: "#/components/responses/Refusal"}
  /migrations:
    post:
      operationId: migrate
      tags: [changes]
      summary: Apply a file of dependent statements under one lock
      description: |
        Stops at the first failure. The rollback sections of a migration tool's file are skipped. Answers as
        `submitChange` does.
      x-permission: [edit]
      parameters:
        - $ref: "#/components/parameters/NewID"
        - $ref: "#/components/parameters/Database"
        - $ref: "#/components/parameters/MigrationName"
        - {name: queue, in: query, description: "Accept the offer, should there be one.", schema: {type: boolean}, x-go-type-skip-optional-pointer: false}
        - {name: deadline, in: query, description: "Cancel it if it still waits then.", schema: {type: string, format: date-time}, x-go-type-skip-optional-pointer: false}
      requestBody:
        description: The file's bytes, up to 16 MiB.
        required: true
        content:
          application/octet-stream:
            schema: {type: string, format: binary}
            example: "ALTER TABLE dwh.customers ADD COLUMN tier UInt8;"
      responses:
        "200": {$ref: "#/components/responses/ChangeAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /rebuilds:
    post:
      operationId: submitRebuild
      tags: [changes]
      summary: Give a MergeTree table a new definition while inserts go on
      description: |
        Answers at once with the change, `queued` or `running`; read it again for its `progress`. There is no offer.
        A plan with obstacles is the problem `conflict`, unless `force` is set.
      x-permission: [edit]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/RebuildRequest"}
            example: {table: dwh.events, order_by: "(customer, at)"}
      responses:
        "200": {$ref: "#/components/responses/ChangeAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /backfills:
    post:
      operationId: submitBackfill
      tags: [changes]
      summary: Create a materialized view, and fill its target from the rows already there
      description: |
        Answers as `submitRebuild` does.
      x-permission: [edit]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/BackfillRequest"}
            example: {sql: "CREATE MATERIALIZED VIEW dwh.daily_mv TO dwh.daily AS SELECT toDate(at) AS day, count() AS n FROM dwh.events GROUP BY day"}
      responses:
        "200": {$ref: "#/components/responses/ChangeAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /uploads:
    post:
      operationId: uploadRows
      x-limit: waiting
      tags: [changes]
      summary: Add rows to a table
      description: |
        The body is read under the lock, and may be up to 32 GiB. Each value is stored as written, or the upload fails
        with its line, column and value. Rows are stored only once all have been checked. Answers as `submitChange`
        does, but never with an offer.
      x-permission: [edit]
      parameters:
        - $ref: "#/components/parameters/NewID"
        - $ref: "#/components/parameters/Database"
        - {name: table, in: query, required: true, schema: {type: string, maxLength: 4100}, example: dwh.customers}
        - {name: format, in: query, required: true, schema: {type: string, enum: [csv, tsv, jsonl]}, example: csv}
        - {name: delimiter, in: query, description: "What separates the values of CSV. By default the header decides between comma, semicolon, tab and `|`.", schema: {type: string, maxLength: 1}, x-go-type-skip-optional-pointer: false}
        - {name: escapes, in: query, description: "For TSV: `backslash` as ClickHouse writes it, or `none` as a spreadsheet does. By default the file decides.", schema: {type: string, enum: [backslash, none]}, x-go-type-skip-optional-pointer: false}
        - {name: date_order, in: query, description: "How to read dates such as 03/04/2024, which are otherwise refused.", schema: {type: string, enum: [dmy, mdy]}, x-go-type-skip-optional-pointer: false}
        - {name: decimal_separator, in: query, description: "A point or a comma. Once it is given, numbers may have thousands separators.", schema: {type: string, pattern: "^[.,]$"}, example: ",", x-go-type-skip-optional-pointer: false}
        - {name: skip_lines, in: query, description: How many lines to ignore at the top of the file., schema: {type: integer, minimum: 0}, x-go-type-skip-optional-pointer: false}
        - {name: skip_unknown_columns, in: query, description: Ignore the columns that the table does not take., schema: {type: boolean}, x-go-type-skip-optional-pointer: false}
        - {name: Content-Length, in: header, description: A length over the limit is refused before anything is locked or read., schema: {type: integer, format: int64}, x-go-type-skip-optional-pointer: false}
      requestBody:
        description: The rows. CSV and TSV begin with a line of column names.
        required: true
        content:
          application/octet-stream:
            schema: {type: string, format: binary}
            example: "id\n1\n"
      responses:
        "200": {$ref: "#/components/responses/ChangeAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /events:
    get:
      operationId: followEvents
      x-limit: waiting
      tags: [changes]
      summary: Hear of the endings of one's own changes and jobs
      description: |
        Server-sent events, each named `change` or `job` with an `Event` as its data. Without `Last-Event-ID` the stream
        begins now. It ends when the token is revoked or the server stops; reconnect with the last id to miss nothing.
      x-permission: [any]
      parameters:
        - {name: Last-Event-ID, in: header, schema: {type: integer, format: int64, minimum: 0}, x-go-type-skip-optional-pointer: false}
      responses:
        "200":
          description: The stream.
          content:
            text/event-stream:
              schema: {$ref: "#/components/schemas/Event"}
        default: {$ref: "#/components/responses/Refusal"}

  /loads:
    get:
      operationId: listLoads
      tags: [jobs]
      summary: List the configured loads that the caller may see
      x-permission: ["edit:any", "locks:view"]
      parameters:
        - $ref: "#/components/parameters/Table"
      responses:
        "200":
          description: Every such load. The configuration bounds the list, so it has no pages.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/LoadList"}
        default: {$ref: "#/components/responses/Refusal"}
  /loads/{name}/source:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string, maxLength: 1000}, example: customers-crm}
    put:
      operationId: setSource
      x-limit: waiting
      tags: [jobs]
      summary: Change a load's source
      description: |
        This is a change, and answers as `submitChange` does, but never with an offer.
      x-permission: [edit]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SourceRequest"}
            example: {source: ERP}
      responses:
        "200": {$ref: "#/components/responses/ChangeAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /jobs:
    post:
      operationId: startJob
      tags: [jobs]
      summary: Start a configured load
      description: |
        Answers at once. On a busy table the job is `pending` with its reason, and starts by itself.
      x-permission: [edit]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/JobRequest"}
            example: {load: customers-crm}
      responses:
        "200": {$ref: "#/components/responses/JobAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
    get:
      operationId: listJobs
      tags: [jobs]
      summary: List jobs, newest first
      description: |
        Lists the jobs whose tables the caller may edit, or all with `locks:view`.
      x-permission: ["edit:any", "locks:view"]
      parameters:
        - $ref: "#/components/parameters/Table"
        - {name: load, in: query, schema: {type: string, maxLength: 1000}, x-go-type-skip-optional-pointer: false}
        - {name: status, in: query, schema: {$ref: "#/components/schemas/JobStatus"}, x-go-type-skip-optional-pointer: false}
        - $ref: "#/components/parameters/Mine"
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/JobList"}
        default: {$ref: "#/components/responses/Refusal"}
  /jobs/{id}:
    parameters: [{$ref: "#/components/parameters/JobID"}]
    get:
      operationId: getJob
      x-limit: waiting
      tags: [jobs]
      summary: Read a job with its steps, or wait for it to end
      x-permission: ["edit:any", "locks:view"]
      parameters:
        - $ref: "#/components/parameters/UntilEnded"
      responses:
        "200": {$ref: "#/components/responses/JobAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /jobs/{id}/cancel:
    parameters: [{$ref: "#/components/parameters/JobID"}]
    post:
      operationId: cancelJob
      tags: [jobs]
      summary: Cancel a job, before or after it starts
      description: |
        Needs the edit permission for its tables, or `locks:manage`.
      x-permission: ["edit:any", "locks:view"]
      responses:
        "200": {$ref: "#/components/responses/JobAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /jobs/{id}/restart:
    parameters: [{$ref: "#/components/parameters/JobID"}]
    post:
      operationId: restartJob
      tags: [jobs]
      summary: Run a load again, as a new job
      description: |
        Needs the edit permission for its table. A change is `not_restartable`.
      x-permission: ["edit:any", "locks:view"]
      parameters:
        - {name: new_id, in: query, description: The id of the new job., schema: {$ref: "#/components/schemas/ClientID"}, x-go-type-skip-optional-pointer: false}
      responses:
        "200": {$ref: "#/components/responses/JobAnswer"}
        default: {$ref: "#/components/responses/Refusal"}

  /me:
    get:
      operationId: getMe
      tags: [people]
      summary: Show the token's owner and their rights
      x-permission: [any]
      responses:
        "200":
          description: The caller.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Me"}
        default: {$ref: "#/components/responses/Refusal"}
  /users:
    get:
      operationId: listUsers
      tags: [people]
      summary: List users
      x-permission: [admin]
      parameters:
        - {name: role, in: query, schema: {type: string, maxLength: 64}, x-go-type-skip-optional-pointer: false}
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/UserList"}
        default: {$ref: "#/components/responses/Refusal"}
    post:
      operationId: addUser
      tags: [people]
      summary: Add a user
      x-permission: [admin]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewUser"}
            example: {email: ops@example.com, roles: [locks-manager]}
      responses:
        "200": {$ref: "#/components/responses/UserAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /users/{email}:
    parameters: [{$ref: "#/components/parameters/Email"}]
    delete:
      operationId: removeUser
      tags: [people]
      summary: Remove a user and their tokens
      x-permission: [admin]
      responses:
        "204": {description: The user is removed.}
        default: {$ref: "#/components/responses/Refusal"}
  /users/{email}/roles:
    parameters: [{$ref: "#/components/parameters/Email"}]
    put:
      operationId: setRoles
      tags: [people]
      summary: Replace a user's roles
      x-permission: [admin]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [roles]
              properties:
                roles: {$ref: "#/components/schemas/RoleNames"}
            example: {roles: [observability-viewer]}
      responses:
        "200": {$ref: "#/components/responses/UserAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /roles:
    get:
      operationId: listRoles
      tags: [people]
      summary: List roles
      x-permission: [admin]
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/RoleList"}
        default: {$ref: "#/components/responses/Refusal"}
    post:
      operationId: addRole
      tags: [people]
      summary: Define a role
      x-permission: [admin]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewRole"}
            example: {name: loader, permissions: ["edit:warehouse"]}
      responses:
        "200": {$ref: "#/components/responses/RoleAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /roles/{name}:
    parameters: [{$ref: "#/components/parameters/RoleName"}]
    delete:
      operationId: removeRole
      tags: [people]
      summary: Remove a role that nobody has
      x-permission: [admin]
      responses:
        "204": {description: The role is removed.}
        default: {$ref: "#/components/responses/Refusal"}
  /roles/{name}/permissions:
    parameters: [{$ref: "#/components/parameters/RoleName"}]
    put:
      operationId: setPermissions
      tags: [people]
      summary: Replace a role's permissions
      x-permission: [admin]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [permissions]
              properties:
                permissions: {$ref: "#/components/schemas/Permissions"}
            example: {permissions: ["edit:warehouse", "edit:lake"]}
      responses:
        "200": {$ref: "#/components/responses/RoleAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /tokens:
    get:
      operationId: listTokens
      tags: [people]
      summary: List tokens, newest first, without their secrets
      x-permission: [admin]
      parameters:
        - {name: email, in: query, schema: {type: string, maxLength: 254}, x-go-type-skip-optional-pointer: false}
        - $ref: "#/components/parameters/Search"
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/TokenList"}
        default: {$ref: "#/components/responses/Refusal"}
    post:
      operationId: createToken
      tags: [people]
      summary: Make a token for a user
      x-permission: [admin]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewToken"}
            example: {email: ops@example.com, name: laptop}
      responses:
        "200": {$ref: "#/components/responses/TokenAnswer"}
        default: {$ref: "#/components/responses/Refusal"}
  /tokens/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string, maxLength: 200}, example: 019b5a6e-7c1d-7f3a-9d52-3c0e8f6a1b24}
    delete:
      operationId: revokeToken
      tags: [people]
      summary: Revoke a token
      x-permission: [admin]
      responses:
        "200": {$ref: "#/components/responses/TokenAnswer"}
        default: {$ref: "#/components/responses/Refusal"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer}

  parameters:
    LeaseID: {name: id, in: path, required: true, schema: {type: string, maxLength: 200}, example: 6f1c2a9e-41d7-4b58-8a63-0c9d5e7b3f12}
    Email: {name: email, in: path, required: true, schema: {type: string, maxLength: 254}, example: former@example.com}
    RoleName: {name: name, in: path, required: true, schema: {type: string, maxLength: 64}, example: loader}
    ChangeID: {name: id, in: path, required: true, schema: {type: string, maxLength: 200}, example: add-tier}
    JobID: {name: id, in: path, required: true, schema: {type: string, maxLength: 2000}, example: reload-1}
    NewID:
      name: id
      in: query
      schema: {$ref: "#/components/schemas/ClientID"}
      x-go-type-skip-optional-pointer: false
    Database:
      name: database
      in: query
      schema: {$ref: "#/components/schemas/DatabaseName"}
      x-go-type-skip-optional-pointer: false
    MigrationName:
      name: name
      in: query
      description: A label, such as the name of the file.
      schema: {type: string, maxLength: 300}
      x-go-type-skip-optional-pointer: false
    UntilEnded:
      name: wait_seconds
      in: query
      description: Wait this long, but at most a minute, for it to end. The answer comes as soon as it has.
      schema: {$ref: "#/components/schemas/Seconds"}
      x-go-type-skip-optional-pointer: false
    Mine:
      name: mine
      in: query
      description: Only the caller's own.
      schema: {type: boolean}
      x-go-type-skip-optional-pointer: false
    Poll:
      name: poll_seconds
      in: query
      description: How long the call may wait. The default, and the most, is one heartbeat. Zero only takes a look.
      schema: {$ref: "#/components/schemas/Seconds"}
      x-go-type-skip-optional-pointer: false
    Seen:
      name: seen
      in: query
      description: Also answer as soon as the lease waits with a `reason_tag` other than this. Send `none` at first.
      schema: {type: string, minLength: 1, maxLength: 64}
      x-go-type-skip-optional-pointer: false
    Table:
      name: table
      in: query
      description: Only this table.
      schema: {type: string, maxLength: 4100}
      x-go-type-skip-optional-pointer: false
    From:
      name: from
      in: query
      description: The start of the period. The default is as far back as requests are kept.
      schema: {type: string, format: date-time}
      x-go-type-skip-optional-pointer: false
    To:
      name: to
      in: query
      description: The end of the period. The default is now.
      schema: {type: string, format: date-time}
      x-go-type-skip-optional-pointer: false
    Search:
      name: search
      in: query
      description: Only rows that contain each of these words, in any case. Quotes are ignored.
      schema: {type: string, maxLength: 1000}
      x-go-type-skip-optional-pointer: false
    Limit:
      name: limit
      in: query
      description: The most items on a page. The default is 100, and 1,000 for locks.
      schema: {type: integer, minimum: 1, maximum: 1000}
      x-go-type-skip-optional-pointer: false
    Cursor:
      name: cursor
      in: query
      description: The `next_cursor` of the page before.
      schema: {type: string, maxLength: 8000}
      x-go-type-skip-optional-pointer: false

  requestBodies:
    Justification:
      content:
        application/json:
          schema: {$ref: "#/components/schemas/ActionRequest"}
          example: {reason: It reads the wrong partition.}

  responses:
    Refusal:
      description: A refusal or failure.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    LeaseAnswer:
      description: The lease.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Lease"}
    ReleasedAnswer:
      description: Whether the locks have passed on.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Released"}
    ChangeAnswer:
      description: The change.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Change"}
    JobAnswer:
      description: The job.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Job"}
    UserAnswer:
      description: The user.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/User"}
    RoleAnswer:
      description: The role.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Role"}
    TokenAnswer:
      description: The token.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Token"}

  schemas:
    Seconds: {type: number, format: double, minimum: 0, maximum: 1000000000}
    Time:
      type: string
      format: date-time
    Code:
      type: string
      description: A stable name for a refusal or failure, the same in Go, REST, the command line and MCP.
      x-go-type: lockengine.Code
    Problem:
      type: object
      required: [title, status, code, detail]
      properties:
        title: {type: string}
        status: {type: integer}
        code: {$ref: "#/components/schemas/Code"}
        detail: {type: string, description: What happened and what to do next.}
        offer: {$ref: "#/components/schemas/Offer"}
        table: {type: string}
        reason: {$ref: "#/components/schemas/Reason"}
    Reason:
      type: object
      description: Why a request waits.
      x-go-type: lockengine.Reason
      x-go-type-skip-optional-pointer: false
      required: [code, message]
      properties:
        code:
          type: string
          description: "`held_by_step`, `held_by_change`, `held_by_optimize`, `releasing`, `behind_change`, `behind_step`, `unowned_mutation` or `starting`."
        message: {type: string}
        lease: {type: string, description: The holder or waiter that is in the way.}
    Lock:
      type: object
      description: One kind of work on one table.
      x-go-type: lockengine.Lock
      additionalProperties: false
      required: [kind]
      properties:
        kind:
          type: string
          description: "`dimension`, `periodic-fact`, `fact`, `lake-sync`, `writeback`, `history`, `test`, `schema-change`, `metadata`, `optimize`, `read`, `append`, `rebuild`, or `write`, which is `fact`, or `dimension` with a source."
        table: {type: string, description: "`database.name`. Without a database, the server's default applies."}
        source: {type: string, description: "Required by `dimension`, `periodic-fact` and `history`. It narrows a `read`."}
        transformation: {type: string, description: Required by `test`.}
        history_table: {type: string, description: The physical table that a `history` run writes.}
    Resource:
      type: object
      description: One thing that a lease locks.
      x-go-type: lockengine.Resource
      required: [mode, kind]
      properties:
        table: {type: string}
        scratch: {type: string, description: The transformation whose scratch tables are locked.}
        source: {type: string}
        history: {type: boolean, description: It is the source's history rather than its rows.}
        all_parts: {type: boolean, description: It is the rows and history of every source.}
        append: {type: boolean, description: It only adds rows.}
        beside_appends: {type: boolean, description: Appends go on although it is exclusive.}
        beside_reads: {type: boolean, description: Reads go on although it is exclusive.}
        mode: {type: string, description: "`X` is exclusive and `S` is shared."}
        kind: {type: string}
        via: {type: string, description: Why a table that the caller did not name is locked.}
    Process:
      type: object
      description: The program that holds or waits, as it describes itself. Its name defaults to its address.
      additionalProperties: false
      properties:
        name: {type: string, maxLength: 300}
        role: {type: string, maxLength: 100}
        version: {type: string, maxLength: 100}
    Identity:
      type: object
      description: Where the caller's statements go. The lease is session-fenced if the server can log in there as that user.
      x-go-type-skip-optional-pointer: false
      additionalProperties: false
      required: [node, user]
      properties:
        node: {type: string, minLength: 1, maxLength: 1000}
        user: {type: string, minLength: 1, maxLength: 1000}
    Session:
      type: object
      additionalProperties: false
      required: [id, node, user]
      properties:
        id: {type: string, minLength: 1, maxLength: 200}
        node: {type: string, minLength: 1, maxLength: 1000}
        user: {type: string, minLength: 1, maxLength: 1000}
    Effects:
      type: object
      additionalProperties: false
      properties:
        deleted: {type: boolean}
        optimized: {type: boolean}
    AcquireRequest:
      type: object
      additionalProperties: false
      required: [locks]
      properties:
        locks: {type: array, items: {$ref: "#/components/schemas/Lock"}}
        wait_seconds:
          type: number
          format: double
          minimum: 0
          maximum: 1000000000
          description: Give up with `busy` after this long. Zero tries once. Left out, there is no limit.
          x-go-type-skip-optional-pointer: false
        no_views: {type: boolean, description: Do not lock the targets of materialized views and Distributed tables.}
        parent: {type: string, maxLength: 200, description: A held lease of the caller's in which this one is nested.}
        job: {type: string, maxLength: 1000}
        step: {type: string, maxLength: 1000}
        transformation: {type: string, maxLength: 1000}
        scheduled: {type: boolean, description: "No person started the job, so none is shown."}
        unique: {type: boolean, description: Give up with `busy` if a job of this name already holds or waits.}
        process: {$ref: "#/components/schemas/Process"}
        clickhouse: {$ref: "#/components/schemas/Identity"}
    Timing:
      type: object
      required: [heartbeat_seconds, stale_after_seconds, takeover_after_seconds]
      properties:
        heartbeat_seconds: {$ref: "#/components/schemas/Seconds"}
        stale_after_seconds: {$ref: "#/components/schemas/Seconds"}
        takeover_after_seconds: {$ref: "#/components/schemas/Seconds"}
    Fence:
      type: string
      description: Who refuses a former holder's statements. With `session` it is ClickHouse, and with `client` the holder's own process.
      enum: [session, client]
    FencingToken:
      type: object
      description: A number that rises with every grant on its table.
      required: [token]
      properties:
        table: {type: string}
        scratch: {type: string}
        token: {type: integer, format: uint64}
    Lease:
      type: object
      required: [id, state, resources, tag, fence, attempt, timing, asked_at]
      properties:
        id: {type: string}
        state: {type: string, enum: [waiting, held, releasing, ended]}
        job: {type: string}
        step: {type: string}
        parent: {type: string}
        resources: {type: array, items: {$ref: "#/components/schemas/Resource"}}
        reason: {$ref: "#/components/schemas/Reason"}
        reason_tag: {type: string, description: Changes when `reason` does. Send it back as `seen`.}
        tag: {type: string, description: "Begin each statement's `query_id` with this, and set it as `log_comment`."}
        tokens: {type: array, items: {$ref: "#/components/schemas/FencingToken"}}
        fence: {$ref: "#/components/schemas/Fence"}
        attempt: {type: integer}
        deleted: {type: boolean, description: "Rows were deleted under this lease or one that it is nested in. ClickHouse could drop them as duplicates when they are inserted again, so turn its deduplication off."}
        timing: {$ref: "#/components/schemas/Timing"}
        asked_at: {$ref: "#/components/schemas/Time"}
        granted_at: {$ref: "#/components/schemas/Time"}
        ended_at: {$ref: "#/components/schemas/Time"}
        outcome: {type: string, description: "Why it stopped: as its release said, or `refused`, `expired`, `aborted`, `taken_over` or `released_now`."}
        error: {$ref: "#/components/schemas/Failure"}
    Failure:
      type: object
      x-go-type: lockengine.Error
      x-go-type-skip-optional-pointer: false
      required: [code, message]
      properties:
        code: {$ref: "#/components/schemas/Code"}
        message: {type: string}
        table: {type: string}
        reason: {$ref: "#/components/schemas/Reason"}
    ReleaseRequest:
      type: object
      additionalProperties: false
      properties:
        outcome: {type: string, enum: [succeeded, failed, cancelled, lost], description: "The default is `succeeded`. After any other, statements still running are killed. `lost` means that the holder stopped because it could not renew."}
        error: {type: string, maxLength: 4000, description: What went wrong.}
    Released:
      type: object
      required: [outcome]
      properties:
        outcome: {type: string, enum: [released, still_releasing]}
        remaining: {$ref: "#/components/schemas/Remaining"}
    Remaining:
      type: object
      description: What a releasing holder still waits for, or why a held one cannot be checked.
      x-go-type-skip-optional-pointer: false
      required: [message]
      properties:
        message: {type: string}
        mutations: {type: array, items: {$ref: "#/components/schemas/Mutation"}}
        unreachable: {type: array, items: {type: string}, description: Replicas that could not be checked.}
    Mutation:
      type: object
      required: [table, id, command, parts_to_do]
      properties:
        table: {type: string}
        id: {type: string}
        replica: {type: string}
        command: {type: string}
        parts_to_do: {type: integer}
        error: {type: string}
    Statements:
      type: object
      description: The holder's live statements. Left out when ClickHouse cannot be asked.
      x-go-type-skip-optional-pointer: false
      required: [count, longest_seconds]
      properties:
        count: {type: integer}
        longest_seconds: {$ref: "#/components/schemas/Seconds"}
    Holder:
      type: object
      required: [id, state, long_held, job, step, resources, since, fence, attempt]
      properties:
        id: {type: string}
        state: {type: string, enum: [held, releasing, stale]}
        long_held: {type: boolean}
        job: {type: string}
        job_id: {type: string, description: Its job's id under `/jobs`.}
        step: {type: string}
        transformation: {type: string}
        label: {type: string, description: What a schema change does.}
        person: {type: string, description: Who started it. A scheduled job has nobody.}
        parent: {type: string}
        resources: {type: array, items: {$ref: "#/components/schemas/Resource"}}
        since: {$ref: "#/components/schemas/Time"}
        heartbeat_at: {$ref: "#/components/schemas/Time"}
        process: {$ref: "#/components/schemas/Process"}
        fence: {$ref: "#/components/schemas/Fence"}
        attempt: {type: integer}
        tokens: {type: array, items: {$ref: "#/components/schemas/FencingToken"}}
        statements: {$ref: "#/components/schemas/Statements"}
        remaining: {$ref: "#/components/schemas/Remaining"}
    Waiter:
      type: object
      required: [id, job, step, table, position, reason, resources, since]
      properties:
        id: {type: string}
        job: {type: string}
        job_id: {type: string, description: Its job's id under `/jobs`.}
        step: {type: string}
        transformation: {type: string}
        label: {type: string}
        person: {type: string}
        table: {type: string, description: The table in whose queue it now stands. Empty for scratch tables.}
        position: {type: integer, description: "Its position in that queue, from 1."}
        reason: {$ref: "#/components/schemas/Reason"}
        long_wait: {type: boolean}
        resources: {type: array, items: {$ref: "#/components/schemas/Resource"}}
        since: {$ref: "#/components/schemas/Time"}
    NextCursor: {type: string, description: Send it as `cursor` for the next page. The last page has none.}
    LockList:
      type: object
      required: [holders, waiters]
      properties:
        holders: {type: array, items: {$ref: "#/components/schemas/Holder"}}
        waiters: {type: array, items: {$ref: "#/components/schemas/Waiter"}}
        statements_error: {type: string, description: Why the holders' statements are unknown.}
        next_cursor: {$ref: "#/components/schemas/NextCursor"}
    ActionRequest:
      type: object
      additionalProperties: false
      properties:
        reason: {type: string, description: For the audit log. Up to 500 characters.}
    KillMutationRequest:
      type: object
      additionalProperties: false
      required: [mutation_id]
      properties:
        table: {type: string, maxLength: 4100, description: Needed only if the id is not unique among the holder's tables.}
        mutation_id: {type: string, minLength: 1, maxLength: 200}
        reason: {type: string}
    DeclareGoneRequest:
      type: object
      additionalProperties: false
      required: [replica]
      properties:
        replica: {type: string, minLength: 1, maxLength: 1000, description: As `remaining.unreachable` spells it.}
        reason: {type: string}
    AuditRecord:
      type: object
      required: [id, at, action, target, outcome]
      properties:
        id: {type: integer, format: int64}
        at: {$ref: "#/components/schemas/Time"}
        person: {type: string}
        channel: {type: string, description: "`api`, `cli`, `page`, `mcp` or `system`."}
        action: {type: string}
        target: {type: string}
        reason: {type: string}
        outcome: {type: string}
        detail: {type: string}
    AuditList:
      type: object
      required: [records]
      properties:
        records: {type: array, items: {$ref: "#/components/schemas/AuditRecord"}}
        next_cursor: {$ref: "#/components/schemas/NextCursor"}
    ClientID:
      type: string
      maxLength: 100
      description: |
        Made by the client from letters, digits, `-`, `_` and `.`. Sending it again gives the same change or job, so a
        retry after a lost connection is safe. Left out, the server makes one.
    DatabaseName:
      type: string
      maxLength: 1000
      description: The database of tables that are named without one, unquoted. Left out, it is the server's.
    ChangeRequest:
      type: object
      additionalProperties: false
      required: [sql]
      properties:
        id: {$ref: "#/components/schemas/ClientID"}
        sql: {type: string}
        database: {$ref: "#/components/schemas/DatabaseName"}
        queue: {type: boolean, description: "Accept the offer, should there be one."}
        deadline: {$ref: "#/components/schemas/Time"}
    RebuildRequest:
      type: object
      description: What it leaves out stays as it is.
      additionalProperties: false
      required: [table]
      properties:
        id: {$ref: "#/components/schemas/ClientID"}
        table: {type: string, maxLength: 4100}
        order_by: {type: string, description: The new sorting key.}
        partition_by: {type: string, description: The new partition key.}
        engine: {type: string, description: "The new engine, with its arguments."}
        like: {type: string, maxLength: 4100, description: "An empty table whose whole definition is taken, before the three above."}
        hold_swap: {type: boolean, description: Keep the copy current until `swapChange` is called.}
        database: {$ref: "#/components/schemas/DatabaseName"}
        force: {$ref: "#/components/schemas/Force"}
        deadline: {$ref: "#/components/schemas/Time"}
    BackfillRequest:
      type: object
      additionalProperties: false
      required: [sql]
      properties:
        id: {$ref: "#/components/schemas/ClientID"}
        sql: {type: string, minLength: 1, description: The view's `CREATE MATERIALIZED VIEW`.}
        database: {$ref: "#/components/schemas/DatabaseName"}
        force: {$ref: "#/components/schemas/Force"}
        deadline: {$ref: "#/components/schemas/Time"}
    Force: {type: boolean, description: Start in spite of the plan's obstacles.}
    AcceptRequest:
      type: object
      additionalProperties: false
      properties:
        deadline: {$ref: "#/components/schemas/Time"}
    DryRunRequest:
      type: object
      additionalProperties: false
      required: [sql]
      properties:
        sql: {type: string}
        database: {$ref: "#/components/schemas/DatabaseName"}
    SourceRequest:
      type: object
      additionalProperties: false
      required: [source]
      properties:
        id: {$ref: "#/components/schemas/ClientID"}
        source: {type: string}
    JobRequest:
      type: object
      additionalProperties: false
      required: [load]
      properties:
        id: {$ref: "#/components/schemas/ClientID"}
        load: {type: string, maxLength: 1000}
    TableNames: {type: array, items: {type: string}}
    Offer:
      type: object
      description: The offer to run a change when its table is free. Its id is the change's.
      x-go-type: change.Offer
      x-go-type-skip-optional-pointer: false
      required: [id, expires_at]
      properties:
        id: {type: string}
        expires_at: {$ref: "#/components/schemas/Time"}
    ChangeStatus: {type: string, enum: [waiting, offered, queued, running, applied, failed, cancelled, busy, declined, expired], x-go-type: change.Status}
    Change:
      type: object
      x-go-type: change.Change
      required: [id, status, kind, class, label, table, tables, long_wait, submitted_at]
      properties:
        id: {type: string}
        status: {$ref: "#/components/schemas/ChangeStatus"}
        kind: {type: string, enum: [sql, migration, upload, source, function]}
        online: {type: string, description: "`rebuild` or `backfill`, if it is one. Its `kind` is then `sql`. Later releases may add values."}
        class: {type: string, description: What it does when its table is busy.}
        label: {type: string}
        person: {type: string}
        table: {type: string, description: The first of the tables that it writes.}
        tables: {$ref: "#/components/schemas/TableNames"}
        reads: {$ref: "#/components/schemas/TableNames"}
        statements: {$ref: "#/components/schemas/ChangeStatements"}
        database: {$ref: "#/components/schemas/DatabaseName"}
        skipped: {$ref: "#/components/schemas/SkippedSections"}
        rows: {type: integer, format: int64, description: What an upload stored.}
        notes: {type: array, items: {type: string}, description: "What a rebuild or backfill did, or, in the answer to an upload, what that left out."}
        warnings: {$ref: "#/components/schemas/Warnings"}
        progress: {$ref: "#/components/schemas/Progress"}
        workflow: {type: string, description: The workflow that owns its table.}
        job: {type: string, description: "Its job, once it has been queued."}
        offer: {$ref: "#/components/schemas/Offer"}
        reason: {$ref: "#/components/schemas/Reason"}
        long_wait: {type: boolean}
        error: {$ref: "#/components/schemas/Failure"}
        submitted_at: {$ref: "#/components/schemas/Time"}
        deadline: {$ref: "#/components/schemas/Time"}
        queued_at: {$ref: "#/components/schemas/Time"}
        started_at: {$ref: "#/components/schemas/Time"}
        ended_at: {$ref: "#/components/schemas/Time"}
    Warnings: {type: array, items: {type: string}, description: Risks that do not stop the change. Show them to the person.}
    Progress:
      type: object
      description: How far a rebuild or backfill has come. After its end this stays as it last was.
      x-go-type: change.Progress
      required: [phase, paused, hold_swap, cancelling, rows_done, rows_total, rows_per_second, seconds_left]
      properties:
        phase: {type: string, description: "`preparing`, `starting`, `copying`, `catching_up`, `ready`, `swapping` or `cleaning_up`. Later releases may add phases."}
        paused: {type: boolean, description: No further piece is copied. Inserts are still captured.}
        hold_swap: {type: boolean, description: The swap waits to be asked for.}
        cancelling: {type: boolean, description: "It has been cancelled, and has yet to clean up."}
        rows_done: {type: integer, format: int64}
        rows_total: {type: integer, format: int64, description: It grows with the inserts.}
        rows_per_second: {type: integer, format: int64, description: Zero unless it is copying.}
        seconds_left: {type: integer, format: int64, description: Zero unless it is copying.}
        old_table: {type: string, description: The table that keeps the rows and definition from before the swap.}
    Plan:
      type: object
      description: What a rebuild or backfill would do.
      x-go-type: change.Plan
      required: [definition, steps, rows, bytes_needed, bytes_free, dependents, obstacles]
      properties:
        definition: {type: string, description: "The `CREATE` statement of the rebuilt table, or of the view."}
        steps: {type: array, items: {type: string}}
        rows: {type: integer, format: int64, description: "The rows to copy, as of now."}
        bytes_needed: {type: integer, format: int64, description: On each replica.}
        bytes_free: {type: integer, format: int64, description: On the fullest replica.}
        dependents: {type: array, items: {type: string}, description: A sentence for each thing that reads or feeds the table.}
        obstacles: {type: array, items: {type: string}, description: "What keeps it from starting, unless it is forced."}
    ChangeStatements:
      type: array
      items:
        type: object
        x-go-type: change.Statement
        required: [sql, applied]
        properties:
          sql: {type: string, description: With passwords hidden.}
          line: {type: integer}
          applied: {type: boolean}
    SkippedSections:
      type: array
      description: The rollback sections of a migration tool's file, which are never run.
      items:
        type: object
        required: [marker, first_line, last_line]
        properties:
          marker: {type: string, description: The line that opens it.}
          first_line: {type: integer}
          last_line: {type: integer}
    ChangeList:
      type: object
      required: [changes]
      properties:
        changes: {type: array, items: {$ref: "#/components/schemas/Change"}}
        next_cursor: {$ref: "#/components/schemas/NextCursor"}
    Preview:
      type: object
      x-go-type: change.Preview
      required: [label, class, tables, resources, waits_for, can_queue, note]
      properties:
        label: {type: string}
        class: {type: string}
        tables: {$ref: "#/components/schemas/TableNames"}
        reads: {$ref: "#/components/schemas/TableNames"}
        resources: {type: array, items: {$ref: "#/components/schemas/Resource"}}
        waits_for: {type: array, items: {$ref: "#/components/schemas/Reason"}, description: Empty if it would run at once.}
        workflow: {type: string}
        can_queue: {type: boolean, description: Whether a busy table would bring an offer.}
        note: {type: string, description: What a dry run does not check.}
        statements: {$ref: "#/components/schemas/ChangeStatements"}
        skipped: {$ref: "#/components/schemas/SkippedSections"}
        warnings: {$ref: "#/components/schemas/Warnings"}
        plan: {$ref: "#/components/schemas/Plan"}
    BatchPreview:
      type: object
      x-go-type: change.BatchPreview
      required: [items, refused]
      properties:
        items:
          type: array
          items:
            type: object
            description: It has either a preview or an error.
            required: [line, label]
            properties:
              line: {type: integer}
              label: {type: string}
              preview: {$ref: "#/components/schemas/Preview"}
              error: {$ref: "#/components/schemas/Failure"}
        refused: {type: integer, description: How many items have an error.}
        skipped: {$ref: "#/components/schemas/SkippedSections"}
    BatchResult:
      type: object
      x-go-type: change.BatchResult
      required: [items, applied, failed]
      properties:
        items:
          type: array
          items:
            type: object
            required: [line, label, status]
            properties:
              id: {type: string}
              line: {type: integer}
              label: {type: string}
              status: {type: string}
              error: {$ref: "#/components/schemas/Failure"}
        applied: {type: integer}
        failed: {type: integer, description: Busy statements count as failed.}
        skipped: {$ref: "#/components/schemas/SkippedSections"}
    Event:
      type: object
      x-go-type: event.Event
      required: [id, kind, at, subject, label, tables, status]
      properties:
        id: {type: integer, format: int64}
        kind: {type: string, enum: [change, job]}
        at: {$ref: "#/components/schemas/Time"}
        subject: {type: string, description: The id of the change or job.}
        label: {type: string}
        tables: {$ref: "#/components/schemas/TableNames"}
        status: {type: string}
        job: {type: string}
        error: {$ref: "#/components/schemas/Failure"}
    JobStatus: {type: string, enum: [pending, running, completed, failed, cancelled, aborted], x-go-type: job.Status}
    Job:
      type: object
      x-go-type: job.Job
      required: [id, kind, name, status, scope, tables, long_wait, created_at, wait_seconds, duration_seconds, can_cancel, can_restart]
      properties:
        id: {type: string}
        kind: {type: string, enum: [change, load, failure, workflow, command]}
        name: {type: string}
        status: {$ref: "#/components/schemas/JobStatus"}
        scope: {type: string}
        person: {type: string}
        tables: {$ref: "#/components/schemas/TableNames"}
        load: {type: string}
        change: {type: string}
        workflow: {type: string}
        reason: {$ref: "#/components/schemas/Reason"}
        long_wait: {type: boolean}
        error: {$ref: "#/components/schemas/Failure"}
        created_at: {$ref: "#/components/schemas/Time"}
        started_at: {$ref: "#/components/schemas/Time"}
        ended_at: {$ref: "#/components/schemas/Time"}
        wait_seconds: {$ref: "#/components/schemas/Seconds"}
        duration_seconds: {$ref: "#/components/schemas/Seconds"}
        temporal:
          type: object
          required: [workflow_id]
          properties:
            workflow_id: {type: string}
            run_id: {type: string}
            url: {type: string, description: Its page in the Temporal UI.}
        can_cancel: {type: boolean}
        can_restart: {type: boolean}
        blockers: {$ref: "#/components/schemas/Blockers"}
        steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
        skipped: {$ref: "#/components/schemas/SkippedSections"}
    Step:
      type: object
      x-go-type: job.Step
      required: [lease, name, status, resources, created_at, wait_seconds, duration_seconds]
      properties:
        lease: {type: string}
        name: {type: string}
        status: {$ref: "#/components/schemas/JobStatus"}
        resources: {type: array, items: {$ref: "#/components/schemas/Resource"}}
        reason: {$ref: "#/components/schemas/Reason"}
        error: {$ref: "#/components/schemas/Failure"}
        aborted_by: {type: string}
        abort_reason: {type: string}
        blockers: {$ref: "#/components/schemas/Blockers"}
        created_at: {$ref: "#/components/schemas/Time"}
        started_at: {$ref: "#/components/schemas/Time"}
        ended_at: {$ref: "#/components/schemas/Time"}
        wait_seconds: {$ref: "#/components/schemas/Seconds"}
        duration_seconds: {$ref: "#/components/schemas/Seconds"}
    Requester:
      type: object
      x-go-type: history.Requester
      required: [lease]
      properties:
        lease: {type: string}
        job_id: {type: string}
        class: {type: string, enum: [change, optimize], description: Absent for a step.}
        job: {type: string}
        step: {type: string}
        transformation: {type: string}
        label: {type: string}
        person: {type: string}
        maintenance: {type: boolean}
    Blockers:
      type: array
      description: Whom it waited for, the longest first, and at most 20. No second counts twice.
      items:
        type: object
        x-go-type: history.Blocker
        description: |
          Without a `holder`, nobody held the table: a mutation that no holder started, or an outage, was in the way.
          With `behind`, the request stood behind that waiter, and shared its wait.
        required: [seconds]
        properties:
          table: {type: string}
          scratch: {type: string, description: "In place of a table, the transformation whose scratch tables were locked."}
          holder: {$ref: "#/components/schemas/Requester"}
          behind: {$ref: "#/components/schemas/Requester"}
          seconds: {$ref: "#/components/schemas/Seconds"}
    HistoryRecord:
      type: object
      x-go-type: history.Record
      required: [lease, resources, state, asked_at, wait_seconds, held_seconds]
      properties:
        lease: {type: string}
        job_id: {type: string}
        class: {type: string, enum: [change, optimize], description: Absent for a step.}
        job: {type: string}
        step: {type: string}
        transformation: {type: string}
        label: {type: string}
        person: {type: string}
        maintenance: {type: boolean}
        parent: {type: string}
        process: {type: string}
        role: {type: string, description: The process's role. A proxy's is `proxy`.}
        resources: {type: array, items: {$ref: "#/components/schemas/Resource"}}
        state: {type: string, enum: [waiting, held, releasing, ended]}
        outcome: {type: string, description: As a lease's.}
        ended_by: {type: string, description: The person who aborted or released it.}
        end_reason: {type: string}
        asked_at: {$ref: "#/components/schemas/Time"}
        granted_at: {$ref: "#/components/schemas/Time"}
        ended_at: {$ref: "#/components/schemas/Time"}
        wait_seconds: {$ref: "#/components/schemas/Seconds"}
        held_seconds: {$ref: "#/components/schemas/Seconds"}
        blockers: {$ref: "#/components/schemas/Blockers"}
    HistoryList:
      type: object
      required: [requests]
      properties:
        requests: {type: array, items: {$ref: "#/components/schemas/HistoryRecord"}}
        next_cursor: {$ref: "#/components/schemas/NextCursor"}
    WaitCosts:
      type: object
      x-go-type: history.Costs
      required: [tables, steps]
      properties:
        tables:
          type: array
          items:
            type: object
            required: [waits, seconds]
            properties:
              table: {type: string}
              scratch: {type: string}
              waits: {type: integer}
              seconds: {$ref: "#/components/schemas/Seconds"}
        steps:
          type: array
          items:
            type: object
            description: All runs of one step. `job_id` and `table` are those of the hold that caused the most waiting.
            required: [name, waits, seconds]
            properties:
              name: {type: string}
              job_id: {type: string}
              table: {type: string}
              scratch: {type: string}
              waits: {type: integer}
              seconds: {$ref: "#/components/schemas/Seconds"}
        left_out_seconds:
          type: number
          description: Only the period's 10,000 longest requests are counted. If there were more, none of the others lasted longer than this.
    JobList:
      type: object
      required: [jobs]
      properties:
        jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
        next_cursor: {$ref: "#/components/schemas/NextCursor"}
    Load:
      type: object
      x-go-type: job.Load
      required: [name, kind, table, runs, can_start]
      properties:
        name: {type: string}
        kind: {type: string}
        table: {type: string}
        source: {type: string}
        transformation: {type: string}
        runs: {type: string, description: Its SQL file or Temporal workflow.}
        workflow: {type: string}
        can_start: {type: boolean}
    LoadList:
      type: object
      required: [loads]
      properties:
        loads: {type: array, items: {$ref: "#/components/schemas/Load"}}
    Permissions:
      type: array
      maxItems: 100
      items:
        type: string
        description: "`locks:view`, `locks:manage`, `edit:lake`, `edit:warehouse`, `edit:writeback` or `admin`."
        x-go-type: access.Permission
    RoleNames: {type: array, maxItems: 100, items: {type: string}}
    Me:
      type: object
      required: [email, roles, permissions]
      properties:
        email: {type: string}
        roles: {$ref: "#/components/schemas/RoleNames"}
        permissions: {$ref: "#/components/schemas/Permissions"}
    NewUser:
      type: object
      additionalProperties: false
      required: [email]
      properties:
        email: {type: string}
        roles: {$ref: "#/components/schemas/RoleNames"}
    User:
      type: object
      required: [email, roles, permissions, created_at]
      properties:
        email: {type: string}
        roles: {$ref: "#/components/schemas/RoleNames"}
        permissions: {$ref: "#/components/schemas/Permissions"}
        created_at: {$ref: "#/components/schemas/Time"}
    UserList:
      type: object
      required: [users]
      properties:
        users: {type: array, items: {$ref: "#/components/schemas/User"}}
        next_cursor: {$ref: "#/components/schemas/NextCursor"}
    NewRole:
      type: object
      additionalProperties: false
      required: [name, permissions]
      properties:
        name: {type: string}
        permissions: {$ref: "#/components/schemas/Permissions"}
    Role:
      type: object
      required: [name, permissions, preset]
      properties:
        name: {type: string}
        permissions: {$ref: "#/components/schemas/Permissions"}
        preset: {type: boolean, description: A preset cannot be changed or removed.}
    RoleList:
      type: object
      required: [roles]
      properties:
        roles: {type: array, items: {$ref: "#/components/schemas/Role"}}
        next_cursor: {$ref: "#/components/schemas/NextCursor"}
    NewToken:
      type: object
      additionalProperties: false
      required: [email]
      properties:
        email: {type: string}
        name: {type: string, description: What the token is for.}
        expires_at: {$ref: "#/components/schemas/Time"}
    Token:
      type: object
      required: [id, email, created_at]
      properties:
        id: {type: string}
        email: {type: string}
        name: {type: string}
        token: {type: string, description: The secret. Only the answer that makes the token has it.}
        created_at: {$ref: "#/components/schemas/Time"}
        expires_at: {$ref: "#/components/schemas/Time"}
        last_used_at: {$ref: "#/components/schemas/Time"}
        revoked_at: {$ref: "#/components/schemas/Time"}
        warnings: {type: array, items: {type: string}, description: Who is shut out without it. Only the answer that revokes the token has them.}
    TokenList:
      type: object
      required: [tokens]
      properties:
        tokens: {type: array, items: {$ref: "#/components/schemas/Token"}}
        next_cursor: {$ref: "#/components/schemas/NextCursor"}
