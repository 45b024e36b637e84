// Prints what @clickhouse/client gets from the address in its argument, for the queries on stdin.
const { readFileSync } = require('node:fs')
const { Readable } = require('node:stream')
const { createClient, ClickHouseLogLevel } = require('@clickhouse/client')

const [url, id] = process.argv.slice(2)
const connect = (options) => createClient({ url, request_timeout: 90000, log: { level: ClickHouseLogLevel.OFF }, ...options })
const rows = async (client, query, options) => (await client.query({ query, format: 'JSONCompactEachRow', ...options })).json()

async function show(label, call) {
  try {
    console.log(label, '=>', JSON.stringify(await call()))
  } catch (error) {
    console.log(label, '=>', error.code, error.message)
  }
}

async function main() {
  const pool = connect({ compression: { request: true, response: true }, max_open_connections: 4 })
  const session = connect({ session_id: id })
  for (const line of readFileSync(0, 'utf8').trim().split('\n')) {
    await show(line, () => rows(pool, line))
  }
  const values = Array.from({ length: 100 }, (_, n) => ({ n, s: 'node' }))
  const insert = async (table) => (await pool.insert({ table, values: Readable.from(values), format: 'JSONEachRow' })).summary.written_rows
  await show('inserts', () => Promise.all(['t', 't', 't'].map(insert)))
  await show('missing', () => insert('nowhere'))
  await show('parameters', async () => (await session.command({
    query: "INSERT INTO {table:Identifier} SELECT number, 'x' FROM numbers({n:UInt8})", query_params: { table: 't', n: 4 },
  })).summary.written_rows)
  await show('query id', async () => (await rows(pool, 'SELECT queryID()', { query_id: id }))[0][0] === id)
  await show('progress', () => rows(pool, 'SELECT count() FROM numbers(5) WHERE NOT sleep(0.02)', {
    clickhouse_settings: { send_progress_in_http_headers: 1, http_headers_progress_interval_ms: '10', interactive_delay: '1000', max_block_size: '1' },
  }))
  await show('cancelled', () => rows(pool, 'SELECT sleep(1)', { abort_signal: AbortSignal.timeout(50) }))
  await session.command({ query: 'SET max_threads = 5' })
  await show('session', () => rows(session, "SELECT getSetting('max_threads'), count() FROM t"))
  await show('ping', () => pool.ping())
  await Promise.all([pool.close(), session.close()])
}

main()
