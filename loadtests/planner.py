"""The cost of following a scan, by replaying recorded requests with no I/O: python -m loadtests.planner

traces.json holds real engines' requests on the wide table, as chunks rather than bytes. To reach other
sizes, a trace is repeated along a longer listing, and its columns are spread over a wider or narrower schema.
"""

import argparse
import json
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median

from outrider.prefetch.ledger import Ledger, Ticket
from outrider.prefetch.table import Action, Footer, Order

from loadtests import main_suite
from loadtests.arms import Bench
from loadtests.datasets import WIDE, WIDE_FILES, WIDE_GROUPS
from loadtests.report import table
from loadtests.workload import BUCKET, DATA, MIB
from outrider.config import Settings
from outrider.demo.store import S3, Store
from outrider.formats.layout import Layout, Schema
from outrider.metrics import Metrics
from outrider.origin.pace import Pace
from outrider.prefetch.files import Directory, FileList
from outrider.prefetch.scan import Limits, Scan
from outrider.s3.names import Name

TRACES = Path(__file__).with_name("traces.json")
RECORDED = ("duckdb wide", "datafusion wide", "polars wide", "loop wide")
SIZES = ((100, 10), (100, 2000), (10_000, 100), (100_000, 10), (100_000, 2000))  # files, columns
RECORDED_COLUMNS = 121
CHUNK = 80_000
FOOTER = 300_000  # Room for the longest tail read, so that none overlaps a chunk.
GOAL = 50e-6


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


def layout_of(columns: int) -> Layout:
    names = tuple(f"c{column}" for column in range(columns))
    edges = array("q", range(4, 5 + WIDE_GROUPS * columns * CHUNK, CHUNK))
    groups, rows = edges[::columns], array("q", [1] * WIDE_GROUPS)
    chunks = edges[:-1], edges[1:], groups[:-1], groups[1:]
    return Layout(Schema(names, names), WIDE_GROUPS, *chunks, rows, True, edges[-1], 16 * len(edges))


def stretched(trace: list[list[int]], files: int, layout: Layout) -> Iterator[tuple[int, int, int]]:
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


@dataclass(slots=True, eq=False)
class _Extent:
    start: int
    end: int
    ticket: Ticket
    ready: bool = True


class Replay:
    """One scan, with an origin and a parser that answer at once. Only the scan's own code is timed."""

    def __init__(self, files: int, columns: int) -> None:
        self.layout = layout_of(columns)
        self.reads = self.foreseen = 0
        self.observing = self.planning = 0.0
        self.parses: Counter[int] = Counter()
        self._size = self.layout.footer_start + FOOTER
        self._names = [Name(BUCKET, f"table/part-{file:06}.parquet") for file in range(files)]
        self._directory = Directory()
        listed = FileList(BUCKET, "table/", [name.key for name in self._names], [self._size] * files)
        settings = Settings()
        limits = Limits(
            settings.prefetch_bytes_ahead, settings.prefetch_row_groups_ahead, settings.filter_aware
        )
        ledger = Ledger(256 * MIB, lambda extent: None, Metrics())
        self._scan = Scan(self._directory.offer(listed), limits, ledger, Pace())
        self._fetched: dict[int, list[_Extent]] = defaultdict(list)

    def read(self, number: int, start: int, end: int) -> None:
        scan, name, now = self._scan, self._names[number], self.reads * 0.001
        extents = [extent for extent in self._fetched[number] if extent.start < end and start < extent.end]
        self.reads += 1
        self.foreseen += bool(extents) or (start == end and bool(self._fetched[number]))

        began = time.thread_time()
        for extent in extents:
            extent.ticket.wanted(extent)
        _, index = self._directory.find(name.bucket, name.key)
        awake = scan.observe(scan.table.file(name, index, self._size), start, end, False, now)
        self.observing += time.thread_time() - began

        while awake:
            began = time.thread_time()
            orders = scan.plan(16, now)
            self.planning += time.thread_time() - began
            learned = [self._carry_out(order, now) for order in orders]
            awake = any(learned) or len(orders) == 16

    def _carry_out(self, order: Order, now: float) -> bool:
        """True if the scan has learned something."""
        file, ticket = order.file, order.ticket
        if order.start < order.end:
            extent = _Extent(order.start, order.end, ticket)
            self._fetched[file.index].append(extent)
            ticket.claimed(extent)
            ticket.landed(extent)
        ticket.fetch_ended()
        if order.action is Action.FETCH or (order.action is Action.TAIL and order.start == order.end):
            return False
        if file.footer is None:
            self.parses[file.index] += 1
        footer = file.footer or Footer(self.layout, parquet=True, etag="1")
        for column in order.columns:
            footer.statistics[self.layout.schema.keys[column]] = [(0.0, 1.0)] * WIDE_GROUPS
        began = time.thread_time()
        self._scan.loaded(file, footer, now)
        self.planning += time.thread_time() - began
        return True


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m loadtests.planner", description=__doc__)
    parser.add_argument("--reads", type=int, default=10_000, help="the most reads of one replay")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--record", action="store_true", help="first run the engines, and rewrite traces.json"
    )
    options = parser.parse_args()
    if options.record:
        record()

    figures = defaultdict(list)
    for _ in range(options.rounds):
        for engine, trace in json.loads(TRACES.read_text()).items():
            for files, columns in SIZES:
                replay = Replay(files, columns)
                for read in islice(stretched(trace, files, replay.layout), options.reads):
                    replay.read(*read)
                per_read = (
                    total / replay.reads for total in (replay.observing, replay.planning, replay.foreseen)
                )
                twice = sum(count > 1 for count in replay.parses.values())
                figures[engine.split()[0], files, columns].append((*per_read, twice))

    lines = []
    for (engine, files, columns), rounds in figures.items():
        observing, planning, foreseen, twice = map(median, zip(*rounds, strict=True))
        costs = f"{observing * 1e6:.1f}", f"{planning * 1e6:.1f}"
        verdict = "met" if observing < GOAL and not twice else "**missed**"
        lines.append([engine, f"{files:,}", f"{columns:,}", *costs, f"{foreseen:.0%}", f"{twice:g}", verdict])
    header = ["trace", "files", "columns", "observing, µs a read", "planning, µs a read", "reads foreseen"]
    print(table([*header, "footers parsed twice", f"under {GOAL * 1e6:g} µs, none twice"], lines), end="")


if __name__ == "__main__":
    main()
