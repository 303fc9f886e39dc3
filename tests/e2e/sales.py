"""A seeded Parquet table, and the answer that the query of engines.py must give on it."""

import functools
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROWS = 60_000
GROUP_ROWS = 15_000


@functools.cache
def part(seed: int) -> pa.Table:
    """About 2 MB: well over any engine's tail read, with unread and nested columns between the read ones."""
    random = np.random.default_rng(seed)
    place = pa.StructArray.from_arrays([random.random(ROWS), random.random(ROWS)], ["x", "y"])
    return pa.table(
        {
            "quantity": random.integers(1, 50, ROWS),
            "place": place,
            "amount": random.integers(0, 10**9, ROWS),
            "weight": random.random(ROWS),
        }
    )


@functools.cache
def part_bytes(seed: int) -> bytes:
    sink = io.BytesIO()
    pq.write_table(part(seed), sink, row_group_size=GROUP_ROWS)
    return sink.getvalue()


def part_key(number: int) -> str:
    return f"sales/part-{number:02}.parquet"


def upload(store, bucket: str, seeds) -> None:
    for number, seed in enumerate(seeds):
        store.put(bucket, part_key(number), part_bytes(seed))


def answer(seeds) -> tuple[int, int]:
    table = pa.concat_tables(map(part, seeds))
    amounts = table["amount"].to_numpy()[table["quantity"].to_numpy() < 25]
    return len(amounts), int(amounts.sum())
