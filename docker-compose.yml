# tablelock with everything that it needs, on one host. See docs/operations/deploy.md.
name: tablelock

x-check: &check
  interval: 5s
  timeout: 3s
  retries: 24

x-temporal-tools: &temporal-tools
  image: temporalio/admin-tools:1.31.2
  entrypoint: [sh, -euc]
  restart: on-failure:5

services:
  postgres:
    image: postgres:18.6
    restart: unless-stopped
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: tablelock
      POSTGRES_PASSWORD: &postgres-password ${POSTGRES_PASSWORD:?set it in .env, as docs/operations/deploy.md shows}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      <<: *check
      # Over TCP, because the first start runs a temporary server on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tablelock]

  # Creates or upgrades Temporal's two databases, and exits.
  temporal-schema:
    <<: *temporal-tools
    depends_on:
      postgres: { condition: service_healthy }
    environment:
      SQL_PLUGIN: postgres12
      SQL_HOST: postgres
      SQL_PORT: "5432"
      SQL_USER: tablelock
      SQL_PASSWORD: *postgres-password
    command:
      - |
        migrate() {
          temporal-sql-tool --db "$$1" create
          temporal-sql-tool --db "$$1" setup-schema -v 0.0
          temporal-sql-tool --db "$$1" update-schema -d "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        migrate temporal temporal
        migrate temporal_visibility visibility

  temporal:
    image: temporalio/server:1.31.2
    restart: unless-stopped
    depends_on:
      temporal-schema: { condition: service_completed_successfully }
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: tablelock
      POSTGRES_PWD: *postgres-password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/config/dynamicconfig/tablelock.yaml
    ports: ["127.0.0.1:7233:7233"]
    volumes: ["./deploy/temporal.yaml:/etc/temporal/config/dynamicconfig/tablelock.yaml:ro"]
    healthcheck:
      <<: *check
      test: [CMD, nc, -z, 127.0.0.1, "7233"]

  # Creates the namespace "default" if it is missing, and exits.
  temporal-namespace:
    <<: *temporal-tools
    depends_on:
      temporal: { condition: service_healthy }
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    command:
      - temporal operator namespace describe -n default || temporal operator namespace create -n default --retention 72h

  temporal-ui:
    image: temporalio/ui:2.55.0
    restart: unless-stopped
    depends_on:
      temporal: { condition: service_healthy }
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:8233:8080"]
    healthcheck:
      <<: *check
      test: [CMD, nc, -z, 127.0.0.1, "8080"]

  clickhouse:
    image: clickhouse/clickhouse-server:26.7.5.10
    restart: unless-stopped
    environment:
      CLICKHOUSE_USER: tablelock
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?set it in .env, as docs/operations/deploy.md shows}
      CLICKHOUSE_DEFAULT_ACCESS_MANAGEMENT: "1"
    ports: ["127.0.0.1:8123:8123", "127.0.0.1:9000:9000"]
    volumes: ["clickhouse:/var/lib/clickhouse"]
    ulimits:
      nofile: 262144
    healthcheck:
      <<: *check
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]

  tablelock:
    build: .
    restart: unless-stopped
    depends_on:
      postgres: { condition: service_healthy }
      clickhouse: { condition: service_healthy }
      temporal-namespace: { condition: service_completed_successfully }
    environment:
      DATABASE_URL: postgres://tablelock:${POSTGRES_PASSWORD}@postgres:5432/tablelock?sslmode=disable
      CLICKHOUSE_URL: http://tablelock:${CLICKHOUSE_PASSWORD}@clickhouse:8123
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:8480:8480", "127.0.0.1:8124:8124", "127.0.0.1:9001:9001"]
    volumes: ["./deploy/tablelock.yaml:/etc/tablelock/tablelock.yaml:ro"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 40s
    healthcheck:
      <<: *check
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8480/readyz"]

volumes:
  postgres:
  clickhouse:
