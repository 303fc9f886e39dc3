"""Cursors: where an engine is in a sequence of steps, and which steps are planned ahead of it.

A step is a file's tail, a row group or a stripe; this module does not care which. A visit to a planned
step moves its cursor on, and any other visit starts a cursor. A cursor that the engine has left is
retired, and its steps refunded. No I/O and no clock.
"""

from collections import deque
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, Generic, TypeVar

from outrider.prefetch.ledger import Account, Ticket

MAX_CURSORS = 64
# More visits than this between two reads of a step, and the second is another pass.
MAX_LAG = 64
# A visited step keeps its credit for this many visits more than the engine has been seen to need.
_GRACE = 4
# A cursor is retired after this many visits elsewhere, unless others have come back from longer.
_FIRST_PATIENCE, _MAX_PATIENCE = 8, 256
_RUNS_KEPT = 3
_LEFT_KEPT = 8
_MAX_HOP = 2


class Halt(Enum):
    WAIT = "the next step is not known yet"
    END = "there is no next step"


class Step:
    __slots__ = ("cursor", "left_at", "order", "serial", "ticket")

    def __init__(self) -> None:
        self.serial = -1  # which visit was its last
        self.cursor: Cursor[Any] | None = None  # the cursor that has it planned
        self.order = 0
        self.left_at = -1  # if it was refunded with its cursor: the visit at which that cursor last moved
        self.ticket: Ticket | None = None

    def ticket_on(self, account: Account) -> Ticket:
        if self.ticket is None or self.ticket.refunded:
            self.ticket = Ticket(account)
        return self.ticket

    def refund(self) -> None:
        if self.ticket is not None:
            self.ticket.refund()
            self.ticket = None


S = TypeVar("S", bound=Step)


class Cursor(Generic[S]):
    __slots__ = ("ahead", "ended", "frontier", "moved", "moved_at", "position", "run")

    def __init__(self, step: S) -> None:
        self.position = self.frontier = step
        self.ahead: deque[S] = deque()
        self.ended = False
        self.run = 0
        self.moved = 0
        self.moved_at = 0.0


class Cursors(Generic[S]):
    """With `sampled`, engines may visit scattered steps before they go through all of them in order.

    Then a cursor hops over lone visited steps, and one of many is planned for only once it has moved.
    """

    def __init__(self, successor: Callable[[S], S | Halt], sampled: bool = False) -> None:
        self.visits = 0
        self.lag = 1  # how many steps the engine has open at once
        self.ahead = 0
        self.jumped = False  # the last visit did not follow on from an earlier one
        self.left: deque[S] = deque(maxlen=_LEFT_KEPT)  # the last steps that were planned in vain
        self._successor = successor
        self._sampled = sampled
        self._cursors: list[Cursor[S]] = []
        self._recent: deque[S] = deque()
        self._loose: dict[S, int] = {}
        self._pass_start = self._closed_at = 0
        self._patience = _FIRST_PATIENCE
        self._runs: deque[int] = deque(maxlen=_RUNS_KEPT)
        self._visited_at = 0.0

    def __len__(self) -> int:
        return len(self._cursors)

    def is_visited(self, step: S) -> bool:
        """Whether the engine has been there in this pass."""
        return step.serial >= self._pass_start or self.is_open(step)

    def is_open(self, step: S) -> bool:
        return step.serial >= self._closed_at and self.visits - step.serial <= self.lag

    def is_sure(self, step: S) -> bool:
        """Whether the engine is on this step, or has lately always gone this far before leaving a cursor."""
        cursor = step.cursor
        if cursor is None:
            return True
        return len(self._runs) > 1 and cursor.run + step.order - cursor.position.order <= min(self._runs)

    def is_near(self, step: S) -> bool:
        """Whether the engine is on this step or comes to it next."""
        cursor = step.cursor
        return cursor is None or step.order <= cursor.position.order + 1

    @property
    def lead(self) -> int:
        """How many steps the cursor nearest the end of its plan has left."""
        return min((_depth(cursor) for cursor in self._cursors if not cursor.ended), default=self.ahead)

    @property
    def longest_run(self) -> int:
        return max((cursor.run for cursor in self._cursors), default=0)

    def new_pass(self) -> None:
        """The engine is starting over, so steps that it has visited may be planned again."""
        self._pass_start = self.visits

    def visit(self, step: S, now: float) -> bool:
        """Note a read of a step. True if that begins a visit."""
        if self.is_visited(step):
            late = self.visits - step.serial
            if late <= MAX_LAG:
                self.lag = max(self.lag, late)
                return False
            self.new_pass()
        self._loose.pop(step, None)
        if step.left_at >= 0:
            self._patience = min(max(self._patience, 2 * (self.visits - step.left_at)), _MAX_PATIENCE)
            self._runs.clear()
        step.serial, step.left_at = self.visits, -1
        self.visits += 1
        cursor = self._cursor_for(step)
        if cursor.run:
            self._patience = min(max(self._patience, 2 * (self.visits - cursor.moved)), _MAX_PATIENCE)
        cursor.run += 1
        cursor.moved, cursor.moved_at = self.visits, now
        self._visited_at = now
        if self._runs and cursor.run > max(self._runs):
            self._runs.clear()
        self._recent.append(step)
        self._tidy(cursor)
        return True

    def extend(self) -> S | None:
        """Plan one more step, for the cursor that has the fewest."""
        limit = max(self._runs) if len(self._runs) > 1 else None
        cursors = self._cursors if len(self._cursors) == 1 else sorted(self._cursors, key=_depth)
        for cursor in cursors:
            if cursor.ended or (limit is not None and cursor.run + len(cursor.ahead) >= limit):
                continue
            if self._sampled and cursor.run == 1 and len(cursors) > 2 and cursor is not self._cursors[0]:
                continue
            step = self._successor(cursor.frontier)
            for _ in range(_MAX_HOP if self._sampled else 0):
                if isinstance(step, Halt) or not self.is_visited(step):
                    break
                step = self._successor(step)
            if step is Halt.WAIT:
                continue
            if isinstance(step, Halt) or step.cursor is not None or self.is_visited(step):
                cursor.ended = True
                continue
            self._loose.pop(step, None)
            step.cursor, step.order = cursor, cursor.frontier.order + 1
            cursor.frontier = step
            cursor.ahead.append(step)
            self.ahead += 1
            return step
        return None

    def upcoming(self) -> Iterator[S]:
        """The steps that the engine has open, then those planned, the nearest first."""
        yield from (step for step in self._recent if self.is_open(step))
        planned = [
            (step.order - cursor.position.order, index, step)
            for index, cursor in enumerate(self._cursors)
            for step in cursor.ahead
            if step.cursor is cursor
        ]
        yield from (step for *_, step in sorted(planned, key=lambda item: item[:2]))

    def rewind(self) -> None:
        """What follows what has changed: plan afresh. Steps keep their credit in case they come up again."""
        for cursor in self._cursors:
            for step in cursor.ahead:
                if step.cursor is cursor:
                    step.cursor = None
                    self._loose[step] = self.visits
            cursor.ahead.clear()
            cursor.frontier, cursor.ended = cursor.position, False
        self.ahead = 0

    def sweep(self, stale_after: float) -> None:
        """Retire the cursors that have stood still for `stale_after` seconds while another moved."""
        for cursor in [each for each in self._cursors if self._visited_at - each.moved_at > stale_after]:
            self._retire(cursor)

    def close(self) -> None:
        for cursor in list(self._cursors):
            self._retire(cursor)
        for step in (*self._recent, *self._loose):
            step.refund()
        self._recent.clear()
        self._loose.clear()
        self._runs.clear()
        self._pass_start = self._closed_at = self.visits

    def _cursor_for(self, step: S) -> Cursor[S]:
        owner = step.cursor
        step.cursor = None
        self.jumped = False
        if owner is not None:
            self.ahead -= 1
            leap = step.order - owner.position.order
            self.jumped = leap > 1
            if leap <= self._slack:
                if leap > 0:
                    owner.position = step
                return owner
            return self._split(owner, step)
        for cursor in self._cursors:
            if not cursor.ahead and self._successor(cursor.frontier) is step:
                step.order = cursor.frontier.order + 1
                cursor.position = cursor.frontier = step
                cursor.ended = False
                return cursor
        self.jumped = True
        return self._add(Cursor(step))

    def _split(self, old: Cursor[S], step: S) -> Cursor[S]:
        """Far down a cursor's plan is either another reader or a long skip. Time will tell."""
        new = Cursor(step)
        new.frontier, new.ended = old.frontier, old.ended
        while (moved := old.ahead.pop()) is not step:
            if moved.cursor is old:
                moved.cursor = new
                new.ahead.appendleft(moved)
        old.frontier, old.ended = (old.ahead[-1] if old.ahead else old.position), True
        return self._add(new)

    def _add(self, cursor: Cursor[S]) -> Cursor[S]:
        if len(self._cursors) >= MAX_CURSORS:
            self._retire(min(self._cursors, key=lambda each: each.moved))
        self._cursors.append(cursor)
        return cursor

    @property
    def _slack(self) -> int:
        """Threads take their steps a little out of order."""
        return 3 + self.lag

    def _tidy(self, cursor: Cursor[S]) -> None:
        ahead, passed = cursor.ahead, cursor.position.order - 2 * self._slack
        while ahead and (ahead[0].cursor is not cursor or ahead[0].order < passed):
            self._drop(ahead.popleft(), cursor)
        while len(self._recent) > self.lag + _GRACE:
            step = self._recent.popleft()
            if step.cursor is None and not self.is_open(step):
                step.refund()
        oldest = self.visits - self._patience
        if len(self._cursors) > 1:
            for each in [each for each in self._cursors if each.moved < oldest]:
                self._retire(each)
        while self._loose and next(iter(self._loose.values())) < oldest:
            step = next(iter(self._loose))
            del self._loose[step]
            step.refund()

    def _retire(self, cursor: Cursor[S]) -> None:
        self._cursors.remove(cursor)
        left = [step for step in cursor.ahead if step.cursor is cursor]
        for step in left:
            step.left_at = cursor.moved
            self._drop(step, cursor)
        if left:
            # A worker that reads only its own splits leaves every cursor after about as many steps.
            self._runs.append(cursor.run)

    def _drop(self, step: S, cursor: Cursor[S]) -> None:
        if step.cursor is cursor:
            step.cursor = None
            self.ahead -= 1
            self.left.append(step)
            step.refund()


def _depth(cursor: Cursor[S]) -> int:
    return cursor.frontier.order - cursor.position.order
