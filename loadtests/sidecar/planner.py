"""The cost of following a scan, by replaying recorded requests with no I/O.

traces.json holds real engines' requests on the wide table, as chunks rather than bytes. To reach other
sizes, a trace is repeated along a longer listing, and its columns are spread over a wider or narrower schema.
traces/ holds those of cluster workers, which are replayed as they are, with no listing.
"""

import argparse
import gc
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median

from loadtests.clusters import traces
from loadtests.harness.datasets import WIDE, WIDE_FILES, WIDE_GROUPS
from loadtests.harness.markdown import table
from loadtests.harness.workload import BUCKET, DATA
from loadtests.scans import main_suite
from loadtests.scans.arms import Bench
from loadtests.sidecar.replay import Replay, chunks
from outrider.demo.store import S3, Store
from outrider.formats.layout import Chunks, Schema

TRACES = Path(__file__).with_name("traces.json")
RECORDED = ("duckdb wide", "datafusion wide", "polars wide", "loop wide")
SIZES = ((100, 10), (100, 2000), (10_000, 100), (100_000, 10), (100_000, 2000))  # files, columns
RECORDED_COLUMNS = 121
CHUNK = 80_000
FOOTER = 8_000
PADDING = 530_000  # Room before the footer for the longest tail read, so that none overlaps a chunk.


def record() -> None:
    """Each request becomes [file] for a HEAD, [file, bytes] for a tail, or [file, row group, column]."""
    import pyarrow.parquet as pq

    WIDE.obtain()
    paths = sorted(WIDE.files())
    numbers = {f"{BUCKET}/{WIDE.name}/{path.name}": number for number, path in enumerate(paths)}
    chunks = {
        (file, metadata.row_group(group).column(column).data_page_offset): [file, group, column]
        for file, metadata in enumerate(map(pq.read_metadata, paths))
        for group in range(WIDE_GROUPS)
        for column in range(RECORDED_COLUMNS)
    }
    traces = {}
    with Store(DATA) as store:
        for workload in (one for one in main_suite.WORKLOADS if one.name in RECORDED):
            [(_, trace)] = Bench(store, S3, trace=True).round(workload, ["direct"])
            reads = traces[workload.name] = []
            for request in (request for request in trace if request.name in numbers):
                file = numbers[request.name]
                if request.method == "HEAD":
                    reads.append([file])
                elif request.end == paths[file].stat().st_size:
                    reads.append([file, request.end - request.start])
                else:
                    reads.append(chunks[file, request.start])
    lines = (f'"{name}": {json.dumps(reads, separators=(",", ":"))}' for name, reads in traces.items())
    TRACES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def layout_of(columns: int) -> Chunks:
    names = tuple(f"c{column}" for column in range(columns))
    edges = range(4, 5 + WIDE_GROUPS * columns * CHUNK, CHUNK)
    return chunks(Schema(names, names), edges, edges[-1] + PADDING)


def stretched(trace: list[list[int]], files: int, layout: Chunks) -> Iterator[tuple[int, int, int]]:
    """The trace as (file, start, end) over a table of this shape."""
    size, columns = layout.footer_start + FOOTER, len(layout.schema.keys)
    for first in range(0, files, WIDE_FILES):
        for file, *where in trace:
            if first + file >= files:
                continue
            if len(where) == 2:
                chunk = where[0] * columns + where[1] * columns // RECORDED_COLUMNS
                yield first + file, layout.starts[chunk], layout.ends[chunk]
            else:
                yield (first + file, size - where[0], size) if where else (first + file, 0, 0)


def replays(most: int) -> Iterator[tuple[str, list[Replay]]]:
    """Each trace's name, and its replays once they have run: one for each worker."""
    for engine, trace in json.loads(TRACES.read_text()).items():
        for files, columns in SIZES:
            layout, keys = layout_of(columns), [f"table/part-{file:06}.parquet" for file in range(files)]
            replay = Replay(dict.fromkeys(keys, layout.footer_start + FOOTER), dict.fromkeys(keys, layout))
            replay.list("table/")
            for file, start, end in islice(stretched(trace, files, layout), most):
                replay.read(keys[file], start, end)
            yield f"{engine.split()[0]}, {files:,} files, {columns:,} columns", [replay]
    for name in traces.names():
        sizes, layouts, workers = traces.load(name)
        yield name, [Replay(sizes, layouts).play(reads) for reads in workers]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m loadtests.sidecar.planner", description=__doc__)
    parser.add_argument("--reads", type=int, default=10_000, help="the most reads of one replay")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--record", action="store_true", help="first run the engines, and rewrite traces.json"
    )
    options = parser.parse_args()
    if options.record:
        record()

    figures = defaultdict(list)
    gc.disable()  # or a collection of this program's own tables is charged to one read
    for _ in range(options.rounds):
        gc.collect()
        for name, runs in replays(options.reads):
            observing, planning, misses, reads, fetched, direct = (
                sum(getattr(run, total) for run in runs)
                for total in ("observing", "planning", "misses", "reads", "fetched", "direct")
            )
            costs = observing / reads * 1e6, planning / reads * 1e6
            figures[name].append((*costs, 100 * (1 - misses / reads), fetched / direct))

    lines = [
        [name, *map(format, map(median, zip(*rounds, strict=True)), (".1f", ".1f", ".0f", ".2f"))]
        for name, rounds in figures.items()
    ]
    header = ["trace", "observing, µs a read", "planning, µs a read", "% of reads foreseen", "bytes"]
    print(table(header, lines), end="")


if __name__ == "__main__":
    main()
