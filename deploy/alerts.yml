# Prometheus alert rules for tablelock. docs/operations/monitoring.md describes them.
#
# Every server reports the same figures, so the rules take the largest. If one
# Prometheus scrapes several deployments, give each a job name of its own.
groups:
  - name: tablelock
    rules:
      - alert: TablelockStaleHolder
        expr: max by (job) (tablelock_holders{state="stale"}) > 0
        # With the default timing a stale holder is taken over within 30 seconds.
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A holder has stopped reporting and has not been taken over
          description: Takeover waits while Temporal or ClickHouse is down. Run 'tablelock doctor', then 'tablelock release LEASE'.

      - alert: TablelockLongHeld
        expr: max by (job) (tablelock_long_held_holders) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A step has held its locks for over three times as long as usual
          description: Find it with 'tablelock locks'. If it is stuck, run 'tablelock abort LEASE'.

      - alert: TablelockLongReleasing
        expr: max by (job) (tablelock_oldest_releasing_seconds) > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A lock has been Releasing for over ten minutes
          description: Run 'tablelock locks' to see what it waits for, such as a failing mutation or a replica that does not answer.

      - alert: TablelockLongWait
        expr: max by (job) (tablelock_oldest_wait_seconds) > max by (job) (tablelock_long_wait_threshold_seconds)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A request has waited for longer than timing.long_wait
          description: Run 'tablelock locks' to see its reason.

      - alert: TablelockProxyRefuses
        expr: sum by (job) (increase(tablelock_proxy_statements_total{outcome=~"busy|unavailable"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The proxy has refused statements that could not get their locks
          description: Their writers may have dropped those rows. Run 'tablelock locks'.

      - alert: TablelockNotGranting
        expr: max by (job) (tablelock_outbox_oldest_seconds) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A lock workflow has decided nothing for over a minute
          description: Temporal is down, or no lock worker is polling. Run 'tablelock doctor'.

      - alert: TablelockCannotReadPostgreSQL
        expr: tablelock_postgresql_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A server cannot read PostgreSQL
          description: Holders that cannot renew stop their work, and the alerts about locks cannot fire. Run 'tablelock doctor'.

      - alert: TablelockCannotWatchClickHouse
        expr: tablelock_clickhouse_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A server cannot see the statements on every ClickHouse replica
          description: No lock passes on until ClickHouse is seen to be quiet. Run 'tablelock doctor'.
