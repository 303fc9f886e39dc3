"""What a hint wants of one file, as steps: row groups, or stretches of a file read from front to back."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from outrider.formats.layout import Layout
from outrider.origin.pace import MAX_PART
from outrider.s3.ranges import Range, merged

# A larger file gets longer stretches, so that its plan stays small.
_MAX_STRETCHES = 4096
_OVERHEAD = 1000


class Plan:
    """Steps are in file order. `numbers` says which row group each one is."""

    def __init__(self, size: int, steps: Iterable[tuple[int, Sequence[Range]]]) -> None:
        self.size = self.footer_start = size
        self.paths: tuple[str, ...] = ()  # the schema's leaves; none unless it is Parquet
        self.mask = 0
        self.pruned = 0
        self.numbers, self._firsts = array("q"), array("q", [0])
        self._starts, self._ends = array("q"), array("q")
        for number, ranges in sorted((step for step in steps if step[1]), key=lambda step: step[1][0]):
            self.numbers.append(number)
            self._starts.extend(start for start, _ in ranges)
            self._ends.extend(end for _, end in ranges)
            self._firsts.append(len(self._starts))
        self._lows = array("q", (self._starts[first] for first in self._firsts[:-1]))
        self._highs = array("q", accumulate((self._ends[after - 1] for after in self._firsts[1:]), max))
        self.bytes = sum(self._ends) - sum(self._starts)
        self.weight = _OVERHEAD + 16 * len(self._starts) + 33 * len(self.numbers)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def parquet(self) -> bool:
        return self.footer_start < self.size

    def ranges(self, step: int, gap: int = 0) -> list[Range]:
        """A step's bytes, with gaps of up to `gap` filled in."""
        first, after = self._firsts[step], self._firsts[step + 1]
        return merged(zip(self._starts[first:after], self._ends[first:after], strict=True), gap)

    def steps_in(self, start: int, end: int) -> range:
        return range(bisect_right(self._highs, start), bisect_left(self._lows, end))

    def widest_gap(self, step: int, start: int, end: int) -> int:
        """The longest unwanted run within a step that this read spans."""
        first, after = self._firsts[step], self._firsts[step + 1]
        low, high = (
            bisect_right(self._ends, start, first, after),
            bisect_left(self._starts, end, first, after),
        )
        return max((self._starts[at] - self._ends[at - 1] for at in range(low + 1, high)), default=0)


def sequential(size: int, splits: Sequence[Range]) -> Plan:
    length = max(MAX_PART, -(-size // _MAX_STRETCHES))
    stretches = (
        [(at, min(at + length, end, size))]
        for start, end in merged(sorted(splits or [(0, size)]))
        for at in range(start, min(end, size), length)
    )
    return Plan(size, enumerate(stretches))


def in_splits(layout: Layout, group: int, splits: Sequence[Range], midpoint: bool) -> bool:
    """A row group belongs to the split that holds its first column's first page, or else its midpoint."""
    if not splits:
        return True
    width = len(layout.schema.paths)
    chunks = slice(group * width, (group + 1) * width)
    offset = layout.starts[chunks.start]
    if midpoint:
        offset += (sum(layout.ends[chunks]) - sum(layout.starts[chunks])) // 2
    return any(start <= offset < end for start, end in splits)
