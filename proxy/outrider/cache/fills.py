"""Fills: getting claimed extents their bytes, from the lower tier or the origin.

A fill belongs to the cache, not to whoever caused it, and waits only on its source. It ends with each
of its extents landed or withdrawn.
"""

import asyncio
import time
from collections import deque
from collections.abc import Iterable

from outrider.cache.catalog import Catalog
from outrider.cache.extents import Extent, Listener, Version
from outrider.cache.lower import LowerTier, Stored
from outrider.cache.ram import RamTier
from outrider.cache.responses import describe
from outrider.origin.connection import Response
from outrider.origin.fetch import Fetcher, Kind
from outrider.s3.errors import S3Error
from outrider.tasks import Tasks

# How long a key is forwarded after the origin answered it in a way that cannot be cached.
UNUSABLE_SECONDS = 60.0
# So much of a response is read from the disk before its first write, if that needs no waiting.
_LIFT_AT_ONCE = 1 << 20


class VersionLostError(Exception):
    """The origin will not give these bytes of this version: it changed, went, or ignores ranges."""


class Fill:
    """One request for consecutive extents. Each lands as its last byte arrives."""

    def __init__(self, ram: RamTier, catalog: Catalog, extents: list[Extent]) -> None:
        self._ram = ram
        self._catalog = catalog
        self._version = version = extents[0].version
        self.name = version.name
        self._pending = deque(extents)
        self._position, self._end = extents[0].start, extents[-1].end
        self._views = ram.views(extents[0], self._position, extents[0].end)

    def headers(self) -> Iterable[tuple[str, str]]:
        wanted = f"bytes={self._position}-{self._end - 1}"
        return (("Range", wanted), ("If-Match", self._version.etag), *self._version.carried)

    def accept(self, response: Response) -> "Fill":
        version = self._version
        found = describe(self.name, response)
        if found is not None and found.identity != version.identity:
            self._lose()
            raise VersionLostError("the object changed")
        if found is None or (found.start, found.end) != (self._position, self._end):
            self._catalog.drop(self.name, response.sent, time.monotonic() + UNUSABLE_SECONDS)
            raise VersionLostError("the origin did not send the range that was asked for")
        # A cache upstream may serve If-Match from an old version, so only the store's own word renews.
        if "cache-status" not in response.headers and self._catalog.last_known(self.name) is version:
            self._catalog.observe(found.identity, found.headers, version.carried, response.sent)
        return self

    def space(self) -> memoryview | None:
        return self._views[0] if self._views else None

    def filled(self, count: int) -> None:
        self._position += count
        if count < len(self._views[0]):
            self._views[0] = self._views[0][count:]
            return
        del self._views[0]
        if not self._views:
            self._ram.land(self._pending.popleft())
            if self._pending:
                self._views = self._ram.views(self._pending[0], self._position, self._pending[0].end)

    def conclude(self, response: Response) -> None:
        """Raise unless the origin's last word was the bytes."""
        if response.status >= 300:
            if response.status in (404, 412):
                self._lose()
            else:
                self._catalog.distrust(self.name)
            raise VersionLostError(f"the origin answered {response.status}")
        if self._pending:
            raise S3Error(502, "InternalError", "The origin sent a short body.")

    def _lose(self) -> None:
        if self._catalog.last_known(self.name) is self._version:
            self._catalog.drop(self.name, time.monotonic())

    def withdraw(self, error: Exception | None) -> None:
        self._views = []
        while self._pending:
            self._ram.fail(self._pending.popleft(), error)


class Filler:
    def __init__(self, ram: RamTier, catalog: Catalog, fetcher: Fetcher, lower: LowerTier | None) -> None:
        self._ram = ram
        self._catalog = catalog
        self._fetcher = fetcher
        self._lower = lower
        self.tasks = Tasks()

    def start(
        self,
        version: Version,
        start: int,
        end: int,
        part: int,
        urgent: bool,
        listener: Listener | None = None,
    ) -> list[asyncio.Task[bool]]:
        """Fill the gaps of a range in parts of about `part` bytes, in order, for as long as RAM allows.

        Each task says whether all its extents landed.
        """
        tasks: list[asyncio.Task[bool]] = []
        kind: Kind = "prefetch" if listener else "demand"
        for gap in version.gaps(start, end):
            for first, last, stored in version.sources(*gap):
                if stored is not None:
                    lifting = self.lift(
                        version,
                        stored,
                        urgent and first <= start,
                        listener,
                        at_once=urgent and first - start < _LIFT_AT_ONCE,
                    )
                    if lifting is None:
                        return tasks
                    tasks += lifting
                    continue
                step = -(-(last - first) // max(1, round((last - first) / part)))
                for at in range(first, last, step):
                    stop = min(at + step, last)
                    extents = self.claim(version, at, stop, urgent and at <= start, listener)
                    if extents:
                        tasks.append(
                            self.tasks.spawn(self._fetch(Fill(self._ram, self._catalog, extents), kind))
                        )
                    if not extents or extents[-1].end < stop:
                        return tasks
        return tasks

    def lift(
        self, version: Version, stored: Stored, urgent: bool, listener: Listener | None, at_once: bool
    ) -> list[asyncio.Task[bool]] | None:
        """Bring up a stored extent, or return None if RAM has no room.

        With `at_once`, one that is in the page cache lands now, and needs no task.
        """
        assert self._lower is not None
        extent = self._ram.claim(version, stored.start, stored.end, urgent, listener)
        if extent is None:
            return None
        extent.source = "ram" if listener else "disk"
        views = self._ram.views(extent, stored.start, stored.end)
        if at_once and self._lower.read_now(version.identity, stored, views):
            self._ram.land(extent)
            return []
        return [self.tasks.spawn(self._read(extent, stored, views))]

    def claim(
        self, version: Version, start: int, end: int, urgent: bool, listener: Listener | None
    ) -> list[Extent]:
        """Claim as much of a gap as there is room for, in even extents, for the origin to fill."""
        pieces = -(-(end - start) // self._ram.extent_size)
        step = -(-(end - start) // pieces)
        extents: list[Extent] = []
        for at in range(start, end, step):
            extent = self._ram.claim(version, at, min(at + step, end), urgent and not extents, listener)
            if extent is None:
                break
            extent.source = "ram" if listener else "origin"
            extents.append(extent)
        return extents

    async def _fetch(self, fill: Fill, kind: Kind) -> bool:
        failure = None
        try:
            fill.conclude(await self._fetcher.fetch("GET", fill, kind))
        except Exception as error:
            failure = error
        finally:
            fill.withdraw(failure)
        return failure is None

    async def _read(self, extent: Extent, stored: Stored, views: list[memoryview]) -> bool:
        assert self._lower is not None
        version, whole = extent.version, False
        try:
            whole = await self._lower.read(version.identity, stored, views)
        finally:
            if whole:
                self._ram.land(extent)
            else:
                version.stored.remove(stored)
                self._ram.fail(extent, None)
        return whole
