"""Writes manifest.json and selections.json from the project in shop/, with real dbt-core.

Run it with a Python that has dbt-core: python record.py
Parsing and listing need no warehouse, so an adapter that does nothing stands in for dbt-clickhouse.
"""
import dataclasses
import json
import pathlib
import sys
import tempfile
import types

from dbt.adapters.base import AdapterPlugin
from dbt.adapters.contracts.connection import Credentials
from dbt.adapters.sql import SQLAdapter, SQLConnectionManager
from dbt.cli.main import dbtRunner

SELECTIONS = [
    "orders", "+orders", "orders+", "1+orders", "stg_orders+2", "2+revenue+1", "@stg_orders", "@countries",
    "orders customers", "tag:nightly,tag:hourly", "+orders,+customers_history", "tag:night*", "tag:pii+", "tag:[hs]*", "tag:[!n]*",
    "*", "stg_*", "staging.stg_*", "marts", "marts.finance", "shop.marts.*", "shop", "marts.*.rev*", "fqn:orders", "*orders",
    "forecast", "forecast.v1", "forecast_v2", "shop.marts.finance.forecast.v2", "retired", "nothing",
    "models/marts", "models/marts/finance/", "./models/staging", "path:models/*/stg_*.sql", "models/**/revenue.sql",
    "path:models/marts/marts.yml", "path:seeds", "orders.sql", "countries.csv", "file:page_views", "file:stg_*",
    "source:raw", "source:raw.orders+", "source:shop.raw.c*", "source:*", "+exposure:board_report", "exposure:shop.*",
    "package:shop", "package:this", "config.materialized:incremental", "config.tags:hourly", "config.meta.pii:true",
    "config.schema:finance", "resource_type:snapshot", "resource_type:test", "group:finance", "access:public",
    "marts --exclude tag:nightly", "+revenue --exclude +customers", "--exclude marts+ source:*",
]


@dataclasses.dataclass
class NoCredentials(Credentials):
    type = "clickhouse"
    unique_field = "none"

    def _connection_keys(self):
        return ("database", "schema")


class NoConnections(SQLConnectionManager):
    TYPE = "clickhouse"


class NoAdapter(SQLAdapter):
    ConnectionManager = NoConnections
    date_function = classmethod(lambda cls: "now()")


def dbt(scratch, *args):
    result = dbtRunner().invoke([*args, "--quiet", "--no-send-anonymous-usage-stats", f"--project-dir={here / 'shop'}",
                                 f"--profiles-dir={scratch}", f"--target-path={scratch}", f"--log-path={scratch}"])
    if not result.success:
        raise SystemExit(f"dbt {args}: {result.exception}")
    return result.result


here = pathlib.Path(__file__).resolve().parent
with tempfile.TemporaryDirectory() as folder:
    scratch = pathlib.Path(folder)
    (scratch / "dbt_project.yml").write_text("name: dbt_clickhouse\n")
    (scratch / "profiles.yml").write_text("shop: {target: t, outputs: {t: {type: clickhouse, database: '', schema: dwh}}}\n")
    NoConnections.__abstractmethods__ = NoAdapter.__abstractmethods__ = frozenset()
    sys.modules["dbt.adapters.clickhouse"] = types.SimpleNamespace(Plugin=AdapterPlugin(NoAdapter, NoCredentials, folder))
    sys.modules["dbt.adapters.clickhouse.__about__"] = types.SimpleNamespace(version="1.0.0")

    dbt(scratch, "parse")
    manifest = json.loads((scratch / "manifest.json").read_text())
    manifest.update(macros={}, docs={})
    for node in manifest["nodes"].values():
        node.pop("root_path", None)
    (here / "manifest.json").write_text(json.dumps(manifest) + "\n")

    lines = []
    for selection in SELECTIONS:
        select, _, exclude = (part.strip() for part in selection.partition("--exclude"))
        flags = ["--select", select] * bool(select) + ["--exclude", exclude] * bool(exclude)
        listed = dbt(scratch, "ls", *flags, "--indirect-selection=empty", "--output=json", "--output-keys=unique_id")
        ids = sorted(json.loads(row)["unique_id"] for row in listed)
        lines.append(json.dumps({"select": select, "exclude": exclude, "ids": ids}))
    (here / "selections.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
