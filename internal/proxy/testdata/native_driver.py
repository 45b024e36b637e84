"""Prints what clickhouse-driver gets from the address in its argument, for the queries on stdin."""
import sys

from clickhouse_driver import Client, errors


def show(client: Client, sql: str, **options: object) -> None:
    try:
        print(sql, "=>", client.execute(sql, with_column_types=True, **options))
    except errors.ServerException as error:
        print(sql, "=>", error.code, error.message.split("Stack trace")[0])
    except Exception as error:  # The driver does not know every type.
        print(sql, "=>", type(error).__name__)


client = Client.from_url(sys.argv[1])
for line in sys.stdin:
    show(client, line.strip())

show(client, "INSERT INTO t VALUES", params=((n, str(n)) for n in range(300)), settings={"insert_block_size": 100})
show(client, "INSERT INTO t VALUES", params=[[1, 2], ["a", "b"]], columnar=True)
show(client, "INSERT INTO nowhere VALUES", params=[(1,)])
wanted = {"name": "wanted", "structure": [("n", "UInt64")], "data": [{"n": 1}, {"n": 299}]}
show(client, "SELECT * FROM t WHERE n IN wanted ORDER BY n, s", external_tables=[wanted])
show(client, "INSERT INTO t SELECT n, 'external' FROM wanted", external_tables=[wanted])
show(client, "SELECT queryID() = %(id)s AS mine, getSetting('max_threads')", params={"id": sys.argv[2]}, query_id=sys.argv[2], settings={"max_threads": 3})
show(client, "SELECT 1", settings={"send_logs_level": "trace"})

counting = client.execute_with_progress("SELECT count() FROM numbers(3) WHERE NOT sleep(0.02)", settings={"interactive_delay": 1000, "max_block_size": 1})
print("progress:", list(counting)[-1], counting.get_result())

client.execute("SET max_threads = 5")
endless = client.execute_with_progress("SELECT sum(number) FROM system.numbers", settings={"interactive_delay": 1000})
next(endless)
client.cancel()
show(client, "SELECT getSetting('max_threads'), count() FROM t")
