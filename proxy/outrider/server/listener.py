"""The S3 port's socket: TLS, the limit on connections, and draining."""

import asyncio
import os
import socket
import ssl
import sys
from contextlib import suppress
from typing import cast

from aiohttp import web

from outrider.config import Address, ConfigError, Settings
from outrider.metrics import Metrics
from outrider.server.connection import Check, ClientConnection
from outrider.server.reply_order import ReplyOrder
from outrider.server.short_cut import connection_class
from outrider.tasks import Tasks

# A 1,024-byte key, percent-encoded and presigned with a session token, is about 6 KiB.
MAX_LINE = 16 << 10
MAX_HEADERS = 128
# Per upload. aiohttp's default of 256 KiB is no faster, and makes malloc map and unmap memory all the time.
_UPLOAD_BUFFER = 64 << 10
# Connections past the limit are kept just long enough to be told so, and only this many of them.
_MAX_TURNED_AWAY = 1024
_TURN_AWAY_SECONDS = 2.0


class Listener:
    def __init__(self, settings: Settings, check: Check, metrics: Metrics) -> None:
        self.replies = Tasks()
        self.reply_order = ReplyOrder()
        self._settings = settings
        self._check = check
        self._connection = connection_class()
        self._server = web.Server(lambda http: cast(ClientConnection, http.protocol).handle(http))
        self._socket: asyncio.Server | None = None
        self._clients: set[ClientConnection] = set()
        self._turned_away: set[ClientConnection] = set()
        self._draining = False
        self._empty = asyncio.Event()
        metrics.gauge("outrider_connections", "Open connections on the S3 port.", lambda: len(self._clients))

    async def start(self) -> Address:
        listen = self._settings.listen
        context = _tls_context(self._settings)
        try:
            self._socket = await asyncio.get_running_loop().create_server(
                self._connect, listen.host, listen.port, ssl=context, backlog=1024
            )
        except OSError as error:
            raise cannot_listen(listen, error, "--listen") from None
        if listen.loopback and sys.platform == "linux":
            # Where the default is BBR, its pacing only slows loopback. Accepted sockets inherit this.
            with suppress(OSError):
                self._socket.sockets[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        return Address(listen.host, self._socket.sockets[0].getsockname()[1])

    async def drain(self) -> None:
        """Take no more connections, and let the requests under way finish."""
        self._draining = True
        if self._socket is not None:
            self._socket.close()
        for client in [*self._clients, *self._turned_away]:
            client.draining = True
            if client.idle:
                client.force_close()
        if self._clients:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._empty.wait(), self._settings.drain_timeout)
        for client in [*self._clients, *self._turned_away]:
            client.abort()
        await self._server.shutdown(0.1)
        await self.replies.close()

    def admit(self, client: ClientConnection) -> None:
        client.draining = self._draining
        if len(self._clients) < self._settings.max_connections:
            self._clients.add(client)
        elif len(self._turned_away) < _MAX_TURNED_AWAY:
            client.turned_away = True
            self._turned_away.add(client)
            asyncio.get_running_loop().call_later(_TURN_AWAY_SECONDS, client.abort)
        else:
            client.abort()

    def release(self, client: ClientConnection) -> None:
        self._clients.discard(client)
        self._turned_away.discard(client)
        if self._draining and not self._clients:
            self._empty.set()

    def _connect(self) -> ClientConnection:
        return self._connection(
            self._server,
            self,
            self._check,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=self._settings.client_timeout,
            max_line_size=MAX_LINE,
            max_field_size=MAX_LINE,
            max_headers=MAX_HEADERS,
            read_bufsize=_UPLOAD_BUFFER,
        )


def cannot_listen(address: Address, error: OSError, flag: str) -> ConfigError:
    # asyncio's own message repeats the address. A failed name look-up has a negative number.
    cause = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else error.strerror or error
    return ConfigError(f"cannot listen on {address}: {cause}; choose another {flag}")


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
