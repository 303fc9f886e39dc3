"""One HTTP/1.1 connection to the origin that receives object bytes straight into the cache's memory.

aiohttp's client copies a body three times on its way there, and a cold scan shares its cores with the
engine. So the cache's GETs and HEADs go over this. llhttp does the parsing; only a body of known length
bypasses it.

Once `done` is set or `abort` has returned, the sink is never touched again.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, cast

import httptools

from outrider.origin.pool import Pooled

# S3 allows 8 KiB of headers on an object; an error's body is a few hundred bytes.
MAX_HEAD = 64 << 10
MAX_ERROR_BODY = 64 << 10
# Body bytes that arrive with the head are copied, so the buffer for heads is small.
_SCRATCH = 4 << 10


class BrokenResponseError(ConnectionError):
    """The origin hung up, stalled or did not speak HTTP."""


@dataclass(slots=True)
class Response:
    """`sent` is when the request left. `body` is kept only for errors."""

    sent: float
    status: int = 0
    lines: list[tuple[str, str]] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    length: int | None = None
    body: bytes = b""


class Sink(Protocol):
    def space(self) -> memoryview | None:
        """Where the next bytes go, or None if no more are wanted."""

    def filled(self, count: int) -> None: ...


class Connection(Pooled):
    def __init__(self) -> None:
        self.received = 0  # body bytes of the current response
        self.response = Response(0.0)
        self._transport: asyncio.Transport | None = None
        self._scratch = memoryview(bytearray(_SCRATCH))
        self._done: asyncio.Future[None] | None = None
        self._accept: Callable[[Connection], Sink | None] | None = None
        self._sink: Sink | None = None
        self._space: memoryview | None = None
        self._parser = httptools.HttpResponseParser(self)
        self._head: bytes | None = None
        self._bodiless = False
        self._keep_alive = False
        self._remaining: int | None = None  # None while llhttp frames the body

    @property
    def reusable(self) -> bool:
        return self._transport is not None and self._done is None

    def send(
        self, request: bytes, bodiless: bool, accept: Callable[["Connection"], Sink | None]
    ) -> asyncio.Future[None]:
        """Send a request. `accept` is called with the head in `response`, and says where the body goes."""
        self._done = done = asyncio.get_running_loop().create_future()
        self.received = 0
        self.response = Response(time.monotonic())
        self._accept, self._bodiless, self._head, self._remaining = accept, bodiless, b"", None
        self._parser = httptools.HttpResponseParser(self)
        if self._transport is None:
            self.abort(BrokenResponseError("the origin closed the connection"))
        else:
            self._transport.write(request)
        return done

    def abort(self, error: Exception | None = None) -> None:
        self._keep_alive = False
        self._finish(error)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        # An error's body may be delimited by the close; object bytes never are.
        whole = self.response.status >= 300 and self.response.length is None
        self.abort(None if whole else BrokenResponseError(f"the origin hung up ({exc or 'no error'})"))

    def get_buffer(self, sizehint: int) -> memoryview:
        if self._space is not None and self._remaining:
            return self._space[: self._remaining]
        return self._scratch

    def buffer_updated(self, nbytes: int) -> None:
        try:
            if self._done is None:
                self.abort()  # bytes that nobody asked for
            elif self._head is not None:
                self._read_head(self._head + self._scratch[:nbytes])
            elif self._space is not None and self._remaining:
                self._advance(nbytes)
            else:
                self._read_body(self._scratch[:nbytes])
        except httptools.HttpParserCallbackError as error:
            self.abort(cast(Exception, error.__context__))
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.abort(BrokenResponseError(f"the origin's reply is not HTTP: {error}"))
        except Exception as error:  # raised by `accept`, for whoever awaits the response
            self.abort(error)

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._head is not None:
            self.response.lines.append((name.decode("latin-1"), value.decode("latin-1").rstrip()))

    def on_headers_complete(self) -> None:
        self._keep_alive = self._parser.should_keep_alive()

    def on_body(self, body: bytes) -> None:
        self._store(memoryview(body))

    def on_message_complete(self) -> None:
        if self._head is None:
            self._finish(None)

    def _read_head(self, data: bytes) -> None:
        end = data.find(b"\r\n\r\n") + 4
        if end < 4:
            if len(data) > MAX_HEAD:
                raise BrokenResponseError(f"the origin sent more than {MAX_HEAD} bytes of headers")
            self._head = data
            return
        self._parser.feed_data(data[:end])
        self._head = None
        response = self.response
        response.status = self._parser.get_status_code()
        response.headers = headers = {name.lower(): value for name, value in response.lines}
        if "content-length" in headers:
            response.length = self._remaining = int(headers["content-length"])
        if self._bodiless or response.status in (204, 304):
            self._remaining = 0
        assert self._accept is not None
        self._sink = self._accept(self)
        self._space = self._sink.space() if self._sink else None
        if self._remaining == 0:
            self._keep_alive &= end == len(data)
            self._finish(None)
        elif self._space is None and response.status < 300:
            self.abort()
        elif end < len(data):
            self._read_body(memoryview(data)[end:])

    def _read_body(self, data: memoryview) -> None:
        if self._remaining is None:
            self._parser.feed_data(data)
        else:
            self._keep_alive &= len(data) <= self._remaining
            self._store(data[: self._remaining])

    def _store(self, data: memoryview) -> None:
        if self._sink is None and self._done is not None:
            self.response.body += data
            if len(self.response.body) > MAX_ERROR_BODY or self.response.status < 300:
                self.abort()
            elif len(self.response.body) == self._remaining:
                self._finish(None)
            return
        while data and self._done is not None:
            if self._space is None:
                return self.abort()
            count = min(len(data), len(self._space))
            self._space[:count] = data[:count]
            data = data[count:]
            self._advance(count)

    def _advance(self, count: int) -> None:
        assert self._sink is not None
        self.received += count
        self._sink.filled(count)
        self._space = self._sink.space()
        if self._remaining is not None:
            self._remaining -= count
            if self._remaining == 0:
                self._finish(None)
            elif self._space is None:
                self.abort()

    def _finish(self, error: Exception | None) -> None:
        done, self._done = self._done, None
        self._sink = self._space = self._accept = None
        if not self._keep_alive and self._transport is not None:
            self._transport.abort()
            self._transport = None
        if done is not None and not done.done():
            if error is None:
                done.set_result(None)
            else:
                done.set_exception(error)
