"""Connections to the origin, kept for reuse. The one used last is used next, so that spares age out."""

import asyncio
import ssl
import time
from collections import OrderedDict
from itertools import chain

from cachetools import LRUCache

from outrider.metrics import Counter
from outrider.origin.connection import Connection, Response
from outrider.origin.decryption import Decryption
from outrider.origin.signer import Signed
from outrider.origin.stream import Stream
from outrider.tasks import Tasks

# S3 closes a connection after about 20 idle seconds.
_IDLE_SECONDS, _MAX_IDLE = 15.0, 256
# A TLS handshake costs as much CPU as several requests. Those for prefetch may take this share of a core, and
# their requests meanwhile take any connection that comes free.
_HANDSHAKE_SHARE, _FIRST_HANDSHAKE_CPU = 1 / 6, 0.001
# Under TLS, so many connections are kept open for this long after the last request, checked this often.
_WARM, _WARM_SECONDS, _WARM_CHECK = 16, 300.0, 2.0
_MAX_SESSIONS = 256
# A forwarded reply holds at most two reads while its client is slow. Large ones are faster, so the size falls
# only when so many connections are busy that their sum would matter.
_LARGE_READ, _SMALL_READ, _MANY = 256 << 10, 32 << 10, 32

_Address = tuple[str, int]


class ConnectionPool:
    def __init__(
        self, timeout: float, idle_seconds: float = _IDLE_SECONDS, max_idle: int = _MAX_IDLE
    ) -> None:
        self.opened = Counter()
        self._timeout = timeout
        self._idle_seconds = idle_seconds
        self._max_idle = max_idle
        self._busy: dict[Connection, _Address] = {}
        self._connecting = 0
        self._idle: dict[_Address, OrderedDict[Connection, float]] = {}  # with when each is to be closed
        self._timer: asyncio.TimerHandle | None = None
        self._sessions: LRUCache[_Address, ssl.SSLSession] = LRUCache(_MAX_SESSIONS)
        self._next_handshake, self._handshake_cpu = 0.0, _FIRST_HANDSHAKE_CPU
        self._used: tuple[Signed, float] | None = None
        self._patient = asyncio.Lock()
        self._tasks = Tasks()
        self._decryption = Decryption()
        self._buffer = memoryview(bytearray(_LARGE_READ))

    @property
    def busy(self) -> int:
        return len(self._busy) + self._connecting

    def idle(self, signed: Signed) -> int:
        return len(self._idle.get((signed.host, signed.port), ()))

    async def acquire(self, signed: Signed, patient: bool = False) -> Connection:
        """A connection to where this request goes. `release` must follow."""
        connection, self._used = self._take(signed), (signed, time.monotonic())
        if connection is None and patient and signed.tls:
            async with self._patient:
                if (connection := self._take(signed)) is None:
                    await asyncio.sleep(self._next_handshake - time.monotonic())
                    if (connection := self._take(signed)) is None:
                        self._next_handshake = time.monotonic() + self._handshake_cpu / _HANDSHAKE_SHARE
        return connection or await self._connect(signed)

    def connect_ahead(self, signed: Signed, count: int) -> asyncio.Task[None]:
        """Open connections until there are so many. Cancelling this lets those that have begun finish."""

        async def connect() -> None:
            try:
                self.release(await self._connect(signed))
            except OSError:
                self._used = None  # nothing is kept warm for a store that is down

        async def begin() -> None:
            for _ in range(count):
                if self.busy + self.idle(signed) >= count:
                    return
                self._tasks.spawn(connect())
                await asyncio.sleep(self._handshake_cpu if signed.tls else 0)

        return self._tasks.spawn(begin())

    def keep_warm(self, first: Signed | None) -> None:
        """Keep a few TLS connections to where the last request went, or before any to `first`."""

        async def keep() -> None:
            while True:
                if self._used and self._used[0].tls and time.monotonic() - self._used[1] < _WARM_SECONDS:
                    await self.connect_ahead(self._used[0], _WARM)
                await asyncio.sleep(_WARM_CHECK)

        self._used = (first, time.monotonic()) if first else None
        self._tasks.spawn(keep())

    def release(self, connection: Connection, reuse: bool = True) -> None:
        address = self._busy.pop(connection, None)
        if address and reuse and connection.reusable and sum(map(len, self._idle.values())) < self._max_idle:
            lacking = address not in self._sessions and connection.response.status
            if lacking and (session := connection.stream.session) is not None:
                self._sessions[address] = session
            loop = asyncio.get_running_loop()
            if address not in self._idle:
                self._idle[address] = OrderedDict()
            self._idle[address][connection] = loop.time() + self._idle_seconds
            self._timer = self._timer or loop.call_later(self._idle_seconds, self._expire)
        else:
            connection.abort()

    async def ask(self, method: str, signed: Signed, limit: int) -> Response:
        """One request with no body. The reply has its own, up to about `limit` bytes."""
        connection = await self._connect(signed)
        try:
            connection.begin(method, signed.head(method))
            response = await connection.reply(self._timeout)
            while not connection.finished and len(response.body) < limit:
                response.body += await connection.read(self._timeout)
        finally:
            self.release(connection)
        return response

    async def close(self) -> None:
        await self._tasks.close()
        if self._timer is not None:
            self._timer.cancel()
        for connection in chain(self._busy, *self._idle.values()):
            connection.abort()
        self._busy, self._idle = {}, {}
        self._decryption.close()

    def _take(self, signed: Signed) -> Connection | None:
        address = signed.host, signed.port
        idle = self._idle.get(address)
        while idle:
            connection = idle.popitem()[0]
            if connection.reusable:
                connection.was_idle = True
                self._busy[connection] = address
                return connection
            connection.abort()
        return None

    async def _connect(self, signed: Signed) -> Connection:
        address = signed.host, signed.port
        session = self._sessions.get(address)
        self._connecting += 1
        try:
            async with asyncio.timeout(self._timeout):
                stream = await Stream.open(*address, signed.tls, session, self._decryption)
        finally:
            self._connecting -= 1
        if session is not None and not stream.resumed:
            self._sessions.pop(address, None)  # it has expired, and this connection brings another
        self.opened.value += 1
        self._handshake_cpu += (stream.handshake_cpu - self._handshake_cpu) / 4
        connection = Connection(stream, self._scratch)
        self._busy[connection] = address
        return connection

    def _scratch(self) -> memoryview:
        return self._buffer if self.busy <= _MANY else self._buffer[:_SMALL_READ]

    def _expire(self) -> None:
        loop = asyncio.get_running_loop()
        for idle in self._idle.values():
            while idle and next(iter(idle.values())) <= loop.time():
                idle.popitem(last=False)[0].abort()
        self._idle = {address: idle for address, idle in self._idle.items() if idle}
        due = [next(iter(idle.values())) for idle in self._idle.values()]
        self._timer = loop.call_at(min(due), self._expire) if due else None
