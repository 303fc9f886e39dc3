"""Connections to the origin, kept for reuse. The one used last is used next, so that spares age out."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from itertools import chain
from typing import Generic, TypeVar

from outrider.origin.signer import Signed


class Pooled(asyncio.BufferedProtocol):
    was_idle = False  # so the origin may have closed it just as it was used

    @property
    def reusable(self) -> bool:
        raise NotImplementedError

    def abort(self) -> None:
        raise NotImplementedError


C = TypeVar("C", bound=Pooled)
_Address = tuple[str, int]


class ConnectionPool(Generic[C]):
    def __init__(self, make: Callable[[], C], timeout: float, idle_seconds: float, max_idle: int) -> None:
        self._make = make
        self._timeout = timeout
        self._idle_seconds = idle_seconds
        self._max_idle = max_idle
        self._busy: dict[C, _Address] = {}
        self._connecting = 0
        self._idle: dict[_Address, OrderedDict[C, float]] = {}  # with when each is to be closed
        self._timer: asyncio.TimerHandle | None = None

    @property
    def busy(self) -> int:
        return len(self._busy) + self._connecting

    def idle(self, signed: Signed) -> int:
        return len(self._idle.get((signed.host, signed.port), ()))

    async def acquire(self, signed: Signed) -> C:
        """A connection to where this request goes. `release` must follow."""
        address = signed.host, signed.port
        idle = self._idle.get(address)
        while idle:
            connection = idle.popitem()[0]
            if connection.reusable:
                connection.was_idle = True
                self._busy[connection] = address
                return connection
            connection.abort()
        return await self.connect(signed)

    async def connect(self, signed: Signed) -> C:
        """As `acquire`, but always a new one."""
        self._connecting += 1
        try:
            async with asyncio.timeout(self._timeout):
                _, connection = await asyncio.get_running_loop().create_connection(
                    self._make, signed.host, signed.port, ssl=signed.tls
                )
        finally:
            self._connecting -= 1
        self._busy[connection] = signed.host, signed.port
        return connection

    def release(self, connection: C, reuse: bool = True) -> None:
        address = self._busy.pop(connection, None)
        if address and reuse and connection.reusable and sum(map(len, self._idle.values())) < self._max_idle:
            loop = asyncio.get_running_loop()
            if address not in self._idle:
                self._idle[address] = OrderedDict()
            self._idle[address][connection] = loop.time() + self._idle_seconds
            self._timer = self._timer or loop.call_later(self._idle_seconds, self._expire)
        else:
            connection.abort()

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        for connection in chain(self._busy, *self._idle.values()):
            connection.abort()
        self._busy, self._idle = {}, {}

    def _expire(self) -> None:
        loop = asyncio.get_running_loop()
        for idle in self._idle.values():
            while idle and next(iter(idle.values())) <= loop.time():
                idle.popitem(last=False)[0].abort()
        self._idle = {address: idle for address, idle in self._idle.items() if idle}
        due = [next(iter(idle.values())) for idle in self._idle.values()]
        self._timer = loop.call_at(min(due), self._expire) if due else None
