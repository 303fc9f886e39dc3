"""Fetching the tails of the files that an engine will open next. No I/O and no clock."""

from collections import deque

from outrider.origin.pace import MAX_PART
from outrider.prefetch.cursors import Cursors, Halt
from outrider.prefetch.table import Action, File, Order, Place, Table
from outrider.prefetch.window import Window

# The first file opened is worth this many tails ahead, and each further one a few more.
_FIRST_AHEAD, _AHEAD_PER_FILE, MAX_AHEAD = 12, 6, 192
# The layouts of the files ahead may take this much, which matters only for very wide files.
_LAYOUTS_AHEAD = 8 << 20
_MUCH_LONGER = 1.25


class Tails:
    def __init__(self, table: Table, window: Window) -> None:
        self.cursors: Cursors[Place] = Cursors(self._successor, sampled=True)
        self.whole_below = 0  # most of such a file is wanted, so it comes in one request
        self.layout_bytes = 1
        self._table = table
        self._window = window
        self._lengths: deque[tuple[File, int]] = deque(maxlen=4)
        self.length = 0  # 0 while the engine has sent only HEADs
        self._next: Place | None = None

    def opened(self, file: File, now: float) -> None:
        self.cursors.visit(file.tail, now)

    def measured(self, file: File, length: int) -> None:
        """The engine, or the parser, needs this much of the end of a file."""
        if not self.length:
            self.cursors.close()  # the files that it sent HEADs for are still to be read
        if not any(each is file and known >= length for each, known in self._lengths):
            self._lengths.append((file, length))
            before, self.length = self.length, min(max(known for _, known in self._lengths), MAX_PART)
            if self.length > before * _MUCH_LONGER:
                self.cursors.rewind()  # the tails that are planned are too short

    def order(self, file: File) -> Order | None:
        """The order for a file's tail, if there is credit for it."""
        window = self._window
        start = 0 if file.size <= self.whole_below else max(0, file.size - self.length)
        if not window.allows(window.tails, file.size - start):
            return None
        ticket = file.tail.ticket_on(window.tails)
        ticket.charge(file.size - start)
        file.loading = self.length > 0
        return Order(Action.TAIL, file, ticket, start, file.size)

    def plan(self, orders: list[Order], slots: int) -> None:
        cursors = self.cursors
        if not self.length and cursors.visits < 2:
            return
        self._window.bold_tails = self._table.looks_whole(cursors)
        limit = min(_FIRST_AHEAD + _AHEAD_PER_FILE * (cursors.visits - 1), MAX_AHEAD)
        limit = min(limit, 1 + _LAYOUTS_AHEAD // self.layout_bytes)
        while len(orders) < slots:
            step = self._next or (cursors.extend() if cursors.ahead < limit else None)
            self._next = None
            if step is None:
                return
            if step.cursor is None or step.file.loading:
                continue
            order = self.order(step.file)
            if order is None:
                self._next = step
                return
            orders.append(order)

    def _successor(self, step: Place) -> Place | Halt:
        file = self._table.after(step.file)
        return Halt.END if file is None else file.tail
