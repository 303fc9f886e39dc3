"""The warm set: the hottest footers and extents, listed beside the disk tier and loaded after a restart.

The list holds names and ranges, no bytes and no versions. Loading goes through the cache's own read path,
so a list that is out of date costs requests and nothing else.
"""

import asyncio
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from xxhash import xxh3_64_hexdigest

from outrider.cache.disk.budget import Budget
from outrider.cache.disk.directory import WARM_SET, open_private
from outrider.cache.disk.faults import Damage, Faults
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
# A line of 16 hex digits: the checksum, then the upstream's digest.
_LINE = 17


class Warmable(Protocol):
    def hottest(self, limit: int, /) -> list[Range]: ...

    async def preload(self, name: Name, start: int, end: int, /) -> int: ...


class WarmSet:
    """Does nothing without `--disk-dir`. Start it after the disk tier, which holds the lock."""

    def __init__(self, settings: Settings, cache: Warmable, metrics: Metrics) -> None:
        self._directory = settings.disk_dir
        self._cache = cache
        self._limit = min(settings.ram, settings.disk) // SHARE
        self._file_limit = Budget.of(settings.disk).warm_set
        self._upstream = _digest((settings.upstream or "").encode())
        self._faults = Faults(metrics)
        self._loaded = metrics.counter(
            "outrider_warm_set_loaded_bytes_total", "Bytes of the warm set loaded."
        )
        self._loading: asyncio.Task[None] | None = None
        self._saving: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    async def start(self) -> None:
        if self._directory is not None:
            path = self._directory / WARM_SET
            self._loading = asyncio.create_task(self._load(path), name="warm-set-load")
            self._saving = asyncio.create_task(self._keep_saved(path, self._loading), name="warm-set-save")

    async def close(self) -> None:
        if self._loading is not None and self._saving is not None:
            self._loading.cancel()
            self._closing.set()
            await self._saving
            with suppress(asyncio.CancelledError):
                await self._loading

    async def _load(self, path: Path) -> None:
        try:
            ranges = await asyncio.to_thread(self._read, path)
        except FileNotFoundError:
            return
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

    async def _keep_saved(self, path: Path, loading: asyncio.Task[None]) -> None:
        closing = False
        while not closing:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), SAVE_INTERVAL)
            closing = self._closing.is_set()
            # Until the old list has been loaded it is the better one.
            if loading.done() and not loading.cancelled():
                try:
                    await asyncio.to_thread(self._write, path, self._cache.hottest(self._limit))
                except OSError as error:
                    self._faults.report(error)

    def _read(self, path: Path) -> list[Range]:
        with open(path, "rb", opener=open_private) as file:
            checksum, body = file.read(_LINE), file.read(self._file_limit)
            if file.read(1):  # written under a larger --disk, and now over its share
                path.unlink()
                return []
        if checksum != _digest(body):
            raise Damage("checksum", f"{path} is damaged")
        if body[:_LINE] != self._upstream:
            return []
        lines = map(json.loads, body[_LINE:].splitlines())
        return [(Name(bucket, key, version), start, end) for bucket, key, version, start, end in lines]

    def _write(self, path: Path, ranges: Iterable[Range]) -> None:
        body = bytearray(self._upstream)
        for name, start, end in ranges:
            line = json.dumps([*name, start, end], separators=(",", ":")).encode() + b"\n"
            if _LINE + len(body) + len(line) > self._file_limit:
                break
            body += line
        draft = path.with_suffix(".next")
        with open(draft, "wb", opener=open_private) as file:
            file.write(_digest(bytes(body)) + body)
        os.replace(draft, path)


def _digest(data: bytes) -> bytes:
    return xxh3_64_hexdigest(data).encode() + b"\n"


def _within(ranges: Iterable[Range], limit: int) -> Iterator[Range]:
    """The tiers may be smaller than they were when the list was saved."""
    for name, start, end in ranges:
        limit -= end - start
        if limit < 0:
            return
        yield name, start, end
