# Every key, set to something other than its default.
listen: 0.0.0.0:8443
public_url: https://locks.example.com
temporal_ui_url: https://temporal.example.com
tls: {cert_file: tls/cert.pem, key_file: /etc/tls/key.pem}
areas:
  lake: ["lake.*"]
  warehouse: ["dwh.*"]
  writeback: ["dwh.wb_*", "dwh.größe"]
workflows:
  - name: sales-nightly
    tables: [dwh.customers, "dwh.fact_*"]
    alerts: ["https://hooks.example.com/etl"]
loads:
  - {name: customers-crm, kind: dimension, table: dwh.customers, source: CRM, sql_file: loads/customers.sql}
  - {name: orders-sync, kind: lake-sync, table: lake.orders, temporal: {workflow: SyncOrders, task_queue: etl}}
  - name: customers-history
    kind: history
    table: dwh.customers
    source: 007
    transformation: customers
    history_table: dwh.customers_history
    sql_file: loads/history.sql
clickhouse: {fence: client, cluster: main, writers: ["https://etl:secret@clickhouse.example.com"]}
timing:
  heartbeat: 1s
  stale_after: 2s
  takeover_after: 3s
  change_wait: 500ms
  offer_ttl: 1h30m
  abort_wait: 6s
  long_wait: 7m
  long_held: 1d
changes: {allow: [s3], piece_rows: 1000}
oidc: {issuer: "https://id.example.com", client_id: tablelock, client_secret: secret, redirect_url: "https://locks.example.com/back", assume_verified: true}
retention: {history: 30d, audit: 48h}
proxy:
  http: ":8124"
  native: "127.0.0.1:9001"
  tls: {cert_file: tls/proxy.pem, key_file: /etc/tls/proxy.key}
  clickhouse_native: clickhouse:9440
  tables: ["dwh.*"]
  max_wait: 30s
  max_connections: 100
  max_waiting: 50
