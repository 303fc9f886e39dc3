"""Following an engine through Parquet row groups, and fetching its columns in the next. No I/O, no clock."""

from collections import deque
from itertools import islice

from outrider.formats.layout import Layout
from outrider.origin.pace import MAX_PART
from outrider.prefetch.columns import HISTORY, Columns, ranges, touched
from outrider.prefetch.cursors import MAX_LAG, Halt
from outrider.prefetch.grid import Grid, Group
from outrider.prefetch.planner import Planner
from outrider.prefetch.pruning import Pruning
from outrider.prefetch.table import File, Order, Table
from outrider.prefetch.tails import Tails
from outrider.prefetch.window import Window

# Each visit is evidence for this many more row groups.
_AHEAD_PER_VISIT = 8
# While columns are still turning up, new row groups may take only this much, to leave credit for them.
_LEARNING_BYTES = 1 << 20
# A reader that takes a chunk in pieces wants it once it has read half of it, or this much.
_ENOUGH_OF_A_CHUNK = 1 << 20
# A small file of which this share is wanted comes in one request.
_MOSTLY_WANTED = 0.85
# Row groups and files passed over in search of the next.
_MAX_EXCLUDED = 256


class Groups:
    def __init__(self, table: Table, window: Window, tails: Tails, limit: int, filter_aware: bool) -> None:
        self.planner: Planner[Group] = Planner(window, self._successor, self._ranges)
        self.columns = Columns()
        self.visited: deque[Group] = deque(maxlen=HISTORY + MAX_LAG)
        self.footers_needed: dict[File, None] = {}
        self._grid = Grid(table, limit)
        self.pruning = Pruning(self._grid, self.columns, self.planner.cursors, filter_aware)
        self._table = table
        self._window = window
        self._tails = tails
        self._limit = limit
        self._wary = False
        self._learning = True
        self._grown = 0, 0.0  # the visit and time at which a column was last added

    def read(self, file: File, layout: Layout, start: int, end: int, now: float, latency: float) -> None:
        width = len(layout.schema.keys)
        for number, mask, partial in touched(layout, start, end):
            group = self._grid.group(file, number)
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
        self.pruning.forget()
        self.columns.wanted, self._learning = 0, True

    def plan(self, orders: list[Order], slots: int) -> None:
        cursors, window = self.planner.cursors, self._window
        if not self.columns.wanted:
            return
        visits = len(self.visited)
        window.bold_data = self.pruning.clustered is False and self._table.looks_whole(cursors)
        limit = min(self._limit, 1 if visits == 1 and self._wary else _AHEAD_PER_VISIT * visits)

        def may_extend() -> bool:
            return cursors.ahead < limit and not (self._learning and window.data.held >= _LEARNING_BYTES)

        self.planner.plan(orders, slots, may_extend, trusting=True)

    def judge_filter(self) -> None:
        self.pruning.judge(self.visited)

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
                self._grown, self.pruning.clustered = (cursors.visits, now), None
                self.planner.reconsider()
        if began:
            self.judge_filter()

    def _begin(self, group: Group, layout: Layout, now: float, latency: float) -> None:
        cursors = self.planner.cursors
        if not self.visited:
            # A query that starts anywhere but at the start may be after one row group.
            self._wary = group.number > 0 or self._grid.before(group) is not None
        self.visited.append(group)
        self.planner.visited(group)
        if self._learning:
            self._learning = cursors.visits - self._grown[0] < 3 and now - self._grown[1] < latency / 2
        self.pruning.visited(group)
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

    def _successor(self, group: Group) -> Group | Halt:
        file: File | None = group.file
        number = group.number + 1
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
            excluded = self.pruning.excludes(file, number)
            if excluded is None:
                return Halt.WAIT
            if excluded:
                number += 1
                continue
            following = self._grid.group(file, number)
            if (
                following.serial >= 0
                and following.cursor is None
                and not self.planner.cursors.is_visited(following)
            ):
                following.asked = following.read = 0  # from an earlier pass
            return following
        return Halt.END

    def _ranges(self, group: Group) -> list[tuple[int, int]]:
        layout = group.file.layout
        if layout is None:
            return []
        mask = self.columns.wanted_in(layout.schema) & ~(group.asked | group.read)
        group.asked |= mask
        return ranges(layout, group.number, mask) if mask else []
