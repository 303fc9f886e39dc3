"""Any one request and its reply, on a pooled HTTP/1.1 connection: what forwarding goes over.

aiohttp's client does not suit forwarding: it drops header bytes that are not UTF-8, resends a PUT after
a disconnect, and has returned a connection to its pool before the caller sees the status. Here nothing
is added, changed or sent twice, and the caller decides whether the connection is used again.

Every failure is an OSError, and TimeoutError is one.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import httptools

from outrider.origin.pool import ConnectionPool, Pooled
from outrider.origin.signer import Signed

# S3 allows 8 KiB of metadata; other stores allow more.
MAX_HEAD = 128 << 10
# Under the 5 s after which the quickest common servers hang up. A write that met the hang-up would fail.
_IDLE_SECONDS = 4.0
_MAX_IDLE = 64
# A reply holds at most two reads while its client is slow. Large ones are faster, so the size falls
# only when so many exchanges are open that their sum would matter.
_LARGE_READ, _SMALL_READ, _MANY = 256 << 10, 32 << 10, 32


class Exchanges(ConnectionPool["Exchange"]):
    def __init__(self, timeout: float) -> None:
        super().__init__(lambda: Exchange(self._read_buffer), timeout, _IDLE_SECONDS, _MAX_IDLE)
        # Shared, because each read is parsed, and so copied, before the next begins.
        self._buffer = memoryview(bytearray(_LARGE_READ))

    async def ask(self, method: str, signed: Signed, limit: int) -> tuple[int, dict[str, str], bytes]:
        """One request with no body: the status, the headers, and the body up to about `limit` bytes."""
        exchange, body = await self.acquire(signed), b""
        try:
            exchange.begin(method, signed)
            await exchange.reply(self._timeout)
            while not exchange.finished and len(body) < limit:
                body += await exchange.read(self._timeout)
        finally:
            self.release(exchange)
        return exchange.status, exchange.headers, body

    def _read_buffer(self) -> memoryview:
        return self._buffer if self.busy <= _MANY else self._buffer[:_SMALL_READ]


class Exchange(Pooled):
    """`status` is 0 until the reply's head has come. `fields` are as sent; `headers` by lower-case name."""

    def __init__(self, read_buffer: Callable[[], memoryview]) -> None:
        self._read_buffer = read_buffer
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._error: OSError | None = None
        self._congested = self._paused = False
        self._spare: socket.socket | None = None
        self._reset("")

    def _reset(self, method: str) -> None:
        self.status = 0
        self.fields: list[tuple[str, str]] = []
        self.headers: dict[str, str] = {}
        self._method = method
        self._parser = httptools.HttpResponseParser(self)
        self._pieces: list[bytes] = []
        self._head_bytes = self._buffered = 0
        self._invited = self._complete = self._keep_alive = False

    @property
    def finished(self) -> bool:
        """The whole reply has been read."""
        return self._complete and not self._pieces

    @property
    def reusable(self) -> bool:
        return self.finished and self._keep_alive and self._error is None and not self._transport.is_closing()

    @property
    def interrupted(self) -> bool:
        """The origin has answered or gone, so there is no point in sending more."""
        return bool(self.status or self._error or self._transport.is_closing())

    def begin(self, method: str, signed: Signed, body: bytes = b"") -> None:
        self._reset(method)
        if not self.interrupted:
            self._transport.writelines((signed.head(method), body))

    async def invitation(self, patience: float) -> bool:
        """Wait for 100 Continue or a reply. False if neither came, as from some servers they never do."""
        try:
            while not (self._invited or self.interrupted):
                await self._wait(patience)
        except TimeoutError:
            return False
        return True

    async def send(self, data: bytes, timeout: float) -> None:
        """Send part of a body. An origin may refuse it half way and reset the connection.

        A write that meets the reset closes the transport with the refusal unread. So a second handle on the
        socket is kept to read it with; under TLS, the best that can be done is to look before each write.
        """
        if self._tls:
            await asyncio.sleep(0)
        if not self.interrupted:
            if self._spare is None and not self._tls:
                self._spare = self._transport.get_extra_info("socket").dup()
            self._transport.write(data)
        while self._congested and not self.interrupted:
            await self._wait(timeout)

    async def reply(self, timeout: float) -> None:
        while not self.status:
            await self._wait(timeout)

    async def read(self, timeout: float) -> bytes:
        """The next bytes of the reply's body, or none at its end."""
        while not self._pieces and not self._complete:
            await self._wait(timeout)
        data = b"".join(self._pieces)
        self._pieces.clear()
        self._buffered = 0
        if self._paused and not self._transport.is_closing():
            self._paused = False
            self._transport.resume_reading()
        return data

    def abort(self) -> None:
        self._transport.abort()

    async def _wait(self, timeout: float) -> None:
        if self._error:
            raise self._error
        self._waiter = self._loop.create_future()
        timer = self._loop.call_later(timeout, self._wake, TimeoutError)
        try:
            await self._waiter
        finally:
            timer.cancel()

    def _wake(self, error: type[OSError] | None = None) -> None:
        if self._waiter is not None and not self._waiter.done():
            if error:
                self._waiter.set_exception(error)
            else:
                self._waiter.set_result(None)

    def _fail(self, reason: str) -> None:
        self._error = self._error or ConnectionError(reason)
        self.abort()

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._tls = transport.get_extra_info("sslcontext") is not None

    def connection_lost(self, exc: Exception | None) -> None:
        if self._spare is not None:
            with self._spare, suppress(OSError):
                if exc is not None and not self._complete:
                    self.buffer_updated(self._spare.recv_into(self.get_buffer(-1), 0, socket.MSG_DONTWAIT))
        delimited = "content-length" in self.headers or "transfer-encoding" in self.headers
        if self.status and not delimited and exc is None and self._error is None:
            self._complete = True
        self._error = self._error or ConnectionError("the connection closed before the reply ended")
        self._wake()

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        self._wake()

    def get_buffer(self, sizehint: int) -> memoryview:
        self._buffer = self._read_buffer()
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        if self._complete:
            return self._fail("the origin sent bytes that nobody asked for")
        try:
            self._parser.feed_data(self._buffer[:nbytes])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail("the reply is not valid HTTP")
        if not self.status:
            self._head_bytes += nbytes
            if self._head_bytes > MAX_HEAD:
                self._fail(f"the reply's headers are over {MAX_HEAD} bytes")
        elif self._buffered >= _SMALL_READ and not (self._paused or self._transport.is_closing()):
            self._paused = True
            self._transport.pause_reading()
        self._wake()

    # What the parser calls.

    def on_message_begin(self) -> None:
        if self._complete:
            raise ValueError("a second reply")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.fields.append((name.decode("latin-1"), value.decode(errors="surrogateescape")))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200:
            self._invited = True
            self.fields.clear()
            return
        self.status = status
        self.headers = {name.lower(): value for name, value in self.fields}
        self._keep_alive = self._parser.should_keep_alive()
        self._complete = self._method == "HEAD" or status in (204, 304)

    def on_body(self, data: bytes) -> None:
        if self._complete:
            raise ValueError("a body where none belongs")
        self._pieces.append(data)
        self._buffered += len(data)

    def on_message_complete(self) -> None:
        self._complete = bool(self.status)
