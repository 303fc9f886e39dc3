"""The jobs that hints start: hinted scans and warm-ups.

Like all prefetch, a wrong hint costs requests and time, and changes no response.
"""

from collections import OrderedDict
from itertools import count
from typing import Any

from outrider.prefetch.hints.hint import HintError, parse_hint
from outrider.prefetch.jobs.hinted import HintedScan, Quota
from outrider.prefetch.jobs.job import Job
from outrider.prefetch.jobs.survey import Parts, Survey
from outrider.prefetch.jobs.warmup import Lanes, WarmUp
from outrider.prefetch.scan.file import Footer
from outrider.s3.names import Name
from outrider.tasks import Tasks

# One for each task of a large executor. Every read is offered to each of them.
MAX_HINTS = 128
# They share one set of lanes, so more would only hold more listings in memory.
MAX_WARM_UPS = 4
# Ended scans whose last report can still be asked for.
MAX_ENDED = 256


class Jobs:
    """Starts jobs within their limits, and keeps their reports."""

    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self._jobs: dict[str, Job] = {}
        self._scans: list[HintedScan] = []
        self._ended: OrderedDict[str, dict[str, Any]] = OrderedDict()
        self._tasks = Tasks()
        self._quota = Quota()
        self._lanes = Lanes(self.parts)
        self._ids = count(1)

    def __len__(self) -> int:
        return len(self._jobs)

    def start(self, document: object, client: str) -> dict[str, Any]:
        """Begin to follow a hint, and return its progress. Raises HintError."""
        hint = parse_hint(document, self.parts.policy)
        self._retire()
        running = len(self._jobs) - len(self._scans) if hint.warm else len(self._scans)
        limit, noun = (MAX_WARM_UPS, "warm-ups") if hint.warm else (MAX_HINTS, "hints")
        if running >= limit:
            raise HintError("", f"{limit} {noun} are running, which is the limit; cancel one, or wait", 429)
        if not hint.warm and max(1, len(hint.files)) > self._quota.files:
            limit = Quota().files
            raise HintError("", f"hints may cover {limit:,} files in all; cancel one, or wait", 429)
        id, survey = f"hint-{next(self._ids)}", Survey(hint, self.parts)
        job: Job
        if hint.warm:
            job = WarmUp(id, client, survey, self._lanes)
        else:
            self._scans.append(job := HintedScan(id, client, survey, self._quota))
        self._jobs[id] = job
        self._tasks.adopt(job.task)
        return job.progress()

    def progress(self, id: str) -> dict[str, Any] | None:
        job = self._jobs.get(id)
        return job.progress() if job else self._ended.get(id)

    def running(self) -> list[dict[str, Any]]:
        self._retire()
        return [job.progress() for job in self._jobs.values()]

    def cancel(self, id: str) -> dict[str, Any] | None:
        if job := self._jobs.get(id):
            job.end("cancelled")
            self._retire()
        return self.progress(id)

    def expects(self, name: Name) -> bool:
        return any(scan.outcome is None and scan.names(name) for scan in self._scans)

    def take(self, name: Name, size: int, footer: Footer | None, start: int, end: int, now: float) -> bool:
        """Offer a read to the hinted scans. True if one accounts for it, so that none need be learned."""
        taken = False
        for scan in self._scans:
            if scan.outcome is None and scan.names(name):
                taken |= scan.take(name, size, footer, start, end, now)
        return taken

    def sweep(self, now: float) -> None:
        for scan in self._scans:
            if scan.outcome is None:
                scan.sweep(now)
        self._retire()

    def describe(self) -> list[dict[str, Any]]:
        return [job.progress() | {"map": job.chart()} for job in reversed(self._jobs.values())]

    async def close(self) -> None:
        for job in self._jobs.values():
            job.end("cancelled")
        self._retire()
        await self._tasks.close()

    def _retire(self) -> None:
        for job in [job for job in self._jobs.values() if job.outcome is not None]:
            self._ended[job.id] = self._jobs.pop(job.id).progress()
            if len(self._ended) > MAX_ENDED:
                self._ended.popitem(last=False)
        self._scans = [scan for scan in self._scans if scan.outcome is None]
