"""One client connection: aiohttp's handler, with two additions for the cached read path.

A request that arrives on an idle connection is offered to the front end at once, before aiohttp builds
a request object and a task for it; a hit is answered there. And object bytes go from the cache's memory
straight to the socket. The transport never holds a view of that memory, so it can be reused at any time,
and a client that stops reading holds none of it.
"""

import asyncio
import os
import socket
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

from aiohttp import web
from aiohttp.http import HttpVersion11, RawRequestMessage
from aiohttp.streams import EMPTY_PAYLOAD
from aiohttp.web_protocol import RequestHandler

from outrider.s3.errors import S3Error

if TYPE_CHECKING:
    from outrider.server.front import Exchange

# When the socket is full, this much is copied to the transport, whose draining says when to go on.
_PROBE = 4 << 10
# TLS copies anyway, so it is given copies.
_TLS_PIECE = 64 << 10
# Below the IOV_MAX of Linux and macOS.
MAX_BUFFERS = 1000


class Answerer(Protocol):
    def begin(self, client: "ClientConnection", message: RawRequestMessage) -> "Exchange | None":
        """Start on a request. None means that it has been answered in full."""

    def admit(self, client: "ClientConnection") -> None: ...

    def part(self, client: "ClientConnection") -> None: ...


class ClientConnection(RequestHandler):
    __slots__ = ("_answerer", "_drained", "_socket", "begun")

    def __init__(self, server: web.Server, answerer: Answerer, **options: Any) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), **options)
        self._answerer = answerer
        self._socket = -1
        self._drained: asyncio.Future[None] | None = None
        self.begun: Exchange | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if transport.get_extra_info("sslcontext") is None:
            self._socket = cast(socket.socket, transport.get_extra_info("socket")).fileno()
            # So `writing_paused` is true whenever the transport holds any byte.
            cast(asyncio.Transport, transport).set_write_buffer_limits(0)
        self._answerer.admit(self)

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._answerer.part(self)
        self._wake()

    @property
    def idle(self) -> bool:
        return self._waiter is not None and not self._waiter.done()

    def force_close(self) -> None:
        if self.transport is not None and self._paused:
            # Closing waits for the transport to drain, which a stalled client would never let it.
            self._loop.call_later(self._keepalive_timeout, self.transport.abort)
        super().force_close()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._wake()

    def data_received(self, data: bytes) -> None:
        waiter = self._waiter
        # A first request may come before the request loop has begun to wait.
        if waiter.done() if waiter is not None else self._request_count:
            return super().data_received(data)
        self._waiter = None  # the request loop sleeps on, unless it turns out to be needed
        try:
            super().data_received(data)
        finally:
            self._waiter = waiter
        messages = self._messages
        if not messages:
            return None
        message, payload = messages[0]
        if (
            len(messages) == 1
            and payload is EMPTY_PAYLOAD
            and isinstance(message, RawRequestMessage)
            and message.version == HttpVersion11
            and not (message.should_close or message.upgrade)
        ):
            self.begun = self._answerer.begin(self, message)
            if self.begun is None:
                assert self._parser is not None
                messages.clear()
                self._parser.message_consumed()
                self._next_keepalive_close_time = self._loop.time() + self._keepalive_timeout
                return None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)
        return None

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Answer in S3's form. aiohttp's own page and log line would quote the request, secrets and all."""
        if status >= 500:
            super().handle_error(request, status, exc, message)
            error = S3Error(
                status, "InternalError", "Outrider failed on this request; its log has the cause."
            )
        elif "Got more than" in str(message) or "Too many headers" in str(message):
            error = S3Error(400, "RequestHeaderSectionTooLarge", "The request's headers are too large.")
        else:
            error = S3Error(400, "BadRequest", "The request is not valid HTTP.")
        response = web.Response(status=error.status, body=error.body(), content_type="application/xml")
        response.force_close()
        return response

    def send(self, buffers: Sequence[bytes | memoryview], total: int, spill: int = _PROBE) -> int:
        """Send what the socket takes now and up to `spill` more, and return how much. Keeps no buffer."""
        transport = self.transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError("the client hung up")
        if self._paused:
            return 0
        count = 0
        if self._socket >= 0:
            try:
                count = os.writev(self._socket, buffers)
            except BlockingIOError:
                count = 0
            except OSError as error:
                raise ConnectionResetError("the client hung up") from error
        if count < total:
            piece = _copy(buffers, count, spill if self._socket >= 0 else max(spill, _TLS_PIECE))
            transport.write(piece)
            count += len(piece)
        return count

    async def writable(self, timeout: float) -> bool:
        """Wait until `send` can go on, or has an error to raise. False if that took too long."""
        if not self._paused or self.transport is None:
            await asyncio.sleep(0)
            return True
        self._drained = self._loop.create_future()
        timer = self._loop.call_later(timeout, self._wake)
        try:
            await self._drained
        finally:
            timer.cancel()
        return not self._paused or self.transport is None

    def abort(self) -> None:
        if self.transport is not None:
            self.transport.abort()

    def _wake(self) -> None:
        if self._drained is not None and not self._drained.done():
            self._drained.set_result(None)


def _copy(buffers: Sequence[bytes | memoryview], skip: int, limit: int) -> bytes:
    pieces = []
    for buffer in buffers:
        if skip < len(buffer) and limit > 0:
            pieces.append(memoryview(buffer)[skip : skip + limit])
            limit -= len(pieces[-1])
        skip = max(0, skip - len(buffer))
    return b"".join(pieces)
