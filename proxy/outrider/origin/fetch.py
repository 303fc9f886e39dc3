"""The cache's GETs and HEADs: signed, sent over pooled connections, hedged and retried."""

import asyncio
import random
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, Protocol

from outrider.config import Settings
from outrider.metrics import Metrics
from outrider.origin.connection import BrokenResponseError, Connection, Response, Sink
from outrider.origin.pace import Pace
from outrider.origin.upstream import Upstream
from outrider.s3.errors import S3Error, error_code

Kind = Literal["demand", "prefetch", "head"]

# Attempts in a row that bring no byte. A reader joined to a failed prefetch tries again for itself.
ATTEMPTS: dict[Kind, int] = {"demand": 5, "head": 5, "prefetch": 3}
_FIRST_BACKOFF = 0.04
_RETRY_STATUSES = (500, 502, 503, 504)
# Prefetch is limited by its pool, so these are demand's own.
DEMAND_SLOTS = 256
_MAX_IDLE = 256
# S3 closes a connection after about 20 idle seconds.
_IDLE_SECONDS = 15.0


class Target(Protocol):
    """Where a request goes; `path` and `query` are encoded."""

    @property
    def bucket(self) -> str: ...

    @property
    def path(self) -> str: ...

    @property
    def query(self) -> str: ...


class Transfer(Protocol):
    """One thing to fetch. It is asked for its headers before each attempt, so it can resume."""

    @property
    def name(self) -> Target: ...

    def headers(self) -> Iterable[tuple[str, str]]: ...

    def accept(self, response: Response) -> Sink | None:
        """Given a 2xx head, say where the body goes; None drops it."""


class Fetcher:
    def __init__(self, settings: Settings, upstream: Upstream, metrics: Metrics) -> None:
        self.pace = Pace()
        self._upstream = upstream
        self._timeout = settings.origin_timeout
        self._hedge = settings.hedge
        self._slots = asyncio.Semaphore(DEMAND_SLOTS)
        self._idle: dict[tuple[str, int], list[Connection]] = {}
        self._open = 0  # fetches and handshakes under way, each of which leaves a connection
        self._requests = {
            kind: metrics.counter("outrider_origin_requests_total", "Requests sent to the origin.", kind=kind)
            for kind in ATTEMPTS
        }
        self._bytes = {
            kind: metrics.counter("outrider_origin_bytes_total", "Body bytes from the origin.", kind=kind)
            for kind in ("demand", "prefetch")
        }
        self._seconds = metrics.histogram("outrider_origin_seconds", "Time to the origin's response headers.")
        self._retries = metrics.counter("outrider_origin_retries_total", "Origin requests sent again.")
        self._errors = metrics.counter("outrider_origin_errors_total", "Origin requests that failed.")
        self._hedges = metrics.counter("outrider_origin_hedges_total", "Second requests sent for slow ones.")

    async def fetch(self, method: str, transfer: Transfer, kind: Kind) -> Response:
        """Return the origin's verdict, 2xx to 4xx; raise S3Error if it gives none in several attempts."""
        self._open += 1
        try:
            if kind == "prefetch":
                return await self._persist(method, transfer, kind)
            async with self._slots:
                return await self._persist(method, transfer, kind)
        finally:
            self._open -= 1

    async def connect_ahead(self, bucket: str, count: int) -> None:
        """Have this many connections open, so that a burst of requests pays for no handshakes."""

        async def connect() -> None:
            self._open += 1
            try:
                with suppress(OSError):
                    self._release(address, await self._connect(address, signed.tls))
            finally:
                self._open -= 1

        with suppress(S3Error):
            signed = await self._upstream.sign("HEAD", bucket, "", "", ())
            address = signed.host, signed.port
            lacking = count - self._open - len(self._idle.get(address, ()))
            async with asyncio.TaskGroup() as handshakes:
                for _ in range(lacking):
                    handshakes.create_task(connect())
                    await asyncio.sleep(0)  # one a turn, so that clients are not kept waiting

    def sweep(self, now: float) -> None:
        """Close connections that have been idle too long."""
        for address, idle in list(self._idle.items()):
            while idle and now - idle[0].idle_since > _IDLE_SECONDS:
                idle.pop(0).abort()
            if not idle:
                del self._idle[address]

    def close(self) -> None:
        self.sweep(float("inf"))

    async def _persist(self, method: str, transfer: Transfer, kind: Kind) -> Response:
        failures = 0
        while True:
            race = _Race(transfer)
            try:
                response = await self._race(method, race, kind)
            except OSError as error:
                failure = self._upstream.unreachable(error)
            else:
                if response.status < 300:
                    return response
                code = error_code(response.body)
                failure = S3Error(response.status, code or "InternalError", "The origin keeps failing.")
                if response.status == 503 and code in ("SlowDown", ""):
                    self.pace.slow_down(time.monotonic())
                if response.status not in _RETRY_STATUSES and code != "RequestTimeout":
                    bucket = transfer.name.bucket
                    if failures >= 2 or not await self._upstream.recover(
                        bucket, response.status, response.headers, response.body
                    ):
                        return response
                    failures += 1
                    continue
            self._errors.value += 1
            failures = 0 if race.received else failures + 1
            if failures >= ATTEMPTS[kind]:
                raise failure
            self._retries.value += 1
            if failures:
                await asyncio.sleep(_FIRST_BACKOFF * 2 ** (failures - 1) * random.uniform(0.25, 1))

    async def _race(self, method: str, race: "_Race", kind: Kind) -> Response:
        """One attempt, and a second beside it if the first is slow to answer."""

        def hedge() -> None:
            if race.winner is None and not self.pace.throttle(time.monotonic()) and self.pace.take_hedge():
                self._hedges.value += 1
                race.hedge = asyncio.create_task(self._attempt(method, race, kind))

        timer = asyncio.get_running_loop().call_later(self.pace.hedge_delay, hedge) if self._hedge else None
        try:
            return await self._attempt(method, race, kind)
        except (_OutrunError, OSError):
            if race.hedge is None:
                raise
            with suppress(_OutrunError):
                return await race.hedge
            raise
        finally:
            if timer is not None:
                timer.cancel()
            race.close()

    async def _attempt(self, method: str, race: "_Race", kind: Kind) -> Response:
        name = race.transfer.name
        signed = await self._upstream.sign(
            method, name.bucket, name.path, name.query, race.transfer.headers()
        )
        lines = "".join([f"{header}: {value}\r\n" for header, value in signed.headers])
        request = f"{method} {signed.target} HTTP/1.1\r\n{lines}\r\n".encode("utf-8", "surrogateescape")
        address = signed.host, signed.port
        while True:
            connection = self._reuse(address) or await self._connect(address, signed.tls)
            try:
                if race.winner is not None:
                    raise _OutrunError
                await self._exchange(connection, request, method, race, kind)
                return connection.response
            except BrokenResponseError as error:
                # The origin may close an idle connection just as it is used; that is no failure.
                if connection.uses == 1 or connection.response.status or isinstance(error, _StalledError):
                    raise
            finally:
                self._release(address, connection)

    async def _exchange(
        self, connection: Connection, request: bytes, method: str, race: "_Race", kind: Kind
    ) -> None:
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def watch(seen: int) -> None:
            nonlocal timer
            if connection.received == seen:
                connection.abort(_StalledError(f"the origin sent nothing for {self._timeout:g} s"))
            else:
                timer = loop.call_later(self._timeout, watch, connection.received)

        timer = loop.call_later(self._timeout, watch, 0)
        self._requests[kind].value += 1
        race.runners.append(connection)
        try:
            await connection.send(request, method == "HEAD", race.accept)
        finally:
            timer.cancel()
            race.runners.remove(connection)
            if race.winner is connection:
                race.received = connection.received
                waited = race.answered - connection.response.sent
                self._seconds.observe(waited)
                self.pace.answered(waited)
                if connection.received:
                    self._bytes[kind].value += connection.received
                    self.pace.transferred(connection.received, time.monotonic() - race.answered)

    def _reuse(self, address: tuple[str, int]) -> Connection | None:
        idle = self._idle.get(address)
        while idle:
            connection = idle.pop()
            if connection.reusable:
                return connection
        return None

    async def _connect(self, address: tuple[str, int], tls: bool) -> Connection:
        context = self._upstream.ssl_context if tls else None
        async with asyncio.timeout(self._timeout):
            _, connection = await asyncio.get_running_loop().create_connection(
                Connection, *address, ssl=context
            )
        return connection

    def _release(self, address: tuple[str, int], connection: Connection) -> None:
        if connection.reusable and sum(map(len, self._idle.values())) < _MAX_IDLE:
            connection.idle_since = time.monotonic()
            self._idle.setdefault(address, []).append(connection)
        else:
            connection.abort()


class _OutrunError(Exception):
    """The other request of a hedged pair was answered first."""


class _StalledError(BrokenResponseError):
    pass


class _Race:
    """One request and perhaps its hedge. The first head wins, and only the winner sees the sink."""

    __slots__ = ("answered", "hedge", "received", "runners", "transfer", "winner")

    def __init__(self, transfer: Transfer) -> None:
        self.transfer = transfer
        self.runners: list[Connection] = []
        self.winner: Connection | None = None
        self.hedge: asyncio.Task[Response] | None = None
        self.answered = 0.0
        self.received = 0

    def accept(self, connection: Connection) -> Sink | None:
        self.winner = connection
        self.answered = time.monotonic()
        for runner in self.runners:
            if runner is not connection:
                runner.abort(_OutrunError())
        response = connection.response
        return self.transfer.accept(response) if response.status < 300 else None

    def close(self) -> None:
        for runner in self.runners:
            runner.abort()
        if self.hedge is not None:
            self.hedge.cancel()
            self.hedge.add_done_callback(lambda task: task.cancelled() or task.exception())
