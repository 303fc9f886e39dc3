"""Where an engine is in a hint's steps, what to fetch next, and what it has passed. No I/O and no clock.

One cursor starts at the first step. A read of a step that no cursor has reached starts another there, so
an engine that reads several parts of a table at once is followed in each. Every step is taken once.
"""

from collections import deque
from dataclasses import dataclass, field
from enum import IntEnum

from outrider.origin.pace import MAX_PART
from outrider.prefetch.hints.plans import Plan
from outrider.prefetch.ledger import Account, Ticket
from outrider.s3.ranges import MAX_OFFSET, Range

# One for each of an engine's threads.
MAX_CURSORS = 64
# A reader that has been quiet this long, while later steps were read, has moved on. One that was already
# behind the others when it read is a thread of its own, and is given longer.
PASSED_SECONDS, TRAILING_SECONDS = 1.0, 10.0
# The status page's map.
_RECENT_STEPS = 64
# Steps that hold credit or have a reader, whatever the settings. Each sweep sorts them.
_MAX_LIVE = 4096
# Chunks differ a little between row groups, so a gap that the engine read is matched with this to spare.
_GAP_SLACK = 1.125

Position = tuple[int, int]  # a file's index, and a step's in its plan


class Stage(IntEnum):
    NEW = 0
    OPENING = 1
    OPEN = 2
    DONE = 3
    SKIPPED = 4


@dataclass(slots=True, eq=False)
class Cursor:
    position: Position
    ahead: int = 0


@dataclass(slots=True, eq=False)
class Step:
    position: Position
    plan: Plan | None  # None for what opening a file fetched, which counts as lying at the file's end
    ticket: Ticket
    cursor: Cursor | None = None  # while it is ahead of the engine
    pending: deque[Range] = field(default_factory=deque)
    read_at: float | None = None
    patience: float = PASSED_SECONDS
    missed: bool = False


class Course:
    def __init__(self, account: Account, openings: Account) -> None:
        self.stages = bytearray()
        self.plans: dict[int, Plan] = {}
        self.cursors = [Cursor((0, 0))]
        self.live: dict[Position, Step] = {}
        self.ready: deque[Step] = deque()  # those with ranges still to fetch
        self.recent: deque[Step] = deque(maxlen=_RECENT_STEPS)
        self.ahead = self.started = self.visited = self.weight = 0
        self._account = account
        self._openings = openings
        self._taken: dict[int, bytearray] = {}
        self._gap = 0
        self._frontier: Position = (-1, 0)
        self._first_read: float | None = None

    def opening(self, file: int) -> Ticket:
        self.stages[file] = Stage.OPENING
        position = file, MAX_OFFSET
        step = self.live.get(position)
        if step is None:
            step = self.live[position] = Step(position, None, Ticket(self._openings))
        return step.ticket

    def opened(self, file: int, plan: Plan) -> None:
        self.stages[file] = Stage.OPEN if len(plan) else Stage.DONE
        if len(plan):
            self.plans[file], self._taken[file] = plan, bytearray(len(plan))
            self.weight += plan.weight

    def advance(self) -> bool:
        """Take the next step of the cursor that is least ahead. False if none can move."""
        places: dict[Position, Cursor] = {}
        for cursor in self.cursors:
            self._settle(cursor)
            places.setdefault(cursor.position, cursor)
        self.cursors = list(places.values())
        able = [cursor for cursor in self.cursors if cursor.position[0] in self.plans]
        if not able or len(self.live) >= _MAX_LIVE:
            return False
        cursor = min(able, key=lambda each: each.ahead)
        step = self._take(cursor.position)
        step.cursor = cursor
        cursor.ahead += 1
        self.ahead += 1
        self.ready.append(step)
        return True

    def read(self, file: int, start: int, end: int, now: float) -> None:
        """Note a read of an open file's data."""
        plan = self.plans[file]
        for index in plan.steps_in(start, end):
            position = file, index
            step = self.live.get(position)
            if step is None:
                if self._taken[file][index]:
                    continue
                step = self._take(position)
                step.missed = True
                self.ready.appendleft(step)
                self.follow(position)
            if step.read_at is None:
                self.visited += 1
                self._arrive(step)
                if position < self._frontier:
                    step.patience = TRAILING_SECONDS
                self.reached(position, now)
            step.read_at = now
            if step.pending:
                step.pending = deque(
                    (low, high)
                    for first, last in step.pending
                    for low, high in ((first, min(last, start)), (max(first, end), last))
                    if low < high
                )
            if self._gap < (gap := plan.widest_gap(index, start, end)) <= MAX_PART:
                self._widen(int(gap * _GAP_SLACK))

    def reached(self, position: Position, now: float) -> None:
        self._frontier = max(self._frontier, position)
        if self._first_read is None:
            self._first_read = now

    def follow(self, position: Position) -> None:
        """Start a cursor here, in place of the oldest if there are too many."""
        self.cursors = [*self.cursors[1 - MAX_CURSORS :], Cursor(position)]

    def sweep(self, now: float) -> None:
        """Refund the steps, and end the cursors, that lie behind the engine with no reader on its way."""
        coming = self._first_read is None or now - self._first_read < PASSED_SECONDS
        marks: list[Step | Cursor] = [*self.live.values(), *self.cursors]
        self.cursors = []
        for mark in sorted(marks, key=lambda each: each.position):
            behind = mark.position < self._frontier
            if isinstance(mark, Cursor):
                if coming or not behind:
                    self.cursors.append(mark)
            elif mark.read_at is not None:
                coming = now - mark.read_at < mark.patience
                if not coming and (behind or (mark.ticket.settled and not mark.pending)):
                    self._drop(mark)
            elif self.stages[mark.position[0]] == Stage.OPENING:
                continue
            elif (behind and not coming) or (mark.plan is None and mark.ticket.settled):
                self._drop(mark)
        busy = {file for file, _ in self.live}
        for file in [file for file in self.plans if file not in busy and 0 not in self._taken[file]]:
            self._forget(file)

    def lighten(self) -> None:
        """Give up the files behind the engine that nothing is using, for the memory of their plans."""
        busy = {file for file, _ in self.live} | {cursor.position[0] for cursor in self.cursors}
        for file in [file for file in self.plans if file < self._frontier[0] and file not in busy]:
            self._forget(file)

    def close(self) -> None:
        for step in list(self.live.values()):
            self._drop(step)

    def _settle(self, cursor: Cursor) -> None:
        file, index = cursor.position
        while file < len(self.stages) and self.stages[file] >= Stage.OPEN:
            if file in self._taken and (index := self._taken[file].find(0, index)) >= 0:
                break
            file, index = file + 1, 0
        cursor.position = file, index

    def _take(self, position: Position) -> Step:
        file, index = position
        plan = self.plans[file]
        self._taken[file][index] = 1
        step = self.live[position] = Step(position, plan, Ticket(self._account))
        step.pending.extend(plan.ranges(index, self._gap))
        self.recent.append(step)
        self.started += 1
        return step

    def _widen(self, gap: int) -> None:
        """The engine reads across gaps like this one, and would wait a round trip for each."""
        self._gap = gap
        for step in self.live.values():
            if step.plan is not None and step.read_at is None:
                if not step.pending:
                    self.ready.append(step)
                step.pending = deque(step.plan.ranges(step.position[1], gap))

    def _arrive(self, step: Step) -> None:
        if step.cursor is not None:
            step.cursor.ahead -= 1
            step.cursor = None
            self.ahead -= 1

    def _drop(self, step: Step) -> None:
        self._arrive(step)
        step.pending.clear()
        step.ticket.refund()
        del self.live[step.position]

    def _forget(self, file: int) -> None:
        self.stages[file] = Stage.DONE
        self.weight -= self.plans.pop(file).weight
        del self._taken[file]
