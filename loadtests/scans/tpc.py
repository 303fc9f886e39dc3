"""The tpc suite: TPC-H's 22 queries and twelve of TPC-DS's, each alone and cold, at scale factor 1.

The queries' texts come from DuckDB's extensions. These runs follow neither benchmark's rules, and their
results are not comparable with published ones.
"""

import json
import re
from pathlib import Path

from loadtests.harness.datasets import tpchgen
from loadtests.harness.engines import datafusion_context, duckdb_connection, duckdb_with
from loadtests.harness.workload import BUCKET, DATA, JOIN, Dataset, Query, Workload

TPCH_PARTS = {"lineitem": 8, "orders": 8, "partsupp": 4, "part": 2, "customer": 2}
TPCH_PARTS |= {"supplier": 1, "nation": 1, "region": 1}
TPCDS_SAMPLE = (3, 7, 19, 27, 34, 42, 43, 52, 55, 68, 73, 96)


def _save_queries(folder: Path, connection, kind: str) -> None:
    texts = dict(connection.execute(f"SELECT query_nr, query FROM {kind}_queries()").fetchall())
    (folder / "queries.json").write_text(json.dumps(texts))


def _tpch(folder: Path) -> None:
    for table, parts in TPCH_PARTS.items():
        tpchgen(folder, "parquet", table, parts)
    _save_queries(folder, duckdb_with("tpch"), "tpch")


def _tpcds(folder: Path) -> None:
    connection = duckdb_with("tpcds")
    connection.execute("CALL dsdgen(sf = 1)")
    for (table,) in connection.execute("SHOW TABLES").fetchall():
        connection.execute(f"COPY {table} TO '{folder / table}' (FORMAT parquet, FILE_SIZE_BYTES '32MB')")
    _save_queries(folder, connection, "tpcds")


DATASETS = {"tpch": Dataset("tpch-all", _tpch), "tpcds": Dataset("tpcds", _tpcds)}


def _text_and_tables(name: str, number: int) -> tuple[str, list[str]]:
    folder = DATA / BUCKET / name
    text = json.loads((folder / "queries.json").read_text())[str(number)]
    words = set(re.findall(r"\w+", text.lower()))
    return text, sorted(path.name for path in folder.iterdir() if path.name in words)


def _ordered(rows) -> list:
    """Rows that tie may come in any order."""
    return sorted(map(list, rows), key=lambda row: [f"{x:.4g}" if type(x) is float else str(x) for x in row])


def duckdb(endpoint, data, number, threads):
    connection, (text, tables) = duckdb_connection(endpoint), _text_and_tables(data, number)
    if threads:
        connection.execute(f"SET threads = {threads}")
    # Making a view reads its table, so these are made on the local files. A query binds them again.
    connection.execute(f"SET VARIABLE root = '{DATA / BUCKET / data}'")
    for name in tables:
        connection.execute(
            f"CREATE VIEW {name} AS FROM read_parquet(getvariable('root') || '/{name}/*.parquet')"
        )
    connection.execute(f"SET VARIABLE root = 's3://{BUCKET}/{data}'")
    return lambda: _ordered(connection.execute(text).fetchall())


def datafusion(endpoint, data, number, threads):
    context, (text, tables) = datafusion_context(endpoint, threads), _text_and_tables(data, number)

    def query():
        for name in tables:
            context.register_parquet(name, f"s3://{BUCKET}/{data}/{name}/")
        return _ordered(row.values() for row in context.sql(text).to_arrow_table().to_pylist())

    return query


def _workload(engine: str, kind: str, number: int, threads: int | None) -> Workload:
    data = DATASETS[kind]
    query = Query(f"loadtests.scans.tpc:{engine}", {"data": data.name, "number": number, "threads": threads})
    group = f"{kind} {engine} {threads or 'default'}"
    return Workload(f"{group} q{number}", (data,), (query,), bound=JOIN, tags=(group,))


WORKLOADS = tuple(
    _workload(engine, kind, number, threads)
    for kind, numbers in (("tpch", range(1, 23)), ("tpcds", TPCDS_SAMPLE))
    for engine in ("duckdb", "datafusion")
    for threads in (None, 16)
    for number in numbers
)
