"""A hinted scan's workers, and the credit that they may spend."""

from collections.abc import Callable

from outrider.prefetch.hints.job import Job
from outrider.prefetch.ledger import Ticket
from outrider.prefetch.pool import Work
from outrider.s3.names import Name
from outrider.s3.ranges import ByteRange

# One hint leaves the rest of the ledger to other scans, and spends a part of its own on opening files.
_LEDGER_SHARE, _OPENING_SHARE = 3 / 4, 1 / 4


class Crew:
    """`wake` is called as each worker ends."""

    def __init__(self, job: Job, wake: Callable[[], None]) -> None:
        self._job = job
        self._parts = parts = job.survey.parts
        self._wake = wake
        self.budget = min(parts.settings.prefetch_bytes_ahead, int(parts.ledger.limit * _LEDGER_SHARE))
        self.workers = 0

    @property
    def room(self) -> int:
        held = self._job.account.held + self._job.openings.held
        return max(0, min(self.budget - held, self._parts.ledger.room))

    @property
    def has_slot(self) -> bool:
        """With no worker it queues one however busy the pool is, since only its own workers wake it."""
        return not self.workers or self._parts.pool.free > 0

    @property
    def part(self) -> int:
        return max(1, min(self._parts.cache.pace.part, self.budget // 2))

    def may_open(self, count: int) -> bool:
        return self._job.openings.held + count <= self.budget * _OPENING_SHARE

    def fetch(self, name: Name, start: int, end: int, ticket: Ticket) -> bool:
        """Start on whatever the cache lacks of a range. False if there is no credit for that yet."""
        carried, pool = self._job.survey.hint.carried, self._parts.pool
        version = self._parts.cache.catalog.last_known(name)
        count = version.missing(start, end) if version else end - start
        if count > self.room:
            return False

        async def bring() -> None:
            try:
                if not ticket.refunded:
                    await pool.bring(name, carried, ByteRange(start, end - 1), ticket)
            finally:
                ticket.fetch_ended()

        if start < end and (count or not pool.is_fresh(name, carried)):
            ticket.charge(count)
            self.spawn(bring)
        return True

    def spawn(self, work: Work) -> None:
        async def run() -> None:
            try:
                await work()
            except Exception as error:
                self._job.fail(error)
            finally:
                self.workers -= 1
                self._wake()

        self.workers += 1
        self._parts.pool.spawn(run)
