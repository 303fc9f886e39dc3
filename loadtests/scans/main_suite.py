"""The main suite: five readers over five shapes of table."""

import re
from dataclasses import replace

from loadtests.harness.datasets import BIG, CSV, SMALL, TPCH, WIDE
from loadtests.harness.workload import BUCKET, JOIN, SELECTIVE, Query, Workload

Q6 = """
    SELECT sum(l_extendedprice * l_discount) FROM {lineitem}
    WHERE l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01'
      AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24
"""
Q12 = """
    SELECT l_shipmode,
           sum(CASE WHEN o_orderpriority IN ('1-URGENT', '2-HIGH') THEN 1 ELSE 0 END),
           sum(CASE WHEN o_orderpriority NOT IN ('1-URGENT', '2-HIGH') THEN 1 ELSE 0 END)
    FROM {orders} JOIN {lineitem} ON o_orderkey = l_orderkey
    WHERE l_shipmode IN ('MAIL', 'SHIP') AND l_commitdate < l_receiptdate AND l_shipdate < l_commitdate
      AND l_receiptdate >= DATE '1994-01-01' AND l_receiptdate < DATE '1995-01-01'
    GROUP BY l_shipmode ORDER BY l_shipmode
"""
WIDE_COLUMNS = ["c10", "c50", "c90"]
WIDE_SUMS = "SELECT sum(c10), sum(c50), sum(c90) FROM {wide}"
POINT = "SELECT count(*), sum(c50) FROM {wide} WHERE c0 BETWEEN 251000 AND 253399"
CSV_TOTALS = "SELECT o_orderstatus, count(*), sum(o_totalprice) FROM {orders} GROUP BY 1 ORDER BY 1"


def sql(engine: str, text: str, kind: str = "parquet", **tables: str) -> Query:
    """`text` on DuckDB, DataFusion or Polars, with each {name} standing for the folder given for it."""
    if engine == "duckdb":
        globs = {name: f"read_{kind}('s3://{BUCKET}/{folder}/*.{kind}')" for name, folder in tables.items()}
        return Query("loadtests.harness.engines:duckdb", {"sql": text.format(**globs)})
    arguments = {"sql": text.format(**{name: name for name in tables}), "tables": tables}
    return Query(
        f"loadtests.harness.engines:{engine}", arguments | ({} if kind == "parquet" else {"kind": kind})
    )


def _q6(reader, data, speedup=None):
    folder = f"{data.name}/lineitem"
    if reader in ("dataset", "loop"):
        query = Query(f"loadtests.harness.engines:{reader}", {"folder": folder})
    else:
        query = sql(reader, Q6, lineitem=folder)
    return Workload(f"{reader} {data.name} q6", (data,), (query,), speedup=speedup, tags=("parquet",))


def _wide(reader):
    if reader in ("dataset", "loop"):
        query = Query(f"loadtests.harness.engines:{reader}", {"folder": "wide", "columns": WIDE_COLUMNS})
    else:
        query = sql(reader, WIDE_SUMS, wide="wide")
    return Workload(f"{reader} wide", (WIDE,), (query,), tags=("parquet",))


def _csv(engine):
    return Workload(f"{engine} csv", (CSV,), (sql(engine, CSV_TOTALS, "csv", orders="csv/orders"),))


_JOIN = sql("duckdb", Q12, orders="tpch/orders", lineitem="tpch/lineitem")
_POINT = sql("duckdb", POINT, wide="wide")

_ALL = (
    _q6("duckdb", TPCH, speedup=5),
    Workload("duckdb tpch q12", (TPCH,), (_JOIN,), bound=JOIN, tags=("parquet",)),
    _q6("duckdb", BIG),
    _q6("duckdb", SMALL),
    _wide("duckdb"),
    Workload("duckdb wide point", (WIDE,), (_POINT,), bound=SELECTIVE, tags=("parquet",)),
    _csv("duckdb"),
    *(_q6("datafusion", data) for data in (TPCH, BIG, SMALL)),
    _wide("datafusion"),
    _csv("datafusion"),
    *(_q6("polars", data) for data in (TPCH, BIG, SMALL)),
    _wide("polars"),
    _q6("dataset", TPCH),
    _q6("dataset", SMALL),
    _wide("dataset"),
    _q6("loop", TPCH),
    _q6("loop", BIG),
    _q6("loop", SMALL, speedup=10),
    _wide("loop"),
)
# The engines' own scans of the three tables with few files. These are run under more conditions.
_CORE = re.compile(r"(?!loop).* (tpch q\d+|big q6|wide)")
WORKLOADS = tuple(
    replace(one, tags=(*one.tags, "core")) if _CORE.fullmatch(one.name) else one for one in _ALL
)
