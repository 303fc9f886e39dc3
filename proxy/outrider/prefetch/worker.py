"""Carrying out a scan's orders: at once where the cache already has the bytes, else through the pool."""

import time
from collections.abc import Callable
from functools import partial

from outrider.cache.core import Cache
from outrider.cache.extents import Version
from outrider.prefetch.footers import Footers
from outrider.prefetch.pool import Pool
from outrider.prefetch.scan import Scan
from outrider.prefetch.table import Action, Order
from outrider.s3.ranges import ByteRange


class Worker:
    def __init__(self, cache: Cache, pool: Pool, footers: Footers, wake: Callable[[Scan], None]) -> None:
        self._cache = cache
        self._pool = pool
        self._footers = footers
        self._wake = wake

    def take(self, scan: Scan, order: Order, now: float) -> bool:
        """True if the order needed no fetch, so its credit is free again."""
        action, file, ticket, start, end, _ = order
        version = self._cache.catalog.last_known(file.name)
        if action is not Action.STATISTICS and version is not None and self._is_done(scan, order, version):
            footer = self._footers.known(version) if action is not Action.FETCH and start < end else None
            if footer is not None or action is Action.FETCH:
                ticket.fetch_ended()
                if footer is not None:
                    scan.loaded(file, footer, now)
                return True
        self._pool.spawn(partial(self._run, scan, order))
        return False

    def _is_done(self, scan: Scan, order: Order, version: Version) -> bool:
        return not version.gaps(order.start, order.end) and self._pool.is_fresh(version.name, scan.carried)

    async def _run(self, scan: Scan, order: Order) -> None:
        action, file, ticket, start, end, columns = order
        footer = file.footer if action is Action.STATISTICS else None
        parse = action is not Action.FETCH and (action is not Action.TAIL or start < end)
        try:
            version = await self._bring(scan, order)
            if action is Action.STATISTICS:
                if footer is not None:
                    same = version if version is not None and version.etag == footer.etag else None
                    await self._footers.statistics(same, footer, columns, ticket)
            elif parse and version is not None and version.size == file.size:
                footer = await self._footers.load(version, ticket)
        finally:
            ticket.fetch_ended()
            if parse:
                scan.loaded(file, footer, time.monotonic())
                self._wake(scan)

    async def _bring(self, scan: Scan, order: Order) -> Version | None:
        action, file, ticket, start, end, _ = order
        if ticket.refunded and action is Action.FETCH:
            return None
        if action in (Action.FOOTER, Action.STATISTICS):
            # The engine's own read is opening the file, or has.
            return await self._pool.opened(file.name)
        span = ByteRange(start, end - 1) if start < end else None
        if span is not None and action is Action.TAIL:
            span = ByteRange(None, end - start)
        checksums = scan.checksums and action is Action.FETCH and end - start == file.size
        return await self._pool.bring(file.name, scan.carried, span, ticket, checksums)
