"""A small table whose chunks are known from pyarrow alone, and ways to watch a hint fetch it."""

import functools
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from outrider.admin_client import AdminClient
from tests.support.waiting import wait_until

GROUPS, ROWS = 6, 10_000
TAIL = 64 << 10
# On a slow machine, hedges, revalidation and retries would add requests of their own.
EXACT = ("--no-hedge", "--metadata-ttl", "1h", "--origin-timeout", "60s")


@functools.cache
def part(number: int) -> bytes:
    """`id` ascends through the table. `pad` is last, so a file's tail holds no other column."""
    random, count = np.random.default_rng(number), GROUPS * ROWS
    columns = {
        "id": np.arange(number * count, (number + 1) * count),
        "a": random.random(count),
        "place": pa.StructArray.from_arrays([random.random(count), random.random(count)], ["x", "y"]),
        "b": random.random(count),
        "pad": random.random(count),
    }
    return written(pa.table(columns), row_group_size=ROWS, use_dictionary=False, compression="none")


def written(table: pa.Table, **options) -> bytes:
    pq.write_table(table, sink := io.BytesIO(), **options)
    return sink.getvalue()


def key(number: int) -> str:
    return f"t/{number:02}.parquet"


def put(store, files: int, bucket: str = "lake") -> None:
    for number in range(files):
        store.put(bucket, key(number), part(number))


def chunk(number: int, group: int, path: str) -> tuple[int, int]:
    row_group = pq.read_metadata(io.BytesIO(part(number))).row_group(group)
    [found] = [each for each in row_group.to_dict()["columns"] if each["path_in_schema"] == path]
    return found["data_page_offset"], found["data_page_offset"] + found["total_compressed_size"]


def chunks(files, groups, *paths: str) -> list[tuple[str, int, int]]:
    return sorted(
        (key(file), *chunk(file, group, path)) for file in files for group in groups for path in paths
    )


def data_fetched(origin) -> list[tuple[str, int, int]]:
    """Every GET that the origin answered, apart from those of a file's end."""
    spans = [(seen, seen.span) for seen in origin.gets() if seen.span]
    return sorted(
        (seen.key, *span) for seen, span in spans if span[1] < len(origin.objects["lake", seen.key].body)
    )


def read(sidecar, key: str, start: int, end: int):
    return sidecar.get("lake", key, {"Range": f"bytes={start}-{end - 1}"}).ok()


def post(sidecar, **hint) -> str:
    return AdminClient(sidecar.admin_url).call("POST", "/v1/scans", body=hint)["id"]


def progress(sidecar, id: str) -> dict:
    return AdminClient(sidecar.admin_url).call("GET", f"/v1/scans/{id}")


def at_rest(sidecar, id: str) -> dict:
    """The scan's progress once it has done all that it may without a reader."""
    return wait_until(lambda: (now := progress(sidecar, id))["state"] not in ("listing", "fetching") and now)
