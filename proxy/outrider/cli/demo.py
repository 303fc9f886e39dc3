"""`outrider demo`: one scan, timed directly, cold and warm, with nothing but this package."""

import os
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table

from outrider.config import format_size
from outrider.demo.store import S3, Store
from outrider.launch import sidecar

TABLE = "demo/trips"
RUNS = {
    "direct": "straight from the store",
    "cold": "through Outrider, cache empty",
    "warm": "through Outrider again",
}

NEXT_STEPS = """
To try it on your own bucket, start the sidecar wherever your AWS credentials work:

    outrider serve                  # for another S3 store, add --upstream URL

and set your engine's S3 endpoint to http://127.0.0.1:7373. Or let Outrider do both:

    outrider run -- python job.py"""


def demo() -> int:
    """Scan sample data directly, cold and warm; needs no account."""
    from pyarrow.fs import LocalFileSystem, S3FileSystem

    from outrider.demo import sample

    # Settings meant for a real sidecar, such as its disk or its allow-list, must not reach this one.
    for name in [name for name in os.environ if name.startswith("OUTRIDER_")]:
        del os.environ[name]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # Unwind, so that the sample is deleted.

    console = Console(highlight=False, markup=False)
    console.print(
        f"The store's latency is simulated: like S3, it waits {S3.latency * 1000:.0f} ms before each "
        f"read, then sends {S3.bandwidth / 1e6:.0f} MB/s. The scan and the sidecar are real.\n"
    )
    progress = Progress(TextColumn("{task.description}"), BarColumn(), console=console, refresh_per_second=8)
    seconds, requests, answers = {}, {}, {}
    with tempfile.TemporaryDirectory(prefix="outrider-demo-") as root, progress:
        folder = Path(root, TABLE)
        task = progress.add_task("Writing sample Parquet", total=sample.FILES)
        sample.write_table(folder, partial(progress.advance, task))
        size = sum(path.stat().st_size for path in folder.iterdir())
        # This also loads the parts of pyarrow that the first timed scan would otherwise pay for.
        expected = sample.scan(LocalFileSystem(), str(folder))

        task = progress.add_task("Starting the store and the sidecar", total=1)
        with (
            Store(Path(root)) as store,
            sidecar(upstream=store.url, anonymous=True, region="us-east-1", ram="256MiB") as running,
        ):
            progress.advance(task)
            for run in RUNS:
                endpoint = store.url if run == "direct" else running.endpoint
                filesystem = S3FileSystem(**{**running.pyarrow, "endpoint_override": endpoint})
                task = progress.add_task(f"Scanning, {run}", total=sample.FILES * sample.ROW_GROUPS)
                store.reset()
                began = time.monotonic()
                answers[run] = sample.scan(filesystem, TABLE, partial(progress.advance, task))
                seconds[run] = time.monotonic() - began
                requests[run] = store.counts()

    console.print(
        f"\npyarrow read {len(sample.QUERIED)} of {len(sample.COLUMNS)} columns from {sample.FILES} files "
        f"({format_size(size)}), one row group after another, as a Spark task or a data loader does. "
        "Engines that keep many requests in flight gain less.\n"
    )
    table = Table("", "", box=None, pad_edge=False)
    for title in ("time", "speed", "requests", "fetched"):
        table.add_column(title, justify="right", no_wrap=True)
    for run, meaning in RUNS.items():
        figures = f"{seconds[run]:.2f} s", f"{seconds['direct'] / seconds[run]:.1f}x"
        cost = str(requests[run].requests), format_size(requests[run].bytes)
        table.add_row(run, meaning, *figures, *cost, style="bold green" if run == "cold" else None)
    console.print(table)

    if wrong := {run: answer for run, answer in answers.items() if answer != expected}:
        print(f"outrider: the files give {expected}, but these scans differ: {wrong}", file=sys.stderr)
        return 1
    trips, fares, tips = expected
    console.print(f"\nAll three answers agree: {trips:,} shared trips, tipping {tips / fares:.2%}.")
    console.print(NEXT_STEPS, soft_wrap=True)
    return 0
