"""Look-ups: asking the origin which version a key has, one request at a time per key.

A key with no bytes held is opened with a GET, which brings the version and the first bytes together.
Any other is revalidated with a HEAD.
"""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass

from outrider.cache.catalog import Catalog, Entry
from outrider.cache.extents import Listener, Version
from outrider.cache.fills import UNUSABLE_SECONDS, Fill, Filler
from outrider.cache.lower import Identity, LowerTier, Stored
from outrider.cache.ram import RamTier
from outrider.cache.responses import checksums, describe
from outrider.origin.connection import Response
from outrider.origin.fetch import Fetcher, Kind
from outrider.origin.pace import MAX_PART
from outrider.s3.names import Headers
from outrider.s3.ranges import ByteRange

Outcome = Response | Exception | None


@dataclass(frozen=True, slots=True)
class Question:
    """What to ask. With `body` and no `span`, the GET has no Range, the only form that brings checksums."""

    carried: Headers
    body: bool
    span: ByteRange | None = None
    checksums: bool = False
    listener: Listener | None = None  # set for prefetch


class Lookup:
    """One look-up. `answered` is set at the head, while the body is still on its way.

    It holds the origin's refusal, the failure to get an answer, or None if the catalog has the news.
    """

    def __init__(
        self, entry: Entry, question: Question, ram: RamTier, catalog: Catalog, filler: Filler
    ) -> None:
        self.name = entry.name
        self.method = "GET" if question.body and entry.version is None else "HEAD"
        self.answered: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        entry.lookup = self.answered
        self._entry = entry
        self._question = question
        self._ram = ram
        self._catalog = catalog
        self._filler = filler
        self._held: tuple[Identity, Iterable[Stored]] | None = None
        self._fill: Fill | None = None

    async def run(self, fetcher: Fetcher, lower: LowerTier | None) -> bool:
        failure = None
        try:
            if lower is not None and self._entry.version is None:
                self._held = await lower.lookup(self.name)
                if self._held is not None:
                    self.method = "HEAD"
            response = await fetcher.fetch(self.method, self, self._kind())
            if response.status == 416 and self._fill is None:  # an empty object, or a read past the end
                self.method = "HEAD"
                response = await fetcher.fetch(self.method, self, self._kind())
            if self._fill is not None:
                self._fill.conclude(response)
            elif response.status >= 300:
                version = self._entry.version
                if response.status == 404:
                    self._catalog.drop(self.name, response.sent)
                elif version is not None and version.carried == self._question.carried:
                    self._catalog.distrust(self.name)
                self._answer(response)
        except Exception as error:
            failure = error
        finally:
            if self._fill is not None:
                self._fill.withdraw(failure)
            self._answer(failure)
        return failure is None

    def headers(self) -> Iterable[tuple[str, str]]:
        if self._fill is not None:
            return self._fill.headers()
        question = self._question
        if self.method == "GET" and question.span is not None:
            return (("Range", question.span.header), *question.carried)
        return (
            (("x-amz-checksum-mode", "ENABLED"), *question.carried)
            if question.checksums
            else question.carried
        )

    def accept(self, response: Response) -> Fill | None:
        if self._fill is not None:
            return self._fill.accept(response)  # resuming a cut body
        question = self._question
        span = question.span if self.method == "GET" else None
        found = describe(self.name, response)
        size = found.identity.size if found else 0
        if found is None or (found.start, found.end) != (span.resolve(size) if span and size else (0, size)):
            self._catalog.drop(self.name, response.sent, time.monotonic() + UNUSABLE_SECONDS)
        elif version := self._catalog.observe(found.identity, found.headers, question.carried, response.sent):
            if question.checksums and span is None:
                version.checksums = checksums(response)
            self._adopt(version)
            if self.method == "GET":
                self._receive(version, found.start, min(found.end, found.start + MAX_PART))
        self._answer(None)
        return self._fill

    def _adopt(self, version: Version) -> None:
        if self._held is not None and self._held[0] == version.identity and not version.extents:
            # One too large for this RAM tier could never be lifted.
            fits = self._ram.arena.size // 2
            version.stored = [stored for stored in self._held[1] if stored.end - stored.start <= fits]
            self._catalog.reweigh(version)

    def _receive(self, version: Version, start: int, end: int) -> None:
        listener = self._question.listener
        if start < end and not version.extents:
            extents = self._filler.claim(version, start, end, listener is None, listener)
            if extents:
                self._fill = Fill(self._ram, self._catalog, extents)

    def _kind(self) -> Kind:
        return "head" if self.method == "HEAD" else "prefetch" if self._question.listener else "demand"

    def _answer(self, outcome: Outcome) -> None:
        if not self.answered.done():
            self._entry.lookup = None
            self.answered.set_result(outcome)
