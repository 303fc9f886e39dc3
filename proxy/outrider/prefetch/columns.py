"""Which columns a scan wants, learned from the chunks that its reads cover. No I/O and no clock.

A set of columns is an integer with one bit each, so that its cost hardly depends on the schema's width.
A file's masks count its own leaves; the scan's masks count every key that it has met, so that files whose
columns differ teach each other.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from math import ceil

from outrider.formats.layout import Layout, Schema
from outrider.s3.ranges import merged

# A column is wanted if it was read in this share of the last few finished visits. Below that, as with late
# materialisation, it is left to demand. It is under a half so that two queries can share a scan.
HISTORY = 12
_WANTED_SHARE = 0.4
# Until this many visits have finished, one read of a column is enough.
_YOUNG = 3
# Fetching a gap this small costs less than a second request.
_MERGE_GAP = 4 << 10
_MAX_SCHEMAS = 64
_MAX_KEYS = 100_000
_MAX_MEMO = 64


class _Translation:
    """Between one schema's masks and the scan's."""

    def __init__(self, bits: list[int]) -> None:
        self._same = bits == list(range(len(bits)))
        self._all = (1 << len(bits)) - 1
        self._outward = dict(enumerate(bits)) if not self._same else {}
        self._inward = {bit: leaf for leaf, bit in self._outward.items()}
        self._memo: dict[tuple[bool, int], int] = {}

    def apply(self, mask: int, outward: bool) -> int:
        if self._same:
            return mask & self._all
        found = self._memo.get((outward, mask))
        if found is None:
            if len(self._memo) >= _MAX_MEMO:
                self._memo.clear()
            table = self._outward if outward else self._inward
            found = self._memo[outward, mask] = sum(1 << table[bit] for bit in bits(mask) if bit in table)
        return found


class Columns:
    def __init__(self) -> None:
        self.wanted = 0
        self._bits: dict[str, int] = {}
        self._paths: list[str] = []
        self._translations: dict[Schema, _Translation] = {}

    def of_scan(self, schema: Schema, mask: int) -> int:
        return self._translation(schema).apply(mask, outward=True)

    def wanted_in(self, schema: Schema) -> int:
        return self._translation(schema).apply(self.wanted, outward=False)

    def wanted_paths(self) -> list[str]:
        return [self._paths[bit] for bit in bits(self.wanted)]

    def learn(self, finished: Sequence[int], unfinished: Sequence[int]) -> bool:
        """Decide from the masks of recent visits. True if a column was added."""
        wanted = finished[0] if len(set(finished)) == 1 else _in_at_least(finished)
        if len(finished) < _YOUNG:
            for mask in unfinished:
                wanted |= mask
        grew, self.wanted = bool(wanted & ~self.wanted), wanted
        return grew

    def _translation(self, schema: Schema) -> _Translation:
        translation = self._translations.get(schema)
        if translation is None:
            if len(self._translations) >= _MAX_SCHEMAS:
                self._translations.clear()
            if len(self._paths) > _MAX_KEYS:
                self.wanted, self._bits, self._paths, self._translations = 0, {}, [], {}
            for key, path in zip(schema.keys, schema.paths, strict=True):
                if self._bits.setdefault(key, len(self._paths)) == len(self._paths):
                    self._paths.append(path)
            translation = self._translations[schema] = _Translation([self._bits[key] for key in schema.keys])
        return translation


def _in_at_least(masks: Sequence[int]) -> int:
    """The bits set in the wanted share of `masks`."""
    seen = [0] * max(1, ceil(len(masks) * _WANTED_SHARE))  # seen[n]: set in more than n masks so far
    for mask in masks:
        for count in range(len(seen) - 1, 0, -1):
            seen[count] |= seen[count - 1] & mask
        seen[0] |= mask
    return seen[-1]


def bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def touched(layout: Layout, start: int, end: int) -> Iterator[tuple[int, int, list[tuple[int, int]]]]:
    """For each row group that a read overlaps: the mask of the chunks that it covers whole, and the
    (column, bytes) of those that it covers in part."""
    width, starts, ends = len(layout.schema.keys), layout.starts, layout.ends
    if layout.ordered:
        first, last = bisect_right(ends, start), bisect_left(starts, end)
        spans = [
            (max(first, base), min(last, base + width)) for base in range(first - first % width, last, width)
        ] if first < last else []  # fmt: skip
        for low, high in spans:
            group, base = low // width, low - low % width
            partial = []
            for edge in {low, high - 1}:
                if starts[edge] < start or ends[edge] > end:
                    partial.append((edge - base, min(end, ends[edge]) - max(start, starts[edge])))
            mask = ((1 << (high - low)) - 1) << (low - base)
            for column, _ in partial:
                mask ^= 1 << column
            yield group, mask, partial
        return
    for group in range(layout.row_groups):
        if layout.group_starts[group] < end and layout.group_ends[group] > start:
            mask, partial = 0, []
            for column in range(width):
                low, high = starts[group * width + column], ends[group * width + column]
                if start <= low and high <= end:
                    mask |= 1 << column
                elif low < end and high > start:
                    partial.append((column, min(end, high) - max(start, low)))
            yield group, mask, partial


def ranges(layout: Layout, group: int, mask: int) -> list[tuple[int, int]]:
    """The bytes of these columns in a row group, with neighbours merged."""
    base, starts, ends = group * len(layout.schema.keys), layout.starts, layout.ends
    if layout.ordered:
        firsts, lasts = bits(mask & ~(mask << 1)), bits(mask & ~(mask >> 1))
        spans = [(starts[base + first], ends[base + last]) for first, last in zip(firsts, lasts, strict=True)]
    else:
        spans = sorted((starts[base + column], ends[base + column]) for column in bits(mask))
    return merged(spans, _MERGE_GAP)
