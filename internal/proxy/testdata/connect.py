"""Prints what clickhouse-connect gets from the address in its argument, for the queries on stdin."""
import sys
from collections.abc import Callable

import clickhouse_connect
from clickhouse_connect.driver.external import ExternalData


def show(label: str, call: Callable[[], object]) -> None:
    try:
        print(label, "=>", call())
    except Exception as error:  # The client does not know every type.
        print(label, "=>", type(error).__name__, str(error).split("(for url")[0])


client = clickhouse_connect.get_client(dsn=sys.argv[1])
for line in sys.stdin:
    show(line.strip(), lambda: client.query(line).result_rows)

for method in ["lz4", "zstd", "gzip"]:
    writer = clickhouse_connect.get_client(dsn=sys.argv[1], compress=method)
    show(method, lambda: writer.insert("t", [[n, method] for n in range(100)]).written_rows)
show("raw", lambda: client.raw_insert("t", insert_block=b"1,a\n2,b\n", fmt="CSV").written_rows)
show("missing", lambda: client.raw_insert("nowhere", insert_block=b"1\n", fmt="CSV"))
wanted = ExternalData(file_name="wanted", data=b"1\n99\n", fmt="CSV", structure=["n UInt64"])
show("external", lambda: client.query("SELECT * FROM t WHERE n IN wanted ORDER BY n, s", external_data=wanted).result_rows)
show("external insert", lambda: client.command("INSERT INTO {t:Identifier} SELECT n, 'external' FROM wanted", {"t": "t"}, external_data=wanted).written_rows)
show("query id", lambda: client.query("SELECT queryID()", settings={"query_id": sys.argv[2]}).first_row[0] == sys.argv[2])
slowly = {"send_progress_in_http_headers": 1, "http_headers_progress_interval_ms": 10, "interactive_delay": 1000, "max_block_size": 1}
show("progress", lambda: client.command("SELECT count() FROM numbers(5) WHERE NOT sleep(0.02)", settings=slowly))
show("late error", lambda: client.command("SELECT sum(throwIf(number = 4)) FROM numbers(5) WHERE NOT sleep(0.02)", settings=slowly))
client.command("SET max_threads = 5")
show("session", lambda: client.query("SELECT getSetting('max_threads'), count() FROM t").result_rows)
show("ping", client.ping)
