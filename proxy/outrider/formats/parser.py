"""The serving process's way to read formats: each call runs in the parser process, or raises `Skipped`."""

import json
from array import array
from collections.abc import Awaitable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from outrider.config import Settings
from outrider.formats.errors import Skipped
from outrider.formats.layout import ENDING_BYTES, Chunks, Layout, Schema, footer_length
from outrider.formats.process import ParserProcess
from outrider.formats.tables import Actions, Checkpoint, Manifest, ManifestList, TableMetadata
from outrider.metrics import Metrics

# 100,000 chunks take about half a second. Whatever takes twenty times that is holding up every other scan.
DEADLINE_SECONDS = 10.0

# What CPython spends on a layout besides its numbers, and on a leaf's two strings besides their text.
_LAYOUT_OVERHEAD = 600
_LEAF_OVERHEAD = 120


class Parser:
    def __init__(self, settings: Settings, metrics: Metrics, deadline: float = DEADLINE_SECONDS) -> None:
        self._process = ParserProcess(settings.parser_memory, deadline, metrics)
        self._max_footer = settings.max_footer
        # A schema lives as long as something uses it, so this is bounded by what holds layouts.
        self._schemas: WeakValueDictionary[bytes, Schema] = WeakValueDictionary()

    @property
    def pid(self) -> int | None:
        return self._process.pid

    async def start(self) -> None:
        """Returns at once. Calls made while the process warms up wait for it."""
        self._process.start()

    async def ready(self) -> None:
        await self._process.ready()

    async def close(self) -> None:
        await self._process.close()

    async def layout(self, footer: bytes, size: int) -> Layout:
        """The layout of a file of `size` bytes, from a tail of it that holds the whole footer."""
        footer = self._trim(footer)
        fingerprint, leaves, ordered, packed = await self._process.call("layout", footer, size)
        nbytes = _LAYOUT_OVERHEAD + sum(map(len, packed))
        schema = self._schemas.get(fingerprint)
        if schema is None:
            paths, keys = json.loads(leaves)
            schema = self._schemas[fingerprint] = Schema(tuple(paths), tuple(keys))
            nbytes += len(leaves) + _LEAF_OVERHEAD * len(paths)
        starts, ends, group_starts, group_ends, rows = [array("q", values) for values in packed]
        return Chunks(
            schema,
            len(rows),
            starts,
            ends,
            group_starts,
            group_ends,
            rows,
            ordered,
            size - len(footer),
            nbytes,
        )

    async def statistics(
        self, footer: bytes, columns: Sequence[int]
    ) -> dict[int, list[tuple[Any, Any] | None]]:
        """For each of these leaf columns, each row group's minimum and maximum; None when in doubt."""
        call = self._process.call("statistics", self._trim(footer), list(columns))
        bounds: dict[int, list[tuple[Any, Any] | None]] = await call
        return bounds

    def iceberg_metadata(self, data: bytes) -> Awaitable[TableMetadata]:
        return self._process.call("iceberg_metadata", data)

    def iceberg_avro(self, data: bytes) -> Awaitable[ManifestList | Manifest]:
        return self._process.call("iceberg_avro", data)

    def delta_pointer(self, data: bytes) -> Awaitable[Checkpoint]:
        return self._process.call("delta_pointer", data)

    def delta_actions(self, data: bytes, bucket: str, root: str) -> Awaitable[Actions]:
        return self._process.call("delta_actions", data, bucket, root)

    def _trim(self, tail: bytes) -> bytes:
        length = footer_length(bytes(tail[-ENDING_BYTES:]))
        if length is None:
            raise Skipped("not_parquet")
        if length > self._max_footer:
            raise Skipped("too_large", f"a footer of {length} bytes")
        if length > len(tail):
            raise Skipped("broken", f"{len(tail)} bytes of a footer of {length}")
        return bytes(tail[-length:])
