"""Following an engine through Parquet row groups, and fetching its columns in the next. No I/O, no clock."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

from outrider.formats.layout import Layout
from outrider.origin.pace import MAX_PART
from outrider.prefetch.bounds import Bounds, Span, apart, infer
from outrider.prefetch.columns import HISTORY, Columns, bits, ranges, touched
from outrider.prefetch.cursors import MAX_LAG, Halt
from outrider.prefetch.planner import Planner
from outrider.prefetch.table import File, Order, Place, Table
from outrider.prefetch.tails import Tails
from outrider.prefetch.window import Window

_AHEAD_PER_VISIT = 8
# While columns are still turning up, new row groups may take only this much, to leave credit for them.
_LEARNING_BYTES = 1 << 20
# A reader that takes a chunk in pieces wants it once it has read half of it, or this much.
_ENOUGH_OF_A_CHUNK = 1 << 20
_MOSTLY_WANTED = 0.85
# Statistics are read for this many of the columns read, and of this many recent visits.
_FILTER_COLUMNS, _FILTER_VISITS = 16, 8
_MAX_EXCLUDED = 256
# Row groups remembered, or four windows of them if that is more. One that is forgotten is simply new.
_MIN_REMEMBERED = 1024


class Group(Place):
    """Masks count the file's own columns, except `seen`, which is `read` in the scan's terms."""

    __slots__ = ("asked", "missed", "partly", "read", "seen")

    def __init__(self, file: File, number: int) -> None:
        super().__init__(file, number)
        self.asked = self.read = self.missed = self.seen = 0
        self.partly: dict[int, int] = {}


class Groups:
    def __init__(self, table: Table, window: Window, tails: Tails, limit: int, filter_aware: bool) -> None:
        self.planner: Planner[Group] = Planner(window, self._successor, self._ranges)
        self.columns = Columns()
        self.visited: deque[Group] = deque(maxlen=HISTORY + MAX_LAG)
        self.footers_needed: dict[File, None] = {}
        self.statistics_needed: dict[File, tuple[int, ...]] = {}
        self._made: deque[Group] = deque()
        self._table = table
        self._window = window
        self._tails = tails
        self._limit = limit
        self._filter_aware = filter_aware
        self._bounds: Bounds | None = None
        self._clustered: bool | None = None  # some column that is read could be pruning row groups
        self._skipping = False  # recent visits were not in a row
        self._wary = False
        self._learning = True
        self._grown = 0, 0.0  # the visit and time at which a column was last added

    def read(self, file: File, layout: Layout, start: int, end: int, now: float, latency: float) -> None:
        width = len(layout.schema.keys)
        for number, mask, partial in touched(layout, start, end):
            group = self._group(file, number)
            for column, count in partial:
                index = number * width + column
                # An engine may leave out the part of a chunk that came with its tail read.
                length = min(layout.ends[index], file.tail_start) - layout.starts[index]
                count = group.partly[column] = group.partly.get(column, 0) + count
                if count >= min(length / 2, _ENOUGH_OF_A_CHUNK):
                    mask |= 1 << column
                    del group.partly[column]
            if mask:
                self._visit(group, layout, mask, now, latency)

    def forget(self) -> None:
        """Another query has begun."""
        self.planner.close()
        self.visited.clear()
        self.columns.wanted, self._bounds, self._clustered, self._learning = 0, None, None, True

    def plan(self, orders: list[Order], slots: int) -> None:
        cursors, window = self.planner.cursors, self._window
        if not self.columns.wanted:
            return
        visits = len(self.visited)
        window.bold_data = self._clustered is False and self._table.looks_whole(cursors)
        limit = min(self._limit, 1 if visits == 1 and self._wary else _AHEAD_PER_VISIT * visits)

        def may_extend() -> bool:
            return cursors.ahead < limit and not (self._learning and window.data.held >= _LEARNING_BYTES)

        self.planner.plan(orders, slots, may_extend, trusting=True)

    def judge_filter(self) -> None:
        """Weigh the statistics of recent visits, asking for those that are missing."""
        if not self._filter_aware or len(self.visited) < 2 or not (self._skipping or self._clustered is None):
            return
        read = list(islice(reversed(self.visited), _FILTER_VISITS))
        layout = _layout(read[0].file)
        if layout is None:
            return
        wanted = islice(bits(self.columns.wanted_in(layout.schema)), _FILTER_COLUMNS)
        keys = [layout.schema.keys[column] for column in wanted]
        skipped = list(self._skipped(read)) if self._skipping and self._clustered is not False else []
        if self._clustered is None and not skipped:
            read = read[:2]
        at_hand = [self._has_statistics(file, keys) for file in {group.file for group in (*read, *skipped)}]
        if not all(at_hand):
            return
        if self._clustered is None:
            self._clustered = any(
                apart(_span(read[0], key), _span(other, key)) for key in keys for other in (*read, *skipped)
            )
        self._skipping = False
        for key in keys if skipped else ():
            bounds = infer(key, [_span(each, key) for each in read], [_span(each, key) for each in skipped])
            if bounds is not None:
                old = self._bounds
                if old is not None and old.key == key:
                    below = old.below if bounds.below is None else bounds.below
                    bounds = Bounds(key, below, old.above if bounds.above is None else bounds.above)
                self._set_bounds(bounds)
                return

    def _visit(self, group: Group, layout: Layout, mask: int, now: float, latency: float) -> None:
        cursors = self.planner.cursors
        if mask & group.read == mask and cursors.is_visited(group) and not cursors.is_open(group):
            cursors.new_pass()
        planned = group.cursor is not None or group.serial < 0
        began = cursors.visit(group, now)
        if began:
            group.read = group.missed = 0
            group.asked = group.asked if planned else 0
            self._begin(group, layout, now, latency)
        elif mask & group.read == mask:
            return
        group.missed |= mask & ~group.asked
        group.read |= mask
        group.seen = self.columns.of_scan(layout.schema, group.read)
        if began or len(self.visited) < HISTORY or not cursors.is_open(group):
            recent = [each.seen for each in islice(reversed(self.visited), cursors.lag + HISTORY)]
            if self.columns.learn(recent[cursors.lag :], recent[: cursors.lag]):
                # An engine that merges its reads does not go on to find more columns one by one.
                self._learning = mask.bit_count() == 1
                self._grown, self._clustered = (cursors.visits, now), None
                self.planner.reconsider()
        if began:
            self.judge_filter()

    def _begin(self, group: Group, layout: Layout, now: float, latency: float) -> None:
        cursors = self.planner.cursors
        if not self.visited:
            # A query that starts anywhere but at the start may be after one row group.
            self._wary = group.number > 0 or self._before(group) is not None
        self.visited.append(group)
        self.planner.visited(group)
        if self._learning:
            self._learning = cursors.visits - self._grown[0] < 3 and now - self._grown[1] < latency / 2
        if self._bounds is not None and self._bounds.excludes(_span(group, self._bounds.key)):
            self._set_bounds(None)
        self._skipping = self._skipping or (cursors.jumped and self._clustered is not False)
        if cursors.visits % 8 == 2:
            self._size_up(group, layout)

    def _size_up(self, group: Group, layout: Layout) -> None:
        spans = ranges(layout, group.number, self.columns.wanted_in(layout.schema))
        wanted = sum(end - start for start, end in spans)
        self._window.step_bytes = wanted * len(self.planner.cursors)
        whole = layout.group_ends[group.number] - layout.group_starts[group.number]
        tail = min(1.0, self._tails.length / group.file.size)
        mostly = tail + (1 - tail) * wanted / max(whole, 1) >= _MOSTLY_WANTED
        # Only where every row group is read, which the first few cannot promise.
        self._tails.whole_below = MAX_PART // 2 if mostly and self._window.bold_data else 0

    def _set_bounds(self, bounds: Bounds | None) -> None:
        if bounds != self._bounds:
            self._bounds = bounds
            self.planner.cursors.rewind()

    def _skipped(self, read: list[Group]) -> Iterator[Group]:
        """The unread neighbours of these visits, where the engine has been further on."""
        furthest = max((group.file.index, group.number) for group in read)
        for group in read:
            for other in (self._before(group), self._beyond(group)):
                if other is None or self.planner.cursors.is_visited(other):
                    continue
                left = other.file is not read[0].file and other.file.index < 0
                if left or (other.file.index, other.number) < furthest:
                    yield other

    def _before(self, group: Group) -> Group | None:
        if group.number:
            return self._group(group.file, group.number - 1)
        file = self._table.met(group.file.index - 1)
        layout = _layout(file) if file is not None and file.opened else None
        return self._group(file, layout.row_groups - 1) if file and layout and layout.row_groups else None

    def _beyond(self, group: Group) -> Group | None:
        layout = _layout(group.file)
        if layout is not None and group.number + 1 < layout.row_groups:
            return self._group(group.file, group.number + 1)
        file = self._table.met(group.file.index + 1) if group.file.index >= 0 else None
        layout = _layout(file) if file is not None and file.opened else None
        return self._group(file, 0) if file and layout and layout.row_groups else None

    def _has_statistics(self, file: File, keys: list[str]) -> bool:
        layout = _layout(file)
        if file.footer is None or layout is None:
            return True
        missing = {key for key in keys if key not in file.footer.statistics}
        columns = (
            tuple(index for index, key in enumerate(layout.schema.keys) if key in missing) if missing else ()
        )
        if columns:
            self.statistics_needed[file] = columns
        return not columns

    def _group(self, file: File, number: int) -> Group:
        group: Group | None = file.groups.get(number)
        if group is None:
            if len(self._made) >= max(_MIN_REMEMBERED, 4 * self._limit):
                oldest = self._made.popleft()
                oldest.file.groups.pop(oldest.number, None)
            group = file.groups[number] = Group(file, number)
            self._made.append(group)
        return group

    def _successor(self, group: Group) -> Group | Halt:
        file: File | None = group.file
        number, bounds = group.number + 1, self._bounds
        for _ in range(_MAX_EXCLUDED):
            if file is None:
                break
            footer = file.footer
            if footer is None or footer.evicted:
                self.footers_needed[file] = None
                return Halt.WAIT
            layout = footer.layout
            if layout is None or number >= layout.row_groups:
                file, number = self._table.after(file), 0
                continue
            if bounds is not None:
                if not self._has_statistics(file, [bounds.key]):
                    return Halt.WAIT
                spans = footer.statistics.get(bounds.key)
                if spans is not None and bounds.excludes(spans[number]):
                    number += 1
                    continue
            following = self._group(file, number)
            if (
                following.serial >= 0
                and following.cursor is None
                and not self.planner.cursors.is_visited(following)
            ):
                following.asked = following.read = 0  # from an earlier pass
            return following
        return Halt.END

    def _ranges(self, group: Group) -> list[tuple[int, int]]:
        layout = _layout(group.file)
        if layout is None:
            return []
        mask = self.columns.wanted_in(layout.schema) & ~(group.asked | group.read)
        group.asked |= mask
        return ranges(layout, group.number, mask) if mask else []


def _layout(file: File) -> Layout | None:
    return file.footer.layout if file.footer is not None else None


def _span(group: Group, key: str) -> Span | None:
    spans = group.file.footer.statistics.get(key) if group.file.footer is not None else None
    return spans[group.number] if spans is not None else None
