# Run with: promtool test rules deploy/alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a busy but healthy deployment is silent
    interval: 1m
    input_series:
      - {series: 'tablelock_holders{state="held", job="t"}', values: 9+0x10}
      - {series: 'tablelock_holders{state="stale", job="t"}', values: 0 1 0 1 0 1 0 1 0 1 1}
      - {series: 'tablelock_long_held_holders{job="t"}', values: 0+0x10}
      - {series: 'tablelock_oldest_releasing_seconds{job="t"}', values: 0+60x10}
      - {series: 'tablelock_oldest_wait_seconds{job="t"}', values: 900+0x10}
      - {series: 'tablelock_long_wait_threshold_seconds{job="t"}', values: 1200+0x10}
      - {series: 'tablelock_outbox_oldest_seconds{job="t"}', values: 2+0x10}
      - {series: 'tablelock_proxy_statements_total{outcome="locked", job="t"}', values: 0+500x10}
      - {series: 'tablelock_proxy_statements_total{outcome="busy", job="t"}', values: 3+0x10}
      - {series: 'tablelock_postgresql_up{job="t"}', values: 1+0x10}
      - {series: 'tablelock_clickhouse_up{job="t"}', values: 1+0x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 10m, exp_samples: []}

  - name: each trouble fires its alert, once for two servers
    interval: 1m
    input_series:
      - {series: 'tablelock_holders{state="stale", job="t", instance="a"}', values: 1+0x10}
      - {series: 'tablelock_holders{state="stale", job="t", instance="b"}', values: 1+0x10}
      - {series: 'tablelock_long_held_holders{job="t"}', values: 1+0x10}
      - {series: 'tablelock_proxy_statements_total{outcome="busy", job="t"}', values: 0+1x10}
      - {series: 'tablelock_oldest_releasing_seconds{job="t"}', values: 300+60x10}
      - {series: 'tablelock_oldest_wait_seconds{job="t"}', values: 900+60x10}
      - {series: 'tablelock_long_wait_threshold_seconds{job="t"}', values: 1200+0x10}
      - {series: 'tablelock_outbox_oldest_seconds{job="t"}', values: 0+60x10}
      - {series: 'tablelock_postgresql_up{job="t"}', values: 0+0x10}
      - {series: 'tablelock_clickhouse_up{job="t"}', values: 0+0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="TablelockStaleHolder"}', value: 1}
          - {labels: '{alertname="TablelockLongHeld"}', value: 1}
          - {labels: '{alertname="TablelockLongReleasing"}', value: 1}
          - {labels: '{alertname="TablelockLongWait"}', value: 1}
          - {labels: '{alertname="TablelockProxyRefuses"}', value: 1}
          - {labels: '{alertname="TablelockNotGranting"}', value: 1}
          - {labels: '{alertname="TablelockCannotReadPostgreSQL"}', value: 1}
          - {labels: '{alertname="TablelockCannotWatchClickHouse"}', value: 1}
