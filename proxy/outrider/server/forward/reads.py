"""Forwarding a request that changes nothing, and so may be sent again.

A small reply or a listing is held until it is whole, so a fault anywhere in it is retried unseen. A larger
object streams; if it is cut, the rest is asked for by range, pinned to the same ETag.
"""

import ssl
import time

from aiohttp import web

from outrider.origin.exchange import Exchange, Exchanges
from outrider.origin.retries import MAX_RESENDS, back_off, is_transient
from outrider.s3 import operations
from outrider.s3.documents import MAX_DOCUMENT
from outrider.s3.errors import S3Error
from outrider.s3.listings import parse_listing
from outrider.s3.ranges import ByteRange, body_of
from outrider.s3.requests import S3Request
from outrider.server.forward.relay import SMALL, ClientGone, Relay
from outrider.server.forward.shared import Forwarding, Room

# If 15% of attempts fail, one request in four million fails eight times. The pauses add up to about 1.5 s.
MAX_ATTEMPTS = 8
# Each stall doubles the time allowed, since a listing can be slow without being stuck.
_MAX_STALLS = 3


class ForwardedRead:
    def __init__(
        self, shared: Forwarding, pool: Exchanges, http: web.BaseRequest, request: S3Request
    ) -> None:
        self._shared = shared
        self._pool = pool
        self._http = http
        self._request = request
        self._listing = operations.is_object_listing(request)
        self._failures = self._stalls = self._resends = 0
        self._reply: Relay | None = None
        # For a streaming object that can be resumed: its ETag, and the next byte, end and size.
        self._etag = ""
        self._at = self._end = self._size = 0

    @property
    def _timeout(self) -> float:
        return self._shared.settings.origin_timeout * (1 << self._stalls)

    async def run(self) -> Relay:
        try:
            while not await self._attempt():
                self._shared.traffic.retries.value += 1
        except (OSError, S3Error, ClientGone) as error:
            if self._reply is None:
                if isinstance(error, OSError):
                    raise self._shared.upstream.unreachable(error) from None
                raise
            self._reply.break_off()
        assert self._reply is not None
        return self._reply

    async def _attempt(self) -> bool:
        """True once the client has its reply; False if it is time to try again."""
        try:
            with self._shared.room() as room:
                if await self._exchange(room):
                    return True
        except OSError as error:
            if isinstance(error, TimeoutError):
                self._stalls += 1
            hopeless = isinstance(error, ssl.SSLCertVerificationError) or (self._reply and not self._etag)
            if not self._may_retry() or hopeless:
                raise
        # The first failure is often just a pooled connection that the origin had closed.
        await back_off(self._failures - 1)
        if self._http.transport is None:
            raise ConnectionResetError("the client has gone")
        return False

    def _may_retry(self) -> bool:
        self._shared.traffic.errors.value += 1
        self._failures += 1
        return self._failures < MAX_ATTEMPTS and self._stalls < _MAX_STALLS

    async def _exchange(self, room: Room) -> bool:
        shared, request = self._shared, self._request
        if self._reply is None:
            # A compressed listing could not be read.
            signed = await shared.sign(request, {"accept-encoding": None} if self._listing else {})
        else:
            pinned = {
                "range": ByteRange(self._at, self._end - 1).header,
                "if-match": self._etag,
                "if-range": None,
            }
            signed = await shared.sign(request, pinned, without="partNumber")
        sent = time.monotonic()
        exchange = await self._pool.acquire(signed)
        try:
            shared.traffic.requests.value += 1
            exchange.begin(request.method, signed)
            await exchange.reply(self._timeout)
            resuming = self._reply is not None and exchange.status == 206
            held = b"" if resuming else await self._gather(exchange, room)
            if exchange.status >= 300 and await self._worth_repeating(exchange, held):
                return False
            if self._reply is not None:
                self._check_resumption(exchange)
            else:
                if self._listing and exchange.status == 200:
                    self._report_listing(held if exchange.finished else None, sent)
                self._reply = Relay(
                    self._http, exchange.status, exchange.fields, shared.settings.client_timeout
                )
                if exchange.finished:
                    await self._reply.send_whole(held)
                    return True
                self._note_body(exchange)
            while True:
                await self._reply.send(held)
                self._at += len(held)
                if exchange.finished:
                    return True
                held = await self._read(exchange)
                # An attempt that makes headway has not failed, or no long download would survive.
                self._failures = self._stalls = 0
        finally:
            self._pool.release(exchange)

    async def _gather(self, exchange: Exchange, room: Room) -> bytes:
        """The whole body if it may be held, else its beginning."""
        limit = SMALL if operations.is_object_read(self._request) else MAX_DOCUMENT
        pieces, size = [], 0
        while not exchange.finished and size <= limit and room.grow_to(size):
            pieces.append(await self._read(exchange))
            size += len(pieces[-1])
        return b"".join(pieces)

    async def _read(self, exchange: Exchange) -> bytes:
        data = await exchange.read(self._timeout)
        self._shared.traffic.received.value += len(data)
        return data

    async def _worth_repeating(self, exchange: Exchange, body: bytes) -> bool:
        if is_transient(exchange.status, body):
            return self._may_retry()
        self._resends += 1
        return self._resends <= MAX_RESENDS and await self._shared.upstream.recover(
            self._request.bucket, exchange.status, exchange.headers, body
        )

    def _report_listing(self, body: bytes | None, sent: float) -> None:
        request = self._request
        page = None if body is None else parse_listing(request.bucket, request.params, body)
        if page is None:
            # The client may now know of changes that we do not, and must not then read stale data.
            self._shared.changes.bucket_changed(request.bucket)
        else:
            self._shared.changes.listed(page, sent, request)

    def _note_body(self, exchange: Exchange) -> None:
        if operations.is_object_read(self._request) and (body := body_of(exchange.status, exchange.headers)):
            self._etag, self._at, self._end, self._size = body

    def _check_resumption(self, exchange: Exchange) -> None:
        expected = self._etag, self._at, self._end, self._size
        if exchange.status != 206 or body_of(206, exchange.headers) != expected:
            self._etag = ""
            raise ConnectionError("the object changed while it was being sent")
