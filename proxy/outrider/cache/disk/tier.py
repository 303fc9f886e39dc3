"""The disk tier as the event loop sees it: admission, the write queue, and faults turned into misses."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from outrider.cache.disk.admission import RecentReads
from outrider.cache.disk.budget import BLOCK, MAX_EXTENT, MIB, MIN_DISK, Budget
from outrider.cache.disk.directory import Directory
from outrider.cache.disk.eviction import Segment
from outrider.cache.disk.faults import Damage, Faults, kind_of
from outrider.cache.disk.index import Version
from outrider.cache.disk.keys import Keys, decode, encode
from outrider.cache.disk.reader import Reader
from outrider.cache.disk.store import Store, Write
from outrider.cache.lower import Identity, Stored
from outrider.config import ConfigError, Settings
from outrider.metrics import Metrics
from outrider.s3.names import Name

# Queued extents cannot be evicted from RAM, so a disk that lags may hold this share of it and no more.
QUEUE_SHARE = 3
# RAM also caps its number of extents, and tiny queued ones must leave most of those free to be evicted.
# Each costs about 1 KiB outside that budget too, whatever its length.
MIN_QUEUED_WRITES, MAX_QUEUED_WRITES, RAM_PER_QUEUED_WRITE = 1536, 8192, 256 << 10
# A read or a look-up that takes this long is a miss: the origin would have answered many times over.
PATIENCE = 5.0
# The index opens in milliseconds; requests wait this long for it before they go to the origin.
OPENING_PATIENCE = 1.5
# After a failed write, or a read that hung, the disk is left alone for this long.
REST = 2.0
# At shutdown, for the queue to reach the disk.
FLUSH_PATIENCE = 5.0

_T = TypeVar("_T")


class DiskTier:
    def __init__(self, settings: Settings, upstream: str, metrics: Metrics) -> None:
        if settings.disk_dir is None:
            raise ConfigError("the disk tier needs --disk-dir")
        if settings.disk < MIN_DISK:
            raise ConfigError(f"--disk is {settings.disk} bytes: it must be at least {MIN_DISK // MIB}MiB")
        self._budget = Budget.of(settings.disk)
        self._directory = Directory(settings.disk_dir)
        self._keys = Keys(upstream)
        self._recent = RecentReads(settings.disk)
        self._faults = Faults(metrics)
        self._store = Store(
            self._directory,
            self._budget,
            report=lambda error: self._on_loop(self._faults.report, error),
            removed=lambda number: self._on_loop(self._reader.close_segment, number),
        )
        self._reader: Reader = Reader(self._directory, self._store.segments)
        self._writer = ThreadPoolExecutor(1, "disk-write")
        self._finder = ThreadPoolExecutor(1, "disk-index")
        self._queue: deque[Write] = deque()
        self._queue_limit = max(settings.ram // QUEUE_SHARE, 1)
        self._most_writes = min(MIN_QUEUED_WRITES + settings.ram // RAM_PER_QUEUED_WRITE, MAX_QUEUED_WRITES)
        self._queued_bytes = self._queued_writes = 0
        self._writer_called = False  # a job that has not begun will take whatever is queued
        self._no_writes_until = self._no_reads_until = 0.0
        self._condemned: set[int] = set()  # damaged segments that the writer has yet to remove
        self._opened = asyncio.Event()
        self._opening: asyncio.Task[None] | None = None
        self._running = False

        metrics.gauge("outrider_disk_bytes", "Bytes of segments and index", lambda: self._store.used)
        metrics.gauge("outrider_disk_limit_bytes", "The disk tier's cap", lambda: settings.disk)
        metrics.gauge("outrider_disk_queued_bytes", "Bytes waiting for the disk", lambda: self._queued_bytes)
        self._written = metrics.counter("outrider_disk_written_bytes_total", "Bytes of extents written")
        self._lagged = metrics.counter(
            "outrider_disk_dropped_writes_total", "Extents not written because the queue was full"
        )
        self._evictions = metrics.counter("outrider_evictions_total", "Extents evicted", tier="disk")

    async def start(self) -> None:
        """Take the lock, or raise ConfigError. The rest opens in the background."""
        self._loop = asyncio.get_running_loop()
        try:
            with suppress(OSError):  # opening meets the same fault, and reports it
                self._directory.claim()
        except ConfigError:
            self._directory.release()
            raise
        self._running = True
        self._opening = asyncio.create_task(self._open(), name="disk-open")

    async def close(self) -> None:
        if not self._running:
            return
        self._running = False
        if self._opening:
            self._opening.cancel()
            await asyncio.wait([self._opening])
        closing = self._submit(self._store.close)
        # Released by the writer itself, so that no other process gets in while it may still write.
        released = self._submit(self._directory.release)
        await asyncio.wait([closing, released], timeout=FLUSH_PATIENCE)
        self._reader.close()
        self._writer.shutdown(wait=False)
        self._finder.shutdown(wait=False)

    async def flush(self) -> None:
        """Wait until the tier has opened, and everything queued so far is written or has failed."""
        if self._opening:
            await asyncio.wait([self._opening])
        await self._submit(lambda: None)

    async def lookup(self, name: Name) -> tuple[Identity, Sequence[Stored]] | None:
        path = self._keys.path(name)
        if not (self._running and self._store.may_hold(path)) or time.monotonic() < self._no_reads_until:
            return None
        try:
            if not self._opened.is_set():
                await asyncio.wait_for(self._opened.wait(), OPENING_PATIENCE)
            async with asyncio.timeout(PATIENCE):
                found = await self._loop.run_in_executor(
                    self._finder, self._store.find, path, encode(name.version_id)
                )
            if found is None:
                return None
            return Identity(name, decode(found[0].etag), found[0].size), found[1]
        except Exception as error:
            if self._running:
                self._read_failed(error)
                if kind_of(error) == "index":
                    self._no_reads_until = time.monotonic() + REST
                    self._submit(self._store.reset).add_done_callback(self._resume_reads)
            return None

    def read_now(self, identity: Identity, stored: Stored, into: Sequence[memoryview]) -> bool:
        segment = self._readable(stored)
        if segment is None or not self._reader.read_now(
            self._keys.label(identity, stored.start), stored, into
        ):
            return False
        segment.credit += stored.end - stored.start
        return True

    async def read(self, identity: Identity, stored: Stored, into: Sequence[memoryview]) -> bool:
        if self.read_now(identity, stored, into):
            return True
        segment = self._readable(stored)
        if segment is None or time.monotonic() < self._no_reads_until:
            return False
        try:
            async with asyncio.timeout(PATIENCE):
                await self._reader.read(self._keys.label(identity, stored.start), stored, into)
        except (OSError, Damage) as error:
            self._discard(stored, error)
            return False
        except RuntimeError:
            if self._running:
                raise
            return False  # the threads were shut down while it waited
        segment.credit += stored.end - stored.start
        return True

    def offer(
        self,
        identity: Identity,
        start: int,
        views: Sequence[memoryview],
        done: Callable[[Stored | None], None],
    ) -> bool:
        length = sum(map(len, views))
        if not (self._running and 0 < length <= MAX_EXTENT):
            return False
        label = self._keys.label(identity, start)
        read_before = self._recent.note(label, length)
        if not read_before and self._queued_bytes + length + BLOCK > self._store.room:
            return False
        if time.monotonic() < self._no_writes_until:
            return False
        if self._queued_bytes + length > self._queue_limit or self._queued_writes >= self._most_writes:
            self._lagged.value += 1
            return False
        name = identity.name
        version = Version(
            self._keys.path(name), encode(name.version_id), encode(identity.etag), identity.size
        )
        self._queued_bytes += length
        self._queued_writes += 1
        self._queue.append(Write(version, label, start, length, views, done))
        if not self._writer_called:
            self._writer_called = True
            self._writer.submit(self._write_queued)
        return True

    async def forget(self, bucket: str, prefix: str) -> int:
        if not self._running:
            return 0
        path = self._keys.path(Name(bucket, prefix))
        return await self._submit(lambda: self._store.forget(path)) or 0

    def _readable(self, stored: Stored) -> Segment | None:
        if stored.segment in self._condemned or not self._running:
            return None
        return self._store.segments.get(stored.segment)

    async def _open(self) -> None:
        usable = await self._submit(self._store.open)
        self._opened.set()
        if usable:
            await self._submit(self._store.tidy)
            self._evictions.value = self._store.evicted
            while await self._submit(self._store.learn_paths):
                pass

    def _submit(self, job: Callable[[], _T]) -> asyncio.Future[_T | None]:
        return self._loop.run_in_executor(self._writer, self._attempt, job)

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
        self._writer_called = False
        left = len(self._queue)
        while left > 0:
            left -= self._write_some()

    def _write_some(self) -> int:
        """What queued up during the last write shares one transaction. Returns how many were taken."""
        batch: list[Write] = []
        length = 0
        while (
            self._queue and len(batch) < self._budget.rows and length < min(self._budget.segment, MAX_EXTENT)
        ):
            batch.append(self._queue.popleft())
            length += batch[-1].length
        if batch:
            resting = time.monotonic() < self._no_writes_until
            placed = None if resting else self._attempt(lambda: self._store.write(batch))
            self._on_loop(self._wrote, batch, placed)
        return len(batch)

    def _wrote(self, batch: Sequence[Write], placed: Sequence[Stored] | None) -> None:
        self._evictions.value = self._store.evicted
        for position, write in enumerate(batch):
            self._queued_bytes -= write.length
            self._queued_writes -= 1
            self._written.value += write.length if placed else 0
            write.done(placed[position] if placed else None)

    def _discard(self, stored: Stored, error: Exception) -> None:
        number = stored.segment
        if not self._running or number in self._condemned or not self._store.segments.get(number):
            return  # evicted during the read
        self._read_failed(error)
        kind = kind_of(error)
        if kind == "checksum":
            self._submit(lambda: self._store.drop_extent(stored))
        elif kind in ("missing", "truncated"):
            self._condemned.add(number)
            dropping = self._submit(lambda: self._store.drop_segment(number))
            dropping.add_done_callback(lambda _: self._condemned.discard(number))

    def _read_failed(self, error: Exception) -> None:
        self._faults.report(error)
        if isinstance(error, TimeoutError) and self._opened.is_set():
            self._no_reads_until = time.monotonic() + REST

    def _resume_reads(self, _: object) -> None:
        self._no_reads_until = 0.0

    def _on_loop(self, callback: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # a write that outlasted shutdown finds the loop closed
            self._loop.call_soon_threadsafe(callback, *arguments)
