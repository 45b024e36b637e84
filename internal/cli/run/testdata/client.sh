# Writes 400 rows with curl, waits for a line, and tries once more.
set -eu
trap '' TERM
table=$1
post() { params=$1; shift; curl -sS --fail-with-body "$TABLELOCK_CLICKHOUSE_URL/?$params" "$@"; }

post session_id=mine -d 'SET max_block_size = 123'
test "$(post session_id=mine -d "SELECT getSetting('max_block_size')")" = 123
test "$(post session_id=other -d "SELECT getSetting('max_block_size')")" != 123
post query_id=my-query -i -d 'SELECT 1' | grep -q '^X-ClickHouse-Query-Id: my-query'
test "$(post enable_http_compression=1 -H 'Accept-Encoding: gzip' -d 'SELECT 42' | gunzip)" = 42
for _ in 1 2 3 4; do
  seq 100 | gzip | post "query=INSERT+INTO+$table+FORMAT+TSV" -H 'Content-Encoding: gzip' -X POST -T - &
done
wait

echo ready
read -r _
post '' -d "INSERT INTO $table VALUES (1)" && echo written
