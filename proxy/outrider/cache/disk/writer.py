"""The one thread that changes the directory, and the bounded queue of extents that wait for it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from outrider.cache.disk.budget import MAX_STORED, Budget
from outrider.cache.disk.faults import kind_of
from outrider.cache.disk.store import Store, Write
from outrider.cache.lower import Stored
from outrider.metrics import Metrics

# Queued extents cannot be evicted from RAM, so a disk that lags may hold this share of it and no more.
QUEUE_SHARE = 3
# RAM also caps its number of extents, and tiny queued ones must leave most of those free to be evicted.
# Each costs about 1 KiB outside that budget too, whatever its length.
MIN_QUEUED_WRITES, MAX_QUEUED_WRITES, RAM_PER_QUEUED_WRITE = 1536, 8192, 256 << 10
# After a failed write, nothing is written for this long.
REST = 2.0

_T = TypeVar("_T")


class Writer:
    """Made, and called, on the event loop."""

    def __init__(self, store: Store, budget: Budget, ram: int, metrics: Metrics) -> None:
        self._store = store
        self._budget = budget
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "disk-write")
        self._queue: deque[Write] = deque()
        self._queue_limit = max(ram // QUEUE_SHARE, 1)
        self._most_writes = min(MIN_QUEUED_WRITES + ram // RAM_PER_QUEUED_WRITE, MAX_QUEUED_WRITES)
        self.queued_bytes = self._queued_writes = 0
        self._called = False  # a job that has not begun will take whatever is queued
        self._no_writes_until = 0.0
        metrics.gauge("outrider_disk_queued_bytes", "Bytes waiting for the disk.", lambda: self.queued_bytes)
        self._written = metrics.counter("outrider_disk_written_bytes_total", "Bytes of extents written.")
        self._lagged = metrics.counter(
            "outrider_disk_dropped_writes_total", "Extents not written because the queue was full."
        )
        self._evictions = metrics.counter("outrider_evictions_total", "Extents evicted.", tier="disk")

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def add(self, write: Write) -> bool:
        """Queue an extent, unless the disk is resting or too far behind."""
        if time.monotonic() < self._no_writes_until:
            return False
        if self.queued_bytes + write.length > self._queue_limit or self._queued_writes >= self._most_writes:
            self._lagged.value += 1
            return False
        self.queued_bytes += write.length
        self._queued_writes += 1
        self._queue.append(write)
        if not self._called:
            self._called = True
            self._thread.submit(self._write_queued)
        return True

    def count_evictions(self) -> None:
        self._evictions.value = self._store.evicted

    def on_loop(self, callback: Callable[..., None], *arguments: object) -> None:
        """For the thread to call."""
        with suppress(RuntimeError):  # a write that outlasted shutdown finds the loop closed
            self._loop.call_soon_threadsafe(callback, *arguments)

    def submit(self, job: Callable[[], _T]) -> asyncio.Future[_T | None]:
        """Run a job after those before it. A fault is reported, and gives None."""
        return self._loop.run_in_executor(self._thread, self._attempt, job)

    def _attempt(self, job: Callable[[], _T]) -> _T | None:
        """On the writer's thread."""
        try:
            return job()
        except Exception as error:
            if kind_of(error) != "index":
                self._no_writes_until = time.monotonic() + REST
            self._store.recover(error)
            return None

    def _write_queued(self) -> None:
        """On the writer's thread. Later offers get a job of their own, so other jobs have their turn."""
        self._called = False
        left = len(self._queue)
        while left > 0:
            left -= self._write_some()

    def _write_some(self) -> int:
        """What queued up during the last write shares one transaction. Returns how many were taken."""
        batch: list[Write] = []
        length = 0
        while (
            self._queue and len(batch) < self._budget.rows and length < min(self._budget.segment, MAX_STORED)
        ):
            batch.append(self._queue.popleft())
            length += batch[-1].length
        if batch:
            resting = time.monotonic() < self._no_writes_until
            placed = None if resting else self._attempt(lambda: self._store.write(batch))
            self.on_loop(self._wrote, batch, placed)
        return len(batch)

    def _wrote(self, batch: Sequence[Write], placed: Sequence[Stored] | None) -> None:
        self.count_evictions()
        for position, write in enumerate(batch):
            self.queued_bytes -= write.length
            self._queued_writes -= 1
            self._written.value += write.length if placed else 0
            write.done(placed[position] if placed else None)
