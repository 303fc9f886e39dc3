"""From a hint to each file's plan. A hinted scan, `outrider warm` and `outrider explain` all start here."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from outrider.cache.core import Cache
from outrider.cache.extents import Version
from outrider.cache.lookups import Question
from outrider.config import Settings
from outrider.formats.layout import ENDING_BYTES, Schema, footer_length
from outrider.formats.tables import NULL_PARTITION
from outrider.origin.connection import Response
from outrider.policy import Policy
from outrider.prefetch.columns import ranges
from outrider.prefetch.files import folder_partition
from outrider.prefetch.footers import Footers
from outrider.prefetch.hints.filters import comparisons, may_match, partition_value
from outrider.prefetch.hints.hint import Hint, HintError, Target, url
from outrider.prefetch.hints.plans import Plan, in_splits, sequential
from outrider.prefetch.hints.selection import Selection
from outrider.prefetch.hints.targets import Finder
from outrider.prefetch.ledger import Account, Ledger, Ticket
from outrider.prefetch.metadata import MetadataSource
from outrider.prefetch.pool import Pool
from outrider.prefetch.tables import Tables
from outrider.s3.errors import S3Error
from outrider.s3.ranges import ByteRange, merged

MAX_PROBLEMS = 10
_FILES_AT_ONCE = 16
# Enough for progress to have a total, for most tables.
_FILES_LISTED_AHEAD = 10_000
# Planning gives way to reads this often.
_SLICE_SECONDS = 0.002
_SEQUENTIAL = re.compile(r"\.(?:[ct]sv|txt|(?:nd)?jsonl?|avro|tar|gz|bz2|zst|xz|lz4)$", re.IGNORECASE)


class Parts(NamedTuple):
    """What hints use of a sidecar."""

    settings: Settings
    policy: Policy
    cache: Cache
    ledger: Ledger
    pool: Pool
    footers: Footers
    source: MetadataSource
    tables: Tables


class UnusableError(Exception):
    """Why one file cannot be planned."""


@dataclass(slots=True)
class Tally:
    files: int = 0
    files_pruned: int = 0
    files_planned: int = 0
    files_skipped: int = 0
    row_groups: int = 0
    row_groups_pruned: int = 0
    planned_bytes: int = 0
    problems: list[str] = field(default_factory=list)

    def planned(self, plan: Plan) -> None:
        self.files_planned += 1
        self.row_groups += len(plan) if plan.parquet else 0
        self.row_groups_pruned += plan.pruned
        self.planned_bytes += plan.bytes

    def skipped(self, target: Target, why: object) -> None:
        self.files_skipped += 1
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(f"{url(target.name)}: {why}")


class Survey:
    def __init__(self, hint: Hint, parts: Parts) -> None:
        self.hint = hint
        self.parts = parts
        self.tally = Tally()
        self.finder = Finder(hint, parts.policy, parts.source, parts.tables)
        self.paths: tuple[str, ...] = ()  # of the latest Parquet file
        self._filter = hint.filter if parts.settings.filter_aware else None
        self._tested = {each.column for each in comparisons(hint.filter)} if hint.filter else set()
        # An engine reads the columns that it filters on, too.
        self._names = list(dict.fromkeys([*(hint.columns or ()), *sorted(self._tested)]))
        self._unseen = dict.fromkeys(self._names)
        self._selections: WeakKeyDictionary[Schema, Selection] = WeakKeyDictionary()
        self._breathed = 0.0

    def progress(self) -> dict[str, Any]:
        known = {name.casefold() for name in self.finder.columns or ()} if self._unseen else ()
        unknown = [name for name in self._unseen if name.casefold() not in known] if self.paths else []
        return asdict(self.tally) | {"unknown_columns": unknown, "truncated": self.finder.truncated}

    async def targets(self) -> AsyncIterator[Target]:
        """The files that partition values do not rule out. Raises HintError."""
        async for target in self.finder.files():
            self.tally.files += 1
            if self._filter is None or may_match(self._filter, _partition(target)):
                yield target
            else:
                self.tally.files_pruned += 1
            await self._breathe()

    def is_sequential(self, target: Target) -> bool:
        """Whether a file is known not to be Parquet without a look at its end."""
        key = target.name.key
        if self.hint.format == "auto":
            return bool(_SEQUENTIAL.search(key)) and ".parquet" not in key[key.rfind("/") + 1 :]
        return self.hint.format == "csv"

    async def open(self, target: Target, ticket: Ticket, count: int) -> Version:
        """Fetch `count` bytes, already charged: a file's last, or the first of a sequential file's split."""
        name, cache, pool = target.name, self.parts.cache, self.parts.pool
        span = ByteRange(None, count)
        if self.is_sequential(target):
            start, end = min(target.splits, default=(0, count))
            span = ByteRange(start, min(end, start + count) - 1)
        try:
            if not self.parts.policy.allows(name.bucket, name.key):
                raise UnusableError("is outside the allow-list")
            if not pool.may_fetch(name):
                raise UnusableError("bypasses the cache, by a rule")
            for _ in range(2):  # a fetch may be what finds that the file has changed
                version = await pool.bring(name, self.hint.carried, span if count else None, ticket)
                if version is None:
                    break
                if cache.catalog.last_known(name) is version:
                    return version
        finally:
            ticket.fetch_ended()
        try:
            answer = await cache.resolve(name, Question(self.hint.carried, False), time.monotonic(), 0)
        except S3Error as error:
            raise UnusableError(error.message) from None
        if isinstance(answer, Response):
            raise UnusableError(f"the origin answered {answer.status}")
        if answer is None:
            raise UnusableError("is being written, or the origin's answers cannot be cached")
        return answer

    async def footer_bytes(self, version: Version) -> int:
        """The length of an opened file's footer; 0 if it has none that could be parsed."""
        size = version.size
        ending = await self.parts.cache.peek(version, max(0, size - ENDING_BYTES), size)
        length = footer_length(ending or b"") or 0
        return length if length <= min(size, self.parts.settings.max_footer) else 0

    async def plan(self, target: Target, version: Version, ticket: Ticket) -> Plan:
        """Raises UnusableError."""
        hint, footers = self.hint, self.parts.footers
        if self.is_sequential(target):
            return sequential(version.size, target.splits)
        footer = await footers.load(version, ticket)
        if footer is None:
            raise UnusableError("its footer could not be fetched")
        if not footer.parquet:
            if hint.format == "parquet" or hint.columns is not None:
                raise UnusableError("is not Parquet, so its columns cannot be told apart")
            return sequential(version.size, target.splits)
        layout = footer.layout
        if layout is None:
            raise UnusableError("its footer is encrypted, broken or too large")
        schema, partition = layout.schema, _partition(target)
        selection = self._select(schema, partition)
        mask = (1 << len(schema.paths)) - 1 if hint.columns is None else 0
        for leaves in selection.masks.values():
            mask |= leaves
        tested = {name: selection.scalars[name] for name in self._tested if name in selection.scalars}
        if self._filter is not None and tested:
            await footers.statistics(version, footer, sorted(set(tested.values())), ticket)
        spans = {
            name: found for name in tested if (found := footer.statistics.get(schema.keys[tested[name]]))
        }
        steps = []
        for group in range(layout.row_groups):
            if in_splits(layout, group, target.splits, hint.midpoint):
                bounds = {name: each[group] for name, each in spans.items()}
                if self._filter is None or may_match(self._filter, partition, bounds.get):
                    steps.append((group, merged(ranges(layout, group, mask), hint.merge_gap)))
            await self._breathe()
        plan = Plan(version.size, steps)
        plan.footer_start, plan.paths, plan.mask = layout.footer_start, schema.paths, mask
        plan.pruned = layout.row_groups - len(steps)
        return plan

    async def each(self, account: Account, use: Callable[[Target, Plan], Awaitable[None]]) -> None:
        """Plan and count every file, a few at a time, with no reader to keep ahead of. Raises HintError."""
        queue: asyncio.Queue[Target | None] = asyncio.Queue(_FILES_LISTED_AHEAD)

        async def work() -> None:
            while (target := await queue.get()) is not None:
                ticket = Ticket(account)
                try:
                    if (plan := await self._inspect(target, ticket)) is not None:
                        await use(target, plan)
                finally:
                    ticket.refund()

        try:
            async with asyncio.TaskGroup() as group:
                workers = [group.create_task(work()) for _ in range(_FILES_AT_ONCE)]
                async for target in self.targets():
                    await queue.put(target)
                for _ in workers:
                    await queue.put(None)
        except* HintError as errors:
            raise errors.exceptions[0] from None

    async def _inspect(self, target: Target, ticket: Ticket) -> Plan | None:
        try:
            if (
                target.size is not None
                and self.is_sequential(target)
                and self.parts.pool.may_fetch(target.name)
            ):
                plan = sequential(target.size, target.splits)
            else:
                count = (
                    0 if self.is_sequential(target) else max(0, min(self.hint.tail, self.parts.ledger.room))
                )
                ticket.charge(count)
                plan = await self.plan(target, await self.open(target, ticket, count), ticket)
        except UnusableError as error:
            self.tally.skipped(target, error)
            return None
        self.tally.planned(plan)
        return plan

    def _select(self, schema: Schema, partition: dict[str, str]) -> Selection:
        selection = self._selections.get(schema)
        if selection is None:
            selection = self._selections[schema] = Selection(schema, self._names, self.finder.columns)
            self._unseen = {
                name: None
                for name in self._unseen
                if name not in selection.masks and partition_value(partition, name) is None
            }
        self.paths = schema.paths
        return selection

    async def _breathe(self) -> None:
        if time.monotonic() - self._breathed > _SLICE_SECONDS:
            await asyncio.sleep(0)
            self._breathed = time.monotonic()


def _partition(target: Target) -> dict[str, str]:
    if target.partition is not None:
        # Iceberg also writes null for a partition field that has been dropped, whatever the rows hold.
        return {column: value for column, value in target.partition if value != NULL_PARTITION}
    return {unquote(column): value for column, value in folder_partition(target.name.key)}
