// Writes 400 rows with @clickhouse/client, waits for a line, and tries once more.
const assert = require('node:assert/strict')
const { once } = require('node:events')
const { Readable } = require('node:stream')
const { createClient, ClickHouseError } = require('@clickhouse/client')

process.on('SIGTERM', () => {})
const table = process.argv[2]
const connect = (options) => createClient({ url: process.env.TABLELOCK_CLICKHOUSE_URL, request_timeout: 90000, ...options })
const value = async (client, sql) => (await (await client.query({ query: sql, format: 'JSONCompactEachRow' })).json())[0][0]

async function main() {
  const pool = connect({ compression: { request: true, response: true }, max_open_connections: 4 })
  const session = connect({ session_id: 'mine' })
  assert.ok((await pool.ping()).success)

  await session.command({ query: 'CREATE TEMPORARY TABLE scratch AS SELECT 7 AS n' })
  assert.equal(await value(session, 'SELECT n FROM scratch'), 7)
  await assert.rejects(value(pool, 'SELECT n FROM scratch'), { type: 'UNKNOWN_TABLE' })
  assert.equal((await pool.command({ query: 'SELECT 1', query_id: 'my-query' })).query_id, 'my-query')
  assert.ok((await value(pool, 'SELECT queryID()')).startsWith(process.env.TABLELOCK_TAG))
  await pool.command({
    query: 'SELECT sleep(1.5)',
    clickhouse_settings: { send_progress_in_http_headers: 1, http_headers_progress_interval_ms: '1', wait_end_of_query: 1 },
  })
  const rows = Array.from({ length: 100 }, (_, n) => ({ n }))
  await Promise.all([1, 2, 3, 4].map(() => pool.insert({ table, values: Readable.from(rows), format: 'JSONEachRow' })))

  console.log('ready')
  await once(process.stdin, 'data')
  try {
    await session.insert({ table, values: [{ n: 1 }], format: 'JSONEachRow' })
    console.log('written')
  } catch (error) {
    assert.ok(error instanceof ClickHouseError, error)
    console.log(error.type, error.message)
  }
  process.exit()
}

main()
