"""A query's filter, inferred from the statistics of the units that it read and skipped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from outrider.formats.layout import Schema, Span
from outrider.formats.tables import Partition


@dataclass(frozen=True, slots=True)
class Bounds:
    """Units wholly at or below `below`, or at or above `above`, in this column were skipped."""

    key: str
    below: Any
    above: Any

    def tested(self, schema: Schema) -> Sequence[int]:
        return (schema.keys.index(self.key),) if self.key in schema.keys else ()

    def keeps(self, schema: Schema, partition: Partition, span: Callable[[str], Span | None]) -> bool:
        return not self.excludes(span(self.key))

    def excludes(self, span: Span | None) -> bool:
        if span is None:
            return False
        try:
            return bool(
                (self.below is not None and span[1] <= self.below)
                or (self.above is not None and span[0] >= self.above)
            )
        except TypeError:  # the column has another type in this file
            return False


def infer(key: str, read: Sequence[Span | None], skipped: Sequence[Span | None]) -> Bounds | None:
    """A range on this column that overlaps every unit read and none of those skipped, if any."""
    known = [span for span in read if span is not None]
    if not known or not skipped:
        return None
    below = above = None
    try:
        # The range reaches at least this high and this low, or some unit would not have been read.
        top, bottom = max(span[0] for span in known), min(span[1] for span in known)
        lowest, highest = min(span[0] for span in known), max(span[1] for span in known)
        for span in skipped:
            if span is None:
                return None
            if span[0] > top and span[0] >= highest:
                above = span[0] if above is None else min(above, span[0])
            elif span[1] < bottom and span[1] <= lowest:
                below = span[1] if below is None else max(below, span[1])
            else:
                return None
    except TypeError:
        return None
    return Bounds(key, below, above)


def apart(one: Span | None, other: Span | None) -> bool:
    """Whether a filter on this column could tell these two units apart."""
    if one is None or other is None or one == other:
        return False
    try:
        return bool(one[1] <= other[0] or other[1] <= one[0])
    except TypeError:
        return False
