"""Which row groups a query's filter prunes, judging by those it read and skipped. No I/O and no clock."""

from collections.abc import Iterator, Reversible
from itertools import islice

from outrider.prefetch.bounds import Bounds, Span, apart, infer
from outrider.prefetch.columns import Columns, bits
from outrider.prefetch.cursors import Cursors
from outrider.prefetch.grid import Grid, Group
from outrider.prefetch.table import File

# Statistics are read for this many of the columns read, and of this many recent visits.
_FILTER_COLUMNS, _FILTER_VISITS = 16, 8


class Pruning:
    def __init__(self, grid: Grid, columns: Columns, cursors: Cursors[Group], enabled: bool) -> None:
        self.clustered: bool | None = None  # some column that is read could be pruning row groups
        self.statistics_needed: dict[File, tuple[int, ...]] = {}
        self._grid = grid
        self._columns = columns
        self._cursors = cursors
        self._enabled = enabled
        self._bounds: Bounds | None = None
        self._skipping = False  # recent visits were not in a row

    def forget(self) -> None:
        self._bounds = self.clustered = None

    def excludes(self, file: File, number: int) -> bool | None:
        """Whether the engine is expected to skip a row group; None until its statistics have come."""
        if self._bounds is None:
            return False
        if not self._has_statistics(file, [self._bounds.key]):
            return None
        return self._bounds.excludes(_span(file, number, self._bounds.key))

    def visited(self, group: Group) -> None:
        bounds = self._bounds
        if bounds is not None and bounds.excludes(_span(group.file, group.number, bounds.key)):
            self._set_bounds(None)
        self._skipping = self._skipping or (self._cursors.jumped and self.clustered is not False)

    def judge(self, visited: Reversible[Group]) -> None:
        """Weigh the statistics of recent visits, asking for those that are missing."""
        if not self._enabled or not (self._skipping or self.clustered is None):
            return
        read = list(islice(reversed(visited), _FILTER_VISITS))
        if len(read) < 2 or (layout := read[0].file.layout) is None:
            return
        wanted = islice(bits(self._columns.wanted_in(layout.schema)), _FILTER_COLUMNS)
        keys = [layout.schema.keys[column] for column in wanted]
        skipped = list(self._skipped(read)) if self._skipping and self.clustered is not False else []
        if self.clustered is None and not skipped:
            read = read[:2]
        at_hand = [self._has_statistics(file, keys) for file in {group.file for group in (*read, *skipped)}]
        if not all(at_hand):
            return
        if self.clustered is None:
            columns = (_spans([*read, *skipped], key) for key in keys)
            self.clustered = any(apart(spans[0], other) for spans in columns for other in spans)
        self._skipping = False
        for key in keys if skipped else ():
            if (bounds := infer(key, _spans(read, key), _spans(skipped, key))) is not None:
                old = self._bounds
                if old is not None and old.key == key:
                    below = old.below if bounds.below is None else bounds.below
                    bounds = Bounds(key, below, old.above if bounds.above is None else bounds.above)
                self._set_bounds(bounds)
                return

    def _set_bounds(self, bounds: Bounds | None) -> None:
        if bounds != self._bounds:
            self._bounds = bounds
            self._cursors.rewind()

    def _skipped(self, read: list[Group]) -> Iterator[Group]:
        """The unread neighbours of these visits, where the engine has been further on."""
        furthest = max((group.file.index, group.number) for group in read)
        for group in read:
            for other in (self._grid.before(group), self._grid.beyond(group)):
                if other is None or self._cursors.is_visited(other):
                    continue
                left = other.file is not read[0].file and other.file.index < 0
                if left or (other.file.index, other.number) < furthest:
                    yield other

    def _has_statistics(self, file: File, keys: list[str]) -> bool:
        layout = file.layout
        if file.footer is None or layout is None:
            return True
        missing = {key for key in keys if key not in file.footer.statistics}
        if missing and (columns := tuple(at for at, key in enumerate(layout.schema.keys) if key in missing)):
            self.statistics_needed[file] = columns
            return False
        return True


def _span(file: File, number: int, key: str) -> Span | None:
    spans = file.footer.statistics.get(key) if file.footer is not None else None
    return spans[number] if spans is not None else None


def _spans(groups: list[Group], key: str) -> list[Span | None]:
    return [_span(group.file, group.number, key) for group in groups]
