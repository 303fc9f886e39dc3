"""The data sets of the main suite. All are seeded, so every machine reads the same bytes."""

import subprocess
from pathlib import Path

from loadtests.harness.programs import program
from loadtests.harness.workload import Dataset

WIDE_FILES, WIDE_GROUPS, WIDE_ROWS = 12, 4, 10_000


def tpchgen(folder: Path, kind: str, table: str, parts: int, *options: str, scale: float = 1) -> None:
    command = [program("tpchgen-cli"), kind, "-q", "-s", str(scale), "-T", table, "--parts", str(parts)]
    subprocess.run([*command, *options, "-o", folder], check=True)


def _tpch(folder: Path) -> None:
    tpchgen(folder, "parquet", "lineitem", 8)
    tpchgen(folder, "parquet", "orders", 8)


def _wide(folder: Path) -> None:
    """121 float columns, of which c0 is sorted across the table."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    random = np.random.default_rng(0)
    rows = WIDE_GROUPS * WIDE_ROWS
    for file in range(WIDE_FILES):
        columns = {"c0": np.arange(file * rows, (file + 1) * rows, dtype=float)}
        columns |= {f"c{column}": random.random(rows) for column in range(1, 121)}
        path = folder / f"part-{file:02}.parquet"
        pq.write_table(pa.table(columns), path, row_group_size=WIDE_ROWS, use_dictionary=False)


TPCH = Dataset("tpch", _tpch)
BIG = Dataset("big", lambda folder: tpchgen(folder, "parquet", "lineitem", 2, "--row-group-bytes", "128MB"))
SMALL = Dataset("small", lambda folder: tpchgen(folder, "parquet", "lineitem", 200))
WIDE = Dataset("wide", _wide)
CSV = Dataset("csv", lambda folder: tpchgen(folder, "csv", "orders", 4))
