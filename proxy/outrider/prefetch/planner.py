"""Turning a scan's steps into orders, a few at a time, as credit allows. No I/O and no clock."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from outrider.prefetch.cursors import Cursors, Halt
from outrider.prefetch.table import Action, Order, Place
from outrider.prefetch.window import Window

P = TypeVar("P", bound=Place)


class Planner(Generic[P]):
    """Orders the ranges of the steps under way, then of new steps, nearest first."""

    def __init__(
        self, window: Window, successor: Callable[[P], P | Halt], ranges: Callable[[P], list[tuple[int, int]]]
    ) -> None:
        self.cursors = Cursors(successor)
        self.urgent = False
        self._window = window
        self._ranges = ranges
        self._queue: deque[P] = deque()

    def visited(self, step: P) -> None:
        """Whatever this step still lacks comes first now."""
        self._queue.appendleft(step)

    def reconsider(self) -> None:
        """Steps may lack more than they did."""
        self.urgent = True
        self._queue = deque(self.cursors.upcoming())

    def close(self) -> None:
        self._queue.clear()
        self.cursors.close()

    def plan(self, orders: list[Order], slots: int, may_extend: Callable[[], bool], trusting: bool) -> None:
        """Add orders until there are `slots`. With `trusting`, a step that is sure is no gamble."""
        self.urgent = False
        cursors, queue, window = self.cursors, self._queue, self._window
        while len(orders) < slots:
            if not queue:
                step = cursors.extend() if may_extend() else None
                if step is None:
                    return
                queue.append(step)
            step = queue[0]
            if step.cursor is None and not cursors.is_open(step):
                queue.popleft()
                continue
            if not step.pending:
                step.pending = self._ranges(step)
                if not step.pending:
                    queue.popleft()
                    continue
            start, end = step.pending[0]
            part = window.part(near=cursors.is_near(step))
            stop = end if end - start <= part * 3 // 2 else start + part
            if not window.allows(window.data, stop - start, certain=trusting and cursors.is_sure(step)):
                return
            if stop == end:
                del step.pending[0]
            else:
                step.pending[0] = stop, end
            self._order(orders, step, start, stop, part)

    def _order(self, orders: list[Order], step: P, start: int, end: int, part: int) -> None:
        ticket = step.ticket_on(self._window.data)
        last = orders[-1] if orders else None
        if last and last[:2] == (Action.FETCH, step.file) and last.end == start and end - last.start <= part:
            # It runs on from the step before: one request, which the later step answers for.
            orders.pop().ticket.fetch_ended()
            start = last.start
        ticket.charge(end - start)
        orders.append(Order(Action.FETCH, step.file, ticket, start, end))
