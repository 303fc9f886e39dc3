"""Parsed footers: loaded through the cache, parsed once per version, and kept within a share of RAM."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import nullcontext

from outrider.cache.core import ROUNDED_READ, Cache
from outrider.cache.extents import Version
from outrider.cache.lower import Identity
from outrider.config import Settings
from outrider.formats.errors import Skipped
from outrider.formats.layout import ENDING_BYTES, footer_length
from outrider.formats.parser import Parser
from outrider.metrics import Metrics
from outrider.prefetch.failures import Failures
from outrider.prefetch.ledger import Ticket
from outrider.prefetch.pool import Pool
from outrider.prefetch.table import Footer
from outrider.s3.ranges import ByteRange

_RAM_SHARE = 1 / 32
_MIN_BUDGET = 12 << 20
_FOOTER_BYTES = 500
_SPAN_BYTES = 200
# Footers are copied on their way to the parser. Those over this size go one at a time.
_LARGE_FOOTER = 128 << 10


class Footers:
    def __init__(
        self, settings: Settings, cache: Cache, pool: Pool, parser: Parser, metrics: Metrics
    ) -> None:
        self._cache = cache
        self._pool = pool
        self._parser = parser
        self._failures = Failures(metrics)
        self._max_footer = settings.max_footer
        self._budget = _MIN_BUDGET + int(settings.ram * _RAM_SHARE)
        self._weight = 0
        self._kept: OrderedDict[Identity, tuple[Footer, int]] = OrderedDict()
        self._loading: dict[Identity, asyncio.Event] = {}
        self._large = asyncio.Lock()

    def known(self, version: Version) -> Footer | None:
        kept = self._kept.get(version.identity)
        if kept is None:
            return None
        self._kept.move_to_end(version.identity)
        version.exact = kept[0].parquet
        return kept[0]

    async def load(self, version: Version, ticket: Ticket) -> Footer | None:
        """A version's footer, with no layout unless it is usable Parquet. None if it cannot be had now."""
        identity = version.identity
        while (loading := self._loading.get(identity)) is not None:
            await loading.wait()
        if (footer := self.known(version)) is not None:
            return footer
        loading = self._loading[identity] = asyncio.Event()
        try:
            footer = await self._parse(version, ticket)
            if footer is not None:
                self._keep(identity, footer, _FOOTER_BYTES + (footer.layout.nbytes if footer.layout else 0))
            return footer
        finally:
            del self._loading[identity]
            loading.set()

    async def statistics(
        self, version: Version | None, footer: Footer, columns: Sequence[int], ticket: Ticket
    ) -> None:
        """Add these columns to `footer.statistics`. What cannot be read is unknown."""
        layout = footer.layout
        if layout is None:
            return
        keys = layout.schema.keys
        columns = [column for column in columns if keys[column] not in footer.statistics]
        found = {}
        length = version.size - layout.footer_start if version else 0
        async with self._large if length > _LARGE_FOOTER else nullcontext():
            data = await self._tail(version, length, ticket) if version and columns else None
            try:
                found = await self._parser.statistics(data, columns) if data else {}
            except Skipped as skipped:
                self._failures.skip(skipped.reason)
        for column in columns:
            footer.statistics[keys[column]] = found.get(column) or [None] * layout.row_groups
        if version and not footer.evicted:
            self._keep(version.identity, footer, len(columns) * layout.row_groups * _SPAN_BYTES)

    async def _parse(self, version: Version, ticket: Ticket) -> Footer | None:
        if version.size <= ENDING_BYTES:
            return Footer(None, False, version.etag)
        if version.gaps(version.size - ENDING_BYTES, version.size):
            await self._fetch(version, min(ROUNDED_READ, version.size), ticket)
        ending = await self._tail(version, ENDING_BYTES, ticket)
        if ending is None:
            return None
        length = footer_length(ending)
        if length is None:
            return Footer(None, False, version.etag)
        version.exact = True
        try:
            if length > min(self._max_footer, ticket.account.ledger.limit):
                raise Skipped("too_large")
            if length > version.size:
                raise Skipped("broken")
            async with self._large if length > _LARGE_FOOTER else nullcontext():
                data = await self._tail(version, length, ticket)
                if data is None:
                    return None
                self._cache.favour(version, version.size - length)
                return Footer(await self._parser.layout(data, version.size), True, version.etag)
        except Skipped as skipped:
            self._failures.skip(skipped.reason)
            return Footer(None, True, version.etag)

    async def _tail(self, version: Version, length: int, ticket: Ticket) -> bytes | None:
        await self._fetch(version, length, ticket)
        return await self._cache.peek(version, version.size - length, version.size)

    async def _fetch(self, version: Version, length: int, ticket: Ticket) -> None:
        missing = version.missing(version.size - length, version.size)
        if 0 < missing <= ticket.account.ledger.room:
            ticket.charge(missing)
            try:
                await self._pool.bring(version.name, version.carried, ByteRange(None, length), ticket)
            finally:
                ticket.fetch_ended()

    def _keep(self, identity: Identity, footer: Footer, weight: int) -> None:
        self._kept[identity] = footer, self._kept.get(identity, (footer, 0))[1] + weight
        self._kept.move_to_end(identity)
        self._weight += weight
        while self._weight > self._budget and len(self._kept) > 1:
            oldest, lost = self._kept.popitem(last=False)[1]
            self._weight -= lost
            oldest.layout, oldest.statistics, oldest.evicted = None, {}, True
