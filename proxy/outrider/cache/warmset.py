"""The warm set: the hottest footers and extents, listed beside the disk tier and loaded after a restart.

The list holds names and ranges, no bytes and no versions. Loading goes through the cache's own read path,
so a list that is out of date costs requests and nothing else.
"""

import asyncio
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Protocol

from outrider.cache.disk.budget import Budget
from outrider.cache.disk.directory import WARM_SET
from outrider.cache.disk.faults import Damage, Faults
from outrider.cache.disk.lines import LineFile
from outrider.config import Settings
from outrider.metrics import Metrics
from outrider.s3.names import Name

Range = tuple[Name, int, int]

# The share of the smaller tier that is listed and loaded. The rest is for what clients want now.
SHARE = 4
# After a kill, the list is at most this old.
SAVE_INTERVAL = 60.0
# Few, since clients are being served meanwhile.
_LOADERS = 4


class Warmable(Protocol):
    def hottest(self, limit: int, /) -> list[Range]: ...

    async def preload(self, name: Name, start: int, end: int, /) -> int: ...


class WarmSet:
    """Does nothing without `--disk-dir`. Start it after the disk tier, which holds the lock."""

    def __init__(self, settings: Settings, cache: Warmable, metrics: Metrics) -> None:
        self._directory = settings.disk_dir
        self._cache = cache
        self._limit = min(settings.ram, settings.disk) // SHARE
        self._budget = Budget.of(settings.disk)
        self._upstream = settings.upstream
        self._faults = Faults(metrics)
        self._loaded = metrics.counter(
            "outrider_warm_set_loaded_bytes_total", "Bytes of the warm set loaded."
        )
        self._loading: asyncio.Task[None] | None = None
        self._saving: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    async def start(self) -> None:
        if self._directory is not None:
            file = LineFile(self._directory / WARM_SET, self._upstream, self._budget.warm_set)
            self._loading = asyncio.create_task(self._load(file), name="warm-set-load")
            self._saving = asyncio.create_task(self._keep_saved(file, self._loading), name="warm-set-save")

    async def close(self) -> None:
        if self._loading is not None and self._saving is not None:
            self._loading.cancel()
            self._closing.set()
            await self._saving
            with suppress(asyncio.CancelledError):
                await self._loading

    async def _load(self, file: LineFile) -> None:
        try:
            ranges = await asyncio.to_thread(self._read, file)
        except (OSError, Damage) as error:
            self._faults.report(error)
            return
        remaining = _within(ranges, self._limit)

        async def load() -> None:
            for name, start, end in remaining:
                loaded = await self._cache.preload(name, start, end)
                self._loaded.value += loaded

        async with asyncio.TaskGroup() as loaders:
            for _ in range(_LOADERS):
                loaders.create_task(load())

    async def _keep_saved(self, file: LineFile, loading: asyncio.Task[None]) -> None:
        closing = False
        while not closing:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), SAVE_INTERVAL)
            closing = self._closing.is_set()
            # Until the old list has been loaded it is the better one.
            if loading.done() and not loading.cancelled():
                try:
                    await asyncio.to_thread(self._write, file, self._cache.hottest(self._limit))
                except OSError as error:
                    self._faults.report(error)

    def _read(self, file: LineFile) -> list[Range]:
        # A directory that has no history yet may have given all their share to this list.
        lines = map(json.loads, file.read(self._budget.lists))
        return [(Name(bucket, key, version), start, end) for bucket, key, version, start, end in lines]

    def _write(self, file: LineFile, ranges: Iterable[Range]) -> None:
        file.write(
            json.dumps([*name, start, end], separators=(",", ":")).encode() for name, start, end in ranges
        )


def _within(ranges: Iterable[Range], limit: int) -> Iterator[Range]:
    """The tiers may be smaller than they were when the list was saved."""
    for name, start, end in ranges:
        limit -= end - start
        if limit < 0:
            return
        yield name, start, end
