"""The S3 port: each request is checked, then answered from the cache or forwarded."""

import asyncio
import socket
import ssl
import sys
import time
from contextlib import suppress
from typing import Any, cast

import structlog
from aiohttp import web
from aiohttp.http import HttpVersion11, RawRequestMessage

from outrider.cache.core import Cache
from outrider.cache.fills import VersionLostError
from outrider.config import Address, ConfigError, Settings
from outrider.metrics import Metrics
from outrider.policy import Policy
from outrider.s3.errors import S3Error
from outrider.s3.requests import S3Request, cacheable_read, parse_request
from outrider.server import heads
from outrider.server.access import Access, Grant
from outrider.server.connection import ClientConnection
from outrider.server.forward import Forwarder
from outrider.server.reads import Observer, ReadPath, Reply, tier_counters

# A 1,024-byte key, percent-encoded and presigned with a session token, is about 6 KiB.
MAX_LINE = 16 << 10
MAX_HEADERS = 128
# Per upload. aiohttp's default of 256 KiB is no faster, and makes malloc map and unmap memory all the time.
_UPLOAD_BUFFER = 64 << 10
# Connections past the limit are kept just long enough to be told so, and only this many of them.
_MAX_TURNED_AWAY = 1024
_TURN_AWAY_SECONDS = 2.0
_METHODS = ("GET", "HEAD", "PUT", "POST", "DELETE", "other")
_SERVED = ("hit", "miss", "forwarded", "refused")


class Exchange:
    """A request that could not be answered at once: refused, to be forwarded, or with a reply under way."""

    __slots__ = ("arrival", "error", "grant", "reply", "request")

    def __init__(
        self,
        arrival: float,
        request: S3Request | None,
        grant: Grant | None,
        reply: Reply | None,
        error: Exception | None,
    ) -> None:
        self.arrival = arrival
        self.request = request
        self.grant = grant
        self.reply = reply
        self.error = error


class _Written(web.StreamResponse):
    """Tells aiohttp that the response is already on the socket."""

    def __init__(self, keep_alive: bool) -> None:
        super().__init__()
        self._keep_alive = keep_alive

    async def prepare(self, request: web.BaseRequest) -> None:
        return None

    async def write_eof(self, data: bytes = b"") -> None:
        return None


class Front:
    def __init__(
        self,
        settings: Settings,
        policy: Policy,
        access: Access,
        cache: Cache,
        forwarder: Forwarder,
        observer: Observer | None,
        metrics: Metrics,
    ) -> None:
        self._settings = settings
        self._policy = policy
        self._access = access
        self._forwarder = forwarder
        self._path = ReadPath(
            cache, observer, settings.client_timeout, settings.trust_if_match, *tier_counters(metrics)
        )
        self._server = web.Server(self._handle)
        self._listener: asyncio.Server | None = None
        self._clients: set[ClientConnection] = set()
        self._turned_away: set[ClientConnection] = set()
        self._draining = False
        self._empty = asyncio.Event()
        self._log = structlog.get_logger()
        self._requests = {
            (method, served): metrics.counter(
                "outrider_requests_total", "Requests on the S3 port.", method=method, served=served
            )
            for method in _METHODS
            for served in _SERVED
        }
        self._seconds = {
            served: metrics.histogram("outrider_request_seconds", "Time to a response's end.", served=served)
            for served in _SERVED
        }
        metrics.gauge("outrider_connections", "Open connections on the S3 port.", lambda: len(self._clients))

    async def start(self) -> Address:
        listen = self._settings.listen
        context = _tls_context(self._settings)
        try:
            self._listener = await asyncio.get_running_loop().create_server(
                self._connect, listen.host, listen.port, ssl=context, backlog=1024
            )
        except OSError as error:
            raise ConfigError(
                f"cannot listen on {listen}: {error.strerror}; choose another --listen"
            ) from None
        if listen.loopback and sys.platform == "linux":
            # Where the default is BBR, its pacing only slows loopback. Accepted sockets inherit this.
            with suppress(OSError):
                self._listener.sockets[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        return Address(listen.host, self._listener.sockets[0].getsockname()[1])

    async def drain(self) -> None:
        """Take no more connections, and let the requests under way finish."""
        self._draining = True
        if self._listener is not None:
            self._listener.close()
        for client in [*self._clients, *self._turned_away]:
            if client.idle:
                client.force_close()
        if self._clients:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._empty.wait(), self._settings.drain_timeout)
        for client in [*self._clients, *self._turned_away]:
            client.abort()
        await self._server.shutdown(0.1)

    def admit(self, client: ClientConnection) -> None:
        if len(self._clients) < self._settings.max_connections:
            self._clients.add(client)
        elif len(self._turned_away) < _MAX_TURNED_AWAY:
            self._turned_away.add(client)
            asyncio.get_running_loop().call_later(_TURN_AWAY_SECONDS, client.abort)
        else:
            client.abort()

    def part(self, client: ClientConnection) -> None:
        self._clients.discard(client)
        self._turned_away.discard(client)
        if self._draining and not self._clients:
            self._empty.set()

    def begin(self, client: ClientConnection, message: RawRequestMessage) -> Exchange | None:
        arrival = time.monotonic()
        request = grant = reply = None
        try:
            if client in self._turned_away:
                limit = self._settings.max_connections
                raise S3Error(503, "SlowDown", f"Outrider is at its limit of {limit} connections.")
            request = parse_request(message.method, message.path, message.headers, self._settings.domains)
            grant = self._access.check(request)
            read = cacheable_read(request)
            if read is not None and (ttl := self._policy.ttl(request.bucket, request.key)) is not None:
                closing = self._closing(message)
                if not closing and (sent := self._path.answer_small(client, read, ttl, arrival)):
                    self._record("GET", request, "hit", 206, arrival, sent)
                    return None
                reply = Reply(self._path, client, read, ttl, arrival, closing)
                if reply.begin():
                    served = "miss" if reply.served is heads.MISS else "hit"
                    self._record(message.method, request, served, reply.status, arrival, reply.sent)
                    return None
        except Exception as error:  # raised again where aiohttp can answer for it
            return Exchange(arrival, request, grant, reply, error)
        return Exchange(arrival, request, grant, reply, None)

    def _connect(self) -> ClientConnection:
        return ClientConnection(
            self._server,
            self,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=self._settings.client_timeout,
            max_line_size=MAX_LINE,
            max_field_size=MAX_LINE,
            max_headers=MAX_HEADERS,
            read_bufsize=_UPLOAD_BUFFER,
        )

    def _closing(self, message: RawRequestMessage) -> bool:
        return message.should_close or self._draining or message.version != HttpVersion11

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        client, message = cast(ClientConnection, http.protocol), http._message
        exchange, client.begun = client.begun or self.begin(client, message), None
        if exchange is None:
            return _Written(not self._closing(message))
        request, reply = exchange.request, exchange.reply
        served, status, sent = "refused", 0, None
        response: web.StreamResponse
        try:
            if exchange.error is not None:
                raise exchange.error
            if reply is not None:
                served = "miss"
                await reply.finish()
            if reply is not None and not reply.forward:
                served, status, sent = (
                    "miss" if reply.served is heads.MISS else "hit",
                    reply.status,
                    reply.sent,
                )
                response = _Written(not self._closing(message))
            else:
                assert request is not None and exchange.grant is not None
                served = "forwarded"
                response = await self._forwarder.forward(http, request, exchange.grant)
                status = response.status
        except Exception as error:
            if isinstance(error, S3Error) and not (reply and reply.started):
                status, response = error.status, self._refusal(error, http, client)
            elif isinstance(error, ConnectionError) or (reply and reply.started):
                if reply is not None:
                    reply.abandon()
                client.abort()
                if not isinstance(error, S3Error | VersionLostError | ConnectionError):
                    self._log.exception("a response failed")
                response = _Written(False)
            else:
                raise
        finally:
            self._record(message.method, request, served, status, exchange.arrival, sent)
        if self._draining:
            response.force_close()
        return response

    def _refusal(self, error: S3Error, http: web.BaseRequest, client: ClientConnection) -> web.Response:
        body = error.body(http.raw_path.partition("?")[0][:2048])
        response = web.Response(status=error.status, body=body, content_type="application/xml")
        # A client that waits for 100 Continue will never send the body that its headers promised.
        if not http.content.is_eof() or client in self._turned_away:
            response.force_close()
        return response

    def _record(
        self,
        method: str,
        request: S3Request | None,
        served: str,
        status: int,
        arrival: float,
        sent: int | None,
    ) -> None:
        seconds = time.monotonic() - arrival
        (self._requests.get((method, served)) or self._requests["other", served]).value += 1
        self._seconds[served].observe(seconds)
        if self._settings.access_log:
            # Never the query: a presigned one is a credential.
            fields: dict[str, Any] = {"method": method, "status": status, "served": served, "bytes": sent}
            if request is not None:
                fields |= {
                    "bucket": request.bucket,
                    "key": request.key,
                    "range": request.headers.get("Range"),
                }
            self._log.info("request", **fields, seconds=round(seconds, 6))


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise ConfigError(
            f"cannot load --tls-cert {settings.tls_cert} with --tls-key {settings.tls_key}: {error}. "
            "Both must be PEM files, and the key must have no password"
        ) from None
    return context
