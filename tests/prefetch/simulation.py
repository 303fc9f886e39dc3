"""Drives a scan with no server: orders are carried out at once, between one read and the next."""

from array import array
from collections import defaultdict

from outrider.cache.extents import Extent, Version
from outrider.cache.lower import Identity
from outrider.formats.layout import Layout, Schema
from outrider.metrics import Metrics
from outrider.origin.pace import Pace
from outrider.prefetch.files import FileList
from outrider.prefetch.ledger import Ledger
from outrider.prefetch.scan import Limits, Scan
from outrider.prefetch.table import Action, Footer
from outrider.s3.names import Name

KiB, MiB = 1 << 10, 1 << 20
TAIL = 16 * KiB


def layout(columns="abcdefgh", groups=4, chunk=100 * KiB):
    width = len(columns)
    starts = array("q", range(4, 4 + groups * width * chunk, chunk))
    ends = array("q", (start + chunk for start in starts))
    schema = Schema(tuple(columns), tuple(columns))
    rows = array("q", [1] * groups)
    return Layout(
        schema, groups, starts, ends, starts[::width], ends[width - 1 :: width], rows, True, ends[-1], 1000
    )


class Simulation:
    """`statistics(key, row group, column)` gives a minimum and maximum; by default no column is clustered."""

    def __init__(self, files, listed=True, statistics=lambda *_: (0, 9), **limits):
        self.layouts = {key: each if isinstance(each, Layout) else None for key, each in files.items()}
        self.sizes = {
            key: each.footer_start + TAIL if self.layouts[key] else each for key, each in files.items()
        }
        self.keys = list(files)
        self.listed = listed
        self.statistics = statistics
        self.ledger = Ledger(256 * MiB, lambda extent: None, Metrics())
        limits = {"bytes_ahead": 128 * MiB, "row_groups_ahead": 128, "filter_aware": True} | limits
        table = FileList("b", "", self.keys, list(self.sizes.values())) if listed else None
        self.scan = Scan(table, Limits(**limits), self.ledger, Pace())
        self.versions = {
            key: Version(Identity(Name("b", key), "e", size)) for key, size in self.sizes.items()
        }
        self.footers = {key: Footer(each, each is not None, "e") for key, each in self.layouts.items()}
        self.now = 100.0
        self.reads = self.misses = self.direct = self.fetched = self.requests = 0
        self.prefetched = defaultdict(list)

    def read(self, key, start, end, whole=False):
        version = self.versions[key]
        for extent in version.within(start, end):
            if extent.listener:
                extent.listener.wanted(extent)
        missed = self._fill(version, start, end, None)
        self.reads += 1
        self.misses += missed
        self.direct += end - start
        file = self.scan.table.file(version.name, self.keys.index(key) if self.listed else -1, version.size)
        self.scan.observe(file, start, end, whole, self.now)
        if self.scan.due:
            self.plan()
        self.now += 0.03 if missed else 0.002

    def plan(self):
        while orders := self.scan.plan(16, self.now):
            for order in orders:
                self._carry_out(order)

    def tail(self, key):
        self.read(key, self.sizes[key] - TAIL, self.sizes[key])

    def group(self, key, number, columns):
        """One read for each chunk, as DuckDB does."""
        each = self.layouts[key]
        for column in columns:
            if column in each.schema.keys:
                index = number * len(each.schema.keys) + each.schema.keys.index(column)
                self.read(key, each.starts[index], each.ends[index])

    def file(self, key, columns, groups=None):
        self.tail(key)
        for number in range(self.layouts[key].row_groups) if groups is None else groups:
            self.group(key, number, columns)

    def table(self, columns, keys=None):
        for key in keys or self.keys:
            self.file(key, columns)
        return self

    @property
    def waste(self):
        return self.fetched - self.direct

    @property
    def within_selective_bound(self):
        return self.fetched <= 1.5 * self.direct + 4 * MiB

    def _carry_out(self, order):
        key = order.file.name.key
        if order.start < order.end and self._fill(self.versions[key], order.start, order.end, order.ticket):
            self.prefetched[key].append((order.start, order.end))
        order.ticket.fetch_ended()
        if order.action is not Action.FETCH:
            footer = self.footers[key]
            for column in order.columns:
                name = footer.layout.schema.keys[column]
                footer.statistics[name] = [
                    self.statistics(key, n, name) for n in range(footer.layout.row_groups)
                ]
            self.scan.loaded(order.file, footer, self.now)

    def _fill(self, version, start, end, ticket):
        gaps = version.gaps(start, end)
        for first, last in gaps:
            self.requests += 1
            self.fetched += last - first
            for at in range(first, last, MiB):
                extent = Extent(version, at, min(at + MiB, last), [], 0)
                extent.ready, extent.listener = True, ticket
                version.add(extent)
                if ticket:
                    ticket.claimed(extent)
                    ticket.landed(extent)
        return bool(gaps)
