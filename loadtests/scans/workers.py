"""The workers suite: readers that are handed their files and never list, and queries that run at once."""

from concurrent.futures import ThreadPoolExecutor

from loadtests.harness.datasets import SMALL, WIDE, WIDE_FILES
from loadtests.harness.engines import arrow_filesystem, duckdb_connection, load_conversions, sums, totals
from loadtests.harness.workload import BUCKET, DATA, Bound, Query, Workload
from loadtests.scans.main_suite import WIDE_COLUMNS

BOUND = Bound(1.15)
LINEITEM_COLUMNS = ["l_partkey", "l_suppkey", "l_linenumber"]


def _handed(share: str) -> list[str]:
    """The keys that a driver hands to this worker. It looks at the files on disk, not through the store."""
    if share == "runs":
        numbers = (first + number for first in range(1, 201, 50) for number in range(25))
        return [f"small/lineitem/lineitem.{number}.parquet" for number in numbers]
    if share == "by size":
        paths = sorted(SMALL.files(), key=lambda path: (-path.stat().st_size, path.name))
        return [path.relative_to(DATA / BUCKET).as_posix() for path in paths[1::4]]
    first, step = {"alternate": (1, 2), "first": (0, WIDE_FILES), "last": (WIDE_FILES - 1, 1)}[share]
    return [f"wide/part-{number:02}.parquet" for number in range(first, WIDE_FILES, step)]


def worker(endpoint, share, columns, by_chunk=False):
    """Reads its files one after another, and each row group's columns together or one by one."""
    import pyarrow.parquet as pq

    filesystem, keys = arrow_filesystem(endpoint), _handed(share)
    load_conversions()

    def query():
        parts = []
        for key in keys:
            with pq.ParquetFile(f"{BUCKET}/{key}", filesystem=filesystem, pre_buffer=not by_chunk) as file:
                for group in range(file.num_row_groups):
                    parts.append(sums(file.read_row_group(group, columns, use_threads=not by_chunk)))
        return totals(parts)

    return query


def at_once(endpoint, queries):
    """One DuckDB process, with a thread and a cursor for each query."""
    connection = duckdb_connection(endpoint)
    cursors = [connection.cursor() for _ in queries]

    def query():
        with ThreadPoolExecutor(len(queries)) as threads:
            return list(threads.map(lambda cursor, sql: cursor.execute(sql).fetchall(), cursors, queries))

    return query


def _worker(share, columns, **options):
    return Query("loadtests.scans.workers:worker", {"share": share, "columns": columns, **options})


def _queries(count):
    source = f"read_parquet('s3://{BUCKET}/wide/*.parquet')"
    queries = [f"SELECT sum(c{n}), sum(c{n + 40}), sum(c{n + 80}) FROM {source}" for n in range(3, 40, 9)]
    return (Query("loadtests.scans.workers:at_once", {"queries": queries[:count]}),)


def _restart(name, **options):
    today, yesterday = (_worker(share, WIDE_COLUMNS, **options) for share in ("last", "first"))
    return Workload(f"new file after a restart, {name}", (WIDE,), (today,), bound=BOUND, earlier=yesterday)


WORKLOADS = (
    Workload("runs of 25", (SMALL,), (_worker("runs", LINEITEM_COLUMNS),), bound=BOUND),
    Workload("every fourth by size", (SMALL,), (_worker("by size", LINEITEM_COLUMNS),), bound=BOUND),
    Workload(
        "every other wide file", (WIDE,), (_worker("alternate", WIDE_COLUMNS, by_chunk=True),), bound=BOUND
    ),
    Workload("two queries at once", (WIDE,), _queries(2), bound=BOUND),
    Workload("four queries at once", (WIDE,), _queries(4), bound=BOUND),
    _restart("chunk by chunk", by_chunk=True),
    _restart("by row group"),
)
