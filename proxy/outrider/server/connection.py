"""One client connection: aiohttp's handler, with a short cut for reads that the cache answers.

A request that arrives while no other is under way is offered to the front end at once. aiohttp's request
loop sleeps on, and builds no request object, unless the request is to be forwarded or refused.

Object bytes go from the cache's memory straight to the socket. The transport never holds a view of that
memory, so it can be reused at any time, and a client that stops reading holds none of it.
"""

import asyncio
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, cast

from aiohttp import web
from aiohttp.http import HttpVersion11, RawRequestMessage
from aiohttp.streams import EMPTY_PAYLOAD
from aiohttp.web_protocol import RequestHandler

from outrider.s3.errors import S3Error
from outrider.server.reply_order import ReplyOrder
from outrider.tasks import Tasks

# When the socket is full, this much is copied to the transport, whose draining says when to go on.
_PROBE = 4 << 10
# TLS copies anyway, so it is given copies.
_TLS_PIECE = 64 << 10
# Below the IOV_MAX of Linux and macOS.
MAX_BUFFERS = 1000


class Pending(Protocol):
    """A request that has been checked. Its methods are tried in order, until one has answered it."""

    @property
    def cached(self) -> bool:
        """Whether the cache means to answer."""

    @property
    def small(self) -> bool:
        """Whether `start` is sure to be quick, and enough."""

    def start(self) -> bool:
        """Send what needs no waiting. Does nothing a second time."""

    async def finish(self) -> bool:
        """Send the rest. False if the cache gave up before its first byte."""

    async def respond(self, http: web.BaseRequest) -> web.StreamResponse:
        """Answer through aiohttp instead."""


Check = Callable[["ClientConnection", RawRequestMessage], Pending]


class Port(Protocol):
    replies: Tasks
    reply_order: ReplyOrder

    def admit(self, client: "ClientConnection") -> None: ...

    def release(self, client: "ClientConnection") -> None: ...


class Written(web.StreamResponse):
    """Tells aiohttp that the response is already on the socket."""

    def __init__(self, keep_alive: bool) -> None:
        super().__init__()
        self._keep_alive = keep_alive

    async def prepare(self, request: web.BaseRequest) -> None:
        return None

    async def write_eof(self, data: bytes = b"") -> None:
        return None


class ClientConnection(RequestHandler):
    __slots__ = (
        "_at_rest",
        "_check",
        "_drained",
        "_pending",
        "_port",
        "_socket",
        "_sparing",
        "draining",
        "turned_away",
    )

    def __init__(self, server: web.Server, port: Port, check: Check, **options: Any) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), **options)
        self._port = port
        self._check = check
        self._socket = -1
        self._sparing = False
        self._drained: asyncio.Future[None] | None = None
        self._pending: Pending | None = None
        self._at_rest = True  # no request is under way, though the request loop may not be waiting yet
        self.draining = False  # the response under way is its last
        self.turned_away = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if transport.get_extra_info("sslcontext") is None:
            self._socket = cast(socket.socket, transport.get_extra_info("socket")).fileno()
            # So `writing_paused` is true whenever the transport holds any byte.
            cast(asyncio.Transport, transport).set_write_buffer_limits(0)
        self._port.admit(self)

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._port.release(self)
        self._wake()

    @property
    def idle(self) -> bool:
        return self._at_rest if self._waiter is None else not self._waiter.done()

    def closes_after(self, message: RawRequestMessage) -> bool:
        return message.should_close or self.draining or message.version != HttpVersion11

    def force_close(self) -> None:
        if self.transport is not None and self._paused:
            # Closing waits for the transport to drain, which a stalled client would never let it.
            self._loop.call_later(self._keepalive_timeout, self.transport.abort)
        super().force_close()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._wake()

    def data_received(self, data: bytes) -> None:
        if not self.idle:
            return super().data_received(data)
        waiter, self._waiter = self._waiter, None
        try:
            super().data_received(data)
        finally:
            self._waiter = waiter
        if not self._messages:
            return None
        self._at_rest = False
        message, payload = self._messages[0]
        if (
            payload is EMPTY_PAYLOAD
            and isinstance(message, RawRequestMessage)
            and not (message.upgrade or self.closes_after(message))
        ):
            self._pending = pending = self._check(self, message)
            if pending.cached and waiter is not None:
                self._waiter = None  # nothing may wake the request loop until this reply has ended
                order, start = self._port.reply_order, partial(self._start, pending, waiter)
                return order.small(start) if pending.small else order.large(start)
            if pending.start():
                self._answered()
        return self._resume(waiter)

    async def handle(self, http: web.BaseRequest) -> web.StreamResponse:
        """What the request loop calls, for a request that the short cut left or never saw."""
        pending, self._pending = self._pending or self._check(self, http._message), None
        if pending.start() or await pending.finish():
            response: web.StreamResponse = Written(not self.closes_after(http._message))
            self._at_rest = bool(response.keep_alive) and not self._messages
            return response
        response = await pending.respond(http)
        if self.draining:
            response.force_close()
        return response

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

    def check_open(self) -> asyncio.Transport:
        transport = self.transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError("the client hung up")
        return transport

    def send(self, buffers: Sequence[bytes | memoryview], total: int, spill: int = _PROBE) -> int:
        """Send what the socket takes now and up to `spill` more, and return how much. Keeps no buffer."""
        transport = self.check_open()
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

    def send_sparingly(self, sparingly: bool) -> None:
        """Keep the kernel from queueing MiBs for the client, so that what is sent shows what it has read."""
        if sparingly != self._sparing and self.transport is not None:
            self._sparing = sparingly
            with suppress(OSError):
                stream = self.transport.get_extra_info("socket")
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _PROBE if sparingly else 0)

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
        self._force_close = True  # requests that were sent behind this one must not be acted on
        if self.transport is not None:
            self.transport.abort()

    def _start(self, pending: Pending, waiter: asyncio.Future[None]) -> None:
        if pending.start():
            self._answered()
            self._resume(waiter)
        else:
            self._port.replies.spawn(self._finish(pending, waiter))

    async def _finish(self, pending: Pending, waiter: asyncio.Future[None]) -> None:
        try:
            if await pending.finish():
                self._answered()
        finally:
            self._resume(waiter)

    def _answered(self) -> None:
        """Do what the request loop would have done for the first request in its queue."""
        self._messages.popleft()
        self._pending, self._at_rest = None, not self._messages
        if self.draining:
            self.force_close()
        elif self._parser is not None:
            self._parser.message_consumed()
            self._next_keepalive_close_time = closing = self._loop.time() + self._keepalive_timeout
            if self._keepalive_handle is None:
                self._keepalive_handle = self._loop.call_at(closing, self._process_keepalive)

    def _resume(self, waiter: asyncio.Future[None] | None) -> None:
        """Give the connection back to the request loop, and wake that if it has anything to do."""
        self._waiter = waiter
        if waiter is not None and not waiter.done():
            if self._force_close:
                waiter.cancel()
            elif self._messages:
                waiter.set_result(None)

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
