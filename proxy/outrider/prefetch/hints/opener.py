"""Opening a hinted scan's files ahead of the engine: their tails, their footers, and so their plans."""

import time
from collections.abc import Sequence
from functools import partial

from outrider.formats.layout import TRAILER_BYTES
from outrider.prefetch.hints.course import MAX_CURSORS, Course, Stage
from outrider.prefetch.hints.crew import Crew
from outrider.prefetch.hints.hint import Target
from outrider.prefetch.hints.job import Job
from outrider.prefetch.hints.plans import sequential
from outrider.prefetch.hints.survey import UnusableError
from outrider.prefetch.ledger import Ticket
from outrider.s3.ranges import Range

# Files opened ahead of all cursors together, so that a round trip for a footer seldom holds up data.
_FILES_AHEAD = 32
# A longer read of a file's end is after data, or after a footer, whose length is learned anyway.
_MAX_TAIL = 1 << 20
# Reads that are remembered while their file is being opened.
_MAX_EARLY = 16


class Opener:
    """Files are named by their place in `targets`, which grows as they are listed."""

    def __init__(self, job: Job, crew: Crew, course: Course, targets: Sequence[Target]) -> None:
        self._job = job
        self._survey = job.survey
        self._parts = job.survey.parts
        self._crew = crew
        self._course = course
        self._targets = targets
        self._early: dict[int, list[Range]] = {}
        self._tails: dict[int, tuple[Ticket, int]] = {}  # files that the engine has yet to open
        self._tail = job.survey.hint.tail  # the longest that the engine has read
        self._footer = 0  # the length of the latest
        self._footers: dict[int, int] = {}  # of files that were put off because theirs was longer
        self._last_opened = -1  # by the engine

    def read(self, file: int, start: int, end: int, now: float) -> bool:
        """Learn from a read, and pass it to the course once the file is open. True if it was expected."""
        target, stage = self._targets[file], self._course.stages[file]
        expected = self._tails.pop(file, None) is not None or stage != Stage.DONE
        version = self._parts.cache.catalog.last_known(target.name)
        size = version.size if version else 0
        if start == end or (end >= size - TRAILER_BYTES and not self._survey.is_sequential(target)):
            self._last_opened = file
            if self._tail < end - start <= _MAX_TAIL:
                self._tail = end - start
            # A read of the end says nothing of the row groups under it, unless it is of the whole file.
            if start or end < size or not end:
                end = start
        if start < end and stage == Stage.OPEN:
            self._course.read(file, start, end, now)
        elif start < end and stage < Stage.OPEN and (file in self._early or len(self._early) < MAX_CURSORS):
            early = self._early.setdefault(file, [])
            early[:] = [*early[1 - _MAX_EARLY :], (start, end)]
        return expected

    def sweep(self) -> None:
        self._tails = {file: tail for file, tail in self._tails.items() if not tail[0].refunded}

    def open_some(self, may_plan_more: bool) -> None:
        course, stages = self._course, self._course.stages
        for file in [file for file in self._early if stages[file] == Stage.NEW]:
            self._open(file, needed=True)
        for file in [cursor.position[0] for cursor in course.cursors]:
            if file < len(stages) and stages[file] == Stage.NEW:
                self._open(file, needed=not self._tails)
        for file, (_, count) in list(self._tails.items()) if self._tail > self._survey.hint.tail else ():
            if 0 < count < self._tail and stages[file] in (Stage.OPEN, Stage.DONE):
                self._lengthen(file)
        # Some engines read every footer before any data, so files are opened ahead of that too.
        firsts = [*(cursor.position[0] for cursor in course.cursors), self._last_opened + 1]
        depth = min(
            _FILES_AHEAD // len(course.cursors or firsts), self._parts.settings.prefetch_row_groups_ahead
        )
        for first in firsts:
            while (file := stages.find(Stage.NEW, first, first + max(depth, 2))) >= 0:
                if not may_plan_more or not self._open(file, needed=False):
                    return

    def _open(self, file: int, needed: bool) -> bool:
        """Files that are not `needed` at once wait for their share of the credit."""
        target, survey, crew = self._targets[file], self._survey, self._crew
        tail = not survey.is_sequential(target)
        if not tail and target.size is not None and self._parts.pool.may_fetch(target.name):
            self._course.opened(file, plan := sequential(target.size, target.splits))
            survey.tally.planned(plan)
            self._replay(file)
            return True
        count = max(self._tail, self._footers.get(file, self._footer)) if tail else crew.part
        missing = count = min(count, target.size or count, max(1, crew.budget // 2))
        if tail and (version := self._parts.cache.catalog.last_known(target.name)):
            missing = version.missing(max(0, version.size - count), version.size)
        if missing > crew.room or not crew.has_slot or not (needed or crew.may_open(missing)):
            return False
        if not needed and self._footers.get(file, 0) > count:
            return False
        self._footers.pop(file, None)
        ticket = self._course.opening(file)
        ticket.charge(missing)
        if file not in self._early:
            self._tails[file] = ticket, self._tail if tail else 0
        crew.spawn(partial(self._opening, file, ticket, count, needed))
        return True

    def _lengthen(self, file: int) -> None:
        """This engine reads more of a file's end than was fetched."""
        (ticket, count), crew = self._tails[file], self._crew
        version = self._parts.cache.catalog.last_known(self._targets[file].name)
        if version is not None and not ticket.refunded:
            start, end = max(0, version.size - self._tail), max(0, version.size - count)
            if not (
                crew.has_slot and crew.may_open(end - start) and crew.fetch(version.name, start, end, ticket)
            ):
                return
        self._tails[file] = ticket, self._tail

    async def _opening(self, file: int, ticket: Ticket, count: int, needed: bool) -> None:
        target, survey, course = self._targets[file], self._survey, self._course
        try:
            version = await survey.open(target, ticket, count)
            length = 0 if survey.is_sequential(target) else await survey.footer_bytes(version)
            if self._job.outcome is not None:
                return
            self._footer = min(length * 9 // 8, _MAX_TAIL)
            if length > count and not needed and version.gaps(version.size - length, version.size):
                course.stages[file], self._footers[file] = Stage.NEW, length  # to be charged for all of it
                self._tails.pop(file, None)
                return
            plan = await survey.plan(target, version, ticket)
        except UnusableError as error:
            course.stages[file] = Stage.SKIPPED
            survey.tally.skipped(target, error)
            self._early.pop(file, None)
            self._tails.pop(file, None)
            ticket.refund()
        else:
            if self._job.outcome is None:
                course.opened(file, plan)
                survey.tally.planned(plan)
                self._replay(file)

    def _replay(self, file: int) -> None:
        for start, end in self._early.pop(file, ()):
            if file in self._course.plans:
                self._course.read(file, start, end, time.monotonic())
