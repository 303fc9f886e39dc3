"""A small table, a real scan of it, and the command line, for tests that look at a working sidecar."""

import io
import itertools
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

from tests.support.environment import environment
from tests.support.processes import http_get
from tests.support.waiting import PATIENCE, wait_until

OUTRIDER = [sys.executable, "-m", "outrider"]
FILES, ROW_GROUPS, ROWS = 4, 4, 20_000


def put_table(store, bucket: str, folder: str = "table", columns=("a", "b", "c", "d")) -> None:
    for number in range(FILES):
        data = {
            name: pc.random(ROW_GROUPS * ROWS, initializer=number * 99 + at)
            for at, name in enumerate(columns)
        }
        file = io.BytesIO()
        pq.write_table(pa.table(data), file, row_group_size=ROWS, use_dictionary=False)
        store.put(bucket, f"{folder}/{number}.parquet", file.getvalue())


def scan(endpoint: str, folder: str, column: str = "b") -> float:
    """Sums a column, one row group after another."""
    s3, total = fs.S3FileSystem(endpoint_override=endpoint, request_timeout=PATIENCE), 0.0
    for entry in s3.get_file_info(fs.FileSelector(folder)):
        with pq.ParquetFile(s3.open_input_file(entry.path)) as file:
            for group in range(file.num_row_groups):
                total += pc.sum(file.read_row_group(group, [column])[column]).as_py()
    return total


def scan_until_prefetched(sidecar, store, folder: str = "table", column: str = "b", headers=None) -> None:
    """Scans new tables until one gains from prefetch; the first may end before the parser is up."""
    numbers = itertools.count()

    def prefetched() -> bool:
        put_table(store, "lake", name := f"{folder}{next(numbers)}", ("a", column, "c", "d"))
        scan(sidecar.url, f"lake/{name}", column)
        scans = json.loads(http_get(f"{sidecar.admin_url}/v1/status", headers)[1])["scans"]
        return any("c" in row["cells"] for each in scans for row in each["map"]["rows"])

    wait_until(prefetched)


def outrider(*arguments: object, **variables: str | None) -> subprocess.CompletedProcess:
    command = [*OUTRIDER, *map(str, arguments)]
    return subprocess.run(
        command, env=environment(**variables), capture_output=True, text=True, timeout=PATIENCE
    )
