"""Fills: getting claimed extents their bytes, from the lower tier or the origin.

A fill belongs to the cache, not to whoever caused it, and waits only on its source. It ends with each
of its extents landed or withdrawn.
"""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from typing import Literal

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
        kind: Literal["demand", "prefetch"],
        urgent: bool,
        listener: Listener | None = None,
    ) -> list[asyncio.Task[bool]]:
        """Fill the gaps of a range in parts of about `part` bytes, in order, for as long as RAM allows.

        Each task says whether all its extents landed.
        """
        tasks: list[asyncio.Task[bool]] = []
        for gap in version.gaps(start, end):
            for first, last, stored in version.sources(*gap):
                parts = 1 if stored else max(1, round((last - first) / part))
                step = -(-(last - first) // parts)
                for at in range(first, last, step):
                    stop = min(at + step, last)
                    extents = self.claim(
                        version, at, stop, urgent and at <= start, listener, stored is not None
                    )
                    if extents and not (
                        stored and urgent and at <= start and self._lift_now(extents[0], stored)
                    ):
                        tasks.append(self._launch(extents, stored, kind))
                    if not extents or extents[-1].end < stop:
                        return tasks
        return tasks

    def claim(
        self, version: Version, start: int, end: int, urgent: bool, listener: Listener | None, whole: bool
    ) -> list[Extent]:
        """Claim as much of a gap as there is room for, in even extents, or in one if `whole`."""
        pieces = 1 if whole else -(-(end - start) // self._ram.extent_size)
        step = -(-(end - start) // pieces)
        extents: list[Extent] = []
        for at in range(start, end, step):
            extent = self._ram.claim(version, at, min(at + step, end), urgent and not extents, listener)
            if extent is None:
                break
            extents.append(extent)
        return extents

    def _launch(self, extents: list[Extent], stored: Stored | None, kind: Kind) -> asyncio.Task[bool]:
        for extent in extents:
            extent.source = "ram" if kind == "prefetch" else "disk" if stored else "origin"
        if stored:
            return self.tasks.spawn(self._lift(extents[0], stored))
        return self.tasks.spawn(self._fetch(Fill(self._ram, self._catalog, extents), kind))

    async def _fetch(self, fill: Fill, kind: Kind) -> bool:
        failure = None
        try:
            fill.conclude(await self._fetcher.fetch("GET", fill, kind))
        except Exception as error:
            failure = error
        finally:
            fill.withdraw(failure)
        return failure is None

    def _lift_now(self, extent: Extent, stored: Stored) -> bool:
        """A response's next extent is often in the page cache, and then needs no task."""
        assert self._lower is not None
        views = self._ram.views(extent, extent.start, extent.end)
        if not self._lower.read_now(extent.version.identity, stored, views):
            return False
        extent.source = "disk"
        self._ram.land(extent)
        return True

    async def _lift(self, extent: Extent, stored: Stored) -> bool:
        assert self._lower is not None
        version, whole = extent.version, False
        try:
            whole = await self._lower.read(
                version.identity, stored, self._ram.views(extent, extent.start, extent.end)
            )
        finally:
            if whole:
                self._ram.land(extent)
            else:
                version.stored.remove(stored)
                self._ram.fail(extent, None)
        return whole
