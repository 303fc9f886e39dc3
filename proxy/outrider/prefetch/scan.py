"""A scan: one engine reading one table now. It sorts each read by kind, and gathers the orders that follow.

No I/O and no clock: reads and parsed footers go in, and orders come out.
"""

from dataclasses import dataclass
from typing import Any

from outrider.origin.pace import MAX_PART, Pace
from outrider.prefetch.cursors import Cursors
from outrider.prefetch.files import FileList
from outrider.prefetch.groups import Groups
from outrider.prefetch.ledger import Ledger
from outrider.prefetch.stripes import Stripes, is_sequential
from outrider.prefetch.table import Action, File, Footer, Order, Table
from outrider.prefetch.tails import Tails
from outrider.prefetch.window import Window
from outrider.s3.names import Headers

# A range that covers a whole file this small is how engines read a tail.
_WHOLE_TAIL = 1 << 20
# Page indexes count as part of the tail even if this much around them goes unread.
_INDEX_SLACK = 64 << 10
_MAX_EARLY_READS = 256
# A plan is topped up when the engine has used an eighth of it.
_BATCH_SHARE = 8
# After this many empty plans, an engine that is reading at random gets one plan for as many reads.
_MAX_BARREN = 8
# After this much quiet, an engine that opens a file again has a new query.
_QUIET_SECONDS = 1.0
# Credit that no cursor gave back ages out after this many sweeps: two minutes.
_MAX_SWEEPS = 240
_STALE_TRIPS, _MIN_STALE_SECONDS = 20, 1.0


@dataclass(frozen=True, slots=True)
class Limits:
    bytes_ahead: int
    row_groups_ahead: int
    filter_aware: bool


class Scan:
    def __init__(self, files: FileList | None, limits: Limits, ledger: Ledger, pace: Pace) -> None:
        self.table = table = Table(files, limits.filter_aware)
        self.window = window = Window(ledger, limits.bytes_ahead, pace)
        self.tails = Tails(table, window)
        self.groups = Groups(table, window, self.tails, limits.row_groups_ahead, limits.filter_aware)
        self.stripes = Stripes(table, window, limits.row_groups_ahead)
        self.streaming = False  # its files are read from front to back
        self.read_at = 0.0
        self.closed = False
        self.id = 0
        # How the engine asks, so that what is fetched for it can answer it.
        self.carried: Headers = ()
        self.checksums = False
        self._pace = pace
        self._planned_at = 0
        self._barren = 0  # plans in a row that followed a new visit and ordered nothing
        self._unplanned = 0  # reads since the last plan
        self._waiting = False  # the engine is in a file whose footer has not been asked for
        self._opaque = False  # its files are not Parquet, so other reads are not worth a look at the footer

    def observe(self, file: File, start: int, end: int, whole: bool, now: float) -> bool:
        """Take a read, or a HEAD as an empty one. `whole` is for a GET that named no end.

        True if there may be something new to plan.
        """
        quiet, self.read_at = now - self.read_at > _QUIET_SECONDS, now
        self.window.demanded(end - start)
        self._unplanned += 1
        if not file.opened:
            self._open(file)
        if start == end:
            if self.streaming:
                return False
            if not file.groups or not self.tails.cursors.is_visited(file.tail):
                self.tails.opened(file, now)
            return True
        if end == file.size and not whole and self._is_tail(file, start):
            self._tail_read(file, start, quiet, now)
            return True
        footer = file.footer
        if not whole and start > 0:
            if footer is not None and footer.layout is not None:
                return self._parquet_read(file, start, end, now)
            if (footer is None or footer.evicted) and not self._opaque and not self.streaming:
                if len(file.early) < _MAX_EARLY_READS:
                    file.early.append((start, end))
                self._need_footer(file)
                return True
        elif not whole and end < file.size and file.tail_start < file.size and not self._opaque:
            # From the very start of a file whose tail was read: a reader that rounds its ranges.
            return self._parquet_read(file, start, end, now)
        return self._plain_read(file, start, end, whole, now)

    def changed(self, file: File) -> None:
        """The file has been overwritten since its footer was parsed."""
        file.footer = None
        file.groups.clear()

    def loaded(self, file: File, footer: Footer | None, now: float, ordered: bool = True) -> None:
        """A footer or its statistics are at hand. With None, the file is passed over."""
        file.loading = file.loading and not ordered
        if footer is None:
            footer = Footer(None, parquet=not self._opaque, etag="")
        if file.footer is not None and file.footer.etag != footer.etag:
            self.changed(file)
        file.footer = footer
        layout = footer.layout
        if file.opened:
            self._opaque = not footer.parquet
        if layout is not None:
            self.tails.layout_bytes = layout.nbytes
            if 0 < self.tails.length < (length := file.size - layout.footer_start):
                self.tails.measured(file, length + length // 16)
        early, file.early = file.early, []
        for start, end in early:
            if layout is not None:
                self._parquet_read(file, start, end, now)
            elif not footer.parquet:
                self._plain_read(file, start, end, False, now)
        self.groups.judge_filter()

    @property
    def due(self) -> bool:
        """Whether to plan now. A scan that is well ahead plans in batches, which costs much less CPU."""
        if self.groups.planner.urgent or self._waiting:
            return True
        cursors = self._leading
        if cursors.jumped:
            return self._barren < _MAX_BARREN or self._unplanned >= _MAX_BARREN
        return (cursors.visits - self._planned_at) * _BATCH_SHARE >= cursors.lead - _BATCH_SHARE

    @property
    def _leading(self) -> Cursors[Any]:
        if self.streaming:
            return self.stripes.planner.cursors
        return self.groups.planner.cursors if self.groups.visited else self.tails.cursors

    def plan(self, slots: int, now: float) -> list[Order]:
        """Up to `slots` orders, the most urgent first, with their credit charged."""
        moved = self._leading.visits != self._planned_at
        orders = self._plan(slots, now)
        self._barren, self._unplanned = 0 if orders else self._barren + moved, 0
        return orders

    def sweep(self) -> None:
        stale_after = max(_MIN_STALE_SECONDS, _STALE_TRIPS * self._pace.latency)
        for cursors in (self.tails.cursors, self.groups.planner.cursors, self.stripes.planner.cursors):
            cursors.sweep(stale_after)
        self.window.refund(older_than=_MAX_SWEEPS)

    def close(self) -> None:
        self.closed = True
        self.tails.cursors.close()
        self.groups.planner.close()
        self.stripes.planner.close()
        self.window.refund()

    def _plan(self, slots: int, now: float) -> list[Order]:
        orders: list[Order] = []
        self.window.update(now)
        self._planned_at, self._waiting = self._leading.visits, False
        if self.streaming:
            self.stripes.plan(orders, slots)
            return orders
        groups = self.groups
        groups.plan(orders, slots)
        for file in list(groups.footers_needed)[: slots - len(orders)]:
            if not file.loading and (file.footer is None or file.footer.evicted):
                order = self._parse(file) if file.opened or not self.tails.length else self.tails.order(file)
                if order is None:
                    continue
                orders.append(order)
            del groups.footers_needed[file]
        while groups.pruning.statistics_needed and len(orders) < slots:
            file, columns = groups.pruning.statistics_needed.popitem()
            if not file.loading:
                orders.append(self._parse(file)._replace(action=Action.STATISTICS, columns=columns))
        self.tails.plan(orders, slots)
        return orders

    def _open(self, file: File) -> None:
        file.opened = True
        if self.table.order is not None and file.index >= 0 and self.table.order.opened(file.index):
            for cursors in (self.tails.cursors, self.groups.planner.cursors, self.stripes.planner.cursors):
                cursors.rewind()

    def _is_tail(self, file: File, start: int) -> bool:
        if file.tail_start < file.size:
            return start >= file.tail_start
        if start in file.runs or file.size - start > MAX_PART:
            return False
        return start > 0 or (file.size <= _WHOLE_TAIL and not self.streaming)

    def _tail_read(self, file: File, start: int, quiet: bool, now: float) -> None:
        if self.streaming:
            self.streaming = False
            self.stripes.planner.close()
        if any(group.serial >= 0 for group in file.groups.values()):
            self.tails.cursors.new_pass()
            self.groups.planner.cursors.new_pass()
            if quiet:
                self.tails.cursors.close()
                self.groups.forget()
        file.tail_start = min(file.tail_start, start)
        if start == 0:
            self.tails.whole_below = max(self.tails.whole_below, min(2 * file.size, _WHOLE_TAIL))
        self.tails.measured(file, file.size - start)
        self.tails.opened(file, now)
        if file.footer is not None and not file.footer.etag:
            file.footer = None  # it could not be had before; now the engine is fetching it
        if file.footer is None or file.footer.evicted:
            self._need_footer(file)

    def _need_footer(self, file: File) -> None:
        if not file.loading:
            self.groups.footers_needed[file] = None
            self._waiting = True

    def _parquet_read(self, file: File, start: int, end: int, now: float) -> bool:
        layout = file.layout
        if layout is None:
            return False
        if not layout.row_groups or start >= layout.group_ends[-1]:
            # The rest of a long footer, page indexes or bloom filters: part of the tail, if they fill it.
            first, count = file.indexes
            first, count = file.indexes = min(first, start), count + end - start
            if end > layout.footer_start or file.tail_start - first <= _INDEX_SLACK + count * 5 // 4:
                self.tails.measured(file, file.size - first)
                self._waiting = True
        else:
            self.groups.read(file, layout, start, end, now, self._pace.latency)
        return True

    def _plain_read(self, file: File, start: int, end: int, whole: bool, now: float) -> bool:
        if not (is_sequential(file, start, end) or whole or (start == 0 and end == file.size)):
            return False
        if not self.streaming:
            self.streaming = True
            self.tails.cursors.close()
            self.groups.forget()
        self.stripes.read(file, start, end, now)
        return True

    def _parse(self, file: File) -> Order:
        file.loading = True
        ticket = file.tail.ticket_on(self.window.tails)
        ticket.charge(0)
        return Order(Action.FOOTER, file, ticket)
