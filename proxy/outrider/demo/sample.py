"""A sample table of taxi trips, and a query over it. Both need only pyarrow."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow.fs import FileSelector

FILES, ROW_GROUPS, ROWS = 12, 4, 20_000  # About 100 MB, and seven seconds for a direct scan.

# Each column is uniform from zero to this bound; an integer bound makes an integer column.
COLUMNS = {
    "vendor": 4,
    "passengers": 6,
    "pickup_longitude": 1.0,
    "pickup_latitude": 1.0,
    "dropoff_longitude": 1.0,
    "dropoff_latitude": 1.0,
    "distance": 20.0,
    "seconds": 3600,
    "fare": 60.0,
    "tolls": 10.0,
    "surcharge": 3.0,
    "tax": 5.0,
    "tip": 12.0,
    "payment": 5,
    "rating": 5.0,
    "wait": 15.0,
}
QUERIED = ("passengers", "fare", "tip")


def write_table(folder: Path, advance: Callable[[], None] = lambda: None) -> None:
    """Write the same FILES files every time, calling `advance` after each."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in range(FILES):
        columns = {}
        for place, (name, bound) in enumerate(COLUMNS.items()):
            values = pc.multiply(pc.random(ROW_GROUPS * ROWS, initializer=file * len(COLUMNS) + place), bound)
            columns[name] = pc.ceil(values).cast("int32") if isinstance(bound, int) else values
        path = folder / f"part-{file:02}.parquet"
        pq.write_table(pa.table(columns), path, row_group_size=ROWS, use_dictionary=False)
        advance()


def scan(
    filesystem: Any, folder: str, advance: Callable[[], None] = lambda: None
) -> tuple[int, float, float]:
    """The count, fares and tips of shared trips, read one row group after another, as a Spark task reads."""
    trips, fares, tips = 0, 0.0, 0.0
    for path in sorted(info.path for info in filesystem.get_file_info(FileSelector(folder))):
        with pq.ParquetFile(path, filesystem=filesystem) as file:
            for group in range(file.num_row_groups):
                table = file.read_row_group(group, columns=QUERIED)
                shared = table.filter(pc.greater(table["passengers"], 1))
                trips += shared.num_rows
                fares += pc.sum(shared["fare"]).as_py()
                tips += pc.sum(shared["tip"]).as_py()
                advance()
    return trips, fares, tips
