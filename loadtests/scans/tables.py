"""The tables suite: six readers over an Iceberg and a Delta table, whole and one partition at a time.

Each table has 210 files of 20 columns, from 30 commits to 7 partitions. A query sums three columns.
"""

from pathlib import Path

from loadtests.harness import engines
from loadtests.harness.workload import BUCKET, SELECTIVE, Dataset, Query, Workload

COMMITS, PARTITIONS, ROWS = 30, 7, 5000
COLUMNS = ("c3", "c9", "c15")


def batch(commit, rows=ROWS):
    """One commit's rows, `rows` in each partition. Whole numbers, so a sum is the same in any order."""
    import numpy as np
    import pyarrow as pa

    random = np.random.default_rng(commit)
    count = rows * PARTITIONS
    values = {f"c{index}": random.integers(0, 1 << 36, count) for index in range(1, 20)}
    return pa.table({"part": np.arange(count) % PARTITIONS, **values})


def write_delta(folder, rows=ROWS, commits=COMMITS):
    from deltalake import DeltaTable, write_deltalake

    for commit in range(commits):
        write_deltalake(folder, batch(commit, rows), mode="append", partition_by=["part"])
        if commit and commit % 10 == 0:
            DeltaTable(folder).create_checkpoint()


def write_iceberg(folder, location, rows=ROWS, commits=COMMITS):
    """Writes into `folder` a table that is to be served at `location`."""
    from loadtests.scans.iceberg_folder import FolderCatalog

    table = FolderCatalog(folder, location).create(batch(0, 1).schema, partition_by="part")
    for commit in range(commits):
        table.append(batch(commit, rows))
    return table


def iceberg_properties(endpoint):
    return {
        "s3.endpoint": endpoint,
        "s3.access-key-id": engines.KEY,
        "s3.secret-access-key": engines.SECRET,
        "s3.region": engines.REGION,
    }


# Each reader answers with the sums of `columns`. `location` is an Iceberg metadata file or a Delta folder,
# `part` selects one partition, and `version` is a snapshot id or a Delta version.


def pyiceberg(endpoint, location, columns=COLUMNS, part=None, version=None):
    import pyiceberg.io.pyarrow  # noqa: F401
    from pyiceberg.table import StaticTable

    _load_arrow()

    def query():
        table = StaticTable.from_metadata(location, iceberg_properties(endpoint))
        scan = table.scan("true" if part is None else f"part = {part}", tuple(columns), snapshot_id=version)
        return engines.sums(scan.to_arrow().select(list(columns)))

    return query


def polars_iceberg(endpoint, location, columns=COLUMNS, part=None, version=None):
    import polars as pl
    import pyiceberg.io.pyarrow
    import pyiceberg.table  # noqa: F401

    _load_arrow()

    def query():
        frame = pl.scan_iceberg(location, snapshot_id=version, storage_options=iceberg_properties(endpoint))
        return _polars_sums(frame, columns, part)

    return query


def duckdb_iceberg(endpoint, location, columns=COLUMNS, part=None, version=None):
    connection = engines.duckdb_connection(endpoint, "avro", "iceberg")
    travel = "" if version is None else f", snapshot_from_id = {version}"
    return lambda: _duckdb_sums(connection, f"iceberg_scan('{location}'{travel})", columns, part)


def deltalake(endpoint, location, columns=COLUMNS, part=None, version=None):
    import pyarrow.compute as pc
    from deltalake import DeltaTable

    _load_arrow()

    def query():
        table = DeltaTable(location, version, engines.storage_options(endpoint))
        only = None if part is None else pc.field("part") == part
        return engines.sums(table.to_pyarrow_dataset().to_table(list(columns), only))

    return query


def polars_delta(endpoint, location, columns=COLUMNS, part=None, version=None):
    import deltalake  # noqa: F401
    import polars as pl

    _load_arrow()

    def query():
        frame = pl.scan_delta(location, version=version, storage_options=engines.storage_options(endpoint))
        return _polars_sums(frame, columns, part)

    return query


def duckdb_delta(endpoint, location, columns=COLUMNS, part=None, version=None):
    connection = engines.duckdb_connection(endpoint, "delta")

    def query():
        if version is None:
            return _duckdb_sums(connection, f"delta_scan('{location}')", columns, part)
        connection.execute(f"ATTACH '{location}' AS earlier (TYPE delta, VERSION {version})")
        return _duckdb_sums(connection, "earlier", columns, part)

    return query


def _duckdb_sums(connection, source, columns, part):
    sums = ", ".join(f"sum({column})" for column in columns)
    only = "" if part is None else f" WHERE part = {part}"
    return list(connection.execute(f"SELECT {sums} FROM {source}{only}").fetchall()[0])


def _polars_sums(frame, columns, part):
    import polars as pl

    if part is not None:
        frame = frame.filter(pl.col("part") == part)
    return list(frame.select(columns).sum().collect().row(0))


def _load_arrow():
    """pyarrow imports pandas and its query engine at their first use, which must not be on the clock."""
    import pyarrow.dataset as ds

    ds.dataset(batch(0, 1)).to_table(filter=ds.field("part") > 0).to_pylist()


def _build_iceberg(folder: Path) -> None:
    write_iceberg(folder, f"s3://{BUCKET}/iceberg")


ICEBERG = Dataset("iceberg", _build_iceberg)
DELTA = Dataset("delta", write_delta)

LOCATIONS = {
    ICEBERG: f"s3://{BUCKET}/iceberg/metadata/v{COMMITS + 2}.metadata.json",  # made, partitioned, filled
    DELTA: f"s3://{BUCKET}/delta",
}
_READERS = (
    ("pyiceberg", pyiceberg, ICEBERG),
    ("polars", polars_iceberg, ICEBERG),
    ("duckdb", duckdb_iceberg, ICEBERG),
    ("deltalake", deltalake, DELTA),
    ("polars", polars_delta, DELTA),
    ("duckdb", duckdb_delta, DELTA),
)


def _query(reader, data, **arguments):
    return (Query(f"loadtests.scans.tables:{reader.__name__}", {"location": LOCATIONS[data], **arguments}),)


WORKLOADS = (
    *(
        Workload(f"{engine} {data.name} full", (data,), _query(reader, data), tags=("full",))
        for engine, reader, data in _READERS
    ),
    *(
        Workload(f"{engine} {data.name} partition", (data,), _query(reader, data, part=3), bound=SELECTIVE)
        for engine, reader, data in _READERS
    ),
)
