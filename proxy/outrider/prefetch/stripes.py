"""Plain read-ahead for files read from front to back: CSV, JSON lines, whole objects. No I/O and no clock."""

from outrider.origin.pace import MAX_PART
from outrider.prefetch.cursors import Halt
from outrider.prefetch.planner import Planner
from outrider.prefetch.table import File, Order, Place, Table
from outrider.prefetch.window import Window

STRIPE = MAX_PART
# One read this long counts as sequential, as do adjacent reads that add up to the second figure.
_LONG_READ, _LONG_RUN = 4 << 20, 128 << 10
_MAX_RUNS = 16
_AHEAD_PER_VISIT = 4
_MAX_STRIPES = 1024


def is_sequential(file: File, start: int, end: int) -> bool:
    """Note a read, and say whether it is part of a run."""
    before = file.runs.pop(start, 0)
    if len(file.runs) >= _MAX_RUNS:
        file.runs.clear()
    file.runs[end] = run = before + end - start
    return run >= (_LONG_RUN if before else _LONG_READ)


class Stripes:
    def __init__(self, table: Table, window: Window, limit: int) -> None:
        self.planner: Planner[Place] = Planner(window, self._successor, self._ranges)
        self._table = table
        self._window = window
        self._limit = limit

    def read(self, file: File, start: int, end: int, now: float) -> None:
        for number in range(start // STRIPE, (end - 1) // STRIPE + 1):
            stripe = self._stripe(file, number)
            began = self.planner.cursors.visit(stripe, now)
            stop = min(file.size, (number + 1) * STRIPE)
            if began or stripe.pending:
                stripe.pending = [(end, stop)] if end < stop else []
                if began and stripe.pending:
                    self.planner.visited(stripe)

    def plan(self, orders: list[Order], slots: int) -> None:
        cursors = self.planner.cursors
        self._window.bold_data = self._table.looks_whole(cursors)
        limit = min(self._limit, _AHEAD_PER_VISIT * cursors.visits)
        self.planner.plan(orders, slots, lambda: cursors.ahead < limit, trusting=False)

    def _stripe(self, file: File, number: int) -> Place:
        stripe = file.stripes.get(number)
        if stripe is None:
            if len(file.stripes) >= _MAX_STRIPES:
                del file.stripes[next(iter(file.stripes))]
            stripe = file.stripes[number] = Place(file, number)
        return stripe

    def _successor(self, stripe: Place) -> Place | Halt:
        file: File | None = stripe.file
        number = stripe.number + 1
        if number * STRIPE >= stripe.file.size:
            file, number = self._table.after(stripe.file), 0
        if file is None:
            return Halt.END
        following = self._stripe(file, number)
        if following.cursor is None and not self.planner.cursors.is_visited(following):
            following.pending = [(number * STRIPE, min(file.size, (number + 1) * STRIPE))]
        return following

    def _ranges(self, stripe: Place) -> list[tuple[int, int]]:
        return []  # a stripe's one range is set when it is reached
