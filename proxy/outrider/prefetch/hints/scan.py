"""A hinted scan: lists its files, and fetches their steps ahead of the engine until it is done or idle."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from outrider.prefetch.hints.chart import chart
from outrider.prefetch.hints.course import Course, Stage
from outrider.prefetch.hints.crew import Crew
from outrider.prefetch.hints.hint import Target
from outrider.prefetch.hints.job import Job
from outrider.prefetch.hints.opener import Opener
from outrider.prefetch.hints.survey import Survey
from outrider.s3.names import Name

# Steps and fetches begun before other connections get a turn.
_BATCH = 32


@dataclass(slots=True)
class Quota:
    """What all hinted scans together may still keep in memory: about 15 MiB of names, and their plans."""

    files: int = 50_000
    plan_bytes: int = 8 << 20


class HintedScan(Job):
    def __init__(self, id: str, client: str, survey: Survey, quota: Quota) -> None:
        super().__init__(id, client, survey, self._list())
        self._parts = survey.parts
        self._quota = quota
        self._course = Course(self.account, self.openings)
        self._targets: list[Target] = []
        self._places: dict[Name, int] = {}
        self._crew = Crew(self, self._wake)
        self._opener = Opener(self, self._crew, self._course, self._targets)
        self._listing = True
        self._weight = 0
        self._read_at = time.monotonic()
        self._turn: asyncio.Handle | None = None

    @property
    def activity(self) -> str:
        return "listing" if self._listing else "fetching" if self._crew.workers or self._turn else "waiting"

    def reading(self, name: Name, start: int, end: int, now: float) -> bool:
        file, course = self._places.get(name), self._course
        if file is None:
            prefix = self.survey.hint.prefix if self._listing and not self._targets else None
            return bool(prefix and name.bucket == prefix.bucket and name.key.startswith(prefix.key))
        if course.stages[file] == Stage.SKIPPED:
            return False
        if self._opener.read(file, start, end, now):
            self._read_at = now
        self._wake()
        return True

    def sweep(self, now: float) -> None:
        course = self._course
        course.sweep(now)
        if self._quota.plan_bytes <= 0:
            course.lighten()
        self._opener.sweep()
        self._plan()
        reached_end = all(cursor.position[0] >= len(self._targets) for cursor in course.cursors)
        if reached_end and not (self._listing or self._crew.workers or course.live):
            self.end("done")
        elif now - self._read_at > self._parts.settings.scan_idle_timeout:
            self.end("idle")

    def end(self, outcome: str) -> None:
        if self.outcome is None:
            super().end(outcome)
            self._course.close()
            self._quota.files += len(self._targets)
            self._quota.plan_bytes += self._weight

    def progress(self) -> dict[str, Any]:
        steps = {"steps_started": self._course.started, "steps_read": self._course.visited}
        return super().progress() | steps | {"window_bytes": self._crew.budget}

    def chart(self) -> dict[str, Any]:
        return chart(self._course.recent, self._targets) or super().chart()

    async def _list(self) -> None:
        async for target in self.survey.targets():
            if self._quota.files <= 0:
                self.survey.finder.truncated = True
                break
            self._quota.files -= 1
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
            self._opener.open_some(may_plan_more=self._quota.plan_bytes > 0)
            self._fetch_steps()
        except Exception as error:
            self.fail(error)
        else:
            self._quota.plan_bytes -= self._course.weight - self._weight
            self._weight = self._course.weight

    def _fetch_steps(self) -> None:
        course = self._course
        for _ in range(_BATCH):
            if not self._crew.has_slot:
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
                stop = start + -(-(end - start) // -(-(end - start) // self._crew.part))
                if not self._crew.fetch(self._targets[step.position[0]].name, start, stop, step.ticket):
                    return
                step.pending.popleft()
                if stop < end:
                    step.pending.appendleft((stop, end))
            if not step.pending:
                course.ready.popleft()
        self._wake()
