"""Tables of even chunks, and an engine that reads them, over the replay of `loadtests`."""

from loadtests.sidecar.replay import Replay, chunks
from outrider.formats.layout import Schema

KiB, MiB = 1 << 10, 1 << 20
TAIL = 16 * KiB


def layout(columns="abcdefgh", groups=4, chunk=100 * KiB):
    schema = Schema(tuple(columns), tuple(columns))
    return chunks(schema, range(4, 5 + groups * len(columns) * chunk, chunk))


def table(files=20, **shape):
    shared = layout(**shape)
    return {f"t/{number:04}": shared for number in range(files)}


class Simulation(Replay):
    """`files` has each key's layout, or the size of a file with none."""

    def __init__(self, files, listed=True, *options, **named):
        layouts = {key: each for key, each in files.items() if not isinstance(each, int)}
        sizes = {key: layouts[key].footer_start + TAIL if key in layouts else files[key] for key in files}
        super().__init__(sizes, layouts, *options, **named)
        self.keys = list(files)
        if listed:
            self.list("t/")

    @property
    def active(self):
        return max(self.router.scans, key=lambda each: each.read_at)

    @property
    def scan(self):
        return self.active.scan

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

    def plan(self):
        self.scan.urgent = True
        self.wake(self.active)
        self.settle()

    @property
    def waste(self):
        return self.fetched - self.direct

    @property
    def within_selective_bound(self):
        return self.fetched <= 1.5 * self.direct + 4 * MiB
