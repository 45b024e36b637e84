"""Writes 400 rows with clickhouse-connect, waits for a line, and tries once more."""
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import clickhouse_connect
from clickhouse_connect.driver.exceptions import DatabaseError

signal.signal(signal.SIGTERM, signal.SIG_IGN)
table = sys.argv[1]


def var(name):
    return os.environ["TABLELOCK_CLICKHOUSE_" + name]


def insert(compress):
    # Each client makes up a session id of its own.
    own = clickhouse_connect.get_client(
        host=var("HOST"), port=int(var("PORT")), username=var("USER"), password=var("PASSWORD"), compress=compress)
    own.insert(table, [[n] for n in range(100)])


client = clickhouse_connect.get_client(dsn=var("URL"))
assert client.ping()
client.command("SET max_block_size = 123")
assert client.command("SELECT getSetting('max_block_size')") == 123
result = client.query("SELECT queryID()", settings={"query_id": "my-query"})
assert result.query_id == "my-query" and result.first_row[0].startswith(os.environ["TABLELOCK_TAG"])
client.command("SELECT sleep(1.5)", settings={"send_progress_in_http_headers": 1, "http_headers_progress_interval_ms": 1})
with ThreadPoolExecutor(4) as pool:
    list(pool.map(insert, ["lz4", "zstd", "gzip", False]))

print("ready", flush=True)
input()
try:
    client.insert(table, [[1]], column_names=["n"], column_type_names=["UInt64"])
    print("written")
except DatabaseError as error:
    print(error)
