"""A hinted scan: opens files and fetches steps ahead of the engine, within the ledger's credit."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from outrider.formats.layout import TRAILER_BYTES
from outrider.prefetch.columns import bits
from outrider.prefetch.hints.course import MAX_CURSORS, Course, Stage, Step
from outrider.prefetch.hints.hint import Range, Target
from outrider.prefetch.hints.job import Job
from outrider.prefetch.hints.plans import sequential
from outrider.prefetch.hints.survey import Survey, UnusableError
from outrider.prefetch.ledger import Ticket
from outrider.prefetch.report import MAX_COLUMNS
from outrider.s3.names import Name
from outrider.s3.ranges import ByteRange

# One hint leaves the rest of the ledger to other scans, and spends a part of its own on opening files.
_LEDGER_SHARE, _OPENING_SHARE = 3 / 4, 1 / 4
# Files opened ahead of all cursors together, so that a round trip for a footer seldom holds up data.
_FILES_AHEAD = 32
# A longer read of a file's end is after data, or after a footer, whose length is learned anyway.
_MAX_TAIL = 1 << 20
# Reads that are remembered while their file is being opened.
_MAX_EARLY = 16
# Steps and fetches begun before other connections get a turn.
_BATCH = 32


@dataclass(slots=True)
class Allowance:
    """What all hinted scans together may still keep in memory: about 15 MiB of names, and their plans."""

    files: int = 50_000
    plan_bytes: int = 8 << 20


class HintedScan(Job):
    def __init__(self, id: str, client: str, survey: Survey, allowance: Allowance) -> None:
        super().__init__(id, client, survey, self._list())
        self._parts = parts = survey.parts
        self._allowance = allowance
        self._course = Course(self.account, self.openings)
        self._budget = min(parts.settings.prefetch_bytes_ahead, int(parts.ledger.limit * _LEDGER_SHARE))
        self._targets: list[Target] = []
        self._places: dict[Name, int] = {}
        self._early: dict[int, list[Range]] = {}
        self._tails: dict[int, tuple[Ticket, int]] = {}  # files that the engine has yet to open
        self._tail = survey.hint.tail  # the longest that the engine has read
        self._footer = 0  # the length of the latest
        self._footers: dict[int, int] = {}  # of files that were put off because theirs was longer
        self._last_opened = -1  # by the engine
        self._listing = True
        self._workers = self._weight = 0
        self._read_at = time.monotonic()
        self._turn: asyncio.Handle | None = None

    @property
    def activity(self) -> str:
        return "listing" if self._listing else "fetching" if self._workers or self._turn else "waiting"

    def reading(self, name: Name, start: int, end: int, now: float) -> bool:
        file, course = self._places.get(name), self._course
        if file is None:
            prefix = self.survey.hint.prefix if self._listing and not self._targets else None
            return bool(prefix and name.bucket == prefix.bucket and name.key.startswith(prefix.key))
        stage = course.stages[file]
        if stage == Stage.SKIPPED:
            return False
        if self._tails.pop(file, None) or stage != Stage.DONE:
            self._read_at = now
        version = self._parts.cache.catalog.last_known(name)
        size = version.size if version else 0
        if start == end or (
            end >= size - TRAILER_BYTES and not self.survey.is_sequential(self._targets[file])
        ):
            self._last_opened = file
            if self._tail < end - start <= _MAX_TAIL:
                self._tail = end - start
            # A read of the end says nothing of the row groups under it, unless it is of the whole file.
            if start or end < size or not end:
                end = start
        if start < end and stage == Stage.OPEN:
            course.read(file, start, end, now)
        elif start < end and stage < Stage.OPEN and (file in self._early or len(self._early) < MAX_CURSORS):
            early = self._early.setdefault(file, [])
            early[:] = [*early[1 - _MAX_EARLY :], (start, end)]
        self._wake()
        return True

    def sweep(self, now: float) -> None:
        course = self._course
        course.sweep(now)
        if self._allowance.plan_bytes <= 0:
            course.lighten()
        self._tails = {file: tail for file, tail in self._tails.items() if not tail[0].refunded}
        self._plan()
        reached_end = all(cursor.position[0] >= len(self._targets) for cursor in course.cursors)
        if reached_end and not (self._listing or self._workers or course.live):
            self.end("done")
        elif now - self._read_at > self._parts.settings.scan_idle_timeout:
            self.end("idle")

    def end(self, outcome: str) -> None:
        if self.outcome is None:
            super().end(outcome)
            self._course.close()
            self._allowance.files += len(self._targets)
            self._allowance.plan_bytes += self._weight

    def progress(self) -> dict[str, Any]:
        steps = {"steps_started": self._course.started, "steps_read": self._course.visited}
        return super().progress() | steps | {"window_bytes": self._budget}

    def chart(self) -> dict[str, Any]:
        """The latest row groups, by the hinted columns of the latest file."""
        steps = [(step, step.plan) for step in self._course.recent if step.plan and step.plan.parquet]
        if not steps:
            return super().chart()
        latest = steps[-1][1]
        columns = [latest.paths[leaf] for leaf in islice(bits(latest.mask), MAX_COLUMNS)]
        rows = [
            {
                "key": self._targets[step.position[0]].name.key,
                "row_group": plan.numbers[step.position[1]],
                "cells": _fate(step) * len(columns),
            }
            for step, plan in sorted(steps, key=lambda pair: pair[0].position)
            if plan.paths is latest.paths
        ]
        return {"columns": columns, "rows": rows}

    async def _list(self) -> None:
        async for target in self.survey.targets():
            if self._allowance.files <= 0:
                self.survey.finder.truncated = True
                break
            self._allowance.files -= 1
            self._places[target.name] = len(self._targets)
            self._targets.append(target)
            self._course.stages.append(Stage.NEW)
            self._wake()
        self._listing = False

    def _wake(self) -> None:
        if self._turn is None and self.outcome is None:
            self._turn = asyncio.get_running_loop().call_soon(self._take_turn)

    def _take_turn(self) -> None:
        self._turn = None
        self._plan()

    def _plan(self) -> None:
        if self.outcome is not None:
            return
        try:
            self._open_files()
            self._fetch_steps()
        except Exception as error:
            self.fail(error)
        else:
            self._allowance.plan_bytes -= self._course.weight - self._weight
            self._weight = self._course.weight

    @property
    def _room(self) -> int:
        return min(self._budget - self.account.held - self.openings.held, self._parts.ledger.room)

    @property
    def _has_slot(self) -> bool:
        """With no worker it queues one however busy the pool is, since only its own workers wake it."""
        return not self._workers or self._parts.pool.free > 0

    @property
    def _part(self) -> int:
        return max(1, min(self._parts.cache.pace.part, self._budget // 2))

    def _open_files(self) -> None:
        course, stages = self._course, self._course.stages
        for file in [file for file in self._early if stages[file] == Stage.NEW]:
            self._open(file, needed=True)
        for file in [cursor.position[0] for cursor in course.cursors]:
            if file < len(stages) and stages[file] == Stage.NEW:
                self._open(file, needed=not self._tails)
        for file, (_, count) in list(self._tails.items()) if self._tail > self.survey.hint.tail else ():
            if 0 < count < self._tail and stages[file] in (Stage.OPEN, Stage.DONE):
                self._lengthen(file)
        # Some engines read every footer before any data, so files are opened ahead of that too.
        firsts = [*(cursor.position[0] for cursor in course.cursors), self._last_opened + 1]
        depth = min(
            _FILES_AHEAD // len(course.cursors or firsts), self._parts.settings.prefetch_row_groups_ahead
        )
        for first in firsts:
            while (file := stages.find(Stage.NEW, first, first + max(depth, 2))) >= 0:
                if self._allowance.plan_bytes <= 0 or not self._open(file, needed=False):
                    return

    def _open(self, file: int, needed: bool) -> bool:
        """Files that are not `needed` at once wait for their share of the credit."""
        target, survey = self._targets[file], self.survey
        tail = not survey.is_sequential(target)
        if not tail and target.size is not None and self._parts.pool.may_fetch(target.name):
            self._course.opened(file, plan := sequential(target.size, target.splits))
            survey.tally.planned(plan)
            self._replay(file)
            return True
        count = max(self._tail, self._footers.get(file, self._footer)) if tail else self._part
        missing = count = min(count, target.size or count, max(1, self._budget // 2))
        if tail and (version := self._parts.cache.catalog.last_known(target.name)):
            missing = version.missing(max(0, version.size - count), version.size)
        if missing > max(0, self._room) or not self._has_slot or not (needed or self._may_open(missing)):
            return False
        if not needed and self._footers.get(file, 0) > count:
            return False
        self._footers.pop(file, None)
        ticket = self._course.opening(file)
        ticket.charge(missing)
        if file not in self._early:
            self._tails[file] = ticket, self._tail if tail else 0
        self._spawn(partial(self._opening, file, ticket, count, needed))
        return True

    def _may_open(self, count: int) -> bool:
        return self.openings.held + count <= self._budget * _OPENING_SHARE

    def _lengthen(self, file: int) -> None:
        """This engine reads more of a file's end than was fetched."""
        ticket, count = self._tails[file]
        version = self._parts.cache.catalog.last_known(self._targets[file].name)
        if version is not None and not ticket.refunded:
            start, end = max(0, version.size - self._tail), max(0, version.size - count)
            if not (self._has_slot and self._may_open(end - start) and self._fetch(file, start, end, ticket)):
                return
        self._tails[file] = ticket, self._tail

    async def _opening(self, file: int, ticket: Ticket, count: int, needed: bool) -> None:
        target, survey, course = self._targets[file], self.survey, self._course
        try:
            version = await survey.open(target, ticket, count)
            length = 0 if survey.is_sequential(target) else await survey.footer_bytes(version)
            if self.outcome is not None:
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
            if self.outcome is None:
                course.opened(file, plan)
                survey.tally.planned(plan)
                self._replay(file)

    def _replay(self, file: int) -> None:
        for start, end in self._early.pop(file, ()):
            if file in self._course.plans:
                self._course.read(file, start, end, time.monotonic())

    def _fetch_steps(self) -> None:
        course = self._course
        for _ in range(_BATCH):
            if not self._has_slot:
                return
            if not course.ready:
                before = [cursor.position[0] for cursor in course.cursors]
                if course.ahead >= self._parts.settings.prefetch_row_groups_ahead or not course.advance():
                    if before != [cursor.position[0] for cursor in course.cursors]:
                        self._wake()  # to open the files that the cursors have come to
                    return
            step = course.ready[0]
            if step.pending:
                start, end = step.pending[0]
                stop = start + -(-(end - start) // -(-(end - start) // self._part))
                if not self._fetch(step.position[0], start, stop, step.ticket):
                    return
                step.pending.popleft()
                if stop < end:
                    step.pending.appendleft((stop, end))
            if not step.pending:
                course.ready.popleft()
        self._wake()

    def _fetch(self, file: int, start: int, end: int, ticket: Ticket) -> bool:
        """Start on whatever the cache lacks of a range. False if there is no credit for that yet."""
        name, carried, pool = self._targets[file].name, self.survey.hint.carried, self._parts.pool
        version = self._parts.cache.catalog.last_known(name)
        count = version.missing(start, end) if version else end - start
        if count > max(0, self._room):
            return False

        async def bring() -> None:
            try:
                if not ticket.refunded:
                    await pool.bring(name, carried, ByteRange(start, end - 1), ticket)
            finally:
                ticket.fetch_ended()

        if start < end and (count or not pool.is_fresh(name, carried)):
            ticket.charge(count)
            self._spawn(bring)
        return True

    def _spawn(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def run() -> None:
            try:
                await work()
            except Exception as error:
                self.fail(error)
            finally:
                self._workers -= 1
                self._wake()

        self._workers += 1
        self._parts.pool.spawn(run)


def _fate(step: Step) -> str:
    if step.read_at is not None:
        return "m" if step.missed else "c"
    return "w" if step.ticket.refunded else "p"
