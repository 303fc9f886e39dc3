"""Passing the origin's reply to a client: its headers byte for byte, its body under back-pressure."""

import asyncio
from collections.abc import Iterable

from aiohttp import web

from outrider.s3.requests import HOP_BY_HOP

# A body up to this size goes out in one packet with its head, and needs no room in the budget.
SMALL = 64 << 10


class ClientGone(Exception):
    """The client hung up, or stopped reading for too long."""


class Relay(web.StreamResponse):
    """aiohttp would invent a Content-Type, and drop header bytes that are not UTF-8."""

    def __init__(
        self, http: web.BaseRequest, status: int, fields: Iterable[tuple[str, str]], timeout: float
    ) -> None:
        super().__init__(
            status=status, headers=[field for field in fields if field[0].lower() not in HOP_BY_HOP]
        )
        # RFC 9211 lists caches from the origin outwards, so an upstream sidecar's entry comes first.
        hops = [*self.headers.popall("Cache-Status", ()), "outrider; fwd=bypass"]
        self.headers["Cache-Status"] = ", ".join(hops)
        self._typed = "Content-Type" in self.headers
        self._http = http
        self._timeout = timeout
        self._opening = b""
        if not http.content.is_eof():
            # The client may be waiting to be asked for its body; its next request must not be taken for it.
            self.force_close()

    async def send_whole(self, body: bytes) -> None:
        if body or (self._http.method != "HEAD" and self.status not in (204, 304)):
            self.headers["Content-Length"] = str(len(body))
        if len(body) <= SMALL:
            self._opening, body = body, b""
        await self.send(body)

    async def send(self, data: bytes) -> None:
        try:
            if not self.prepared:
                await self.prepare(self._http)
            if data:
                async with asyncio.timeout(self._timeout):
                    await self.write(data)
        except OSError as error:
            raise ClientGone from error

    def break_off(self) -> None:
        """The only way left to tell a client that a body is not whole."""
        self.force_close()
        if self._http.transport is not None:
            self._http.transport.abort()

    async def _write_headers(self) -> None:
        http = self._http
        if http.transport is None or http.transport.is_closing():
            raise ConnectionResetError
        if not self._typed:
            self.headers.popall("Content-Type", None)
        lines = "".join([f"{name}: {value}\r\n" for name, value in self.headers.items()])
        head = f"HTTP/{http.version.major}.{http.version.minor} {self.status} {self.reason}\r\n{lines}\r\n"
        data = head.encode(errors="surrogateescape") + self._opening
        http.transport.write(data)
        http.writer.output_size += len(data)
