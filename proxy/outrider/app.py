"""Wiring and lifecycle: builds the parts of a sidecar, starts them, and stops them in reverse."""

import asyncio
import gc
import time
from contextlib import AsyncExitStack
from typing import Self

from outrider.cache.core import Cache
from outrider.cache.disk import DiskTier
from outrider.cache.warmset import WarmSet
from outrider.config import Address, Settings
from outrider.formats.parser import Parser
from outrider.metrics import Metrics
from outrider.origin.fetch import Fetcher
from outrider.origin.upstream import Upstream
from outrider.policy import Policy
from outrider.prefetch.prefetcher import Prefetcher
from outrider.scheduling import ask_for_short_slices
from outrider.server import hints
from outrider.server.access import Access
from outrider.server.admin import AdminServer
from outrider.server.forward import Forwarder
from outrider.server.front import Front
from outrider.server.listener import Listener
from outrider.server.reads import ReadPath
from outrider.server.records import Records
from outrider.server.witness import CatalogWitness
from outrider.tasks import Tasks

_SWEEP_SECONDS = 0.5
# A young collection of this many objects takes under a millisecond. Older ones take longer, and find little.
_GC_THRESHOLDS = 2000, 50


class Sidecar:
    """`async with Sidecar(settings)` serves until the block ends, then drains."""

    listener: Listener
    address: Address
    admin_address: Address

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metrics = metrics = Metrics()
        self.policy = Policy(settings)
        self.upstream = Upstream(settings)
        self._access = Access(settings, self.policy, self.upstream)
        self._fetcher = Fetcher(settings, self.upstream, metrics)
        self.disk = DiskTier(settings, self.upstream.identity, metrics) if settings.disk_dir else None
        self.cache = Cache(settings, self.policy, self._fetcher, self.disk, metrics)
        self.parser = Parser(settings, metrics)
        self.prefetcher = Prefetcher(settings, self.policy, self.cache, self._fetcher, self.parser, metrics)
        self.ready = False
        self._stack = AsyncExitStack()
        metrics.gauge("outrider_tasks", "Tasks on the event loop.", lambda: len(asyncio.all_tasks()))

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await self._start(stack)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    async def _start(self, stack: AsyncExitStack) -> None:
        settings, cache = self.settings, self.cache
        # With --no-prefetch it is never told of anything, and its metrics stay at zero.
        prefetcher = self.prefetcher if settings.prefetch else None
        if prefetcher is not None:
            await self.parser.start()
            stack.push_async_callback(self.parser.close)
        stack.push_async_callback(self.upstream.close)
        await self.upstream.start()
        stack.callback(self._fetcher.close)
        if self.disk is not None:
            await self.disk.start()
            stack.push_async_callback(self.disk.close)
        stack.push_async_callback(cache.close)
        if self.disk is not None:
            warm_set = WarmSet(settings, cache, self.metrics)
            await warm_set.start()
            stack.push_async_callback(warm_set.close)
        stack.push_async_callback(self.prefetcher.close)
        witness = CatalogWitness(cache.catalog, prefetcher.listed if prefetcher else None)
        forwarder = Forwarder(settings, self.upstream, self.policy, self.metrics, witness)
        stack.callback(forwarder.close)
        admin = AdminServer(settings, self.metrics, cache, prefetcher, lambda: self.ready)
        admin.add_routes(hints.routes(self.prefetcher.hints, enabled=settings.prefetch))
        self.admin_address = await admin.start()
        stack.push_async_callback(admin.close)
        path = ReadPath(settings, cache, prefetcher, self.metrics)
        records = Records(settings.access_log, self.metrics)
        front = Front(settings, self.policy, self._access, path, forwarder, records)
        self.listener = listener = Listener(settings, front.check, self.metrics)
        self.address = await listener.start()
        stack.push_async_callback(listener.drain)
        stack.callback(setattr, self, "ready", False)
        housekeeping = Tasks()
        stack.push_async_callback(housekeeping.close)
        housekeeping.spawn(self._keep_house())

    async def _keep_house(self) -> None:
        await self.cache.ram.map_ahead()
        if self.settings.prefetch:
            await self.parser.ready()
        # What is alive now lives for good; collections that skip it are too short to show in a hit's p99.
        gc.freeze()
        gc.set_threshold(*_GC_THRESHOLDS)
        ask_for_short_slices()
        self.ready = True
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            self.cache.catalog.sweep(now)
            self.cache.ram.sweep()
            self.prefetcher.sweep(now)
            await self.cache.ram.map_ahead()
