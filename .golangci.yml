version: "2"

run:
  tests: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - mirror
    - modernize
    - nilerr
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - rowserrcheck
    - testifylint
    - unconvert
    - usestdlibvars
    - wastedassign
    # Left out on purpose:
    #   contextcheck, containedctx: releases outlive their caller's context by design.
    #   errname: the error codes are constants such as lockengine.Busy.
    #   exhaustive: most switches on a code want a few cases and a default.
    #   gosec: running commands and reading files that the user names is this program's job.
    #   misspell: the project writes "cancelled" and Temporal "canceled".
    #   wrapcheck: coded errors must reach the caller with their message unchanged.
    #   cyclop, funlen, lll: size is judged in review.

  settings:
    depguard:
      rules:
        lockengine-is-pure:
          files: ["**/lockengine/**", "!$test"]
          list-mode: strict
          # No clock either: see forbidigo.
          allow: [bytes$, cmp$, container/, encoding/, errors$, fmt$, iter$, maps$, math$, math/bits$, regexp$, slices$, sort$, strconv$, strings$, time$, unicode]
        # Imports point only down the table of packages in docs/architecture.md. These rules go
        # from the bottom up. Each denies one layer to all the layers below it.
        plain:
          files: [&lease "${base-path}/internal/lease/*.go", &lease-remote "${base-path}/internal/lease/remote/**", &model "${base-path}/internal/model/**", &rest "${base-path}/internal/rest/**", &temporal-contract "${base-path}/internal/temporal/contract/**", &config "${base-path}/internal/config/**", &task "${base-path}/internal/task/**", &reach "${base-path}/internal/reach/**", &workflows "${base-path}/workflows/**", "!$test"]
          deny: [{ pkg: github.com/tablelock/tablelock/internal/postgres }, { pkg: github.com/tablelock/tablelock/internal/clickhouse }]
        services:
          files: [*lease, *lease-remote, *model, *rest, *temporal-contract, *config, *task, *reach, *workflows, &postgres "${base-path}/internal/postgres/**", &clickhouse "${base-path}/internal/clickhouse/**", "!$test"]
          deny: [{ pkg: github.com/tablelock/tablelock/internal/lease/backend }]
        backend:
          files: [*lease, *lease-remote, *model, *rest, *temporal-contract, *config, *task, *reach, *workflows, *postgres, *clickhouse, &lease-backend "${base-path}/internal/lease/backend/**", "!$test"]
          deny: [{ pkg: github.com/tablelock/tablelock/internal/lease/release }]
        release:
          files: [*lease, *lease-remote, *model, *rest, *temporal-contract, *config, *task, *reach, *workflows, *postgres, *clickhouse, *lease-backend, &lease-release "${base-path}/internal/lease/release/**", "!$test"]
          deny: [{ pkg: github.com/tablelock/tablelock/internal/lease/holder }]
        holder:
          files: [*lease, *lease-remote, *model, *rest, *temporal-contract, *config, *task, *reach, *workflows, *postgres, *clickhouse, *lease-backend, *lease-release, &lease-holder "${base-path}/internal/lease/holder/**", "!$test"]
          deny: [{ pkg: github.com/tablelock/tablelock/internal/lease/admin }, { pkg: github.com/tablelock/tablelock/internal/lease/recovery }]
        supervision:
          files: [*lease, *lease-remote, *model, *rest, *temporal-contract, *config, *task, *reach, *workflows, *postgres, *clickhouse, *lease-backend, *lease-release, *lease-holder, &lease-admin "${base-path}/internal/lease/admin/**", &lease-recovery "${base-path}/internal/lease/recovery/**", "!$test"]
          deny: [{ pkg: github.com/tablelock/tablelock/internal/temporal/plugin }, { pkg: github.com/tablelock/tablelock/internal/temporal/queued }, { pkg: github.com/tablelock/tablelock/internal/temporal/lockworker }, { pkg: github.com/tablelock/tablelock/internal/auth }]
        temporal:
          files: [*lease, *lease-remote, *model, *rest, *temporal-contract, *config, *task, *reach, *workflows, *postgres, *clickhouse, *lease-backend, *lease-release, *lease-holder, *lease-admin, *lease-recovery, &temporal "${base-path}/internal/temporal/**", &auth "${base-path}/internal/auth/**", "!$test"]
          deny: [{ pkg: github.com/tablelock/tablelock/internal/joblog }, { pkg: github.com/tablelock/tablelock/internal/schemachange }, { pkg: github.com/tablelock/tablelock/internal/load }]
        jobs:
          files: [*lease, *lease-remote, *model, *rest, *temporal-contract, *config, *task, *reach, *workflows, *postgres, *clickhouse, *lease-backend, *lease-release, *lease-holder, *lease-admin, *lease-recovery, *temporal, *auth, &joblog "${base-path}/internal/joblog/**", &schemachange "${base-path}/internal/schemachange/**", &load "${base-path}/internal/load/**", "!$test"]
          deny: [{ pkg: github.com/tablelock/tablelock/worker }, { pkg: github.com/tablelock/tablelock/activities }, { pkg: github.com/tablelock/tablelock/changes }]
        go-api:
          files: [*lease, *lease-remote, *model, *rest, *temporal-contract, *config, *task, *reach, *workflows, *postgres, *clickhouse, *lease-backend, *lease-release, *lease-holder, *lease-admin, *lease-recovery, *temporal, *auth, *joblog, *schemachange, *load, &worker "${base-path}/worker/**", &activities "${base-path}/activities/**", &changes "${base-path}/changes/**", &tablelocktest "${base-path}/tablelocktest/**", "!$test"]
          deny: [{ pkg: github.com/tablelock/tablelock/internal/service }, { pkg: github.com/tablelock/tablelock/internal/proxy }]
        use-cases:
          files: [*lease, *lease-remote, *model, *rest, *temporal-contract, *config, *task, *reach, *workflows, *postgres, *clickhouse, *lease-backend, *lease-release, *lease-holder, *lease-admin, *lease-recovery, *temporal, *auth, *joblog, *schemachange, *load, *worker, *activities, *changes, *tablelocktest, &service "${base-path}/internal/service/**", &proxy "${base-path}/internal/proxy/**", "!$test"]
          deny: [{ pkg: github.com/tablelock/tablelock/api }]
        transport:
          files: [*lease, *lease-remote, *model, *rest, *temporal-contract, *config, *task, *reach, *workflows, *postgres, *clickhouse, *lease-backend, *lease-release, *lease-holder, *lease-admin, *lease-recovery, *temporal, *auth, *joblog, *schemachange, *load, *worker, *activities, *changes, *tablelocktest, *service, *proxy, &api "${base-path}/api/**", "!$test"]
          deny: [{ pkg: github.com/tablelock/tablelock/internal/server }, { pkg: github.com/tablelock/tablelock/internal/doctor }]
        server:
          files: [*lease, *lease-remote, *model, *rest, *temporal-contract, *config, *task, *reach, *workflows, *postgres, *clickhouse, *lease-backend, *lease-release, *lease-holder, *lease-admin, *lease-recovery, *temporal, *auth, *joblog, *schemachange, *load, *worker, *activities, *changes, *tablelocktest, *service, *proxy, *api, &server-public "${base-path}/server/**", &server "${base-path}/internal/server/**", &doctor "${base-path}/internal/doctor/**", "!$test"]
          deny: [{ pkg: github.com/tablelock/tablelock/internal/dev }]
        dev:
          files: [*lease, *lease-remote, *model, *rest, *temporal-contract, *config, *task, *reach, *workflows, *postgres, *clickhouse, *lease-backend, *lease-release, *lease-holder, *lease-admin, *lease-recovery, *temporal, *auth, *joblog, *schemachange, *load, *worker, *activities, *changes, *tablelocktest, *service, *proxy, *api, *server-public, *server, *doctor, &dev "${base-path}/internal/dev/**", "!$test"]
          deny: [{ pkg: github.com/tablelock/tablelock/internal/cli$ }, { pkg: github.com/tablelock/tablelock/internal/cli/ }]
        cli:
          files: [*lease, *lease-remote, *model, *rest, *temporal-contract, *config, *task, *reach, *workflows, *postgres, *clickhouse, *lease-backend, *lease-release, *lease-holder, *lease-admin, *lease-recovery, *temporal, *auth, *joblog, *schemachange, *load, *worker, *activities, *changes, *tablelocktest, *service, *proxy, *api, *server-public, *server, *doctor, *dev, &cli "${base-path}/internal/cli/**", "!$test"]
          deny: [{ pkg: github.com/tablelock/tablelock/test }]
        waits-needs-only-postgres:
          files: ["${base-path}/internal/lease/waits/**", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/tablelock/tablelock/lockengine, github.com/tablelock/tablelock/internal/lease$, github.com/tablelock/tablelock/internal/model, github.com/tablelock/tablelock/internal/postgres$]
        scan-needs-only-clickhouse:
          files: ["${base-path}/internal/scan/**", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/tablelock/tablelock/lockengine, github.com/tablelock/tablelock/internal/clickhouse]
        postgres-knows-no-clickhouse:
          files: [*postgres]
          deny: [{ pkg: github.com/tablelock/tablelock/internal/clickhouse }]
        sql-is-in-one-package:
          files: ["${base-path}/api/**", "${base-path}/internal/**", "!${base-path}/internal/postgres/**", "!${base-path}/internal/dev/**", "!$test"]
          deny: [{ pkg: github.com/jackc/pgx, desc: add a query to internal/postgres/query }]
        workflows-do-no-io:
          files: ["**/workflows/**", "!$test"]
          deny:
            - { pkg: github.com/jackc/pgx, desc: workflows reach PostgreSQL through activities }
            - { pkg: github.com/ClickHouse, desc: workflows reach ClickHouse through activities }
            - { pkg: net/http, desc: workflows reach the network through activities }
        dataflow-needs-no-service:
          files: ["**/dataflow/**", "!$test"]
          deny:
            - { pkg: github.com/tablelock/tablelock/internal, desc: dataflow may import only lockengine }
            - { pkg: go.temporal.io, desc: dataflow needs no service }
            - { pkg: github.com/jackc/pgx, desc: dataflow needs no service }
            - { pkg: github.com/ClickHouse, desc: dataflow needs no service }
        examples-use-the-public-api:
          files: ["**/examples/**", "!$test"]
          deny:
            - { pkg: github.com/tablelock/tablelock/internal, desc: a copy of an example cannot import internal packages }
    errcheck:
      exclude-functions:
        # Nothing useful can be done when the terminal cannot be written.
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    forbidigo:
      analyze-types: true
      forbid:
        - { pattern: '^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$', msg: lockengine has no clock }
        - { pattern: '^fmt\.(Print|Scan)', msg: lockengine does no I/O }
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,testing.TB" }]
        - name: context-keys-type
        - name: dot-imports
        - name: error-return
        - name: errorf
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: unreachable-code
        - name: var-declaration
    testifylint:
      # Whether a failed check should stop the test is the author's call.
      disable: [require-error]

  exclusions:
    generated: lax
    rules:
      - linters: [forbidigo]
        path-except: ^lockengine/
      - linters: [forbidigo]
        path: _test\.go$
      # The deprecation steers callers to Within. The field still carries the wait.
      - linters: [staticcheck]
        path: ^(internal|test)/
        text: 'SA1019: \S*\.Wait is deprecated'
      # Released names stay tested.
      - linters: [staticcheck]
        path: ^test/
        text: 'SA1019: .*\.Token is deprecated'
      # A deferred Close of something only read has nothing to report. Writers check theirs.
      - linters: [errcheck]
        source: '^\s*defer .*(\.Close\(.*\)|\.Rollback\(.*\)|os\.Remove(All)?\(.*\))'

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/tablelock/tablelock]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
