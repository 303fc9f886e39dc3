"""Prefetch as the server sees it: routes each read to its scan, and runs the scans' orders.

Nothing here can change a response. Observing is all that happens on a read's own path; planning follows
in the same turn of the event loop, once for all the reads that it brought.
"""

import asyncio
import time
from collections import OrderedDict
from functools import partial
from itertools import count
from typing import Any

import structlog

from outrider.cache.core import Cache
from outrider.cache.extents import Version
from outrider.config import Settings
from outrider.formats.parser import Parser
from outrider.metrics import Metrics
from outrider.origin.fetch import Fetcher
from outrider.policy import Policy
from outrider.prefetch import report
from outrider.prefetch.files import Directory, FileList, table_root
from outrider.prefetch.footers import Footers
from outrider.prefetch.hints import Hints
from outrider.prefetch.ledger import Ledger
from outrider.prefetch.metadata import MetadataSource
from outrider.prefetch.pool import Pool
from outrider.prefetch.scan import Limits, Scan
from outrider.prefetch.stripes import STRIPE
from outrider.prefetch.tables import Tables
from outrider.prefetch.worker import Worker
from outrider.s3.listings import Page
from outrider.s3.names import Name
from outrider.s3.reads import Read
from outrider.s3.requests import S3Request

# A scan may take about 250 KiB. Past this many, the one that has been idle longest ends.
MAX_SCANS = 64
# Of the RAM that may be filling or unread, the rest is for responses' own parts.
_LEDGER_SHARE = 3 / 4
# Orders taken from one scan before the next scan, and other connections, get a turn.
_BATCH = 8
_CONNECTIONS_AHEAD = 64

_Key = tuple[str, str, str, bool]  # client, bucket, table, whether its files are listed


class Prefetcher:
    def __init__(
        self,
        settings: Settings,
        policy: Policy,
        cache: Cache,
        fetcher: Fetcher,
        parser: Parser,
        metrics: Metrics,
    ) -> None:
        self.ledger = Ledger(int(cache.ram.ahead_limit * _LEDGER_SHARE), cache.ram.give_up, metrics)
        self.pool = Pool(cache, policy, settings.prefetch_requests, self._schedule, metrics)
        self.footers = Footers(settings, cache, self.pool, parser, metrics)
        self._directory = Directory()
        self.source = MetadataSource(cache, fetcher, policy, self.pool, self.ledger, self._directory)
        self.tables = Tables(self.source, parser, metrics)
        self.hints = Hints(
            settings, policy, cache, self.ledger, self.pool, self.footers, self.source, self.tables
        )
        self._worker = Worker(cache, self.pool, self.footers, self._wake)
        self._limits = Limits(
            settings.prefetch_bytes_ahead, settings.prefetch_row_groups_ahead, settings.filter_aware
        )
        self._idle_timeout = settings.scan_idle_timeout
        self._pace = cache.pace
        self._fetcher = fetcher
        self._connections = min(settings.prefetch_requests, _CONNECTIONS_AHEAD)
        self._scans: OrderedDict[_Key, Scan] = OrderedDict()
        self._awake: dict[Scan, None] = {}
        self._turn: asyncio.Handle | None = None
        self._ids = count(1)
        metrics.gauge(
            "outrider_prefetch_scans", "Scans being followed.", lambda: len(self._scans) + len(self.hints)
        )

    async def close(self) -> None:
        await self.hints.close()
        await self.tables.close()
        for key in list(self._scans):
            self._end(key)
        await self.pool.close()

    def listed(self, page: Page, request: S3Request) -> None:
        if not self.tables.listed(page, request) and (files := self._directory.listed(page)) is not None:
            # Listing a table from its start is how a new query begins.
            self._end((request.client, files.bucket, files.root, True))

    def arrived(self, read: Read, now: float) -> None:
        """With the size from a listing, the next files need not wait for this one's first round trip."""
        if self.tables.read(read) or self.hints.reading(read.name, 0, 0, now):
            return
        place = self._place(read.name)
        if place is not None:
            size = place[0].sizes[place[1]]
            span = (0, 0) if read.head else read.range.resolve(size) if read.range else (0, size)
            if span is not None and (read.head or (span[1] == size and size - span[0] <= STRIPE)):
                self._observe(read, place, size, None, *span, now)

    def reading(self, read: Read, version: Version, start: int, end: int, now: float) -> None:
        if self.tables.read(read) or self.hints.reading(read.name, start, end, now):
            return
        place = self._place(read.name)
        if place is not None or (start < end and not (start == 0 and end == version.size)):
            self._observe(read, place, version.size, version, start, end, now)

    def sweep(self, now: float) -> None:
        self.source.sweep()
        self.hints.sweep(now)
        for key, scan in list(self._scans.items()):
            if now - scan.read_at > self._idle_timeout:
                self._end(key)
            else:
                scan.sweep()

    def describe(self) -> list[dict[str, Any]]:
        return self.hints.describe() + [
            {"id": scan.id, "table": f"s3://{bucket}/{root}", "client": client, **report.describe(scan)}
            for (client, bucket, root, _), scan in reversed(self._scans.items())
        ]

    def _place(self, name: Name) -> tuple[FileList, int] | None:
        return None if name.version_id else self._directory.find(name.bucket, name.key)

    def _observe(
        self,
        read: Read,
        place: tuple[FileList, int] | None,
        size: int,
        version: Version | None,
        start: int,
        end: int,
        now: float,
    ) -> None:
        name = read.name
        files, index = place or (None, -1)
        key = read.client, name.bucket, files.root if files else table_root(name.key), files is not None
        scan = self._scans.get(key)
        if scan is None or scan.table.files is not files:
            scan = self._begin(key, files)
        self._scans.move_to_end(key)
        scan.carried, scan.checksums = read.carried, read.checksums and read.range is None
        file = scan.table.file(name, index, size)
        if version is None:
            file.announced = start, end
        elif file.announced == (start, end):
            file.announced = None
            return
        try:
            footer = file.footer
            if version is not None and (footer is None or footer.etag != version.etag):
                known = self.footers.known(version)
                if known is not None:
                    scan.loaded(file, known, now, ordered=False)
                elif footer is not None and footer.etag:
                    scan.changed(file)
            if scan.observe(file, start, end, read.range is None or read.range.last is None, now):
                self._wake(scan)
        except Exception:
            self._fail(key)

    def _begin(self, key: _Key, files: FileList | None) -> Scan:
        self._end(key)
        if len(self._scans) >= MAX_SCANS:
            self._end(next(iter(self._scans)))
        scan = self._scans[key] = Scan(files, self._limits, self.ledger, self._pace)
        scan.id = next(self._ids)
        if files is not None and len(files.keys) > 1:
            self.pool.spawn(partial(self._connect_ahead, files.bucket))
        return scan

    async def _connect_ahead(self, bucket: str) -> None:
        """While the first footers are on their way there is nothing else to do, and a burst comes next."""
        await asyncio.sleep(self._pace.latency / 8)
        await self._fetcher.connect_ahead(bucket, self._connections)

    def _end(self, key: _Key) -> None:
        scan = self._scans.pop(key, None)
        if scan is not None:
            self._awake.pop(scan, None)
            scan.close()

    def _fail(self, key: _Key) -> None:
        structlog.get_logger().exception("a scan failed, and starts again")
        self.pool.errors.value += 1
        self._end(key)

    def _wake(self, scan: Scan) -> None:
        if not scan.closed and scan.due:
            self._awake[scan] = None
            self._schedule()

    def _schedule(self) -> None:
        if self._awake and self._turn is None:
            self._turn = asyncio.get_running_loop().call_soon(self._plan)

    def _plan(self) -> None:
        self._turn = None
        slots = min(self.pool.free, _BATCH)
        if not self._awake or slots <= 0:
            return
        scan, now = next(iter(self._awake)), time.monotonic()
        del self._awake[scan]
        try:
            orders = scan.plan(slots, now)
            done = [self._worker.take(scan, order, now) for order in orders]
            if len(orders) == slots or any(done):
                self._awake[scan] = None
        except Exception:
            self._fail(next(key for key, each in self._scans.items() if each is scan))
        self._schedule()
